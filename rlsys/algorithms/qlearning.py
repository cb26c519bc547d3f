"""Q-learning for a `table`, which goes over remembered segments many times.

The value of an action is V + A, each a sum of rows. The policy is the softmax of A / temperature,
so its table is A's. Errors are passed back along a segment by Retrace (Munos et al., 2016), and the
gaps between actions are widened as in advantage learning (Baird, 1999).
"""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import Field

from rlsys.algorithms.interface import AlgorithmConfig, Executor, Metrics, State, Task
from rlsys.algorithms.on_lanes import OnLanes
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Stream, stream
from rlsys.policies.distributions import restricted
from rlsys.policies.table import Table
from rlsys.sampling.batch import Segment
from rlsys.store.trees import tree_from_bytes, tree_to_bytes

_VERSION = 1


class QLearningConfig(AlgorithmConfig):
    """Replayed segments teach a `table` the value of each discrete action."""

    discount: float = Field(default=0.97, ge=0, le=1, description="Discount per step.")
    trace: float = Field(
        default=0.8, ge=0, le=1, description="How much of the next step's error a step shares."
    )
    temperature: float = Field(
        default=0.1, gt=0, description="An action that is worth this much less is e times rarer."
    )
    gap: float = Field(
        default=0.5,
        ge=0,
        lt=1,
        description="An action's shortfall is learned as 1 / (1 − gap) times what it is, so that "
        "noise seldom hides the best one.",
    )
    learning_rate: float = Field(
        default=0.3, gt=0, le=1, description="The share of a mean error that one replay corrects."
    )
    decay_steps: int = Field(
        default=1_000_000, ge=1, description="That share is divided by 1 + steps / decay_steps."
    )
    doubt: float = Field(
        default=4.0, ge=0, description="Each such mean counts so many errors of 0 as well."
    )
    replays: int = Field(
        default=32, ge=1, le=10_000, description="Iterations' steps that each iteration goes over."
    )
    memory: int = Field(
        default=100, ge=1, le=10_000, description="Iterations whose steps are remembered."
    )
    clip_rewards: bool = Field(
        default=False, description="Learn from the sign of each reward. Reports keep the score."
    )


class Memory(NamedTuple):
    """One iteration's steps."""

    #: For each observation the table's rows, and which actions were allowed if not all were.
    rows: np.ndarray
    allowed: np.ndarray | None
    #: From here on all is [T, B], as in a `Segment`.
    at: np.ndarray
    after: np.ndarray
    actions: np.ndarray
    #: With which each action was drawn.
    chances: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    kept: np.ndarray


def action_errors(
    memory: Memory, advantages: np.ndarray, values: np.ndarray, config: QLearningConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return [T, B] errors of the actions' values, and the policy's chances at each observation.

    Args:
        advantages: [observations, actions].
        values: [observations].
    """
    logits = restricted(advantages / np.float32(config.temperature), memory.allowed)
    chances = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    usual, at = (chances * advantages).sum(axis=1), memory.at
    taken = advantages[at, memory.actions]
    following = np.where(memory.terminated, 0, (values + usual)[memory.after])
    errors = memory.rewards + config.discount * following - values[at] - taken
    errors -= config.gap * (usual[at] - taken)
    shares = (
        config.discount * config.trace * np.minimum(chances[at, memory.actions] / memory.chances, 1)
    )
    shares = shares[1:] * ~memory.ended[:-1]
    for t in reversed(range(len(shares))):
        errors[t] += shares[t] * errors[t + 1]
    return errors, chances


class QLearning(OnLanes):
    Config = QLearningConfig
    config: QLearningConfig
    shapes = True

    def __init__(self, config: QLearningConfig, task: Task) -> None:
        super().__init__(config, task)
        table = self.policy.network
        if not (isinstance(table, Table) and isinstance(task.policy.action_space, spaces.Discrete)):
            raise InputError('qlearning needs Discrete actions and a "table" body. Use "ppo".')
        if task.shaper and not task.coach:
            raise InputError('qlearning takes no instruction. Use "ppo", or a `language.goal`.')
        self._table = table

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        rollout = {"lanes": 16, "segment": 256, "shard_size": 8, "lag": 1}
        return {"policy": {"body": "table"}, "rollout": rollout}

    def first_state(self, parameters: Parameters) -> State:
        values = np.zeros(self._table.shapes["table"][0], np.float32)
        return {**super().first_state(parameters), "values": values, "memories": []}

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        segments, lanes = self.play_on(state, (state["policy"],), on)
        state, metrics = on.learn(self.update, state, segments, on.iteration, on.steps)
        return state | lanes, metrics

    def update(
        self, state: State, segments: list[Segment], iteration: int, steps: int
    ) -> tuple[State, Metrics]:
        """In the learner: replay the new steps first and last, and others at random in between."""
        config, values = self.config, state["values"]
        # As bytes, they are handed on without being copied.
        new = tree_to_bytes(tuple(self._remembered(Segment.join(segments))), _VERSION)
        memories = [*state["memories"], new][-config.memory :]
        picks = stream(self.task.seed, Stream.LEARNER, iteration).integers(
            len(memories), size=config.replays
        )
        picks[[0, -1]] = -1
        temperature, width = np.float32(config.temperature), self.policy.distribution.width
        advantages = state["policy"].weights * temperature
        rate = config.learning_rate / (1 + steps / config.decay_steps)
        counts = np.zeros_like(advantages)
        for pick in picks.tolist():
            memory = Memory(*tree_from_bytes(memories[pick], "memory", _VERSION))
            rows = memory.rows.astype(np.intp)
            sums = advantages.reshape(-1, width).take(rows.T, axis=0).sum(axis=0)
            errors, chances = action_errors(memory, sums, values[rows].sum(axis=1), config)
            rows, kept = rows[memory.at[memory.kept]], errors[memory.kept]
            shares = np.repeat(rate / rows.shape[1] * kept, rows.shape[1])
            cells = width * rows + memory.actions[memory.kept][:, None]
            for table, places in ((values, rows.ravel()), (advantages, cells.ravel())):
                np.add.at(counts, places, np.float32(1))
                np.add.at(
                    table, places, (shares / (counts[places] + config.doubt)).astype(np.float32)
                )
                counts[places] = 0
        policy = state["policy"]._replace(weights=advantages / temperature)
        entropy = -(chances * np.log(chances + 1e-30)).sum(axis=1).mean()
        metrics = {"entropy": entropy, "value_error": np.sqrt((errors**2).mean())}
        return {**state, "policy": policy, "memories": memories}, metrics

    def _remembered(self, segment: Segment) -> Memory:
        rows, allowed = self._table.rows(self.policy.inputs(segment.features)), None  # type: ignore[arg-type]
        if not segment.allowed.all():
            allowed = np.ones((len(rows), segment.allowed.shape[2]), bool)
            allowed[segment.at] = segment.allowed
        paid = np.sign(segment.rewards) if self.config.clip_rewards else segment.rewards
        return Memory(
            _small(rows),
            allowed,
            _small(segment.at),
            _small(segment.after),
            _small(segment.samples),
            np.exp(segment.log_probabilities, dtype=np.float32),
            (paid + segment.bonus).astype(np.float32),
            segment.terminated,
            segment.ended,
            segment.kept,
        )


def _small(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max()))
