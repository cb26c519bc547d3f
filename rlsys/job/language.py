"""The `[language]` section of a job file."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from rlsys.job.section import Section

MAX_INSTRUCTION_CHARACTERS = 2000


def check_instruction(text: str, what: str = "instruction") -> str:
    """Return `text`, or raise ValueError if it has no word or is too long."""
    if not any(character.isalpha() for character in text):
        raise ValueError(f'The {what} is empty. Write what to do, such as "go down, then left".')
    if len(text) > MAX_INSTRUCTION_CHARACTERS:
        raise ValueError(
            f"The {what} has {len(text):,} characters, over the limit of "
            f"{MAX_INSTRUCTION_CHARACTERS:,}. Shorten it."
        )
    return text


class LanguageConfig(Section):
    """Reward shaping from an instruction in English."""

    instruction: str | None = Field(
        default=None,
        description="The instruction, in at most 2,000 characters. Default: the task's own.",
    )
    goal: str | None = Field(
        default=None,
        description="A goal in English. The planner finds a route to it in what exploring has "
        "seen, or in `rlsys/Household-v0` an instruction.",
    )
    potential: Literal["ordered", "frequency", "novelty", "none"] = Field(
        default="ordered",
        description="The shaping potential: `ordered` is progress through the instruction's steps, "
        "`frequency` is LEARN's match of action frequencies, `novelty` pays for new events with no "
        "instruction, and `none` turns shaping off.",
    )
    reader: str | None = Field(
        default=None,
        min_length=1,
        description="The language model that proposes each step's events: a name, a folder, or the "
        "URL of an OpenAI-compatible server. Default: the planner's where the environment has "
        "`event_examples`, and otherwise none.",
    )
    model: str | None = Field(
        default=None,
        min_length=1,
        description="Reward model of the frequency potential: a file from `rlsys reward fit`. "
        "Default: one fitted on rule-captioned clips.",
    )
    credit: Literal["immediate", "published"] = Field(
        default="immediate",
        description="Credit assignment: `immediate` credits each action with the change of "
        "potential just after it, and `published` adds LEARN's shaping term to the task reward, "
        "from an episode's second step on.",
    )
    scale: float = Field(
        default=0.5,
        ge=0,
        le=100,
        description="Shaping coefficient. Immediate credit is weighted against the task's "
        "advantage, with both standardised. Published credit is in units of task reward.",
    )
    credit_discount: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="Discount factor for the immediate credit of later steps.",
    )
    curiosity: float = Field(
        default=0.2,
        ge=0,
        le=100,
        description="Exploration bonus in the ordered potential's immediate credit, for going "
        "further than before in any direction. A direction that is asked for earns 1.",
    )
    patience: int = Field(
        default=8000,
        ge=1,
        description="Steps without a new best mean potential that halve the weight of immediate "
        "credit. While the task pays nothing, this also times the guided and unguided turns.",
    )

    @field_validator("instruction", "goal")
    @classmethod
    def _readable(cls, text: str | None) -> str | None:
        return text if text is None else check_instruction(text, "text")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.instruction is not None and self.goal is not None:
            raise ValueError("Both `instruction` and `goal` are set. Remove one of them.")
        return self
