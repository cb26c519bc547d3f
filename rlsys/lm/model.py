"""What is asked of a language model, be it local or served."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M"
SEPARATOR = ";"
TOP_P = 0.9


class Completion(NamedTuple):
    text: str
    #: Over the tokens, from the raw logits: neither temperature nor truncation is in it.
    mean_log_prob: float


class Shot(NamedTuple):
    """A few-shot example: a question and its answer."""

    question: str
    phrases: Sequence[str]


class Choice(NamedTuple):
    """An answer. It has no phrases if the model left the menu for good."""

    phrases: tuple[str, ...]
    probability: float
    #: Words that the model would have written beside the menu, and how much likelier they were.
    stray: str = ""
    stray_odds: float = 0.0


class MenuQuery(NamedTuple):
    """A question whose answer is a list of phrases from a menu."""

    preface: str
    #: Questions with their answers, which stay the same from query to query.
    examples: Sequence[Shot]
    #: More examples, chosen for this question.
    hints: Sequence[Shot]
    question: str
    menu: Sequence[str]
    #: The question's words that the menu lacks. A model's wish to copy one is telling.
    foreign: Sequence[str] = ()
    #: An answer is given up under this probability.
    least_probability: float = 0.001
    #: Multiplies the probability for each further phrase. Where many answers are good, the
    #: likeliest is too short.
    step_bonus: float = 1.0
    #: Phrases of the menu that this answer may not have.
    barred: frozenset[str] = frozenset()
    accepts: Callable[[tuple[str, ...]], bool] = bool


#: Continues a prompt once for each row of random numbers, [samples, most tokens] uniform on [0, 1).
Completer = Callable[[str, np.ndarray], list[Completion]]


class Model(Protocol):
    def choose(self, query: MenuQuery) -> list[Choice]:
        """Return the likeliest answers that the query accepts, the best first."""

    def sampler(self, temperature: float, finished: Callable[[str], bool]) -> Completer:
        """Return a sampler for one piece of work. `finished` says that a text needs no more."""


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def open_model(name: str, device: str = "cpu") -> Model:
    """Return the model of this name, folder or URL. The last one from the hub stays loaded."""
    if is_url(name):
        from rlsys.lm.served import ServedModel

        return ServedModel(name)
    # What lies in a folder may change under its name.
    return (_local.__wrapped__ if Path(name).expanduser().is_dir() else _local)(name, device)


@lru_cache(maxsize=1)
def _local(name: str, device: str) -> Model:
    from rlsys.lm.local import LocalModel

    return LocalModel(name, device)


def written(phrases: Sequence[str]) -> str:
    return f"{SEPARATOR} ".join(phrases)
