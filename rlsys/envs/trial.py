"""What an environment is put through, to see whether seeds and actions decide its episodes.

Gymnasium's `check_env` is not used: it asks for more than rlsys needs, and looks at one copy for a
few steps.
"""

import contextlib
import zlib
from collections.abc import Iterator
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from rlsys.core.chance import global_generators
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.envs.adapter import OLD_INTERFACE, RESET_INTERFACE, GymnasiumBatch
from rlsys.envs.recipe import EnvRecipe
from rlsys.job.secrets import scrubbed

# A trial plays so many steps, or for so long but at least the fewest. The rest repeat it.
_STEPS, _TRIAL_S, _FEWEST_STEPS = 2000, 0.1, 2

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
    #: A checksum of each step that the first copy played.
    trace: tuple[int, ...] = ()
    #: The calls of the environment's `step` in all child processes, `other_order`'s included.
    steps: int = 0


def examine(recipe: EnvRecipe) -> Iterator[Findings]:
    """Yield what is known after each stage."""
    with _Trial(recipe) as trial:
        _refuse_running_statistics(recipe.id, trial.env.copies[0])
        first = trial.first()
        findings = Findings(trace=tuple(map(zlib.crc32, first)))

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
