"""The ways a command ends early. Each error's message names the cause and the remedy."""

import difflib
from collections.abc import Iterable
from math import inf


class InputError(ValueError):
    """The user's input is wrong, and no work has started. Exit status 2."""


class RunError(RuntimeError):
    """Work started and could not finish. Exit status 1."""


class LearnerLostError(RunError):
    """The learner's process has failed, and the state that it held is gone."""


class StopTraining(Exception):
    """Raise it in `on_iteration` to end the run there, with its checkpoint and its result."""


def require_within(option: str, value: float, least: float, most: float = inf) -> None:
    if not least <= value <= most or value == inf:
        wanted = f"{least} or more" if most == inf else f"from {least} to {most:,}"
        raise InputError(f"{option} cannot be {value}. Give {wanted}.")


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to `word`, or else lists them."""
    names = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"Choose from: {', '.join(sorted(names.values())[:30])}."
