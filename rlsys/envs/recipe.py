"""What a worker needs to build a job's environment."""

import contextlib
import inspect
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlsys.core.chance import seeded_globals
from rlsys.core.errors import InputError, suggest
from rlsys.envs.adapter import GymnasiumBatch, vacate
from rlsys.envs.batch import BatchEnv, SingleEnv
from rlsys.envs.spaces import require_supported
from rlsys.job.modules import import_module
from rlsys.job.schema import EnvConfig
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

    @classmethod
    def of(cls, config: EnvConfig, folder: Path) -> Self:
        atari = config.id.rpartition(":")[2].startswith("ALE/")
        own_frames = config.options.keys() & {"frameskip", "obs_type"}
        preprocess = atari and config.preprocess and not own_frames
        return cls(config.id, config.options, folder, gymnasium.registry.get(config.id), preprocess)

    @property
    def built_in(self) -> bool:
        """Whether it is one of our batched environments, with nothing of a user's around it."""
        return self._comes_from("rlsys.envs.", SingleEnv)

    def build(self, render: bool = False, *, plain: bool = False) -> BatchEnv:
        """Args: `plain` asks for Gymnasium's own interface where there is a faster way."""
        spec = self.find_spec()
        options = revealed(self.options)
        horizon = options.pop("max_episode_steps", None) or spec.max_episode_steps
        if not isinstance(horizon, int | None):
            raise InputError(f"max_episode_steps cannot be {horizon!r}. Give a whole number.")
        if render:
            options["render_mode"] = "rgb_array"
        make = partial(self._make, spec, options)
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
        if not (plain or options or spec.kwargs) and self._comes_from("gymnasium.envs.mujoco."):
            from rlsys.envs.locomotion import GAITS, LocomotionBatch

            if gait := GAITS.get(type(env).__module__.rpartition(".")[2]):
                return LocomotionBatch(env, make, horizon, gait)
        return GymnasiumBatch(env, make, horizon, self.exclusive)

    def creator(self) -> Any:
        entry: Any = self.find_spec().entry_point
        try:
            return load_env_creator(entry) if isinstance(entry, str) else entry
        except Exception as error:
            raise InputError(self._explain(self.find_spec(), error)) from error

    def _comes_from(self, package: str, kind: type = gymnasium.Env) -> bool:
        """A fast path knows classes, not subclasses, wrappers, or functions that alter them."""
        creator = self.creator()
        known = isinstance(creator, type) and creator.__module__.startswith(package)
        return known and issubclass(creator, kind) and not self.find_spec().additional_wrappers

    def _make(self, spec: EnvSpec, options: dict[str, Any]) -> gymnasium.Env:
        if self.preprocess:
            options = {**options, "frameskip": 1, "obs_type": "grayscale"}
        # Copies that draw a map as they are made must all draw the same one.
        with seeded_globals(0):
            # Rollouts keep their own time limit, so that the job can set a longer one.
            env = gymnasium.make(spec, max_episode_steps=-1, disable_env_checker=True, **options)
        env = env.env if isinstance(env, wrappers.OrderEnforcing) else env
        if self.preprocess:
            env = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4)
        return env

    def find_spec(self) -> EnvSpec:
        if self.spec:
            return self.spec
        module, _, name = self.id.rpartition(":")
        if module or name.startswith("ALE/"):
            import_module(module or "ale_py", self.folder)
        versions = [spec for spec in gymnasium.registry.values() if name == _unversioned(spec)]
        if name in gymnasium.registry or versions:
            return gymnasium.registry.get(name) or max(versions, key=lambda s: s.version or 0)
        raise InputError(
            f"There is no environment {name!r}. {suggest(name, gymnasium.registry)} For one of "
            'your own, write env.id = "module:Id", where the module registers Id.'
        )

    def _explain(self, spec: EnvSpec, error: Exception) -> str:
        if isinstance(error, TypeError) and "unexpected keyword" in str(error):
            with contextlib.suppress(ValueError, TypeError):
                parameters = inspect.signature(self.creator()).parameters
                known = [name for name in parameters if name != "kwargs"]
                for option in self.options:
                    if f"argument {option!r}" in str(error):
                        advice = suggest(option, known) if known else "Remove it."
                        return f"{self.id} has no option {option!r}. {advice}"
        cause = scrubbed(str(error), self.options)
        return (
            f"Cannot make the environment {self.id}: {type(error).__name__}: {cause}. "
            "Check env.options, and that what it needs is installed."
        )


def _unversioned(spec: EnvSpec) -> str:
    return spec.id.removesuffix(f"-v{spec.version}")
