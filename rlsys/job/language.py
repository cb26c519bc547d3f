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
    """Rewards for following an instruction in English."""

    instruction: str | None = Field(
        default=None,
        description="What to do, in at most 2,000 characters. Default: the task's own instruction.",
    )
    goal: str | None = Field(
        default=None,
        description="What to achieve. The planner finds a route to it in what exploring has seen, "
        "or in `rlsys/Household-v0` an instruction.",
    )
    potential: Literal["ordered", "frequency", "novelty", "none"] = Field(
        default="ordered",
        description="Progress through the instruction's steps, LEARN's match of action "
        "frequencies, new events with no instruction, or no shaping.",
    )
    reader: str | None = Field(
        default=None,
        min_length=1,
        description="The language model that reads the steps: a name, a folder, or the URL of an "
        "OpenAI-compatible server. Default: the planner's.",
    )
    model: str | None = Field(
        default=None,
        min_length=1,
        description="For the frequency potential, a file from `rlsys reward fit`. Default: one "
        "fitted on rule-captioned clips.",
    )
    credit: Literal["immediate", "published"] = Field(
        default="immediate",
        description="Credit each action with the change of potential just after it, or add "
        "LEARN's term to the task reward.",
    )
    scale: float = Field(
        default=0.5,
        ge=0,
        le=100,
        description="Weight of shaping: against the task's advantage, both standardised, or for "
        "the published credit in units of task reward.",
    )
    credit_discount: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="How much of the next step's immediate credit an action shares.",
    )
    curiosity: float = Field(
        default=0.2,
        ge=0,
        le=100,
        description="What going further than before in any direction adds to the ordered "
        "potential's immediate credit, where a direction that is asked for earns 1.",
    )
    patience: int = Field(
        default=8000,
        ge=1,
        description="Steps without a new best mean potential that halve the weight of immediate "
        "credit. Where the task pays nothing, it times the turns of an unguided learner.",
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
