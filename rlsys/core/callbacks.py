"""What a user's callback asks for."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def wants_policy(callback: Callable[..., Any]) -> bool:
    """Whether it has a third parameter. One with a default counts only if it is named `policy`."""
    with suppress(ValueError, IndexError):  # Compiled code may have no signature.
        third = list(inspect.signature(callback).parameters.values())[2]
        positional = third.kind in (third.POSITIONAL_ONLY, third.POSITIONAL_OR_KEYWORD)
        return positional and (third.default is third.empty or third.name == "policy")
    return False
