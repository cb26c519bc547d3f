"""A user's CSV or Parquet file, as named columns of numbers or text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rlsys.core.errors import InputError
from rlsys.core.files import MIB, decoded
from rlsys.core.tables import read_table
from rlsys.store.folder import Folder, below, is_uri, without_secrets
from rlsys.store.manifest import MANIFESTS

MAX_TEXT_BYTES = 256 * MIB
_SUFFIX = re.compile(r"\.(?:[ct]sv(?:\.gz)?|parquet|pq)$", re.IGNORECASE)
_PARQUET, _GZIP = b"PAR1", b"\x1f\x8b"
_ROWS_AT_ONCE, _SAMPLED_CELLS = 4096, 25
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_WORDS |= dict.fromkeys(["na", "n/a", "null", "none", "<na>"], "nan")
# What Python, NumPy and torch print around the numbers of an array.
_WRAPPING = re.compile(r"dtype=[\w.]+|[a-z][\w.]*\(|[][(){}]")
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(?:e[-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def table_files(location: str) -> list[str]:
    """Return the location if it is a file, or the tables in a folder that rlsys did not write."""
    if not is_uri(location) and Path(location).expanduser().is_file():
        return [location]
    folder = Folder(location)
    if folder.names(MANIFESTS):
        return []
    names = folder.names(recursive=not folder.path)
    if not names and _SUFFIX.search(location.partition("?")[0]):
        return [location]
    tables = [name for name in names if _SUFFIX.search(name) and name[0] not in "._"]
    return [below(location, name) for name in tables]


class TableFile:
    """Columns are given by their position, since a header may repeat a name."""

    def __init__(self, location: str, is_known: Callable[[str], bool]) -> None:
        """Args: `is_known` says whether a name is one that the header is likely to have."""
        self.name = without_secrets(location)
        self._lines: list[int] = []
        self._separator = ""
        #: The first cell that was read with a decimal point, and the first with a decimal comma.
        self._marks: dict[str, str] = {}
        path, mark, query = location.partition("?") if is_uri(location) else (location, "", "")
        parent, slash, leaf = path.rpartition("/")
        folder = Folder((parent + slash or ".") + mark + query)
        if (start := folder.read(leaf, len(_PARQUET))) is None:
            raise InputError(f"There is no table at {self.name}. Check the path.")
        try:
            data = folder.read(leaf, None if start == _PARQUET else MAX_TEXT_BYTES + 1) or b""
            self._table = _parquet(data) if start == _PARQUET else self._csv(data, is_known)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self.name}: {error} Save it again.") from None
        self.names: list[str] = self._table.column_names
        self.rows: int = self._table.num_rows
        if not self.rows:
            raise InputError(f"{self.name} has no rows. Give a header, and a row for each step.")

    def where(self, row: int) -> str:
        place = f"line {self._lines[row]}" if self._lines else f"row {row + 1}"
        return f"{self.name}, {place}"

    def width(self, column: int) -> int:
        """Return how many numbers a cell of the column usually has, which is 0 for text."""
        cells = self._table[column].drop_null()[:_SAMPLED_CELLS].to_pylist()
        counts = Counter(len(_parsed(cell) or ()) for cell in cells)
        return counts.most_common(1)[0][0] if counts else 1

    def texts(self, column: int) -> np.ndarray:
        cells = self._table[column].to_pylist()
        return np.array(["" if cell is None else str(cell) for cell in cells], object)

    def numbers(self, column: int) -> np.ndarray:
        """Return [rows, width] floats, with NaN for an empty cell."""
        cells, width = self._table[column], self.width(column)
        with suppress(pa.ArrowException):
            if (values := _cast(cells, width)) is not None:
                if self._lines and (row := pc.match_substring(cells, ".").index(True).as_py()) >= 0:
                    self._note_mark(".", row, cells[row].as_py())
                return values
        values, commas = np.full((self.rows, width), np.nan), dict[int, str]()
        for row, cell in enumerate(cells.to_pylist()):
            found = _parsed(cell)
            if found is not None and np.isnan(found).all():
                continue
            if found is None or len(found) != width:
                wanted = "a number" if width <= 1 else f"a list of {width} numbers"
                raise InputError(
                    f"{self.where(row)}: {self.names[column]} holds {cell!r:.60}, which is not "
                    f"{wanted} as in the other rows. Correct it, or remove the row."
                )
            values[row] = found
            if isinstance(cell, str) and width == 1 and not _WRAPPING.search(cell):
                commas |= {row: cell} if "," in cell else {}
                for mark in {".", ","}.intersection(cell):
                    self._note_mark(mark, row, cell)
        if commas and self._separator != ";" and all(map(_THOUSANDS.fullmatch, commas.values())):
            row, cell = next(iter(commas.items()))
            raise InputError(
                f"{self.where(row)}: The comma in {cell} may mark decimals or thousands. Write "
                "numbers with a decimal point and no other mark."
            )
        return values

    def _note_mark(self, mark: str, row: int, cell: str) -> None:
        self._marks.setdefault(mark, f"{cell} ({self.where(row)})")
        if len(self._marks) > 1:
            raise InputError(
                f"The numbers {' and '.join(self._marks.values())} have different marks, so one "
                "may mark thousands. Write numbers with a decimal point and no other mark."
            )

    def _csv(self, data: bytes, is_known: Callable[[str], bool]) -> pa.Table:
        if data.startswith(_GZIP) and len(data) <= MAX_TEXT_BYTES:
            data = pa.input_stream(pa.py_buffer(data), "gzip").read(MAX_TEXT_BYTES + 1)
        if len(data) > MAX_TEXT_BYTES:
            raise InputError(
                f"{self.name} is over the limit of {MAX_TEXT_BYTES // MIB} MiB for a table of "
                "text. Save it as Parquet, or as a folder of smaller files."
            )
        if (text := decoded(data)) is None:
            raise InputError(
                f"{self.name} is a file, but no CSV or Parquet table. Save the logs as one of "
                "those, or give the folder of a run or of a dataset."
            )
        header, self._separator, rows = read_table(text, self.name, is_known)
        schema = pa.schema([(name, pa.string()) for name in header])

        def batches() -> Iterator[pa.RecordBatch]:
            while some := list(islice(rows, _ROWS_AT_ONCE)):
                self._lines += [line for line, _ in some]
                columns = zip(*(cells for _, cells in some), strict=True)
                yield pa.record_batch([[c.strip() or None for c in cs] for cs in columns], schema)

        return pa.Table.from_batches(batches() if header else [], schema)


def _parquet(data: bytes) -> pa.Table:
    table = pq.ParquetFile(pa.BufferReader(data)).read()
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _cast(cells: pa.ChunkedArray, width: int) -> np.ndarray | None:
    """Convert a whole column at once, unless its lists are ragged or some are missing."""
    values = cells.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while hasattr(values, "value_lengths") or isinstance(values, pa.FixedSizeListArray):
        if values.null_count or len(values.value_lengths().unique()) > 1:
            return None
        values = values.flatten()
    if not width or len(values) != len(cells) * width:
        return None
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).reshape(-1, width)


def _parsed(cell: Any) -> list[float] | None:
    """Return the numbers in a cell, or None if it holds anything else."""
    try:
        if not isinstance(cell, str):
            return None if isinstance(cell, bytes) else np.array(cell, float).ravel().tolist()
        text = cell.lower().replace("\N{MINUS SIGN}", "-")
        if _COMMA_NUMBER.fullmatch(text) or ";" in text:
            text = text.replace(",", ".")
        elif text.startswith("(") and "," not in text:  # An accountant's negative number.
            return None
        words = re.findall(r"[^\s,;]+", _WRAPPING.sub(" ", text))
        return [float(_WORDS.get(word, word)) for word in words]
    except (ValueError, TypeError):
        return None
