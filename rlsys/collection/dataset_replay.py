"""Checking a dataset's rows by playing their actions again from their seeds."""

from dataclasses import astuple
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlsys.core.scenarios import Purpose, Retraced, Scenario
from rlsys.envs.actions import Actions
from rlsys.envs.batch_wrapper import until
from rlsys.policies.scripted import Recorded
from rlsys.sampling.evaluator import Evaluation
from rlsys.sampling.rollout import roll_out
from rlsys.store.dataset import packing, required, to_array, to_columns
from rlsys.store.folder import Folder
from rlsys.store.pictures import Shapes


class DatasetReplayer:
    def __init__(self, evaluation: Evaluation, folder: Folder, content: dict[str, Any]) -> None:
        """Args: `content` is that of the dataset's manifest."""
        self._evaluation, self._routes = evaluation, content["routes"]
        self._env = until(evaluation.env_factory.build(), content["until"])
        self._folder, self._parts = folder, content["parts"]
        self._some_agents = content.get("agents") is not None

    def replay(self, _: None, name: str) -> tuple[int, str | None]:
        """Play a file's last shard. Return its count of episodes, and how it differs if it does."""
        if not self._env.divisible and self._parts[name]["dropped"]:
            return 0, None  # A native vector needs the actions of the dropped episodes too.
        if self._some_agents:
            return 0, None  # A game needs the actions of its other agents too.
        file = pq.ParquetFile(pa.BufferReader(self._folder.read(name)))
        shapes = Shapes.read(file.schema_arrow)
        columns = [*required(shapes), *["seed"] * self._routes]
        table = file.read_row_group(file.num_row_groups - 1, columns=columns)
        agents = self._env.agents
        shards = to_array(table["eps_id"]) // (self._evaluation.rollout.shard_size * agents)
        table = table.slice(int(np.searchsorted(shards, shards[-1])))
        stored = {column: to_array(table[column]) for column in table.column_names}
        indices, starts = np.unique(stored["eps_id"], return_index=True)
        actions = stored["actions"].reshape(-1, *Actions(self._env.action_space).shape)
        recorded = np.split(actions, starts[1:])
        games = np.unique(indices // agents).tolist()
        scenarios = [Scenario(self._evaluation.seed, Purpose.COLLECT, game) for game in games]
        by_id = dict(zip(indices.tolist(), recorded, strict=True))  # An agent may never have moved.
        recorded = [by_id.get(g * agents + n, actions[:1]) for g in games for n in range(agents)]
        if self._routes:
            seeds = stored["seed"][starts].tolist()
            each = zip(scenarios, seeds, recorded, strict=True)
            scenarios = [Retraced(*astuple(scenario), *own) for scenario, *own in each]
        horizon, pack = self._evaluation.horizon or self._env.horizon, packing(shapes)
        early = pack if agents == 1 else None
        rollout = roll_out(self._env, Recorded(recorded), scenarios, horizon, pack=early)
        if agents > 1:
            rollout = rollout.own_steps().packed_by(pack) if pack else rollout.own_steps()
        found = to_columns(rollout, {}, shapes)
        for column in stored:
            if not np.array_equal(found[column], stored[column]):
                return len(indices), (
                    f"Episodes {indices[0]} to {indices[-1]} of {name} replay with other values of "
                    f"{column}. Check whether the environment has changed."
                )
        return len(indices), None

    def close(self) -> None:
        self._env.close()
