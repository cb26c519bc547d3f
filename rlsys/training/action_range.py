"""Refusing to start learning in a Box of actions whose bounds do not say what to try."""

import numpy as np
from gymnasium import Space

from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.envs.factory import EnvFactory
from rlsys.envs.range_probe import HUGE, WIDE, rest_and_reach
from rlsys.policies.distributions import action_scale
from rlsys.repro.env_check import useful_distances
from rlsys.store.run import Run


def require_action_range(env_factory: EnvFactory, space: Space, origin: Run | None = None) -> None:
    """Refuse a new run whose policy would explore on the wrong scale.

    Args:
        space: The actions that the policy sees.
        origin: The run whose weights the policy starts from.
    """
    actions = Actions(space)
    if origin and _same_scale(env_factory, actions, origin):
        return
    rest, reach = rest_and_reach(actions)
    if env_factory.revision == 1 or reach.max() < (np.inf if env_factory.action_range else WIDE):
        return
    useful = np.zeros(len(reach))
    probed = useful_distances(env_factory)
    useful[list(probed)] = list(probed.values())
    loose = np.where(useful > 0, useful < reach, reach >= HUGE)
    if not loose.any():
        return
    guess = useful[loose].max() or 1.0
    distance = np.array([float(f"{each or guess:.1g}") for each in useful])
    distance = np.where(loose, np.where(actions.whole, np.ceil(distance), distance), np.inf)
    box = ~actions.chosen
    low, high = np.maximum(actions.low, rest - distance), np.minimum(actions.high, rest + distance)
    line = _written(low[box], high[box])
    source = "are only an example" if not useful[loose].any() else "are estimated from a few steps"
    real = np.isfinite(reach).all()
    raise InputError(
        f"{env_factory.id} has the actions {space}, whose bounds "
        f"{'seem far wider than what is of use' if real else 'do not say which values to try'}, so "
        "a policy would explore on the wrong scale. State the useful range with "
        f"--set 'env.action_range={line}', or under [env] with the line:\n"
        f"action_range = {line}\n"
        f"These numbers {source}, so correct them from what you know of the task."
        + " If the whole range is of use, give its own bounds."
        * bool(real)
    )


def _same_scale(env_factory: EnvFactory, actions: Actions, origin: Run) -> bool:
    """Refuse weights whose outputs would mean other actions because of the job's settings."""
    space, begun = origin.specs()[0].action_space, origin.job.env
    theirs = Actions(space)
    before, now = (action_scale(each.low, each.high) for each in (theirs, actions))
    if np.array_equal(before, now):
        return True
    remedy = None
    if begun.action_range != env_factory.action_range:
        given = begun.action_range
        remedy = f"Set env.action_range = {given}" if given else "Remove env.action_range"
    elif begun.revision != env_factory.revision and np.isinf([theirs.high, actions.high]).any():
        remedy = f"Set env.revision = {begun.revision}"
    if remedy and len(theirs.low) == len(actions.low):
        raise InputError(
            f"Cannot start from {origin.folder}: its policy acts in {space}, and the same weights "
            f"would give other actions in {actions.space}. {remedy}, or drop --init-from."
        )
    return False


def _written(*sides: np.ndarray) -> str:
    """Return `[low, high]` as TOML, with one number for a side whose values are all the same."""
    numbers = [[f"{value + 0:.7g}" for value in side] for side in sides]
    texts = (side[0] if len(set(side)) == 1 else f"[{', '.join(side)}]" for side in numbers)
    return f"[{', '.join(texts)}]"
