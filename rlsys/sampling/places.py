"""Where a shard's lanes stand, their *place*, from which any worker can rebuild them.

A lane is rebuilt from what its simulator saved, or else by replaying its episode's actions. The
place holds only the latest actions, so that it stays small however long an episode is. Earlier
ones are in immutable chunks, the shard's *action log*, which a worker fetches only to rebuild.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.chunk import Chunk
from rlsys.core.data import ChunkName, plain_copy
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.core.trees import tree_from_bytes, tree_to_bytes
from rlsys.job.schema import RolloutConfig
from rlsys.sampling.task import Task

VERSION = 1
#: More bytes of actions than this move from a place to the action log.
MOST_ACTION_BYTES = 2**17

#: "segments" counts those played. "actions" is [steps, rows, ...], and ends with each row's latest.
#: "carry" is the guide's. "rows" has a dictionary of lists and arrays, with an entry for each row.
Place = dict[str, Any]
#: The chunks of actions before a place's own, oldest first, each with its number of steps.
ActionLog = list[tuple[ChunkName, int]]


@dataclass(frozen=True)
class LaneShard:
    first: int
    rows: int
    #: As `pack` gives it, so that the driver spends nothing on it. None before the first step.
    place: bytes | None = field(default=None, repr=False)
    #: Its `get()` gives a handle on the bytes of each chunk of the action log.
    log: Any = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"lanes {self.first} to {self.first + self.rows - 1}"

    def actions(self, place: Place, rows: slice) -> np.ndarray:
        """Return [steps, rows, ...], which reach back to the start of every running episode."""
        chunks = [Chunk.from_bytes(each.get(), "") for each in self.log.get()] if self.log else []
        return np.concatenate(
            [each[:, rows] for each in (*(c.data for c in chunks), place["actions"])]
        )


class PlaceNote(NamedTuple):
    """What the driver hears of a shard that has played a segment."""

    place: bytes
    #: How many steps of the action log a rebuild needs.
    logged_steps: int
    #: The name, steps and bytes of a new chunk of the log.
    chunk: tuple[ChunkName, int, bytes] | None

    @classmethod
    def of(cls, place: Place) -> "PlaceNote":
        if (actions := place["actions"]) is None:
            return cls(pack(place), 0, None)
        longest, new = int(steps_to_replay(place["rows"]).max()), None
        actions = actions[max(0, len(actions) - longest) :]
        if actions.nbytes > MOST_ACTION_BYTES:
            chunk = Chunk(actions)
            new, actions = (ChunkName(chunk.sha256), len(actions), chunk.to_bytes()), actions[:0]
        return cls(pack(place | {"actions": actions}), longest - len(actions), new)

    def log_after(self, log: ActionLog) -> ActionLog:
        """Add the new chunk, and drop those from before every running episode."""
        log = [*log, self.chunk[:2]] if self.chunk else log
        first, steps = len(log), 0
        while steps < self.logged_steps:
            first -= 1
            steps += log[first][1]
        return log[first:]


def lane_shards(
    config: RolloutConfig, places: Sequence[bytes] = (), logs: Sequence[Any] = ()
) -> list[LaneShard]:
    """Cut the lanes into shards, which stand at the given places or else at their start."""
    lanes, size = config.lanes, config.shard_size
    return [
        LaneShard(first, min(size, lanes - first), place, log)
        for first, place, log in zip_longest(range(0, lanes, size), places, logs)
    ]


def lane_scenario(task: Task, lane: Any, episode: Any) -> Scenario:
    """Lane l plays the training scenarios l, l + lanes, l + 2 · lanes, and so on."""
    return Scenario(task.seed, Purpose.TRAIN, int(episode) * task.rollout.lanes + int(lane))


def first_place(count: int, noise_width: int) -> Place:
    rows = {
        **{name: np.zeros(count, int) for name in ("episodes", "lengths", "checks")},
        "returns": np.zeros(count),
        "idle": np.zeros(count, bool),
        "drift": np.zeros((count, noise_width)),
        # What each simulator saved, with its last observation.
        "saved": [None] * count,
    }
    return {"segments": 0, "actions": None, "carry": None, "rows": rows}


def steps_to_replay(rows: dict[str, Any]) -> np.ndarray:
    """Those of each row's episode, or of the native vector that it is a member of."""
    return rows.get("vector_steps", rows["lengths"])


def pack(place: Place) -> bytes:
    return tree_to_bytes(place, VERSION)


def unpack(data: bytes) -> Place:
    return tree_from_bytes(data, "place of lanes", VERSION)


def some_rows(rows: dict[str, Any], chosen: slice) -> dict[str, Any]:
    return {name: plain_copy(values[chosen]) for name, values in rows.items()}


def joined_rows(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        name: [each for part in parts for each in part[name]]
        if isinstance(like, list)
        else np.concatenate([part[name] for part in parts])
        for name, like in parts[0].items()
    }
