"""What a worker needs to build a job's environment."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlsys.core.errors import InputError, suggest
from rlsys.core.global_rngs import seeded_globals
from rlsys.envs import atari
from rlsys.envs.action_bounds import narrowed, reveal_bounds
from rlsys.envs.actions import Actions
from rlsys.envs.adapter import GymnasiumBatch, close_exclusive
from rlsys.envs.batch import BatchEnv, SingleEnv
from rlsys.envs.counting import counted
from rlsys.envs.dropping import DroppingBatch, DroppingGameBatch
from rlsys.envs.game_batch import Agent, GameBatch, Table
from rlsys.envs.logged_info import with_logged_info
from rlsys.envs.lookup import find_spec
from rlsys.envs.native import VectorBatch
from rlsys.envs.native_factory import make_vector, seeded_as_made, vector_creator
from rlsys.envs.raised_at import raised_at
from rlsys.envs.recreating import recreating
from rlsys.envs.spaces import require_supported
from rlsys.envs.step_limit import StepLimit
from rlsys.envs.vectors import SubEnv
from rlsys.envs.wrapping import listed, takes, wrapped
from rlsys.job.env import WRAPPERS, EnvConfig
from rlsys.job.makers import NAMESPACE
from rlsys.job.secrets import revealed, scrubbed


@dataclass(frozen=True)
class EnvFactory:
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
    action_range: list[Any] | None = None
    revision: int = 2
    #: The job's `env.exclusive`.
    stated_exclusive: bool | None = None
    drop_errors: float = 0.0
    native_vector: bool = False
    #: Whether a native vector may be reset with a seed instead of made anew, as `checked` finds.
    reuse: bool = False
    log_info: tuple[str, ...] = ()
    #: Whether a game's observations also hold what a central critic reads.
    with_state: bool = False

    @classmethod
    def of(cls, config: EnvConfig, folder: Path) -> Self:
        spec = gymnasium.registry.get(config.id)
        game = config.id.rpartition(":")[2].startswith("ALE/")
        if config.revision > 1 and config.id.rpartition(":")[0] in ("", "ale_py") and not game:
            with contextlib.suppress(InputError):  # Whatever needs the environment will say so.
                game = atari.has_older_id(spec or find_spec(config.id, folder))
        own_frames = config.options.keys() & {"frameskip", "obs_type"}
        own = own_frames or listed(config.wrappers, "AtariPreprocessing")
        preprocess = game and config.preprocess and not own
        around = list(config.wrappers)
        if config.events or config.instruction_from is not None:
            told = config.model_dump(include={"events", "instruction_from"}, exclude_none=True)
            around.append({"id": "rlsys.envs.events:JobEvents", **told, "folder": str(folder)})
        same = config.model_dump(include={"masks", "action_range", "revision", "drop_errors"})
        if config.native_vector and game and not (preprocess or own_frames):
            raise InputError(
                "ALE's vector environment always preprocesses its frames, as env.options say. "
                "Remove env.native_vector, or env.preprocess and any AtariPreprocessing."
            )
        same |= {"native_vector": config.native_vector, "log_info": tuple(config.log_info)}
        same |= {"exclusive": bool(config.exclusive), "stated_exclusive": config.exclusive}
        return cls(config.id, config.options, folder, spec, preprocess, wrappers=around, **same)

    @property
    def arguments(self) -> dict[str, Any]:
        """As `EnvConfig.arguments`."""
        return {**self.options, WRAPPERS: self.wrappers}

    @property
    def built_in(self) -> bool:
        """Whether it is one of our batched environments, with nothing of a user's around it."""
        return self._comes_from("rlsys.envs.", SingleEnv) and not self.native_vector

    @property
    def has_vector_form(self) -> bool:
        with self._explaining(spec := self.find_spec()):
            return vector_creator(spec) is not None

    def build(self, render: bool = False, *, plain: bool = False) -> BatchEnv:
        """Args: `plain` asks for Gymnasium's own code where there is a faster way to its bits."""
        return with_logged_info(counted(self._build(render, plain)), self.log_info)

    def _build(self, render: bool, plain: bool) -> BatchEnv:
        spec = self.find_spec()
        options = revealed(self.arguments)
        around = options.pop(WRAPPERS)
        horizon = options.pop("max_episode_steps", None) or spec.max_episode_steps
        if own_limit := listed(around, "TimeLimit"):
            horizon = own_limit.get("max_episode_steps")
        if not isinstance(horizon, int | None):
            raise InputError(f"max_episode_steps cannot be {horizon!r}. Give a whole number.")
        if render:
            options["render_mode"] = "rgb_array"
        if self.native_vector:
            return self._native(spec, options, around, horizon)
        made = spec.namespace == NAMESPACE
        if horizon and made and takes(spec.entry_point, "max_episode_steps"):
            options["max_episode_steps"] = horizon
        if spec.max_episode_steps and not spec.entry_point:
            spec = replace(spec, max_episode_steps=horizon)  # A vector keeps its own limit.
        # Rollouts keep the time limit themselves, but a wrapper may need it beneath itself.
        limited = bool(around and horizon and not own_limit)
        make = partial(self._make, spec, options, around, plain, limit=horizon if limited else -1)
        if self.exclusive:
            close_exclusive()
        with self._explaining(spec):
            env = make()
        if isinstance(env, SingleEnv) and self.built_in and not plain:
            env.batch.horizon = horizon or env.batch.horizon
            return env.batch
        actions = self._supported_actions(env)
        if not plain and self._comes_from("gymnasium.envs.mujoco."):
            from rlsys.envs.locomotion import locomotion

            if fast := locomotion(env, make, horizon, spec.kwargs | options):
                return fast
        kind: Any = GameBatch if isinstance(env, Agent) else GymnasiumBatch
        if self.drop_errors and not plain:
            kind = DroppingGameBatch if isinstance(env, Agent) else DroppingBatch
        batch = kind(env, make, horizon, self.exclusive, masks=self.masks, limited=limited)
        # The environment keeps its own space, by which it may scale or clip an action.
        batch.action_space, batch.actions = actions, Actions(actions)
        return batch

    def _native(
        self, spec: EnvSpec, options: dict[str, Any], around: list[dict[str, Any]], horizon: Any
    ) -> VectorBatch:
        options |= {"max_episode_steps": horizon} if horizon else {}
        if not self.has_vector_form:
            raise InputError(
                f"{self.id} has no vector form. Remove env.native_vector, or name a task of "
                "EnvPool's, an id with a vector_entry_point, or a function that takes num_envs."
            )
        with self._explaining(spec):
            make = partial(make_vector, spec, options, around, self.folder)
            batch = VectorBatch(make, horizon, self.masks, self.reuse and not seeded_as_made(spec))
        batch.use_actions(self._supported_actions(batch))
        return batch

    def _supported_actions(self, env: Any) -> gymnasium.Space:
        """Return the actions that the policy sees, or close an environment that cannot be used."""
        actions = env.action_space
        try:
            actions = narrowed(actions, self.action_range) if self.action_range else actions
            require_supported(self.id, env.observation_space, actions)
        except InputError:
            env.close()
            raise
        return actions

    def creator(self) -> Any:
        spec = self.find_spec()
        entries = spec.entry_point, spec.vector_entry_point
        entry: Any = next(filter(None, entries[::-1] if self.native_vector else entries))
        with self._explaining(spec):
            return load_env_creator(entry) if isinstance(entry, str) else entry

    @contextlib.contextmanager
    def _explaining(self, spec: EnvSpec) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._explain(spec, error)) from error

    def _comes_from(self, package: str, kind: type = gymnasium.Env) -> bool:
        """A fast path knows classes, not subclasses, wrappers, or functions that alter them."""
        creator = self.creator()
        known = isinstance(creator, type) and creator.__module__.startswith(package)
        bare = not (self.wrappers or self.action_range or self.find_spec().additional_wrappers)
        return known and issubclass(creator, kind) and bare

    def _make(
        self,
        spec: EnvSpec,
        options: dict[str, Any],
        around: list[dict[str, Any]],
        plain: bool,
        limit: Any,
    ) -> Any:
        # A user's wrapper may count on the classes and the methods beneath it.
        plain = plain or not all(each["id"].startswith(("gymnasium.", "rlsys.")) for each in around)
        options = options | atari.GAME_OPTIONS if self.preprocess else options
        # A registered limit is part of the task and counts its frames. The job's counts steps.
        registered = limit == spec.max_episode_steps and not self.options.get("max_episode_steps")
        frames, steps = (limit, -1) if registered or self.revision == 1 else (-1, limit)
        # Copies that draw a map as they are made must all draw the same one.
        with seeded_globals(0):
            if spec.entry_point and spec.namespace != NAMESPACE:
                env = recreating(
                    partial(gymnasium.make, spec, frames, disable_env_checker=True, **options)
                )
                env = env.env if isinstance(env, wrappers.OrderEnforcing) else env
            else:
                env = self._called(spec, options)
                if isinstance(env, SubEnv) and self.revision > 1:
                    env.follow_envpool()
                if frames > 0 and isinstance(env, gymnasium.Env):
                    env = wrappers.TimeLimit(env, frames)
            if not plain and atari.is_game(game := getattr(env, "unwrapped", None)):
                atari.make_restorable(game)
            env = atari.preprocessed(env, plain) if self.preprocess else env
            counter = None
            if steps > 0 and isinstance(env, gymnasium.Env):
                env = counter = StepLimit(env, steps)
            env = self._wrapped(env, around)
            if counter:
                counter.count_steps_of(env)
        return env if isinstance(env, gymnasium.Env) else Table(env, self.with_state).agents[0]

    def _wrapped(self, env: Any, around: list[dict[str, Any]]) -> Any:
        for entry in around:
            self._reveal_bounds(env)
            try:
                env = wrapped(env, entry, self.folder)
            except Exception as error:
                env.close()
                if isinstance(error, InputError):
                    raise self._located(error) from error.__cause__
                message = (
                    f"Cannot wrap {self.id} in {entry['id']}: {_named(error)}. Check its "
                    "arguments and its place in env.wrappers, where the innermost comes first."
                )
                raise InputError(scrubbed(message + raised_at(error), self.arguments)) from error
        self._reveal_bounds(env)
        return env

    def _reveal_bounds(self, env: Any) -> None:
        if self.revision > 1:
            reveal_bounds(env)

    def _called(self, spec: EnvSpec, options: dict[str, Any]) -> Any:
        """Return what a function or a vector's entry point makes, as one environment or game."""
        make: Any = spec.entry_point
        if not make:
            return SubEnv(gymnasium.make_vec(spec, 1, "vector_entry_point", **options))
        options = {"num_envs": 1, **options} if takes(make, "num_envs") else dict(options)
        draws = takes(make, "render_mode", any_keyword=True)
        mode = None if draws else options.pop("render_mode", None)
        env = make(**options)
        if isinstance(env, gymnasium.vector.VectorEnv):
            return SubEnv(env)
        if not (isinstance(env, gymnasium.Env) or hasattr(env, "possible_agents")):
            raise InputError(
                f"{self.id} gave {env!r:.80}. Have it return an environment of Gymnasium's, or one "
                "of PettingZoo's that has possible_agents."
            )
        if mode:
            env.unwrapped.render_mode = mode
        return env

    def find_spec(self) -> EnvSpec:
        try:
            return self.spec or find_spec(self.id, self.folder)
        except InputError as error:
            raise self._located(error) from error.__cause__

    def _located(self, error: InputError) -> InputError:
        """Add where a module failed as it was imported, if one did."""
        return InputError(scrubbed(f"{error}{raised_at(error.__cause__)}", self.arguments))

    def _explain(self, spec: EnvSpec, error: Exception) -> str:
        if isinstance(error, TypeError) and "unexpected keyword" in str(error):
            with contextlib.suppress(ValueError, TypeError):
                parameters = inspect.signature(self.creator()).parameters
                known = [name for name in parameters if name != "kwargs"]
                for option in self.options:
                    if f"argument {option!r}" in str(error):
                        advice = suggest(option, known) if known else "Remove it."
                        return f"{self.id} has no option {option!r}. {advice}"
        return scrubbed(
            f"Cannot make the environment {self.id}: {_named(error)}. Check env.options, and that "
            f"what it needs is installed, in versions that it supports.{raised_at(error)}",
            self.arguments,
        )


def _named(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".rstrip(":. ")
