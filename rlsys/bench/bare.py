"""The simulator by itself: the ceiling that no rollout system can pass."""

from collections.abc import Callable
from itertools import cycle
from time import perf_counter
from typing import Any

import numpy as np

from rlsys.rollout.matches import Match
from rlsys.rollout.play import roll_out

#: Steps for a moment, and returns the agent steps taken and the seconds that count.
Stepper = Callable[[], tuple[int, float]]
_RECORDED_EPISODES = 8


def bare_speed(match: Match, seconds: float) -> float:
    """Return the steps per second of a job's simulator in this process."""
    step = _stepper(match)
    steps, counted, end = 0, 0.0, perf_counter() + seconds
    while not steps or perf_counter() < end:
        taken, spent = step()
        steps, counted = steps + taken, counted + spent
    return steps / counted


def _stepper(match: Match) -> Stepper:
    recipe = match.recipe
    if recipe.id == "rlsys/Helicopter-v0":
        from rlsys.envs.helicopter.simulator import bare_stepper as helicopters

        return _timed(helicopters(match.rollout.shard_size))
    if recipe.id == "rlsys/Montezuma-v0":
        from rlsys.envs.montezuma.bare import bare_stepper as emulator

        return _timed(emulator(str(recipe.options.get("observation", "ram"))))
    return _replayed(match)


def _timed(step: Callable[[], int]) -> Stepper:
    def timed() -> tuple[int, float]:
        started = perf_counter()
        return step(), perf_counter() - started

    return timed


def _replayed(match: Match) -> Stepper:
    """Repeat the policy's own episodes, since the cost of contacts depends on how it moves.

    A MuJoCo task is stepped by `mj_step` alone, and any other by its `step`. Resets don't count.
    """
    batch, controller = match.build()
    scenarios = [s for shard in match.shards(0, _RECORDED_EPISODES) for s in shard.scenarios()]
    rollout = roll_out(batch, controller, scenarios, match.horizon or batch.horizon)
    batch.close()
    padded = rollout.padded(rollout.decision.actions)
    episodes = cycle(enumerate(zip(scenarios, rollout.lengths, strict=True)))
    plain: Any = match.recipe.build(plain=True)
    env = plain.copies[0]
    advance = env.step
    if hasattr(env, "data") and hasattr(env, "frame_skip"):
        import mujoco

        model, data, controls, substeps = env.model, env.data, env.data.ctrl, env.frame_skip

        def advance(action: np.ndarray) -> None:
            controls[:] = action
            mujoco.mj_step(model, data, substeps)

    def episode() -> tuple[int, float]:
        row, (scenario, length) = next(episodes)
        env.reset(seed=scenario.reset_seed)
        actions = padded[:length, row]
        moves = actions.tolist() if actions.ndim == 1 else list(actions)
        started = perf_counter()
        for move in moves:
            advance(move)
        return len(moves), perf_counter() - started

    return episode
