"""What algorithms that learn from segments have in common: lanes, which stay on their workers."""

from collections.abc import Sequence
from typing import Any

from rlsys.algorithms.interface import Algorithm, Executor, Results, State, Task
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Shard
from rlsys.execution.pool import Reply
from rlsys.policies.policy import Policy
from rlsys.sampling.lanes import Lanes, LaneShard, Style


class OnLanes(Algorithm):
    """Its state has "places", where the lanes stand, and "waiting", what plays next with a lag."""

    lags = True

    def __init__(self, config: Any, task: Task) -> None:
        super().__init__(config, task)
        #: A worker's simulators, by their first lane, with the segment that they last played.
        self._lanes: dict[int, tuple[Lanes, int]] = {}

    def first_state(self, parameters: Parameters) -> State:
        return {"policy": parameters, "places": [None] * len(self.shards(0)), "waiting": None}

    def play_on(self, state: State, newest: tuple[Any, ...], on: Executor) -> tuple[Results, State]:
        """Take the lanes out of a state and play on. Return the segments, and what to put back.

        Args:
            newest: The policy's parameters, and then the arguments of `style`.
        """
        # With a lag, this segment is played by what was newest an iteration ago.
        played, lag = state.pop("waiting") or newest, self.task.rollout.lag
        segments = on.map(self.segment, played, self._at(state.pop("places")), sticky=True)
        places = on.notes(segments)
        if lag:
            on.ahead(self.segment, newest, self._at(places), sticky=True)
        return segments, {"places": places, "waiting": newest if lag else None}

    def style(self, *_: Any) -> Style:
        return Style(self.task.rollout.segment, self.task.shaper, self.config.discount)

    def segment(self, shared: tuple[Any, ...], shard: LaneShard) -> Reply:
        """On a worker: play on. The samples stay here, and the driver hears the new place."""
        lanes = self._lanes_of(shard)
        lanes.policy.load(shared[0])
        segment, place, self.tally = lanes.play(shard, self.style(*shared[1:]))
        return Reply(segment, place)

    def shards(self, iteration: int) -> list[LaneShard]:
        lanes, size = self.task.rollout.lanes, self.task.rollout.shard_size
        return [LaneShard(first, min(size, lanes - first)) for first in range(0, lanes, size)]

    def episodes_of(self, iteration: int) -> Sequence[Shard]:
        raise InputError(
            "This run's training episodes span several iterations' policies, so no checkpoint can "
            'play one again. Drop --training, and add --set evaluation.actions="sampled".'
        )

    def player(self, state: State) -> Parameters:
        return state["waiting"][0] if state["waiting"] else state["policy"]

    def close(self) -> None:
        super().close()
        for lanes, _ in self._lanes.values():
            lanes.env.close()

    def _at(self, places: list[Any]) -> list[LaneShard]:
        pairs = zip(self.shards(0), places, strict=True)
        return [LaneShard(shard.first, shard.count, place) for shard, place in pairs]

    def _lanes_of(self, shard: LaneShard) -> Lanes:
        task, number = self.task, shard.place["segments"] if shard.place else 0
        for first in [first for first, (_, last) in self._lanes.items() if last < number - 2]:
            self._lanes.pop(first)[0].env.close()  # They have moved to another worker.
        if shard.first in self._lanes:
            lanes = self._lanes[shard.first][0]
        else:
            policy = Policy(task.policy, greedy=False)
            lanes = Lanes(self.new_env(), policy, task.seed, task.rollout)
        self._lanes[shard.first] = lanes, number
        return lanes
