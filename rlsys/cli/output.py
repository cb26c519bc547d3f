"""What a command prints: one JSON object for programs, or text for people."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TextIO

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


#: Begins each line of a submitted command's output, in a log that mixes it with all else.
RESULT_MARK = "result> "
_reserved: list[tuple[TextIO, str]] = []


def reserve_stdout(mark: str = "") -> None:
    """Send to standard error whatever else is printed, by an environment or a C library too."""
    if not _reserved:
        sys.stdout.flush()
        _reserved.append((os.fdopen(os.dup(1), "w"), mark))
        os.dup2(2, 1)


def emit(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    stream, mark = _reserved[0] if _reserved else (sys.stdout, "")
    lines = (_strict_json(result) if as_json else text).split("\n")
    # In a shared log, something else may have left a line unfinished.
    start = "\n" if mark else ""
    print(start + "\n".join(mark + line for line in lines), file=stream, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out rows as plain text in aligned columns."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )


def _strict_json(result: Mapping[str, Any]) -> str:
    """JSON has no infinity, so one that a job holds is written as text."""
    return json.dumps(json.loads(json.dumps(result), parse_constant=str))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_cell, value))}]"
    return "-" if value is None else str(value)
