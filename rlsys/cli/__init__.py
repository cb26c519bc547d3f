"""The command line. Commands import what is heavy only when they run."""

import logging
import sys
from importlib import import_module
from typing import Annotated

import typer

import rlsys
from rlsys.cli.output import reserve_stdout
from rlsys.core.errors import InputError, RunError

_COMMANDS = (
    "check",
    "train",
    "explore",
    "evaluate",
    "collect",
    "export",
    "verify",
    "compare",
    "rate",
    "diagnose",
    "sweep",
    "tune",
    "status",
    "stats",
    "bench",
    "report",
    "replay",
    "submit",
    "cluster",
    "jobs",
    "demo",
    "reward",
    "plan",
    "serve",
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rlsys {rlsys.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Distributed rollouts on Ray: the same seed gives the same bits, on any number of workers.

    Example: rlsys train helicopter --out runs/hover
    """


for _name in _COMMANDS:
    _module = import_module(f"rlsys.cli.{_name}")
    if hasattr(_module, "app"):
        app.add_typer(_module.app, name=_name)
    else:
        app.command(_name)(_module.command)


class _ToStandardError(logging.Handler):
    """Looks the stream up each time, because a progress bar swaps it to keep its line whole."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def main() -> None:
    logger = logging.getLogger("rlsys")
    logger.addHandler(_ToStandardError())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if "--json" in sys.argv and "--help" not in sys.argv:
        reserve_stdout()
    try:
        app(prog_name="rlsys")
    except MemoryError as error:
        from rlsys.execution.memory import shortage

        sys.exit(f"Error: {shortage(error)}")
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as stop:
        # Typer reports an interruption as 130, and our statuses are 0, 1 and 2.
        sys.exit(1 if stop.code == 130 else stop.code)
