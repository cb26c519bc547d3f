"""`rlsys cluster`."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import rlsys
from rlsys.cli.output import Json, emit


def command(
    nodes: Annotated[int, typer.Option(help="Nodes, the head among them.")] = 2,
    cpus: Annotated[int, typer.Option(help="CPUs that each node declares.")] = 1,
    port: Annotated[int, typer.Option(help="Port of the Jobs API. 0 takes a free one.")] = 0,
    as_json: Json = False,
) -> None:
    """Run a Ray cluster on this machine's loopback, to try `rlsys submit`, until Ctrl-C.

    Example: rlsys cluster --nodes 2 --cpus 1
    """
    out = shlex.quote(str(Path("runs", "cartpole-submitted").absolute()))
    with rlsys.start_cluster(nodes=nodes, cpus=cpus, port=port) as up, suppress(KeyboardInterrupt):
        text = (
            f"The cluster is up at {up.address}. Ctrl-C stops it. In another terminal:\n\n"
            f"  export RAY_AUTH_TOKEN_PATH={shlex.quote(up.token_path)}\n"
            f"  rlsys submit --address {up.jobs_url} -- train cartpole --out {out}\n"
        )
        found = {"address": up.address, "jobs_url": up.jobs_url, "token_path": up.token_path}
        emit(found, text, as_json)
        up.wait()
