"""Strong and weak scaling over worker counts, with what each kind of process spends."""

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from time import perf_counter, process_time
from typing import Any

from rlsys.bench.cost_model import Point, fit_model, project
from rlsys.bench.speed import hardware
from rlsys.bench.subject import PHASES, Subject
from rlsys.commands.launch import session
from rlsys.core.threads import single_threaded
from rlsys.execution.config import PoolConfig
from rlsys.execution.opening import open_pool
from rlsys.execution.pool import Pool, Work
from rlsys.job.load import load_job, with_overrides
from rlsys.job.schema import EvaluationConfig, Job
from rlsys.store.results import stamped
from rlsys.training.preparation import Preparation
from rlsys.training.setup import Setup
from rlsys.training.trainer import Trainer
from rlsys.training.worker import TrainingWorker

logger = logging.getLogger("rlsys")

#: The shipped job is measured with its twin for PPO, on the same processes.
_SLEEPERS = ("bench-sleep", "bench-sleep-ppo")
_ITERATIONS = 3
#: An algorithm takes the size of its iterations from one of these.
_SIZES = ("rollout.episodes", "rollout.lanes")


def measure_scaling(
    name: str, overrides: Mapping[str, Any], *, seconds: float, workers: int, address: str | None
) -> dict[str, Any]:
    """Weak scaling gives each worker one shard an iteration. Strong scaling keeps the shards of
    the largest count, and starts from a quarter of it, since fewer workers only wait longer.
    """
    jobs = {
        each: _settled(each, overrides) for each in (_SLEEPERS if name == _SLEEPERS[0] else [name])
    }
    points: dict[str, list[Point]] = {each: [] for each in jobs}
    with session(workers, address, [*jobs.values()]):
        for count in _counts(workers):
            sizes = {"weak": count} | ({"strong": workers} if count < workers <= 4 * count else {})
            subjects = {
                (each, kind): Subject(_sized(job, shards), count, bool(address))
                for each, job in jobs.items()
                for kind, shards in sizes.items()
            }
            factory = partial(_Changing, subjects[name, "weak"].setup)
            config = PoolConfig(factory, count, jobs[name].runtime, bool(address), learner=True)
            with open_pool(config) as pool:
                pool.wait_for_workers(count)
                for (each, kind), subject in subjects.items():
                    found = _measure(pool, subject, seconds, _ITERATIONS if kind == "weak" else 1)
                    where = {"scaling": kind, "workers": count, "shards": sizes[kind]}
                    points[each].append(where | found)
                    took = f"{found['iteration_s']:.3f} s an iteration"
                    logger.info(f"{each}, {kind} scaling, {count} workers: {took}.")
    machine = hardware(workers)
    cores = None if address else machine["cores"]
    first, *more = (_modelled(each, job, points[each], cores) for each, job in jobs.items())
    return stamped("scaling", {**machine, **first, "more": more})


class _Changing(TrainingWorker):
    """Takes on one job after another, since starting processes takes most of the time."""

    def become(self, setup: Setup, _: object = None) -> None:
        self.close()
        super().__init__(setup)


def _counts(workers: int) -> list[int]:
    """The powers of four, and the last of two, where the cost of a worker shows best."""
    powers = range(workers.bit_length())
    return sorted({workers, *(2**k for k in powers if k % 2 == 0 or 2 ** (k + 1) >= workers)})


def _settled(name: str, overrides: Mapping[str, Any]) -> Job:
    with closing(Preparation(load_job(name, overrides))) as prepared:
        return prepared.job


def _sized(job: Job, shards: int) -> Job:
    return with_overrides(job, dict.fromkeys(_SIZES, shards * job.rollout.shard_size))


def _measure(pool: Pool, subject: Subject, seconds: float, iterations: int) -> Point:
    """Return the means of an iteration over at least `seconds`, after warming up."""
    setup, label = subject.setup, "the benchmark"
    pool.map(Work("become", setup, range(pool.size), label, sticky=True))
    pool.learn("become", setup, [], label)
    with single_threaded():
        trainer = Trainer(setup, pool, EvaluationConfig())
        loop = trainer.run(subject.state, 2**62)
        # With a lag, the second iteration is partly played during the first one's update.
        for _ in range(1 + subject.job.rollout.lag):
            first = last = next(loop).state
        before, started = {**pool.cpu_s, "driver": process_time()}, perf_counter()
        timing: Counter[str] = Counter()
        while perf_counter() - started < seconds or last.iteration - first.iteration < iterations:
            iteration = next(loop)
            last = iteration.state
            timing.update({phase: iteration.timing.get(phase, 0) for phase in PHASES})
        elapsed, after = perf_counter() - started, {**pool.cpu_s, "driver": process_time()}
        trainer.on.drop_ahead()
    count, shards = last.iteration - first.iteration, len(setup.build().shards(0))
    return {
        "steps_per_s": (last.steps - first.steps) / elapsed,
        "iteration_s": elapsed / count,
        "shard_s": sum(timing[phase] for phase in PHASES[:4]) / count / shards,
        "learner_s": sum(timing[phase] for phase in PHASES[4:]) / count,
        **{
            f"{who}_cpu_s": (after.get(who, 0) - before.get(who, 0)) / count
            for who in ("driver", "blocks", "workers", "learner")
        },
    }


def _modelled(name: str, job: Job, points: list[Point], cores: int | None) -> dict[str, Any]:
    largest = points[-1]
    points.sort(key=lambda point: point["scaling"] != "weak")
    for point in points:
        point["efficiency"] = point["steps_per_s"] / point["workers"] / points[0]["steps_per_s"]
    model = fit_model(points, bool(job.rollout.lag), cores)
    points.append({**largest, "scaling": "strong"})
    return {"job": name, "points": points, "model": model, **project(model)}
