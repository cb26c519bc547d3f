"""`rlsys submit`."""

import sys
from typing import Annotated, Any

import typer

from rlsys.cli.output import RESULT_MARK, Json, emit
from rlsys.core.errors import InputError, suggest

_LOCAL_ONLY = ("submit", "cluster")


def command(
    context: typer.Context,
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
    from rlsys.execution.jobs_api import JobsClient
    from rlsys.runtime.staging import Staging

    path, remote, parameters = _parse(context, words)
    staging = Staging(path[0], parameters)
    if as_json := as_json or bool(parameters.get("as_json")):
        staging.parameters["as_json"] = True
    client = JobsClient(address)
    arguments = [*path, *_unparse(remote, staging.parameters)]
    job_id = client.submit(arguments, staging.bundle)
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


def _parse(context: typer.Context, words: list[str]) -> tuple[list[str], Any, dict[str, Any]]:
    """Read the words as the command line itself would, which also checks them."""
    found: Any = context.find_root().command
    path, rest = [], words[words[0] == "rlsys" :]
    while hasattr(found, "commands"):
        known = [name for name in found.commands if name not in _LOCAL_ONLY]
        name, *rest = rest or [""]
        if name not in known:
            raise InputError(f"There is no command {name!r} to submit. {suggest(name, known)}")
        path.append(name)
        found = found.commands[name]
    return path, found, found.make_context(" ".join(["rlsys", *path]), rest).params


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
