"""Tables and lists as people type them and spreadsheets save them."""

import csv
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rlsys.core.errors import InputError

_SEPARATORS = "\t;,|"
_MOST_TITLE_LINES, _MOST_HEADER_LINES = 10, 100
_FAILED_FORMULA = re.compile(r"#(?:N/A|NV\b|[A-Z/0]+[!?])")
# A comment, a code fence, Excel's note of the separator, a ruled line or an empty row.
_NOTHING = re.compile(
    rf"""(?!{_FAILED_FORMULA.pattern})(?:"?#|//|```|sep=.$|[-=_*:\s"{_SEPARATORS}]*$)"""
)
_KEYED = re.compile(r"([^\s,;|]*)\s*[,;|]?(.*)")

logger = logging.getLogger("rlsys")


class Row(NamedTuple):
    #: The file and the line, for messages.
    where: str
    line: int
    cells: list[str]
    #: Whether a header chose the cells.
    headed: bool

    def exactly(self, count: int) -> list[str]:
        if len(self.cells) > count:
            raise InputError(
                f"{self.where}: There is a further column, with {self.cells[count][:40]!r}. Remove "
                "it, or name every column in a header, or put text with a separator in quotes."
            )
        return self.cells + [""] * (count - len(self.cells))


def read_rows(text: str, source: str, *columns: str) -> Iterator[Row]:
    """Yield the rows that say something, without the empty cells at their ends.

    Args:
        columns: A pattern for the name of each column that is wanted. The last holds text, in
            which a comma and a space need no quotes. Without a header, every column is yielded.
    """
    lines = text.replace("\xa0", " ").split("\n")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    start, separator, header, wanted = _find_header(lines, columns)
    for number in range(start - 1):
        if not _NOTHING.match(lines[number].strip()):
            logger.warning(f"{source}, line {number + 1} is above the header, and is skipped.")
    for line, cells in _records(lines, start, separator, source):
        where = f"{source}, line {line}"
        if not header:
            cells = _joined(cells, separator, 0)
        elif _trimmed(cells) != _trimmed(header):
            cells = _under(header, wanted, cells, separator)
        else:
            continue
        for cell in (cells := _trimmed(cells)):
            if _FAILED_FORMULA.fullmatch(cell):
                raise InputError(f"{where}: A cell holds {cell}, a failed formula. Fill it in.")
        if cells:
            yield Row(where, line, cells, bool(header))


def keyed_rows(text: str, source: str, key: str, value: str) -> Iterator[Row]:
    """Yield rows of a key and text. On a line with one cell, the first word is the key."""
    for row in read_rows(text, source, key, value):
        cells = row.cells
        if not row.headed and not cells[0] and len(cells) > 2:  # An indented row.
            cells = cells[1:]
        yield row._replace(cells=cells if cells[1:] else split_key(cells[0]))


def read_table(
    text: str, source: str, is_known: Callable[[str], bool]
) -> tuple[list[str], str, Iterator[tuple[int, list[str]]]]:
    """Return the header, the separator, and each row's line and cells, for a table of numbers.

    The header is the line near the top with the most names, by preference with a known one.
    """
    lines = text.split("\n")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    filled = (n for n, line in enumerate(lines) if line.strip(f" {_SEPARATORS}"))
    top = list(islice(filled, _MOST_HEADER_LINES))
    best, start, separator, header = (False, -1), 0, ",", []
    for n in top:
        # NumPy writes the header as a comment. Any other comment has no row of its width below.
        line = lines[n].removeprefix("#")
        for mark in _SEPARATORS:
            names = _trimmed(next(csv.reader([line], delimiter=mark)))
            if line != lines[n] and len(names) != lines[top[-1]].count(mark) + 1:
                continue
            named = [name for name in names if name[:1].isalpha()]
            score = len(names) > 1 and any(map(is_known, named)), len(named)
            if score > best:
                best, start, separator, header = score, n + 1, mark, names

    def rows() -> Iterator[tuple[int, list[str]]]:
        width = len(header)
        for line, cells in _records(lines, start, separator, source):
            if len(cells) > width and any(map(str.strip, cells[width:])):
                raise InputError(
                    f"{source}, line {line} has {len(_trimmed(cells))} cells, and the header on "
                    f"line {start} has {width}. Name every column in the header, and put a cell "
                    f"that holds {separator!r} in quotes."
                )
            if cells[-1].strip() != header[-1] or _trimmed(cells) != header:
                yield line, cells[:width] + [""] * (width - len(cells))

    return header, separator, rows()


def split_key(text: str) -> list[str]:
    key, rest = _KEYED.findall(text)[0]
    return [_tidy(f" {key}"), _tidy(f" {rest}")]


def whole_number(text: str) -> int | None:
    """Read 4 also as a spreadsheet may write it: 4.0, 4,00 or 4E+00."""
    if re.fullmatch(r"\d{1,9}(?:[.,]\d*)?(?:[eE]\+?0?\d)?", text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else None
    return None


def _find_header(lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str], list[int]]:
    """Return the lines up to the header's end, the separator, the header and the wanted columns."""
    filled = [
        n
        for n, line in enumerate(lines)
        if re.match(f"#[{_SEPARATORS}]", line) or not _NOTHING.match(line.strip())
    ]
    unquoted = [re.sub(r'"[^"]*"', "", lines[n]) for n in filled[:1000]]

    # The lines that have each mark, and those that have it before no space, unlike a sentence.
    used = {mark: sum(mark in line for line in unquoted) for mark in _SEPARATORS}
    tight = {m: sum(m in re.sub("[;,|] ", "", line) for line in unquoted) for m in _SEPARATORS}
    marks = sorted(_SEPARATORS, key=lambda mark: (tight[mark], used[mark]), reverse=True)
    for above, n in enumerate(filled[:_MOST_TITLE_LINES]):
        for mark in sorted(marks, key=lambda mark: mark not in lines[n]):
            header = next(csv.reader([lines[n]], delimiter=mark))
            names = [re.sub(r"[\s_*:.-]+", " ", name).strip().lower() for name in _trimmed(header)]
            found = [
                next((i for i, name in enumerate(names) if re.fullmatch(pattern, name)), -1)
                for pattern in columns
            ]
            # An entry of a list may look like a header, but it begins no list and no columns.
            if len(names) > 1:
                begins = len(columns) > 1 or 2 * used[mark] >= len(unquoted)
            else:
                begins = not above or (n - 1 not in filled and n < filled[-1])
            if min(found) >= 0 and begins:
                alone = len(header) == 1 and 2 * tight[mark] < len(unquoted)
                return n + 1, "\t" if alone else mark, header[: len(names)], found
    return 0, marks[0] if 2 * used[marks[0]] >= len(unquoted) else "\t", [], []


def _records(lines: list[str], at: int, mark: str, source: str) -> Iterator[tuple[int, list[str]]]:
    while at < len(lines):
        line, at = lines[at], at + 1
        if _NOTHING.match(line.strip()):
            continue
        following = (f"{lines[n].rstrip(' ')}\n" for n in range(at - 1, len(lines)))
        reader = csv.reader(following, delimiter=mark, strict=True)
        try:
            yield at, next(reader)
            at += reader.line_num - 1
        except csv.Error:
            if line.count('"') % 2:
                raise InputError(f"{source}, line {at} has an unclosed quote. Close it.") from None
            # The quotes are around a part of the text, or have spaces beside them.
            yield at, f" {line}".split(mark)


def _under(header: list[str], wanted: list[int], cells: list[str], mark: str) -> list[str]:
    """Return the wanted cells, and then any that the header doesn't account for."""
    text, width = wanted[-1], len(header)
    if len(cells) > width:
        cells = _joined(cells, mark, None)
    joined = _joined(cells, mark, text)
    # In a table without padding, a space that begins the next cell suggests a comma in the text.
    spaced = [[c != c.strip() for c in row[text : text + 2]] for row in (header, cells)]
    prose = spaced == [[False, False], [False, True]] and cells[text + 1].startswith(" ")
    if len(_trimmed(cells)) > width or prose:
        if len(joined) < width:  # Some cell is text and some a column, but which?
            return [*(cells[i] for i in wanted if i < len(cells)), *cells[text + 1 :]]
        cells = joined
    return [*(cells[i] if i < len(cells) else "" for i in wanted), *cells[width:]]


def _joined(cells: list[str], mark: str, prose_from: int | None) -> list[str]:
    """Undo the cuts inside brackets and, from the given cell on, those before a space."""
    joined = [[cell] for cell in cells[:1]]
    for cell in cells[1:]:
        last = joined[-1]
        is_open = last[0].startswith(' "') and not last[-1].rstrip().endswith('"')
        is_open |= "(" in last[-1].rpartition(")")[2] and ")" in cell
        prose = prose_from is not None and len(joined) > prose_from and cell[:1] == " "
        if mark != "\t" and cell.strip() and (is_open or prose):
            last.append(cell)
        else:
            joined.append([cell])
    return [mark.join(parts) for parts in joined]


def _trimmed(cells: list[str]) -> list[str]:
    cells = [_tidy(cell) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _tidy(cell: str) -> str:
    if quoted := re.fullmatch(r' +"((?:[^"]|"")*)" *', cell):  # To CSV, the space hides the quotes.
        cell = quoted[1].replace('""', '"')
    return " ".join(cell.split())
