"""What a report is made of. All text in these is plain, and the template escapes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlsys.report.plots import Plot


@dataclass(frozen=True)
class Text:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Facts:
    """A few headline figures."""

    values: Mapping[str, object]


@dataclass(frozen=True)
class TableBlock:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    #: With a title, it is folded away under it.
    title: str | None = None


@dataclass(frozen=True)
class Listing:
    title: str
    text: str


@dataclass(frozen=True)
class Plots:
    plots: Sequence[Plot]


@dataclass(frozen=True)
class Shares:
    """Bars that are each divided among the same parts."""

    parts: Sequence[str]
    #: Each bar's label and its parts' shares, which sum to 1.
    bars: Sequence[tuple[str, Sequence[float]]]


@dataclass(frozen=True)
class Movies:
    #: GIFs, by caption.
    gifs: Mapping[str, bytes]


Block = Text | Facts | TableBlock | Listing | Plots | Shares | Movies


@dataclass(frozen=True)
class PageSection:
    title: str
    blocks: Sequence[Block]
