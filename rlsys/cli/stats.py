"""`rlsys stats`."""

from glob import glob
from os.path import expanduser
from typing import Annotated

import typer

import rlsys
from rlsys.cli.output import Json, emit, table
from rlsys.core.errors import InputError


def command(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="[LABEL=]PATH...", help="Runs, sweeps or folders of them, each of a method."
        ),
    ],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A key that tells methods apart. Default: any that does."),
    ] = None,
    across: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A key that tells tasks apart. Default: env.id."),
    ] = None,
    metric: Annotated[str, typer.Option(help="A logged metric, or a sweep's --metric.")] = "return",
    minimize: Annotated[bool, typer.Option("--minimize", help="Lower is better.")] = False,
    scale: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK=[LOW,HIGH]", help="The scores that count as 0 and 1."),
    ] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD:=NEW", help="Another label for a method, a task or the metric."),
    ] = None,
    out: Annotated[str | None, typer.Option(help="A folder for figures and tables.")] = None,
    as_json: Json = False,
) -> None:
    """Compare methods over seeds and tasks, and write figures and tables for a paper.

    Example: rlsys stats PPO=sweeps/ppo SAC=sweeps/sac --out figures
    """
    from rlsys.job.load import parse_value
    from rlsys.report.paper import as_text, differences_table, scores_table
    from rlsys.store.folder import without_secrets

    labelled: dict[str, list[str]] = {}
    for label, path in map(_label_and_path, paths):
        labelled.setdefault(label, []).append(path)
    ends = (text.rpartition("=") for text in scale or ())
    pairs = [text.partition(":=") for text in rename or ()]
    for text, found, _ in pairs:
        if not found:
            raise InputError(f"Cannot read --rename {text!r}. Write OLD:=NEW, such as ppo:=Ours.")
    result = rlsys.stats(
        labelled,
        by=by or (),
        across=across or (),
        metric=metric,
        minimize=minimize,
        scale={task.strip(): parse_value(value.replace("−", "-")) for task, _, value in ends},
        rename={old.strip(): new.strip() for old, _, new in pairs},
        out=out,
    )
    tables = scores_table(result), differences_table(result)
    parts = [
        table(header, [[*map(as_text, row)] for row in rows]) for header, rows in tables if rows
    ]
    where = f" Figures and tables: {without_secrets(out)}" if out else ""
    parts.append(f"Brackets hold 95% intervals.{where}")
    emit(result, "\n\n".join(parts), as_json)


def _label_and_path(word: str) -> tuple[str, str]:
    """Either may hold an equals sign, so the path is the longest ending that names something."""
    from rlsys.core.files import what_is
    from rlsys.store.folder import is_uri

    starts = [0, *(place + 1 for place, sign in enumerate(word) if sign == "=")]
    for start in starts:
        path = word[start:]
        if is_uri(path) or what_is(path) or glob(expanduser(path)):  # noqa: PTH111, PTH207
            break
    return word[: max(0, start - 1)].strip(), path
