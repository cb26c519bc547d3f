"""Q-learning for a `table`, with a replay buffer of segments.

The value of an action is V + A, each a sum of rows. The policy is the softmax of A / temperature,
so its table is A's. Errors are passed back along a segment by Retrace (Munos et al., 2016), and the
gaps between actions are widened as in advantage learning (Baird, 1999).
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import Field

from rlsys.algorithms import (
    Algorithm,
    AlgorithmConfig,
    Batch,
    Executor,
    InputError,
    LearnerState,
    Metrics,
    Parameters,
    ReplayBuffer,
    State,
    Stream,
    Task,
    masked_logits,
    stream,
)


class QLearningConfig(AlgorithmConfig):
    """Q-learning with a replay buffer, for discrete actions and a `table` body."""

    discount: float = Field(
        default=0.97,
        ge=0,
        le=1,
        description="Discount factor per step (`gamma` in Stable-Baselines3).",
    )
    trace: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="The λ of Retrace: the share of the next step's TD error that a step takes on.",
    )
    temperature: float = Field(
        default=0.1,
        gt=0,
        description="Boltzmann exploration temperature, in units of reward. An action that is "
        "worth this much less than another is e times rarer.",
    )
    gap: float = Field(
        default=0.5,
        ge=0,
        lt=1,
        description="Advantage learning coefficient: action gaps are learned as 1 / (1 − gap) "
        "times their size, so that noise seldom hides the best action.",
    )
    learning_rate: float = Field(
        default=0.3,
        gt=0,
        le=1,
        description="Learning rate: the share of a row's mean TD error that one replay corrects.",
    )
    decay_steps: int = Field(
        default=1_000_000,
        ge=1,
        description="Learning rate decay: it is divided by 1 + steps / decay_steps.",
    )
    doubt: float = Field(
        default=4.0,
        ge=0,
        description="Pseudo-count that shrinks a row's mean TD error towards zero.",
    )
    replays: int = Field(
        default=32,
        ge=1,
        le=10_000,
        description="Replay ratio: how many stored batches each iteration learns from (like "
        "`gradient_steps` in Stable-Baselines3).",
    )
    memory: int = Field(
        default=100,
        ge=1,
        le=10_000,
        description="Replay buffer size, in iterations' batches (`buffer_size` in "
        "Stable-Baselines3 counts steps).",
    )
    clip_rewards: bool = Field(
        default=False,
        description="Reward clipping: learn from the sign of each reward. Reported returns stay "
        "unclipped.",
    )


class Transitions(NamedTuple):
    """One iteration's steps."""

    #: For each observation the table's rows, and which actions were allowed if not all were.
    rows: np.ndarray
    allowed: np.ndarray | None
    #: From here on all is [T, B], as in a `Batch`.
    at: np.ndarray
    after: np.ndarray
    actions: np.ndarray
    #: With which each action was drawn.
    probabilities: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    kept: np.ndarray

    @classmethod
    def of(cls, batch: Batch) -> "Transitions":
        """From a batch whose `features` are the table's rows."""
        allowed = None
        if not (batch.masks.all() and batch.next_masks.all()):
            allowed = np.ones((len(batch.features), batch.masks.shape[2]), bool)
            for rows, masks in ((batch.after, batch.next_masks), (batch.at, batch.masks)):
                allowed[rows[batch.valid]] = masks[batch.valid]
        steps = batch.at, batch.after, batch.samples, np.exp(batch.log_probabilities), batch.rewards
        return cls(batch.features, allowed, *steps, batch.terminated, batch.ended, batch.valid)


def action_errors(
    replayed: Transitions, advantages: np.ndarray, values: np.ndarray, config: QLearningConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return [T, B] TD errors, and the policy's probabilities at each observation.

    Args:
        advantages: [observations, actions].
        values: [observations].
    """
    logits = masked_logits(advantages / np.float32(config.temperature), replayed.allowed)
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    usual, at = (probabilities * advantages).sum(axis=1), replayed.at
    taken = advantages[at, replayed.actions]
    following = np.where(replayed.terminated, 0, (values + usual)[replayed.after])
    errors = replayed.rewards + config.discount * following - values[at] - taken
    errors -= config.gap * (usual[at] - taken)
    shares = (
        config.discount
        * config.trace
        * np.minimum(probabilities[at, replayed.actions] / replayed.probabilities, 1)
    )
    shares = shares[1:] * ~replayed.ended[:-1]
    for t in reversed(range(len(shares))):
        errors[t] += shares[t] * errors[t + 1]
    return errors, probabilities


class QLearning(Algorithm):
    Config = QLearningConfig
    config: QLearningConfig
    uses_lanes = lags = shapes = True

    def __init__(self, config: QLearningConfig, task: Task) -> None:
        super().__init__(config, task)
        self._table: Any = self.policy.network
        discrete = isinstance(task.policy.action_space, spaces.Discrete)
        if task.policy.config.body != "table" or not discrete:
            raise InputError('qlearning needs Discrete actions and a "table" body. Use "ppo".')
        if task.guide and task.guide.credits:
            raise InputError('qlearning takes no instruction. Use "ppo", or a `language.goal`.')

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        rollout = {"lanes": 16, "segment": 256, "shard_size": 8, "lag": 1}
        return {"policy": {"body": "table"}, "rollout": rollout}

    def new_learner(self, parameters: Parameters) -> LearnerState:
        rows = self.policy.body_size // (actions := self.policy.distribution.width)
        replay_buffer = _Batches(self.config.memory, np.min_scalar_type(rows), actions)
        return {"values": np.zeros(rows, np.float32), "replay_buffer": replay_buffer}

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        batch = on.sample(state["policy"])
        return on.learn(self.update, on.learner, state, batch, on.iteration, on.steps)

    def update(
        self, learner: LearnerState, state: State, batch: Batch, iteration: int, steps: int
    ) -> tuple[State, Metrics]:
        """In the learner: replay the new steps first and last, and others at random in between."""
        config, values, replay_buffer = self.config, learner["values"], learner["replay_buffer"]
        rows = self._table.rows(self.policy.inputs(batch.features[:]))
        paid = np.sign(batch.rewards) if config.clip_rewards else batch.rewards
        replay_buffer.add(replace(batch, features=rows, rewards=paid))
        length, stored = len(batch.at), len(replay_buffer) // batch.at.size
        generator = stream(self.task.seed, Stream.LEARNER, iteration)
        picks = generator.integers(stored, size=config.replays)
        picks[[0, -1]] = stored - 1
        temperature, width = np.float32(config.temperature), self.policy.distribution.width
        advantages = state["policy"].weights * temperature
        rate = config.learning_rate / (1 + steps / config.decay_steps)
        counts = np.zeros_like(advantages)
        for pick in picks.tolist():
            replayed = Transitions.of(replay_buffer.segment(pick * length, length))
            rows = replayed.rows.astype(np.intp)
            sums = advantages.reshape(-1, width).take(rows.T, axis=0).sum(axis=0)
            errors, probabilities = action_errors(replayed, sums, values[rows].sum(axis=1), config)
            rows, kept = rows[replayed.at[replayed.kept]], errors[replayed.kept]
            shares = np.repeat(rate / rows.shape[1] * kept, rows.shape[1])
            cells = width * rows + replayed.actions[replayed.kept][:, None]
            for table, places in ((values, rows.ravel()), (advantages, cells.ravel())):
                np.add.at(counts, places, np.float32(1))
                np.add.at(
                    table, places, (shares / (counts[places] + config.doubt)).astype(np.float32)
                )
                counts[places] = 0
        policy = state["policy"]._replace(weights=advantages / temperature)
        entropy = -(probabilities * np.log(probabilities + 1e-30)).sum(axis=1).mean()
        metrics = {"entropy": entropy, "value_error": np.sqrt((errors**2).mean())}
        return {**state, "policy": policy}, metrics


class _Batches(ReplayBuffer):
    """Holds a number of whole batches, whose size the first one shows."""

    def __init__(self, batches: int, row_type: Any, actions: int) -> None:
        super().__init__()
        self._batches, self._row_type, self._actions = batches, row_type, actions

    def add(self, batch: Batch, demonstrated: bool = False) -> None:
        super().add(replace(batch, features=batch.features.astype(self._row_type)))

    def lay_out(self, batch: Batch) -> None:
        # In the worst case, each step is an episode with two observations.
        super().__init__(self._batches * batch.at.size, 2 + 2 / self._batches)
        super().lay_out(batch)

    def load_state_dict(self, state: Any) -> None:
        if isinstance(state, dict):
            return super().load_state_dict(state)
        for chunk in state:  # Up to version 0.4, a chunk of `Transitions` for each batch.
            rows, allowed, at, after, actions, drawn, rewards, *flags = chunk.data
            allowed = np.ones((len(rows), self._actions), bool) if allowed is None else allowed
            steps = at, after, actions.astype(int), actions, np.log(drawn), rewards
            nothing, masks = np.zeros((2, *at.shape)), (allowed[at], allowed[after])
            self.add(Batch(rows, rows[:, :0], *steps, *nothing, *flags, *masks, {}))  # type: ignore[call-arg]
        return None
