"""The files of `rlsys stats`: figures as PDF and SVG, and tables as CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from math import floor, log10
from typing import Any

from rlsys.report.charts import DIFFERENCES, Result, statistics_plots
from rlsys.report.plots import printable, to_picture

# The last four would be other signs in LaTeX's default font, or join with a neighbour.
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
}
# pdfLaTeX stops at these, which the names of methods often have.
_SYMBOLS = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta κkappa λlambda μmu νnu ξxi πpi ρrho "
    "σsigma τtau φphi χchi ψpsi ωomega ΓGamma ΔDelta ΛLambda ΣSigma ΦPhi ΩOmega ≤leq ≥geq ∞infty"
)
_LATEX |= {word[0]: f"$\\{word[1:]}$" for word in _SYMBOLS.split()}


def paper_files(result: Result) -> dict[str, bytes]:
    files = {
        f"{name}{suffix}": to_picture(plots, suffix)
        for name, plots in statistics_plots(result).items()
        for suffix in (".pdf", ".svg")
        if plots
    }
    files |= {f"{key}.csv": to_csv(result[key]) for key in ("methods", "by_task", "runs")}
    files |= {
        "curves.csv": to_csv(_points(result["curves"], "steps", "mean")),
        "profiles.csv": to_csv(_points(result["profiles"], "score", "share")),
        "scores.tex": to_latex(*scores_table(result)),
    }
    if result["differences"]:
        files["differences.csv"] = to_csv(result["differences"])
        files["differences.tex"] = to_latex(*differences_table(result))
    return files


def scores_table(result: Result) -> tuple[list[str], list[list[Any]]]:
    """Return a column for each method, and a row for each task and each aggregate."""
    methods, scaled = result["methods"], ", normalised" * bool(result["scale"])
    means = {(row["task"], row["method"]): row["mean"] for row in result["by_task"]}
    rows = [[task, *(means[task, m["method"]] for m in methods)] for task in result["tasks"]]
    titles = ({"mean": "Mean"} if scaled else {}) | {"iqm": "IQM"}
    rows += [[title + scaled, *(m[key] for m in methods)] for key, title in titles.items()]
    return [result["metric"], *(m["method"] for m in methods)], rows


def differences_table(result: Result) -> tuple[list[str], list[list[Any]]]:
    keys = "a", "b", *DIFFERENCES
    return ["A", "B", *DIFFERENCES.values()], [[r[k] for k in keys] for r in result["differences"]]


def as_text(cell: Any) -> str:
    """Write an estimate to the two digits that its interval's width has, and leave text alone."""
    if not isinstance(cell, Mapping):
        return str(cell)
    value, interval = cell["value"], cell["interval"]
    size = (interval and interval[1] - interval[0]) or abs(value) / 100 or 1
    decimals = min(12, max(0, 1 - floor(log10(size))))
    value, *ends = (f"{number:z.{decimals}f}" for number in (value, *(interval or ())))
    return f"{value} [{', '.join(ends)}]" if ends else value


def to_latex(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> bytes:
    """Return a `tabular` that needs no package."""

    def cell(value: Any) -> str:
        if isinstance(value, Mapping):
            return "$" + as_text(value).replace(" [", r"\ [") + "$"
        text = "".join(_LATEX.get(sign, sign) for sign in printable(value).replace("−", "-"))
        # After the end of a row, [ and * would be taken for its options.
        return re.sub(r"^(?=\s*[\[*])|(?<=-)(?=-)", "{}", text)

    columns = "".join("r" if isinstance(value, Mapping) else "l" for value in rows[0])
    first, *rest = (" & ".join(map(cell, row)) + r" \\" for row in (header, *rows))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", first, r"\hline", *rest, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""]).encode()


def to_csv(rows: Iterable[Mapping[str, Any]]) -> bytes:
    """An estimate takes three columns. No text is left for a spreadsheet to take for a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    for number, row in enumerate(rows):
        cells: dict[str, Any] = {}
        for key, value in row.items():
            if isinstance(value, Mapping):
                low, high = value["interval"] or (None, None)
                cells |= {key: value["value"], f"{key}_low": low, f"{key}_high": high}
            elif isinstance(value, str):
                # Some spreadsheets split cells at semicolons, whatever the quotes say.
                cells[key] = re.sub(r'(?:^|(?<=;))(?=[\s"]*[=+\-@])', "'", printable(value))
            else:
                cells[key] = value
        writer.writerows([cells.values()] if number else [cells, cells.values()])
    return text.getvalue().encode()


def _points(lines: Iterable[Result], x_name: str, y_name: str) -> Iterable[dict[str, Any]]:
    for line in lines:
        labels = {key: value for key, value in line.items() if isinstance(value, str)}
        for x, y, interval in zip(line["x"], line["y"], line["intervals"], strict=True):
            yield labels | {x_name: x, y_name: {"value": y, "interval": interval}}
