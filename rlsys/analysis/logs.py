"""Episodes that exist only as logs: any folder of Parquet files with a dataset's columns."""

from collections.abc import Iterator
from itertools import islice
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlsys.analysis.sources import TRACED_EPISODES, TRACED_STEPS, Traces
from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.envs.batch import BatchEnv
from rlsys.envs.spaces import array_space
from rlsys.sampling.episodes import Episodes
from rlsys.store.dataset import INFO, REQUIRED, required, to_array
from rlsys.store.folder import Folder
from rlsys.store.manifest import MANIFESTS, latest, not_stored
from rlsys.store.pictures import Shapes
from rlsys.store.reading import episodes_in

_OWN_COLUMNS = ("seed", "scenario", "agent", "action_logp", "language_rewards")


def holds_logs(location: str) -> bool:
    return bool(_parquet_files(Folder(location)))


class Logs:
    def __init__(self, location: str, env: BatchEnv) -> None:
        self._folder = folder = Folder(location)
        self._manifest = latest(folder, "dataset") if folder.names(MANIFESTS) else None
        listed = self._manifest.files if self._manifest else _parquet_files(folder)
        self._names = [name for name in listed if name.endswith(".parquet")]
        if not self._names:
            remedy = "Give a dataset's folder, or any folder of Parquet files."
            raise not_stored(folder, "dataset", remedy)
        #: Whether a learned policy took its most likely actions in these logs, if that is known.
        self.greedy = self._manifest.content["greedy"] if self._manifest else None
        tables = [self._numbers(name, file, env) for name, file in self._files()]
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(
                f"The files of {folder} don't match: {error}. Give them one schema."
            ) from None
        self._rows = {name: to_array(table[name]) for name in table.column_names}
        self._ids, self._episode = np.unique(self._rows.pop("eps_id"), return_inverse=True)
        if len(self._ids) < 2:
            raise InputError(
                f"The logs in {folder} hold {len(self._ids)} episode(s). Give at least 2."
            )
        for name in ("t", "rewards", "truncateds"):
            if name not in self._rows or not np.isfinite(self._rows[name].astype(float)).all():
                raise InputError(
                    f"The column {name} of {folder} must hold a finite number in every row."
                )
        self._t = self._rows["t"] - self._rows["t"].min()
        cut = self._t[self._rows["truncateds"].astype(bool)]
        #: The step limit, if any episode ran into it.
        self.horizon = int(cut.max()) + 1 if len(cut) else None

    def episodes(self, count: int) -> Episodes:
        kept = self._t < (self.horizon or np.inf)
        episode, size = self._episode[kept], len(self._ids)
        totals = {
            name.removeprefix(INFO): np.bincount(episode, values[kept].astype(float), size)
            for name, values in self._rows.items()
            if name not in (*REQUIRED, *_OWN_COLUMNS)
        }
        lengths = np.bincount(episode, minlength=size)
        for name in self._rows.keys() & {"is_success", f"{INFO}is_success"}:
            last = self._t == lengths[self._episode] - 1
            totals["is_success"] = np.bincount(
                self._episode[last], self._rows[name][last].astype(float), size
            )
        # Logs without seeds had random numbers of their own, so they pair with nothing.
        seeds = np.full(size, -1)
        if "seed" in self._rows:
            seeds[self._episode] = self._rows["seed"]
        return Episodes(
            seeds, np.bincount(episode, self._rows["rewards"][kept], size), lengths, totals
        )

    def traces(self) -> Traces:
        parts: list[tuple[np.ndarray, np.ndarray]] = []
        first = self._rows["t"].min()
        for _, file in self._files():
            if "new_obs" not in file.schema_arrow.names:
                for episode in islice(episodes_in(file), TRACED_EPISODES - len(parts)):
                    after = episode.observations[1 : TRACED_STEPS + 1].copy()
                    parts.append((np.arange(len(after)), after.reshape(len(after), -1)))
                continue
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, columns=["eps_id", "t", "new_obs"])
                t = to_array(table["t"]) - first
                chosen = np.isin(to_array(table["eps_id"]), self._ids[:TRACED_EPISODES])
                if (rows := chosen & (t < TRACED_STEPS)).any():
                    parts.append((t[rows], to_array(table["new_obs"]).reshape(len(t), -1)[rows]))
        return Traces(*map(np.concatenate, zip(*parts, strict=True)))

    def _files(self) -> Iterator[tuple[str, pq.ParquetFile]]:
        folder = self._folder
        for name in self._names:
            data = self._manifest.read(folder, name) if self._manifest else folder.read(name)
            try:
                file = pq.ParquetFile(pa.BufferReader(data))
            except (pa.ArrowException, OSError):
                raise InputError(
                    f"{name} in {folder} is not a whole Parquet file. Restore it."
                ) from None
            yield name, file

    def _numbers(self, name: str, file: pq.ParquetFile, env: BatchEnv) -> pa.Table:
        """Check one file against the environment, and read its columns of single numbers."""
        schema, where = file.schema_arrow, f"{name} in {self._folder}"
        shapes = Shapes.read(schema)
        if missing := [column for column in required(shapes) if column not in schema.names]:
            raise InputError(f"The logs {where} lack the column(s) {', '.join(missing)}. Add them.")
        widths = {
            "obs": prod(array_space(env.observation_space).shape),
            "actions": prod(Actions(env.action_space).shape),
        }
        if first := next(file.iter_batches(1, columns=list(widths.keys() & schema.names)), None):
            sizes = {"obs": prod(shapes.observation)} if shapes else {}
            sizes |= {column: np.size(first[column][0].as_py()) for column in first.column_names}
            for column, width in widths.items():
                if (found := sizes[column]) != width:
                    raise InputError(
                        f"The spaces don't match: {column} has {found} values in {where}, and "
                        f"{width} in the job's environment. Give logs of that environment."
                    )
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
        numeric = [field.name for field in schema if any(kind(field.type) for kind in kinds)]
        return file.read(columns=list({"eps_id", *numeric}))


def _parquet_files(folder: Folder) -> list[str]:
    names = folder.names(recursive=True, follow=True)
    return [name for name in names if name.endswith(".parquet") and not name.startswith((".", "_"))]
