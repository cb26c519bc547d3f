"""A policy's form, as plain data that can be sent and stored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from gymnasium import Space

from rlsys.core.errors import InputError
from rlsys.envs.batch import BatchEnv
from rlsys.envs.spaces import is_image, needs_convolutions, outline
from rlsys.job.policy import PolicyConfig
from rlsys.policies.belief import Model


@dataclass(frozen=True)
class PolicySpec:
    config: PolicyConfig
    observation_space: Space
    action_space: Space
    belief: Model | None
    #: Whether it always takes its most likely action, as a policy found by search does.
    deterministic: bool
    #: Where the user's own network or distribution is looked for.
    folder: Path
    #: Whether the policy respects the `action_mask` entry of its observations.
    observed_masks: bool = False
    #: Whether training gave it action masks, so that it never learned to avoid forbidden actions.
    masked: bool = False
    #: Whether it scales its inputs with a `Normalizer`, or as format 2 did.
    robust: bool = True
    #: The agents that it was trained as, in a game with several policies or players.
    agents: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: PolicyConfig, env: BatchEnv, folder: Path, deterministic: bool) -> Self:
        belief = None
        if config.belief:
            if (model := env.belief_model()) is None:
                raise InputError(
                    "policy.belief needs a model to filter with, and the environment has no "
                    'belief_model(). Add one, or use policy.body = "recurrent".'
                )
            belief = {key: np.ascontiguousarray(value, float) for key, value in model.items()}
        if config.body == "auto":
            visual = needs_convolutions if config.encoders else is_image
            body = "cnn" if visual(env.observation_space) and not belief else "mlp"
            config = config.model_copy(update={"body": body})
        spaces = env.observation_space, env.action_space
        return cls(
            config,
            *spaces,
            belief,
            deterministic,
            folder,
            env.observed_masks,
            agents=env.agent_names,
        )

    def require_fit(self, name: str, env: BatchEnv, env_id: str) -> None:
        """Refuse an environment whose spaces are not those that the policy was made for."""
        for what, own, other in (
            ("observations", self.observation_space, env.observation_space),
            ("actions", self.action_space, env.action_space),
        ):
            if outline(own) != outline(other):
                raise InputError(
                    f"The spaces don't match: the policy {name} has {outline(own)} {what}, but "
                    f"{env_id} has {outline(other)}. Use a job with the policy's environment."
                )
