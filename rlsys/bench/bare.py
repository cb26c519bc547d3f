"""The simulator by itself: the ceiling that no rollout system can pass."""

from collections.abc import Callable
from itertools import cycle
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rlsys.core.scenarios import Purpose, Shard
from rlsys.sampling.evaluator import Evaluation
from rlsys.sampling.rollout import roll_out

#: Steps for a moment, and returns the agent steps taken and the seconds that count.
Stepper = Callable[[], tuple[int, float]]
_RECORDED_EPISODES, _RECORDED_STEPS = 8, 500


def bare_speed(evaluation: Evaluation, seconds: float, position: int) -> float:
    """Return the steps per second of a job's simulator in this process, one of several."""
    step = _stepper(evaluation, seconds, position)
    steps, counted, end = 0, 0.0, perf_counter() + seconds
    while not steps or perf_counter() < end:
        taken, spent = step()
        steps, counted = steps + taken, counted + spent
    return steps / counted


def _stepper(evaluation: Evaluation, seconds: float, position: int) -> Stepper:
    env_factory = evaluation.env_factory
    if env_factory.id == "rlsys/Helicopter-v0":
        from rlsys.envs.helicopter.simulator import bare_stepper as helicopters

        return _timed(helicopters(evaluation.rollout.shard_size))
    if env_factory.id == "rlsys/Montezuma-v0":
        from rlsys.envs.montezuma.bare import bare_stepper as emulator

        return _timed(emulator(str(env_factory.options.get("observation", "ram"))))
    if env_factory.native_vector:
        return _whole_vector(evaluation, seconds / 2, position)
    return _replayed(evaluation, seconds / 2, position * _RECORDED_EPISODES)


def _timed(step: Callable[[], int]) -> Stepper:
    def timed() -> tuple[int, float]:
        started = perf_counter()
        return step(), perf_counter() - started

    return timed


def _whole_vector(evaluation: Evaluation, recording_s: float, position: int) -> Stepper:
    """Repeat the policy's actions on a shard's vector. Only the vector's own `step` counts.

    Each member counts on every step, also on one that only resets it.
    """
    batch: Any
    batch, controller = evaluation.build()
    size = evaluation.rollout.shard_size
    scenarios = Shard(evaluation.seed, Purpose.EVALUATE, position * size, size).scenarios()
    seeds, rows = [scenario.reset_seed for scenario in scenarios], np.arange(size)
    batch.reset(seeds, _RECORDED_STEPS)
    controller.begin(scenarios, _RECORDED_STEPS)
    recorded, end = list[np.ndarray](), perf_counter() + recording_s
    while len(recorded) < _RECORDED_STEPS and not (recorded and perf_counter() > end):
        recorded.append(controller.act(batch.seen, rows, batch.masks(rows)).actions)
        batch.step(recorded[-1], rows)

    def again() -> tuple[int, float]:
        batch.reset(seeds, _RECORDED_STEPS)
        vector, moves = batch.vector, list(map(batch.actions.batched, recorded))
        started = perf_counter()
        for move in moves:
            _, _, terminated, truncated, _ = vector.step(move)
            if batch.mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
                vector.reset(options={"reset_mask": np.asarray(ended)})
        return size * len(moves), perf_counter() - started

    return again


def _replayed(evaluation: Evaluation, recording_s: float, first: int) -> Stepper:
    """Repeat the policy's own episodes, since the cost of contacts depends on how it moves.

    A MuJoCo task is stepped by `mj_step` alone, and any other by its `step`. Resets don't count.
    """
    batch, controller = evaluation.build()
    recorded, end = [], perf_counter() + recording_s
    horizon = min(evaluation.horizon or batch.horizon, _RECORDED_STEPS)
    for scenario in Shard(evaluation.seed, Purpose.EVALUATE, first, _RECORDED_EPISODES).scenarios():
        rollout = roll_out(batch, controller, [scenario], horizon, keep_observations=False)
        actions = rollout.padded(rollout.decision.actions)[: rollout.lengths[0], 0]
        recorded.append((scenario.reset_seed, actions))
        if perf_counter() > end:
            break
    batch.close()
    episodes = cycle(recorded)
    plain: Any = evaluation.env_factory.build(plain=True)
    env = plain.copies[0]
    advance = env.step
    if hasattr(env, "data") and hasattr(env, "frame_skip"):
        import mujoco

        model, data, controls, substeps = env.model, env.data, env.data.ctrl, env.frame_skip

        def advance(action: np.ndarray) -> None:
            controls[:] = action
            mujoco.mj_step(model, data, substeps)

    def episode() -> tuple[int, float]:
        seed, actions = next(episodes)
        env.reset(seed=seed)
        moves = list(plain.actions.moves(actions))
        started = perf_counter()
        for move in moves:
            advance(move)
        return len(moves), perf_counter() - started

    return episode
