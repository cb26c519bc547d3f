"""Trying an environment out before it is trusted.

This happens in a child process, so that an environment that hangs or crashes harms nothing, and
the driver's own copy is as new as the workers'. Gymnasium's `check_env` is not used: it asks for
more than rlsys needs, and looks at one copy for a few steps.
"""

import contextlib
import json
import logging
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from rlsys.core.chance import global_generators
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.core.threads import single_threaded
from rlsys.envs.adapter import OLD_INTERFACE, RESET_INTERFACE, GymnasiumBatch
from rlsys.envs.recipe import EnvRecipe
from rlsys.job.secrets import scrubbed

logger = logging.getLogger("rlsys")

# A trial plays so many steps, or for so long but at least the fewest. The rest repeat it.
_STEPS, _TRIAL_S, _FEWEST_STEPS = 2000, 0.1, 2
LIMIT_S = 30.0
_TOO_SLOW, _HUNG = f"took over {LIMIT_S:g} s", "hung"

OWN_CHANCE = (
    "the environment has randomness that reset(seed) doesn't fix, or its copies share state that "
    "outlives them: two new copies played one seed differently"
)
CARRIED_STATE = (
    "the environment keeps state from one episode to the next: a used copy played a seed "
    "differently from a new one"
)


class Findings(NamedTuple):
    #: Why a process can hold only one copy, if that is so.
    exclusive: str | None = None
    #: Why its episodes do not follow from their seeds and actions, if they don't.
    impure: str | None = None
    #: Whether the trial was about to repeat with two copies what had gone well with one.
    paired: bool = False
    #: What stopped the trial, if nothing could be concluded from that.
    unfinished: str | None = None


_known: dict[tuple[int, str], tuple[object, Findings]] = {}


def check_env(recipe: EnvRecipe) -> Findings:
    """Refuse an environment that cannot be used, and say how another must be."""
    spec = recipe.find_spec()
    if recipe.built_in:
        return Findings()
    settings = [recipe.arguments, recipe.preprocess, recipe.masks]
    key = id(spec), json.dumps(settings, sort_keys=True)
    if key not in _known:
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


def _in_child(recipe: EnvRecipe) -> tuple[Findings | None, str | None]:
    """Return the last findings that the child reached, and what stopped it, if anything did."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore"):  # Of forking beside threads.
        child = os.fork()
    if not child:
        _report(recipe, theirs)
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


def _report(recipe: EnvRecipe, pipe: Connection) -> None:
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
            with single_threaded():
                for findings in _examine(recipe):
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


def _examine(recipe: EnvRecipe) -> Iterator[Findings]:
    """Yield what is known after each stage."""
    with _Trial(recipe) as trial:
        _refuse_running_statistics(recipe.id, trial.env.copies[0])
        first, findings = trial.first(), Findings()

        def agreement(trace: list[bytes]) -> int:
            return next((t for t, step in enumerate(trace) if step != first[t]), len(first))

        yield findings._replace(paired=True)
        try:
            trial.env.prepare(2 * trial.env.agents, trial.env.horizon, False)
        except Exception as error:
            cause = scrubbed(str(error), recipe.arguments)
            findings = findings._replace(exclusive=f"a second one fails to open ({cause})")
            yield findings
        beside = not findings.exclusive
        same = trial.play(len(first), beside) == first
        yield findings
        if same:
            return
    try:
        fresh = _Trial(recipe)
    except InputError as error:
        raise InputError(
            f"{recipe.id} cannot be opened again after close(). Have close() release the "
            f"simulator. {error}"
        ) from None
    with fresh:
        alone = agreement(fresh.play(len(first), False))
    findings = findings._replace(impure=OWN_CHANCE if alone < len(first) else CARRIED_STATE)
    yield findings
    with _Trial(recipe) as trial:
        if beside and agreement(trial.play(len(first), True)) < alone:
            pure = alone == len(first) and trial.play(len(first), False) == first
            impure = None if pure else findings.impure
            yield findings._replace(exclusive="its copies disturb each other", impure=impure)


class _Trial(contextlib.AbstractContextManager):
    """A new copy of the environment, which always plays the same seeds and actions."""

    def __init__(self, recipe: EnvRecipe) -> None:
        env = recipe.build(plain=True)
        assert isinstance(env, GymnasiumBatch)
        self.env = env
        env.isolate(set(global_generators()))

    def __exit__(self, *_: object) -> None:
        self.env.close()

    def first(self) -> list[bytes]:
        """Play for a moment, with an eye on the interface."""
        self.env.observations.strict, trace, deadline = True, [], float("inf")
        try:
            for step in self._steps(0, 1):
                trace.append(step)
                deadline = min(deadline, perf_counter() + _TRIAL_S)
                if len(trace) > _FEWEST_STEPS and (
                    len(trace) > _STEPS or perf_counter() > deadline
                ):
                    break
        except (TypeError, ValueError) as error:
            # Wrappers trip over an old interface before the adapter can see it.
            if "expected 5, got 4" in str(error):
                raise InputError(f"The environment's {OLD_INTERFACE}") from None
            if not trace and any(word in str(error) for word in ("unpack", "'seed'", "'options'")):
                raise InputError(f"The environment's {RESET_INTERFACE}") from None
            raise
        self.env.observations.strict = False
        return trace

    def play(self, steps: int, beside: bool) -> list[bytes]:
        """Return the first copy's trace, if need be with a second copy stepping in between."""
        rows = [self._steps(row, 1 + beside) for row in range(1 + beside)]
        return [ours for ours, *_ in islice(zip(*rows, strict=False), steps)]

    def _steps(self, row: int, count: int) -> Iterator[bytes]:
        env, agents = self.env, self.env.agents
        live = row * agents + np.arange(agents)
        if row == 0:
            env.prepare(count * agents, env.horizon, False)
        dice, size = np.random.default_rng(row), (agents, len(env.actions.low))
        for episode in range(row, 2**20, 2):
            yield env.restart(
                live, [Scenario(0, Purpose.PROBE, 2**20 + episode).reset_seed] * agents
            ).tobytes()
            for _ in range(env.horizon):
                actions, _ = env.actions.uniform(dice.random(size), env.masks(live))
                seen, reward, ended, info = env.step(actions, live)
                yield b"".join(part.tobytes() for part in (seen, reward, ended, info["truncated"]))
                if (ended | info["truncated"]).all():
                    break


def _refuse_running_statistics(name: str, env: Any) -> None:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, NormalizeObservation | NormalizeReward) and env.update_running_mean:
            raise InputError(
                f"{name} is wrapped in {type(env).__name__}, whose statistics would differ on each "
                "worker and be missing from the stored policy. Remove it: policy.normalize, which "
                "is on by default, standardises observations, and rewards may have any scale."
            )
        env = env.env
