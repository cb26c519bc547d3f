"""A sweep's rows as Parquet."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlsys.job.describe import toml_value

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
