"""PPO for competitive games, where its plain updates circle around an equilibrium.

As in magnetic mirror descent (Sokota et al., 2023) and regularised Nash dynamics (Perolat et al.,
2022), a KL penalty pulls the policy towards a magnet policy, which follows it slowly. The run's
policy is a longer moving average, which lies nearer to the middle of what circling remains.
"""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary, Space

from rlsys.algorithms import (
    ActorCritic,
    Algorithm,
    Batch,
    Executor,
    Guidance,
    LearnerState,
    Metrics,
    Parameters,
    Parts,
    State,
    masked_logits,
    moving_average,
)
from rlsys.algorithms.ppo.algorithm import PPO
from rlsys.envs.spaces import leaves, needs_convolutions
from rlsys.job.agents import AgentsConfig
from rlsys.job.load import with_defaults
from rlsys.job.schema import Job
from rlsys.training.catalog import with_presets

#: PPO's defaults against an opponent pool. Without a large bonus on entropy, self-play forgets the
#: positions that it no longer reaches.
_DEFAULTS: dict[str, Any] = {
    "algorithm": {
        "entropy": 0.3,
        "entropy_decay_steps": 250_000,
        "epochs": 4,
        "target_kl": 0.03,
        "decay_steps": 1_000_000,
        "confident_entropy": 0.0,
        "refresh_steps": 0,
    }
}
_FOR_VECTORS = {"policy": {"hidden": [256, 256]}}
_FOR_BOARDS = {"policy": {"body": "rlsys.agents.board:BoardNetwork"}, "algorithm": {"epochs": 2}}
BOARD_KERNEL = 4
# The magnet is a moving average of the policy over this share of the steps so far.
_MAGNET_SPAN = 0.1


def with_self_play_defaults(job: Job, kind: type[Algorithm], observations: Space) -> Job:
    job = with_presets(job, kind, images := needs_convolutions(observations))
    if not images:
        shaped = job.policy.model_fields_set & {"body", "hidden", "layer_norm"}
        boards = not shaped and any(map(board_axes, leaves(observations).values()))
        job = with_defaults(job, _FOR_BOARDS if boards else _FOR_VECTORS)
    return with_defaults(job, _DEFAULTS)


def board_axes(part: Space) -> tuple[int, int, int] | None:
    """If the part is a board that is larger than the kernel, order its planes, rows and columns.

    The rows and columns are the two neighbouring axes whose lengths are most alike.
    """
    if not isinstance(part, Box | MultiBinary) or len(shape := part.shape) != 3:
        return None
    axes = min((2, 0, 1), (0, 1, 2), key=lambda each: abs(shape[each[1]] - shape[each[2]]))
    return axes if min(shape[axes[1]], shape[axes[2]]) > BOARD_KERNEL else None


class SelfPlayPPO(PPO):
    agents: AgentsConfig

    def first_state(self, parameters: Parameters) -> State:
        own = {"latest": parameters, "magnet": parameters, "steps": 0}
        return super().first_state(parameters) | own

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        new, metrics = super().iterate(state | {"policy": state["latest"]}, on)
        latest, steps = new["policy"], max(on.steps - state["steps"], 1)
        for key, span in (("policy", self.agents.averaging), ("magnet", _MAGNET_SPAN)):
            new[key] = moving_average(state[key], latest, steps, span * on.steps)
        return new | {"latest": latest, "steps": on.steps}, metrics

    def update(
        self, learner: LearnerState, state: State, parts: Parts, guidance: Guidance, steps: int
    ) -> tuple[State, Metrics]:
        """The log-ratio of the magnet's probability to the policy's is a second advantage."""
        if self.agents.magnet:
            self.policy.load(state["magnet"])
            weights = np.concatenate([state["magnet"].weights, learner["critic"]])
            models = self._models(parts)
            pulled = parts.map(self._pulled, models, parts.batches, [weights] * len(models))
            parts = replace(parts, batches=pulled)
            guidance = Guidance(weight=self.agents.magnet, least_spread=1.0)
        return super().update(learner, state, parts, guidance, steps)

    def _pulled(self, model: ActorCritic, batch: Batch, weights: np.ndarray) -> Batch:
        distribution, valid = copy(self.policy.distribution), batch.valid
        distribution.weights = model.load(model.to_device(weights))
        logits = model.outputs(self._inputs(batch), batch.hidden_states, self.config.minibatch)[0]
        logits = masked_logits(
            logits[batch.at[valid]], None if batch.masks.all() else batch.masks[valid]
        )
        credit = np.zeros(valid.shape)
        credit[valid] = distribution.log_probability(logits, batch.samples[valid])
        credit[valid] -= batch.log_probabilities[valid]
        return replace(batch, credit=credit)
