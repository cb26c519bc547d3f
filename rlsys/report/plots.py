"""Plots as plain data, and their drawing for a page or as a PNG, PDF or SVG file."""

import io
import logging
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from rlsys.report.destination import MARK

logger = logging.getLogger("rlsys")

# Each can be read on white and on near-black.
_COLOURS = ("#3b82f6", "#f0762b", "#14a37f", "#d9469b", "#9068e8", "#c49a06", "#12a5c4", "#e5484d")
_DASHES = ("-", "-.", ":")
# An SVG has this replaced by the colour of the page's text.
_INK = "#222b38"
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Many journals refuse the default, Type 3.
    "svg.hashsalt": "rlsys",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.linewidth": 0.5,
    "grid.alpha": 0.13,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), _INK),
}

#: What would make each file differ from the last.
_METADATA = {".png": ["Software"], ".pdf": ["CreationDate"], ".svg": ["Date"]}

Values = Sequence[float | None] | np.ndarray


def printable(text: str) -> str:
    """Return a label without the control characters and stray bytes that no format can show."""
    spaced = re.sub(r"\s", " ", text)
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", spaced)


def colour_of(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


@dataclass(frozen=True)
class Line:
    label: str
    #: Which colour it has, the same in every plot of a page.
    index: int
    x: Values
    y: Values
    band: tuple[Values, Values] | None = None
    #: Whether it was worked out and not measured.
    projected: bool = False
    #: Whether it is a second measure of the same runs, drawn as dots.
    dotted: bool = False

    @property
    def colour(self) -> str:
        return colour_of(self.index)


@dataclass(frozen=True)
class Lines:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_x: bool = False
    from_zero: bool = False
    #: The logged names of what it shows.
    metrics: Sequence[str] = ()
    #: Whether x counts something, and so has only whole ticks.
    counts: bool = True

    def draw(self, axes: Axes) -> None:
        for line in self.lines:
            x, y = np.array(line.x, float), np.array(line.y, float)
            dashes = "--" if line.projected else _DASHES[line.index // len(_COLOURS) % len(_DASHES)]
            marker = "o" if np.isfinite(y).sum() <= 12 and not line.projected else ""
            style: dict[str, Any] = {"linestyle": dashes, "marker": marker, "markersize": 4}
            if line.dotted:
                style |= {"linestyle": ":", "marker": "o", "markerfacecolor": "none", "lw": 0.8}
            axes.plot(x, y, color=line.colour, **style)
            if line.band:
                low, high = np.array(line.band, float)
                axes.fill_between(x, low, high, color=line.colour, alpha=0.2, linewidth=0)
        if self.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=self.counts))
        values = [value for line in self.lines for value in line.y]
        wide = self.counts and _spread_out(axes, "y", values)
        if self.from_zero and not wide:
            axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
        axes.set(
            xlabel=printable(self.x_label), ylabel=printable(self.y_label) + ", log scale" * wide
        )
        axes.xaxis.set_major_formatter(FuncFormatter(_tick))
        axes.yaxis.set_major_formatter(FuncFormatter(_tick))


@dataclass(frozen=True)
class Point:
    label: str
    value: float | None
    interval: Sequence[float] | None = None
    index: int = 0


@dataclass(frozen=True)
class Points:
    """Estimates, one to a row, each with its interval."""

    title: str
    x_label: str
    points: Sequence[Point]
    #: A value to mark with a vertical line.
    mark: float | None = None
    from_zero: bool = False

    def draw(self, axes: Axes) -> None:
        for row, point in enumerate(self.points):
            colour = colour_of(point.index)
            if point.interval:
                low, high = point.interval
                axes.hlines(row, low, high, color=colour, linewidth=5, alpha=0.35)
            if point.value is not None:
                axes.plot([point.value], [row], "o", color=colour)
            # Above its row, where a long label takes no width from the plot.
            label = printable(point.label)
            label = label if len(label) < 56 else f"{label[:26]}…{label[-27:]}"
            place = axes.get_yaxis_transform()
            axes.text(0.015, row - 0.22, label, transform=place, fontsize=9, in_layout=False)
        if self.mark is not None:
            axes.axvline(self.mark, color=_INK, linewidth=0.8, linestyle=":")
        if self.from_zero:
            axes.set_xlim(0, axes.get_xlim()[1] * 1.03)
        linear = self.from_zero or self.mark is not None
        wide = not linear and _spread_out(axes, "x", [point.value for point in self.points])
        axes.set(xlabel=printable(self.x_label) + ", log scale" * wide, yticks=[])
        axes.set_ylim(len(self.points) - 0.55, -0.75)
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_formatter(FuncFormatter(_tick))


@dataclass(frozen=True)
class Map:
    """Squares of a grid, each coloured by a value."""

    title: str
    x: np.ndarray
    y: np.ndarray
    values: np.ndarray
    #: The least and the greatest x, and then y.
    bounds: tuple[int, int, int, int]

    def draw(self, axes: Axes) -> None:
        from scipy.stats import binned_statistic_2d  # It takes as long to import as Matplotlib.

        left, right, bottom, top = self.bounds
        extent = left - 0.5, right + 0.5, bottom - 0.5, top + 0.5
        sides = min(right - left + 1, 200), min(top - bottom + 1, 200)
        grid = binned_statistic_2d(
            self.x, self.y, self.values, "min", sides, [extent[:2], extent[2:]]
        ).statistic
        image = axes.imshow(
            grid.T, origin="lower", extent=extent, aspect="auto", interpolation="none"
        )
        axes.figure.colorbar(image, ax=axes, label="steps", format=FuncFormatter(_tick))
        axes.set(xlabel="x", ylabel="y")
        axes.locator_params(integer=True)


Plot = Lines | Points | Map


def to_svg(plot: Plot) -> str:
    """Return an element for a page, which gives it its title, its legend and its colour of ink."""
    text = io.StringIO()
    with _drawn([plot], 4.6, 2.9) as figure:
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    _, _, svg = text.getvalue().partition("<svg")
    attributes, _, body = svg.partition(">")
    (box,) = re.findall(r'viewBox="[^"]*"', attributes)
    body = re.sub(r"<[^>]*>", lambda tag: tag[0].replace(_INK, "currentColor"), body)
    return f"<svg {box}>{body}"


def to_picture(plots: Sequence[Plot], suffix: str) -> bytes:
    """Return a file of the plots, with titles and legends. The same plots give the same bytes."""
    data, vector = io.BytesIO(), suffix != ".png"
    with _drawn(plots, *((4.6, 3.2) if vector else (6.4, 3.6))) as figure:
        entries: dict[str, Artist] = {}
        for axes, plot in zip(figure.axes, plots, strict=False):
            axes.set_title(printable(plot.title), loc="left", fontweight="bold")
            if isinstance(plot, Lines):
                own = dict(zip((line.label for line in plot.lines), axes.lines, strict=True))
                entries |= own
                if not vector:
                    _add_legend(axes, own).set_in_layout(False)
        if vector and entries:  # One for all the plots, where it hides no line.
            fit = int(figure.get_figwidth() * 11 / (8 + max(map(len, entries))))
            _add_legend(figure, entries, loc="outside lower center", ncols=max(1, fit))
        if suffix == ".pdf" and (lacking := _without_glyphs(figure)):
            logger.warning(f"The PDF's font cannot show {lacking}. Use the SVG, or other labels.")
        metadata = dict.fromkeys(_METADATA[suffix])
        figure.savefig(data, format=suffix[1:], dpi=120, metadata=metadata)
    if vector:
        return data.getvalue()
    png, comment = data.getvalue(), b"tEXtComment\0" + MARK
    chunk = (len(comment) - 4).to_bytes(4) + comment + zlib.crc32(comment).to_bytes(4)
    return png[:-12] + chunk + png[-12:]  # The last 12 bytes are the chunk that ends a PNG.


def _add_legend(place: Axes | Figure, entries: Mapping[str, Artist], **options: Any) -> Legend:
    """The labels are set afterwards, since a legend may drop one that begins with an underscore."""
    legend = place.legend([*entries.values()], ["label"] * len(entries), **options)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set_text(printable(label))
    return legend


def _without_glyphs(figure: Figure) -> str:
    text = "".join(each.get_text() for each in figure.findobj(Text))
    known = get_font(findfont(FontProperties())).get_charmap()
    return "".join(dict.fromkeys(sign for sign in text if ord(sign) not in known))


@contextmanager
def _drawn(plots: Sequence[Plot], width: float, height: float) -> Iterator[Figure]:
    """Draw the plots in rows, each of the given size in inches unless its rows set it."""
    height = max(0.8 + 0.48 * len(p.points) if isinstance(p, Points) else height for p in plots)
    columns = len(plots) if len(plots) <= 3 else ceil(len(plots) ** 0.5)
    rows = ceil(len(plots) / columns)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A browser has its own fonts.
        figure = Figure((width * columns, height * rows), layout="constrained")
        for place, plot in enumerate(plots, 1):
            plot.draw(figure.add_subplot(rows, columns, place))
        yield figure


def _spread_out(axes: Axes, axis: str, values: Sequence[float | None]) -> bool:
    """Use a log scale if most values would be flattened by the largest, as by early crashes."""
    known = np.array(values, float)
    sizes = np.abs(known[np.isfinite(known)])
    if not len(sizes) or not sizes.all() or sizes.max() < 50 * np.quantile(sizes, 0.25):
        return False
    getattr(axes, f"set_{axis}scale")("symlog", linthresh=10 ** np.floor(np.log10(sizes.min())))
    axes.autoscale_view()
    return True


def _tick(value: float, position: int | None) -> str:
    thousands = sum(abs(value) >= size for size in (1e3, 1e6, 1e9))
    number = round(value / 1000**thousands, 12) + 0.0  # Neither 1e-17 nor -0 for a tick at zero.
    return f"{number:.6g}{('', 'k', 'M', 'G')[thousands]}".replace("-", "−")
