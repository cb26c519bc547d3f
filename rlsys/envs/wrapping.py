"""Putting the wrappers that a job lists around an environment."""

import inspect
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from rlsys.core.errors import InputError, suggest
from rlsys.job.modules import import_callable


def listed(wrappers: list[dict[str, Any]], name: str) -> dict[str, Any] | None:
    """Return the entry for one of Gymnasium's wrappers, if there is one."""
    ours = (each for each in wrappers if each["id"].startswith("gymnasium."))
    return next((each for each in ours if each["id"].endswith(f":{name}")), None)


def takes(function: Any, name: str, any_keyword: bool = False) -> bool:
    """Whether a function has this parameter or, with `any_keyword`, at least `**kwargs`."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return name in parameters or (any_keyword and takes_any)


def wrapped(env: Any, entry: dict[str, Any], folder: Path) -> Any:
    arguments = dict(entry)
    wrapper = import_callable(name := arguments.pop("id"), folder)
    if name.startswith("gymnasium.") and not isinstance(env, gymnasium.Env | VectorEnv):
        raise InputError(f"{name} wraps a single agent's environment. Remove it from env.wrappers.")
    parameters = inspect.signature(wrapper).parameters
    for key, value in arguments.items():
        if not takes(wrapper, key, any_keyword=True):
            known = list(parameters)[1:]
            advice = suggest(key, known) if known else "Remove it."
            raise InputError(f"The wrapper {name} has no argument {key!r}. {advice}")
        # A job file has only lists.
        if isinstance(value, list) and key in parameters:
            wanted = str(parameters[key].annotation).lower()
            if "list" not in wanted and ("tuple" in wanted or "ndarray" in wanted):
                arguments[key] = tuple(value) if "tuple" in wanted else np.array(value)
    outer = wrapper(env, **arguments)
    # A pool of EnvPool's is both.
    kind = next((each for each in (VectorEnv, gymnasium.Env) if isinstance(env, each)), object)
    if not isinstance(outer, kind):
        raise InputError(
            f"The wrapper {name} gave {outer!r:.80}. It must take an environment and return one."
        )
    return outer
