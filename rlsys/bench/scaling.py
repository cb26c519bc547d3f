"""Strong and weak scaling over worker counts, with what each kind of process spends."""

import logging
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from time import perf_counter, process_time, sleep
from typing import Any

from rlsys.bench.cost_model import Point, fit_learners, fit_model, project
from rlsys.bench.speed import hardware
from rlsys.bench.subject import PHASES, Subject
from rlsys.commands.launch import session
from rlsys.core.threads import single_threaded
from rlsys.execution.collective import learner_group
from rlsys.execution.config import PoolConfig
from rlsys.execution.opening import open_pool
from rlsys.execution.pool import Pool, Reply, Work
from rlsys.job.load import load_job, with_overrides
from rlsys.job.schema import EvaluationConfig, Job
from rlsys.store.results import stamped
from rlsys.training.messages import Item, MethodCall
from rlsys.training.preparation import Preparation
from rlsys.training.setup import Setup
from rlsys.training.trainer import Trainer
from rlsys.training.worker import TrainingWorker

logger = logging.getLogger("rlsys")

#: The shipped job is measured with its twin for PPO, on the same processes.
_SLEEPERS = ("bench-sleep", "bench-sleep-ppo")
_ITERATIONS = 3
#: Learner processes are measured in powers of two, up to one for so many workers.
_WORKERS_A_LEARNER = 8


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
    spread: dict[str, list[Point]] = {}
    most = workers // _WORKERS_A_LEARNER
    processes = [2**k for k in range(most.bit_length())] if most > 1 else []
    parallel = [each for each, job in jobs.items() if processes and job.algorithm.name == "ppo"]
    with session(workers, address, [*jobs.values()]):
        for count in _counts(workers):
            sizes = {"weak": count} | ({"strong": workers} if count < workers <= 4 * count else {})
            subjects = {
                (each, kind): Subject(_sized(job, shards), count, bool(address))
                for each, job in jobs.items()
                for kind, shards in sizes.items()
            }
            factory = partial(_Changing, subjects[name, "weak"].setup)
            learners = processes[-1] if parallel and count == workers else 1
            runtime = jobs[name].runtime.model_copy(update={"learner_processes": learners})
            with open_pool(
                PoolConfig(factory, count, runtime, bool(address), learner=True)
            ) as pool:
                pool.wait_for_workers(count)
                pool.learn_together("become", subjects[name, "weak"].setup, [], "the benchmark", [])
                pool.learner_processes = 1
                for (each, kind), subject in subjects.items():
                    found = _measure(pool, subject, seconds, _ITERATIONS if kind == "weak" else 1)
                    where = {"scaling": kind, "workers": count, "shards": sizes[kind]}
                    points[each].append(where | found)
                    took = f"{found['iteration_s']:.3f} s an iteration"
                    logger.info(f"{each}, {kind} scaling, {count} workers: {took}.")
                for each in parallel if count == workers else ():
                    shard_s = points[each][0]["shard_s"]
                    spread[each] = [*_sleeping(pool, jobs[each], processes, shard_s, bool(address))]
    machine = hardware(workers)
    cores = None if address else machine["cores"]
    first, *more = (
        _modelled(each, job, points[each], spread.get(each, []), cores)
        for each, job in jobs.items()
    )
    return stamped("scaling", {**machine, **first, "more": more})


class _Changing(TrainingWorker):
    """Takes on one job after another, since starting processes takes most of the time."""

    _sleep_s, _bytes = 0.0, (0, 0)

    def become(self, setup: Setup, _: object = None) -> None:
        self.close()
        super().__init__(setup)
        self._sleep_s, self._bytes = 0.0, (0, 0)

    def sleep_for_each_shard(self, seconds: float) -> None:
        self._sleep_s = seconds

    def learn(self, call: MethodCall, *inputs: Any) -> Any:
        if self._sleep_s:
            sleep(self._sleep_s * len(inputs[0]))
        return super().learn(call, *inputs)

    def call(self, call: MethodCall, item: Item) -> Reply:
        reply = super().call(call, item)
        if not any(self._bytes):
            self._bytes = len(pickle.dumps((call, item))), len(pickle.dumps(reply))
        return reply

    def shard_bytes(self, *_: object) -> tuple[int, int]:
        """Return the sizes of a call and of its result."""
        return self._bytes

    def exchanged(self, _: None) -> dict[str, int]:
        group = learner_group()
        return {"exchanges": group.exchanges, "exchanged_bytes": group.sent_bytes}


def _counts(workers: int) -> list[int]:
    """The powers of four, and the last of two, where the cost of a worker shows best."""
    powers = range(workers.bit_length())
    return sorted({workers, *(2**k for k in powers if k % 2 == 0 or 2 ** (k + 1) >= workers)})


def _settled(name: str, overrides: Mapping[str, Any]) -> Job:
    with closing(Preparation(load_job(name, overrides))) as prepared:
        return prepared.job


def _sized(job: Job, shards: int) -> Job:
    with closing(Preparation(job)) as prepared:
        key = "rollout.lanes" if prepared.algorithm.uses_lanes else "rollout.episodes"
    return with_overrides(job, {key: shards * job.rollout.shard_size})


def _sleeping(
    pool: Pool, job: Job, processes: list[int], shard_s: float, on_cluster: bool
) -> Iterator[Point]:
    """Measure learner processes that also sleep for each shard, as a large network would compute.

    With its sleep, one process takes twice as long as the workers.
    """
    workers = pool.size
    for count in processes:  # Each count comes once, since its group can connect only once.
        pool.learner_processes = count
        for shards in (workers, 2 * workers):
            sized = with_overrides(_sized(job, shards), {"algorithm.learners": count})
            sleep_s = 2 * shard_s / workers
            found = _measure(pool, Subject(sized, workers, on_cluster), 0, _ITERATIONS, sleep_s)
            took = f"{found['iteration_s']:.3f} s an iteration"
            logger.info(f"{shards} shards on {count} sleeping learner processes: {took}.")
            where = {"workers": workers, "shards": shards, "learner_processes": count}
            yield {**where, "sleep_s": sleep_s, **found}


def _measure(
    pool: Pool, subject: Subject, seconds: float, iterations: int, sleep_s: float = 0.0
) -> Point:
    """Return the means of an iteration over at least `seconds`, after warming up."""
    setup, label = subject.setup, "the benchmark"
    pool.map(Work("become", setup, range(pool.size), label, sticky=True))
    pool.learn_together("become", setup, [], label, [])
    pool.learn_together("sleep_for_each_shard", sleep_s, [], label, [])
    with single_threaded():
        trainer = Trainer(setup, pool, EvaluationConfig())
        loop = trainer.run(subject.state, 2**62)
        # With a lag, the second iteration is partly played during the first one's update.
        for _ in range(1 + subject.job.rollout.lag):
            first = last = next(loop).state
        sent = pool.learn_together("exchanged", None, [], label, [])
        before, started = {**pool.cpu_s, "driver": process_time()}, perf_counter()
        timing: Counter[str] = Counter()
        while perf_counter() - started < seconds or last.iteration - first.iteration < iterations:
            iteration = next(loop)
            last = iteration.state
            timing.update({phase: iteration.timing.get(phase, 0) for phase in PHASES})
        elapsed, after = perf_counter() - started, {**pool.cpu_s, "driver": process_time()}
        trainer.on.drop_ahead()
    exchanged = pool.learn_together("exchanged", None, [], label, [])
    call_bytes, result_bytes = max(pool.map(Work("shard_bytes", None, range(pool.size), label)))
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
        **{name: (total - sent[name]) / count for name, total in exchanged.items()},
        "call_bytes": call_bytes,
        "result_bytes": result_bytes,
    }


def _modelled(
    name: str, job: Job, points: list[Point], spread: list[Point], cores: int | None
) -> dict[str, Any]:
    largest = points[-1]
    points.sort(key=lambda point: point["scaling"] != "weak")
    for point in points:
        point["efficiency"] = point["steps_per_s"] / point["workers"] / points[0]["steps_per_s"]
    model = fit_model(points, bool(job.rollout.lag), cores)
    if spread:
        model["learners"] = fit_learners(model, spread, cores)
    points.append({**largest, "scaling": "strong"})
    return {"job": name, "points": points, "model": model, **project(model)}
