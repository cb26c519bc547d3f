"""What there is to talk about in an environment: its events, or else its actions."""

import logging
from itertools import islice

from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.batch import BatchEnv
from rlsys.envs.event_survey import random_steps
from rlsys.envs.events import TAG, declared, named_actions
from rlsys.language.few_shot import read_examples
from rlsys.lm.model import Shot

_PROBED_STEPS = 300

logger = logging.getLogger("rlsys")


def action_names(env: BatchEnv) -> tuple[str, ...]:
    """Return the actions' names, or else their numbers."""
    if not isinstance(env.action_space, spaces.Discrete):
        raise InputError(
            f"That needs discrete actions, and this environment has {env.action_space}. Use the "
            "ordered potential, and score it with --run."
        )
    return _named(env) or tuple(map(str, range(int(env.action_space.n))))


def own_events(env: BatchEnv) -> tuple[str, ...]:
    return tuple(name for name in env.event_names if name != TAG)


def event_names(env: BatchEnv) -> tuple[str, ...]:
    """Where an environment has no events, taking an action is one."""
    if names := own_events(env) or _named(env):
        return names
    raise InputError(
        "This environment reports no events, and its actions have no names. Name events under "
        '[env.events], as in "push left" = { action = 0 } or "score" = { info = "scored" }. '
        "`rlsys check JOB --set language.potential=none` suggests some."
    )


def event_examples(env: BatchEnv) -> tuple[Shot, ...]:
    """Return the wordings in the file that the environment names as its `event_examples`."""
    path = declared(env, "event_examples")
    return read_examples(path, event_names(env)) if path else ()


def warn_of_missing_entries(env: BatchEnv) -> None:
    """An entry of `info` may come and go, so a misspelt one shows only by never coming."""
    steps = islice(random_steps(env), _PROBED_STEPS)
    while missing := [watch for watch in declared(env, "watches") or () if not watch.found]:
        if next(steps, None) is None:
            break
    for watch in missing:
        logger.warning(
            f"The event {watch.name!r} watches info[{watch.source.info!r}], which was not there in "
            f"{_PROBED_STEPS} random steps. Check its spelling, unless it comes only later."
        )


def _named(env: BatchEnv) -> tuple[str, ...]:
    if not isinstance(env.action_space, spaces.Discrete):
        return ()
    wrapped = isinstance(env, GymnasiumBatch) and named_actions(env.copies[0])
    return tuple(env.action_names) or wrapped or ()
