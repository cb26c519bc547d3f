"""A sweep's rows as Parquet."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlsys.core.errors import InputError
from rlsys.job.describe import toml_value
from rlsys.store.folder import Folder, entry_of
from rlsys.store.results import RESULT, read_result, result_to_bytes

TABLE = "results.parquet"


def to_parquet(rows: Sequence[Mapping[str, Any]]) -> bytes:
    columns = {}
    for key in rows[0]:
        values = [row[key] for row in rows]
        kinds = {type(value) for value in values if value is not None}
        plain = kinds <= {int, float} or kinds in ({str}, {bool})
        columns[key] = values if plain else [v if v is None else toml_value(v) for v in values]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def unlisted_results(folder: Folder) -> dict[str, Any]:
    """Format 1 lists no files. Its result is known by its form, and its table by the result."""
    found = {}
    with suppress(InputError, pa.ArrowException, OSError):
        if (result := read_result(folder.location)) and result["kind"] == "sweep":
            found[RESULT] = entry_of(result_to_bytes(result))
            stored, due = folder.read(TABLE) or b"", to_parquet(result["rows"])
            if pq.read_table(pa.BufferReader(stored)) == pq.read_table(pa.BufferReader(due)):
                found[TABLE] = entry_of(stored)
    return found
