"""Trying an environment out before it is trusted.

This happens in a child process, so that an environment that hangs or crashes harms nothing, and
the driver's own copy is as new as the workers'.
"""

import contextlib
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from math import inf
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any

from rlsys.core.child import Child
from rlsys.core.errors import InputError
from rlsys.core.hash_seed import HASH_SEED, has_fixed_order
from rlsys.core.opened_files import open_logs, write_to_logs
from rlsys.core.threads import single_threaded
from rlsys.envs.counting import count_steps
from rlsys.envs.factory import EnvFactory
from rlsys.job.secrets import scrubbed
from rlsys.repro.env_examination import MEMBERS, BeforeCall, EnvFindings, examine, probe_ranges

logger = logging.getLogger("rlsys")

#: A call of the environment hangs if it takes this much longer than four times the slowest so far.
LIMIT_S = 30.0
# Nothing is known yet of how long the first copy takes to open, so it gets this many limits.
_OPENING = 10
# The time that a fork and a new Python each get for their first message.
_FORK_START_S, _START_S = 5.0, 120.0
# Calls that follow sooner than this share one message, which costs more than a fast step.
_ANNOUNCING_S = 0.002
_HUNG, _CRASHED, _NOT_STARTED = "hung", "crashed", "could not start"
# The short trial decides how the environment is used, so its length never follows the clock.
_SHORT_STEPS = 24
# Where a step is faster than `_FAST_S`, a long trial follows, of about `_TRIAL_S` for each copy.
_STEPS, _TRIAL_S, _FAST_S = 2000, 0.1, 2.5e-4

#: What a child does. It yields what it has found so far.
Work = Callable[[EnvFactory, BeforeCall], Iterator[Any]]

OTHER_ORDER = (
    "the environment follows the order of a set of strings, as a Text space's samples do, and this "
    "process has another than the workers. Use workers=1 or more, start Python with "
    f"{HASH_SEED}=0, or sort the set"
)
_STOCK = ("gymnasium.envs.", "gymnasium.wrappers", "ale_py.", "rlsys.")


_known: dict[tuple[int, str], tuple[object, EnvFindings]] = {}
_follows_order: dict[tuple[int, str], bool] = {}


def check_env(env_factory: EnvFactory) -> EnvFindings:
    """Refuse an environment that cannot be used, and say how another must be."""
    spec = env_factory.find_spec()
    if env_factory.built_in:
        return EnvFindings()
    if (key := _key(env_factory)) not in _known:
        found = _examined(env_factory, _SHORT_STEPS)
        call_s = found.step_s * (MEMBERS if env_factory.native_vector else 1)
        steps = min(_STEPS, int(_TRIAL_S / call_s))
        if call_s < _FAST_S and steps > _SHORT_STEPS and not found.impure:
            found = _examined_longer(env_factory, found, steps)
        if found.unfinished:
            logger.warning(
                f"{env_factory.id} is not fully checked, since its trial {found.unfinished}."
            )
        if found.exclusive:
            logger.warning(
                f"{env_factory.id} runs one copy at a time in each process: {found.exclusive}."
            )
        _known[key] = spec, found
    return _known[key][1]


def checked(env_factory: EnvFactory) -> EnvFactory:
    found = check_env(env_factory)
    exclusive = bool(found.exclusive or env_factory.stated_exclusive)
    return replace(env_factory, exclusive=exclusive, reuse=found.reuse)


def useful_distances(env_factory: EnvFactory) -> dict[int, float]:
    """Return what a `RangeProbe` finds. Its pairs show nothing if seeds do not decide episodes."""
    if check_env(env_factory).impure:
        return {}
    return _in_child(env_factory, probe_ranges)[0] or {}


def is_stock(env_factory: EnvFactory) -> bool:
    """Whether it is all Gymnasium's, ALE's or ours, and so known to do nothing odd."""
    makers = [
        getattr(env_factory.creator(), "__module__", ""),
        *(w["id"] for w in env_factory.wrappers),
    ]
    return all(str(maker).startswith(_STOCK) for maker in makers)


def other_order(env_factory: EnvFactory) -> str | None:
    """Say so if the order of this process's sets makes it play otherwise than a worker would."""
    if has_fixed_order() or is_stock(env_factory):
        return None

    def anew(hash_seed: int) -> tuple[int, ...]:
        with contextlib.suppress(InputError):
            work = partial(_first_stage, steps=len(found.trace))
            variables = os.environ | {HASH_SEED: str(hash_seed)}
            theirs, _ = _attempt(
                env_factory, work, (_START_S, _OPENING * LIMIT_S), variables=variables
            )
            return theirs.trace if theirs else ()
        return ()

    def differ(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
        return one[: len(other)] != other[: len(one)]

    found = check_env(env_factory)
    if (key := _key(env_factory)) not in _follows_order and found.trace and not found.impure:
        # A new process also lacks what the calling program has changed, which is no fault.
        _follows_order[key] = differ(found.trace, fixed := anew(0)) and any(
            differ(fixed, anew(hash_seed)) for hash_seed in range(1, 9)
        )
    return OTHER_ORDER if _follows_order.get(key) else None


def _key(env_factory: EnvFactory) -> tuple[int, str]:
    settings = [
        env_factory.arguments,
        env_factory.preprocess,
        env_factory.masks,
        env_factory.action_range,
    ]
    settings += [env_factory.revision, env_factory.stated_exclusive, env_factory.native_vector]
    return id(env_factory.find_spec()), json.dumps(settings, sort_keys=True)


def _examined(env_factory: EnvFactory, steps: int) -> EnvFindings:
    """Run one trial. A call that hangs may only be slow, so a timeout decides no batch shape."""
    env_factory = replace(env_factory, exclusive=bool(env_factory.stated_exclusive))
    found, fault = _in_child(env_factory, partial(examine, steps=steps))
    found = found or EnvFindings()
    if (
        fault in (_HUNG, _NOT_STARTED)
        and env_factory.stated_exclusive is None
        and env_factory.revision > 1
        and not env_factory.native_vector
    ):
        when = "with a second copy open" if found.paired else "in a child process"
        raise InputError(
            f"A call of {env_factory.id} took over {LIMIT_S:g} s {when}, so the check cannot tell "
            "whether a process can hold several copies, and that decides the run's bits. Add "
            "--set env.exclusive=true for one copy at a time, which is always safe, or "
            "--set env.exclusive=false if copies work side by side."
        )
    if fault and found.paired and env_factory.stated_exclusive is None:
        found = found._replace(exclusive=f"with a second copy open, its trial {fault}")
    elif fault:
        found = found._replace(unfinished=fault, step_s=inf)
    if not found.exclusive or env_factory.stated_exclusive is not False:
        return found
    if found.impure:  # Copies that differ at random only seem to disturb each other.
        return found._replace(exclusive=None)
    raise InputError(
        f"A process can hold only one copy of {env_factory.id} at a time: {found.exclusive}. Add "
        "--set env.exclusive=true."
    )


def _examined_longer(env_factory: EnvFactory, short: EnvFindings, steps: int) -> EnvFindings:
    """The clock chose this trial's length, so it may refuse or warn, but changes no bit."""
    alone = True if short.exclusive else env_factory.stated_exclusive
    # A job of revision 1 may have been found exclusive by a long trial, and must go on so.
    stated = alone if env_factory.revision == 1 else bool(alone)
    found = _examined(replace(env_factory, stated_exclusive=stated), steps)
    exclusive = short.exclusive or found.exclusive
    return found._replace(exclusive=exclusive, reuse=short.reuse and found.reuse)


def _first_stage(
    env_factory: EnvFactory, before_call: BeforeCall, steps: int
) -> Iterator[EnvFindings]:
    return islice(examine(env_factory, before_call, steps), 1)


def _in_child(env_factory: EnvFactory, work: Work) -> tuple[Any, str | None]:
    """Return what the work last yielded, and what stopped it if anything did, after a retry.

    A fork is quick, but may hang or crash on a lock that another thread of this process held. So
    it gets little time to start, and only a new Python can show that the environment is at fault.
    """
    limits = _FORK_START_S, LIMIT_S
    found, fault = _attempt(env_factory, work, limits, fork=True)
    if not fault:
        return found, None
    limits = _START_S, _OPENING * LIMIT_S
    if fault in (_HUNG, _CRASHED, _NOT_STARTED):
        found, fault = _attempt(env_factory, work, limits)
        if fault != _NOT_STARTED:  # Or else the environment cannot be sent to a new Python.
            return found, fault
    return _attempt(env_factory, work, limits, fork=True)


def _attempt(
    env_factory: EnvFactory, work: Work, limits: tuple[float, float], **how: Any
) -> tuple[Any, str | None]:
    """Args: `limits` are the seconds for the child to start, and for the first copy to open."""
    found, started, limit_s = None, False, limits[0]
    report = partial(_report, env_factory, work, limits[1], LIMIT_S, logs := open_logs())
    try:
        child = Child(report, files=logs, **how)
    except Exception:  # Pickling may raise anything.
        return None, _NOT_STARTED
    with child:
        try:
            while True:
                kind, content = child.receive(limit_s)
                if kind == "call":
                    started, limit_s = True, content[1]
                    count_steps(content[0])
                elif kind == "found":
                    found = content
                elif kind == "refused":
                    raise InputError(content[0]) from content[1]
                else:
                    return found, content
        except (TimeoutError, EOFError) as error:
            fault = _CRASHED if isinstance(error, EOFError) else _HUNG
            return found, fault if started else _NOT_STARTED


def _report(
    env_factory: EnvFactory,
    work: Work,
    opening_s: float,
    call_s: float,
    logs: list[int],
    pipe: Connection,
) -> None:
    """Do the work in the child, and announce calls of the environment with their time limit."""
    last, slowest, announced, untold = perf_counter(), 0.0, -inf, 0

    def announce(limit_s: float) -> None:
        nonlocal untold
        signal.alarm(int(limit_s) + 5)  # In case the parent is killed while a call holds the GIL.
        pipe.send(("call", (untold, limit_s)))
        untold = 0

    def before_call(steps: int) -> None:
        nonlocal last, slowest, announced, untold
        slowest, last, untold = max(slowest, perf_counter() - last), perf_counter(), untold + steps
        if last - announced > _ANNOUNCING_S:
            announced = last
            announce(call_s + 4 * slowest)

    gc.freeze()  # The parent's garbage may own threads, which a fork does not have.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    sys.settrace(None)  # No debugger may stop the child.
    sys.breakpointhook = lambda *_, **__: None
    write_to_logs(logs)
    try:
        with single_threaded():
            announce(opening_s)
            try:
                for found in work(env_factory, before_call):
                    pipe.send(("found", found))
            finally:
                announce(call_s)
        pipe.send(("end", None))
    except InputError as error:
        cause = ImportError(error.__cause__) if isinstance(error.__cause__, ImportError) else None
        pipe.send(("refused", (str(error), cause)))
    except Exception as error:
        fault = scrubbed(f"raised {type(error).__name__}: {error}", env_factory.arguments)
        pipe.send(("end", fault))
