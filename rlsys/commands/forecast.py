"""What a job will cost, from a test run of one short shard in this process."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from math import ceil
from time import perf_counter
from typing import Any, NamedTuple

import psutil

from rlsys.commands.launch import running
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.batch import LAST_RESORT
from rlsys.job.load import with_overrides
from rlsys.job.schema import EvaluationConfig
from rlsys.sampling.rollout import roll_out
from rlsys.training.preparation import Preparation
from rlsys.training.setup import Setup
from rlsys.training.trainer import Trainer, first_checkpoint
from rlsys.training.worker import TrainingWorker

_TEST_RUN_S = 0.2
# A step is held as it was played, as it is packed, and as the network's input.
_COPIES = 3


class Speed(NamedTuple):
    #: The simulator's seconds for each step and for each reset.
    step_s: float
    reset_s: float
    #: The steps of an episode, as far as a test run can tell.
    length: float
    step_bytes: float
    #: How many steps of a shard a test run can afford.
    steps: int
    #: The longest episode that is to be expected.
    longest: int
    masks: bool

    @property
    def with_resets_s(self) -> float:
        return self.step_s + self.reset_s / self.length


def measure_speed(prepared: Preparation) -> Speed:
    """Play the first policy for longer and longer, until that has taken a moment."""
    job, clock = prepared.job, {"last": 0.0, "resets": 0.0}

    def watch(step: int, _: object) -> None:
        before, clock["last"] = clock["last"], perf_counter()
        clock["resets"] += 0 if step else clock["last"] - before

    with closing(prepared.setup.build()) as algorithm:
        algorithm.policy.load(prepared.parameters)
        limit, steps = job.rollout.horizon or algorithm.sampler.env.horizon, 2
        scenarios = Shard(job.seed, Purpose.PROBE, 0, min(job.rollout.shard_size, 64)).scenarios()
        algorithm.sampler.env.prepare(len(scenarios) * algorithm.sampler.env.agents, limit, False)
        while True:
            steps = min(limit, steps)
            clock.update(last=(started := perf_counter()), resets=0)
            played = roll_out(
                algorithm.sampler.env, algorithm.policy, scenarios, steps, watch=watch
            )
            taken = perf_counter() - started - clock["resets"]
            if steps == limit or played.lengths.max() < steps or taken > _TEST_RUN_S:
                break
            steps *= min(64, ceil(1.5 * _TEST_RUN_S / taken))
    arrays = played.observations, played.rewards, *played.decision
    count, size = len(played.rewards), sum(a.nbytes for a in arrays if a is not None)
    # Without a limit of its own, an environment is taken to end its episodes as it did here.
    ended = limit == LAST_RESORT and played.lengths.max() < steps
    longest = int(played.lengths.max()) if ended else limit
    masks = played.action_masks is not None
    # The time of the resets includes a little that is not the simulator's.
    resetting = min(clock["resets"], 0.99 * played.seconds["simulator"])
    times = (played.seconds["simulator"] - resetting) / count, resetting / len(played.lengths)
    finished = int((played.terminated | (played.lengths < steps)).sum())
    length = min(limit, count / finished) if finished else limit
    return Speed(*times, length, size / count, steps, longest, masks)


def native_vector_gain(prepared: Preparation, found: Speed) -> float:
    """Return how many times as fast `env.native_vector` makes the simulator. 0 if it cannot."""
    env_factory = prepared.setup.task.env_factory
    if env_factory.native_vector or not env_factory.has_vector_form:
        return 0.0
    try:
        job = with_overrides(prepared.job, {"env.native_vector": True})
        with closing(Preparation(job)) as native:
            native.start_from()
            if native.findings.impure or native.findings.unfinished:
                return 0.0
            return found.with_resets_s / measure_speed(native).with_resets_s
    except Exception:  # Its vector's faults are none of this job's.
        return 0.0


def forecast(prepared: Preparation, found: Speed, workers: int) -> dict[str, Any]:
    job, rollout, shards = prepared.job, prepared.job.rollout, prepared.algorithm.shards(0)
    size = min(rollout.shard_size, 64)
    small = {"episodes": min(rollout.episodes, size), "lanes": min(rollout.lanes, size), "lag": 0}
    small["segment"] = min(rollout.segment, found.steps)
    if not (lanes := prepared.algorithm.uses_lanes and prepared.algorithm.learns):
        small["horizon"] = found.steps
    task = replace(prepared.setup.task, rollout=rollout.model_copy(update=small))
    setup, buffer = replace(prepared.setup, task=task), prepared.buffer
    if buffer:  # Its updates must not wait for a warm-up.
        setup = replace(setup, config=setup.config.model_copy(update={"learning_starts": 0}))
    playing, learning, resets = _per_step(setup, prepared)
    # A test run's episodes are cut short, or have not ended yet.
    playing = max(playing - resets * found.reset_s, found.step_s) + found.reset_s / found.length
    if workers > len(shards):  # Workers divide a shard's simulators, and each repeats the rest.
        simulating = min(found.with_resets_s, playing)
        pieces = min(workers, prepared.most_workers)
        playing = simulating / pieces + (playing - simulating) / len(shards)
    else:
        playing *= ceil(len(shards) / max(workers, 1)) / len(shards)
    overlaps = rollout.lag and workers
    seconds = job.steps * (max(playing, learning) if overlaps else playing + learning)
    if lanes:
        held = rollout.segment * (rollout.lanes + max(workers, 1) * shards[0].rows)
    else:
        held = max(workers, 1) * min(rollout.shard_size, rollout.episodes) * found.longest
    # With workers, there are also the driver and the learner.
    processes = psutil.Process().memory_info().rss * (workers + 2 if workers else 1)
    processes += buffer.memory_bytes if buffer else 0
    return {
        "seconds": seconds,
        "limit": "learner" if learning > playing else "workers",
        "memory_bytes": round(processes + _COPIES * held * found.step_bytes),
        "available_bytes": psutil.virtual_memory().available,
    }


def _per_step(setup: Setup, prepared: Preparation) -> tuple[float, float, float]:
    """Return the workers' seconds, the learner's and the resets, once all has been loaded."""
    with running(partial(TrainingWorker, setup), [prepared.job]) as pool:
        iterations = Trainer(setup, pool, EvaluationConfig()).run(
            first_checkpoint(setup, prepared.parameters), 2**62
        )
        first, second = next(iterations), next(iterations)
    steps, learning = second.state.steps - first.state.steps, second.timing.get("learner", 0)
    resets = second.state.episodes - first.state.episodes
    return (second.timing["wall"] - learning) / steps, learning / steps, resets / steps
