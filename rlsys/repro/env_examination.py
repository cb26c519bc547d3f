"""What an environment is put through, to see whether seeds and actions decide its episodes.

Gymnasium's `check_env` is not used: it asks for more than rlsys needs, and looks at one copy for a
few steps.
"""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from math import inf
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from rlsys.core.errors import InputError
from rlsys.core.global_rngs import global_generators
from rlsys.core.scenarios import Purpose, Scenario, Shard
from rlsys.envs.adapter import OLD_INTERFACE, RESET_INTERFACE
from rlsys.envs.factory import EnvFactory
from rlsys.envs.observations import numbers
from rlsys.envs.range_probe import RangeProbe
from rlsys.envs.spaces import array_space, is_text, leaves
from rlsys.job.secrets import scrubbed

#: Called before each call of the environment, with 1 for a step and 0 for any other.
BeforeCall = Callable[[int], None]
# Each copy's first episode is cut here, so that even in a short trial each resets beside the other.
_FIRST_LENGTHS = 8, 4
#: The size of a native vector in its trial, and the time from which making it anew is avoided.
MEMBERS, _SLOW_TO_MAKE_S = 3, 0.005
_NORMALISERS = (
    *(wrappers.NormalizeObservation, wrappers.NormalizeReward),
    *(wrappers.vector.NormalizeObservation, wrappers.vector.NormalizeReward),
)

UNSEEDED = (
    "the environment has randomness that reset(seed) doesn't fix, or its copies share state that "
    "outlives them: two new copies played one seed differently"
)
CARRIED_STATE = (
    "the environment keeps state from one episode to the next: a used copy played a seed "
    "differently from a new one"
)


class EnvFindings(NamedTuple):
    #: Why a process can hold only one copy, if that is so.
    exclusive: str | None = None
    #: Why its episodes do not follow from their seeds and actions, if they don't.
    impure: str | None = None
    #: Whether the trial was about to repeat with two copies what had gone well with one.
    paired: bool = False
    #: What stopped the trial, if nothing could be concluded from that.
    unfinished: str | None = None
    #: A checksum of each step that the first copy played.
    trace: tuple[int, ...] = ()
    #: Which value of the observations left its declared bounds, if one did.
    outside: str | None = None
    #: The seconds that a step of the first copy took, with its share of the resets.
    step_s: float = inf
    #: Whether an episode ended by itself.
    ended: bool = False
    #: Whether a native vector is slow to make, and as good as new after a seeded reset.
    reuse: bool = False
    agents: int = 1


def examine(env_factory: EnvFactory, before_call: BeforeCall, steps: int) -> Iterator[EnvFindings]:
    """Yield what is known after each stage. Each copy plays the same number of steps."""
    if env_factory.native_vector:
        yield from _examine_vector(env_factory, before_call, steps)
        return
    new_copy = partial(_Copy, env_factory, before_call)
    with new_copy() as copy:
        _refuse_running_statistics(env_factory.id, copy.env.copies[0])
        started = perf_counter()
        first, outside = copy.first(steps)
        step_s = (perf_counter() - started) / steps
        trace = tuple(map(zlib.crc32, first))
        findings = EnvFindings(trace=trace, outside=outside, step_s=step_s, ended=copy.ended)
        findings = findings._replace(agents=copy.env.agents)

        def agreement(trace: list[bytes]) -> int:
            return next((t for t, step in enumerate(trace) if step != first[t]), steps)

        yield findings._replace(paired=not env_factory.exclusive)
        try:
            before_call(0)
            copy.env.prepare(2 * copy.env.agents, copy.env.horizon, False)
        except Exception as error:
            cause = scrubbed(str(error), env_factory.arguments)
            findings = findings._replace(exclusive=f"a second one fails to open ({cause})")
            yield findings
        beside = not (findings.exclusive or env_factory.exclusive)
        same = copy.play(steps, beside) == first
        yield findings
        if same:
            return
    try:
        fresh = new_copy()
    except InputError as error:
        raise InputError(
            f"{env_factory.id} cannot be opened again after close(). Have close() release the "
            f"simulator. {error}"
        ) from None
    with fresh:
        alone = agreement(fresh.play(steps, False))
    findings = findings._replace(impure=UNSEEDED if alone < steps else CARRIED_STATE)
    yield findings
    with new_copy() as copy:
        if beside and agreement(copy.play(steps, True)) < alone:
            pure = alone == steps and copy.play(steps, False) == first
            impure = None if pure else findings.impure
            yield findings._replace(exclusive="its copies disturb each other", impure=impure)


def _examine_vector(
    env_factory: EnvFactory, before_call: BeforeCall, steps: int
) -> Iterator[EnvFindings]:
    """A vector's members may depend on each other, so only whole vectors are compared."""
    new_vector = partial(_Vector, replace(env_factory, reuse=True), before_call)
    with new_vector() as vector:
        _refuse_running_statistics(env_factory.id, vector.env.vector)
        started = perf_counter()
        first, outside = vector.first(steps)
        step_s = (perf_counter() - started - vector.start_s) / steps / MEMBERS
        trace, making_s = tuple(map(zlib.crc32, first)), vector.start_s
        findings = EnvFindings(trace=trace, outside=outside, step_s=step_s, ended=vector.ended)
        yield findings
        forgets = vector.play(steps, False) == first
        reuse = forgets and making_s - vector.start_s > _SLOW_TO_MAKE_S
    with new_vector() as vector, new_vector() as other:
        pairs = list(islice(zip(vector.steps(0, 1), other.steps(1, 1), strict=False), steps))
    if [ours for ours, _ in pairs] != first:
        with new_vector() as vector:
            if vector.play(steps, False) == first:
                raise InputError(
                    f"Two vectors of {env_factory.id} in one process disturb each other. Keep each "
                    "one's state on the vector itself, or remove env.native_vector."
                )
        yield findings._replace(impure=UNSEEDED)
    elif not forgets and all(ours == theirs for ours, theirs in pairs):
        raise InputError(
            f"The vector {env_factory.id} ignores reset(seed=...), so every shard would play the "
            "same episodes. Seed it there, or have its function take `seed`."
        )
    else:
        yield findings._replace(reuse=reuse)


def probe_ranges(env_factory: EnvFactory, before_call: BeforeCall) -> Iterator[dict[int, float]]:
    """Yield how far from rest each wide value of the action is of use, as far as is known."""
    with _Copy(env_factory, before_call) as copy:
        found = {}
        for index, distance in RangeProbe(copy.env, before_call).useful_distances():
            found[index] = distance
            yield found


class _Copy(contextlib.AbstractContextManager):
    """A new copy of the environment, which always plays the same seeds and actions."""

    def __init__(self, env_factory: EnvFactory, before_call: BeforeCall) -> None:
        env = env_factory.build(plain=True)
        self.env: Any = env
        self._before_call, self.ended = before_call, False
        env.isolate(set(global_generators()))

    def __exit__(self, *_: object) -> None:
        self.env.close()

    def first(self, steps: int) -> tuple[list[bytes], str | None]:
        """Return the trace and any value outside its bounds, with an eye on the interface."""
        self.env.observations.strict, trace = True, []
        least: Any = inf
        most: Any = -inf
        try:
            for step in islice(self.steps(0, 1), steps):
                trace.append(step)
                for values in numbers(self._seen):
                    least, most = np.fmin(least, values), np.fmax(most, values)
        except (TypeError, ValueError) as error:
            # Wrappers trip over an old interface before the adapter can see it.
            if "expected 5, got 4" in str(error):
                raise InputError(f"The environment's {OLD_INTERFACE}") from None
            if not trace and any(word in str(error) for word in ("unpack", "'seed'", "'options'")):
                raise InputError(f"The environment's {RESET_INTERFACE}") from None
            raise
        self.env.observations.strict = False
        return trace, _outside(self.env.observation_space, np.ravel(least), np.ravel(most))

    def play(self, steps: int, beside: bool) -> list[bytes]:
        """Return the first copy's trace, if need be with a second copy stepping in between."""
        rows = [self.steps(row, 1 + beside) for row in range(1 + beside)]
        return [ours for ours, *_ in islice(zip(*rows, strict=False), steps)]

    def steps(self, row: int, count: int) -> Iterator[bytes]:
        env, agents = self.env, self.env.agents
        live = row * agents + np.arange(agents)
        if row == 0:
            self._before_call(0)
            env.prepare(count * agents, env.horizon, False)
        rng, size = np.random.default_rng(row), (agents, len(env.actions.low))
        for episode in range(row, 2**20, 2):
            self._before_call(0)
            seed = Scenario(0, Purpose.PROBE, 2**20 + episode).reset_seed
            self._seen = env.restart(live, [seed] * agents)
            yield self._seen.tobytes()
            for _ in range(min(env.horizon, _FIRST_LENGTHS[row]) if episode < 2 else env.horizon):
                actions, _ = env.actions.uniform(rng.random(size), env.masks(live))
                self._before_call(1)
                seen, reward, ended, info = env.step(actions, live)
                self._seen = seen
                yield b"".join(part.tobytes() for part in (seen, reward, ended, info["truncated"]))
                if (ended | info["truncated"]).all():
                    self.ended = True
                    break


class _Vector(_Copy):
    """A new native vector, whose members go on from one episode to the next."""

    #: The time that its latest start took, with the first step, which JAX has to compile.
    start_s = 0.0

    def steps(self, row: int, count: int) -> Iterator[bytes]:
        """Args: `row` chooses the seeds."""
        env, live, started = self.env, np.arange(MEMBERS), perf_counter()
        scenarios = Shard(0, Purpose.PROBE, 2**20 + row * MEMBERS, MEMBERS).scenarios()
        self._before_call(0)
        self._seen = env.reset([scenario.reset_seed for scenario in scenarios], env.horizon)
        yield self._seen.tobytes()
        rng, size = np.random.default_rng(0), (MEMBERS, len(env.actions.low))
        for t in range(2**62):
            actions, _ = env.actions.uniform(rng.random(size), env.masks(live))
            self._before_call(MEMBERS)
            self._seen, reward, ended, info = env.step(actions, live)
            self.start_s = self.start_s if t else perf_counter() - started
            self.ended |= bool((ended | info["truncated"]).any())
            parts = self._seen, env.seen, reward, ended, info["truncated"]
            yield b"".join(part.tobytes() for part in parts)


def _outside(space: gymnasium.Space, least: np.ndarray, most: np.ndarray) -> str | None:
    """Name the first value whose extremes lie outside its bounds by more than a rounding error."""
    for path, part in leaves(space).items():
        if is_text(part):
            continue
        box = array_space(part)
        low, high = np.ravel(box.low).astype(float), np.ravel(box.high).astype(float)
        (lowest, least), (highest, most) = (np.split(each, [len(low)]) for each in (least, most))
        below = (lowest < low) & ~np.isclose(lowest, low, atol=1e-6)
        above = (highest > high) & ~np.isclose(highest, high, atol=1e-6)
        for at in np.flatnonzero(below | above):
            keys = [*path, *map(int, np.unravel_index(at, box.shape or 1))]
            return (
                f"observation{''.join(f'[{key!r}]' for key in keys)} is declared from {low[at]:g} "
                f"to {high[at]:g}, but was {lowest[at] if below[at] else highest[at]:g}"
            )
    return None


def _refuse_running_statistics(name: str, env: Any) -> None:
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        if isinstance(env, _NORMALISERS) and env.update_running_mean:
            raise InputError(
                f"{name} is wrapped in {type(env).__name__}, whose statistics would differ on each "
                "worker and be missing from the stored policy. Remove it: policy.normalize, which "
                "is on by default, standardises observations, and rewards may have any scale."
            )
        env = env.env
