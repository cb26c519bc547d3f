"""What a worker needs to build a job's environment."""

import contextlib
import inspect
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlsys.core.chance import seeded_globals
from rlsys.core.errors import InputError, suggest
from rlsys.envs.adapter import GymnasiumBatch, vacate
from rlsys.envs.batch import BatchEnv, SingleEnv
from rlsys.envs.lookup import find_spec
from rlsys.envs.renewing import renewing
from rlsys.envs.spaces import require_supported
from rlsys.envs.teams import Agent, Game, TeamBatch
from rlsys.envs.vectors import Member
from rlsys.envs.wrapping import listed, wrapped
from rlsys.job.env import WRAPPERS, EnvConfig
from rlsys.job.makers import NAMESPACE
from rlsys.job.secrets import revealed, scrubbed


@dataclass(frozen=True)
class EnvRecipe:
    id: str
    #: As the job has them. A secret is looked up only where the environment is made.
    options: dict[str, Any]
    folder: Path
    # An environment that the calling program registered has no module for workers to import.
    spec: EnvSpec | None
    #: Whether it is an Atari game that gets the standard preprocessing.
    preprocess: bool = False
    #: Whether a process can hold only one copy, as `check.checked` finds.
    exclusive: bool = False
    wrappers: list[dict[str, Any]] = field(default_factory=list)
    masks: bool = True

    @classmethod
    def of(cls, config: EnvConfig, folder: Path) -> Self:
        atari = config.id.rpartition(":")[2].startswith("ALE/")
        own_frames = config.options.keys() & {"frameskip", "obs_type"}
        own = own_frames or listed(config.wrappers, "AtariPreprocessing")
        preprocess, spec = (
            atari and config.preprocess and not own,
            gymnasium.registry.get(config.id),
        )
        around = list(config.wrappers)
        if config.events or config.instruction_from is not None:
            told = config.model_dump(include={"events", "instruction_from"}, exclude_none=True)
            around.append({"id": "rlsys.envs.events:JobEvents", **told, "folder": str(folder)})
        return cls(config.id, config.options, folder, spec, preprocess, False, around, config.masks)

    @property
    def arguments(self) -> dict[str, Any]:
        """As `EnvConfig.arguments`."""
        return {**self.options, WRAPPERS: self.wrappers}

    @property
    def built_in(self) -> bool:
        """Whether it is one of our batched environments, with nothing of a user's around it."""
        return self._comes_from("rlsys.envs.", SingleEnv)

    def build(self, render: bool = False, *, plain: bool = False) -> BatchEnv:
        """Args: `plain` asks for Gymnasium's own interface where there is a faster way."""
        spec = self.find_spec()
        options = revealed(self.arguments)
        around = options.pop(WRAPPERS)
        horizon = options.pop("max_episode_steps", None) or spec.max_episode_steps
        if own_limit := listed(around, "TimeLimit"):
            horizon = own_limit.get("max_episode_steps")
        if not isinstance(horizon, int | None):
            raise InputError(f"max_episode_steps cannot be {horizon!r}. Give a whole number.")
        if (
            horizon
            and spec.namespace == NAMESPACE
            and _takes(spec.entry_point, "max_episode_steps")
        ):
            options["max_episode_steps"] = horizon
        if spec.max_episode_steps and not spec.entry_point:
            spec = replace(spec, max_episode_steps=horizon)  # A vector keeps its own limit.
        if render:
            options["render_mode"] = "rgb_array"
        # Rollouts keep the time limit themselves, but a wrapper may need it beneath itself.
        limited = bool(around and horizon and not own_limit)
        make = partial(self._make, spec, options, around, limit=horizon if limited else -1)
        if self.exclusive:
            vacate()
        try:
            env = make()
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._explain(spec, error)) from error
        if isinstance(env, SingleEnv) and self.built_in and not plain:
            env.batch.horizon = horizon or env.batch.horizon
            return env.batch
        require_supported(self.id, env.observation_space, env.action_space)
        if not plain and self._comes_from("gymnasium.envs.mujoco."):
            from rlsys.envs.locomotion import locomotion

            if fast := locomotion(env, make, horizon, spec.kwargs | options):
                return fast
        kind: Any = TeamBatch if isinstance(env, Agent) else GymnasiumBatch
        return kind(env, make, horizon, self.exclusive, masks=self.masks, limited=limited)

    def creator(self) -> Any:
        entry: Any = self.find_spec().entry_point or self.find_spec().vector_entry_point
        try:
            return load_env_creator(entry) if isinstance(entry, str) else entry
        except Exception as error:
            raise InputError(self._explain(self.find_spec(), error)) from error

    def _comes_from(self, package: str, kind: type = gymnasium.Env) -> bool:
        """A fast path knows classes, not subclasses, wrappers, or functions that alter them."""
        creator = self.creator()
        known = isinstance(creator, type) and creator.__module__.startswith(package)
        bare = not (self.wrappers or self.find_spec().additional_wrappers)
        return known and issubclass(creator, kind) and bare

    def _make(
        self, spec: EnvSpec, options: dict[str, Any], around: list[dict[str, Any]], limit: Any
    ) -> Any:
        if self.preprocess:
            # The preprocessing reads the screen itself, so the game need not draw every frame.
            options = {**options, "frameskip": 1, "obs_type": "ram"}
        # Copies that draw a map as they are made must all draw the same one.
        with seeded_globals(0):
            if spec.entry_point and spec.namespace != NAMESPACE:
                env = renewing(
                    partial(gymnasium.make, spec, limit, disable_env_checker=True, **options)
                )
                env = env.env if isinstance(env, wrappers.OrderEnforcing) else env
            else:
                env = self._called(spec, options)
                if limit > 0 and isinstance(env, gymnasium.Env):
                    env = wrappers.TimeLimit(env, limit)
            if self.preprocess:
                game: Any = env.unwrapped
                game.observation_space = spaces.Box(0, 255, game.ale.getScreenDims(), np.uint8)
                env = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4)
            for entry in around:
                try:
                    env = wrapped(env, entry, self.folder)
                except Exception as error:
                    env.close()
                    if isinstance(error, InputError):
                        raise
                    cause = scrubbed(f"{type(error).__name__}: {error}", self.arguments)
                    raise InputError(
                        f"Cannot wrap {self.id} in {entry['id']}: {cause}. Check its arguments and "
                        "its place in env.wrappers, where the innermost comes first."
                    ) from error
        return env if isinstance(env, gymnasium.Env) else Game(env).agents[0]

    def _called(self, spec: EnvSpec, options: dict[str, Any]) -> Any:
        """Return what a function or a vector's entry point makes, as one environment or game."""
        make: Any = spec.entry_point
        if not make:
            return Member(gymnasium.make_vec(spec, 1, "vector_entry_point", **options))
        options = {"num_envs": 1, **options} if _takes(make, "num_envs") else dict(options)
        kinds = (each.kind for each in inspect.signature(make).parameters.values())
        draws = _takes(make, "render_mode") or inspect.Parameter.VAR_KEYWORD in kinds
        mode = None if draws else options.pop("render_mode", None)
        env = make(**options)
        if isinstance(env, gymnasium.vector.VectorEnv):
            return Member(env)
        if not (isinstance(env, gymnasium.Env) or hasattr(env, "possible_agents")):
            raise InputError(
                f"{self.id} gave {env!r:.80}. Have it return an environment of Gymnasium's, or a "
                "parallel one of PettingZoo's."
            )
        if mode:
            env.unwrapped.render_mode = mode
        return env

    def find_spec(self) -> EnvSpec:
        return self.spec or find_spec(self.id, self.folder)

    def _explain(self, spec: EnvSpec, error: Exception) -> str:
        if isinstance(error, TypeError) and "unexpected keyword" in str(error):
            with contextlib.suppress(ValueError, TypeError):
                parameters = inspect.signature(self.creator()).parameters
                known = [name for name in parameters if name != "kwargs"]
                for option in self.options:
                    if f"argument {option!r}" in str(error):
                        advice = suggest(option, known) if known else "Remove it."
                        return f"{self.id} has no option {option!r}. {advice}"
        cause = scrubbed(str(error), self.arguments)
        return (
            f"Cannot make the environment {self.id}: {type(error).__name__}: {cause}. "
            "Check env.options, and that what it needs is installed."
        )


def _takes(function: Any, name: str) -> bool:
    return name in inspect.signature(function).parameters
