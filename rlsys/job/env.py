"""The keys under `[env]`."""

from typing import Any

from pydantic import ConfigDict, Field, JsonValue, field_validator

from rlsys.job.events import Events, InstructionPath
from rlsys.job.section import Section

#: Under which the wrappers stand among `EnvConfig.arguments`.
WRAPPERS = "env.wrappers"


class EnvConfig(Section):
    """The environment."""

    model_config = ConfigDict(allow_inf_nan=True)  # An option may be a range without an end.

    id: str = Field(
        min_length=1,
        description="A Gymnasium id. `module:Id` imports the module first, also from the job "
        "file's folder. `module:function` calls a function that makes the environment.",
    )
    options: dict[str, JsonValue] = Field(
        default={},
        description="Keyword arguments of the environment. A secret is written "
        '`{ from_env = "VARIABLE" }`, and is never stored.',
    )
    preprocess: bool = Field(
        default=True,
        description="Show an `ALE/` game as four stacked grey frames of 84×84, four frames apart, "
        "after up to 30 idle ones. Setting the option `frameskip` or `obs_type` turns it off too.",
    )
    wrappers: list[dict[str, JsonValue]] = Field(
        default=[],
        max_length=64,
        description='Innermost first, each as `{ id = "module:Name", argument = value }`. '
        "Gymnasium's own need no module.",
    )
    masks: bool = Field(
        default=True, description="Never take an action that the environment's mask forbids."
    )
    events: Events = Field(default={})
    instruction_from: InstructionPath = None

    @field_validator("wrappers", mode="before")
    @classmethod
    def _named_in_full(cls, wrappers: Any) -> Any:
        if not isinstance(wrappers, list):
            return wrappers
        tables = [each if isinstance(each, dict) else {"id": each} for each in wrappers]
        if not all(isinstance(each.get("id"), str) and each["id"] for each in tables):
            raise ValueError('give each an id, as in [{ id = "gymnasium.wrappers:ClipAction" }]')
        if any("/" in each["id"] for each in tables):
            raise ValueError("define each at the top of a module, and name it module:Name")
        return [{**each, "id": _with_module(each["id"])} for each in tables]

    @property
    def arguments(self) -> dict[str, Any]:
        """All that is passed to the environment and its wrappers, and so may hold secrets."""
        return {**self.options, WRAPPERS: self.wrappers}


def _with_module(name: str) -> str:
    module, _, last = name.rpartition(".")
    return name if ":" in name else f"{module or 'gymnasium.wrappers'}:{last}"
