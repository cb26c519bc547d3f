"""Rows of settings and figures as an Arrow table, and a sweep's as Parquet."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlsys.job.describe import toml_value

TABLE = "results.parquet"


def to_table(rows: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> pa.Table:
    """A column of lists, of tables or of mixed types holds its values as TOML."""
    columns = {}
    for key in keys:
        values = [row.get(key) for row in rows]
        kinds = {type(value) for value in values if value is not None}
        plain = kinds <= {int, float} or kinds in ({str}, {bool})
        columns[key] = values if plain else [v if v is None else toml_value(v) for v in values]
    return pa.table(columns)


def to_parquet(rows: Sequence[Mapping[str, Any]]) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(to_table(rows, rows[0]), sink, compression="zstd")
    return sink.getvalue().to_pybytes()
