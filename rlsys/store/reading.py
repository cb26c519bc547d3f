"""Reading any dataset, of whatever age, one episode at a time."""

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlsys.core.errors import InputError
from rlsys.sampling.evaluator import Episode
from rlsys.store.dataset import INFO, Columns, PartWriter, to_array
from rlsys.store.folder import Folder
from rlsys.store.manifest import latest
from rlsys.store.minari_datasets import PREFIX, MinariSource
from rlsys.store.pictures import Shapes, through

_ROWS_AT_ONCE = 128


def read_episodes(dataset: str | Path) -> Iterator[Episode]:
    """Yield a dataset's episodes in order, with whole observations. One file is held at a time."""
    if str(dataset).startswith(PREFIX):
        return MinariSource(str(dataset)).episodes()
    files = _files(dataset)
    return (episode for _, file in files for episode in episodes_in(file))


def unpack(dataset: str | Path, *, out: str | Path) -> None:
    """Copy a dataset's rows to an empty folder, with `obs` and `new_obs` whole in every one."""
    files, folder = _files(dataset), Folder(out)
    if folder.names(recursive=True):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    for name, file in files:
        shapes = Shapes.read(file.schema_arrow)
        packed = shapes.columns() if shapes else ["obs", "new_obs"]
        with closing(PartWriter()) as writer:
            for rows in _rows_by_episode(file):
                seen = shapes.whole(rows) if shapes else through(rows)
                seen = seen.reshape(len(seen), -1)
                rest = {key: values for key, values in rows.items() if key not in packed}
                plain = {**rest, "obs": seen[:-1], "new_obs": seen[1:]}
                for at in range(0, len(seen) - 1, _ROWS_AT_ONCE):
                    writer.add({key: v[at : at + _ROWS_AT_ONCE] for key, v in plain.items()})
            if data := writer.finish("unpacked", name):
                folder.write(name, data)


def episodes_in(file: pq.ParquetFile) -> Iterator[Episode]:
    schema = file.schema_arrow
    shapes = Shapes.read(schema)
    said = [f.name for f in schema if f.name.startswith("obs_") and pa.types.is_string(f.type)]
    for rows in _rows_by_episode(file):
        actions = rows["actions"]
        yield Episode(
            shapes.whole(rows) if shapes else through(rows),
            actions.reshape(len(actions), *shapes.action) if shapes else actions,
            rows["rewards"],
            rows["action_logp"],
            {key.removeprefix(INFO): rows[key] for key in rows if key.startswith(INFO)},
            bool(rows["terminateds"][-1]),
            int(rows["scenario"][0]),
            int(rows["seed"][0]),
            rows.get("action_mask"),
            {key: through(rows, key) for key in (name.removeprefix("obs_") for name in said)},
            int(rows["agent"][0]) if "agent" in rows else 0,
        )


def _files(dataset: str | Path) -> Iterator[tuple[str, pq.ParquetFile]]:
    """Check the dataset at once, and each file against its hash as it is reached."""
    folder = Folder(dataset)
    manifest = latest(folder, "dataset")
    if not manifest.content["complete"]:
        raise InputError(f"{folder} is not complete. Run its `rlsys collect` again with --resume.")
    names = sorted(name for name in manifest.files if name.endswith(".parquet"))
    return ((name, pq.ParquetFile(pa.BufferReader(manifest.read(folder, name)))) for name in names)


def _rows_by_episode(file: pq.ParquetFile) -> Iterator[Columns]:
    pieces: list[dict[str, Any]] = []
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, use_threads=False)
        rows = {name: to_array(table[name]) for name in table.column_names}
        ended = rows["terminateds"] | rows["truncateds"]
        for start, stop in pairwise(np.unique([0, *(np.flatnonzero(ended) + 1), len(ended)])):
            pieces.append({name: values[start:stop] for name, values in rows.items()})
            if ended[stop - 1]:
                yield {name: np.concatenate([piece[name] for piece in pieces]) for name in rows}
                pieces = []
