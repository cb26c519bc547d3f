"""`rlsys submit`, and its function, which takes a command line and so needs the parser."""

import json
import logging
import shlex
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from rlsys.cli.output import RESULT_MARK, Json, emit
from rlsys.core.errors import InputError, RunError, suggest

_LOCAL_ONLY = ("submit", "cluster")


def command(
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="An rlsys command.")],
    address: Annotated[str, typer.Option(help="The cluster's Jobs API, such as http://HOST:8265.")],
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Print an id for `ray job logs`, `status` and `stop`.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a command on a cluster, follow its log, and exit with its status.

    Example: rlsys submit --address http://HEAD:8265 -- train cartpole --out s3://bucket/run
    """
    client, job_id, as_json = _send(words, address, as_json)
    if no_wait:
        emit({"job_id": job_id}, job_id, as_json)
        return
    print(f"Submitted the job {job_id}.", file=sys.stderr)

    def show(line: str) -> None:
        if line.startswith(RESULT_MARK):
            emit({}, line.removeprefix(RESULT_MARK), as_json=False)
        else:
            print(line, file=sys.stderr, flush=True)

    try:
        raise typer.Exit(client.follow(job_id, show))
    except KeyboardInterrupt:
        stop = f"ray job stop --address {client.address} {job_id}"
        print(f"The job goes on. To stop it: {stop}", file=sys.stderr)
        raise


def submit(command: str | Sequence[object], *, address: str, wait: bool = True) -> dict[str, Any]:
    """Run a command line on a cluster, and return its result. Its log goes to the `rlsys` logger.

    Args:
        address: The cluster's Jobs API, such as http://HOST:8265.
        wait: If not, return the `job_id` at once.
    """
    words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    client, job_id, _ = _send(words, address, as_json=True)
    if not wait:
        return {"job_id": job_id}
    result, cause = None, "See its log."

    def hear(line: str) -> None:
        nonlocal result, cause
        if line.startswith(RESULT_MARK):
            result = json.loads(line.removeprefix(RESULT_MARK))
            return
        logging.getLogger("rlsys").info(line)
        if line.startswith(("Error: ", f"The job {job_id} ")):
            cause = line.removeprefix("Error: ")

    status = client.follow(job_id, hear)
    if result is None:
        raise (InputError if status == 2 else RunError)(f"The job {job_id} failed. {cause}")
    return result


def _send(words: list[str], address: str, as_json: bool) -> tuple[Any, str, bool]:
    """Return the client, the job's id, and whether the command will print JSON."""
    from rlsys.commands.upload import Upload
    from rlsys.execution.jobs_api import JobsClient

    path, remote, parameters = _parse(words)
    parameters["as_json"] = as_json = as_json or bool(parameters.get("as_json"))
    upload = Upload(path[0], parameters)
    client = JobsClient(address)
    arguments = [*path, *_unparse(remote, upload.parameters)]
    return client, client.submit(arguments, upload.bundle), as_json


def _parse(words: list[str]) -> tuple[list[str], Any, dict[str, Any]]:
    """Read the words as the command line itself would, which also checks them."""
    from rlsys.cli import app

    found: Any = typer.main.get_command(app)
    path, rest = [], words[words[:1] == ["rlsys"] :]
    while hasattr(found, "commands"):
        known = [name for name in found.commands if name not in _LOCAL_ONLY]
        name, *rest = rest or [""]
        if name not in known:
            raise InputError(f"There is no command {name!r} to submit. {suggest(name, known)}")
        path.append(name)
        found = found.commands[name]
    name = " ".join(["rlsys", *path])
    try:
        return path, found, found.make_context(name, rest).params
    except Exception as error:  # Typer has no one name for its usage errors in all its versions.
        if not hasattr(error, "format_message"):
            raise
        raise InputError(f"{error.format_message().rstrip('.')}. See `{name} --help`.") from None


def _unparse(remote: Any, parameters: dict[str, Any]) -> list[str]:
    options: list[str] = []
    positional: list[str] = []
    for parameter in remote.params:
        value = parameters.get(parameter.name)
        values = [] if value is None else value if isinstance(value, list | tuple) else [value]
        if parameter.param_type_name == "argument":
            positional += map(str, values)
        elif parameter.is_flag:
            options += (parameter.opts if value else parameter.secondary_opts)[:1]
        else:
            options += [f"{parameter.opts[0]}={each}" for each in values]
    return [*options, "--", *positional]
