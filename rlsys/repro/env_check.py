"""Trying an environment out before it is trusted.

This happens in a child process, so that an environment that hangs or crashes harms nothing, and
the driver's own copy is as new as the workers'.
"""

import contextlib
import json
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from math import inf
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any, NoReturn

import cloudpickle

from rlsys.core.errors import InputError
from rlsys.core.hash_seed import HASH_SEED, has_fixed_order
from rlsys.core.threads import single_threaded
from rlsys.envs.counting import count_steps
from rlsys.envs.factory import EnvFactory
from rlsys.job.secrets import scrubbed
from rlsys.repro.env_trial import BeforeCall, Findings, examine, probe_ranges

logger = logging.getLogger("rlsys")

#: A call of the environment hangs if it takes this much longer than four times the slowest so far.
LIMIT_S = 30.0
# Nothing is known yet of how long the first copy takes to open, so it gets this many limits.
_OPENING = 10
_HUNG = "hung"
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
_ANEW = """
import pickle, sys
sys.path[:] = sys.argv[2:]
from rlsys.repro.env_check import Connection, _report
_report(*pickle.load(sys.stdin.buffer), Connection(int(sys.argv[1])))
"""


_known: dict[tuple[int, str], tuple[object, Findings]] = {}
_follows_order: dict[tuple[int, str], bool] = {}


def check_env(env_factory: EnvFactory) -> Findings:
    """Refuse an environment that cannot be used, and say how another must be."""
    spec = env_factory.find_spec()
    if env_factory.built_in:
        return Findings()
    if (key := _key(env_factory)) not in _known:
        found = _examined(env_factory, _SHORT_STEPS)
        steps = min(_STEPS, int(_TRIAL_S / found.step_s))
        if found.step_s < _FAST_S and steps > _SHORT_STEPS and not found.impure:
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
    return replace(env_factory, exclusive=bool(found.exclusive or env_factory.stated_exclusive))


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
            theirs, _ = _in_child(env_factory, work, hash_seed)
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
    settings += [env_factory.revision, env_factory.stated_exclusive]
    return id(env_factory.find_spec()), json.dumps(settings, sort_keys=True)


def _examined(env_factory: EnvFactory, steps: int) -> Findings:
    """Run one trial. A call that hangs may only be slow, so a timeout decides no batch shape."""
    env_factory = replace(env_factory, exclusive=bool(env_factory.stated_exclusive))
    work = partial(examine, steps=steps)
    found, fault = _in_child(env_factory, work)
    if fault and fault != _HUNG:  # What struck once may not strike again.
        found, fault = _in_child(env_factory, work)
    found = found or Findings()
    if fault == _HUNG and env_factory.stated_exclusive is None and env_factory.revision > 1:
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


def _examined_longer(env_factory: EnvFactory, short: Findings, steps: int) -> Findings:
    """The clock chose this trial's length, so it may refuse or warn, but changes no bit."""
    alone = True if short.exclusive else env_factory.stated_exclusive
    # A job of revision 1 may have been found exclusive by a long trial, and must go on so.
    stated = alone if env_factory.revision == 1 else bool(alone)
    found = _examined(replace(env_factory, stated_exclusive=stated), steps)
    exclusive = short.exclusive or found.exclusive
    return found._replace(exclusive=exclusive)


def _first_stage(
    env_factory: EnvFactory, before_call: BeforeCall, steps: int
) -> Iterator[Findings]:
    return islice(examine(env_factory, before_call, steps), 1)


def _in_child(
    env_factory: EnvFactory, work: Work, hash_seed: int | None = None
) -> tuple[Any, str | None]:
    """Return what the work last yielded, and what stopped it if anything did.

    Args:
        hash_seed: Has the child start Python anew with it.
    """
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore"):  # Of forking beside threads.
        child = os.fork()
    if not child:
        ours.close()
        _report(env_factory, work, theirs, hash_seed)
    theirs.close()
    found, limit_s = None, _OPENING * LIMIT_S
    news: Any
    try:
        while True:
            kind, news = ours.recv() if ours.poll(limit_s) else ("end", _HUNG)
            if kind == "call":
                count_steps(news[0])
                limit_s = news[1]
            elif kind == "found":
                found = news
            elif kind == "refused":
                raise InputError(news[0]) from news[1]
            else:
                return found, news
    except EOFError:
        return found, "crashed"
    finally:
        ours.close()
        for kill in (os.killpg, os.kill):  # With any simulator that it has started.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(child, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)


def _report(
    env_factory: EnvFactory, work: Work, pipe: Connection, hash_seed: int | None = None
) -> None:
    """The child's whole life. It prints nothing, and stops for no debugger."""
    last, slowest = perf_counter(), 0.0

    def before_call(steps: int) -> None:
        nonlocal last, slowest
        slowest, last = max(slowest, perf_counter() - last), perf_counter()
        signal.alarm(int(limit_s := LIMIT_S + 4 * slowest) + 5)
        pipe.send(("call", (steps, limit_s)))

    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(int(_OPENING * LIMIT_S) + 5)  # In case the parent is killed.
        sys.settrace(None)
        sys.breakpointhook = lambda *_, **__: None
        sys.stdout = sys.stderr = silence = open(os.devnull, "w")  # noqa: PTH123, SIM115
        for descriptor in (1, 2):
            os.dup2(silence.fileno(), descriptor)
        try:
            if hash_seed is not None:
                _start_anew(env_factory, work, pipe, hash_seed)
            with single_threaded():
                for found in work(env_factory, before_call):
                    pipe.send(("found", found))
        except InputError as error:
            cause = (
                ImportError(error.__cause__) if isinstance(error.__cause__, ImportError) else None
            )
            pipe.send(("refused", (str(error), cause)))
        except Exception as error:
            fault = scrubbed(f"raised {type(error).__name__}: {error}", env_factory.arguments)
            pipe.send(("end", fault))
        pipe.send(("end", None))
    finally:
        os._exit(0)


def _start_anew(env_factory: EnvFactory, work: Work, pipe: Connection, hash_seed: int) -> NoReturn:
    with tempfile.TemporaryFile() as file:
        cloudpickle.dump((env_factory, work), file)
        file.seek(0)
        os.dup2(file.fileno(), 0)
    os.set_inheritable(pipe.fileno(), True)
    command = [sys.executable, "-P", "-c", _ANEW, *map(str, [pipe.fileno(), *sys.path])]
    os.execve(sys.executable, command, os.environ | {HASH_SEED: str(hash_seed)})
