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
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from time import perf_counter
from typing import NoReturn

import cloudpickle

from rlsys.core.errors import InputError
from rlsys.core.hash_seed import HASH_SEED, has_fixed_order
from rlsys.core.threads import single_threaded
from rlsys.envs.recipe import EnvRecipe
from rlsys.envs.trial import Findings, examine
from rlsys.job.secrets import scrubbed

logger = logging.getLogger("rlsys")

LIMIT_S = 30.0
_TOO_SLOW, _HUNG = f"took over {LIMIT_S:g} s", "hung"

OTHER_ORDER = (
    "the environment follows the order of a set of strings, as a Text space's samples do, and this "
    "process has another than the workers. Use workers=1 or more, start Python with "
    f"{HASH_SEED}=0, or sort the set"
)
_STOCK = ("gymnasium.envs.", "gymnasium.wrappers", "ale_py.", "rlsys.")
_ANEW = """
import pickle, sys
sys.path[:] = sys.argv[2:]
from rlsys.envs.check import Connection, _report
_report(pickle.load(sys.stdin.buffer), Connection(int(sys.argv[1])), stages=1)
"""


_known: dict[tuple[int, str], tuple[object, Findings]] = {}
_follows_order: dict[tuple[int, str], bool] = {}


def check_env(recipe: EnvRecipe) -> Findings:
    """Refuse an environment that cannot be used, and say how another must be."""
    spec = recipe.find_spec()
    if recipe.built_in:
        return Findings()
    if (key := _key(recipe)) not in _known:
        found, fault = _in_child(recipe)
        if fault and fault not in (_TOO_SLOW, _HUNG):  # What struck once may not strike again.
            found, fault = _in_child(recipe)
        found = found or Findings()
        if fault and fault != _TOO_SLOW and found.paired:
            found = found._replace(exclusive=f"with a second copy open, its trial {fault}")
        elif fault:
            found = found._replace(unfinished=fault)
            logger.warning(f"{recipe.id} is not fully checked, since its trial {fault}.")
        if found.exclusive:
            logger.warning(
                f"{recipe.id} runs one copy at a time in each process: {found.exclusive}."
            )
        _known[key] = spec, found
    return _known[key][1]


def checked(recipe: EnvRecipe) -> EnvRecipe:
    return replace(recipe, exclusive=bool(check_env(recipe).exclusive))


def is_stock(recipe: EnvRecipe) -> bool:
    """Whether it is all Gymnasium's, ALE's or ours, and so known to do nothing odd."""
    makers = [getattr(recipe.creator(), "__module__", ""), *(w["id"] for w in recipe.wrappers)]
    return all(str(maker).startswith(_STOCK) for maker in makers)


def other_order(recipe: EnvRecipe) -> str | None:
    """Say so if the order of this process's sets makes it play otherwise than a worker would."""
    if has_fixed_order() or is_stock(recipe):
        return None

    def anew(hash_seed: int) -> tuple[int, ...]:
        with contextlib.suppress(InputError):
            return (_in_child(recipe, hash_seed)[0] or Findings()).trace
        return ()

    def differ(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
        return one[: len(other)] != other[: len(one)]

    found = check_env(recipe)
    if (key := _key(recipe)) not in _follows_order and found.trace and not found.impure:
        # A new process also lacks what the calling program has changed, which is no fault.
        _follows_order[key] = differ(found.trace, fixed := anew(0)) and any(
            differ(fixed, anew(hash_seed)) for hash_seed in range(1, 9)
        )
    return OTHER_ORDER if _follows_order.get(key) else None


def _key(recipe: EnvRecipe) -> tuple[int, str]:
    settings = [recipe.arguments, recipe.preprocess, recipe.masks]
    return id(recipe.find_spec()), json.dumps(settings, sort_keys=True)


def _in_child(
    recipe: EnvRecipe, hash_seed: int | None = None
) -> tuple[Findings | None, str | None]:
    """Return the last findings that the child reached, and what stopped it, if anything did.

    Args:
        hash_seed: Has the child start Python anew with it, and play only the first stage.
    """
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore"):  # Of forking beside threads.
        child = os.fork()
    if not child:
        _report(recipe, theirs, hash_seed)
    theirs.close()
    found = None
    started = heard = perf_counter()
    try:
        while ours.poll(max(0, started + LIMIT_S - perf_counter())):
            if not isinstance(news := ours.recv(), Findings):
                break
            found, heard = news, perf_counter()
        else:
            # A stage that had several times what all before it took was stuck, and not just slow.
            news = _HUNG if found and heard - started < LIMIT_S / 4 else _TOO_SLOW
    except EOFError:
        news = "crashed"
    finally:
        ours.close()
        for kill in (os.killpg, os.kill):  # With any simulator that it has started.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(child, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
    if isinstance(news, tuple):
        raise InputError(news[0]) from news[1]
    return found, news


def _report(
    recipe: EnvRecipe, pipe: Connection, hash_seed: int | None = None, stages: int | None = None
) -> None:
    """The child's whole life. It prints nothing, and stops for no debugger."""
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(int(LIMIT_S) + 5)  # In case the parent is killed.
        sys.settrace(None)
        sys.breakpointhook = lambda *_, **__: None
        sys.stdout = sys.stderr = silence = open(os.devnull, "w")  # noqa: PTH123, SIM115
        for descriptor in (1, 2):
            os.dup2(silence.fileno(), descriptor)
        try:
            if hash_seed is not None:
                _start_anew(recipe, pipe, hash_seed)
            with single_threaded():
                for findings in islice(examine(recipe), stages):
                    pipe.send(findings)
        except InputError as error:
            cause = (
                ImportError(error.__cause__) if isinstance(error.__cause__, ImportError) else None
            )
            pipe.send((str(error), cause))
        except Exception as error:
            pipe.send(scrubbed(f"raised {type(error).__name__}: {error}", recipe.arguments))
        pipe.send(None)
    finally:
        os._exit(0)


def _start_anew(recipe: EnvRecipe, pipe: Connection, hash_seed: int) -> NoReturn:
    with tempfile.TemporaryFile() as file:
        cloudpickle.dump(recipe, file)
        file.seek(0)
        os.dup2(file.fileno(), 0)
    os.set_inheritable(pipe.fileno(), True)
    command = [sys.executable, "-P", "-c", _ANEW, *map(str, [pipe.fileno(), *sys.path])]
    os.execve(sys.executable, command, os.environ | {HASH_SEED: str(hash_seed)})
