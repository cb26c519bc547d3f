"""What a worker needs to build a job's environment."""

import contextlib
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlsys.core.errors import InputError, suggest
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.batch import BatchEnv, SingleEnv
from rlsys.envs.spaces import require_supported
from rlsys.job.modules import import_module
from rlsys.job.schema import Job

DEFAULT_HORIZON = 1000


@dataclass(frozen=True)
class EnvRecipe:
    id: str
    options: dict[str, Any]
    folder: Path
    # An environment that the calling program registered has no module for workers to import.
    spec: EnvSpec | None

    @classmethod
    def of(cls, job: Job) -> Self:
        spec = gymnasium.registry.get(job.env.id)
        return cls(job.env.id, job.env.options, job.folder, spec)

    def build(self, render: bool = False) -> BatchEnv:
        spec = self._find_spec()
        options = dict(self.options)
        horizon = options.pop("max_episode_steps", None) or spec.max_episode_steps
        if not isinstance(horizon, int | None):
            raise InputError(f"max_episode_steps cannot be {horizon!r}. Give a whole number.")
        if render:
            options["render_mode"] = "rgb_array"

        def make() -> gymnasium.Env:
            # Rollouts keep their own time limit, so that the job can set a longer one.
            env = gymnasium.make(spec, max_episode_steps=-1, disable_env_checker=True, **options)
            return env.env if isinstance(env, gymnasium.wrappers.OrderEnforcing) else env

        try:
            env = make()
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._explain(spec, error)) from error
        if isinstance(env, SingleEnv):
            env.batch.horizon = horizon or env.batch.horizon
            return env.batch
        require_supported(self.id, env.observation_space, env.action_space)
        horizon = horizon or DEFAULT_HORIZON
        as_it_comes = env is env.unwrapped and not (options or spec.kwargs)
        if as_it_comes and type(env).__module__.startswith("gymnasium.envs.mujoco."):
            from rlsys.envs.locomotion import GAITS, LocomotionBatch

            if gait := GAITS.get(type(env).__module__.rpartition(".")[2]):
                return LocomotionBatch(env, make, horizon, gait)
        return GymnasiumBatch(env, make, horizon)

    def _find_spec(self) -> EnvSpec:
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
                entry: Any = spec.entry_point
                creator = load_env_creator(entry) if isinstance(entry, str) else entry
                known = [name for name in inspect.signature(creator).parameters if name != "kwargs"]
                for option in self.options:
                    if f"argument {option!r}" in str(error):
                        advice = suggest(option, known) if known else "Remove it."
                        return f"{self.id} has no option {option!r}. {advice}"
        return (
            f"Cannot make the environment {self.id}: {type(error).__name__}: {error}. "
            "Check env.options, and that what it needs is installed."
        )


def _unversioned(spec: EnvSpec) -> str:
    return spec.id.removesuffix(f"-v{spec.version}")
