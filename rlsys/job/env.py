"""The keys under `[env]`."""

from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, JsonValue, field_validator

from rlsys.job.events import Events, InstructionPath
from rlsys.job.section import Section

#: Under which the wrappers stand among `EnvConfig.arguments`.
WRAPPERS = "env.wrappers"
#: The entries of a step's `info` that have a meaning to rlsys.
INFO_IN_USE = "is_success", "events", "truncated", "diverged", "raised"


def info_metric(name: str) -> str:
    """Return the name of the metric for an entry of `env.log_info`."""
    return f"info_{name}"


class EnvConfig(Section):
    """The environment."""

    model_config = ConfigDict(allow_inf_nan=True)  # An option may be a range without an end.

    id: str = Field(
        min_length=1,
        description="Environment id, as for `gymnasium.make`. `module:Id` imports the module "
        "first, also from the job file's folder. `module:function` calls a function that makes it.",
    )
    options: dict[str, JsonValue] = Field(
        default={},
        description="Keyword arguments of the environment (`env_kwargs` in Stable-Baselines3). A "
        'secret is written `{ from_env = "VARIABLE" }`, and is never stored.',
    )
    preprocess: bool = Field(
        default=True,
        description="Atari preprocessing (`AtariWrapper` and `VecFrameStack` in "
        "Stable-Baselines3): a frame skip of 4, four stacked grey 84×84 frames, and up to 30 "
        "no-ops at the start. The option `frameskip` or `obs_type` turns it off too.",
    )
    wrappers: list[dict[str, JsonValue]] = Field(
        default=[],
        max_length=64,
        description="Environment wrappers (`wrapper_class` in Stable-Baselines3), innermost first, "
        'each as `{ id = "module:Name", argument = value }`. Gymnasium\'s own need no module.',
    )
    masks: bool = Field(
        default=True,
        description="Action masking (`MaskablePPO` in Stable-Baselines3's contrib): never take an "
        "action that the environment's mask forbids.",
    )
    action_range: list[float | list[float]] | None = Field(
        default=None,
        description="Action bounds `[low, high]`, which narrow the Box that the policy sees. Each "
        "is a number, or a list with a number for each value of the action.",
    )
    native_vector: bool = Field(
        default=False,
        description="Step a vector environment a whole shard at a time: EnvPool's, ALE's, an id "
        "with a `vector_entry_point`, or a function that takes `num_envs`.",
    )
    exclusive: bool | None = Field(
        default=None,
        description="Whether a process can hold only one copy of the environment at a time. By "
        "default the environment check finds out.",
    )
    drop_errors: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="Error tolerance: the share of training episodes that may be dropped, and "
        "counted, because the environment raises an exception that repeats on replay. With 0, "
        "any exception stops the run. The share may be raised on resume.",
    )
    curriculum: str | None = Field(
        default=None,
        description="Curriculum: `module:function`, called as `function(options, metrics)` at "
        "first and after each iteration. Training episodes get its answer as `reset(options=...)`.",
    )
    log_info: list[Annotated[str, Field(min_length=1)]] = Field(
        default=[],
        max_length=64,
        description="Entries of `info` to log (`info_keywords` in Stable-Baselines3), with dots "
        "for nested ones. `info_NAME` is the mean over episodes of the entry's sum.",
    )
    events: Events = Field(default={})
    instruction_from: InstructionPath = None
    revision: int = Field(
        default=2,
        ge=1,
        le=2,
        description="Version of the rules by which the environment is built. Jobs that 0.1.0 "
        "and 0.2.0 stored have 1, which keeps their observations, actions and episode lengths.",
    )

    @field_validator("action_range", mode="before")
    @classmethod
    def _low_and_high(cls, given: Any) -> Any:
        if given is None:
            return None
        try:
            low, high = (np.array(side, float) for side in given)
            ordered = low.ndim < 2 and high.ndim < 2 and (low <= high).all() and (low < high).any()
        except (TypeError, ValueError):
            ordered = False
        if not ordered:
            raise ValueError(
                "give [low, high] with low below high, as in [-1, 1], or with a list of all lows "
                "and a list of all highs, as in [[-1, 0, 0], [1, 5, 5]]"
            )
        return given

    @field_validator("curriculum")
    @classmethod
    def _names_a_function(cls, name: str | None) -> str | None:
        if name is not None and ":" not in name:
            raise ValueError("use module:function, for a function of (options, metrics)")
        return name

    @field_validator("log_info")
    @classmethod
    def _entries_of_its_own(cls, names: list[str]) -> list[str]:
        if taken := next((name for name in names if name in INFO_IN_USE), None):
            raise ValueError(f"rlsys reads {taken!r} itself, so log it under another name")
        return list(dict.fromkeys(names))

    @field_validator("wrappers", mode="before")
    @classmethod
    def _named_in_full(cls, wrappers: Any) -> Any:
        if not isinstance(wrappers, list):
            return wrappers
        tables = [each if isinstance(each, dict) else {"id": each} for each in wrappers]
        if not all(isinstance(each.get("id"), str) and each["id"] for each in tables):
            raise ValueError('give each an id, as in [{ id = "gymnasium.wrappers:ClipAction" }]')
        return [{**each, "id": _with_module(each["id"])} for each in tables]

    def model_post_init(self, _: Any, /) -> None:
        # With a model validator, pydantic would apply the job's ban on infinity to the options.
        needs_copies = "exclusive", "drop_errors", "curriculum", "events", "instruction_from"
        if self.native_vector and (
            key := next((k for k in needs_copies if getattr(self, k)), None)
        ):
            raise ValueError(
                f"env.{key} needs a copy of the environment for each episode, which "
                "env.native_vector does not make. Remove one of the two"
            )

    @property
    def arguments(self) -> dict[str, Any]:
        """All that is passed to the environment and its wrappers, and so may hold secrets."""
        return {**self.options, WRAPPERS: self.wrappers}


def _with_module(name: str) -> str:
    module, _, last = name.rpartition(".")
    return name if ":" in name else f"{module or 'gymnasium.wrappers'}:{last}"
