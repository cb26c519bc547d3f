"""`rlsys verify`."""

import sys
from typing import Annotated

import typer

import rlsys
from rlsys.cli.options import Address, Settings, Workers, overrides_of
from rlsys.cli.output import Json, emit


def command(
    location: Annotated[str, typer.Argument(metavar="RUN_OR_DATASET", help="A folder or URI.")],
    settings: Settings = None,
    workers: Workers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Check a run's or a dataset's files against its manifest, and replay a sample.

    Example: rlsys verify runs/hover
    """
    result = rlsys.verify(location, overrides_of(settings), workers=workers, address=address)
    for message in (*result["problems"], *result["notes"]):
        print(message, file=sys.stderr)
    text = (
        f"OK: {result['files']} files are whole, and {result['replayed']} episodes were replayed."
    )
    emit(
        result, text if result["ok"] else f"Not OK: {len(result['problems'])} problem(s).", as_json
    )
    if not result["ok"]:
        raise typer.Exit(1)
