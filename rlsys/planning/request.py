"""What a planner is asked, and what it answers."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlsys.core.errors import InputError, suggest
from rlsys.lm.model import DEFAULT_MODEL, is_url
from rlsys.lm.pretrained import DEFAULT_ENCODER
from rlsys.planning.domain import Domain, Plan
from rlsys.planning.lists import MAX_LINE_CHARACTERS

METHODS = ("combined", "nearest", "vanilla", "translated", "corrected")
MAX_TASK_CHARACTERS = 2000
MAX_HISTORY_STEPS = 100
OWN_GOAL = "(:goal)"


@dataclass(frozen=True)
class Models:
    """Names on the Hugging Face hub, or folders. The language model may be a server's URL."""

    language_model: str = DEFAULT_MODEL
    encoder: str = DEFAULT_ENCODER

    def __post_init__(self) -> None:
        if is_url(self.encoder):
            raise InputError("--encoder takes no URL. Give a Hugging Face name, or a folder.")
        # The URL is shown and kept with a served planner's settings.
        if is_url(self.language_model) and re.match(
            r"\w+://([^/#]*@|[^#]*\?)", self.language_model
        ):
            raise InputError(
                "The model's URL has a password or a query. Give the server's address alone, and "
                "its key in the variable OPENAI_API_KEY."
            )

    @classmethod
    def choose(cls, language_model: str | None = None, encoder: str | None = None) -> "Models":
        """Fill in the defaults, and make folders absolute, since an actor runs in another one."""
        names = (language_model or DEFAULT_MODEL, encoder or DEFAULT_ENCODER)
        folders = [Path(name).expanduser() for name in names]
        return cls(
            *(
                str(folder.resolve()) if folder.is_dir() else name
                for name, folder in zip(names, folders, strict=True)
            )
        )


@dataclass(frozen=True)
class Request:
    """A checked request. With the models, it alone decides the answer."""

    #: OWN_GOAL stands for the goal of a PDDL domain's problem.
    task: str
    domain: Domain
    method: str = "combined"
    seed: int = 0
    #: The steps that were carried out so far, in order. The plan continues from them.
    done: Plan = ()
    #: Steps that were tried and did not work. The plan avoids them.
    failed: Plan = ()

    def __post_init__(self) -> None:
        if not any(map(str.isalnum, self.task)):
            raise InputError('The task is empty. Say what to achieve, such as "make coffee".')
        if len(self.task) > MAX_TASK_CHARACTERS:
            raise InputError(
                f"The task has {len(self.task):,} characters, over the limit of "
                f"{MAX_TASK_CHARACTERS}. Shorten it, or plan it in parts."
            )
        if any("\ud800" <= character <= "\udfff" for character in self.task):
            raise InputError(f"The task {self.task!r} is not valid text. Give it in UTF-8.")
        if self.method not in METHODS:
            raise InputError(f"There is no method {self.method!r}. {suggest(self.method, METHODS)}")
        if self.task == OWN_GOAL and not (self.method == "combined" and self.domain.world.has_goal):
            raise InputError(
                'Say what to achieve, such as "make coffee". Only a PDDL problem with a :goal '
                "needs no task, and only with the method combined."
            )
        if self.seed < 0:
            raise InputError(f"The seed is {self.seed}. Give one that is 0 or more.")
        if len(self.done) + len(self.failed) > MAX_HISTORY_STEPS:
            raise InputError(f"The history is over the limit of {MAX_HISTORY_STEPS} steps.")
        object.__setattr__(self, "done", tuple(map(self._action, self.done)))
        object.__setattr__(self, "failed", tuple(map(self._action, self.failed)))

    def _action(self, text: str) -> str:
        if (step := self.domain.find(text)) is None:
            raise InputError(
                f"The history has the step {text!r}, which is not an admissible action. "
                + suggest(text[:MAX_LINE_CHARACTERS], self.domain.actions)
            )
        return step


class Answer(NamedTuple):
    task: str
    steps: Plan
    #: Why there are no steps, if there are none.
    reason: str | None = None
    #: What the task was understood to require: steps in order, and then prohibitions.
    goal: Plan = ()
    #: With PDDL: the literals that hold at the end because the task asks for them, and the steps.
    facts: Plan = ()
    pddl: Plan = ()
    #: With PDDL: whether no plan is shorter, or cheaper where actions have costs.
    optimal: bool | None = None
