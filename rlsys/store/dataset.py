"""Datasets: one Parquet row for each step, with episodes whole and in order."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlsys.core.errors import InputError
from rlsys.envs.observations import numbers, texts
from rlsys.sampling.agents import agents_of
from rlsys.sampling.rollout import Rollout
from rlsys.store.folder import Folder, StorageError
from rlsys.store.info_columns import Layout, info_column
from rlsys.store.pictures import Packer, Shapes, named
from rlsys.store.run import Stored

#: The names that RLlib's offline reader expects.
REQUIRED = ("eps_id", "t", "obs", "actions", "rewards", "new_obs", "terminateds", "truncateds")
INFO = "info_"
#: Stands in a layout, among the entries of `info`, for the column `action_mask`.
MASKS = "(action_mask)"
_ROW_GROUP_BYTES = 4 * 2**20
_STAMP = b"rlsys"

Columns = dict[str, np.ndarray]


def part_name(index: int) -> str:
    """Whoever writes a part gives it this name and the same rows, so none is ever doubled."""
    return f"part-{index:06d}.parquet"


def footer(folder: Folder, name: str) -> pq.FileMetaData | None:
    """Return what a Parquet file says of itself, or None for a link or any other file."""
    data = None if folder.is_linked(name) else folder.read(name)
    try:
        return pq.read_metadata(pa.BufferReader(data or b""))
    except (pa.ArrowException, OSError):
        return None


def require_replaceable(folder: Folder, name: str, identity: str) -> None:
    """Refuse to write a part over anything but an earlier try at the same part."""
    if not folder.has(name):
        return
    found = footer(folder, name)
    stamp = (found.metadata or {}).get(_STAMP) if found else None
    if not found or stamp != _stamp(identity, name, found.num_rows, found.schema.to_arrow_schema()):
        raise InputError(folder.in_the_way(name))


def _stamp(identity: str, name: str, rows: int, schema: pa.Schema) -> bytes:
    """What a part's footer says, by which it is known as ours before any manifest lists it."""
    return f"{identity}/{name}: {rows} rows of {len(schema)} columns".encode()


class Dataset(Stored):
    kind = "dataset"


def required(shapes: Shapes | None) -> list[str]:
    """Name the columns that a file of these shapes must have."""
    others = [name for name in REQUIRED if name not in ("obs", "new_obs")]
    return [*others, *shapes.columns()] if shapes and shapes.pictures else list(REQUIRED)


def packing(shapes: Shapes | None) -> Packer | None:
    """Return what packs one rollout's pictures, if files of these shapes have any."""
    return Packer(shapes) if shapes and shapes.pictures else None


def to_columns(
    rollout: Rollout, layout: Layout, shapes: Shapes | None, **per_step: np.ndarray
) -> Columns:
    """Turn steps packed by time into rows sorted by episode. Pictures come from a `Packer`.

    Args:
        per_step: More columns of floats, packed as the rollout's rewards are.
    """
    episodes, t = rollout.mask.T.nonzero()
    order = rollout.padded(np.arange(len(t)))[t, episodes]
    count = len(rollout.scenarios)
    last = t == rollout.lengths[episodes] - 1
    terminated = last & rollout.terminated[episodes]
    indices = np.array([scenario.index for scenario in rollout.scenarios])[episodes]
    agents = agents_of(rollout.scenarios)[episodes]
    before, after = np.flatnonzero(rollout.acted_on)[order], count + order
    seen, observed = rollout.observations, {}
    for key in (shapes and shapes.parts) or [""]:
        part = seen[key] if key else numbers(seen)
        if shapes and key in shapes.pictures:
            observed[named("frames", key)] = added = part[after]
            added[t == 0] = part[:count] + added[t == 0]
        else:
            part = part.reshape(len(part), -1)
            observed |= {named("obs", key): part[before], named("new_obs", key): part[after]}
    more = {"agent": agents} if rollout.agents > 1 else {}
    for name, said in texts(rollout.observations).items():
        more |= {f"obs_{name}": said[before], f"new_obs_{name}": said[after]}
    if MASKS in layout:
        masks, shape = rollout.action_masks, (len(t), layout[MASKS][1] or 1)
        more["action_mask"] = np.ones(shape, bool) if masks is None else masks[order]
    actions = rollout.decision.actions[order]
    return {
        "eps_id": indices * rollout.agents + agents,
        "t": t,
        **{name: values for name, values in observed.items() if name != "new_obs"},
        "actions": actions if actions.ndim == 1 else actions.reshape(len(t), -1),
        "rewards": rollout.rewards[order],
        **{name: values for name, values in observed.items() if name == "new_obs"},
        "terminateds": terminated,
        "truncateds": last & ~terminated,
        "scenario": indices,
        "seed": np.array([scenario.reset_seed for scenario in rollout.scenarios])[episodes],
        **{name: values[order].astype(np.float32) for name, values in per_step.items()},
        **more,
        **{
            INFO + key: info_column(rollout.info.get(key), len(t), *column)[order]
            for key, column in layout.items()
            if key != MASKS
        },
    }


def to_array(column: pa.ChunkedArray) -> np.ndarray:
    """Read a column of numbers as [rows], and one of equally long lists as [rows, width]."""
    values = column.combine_chunks()
    nested = False
    while hasattr(values.type, "value_type") and hasattr(values, "flatten"):
        values, nested = values.flatten(), True
    array = values.to_numpy(zero_copy_only=False)
    return array.reshape(len(column), -1) if nested and len(column) else array


def as_stored(values: np.ndarray) -> np.ndarray:
    """Return a column as it is read back, which differs only for text that UTF-8 cannot hold."""
    return to_array(pa.chunked_array([_to_arrow(values)]))


def size_of(column: np.ndarray) -> int:
    """Return about how many bytes a column takes before compression."""
    return column.nbytes + (sum(map(len, column.flat)) if column.dtype == object else 0)


class PartWriter:
    """Compresses rows into a temporary Parquet file, which is then stored whole or not at all."""

    def __init__(self, shapes: Shapes | None = None) -> None:
        self._shapes = shapes
        self._sink = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[Columns] = []
        self._waiting_bytes = 0
        self._rows = 0

    def add(self, columns: Columns) -> int:
        """Return about how many bytes they take before compression."""
        self._waiting.append(columns)
        self._waiting_bytes += (size := sum(map(size_of, columns.values())))
        if self._waiting_bytes >= _ROW_GROUP_BYTES:
            self._flush()
        return size

    def finish(self, identity: str, name: str) -> IO[bytes] | None:
        """Return the file, or None if it has no rows."""
        self._flush()
        if self._writer is None:
            return None
        stamp = _stamp(identity, name, self._rows, self._writer.schema)
        self._writer.add_key_value_metadata({_STAMP: stamp})
        with _temporary_space():
            self._writer.close()
            self._sink.flush()
        return self._sink

    def close(self) -> None:
        for part in filter(None, (self._writer, self._sink)):
            with suppress(OSError):  # What a full disk refused is not wanted any more.
                part.close()

    def _flush(self) -> None:
        if not self._waiting:
            return
        names = self._waiting[0]
        table = pa.table(
            {name: _to_arrow(np.concatenate([c[name] for c in self._waiting])) for name in names},
            metadata=self._shapes and self._shapes.metadata(),
        )
        self._waiting, self._waiting_bytes = [], 0
        self._rows += len(table)
        # Dictionaries and statistics of real-valued columns cost much time and save nothing.
        self._writer = self._writer or pq.ParquetWriter(
            self._sink,
            table.schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=False,
            write_statistics=["eps_id", "scenario"],
            write_batch_size=64 if self._shapes and self._shapes.pictures else 16384,
        )
        with _temporary_space():
            self._writer.write_table(table)


@contextmanager
def _temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write a part of the dataset in {tempfile.gettempdir()}: {error}. The disk may "
            "be full: free some space or set TMPDIR, then add --resume."
        ) from None


def _to_arrow(array: np.ndarray) -> pa.Array:
    """`pa.array` would import pandas, where that is installed, at a cost of half a second."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype == object and flat.size and isinstance(flat[0], bytes):
        ends = np.cumsum([0, *map(len, flat)], dtype=np.int64)
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(flat))]
        values = pa.Array.from_buffers(pa.large_binary(), len(flat), buffers)
    elif flat.dtype == object:
        values = pa.array([text.encode(errors="backslashreplace") for text in flat], pa.string())
    else:
        data = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
        kind = pa.from_numpy_dtype(flat.dtype)
        values = pa.Array.from_buffers(kind, len(flat), [None, pa.py_buffer(data)])
    if array.ndim == 1:
        return values
    if len(flat) > np.iinfo(np.int32).max:
        raise StorageError(
            f"One shard has {len(flat):,} values in a column, which is more than a list column "
            "holds. Lower rollout.shard_size or rollout.horizon."
        )
    offsets = np.arange(len(array) + 1, dtype=np.int32) * np.int32(array.shape[1])
    buffers = [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.list_(values.type), len(array), buffers, children=[values])
