"""The language reward as a Gymnasium wrapper, for other libraries to train with."""

from pathlib import Path
from typing import Any, Literal, SupportsFloat

import gymnasium
import numpy as np
from pydantic import ValidationError

from rlsys.core.errors import InputError
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.events import JobEvents
from rlsys.job.env import EnvConfig
from rlsys.job.language import LanguageConfig
from rlsys.language.history import History
from rlsys.language.preparing import prepare

_ONE_STEP = np.ones((1, 1), bool)


class LanguageRewardWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Adds scale · (discount · φ' − φ) to the reward.

    `info` gains "task_reward", "language_reward" and "potential". Nothing fades: lower `scale`,
    which may be set at any time, as the task reward takes over.

    Args:
        instruction: By default the environment's own.
        model: For the frequency potential, a file from `rlsys reward fit`.
        events: As a job's `env.events`, and `instruction_from` as its `env.instruction_from`.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        instruction: str | None = None,
        *,
        potential: Literal["ordered", "frequency", "novelty"] = "ordered",
        model: str | Path | None = None,
        scale: float = 1.0,
        discount: float = 1.0,
        events: dict[str, Any] | None = None,
        instruction_from: str | int | None = None,
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self,
            instruction=instruction,
            potential=potential,
            model=model,
            scale=scale,
            discount=discount,
            events=events,
            instruction_from=instruction_from,
        )
        try:
            told = EnvConfig(id="-", events=events or {}, instruction_from=instruction_from)
            config = LanguageConfig(
                instruction=instruction,
                potential=potential,
                model=None if model is None else str(model),
                credit="published",
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}"
            ) from None
        if events or instruction_from is not None:
            env = JobEvents(env, told.events, instruction_from)
        gymnasium.Wrapper.__init__(self, env)
        batch = GymnasiumBatch(env, lambda: env)
        language, self._no_events = prepare(config, batch), np.zeros(len(batch.event_names))
        if language is None:
            raise InputError('The potential "none" adds nothing. Leave the wrapper out.')
        self.language, self.scale, self.discount = language, scale, discount
        self._chooses = isinstance(env.action_space, gymnasium.spaces.Discrete)
        self._first_action = int(getattr(env.action_space, "start", 0)) if self._chooses else 0
        self._history, self._potential = History(), 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._history, self._potential = History(), 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        events = np.asarray(info.get("events", self._no_events))[None, None]
        actions = np.full((1, 1), int(action) - self._first_action if self._chooses else 0)
        potential = float(self.language.advance(actions, events, _ONE_STEP, self._history)[0, 0])
        added = self.scale * (self.discount * potential - self._potential)
        self._potential = potential
        info = {**info, "task_reward": reward, "language_reward": added, "potential": potential}
        return observation, float(reward) + added, terminated, truncated, info
