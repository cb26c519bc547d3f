"""`rlsys report`: runs and results as one HTML page that needs nothing else."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

import rlsys
from rlsys.core.errors import InputError
from rlsys.exploring.stored import archive_of
from rlsys.report.archive_section import archive_section
from rlsys.report.blocks import Movies, PageSection, Plots
from rlsys.report.curves import Record
from rlsys.report.destination import MARK, check_destination, save
from rlsys.report.plots import colour_of, to_picture, to_svg
from rlsys.report.result_sections import result_section
from rlsys.report.run_sections import run_sections
from rlsys.report.sources import find_sources

MAX_TABLE_ROWS = 1000
_MOST_ARCHIVES = 6


def write_report(
    paths: Iterable[str | Path],
    out: str | Path,
    replays: Mapping[str, bytes] | Callable[[Sequence[str]], Mapping[str, bytes]] | None = None,
) -> dict[str, Any]:
    """Write the page, and return what `rlsys report --json` prints.

    Args:
        paths: Runs, results, or folders of them.
        out: An .html file, or a .png, .pdf or .svg file for the page's first plot alone.
        replays: GIFs by their captions, or a function that makes them from the runs' names.
    """
    path = check_destination(out, (".html",) if replays else (".html", ".png", ".pdf", ".svg"))
    sources = find_sources(paths)
    results = [result_section(name, result) for name, result in sources.results.items()]
    records = [Record(run) for run in sources.every_run()]
    learned, details = run_sections(records) if records else ([], [])
    gifs = replays(list(sources.runs)) if callable(replays) else replays or {}
    movies = [PageSection("Replays", [Movies(gifs)])] if gifs else []
    leading = [*learned, *movies, *results] if sources.runs else [*results, *learned, *movies]
    archives = ((record.name, archive_of(record.run)) for record in records[:_MOST_ARCHIVES])
    reached = [archive_section(name, archive) for name, archive in archives if archive]
    sections = [*leading, *reached, *details]
    suffix = path.suffix.lower()
    names = [*(run.folder.name for run in sources.runs.values()), *sources.results]
    save(path, _page(names, sections) if suffix == ".html" else _first_plot(sections, suffix))
    counts = {"runs": len(records), "results": len(results), "replays": len(gifs)}
    return {"out": str(path), **counts}


def _first_plot(sections: Sequence[PageSection], suffix: str) -> bytes:
    blocks = [block for section in sections for block in section.blocks]
    plots = [plot for block in blocks if isinstance(block, Plots) for plot in block.plots]
    if not plots:
        raise InputError("There is nothing to plot yet. Give an --out that ends in .html.")
    return to_picture(plots[:1], suffix)


def _page(names: Sequence[str], sections: Sequence[PageSection]) -> bytes:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        cell=_cell,
        colour=colour_of,
        kind=lambda block: type(block).__name__,
        base64=lambda data: b64encode(data).decode(),
        svg=lambda plot: Markup(to_svg(plot)),  # Matplotlib has escaped the text in it.
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    page = template.render(
        subject=", ".join(names[:3]) + more,
        sections=sections,
        version=rlsys.__version__,
        most_rows=MAX_TABLE_ROWS,
        mark=MARK.decode(),
    )
    return page.encode(errors="replace")  # A file's name need not be valid Unicode.


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        whole = isinstance(value, int) or 1000 <= abs(value) < 1e15
        return f"{value:,.0f}" if whole else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_cell, value))}]"
    return "–" if value is None else str(value)
