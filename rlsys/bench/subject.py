"""A job under measurement. Its training goes on from one measurement to the next."""

import tempfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from time import perf_counter, process_time
from typing import Any

import psutil

from rlsys.bench.bare import bare_speed
from rlsys.commands.collect import shards_per_part
from rlsys.core.platform import peak_bytes
from rlsys.core.scenarios import Purpose, split
from rlsys.core.threads import single_threaded
from rlsys.execution.crew import Crew
from rlsys.execution.loop import Loop, first_checkpoint
from rlsys.execution.trainer import Trainer
from rlsys.job.schema import MAX_EPISODES, EvaluationConfig, Job
from rlsys.rollout.matches import Match, Turn
from rlsys.rollout.players import Learned
from rlsys.rollout.pool import Pool, Work
from rlsys.runtime.collector import Collector, Part
from rlsys.runtime.launch import open_pool
from rlsys.runtime.matches import as_trained
from rlsys.runtime.preparation import Preparation
from rlsys.store.folder import Folder
from rlsys.store.info_columns import Layout

PHASES = ("simulator", "policy", "gradient", "language", "learner", "transfer")


class Subject:
    def __init__(self, job: Job, workers: int, on_cluster: bool) -> None:
        with closing(Preparation(job)) as prepared:
            prepared.start_from()
            self.setup, _ = prepared.resolve(use_ray=False)
        self.job, self._language = prepared.job, prepared.language
        self.workers = workers
        self.on_cluster = on_cluster
        self.state = first_checkpoint(self.setup, prepared.parameters)
        self.returns: list[float] = []
        self.seconds: Counter[str] = Counter()
        self.worker_bytes = 0
        #: Of the last measurement of training.
        self.iteration_s = self.driver_cpu_s = 0.0

    def train(self, seconds: float, iterations: int = 2) -> float:
        """Return the steps per second over at least so long, after warming up."""
        with self._pool(partial(Trainer, self.setup)) as pool:
            return self._train(pool, seconds, iterations)

    def train_and_bare(self, seconds: float) -> tuple[float, float]:
        """Return the speed of training, and of the bare simulator just before and after it.

        The same processes do both, so that a machine whose speed drifts favours neither.
        """
        with self._pool(partial(_BareOrTraining, self.setup)) as pool:

            def bare() -> float:
                request = self._match(), seconds / 2
                return sum(pool.map(Work("bare", request, range(pool.size), "the benchmark")))

            before, training, after = bare(), self._train(pool, seconds, 2), bare()
        return training, (before + after) / 2

    def _train(self, pool: Pool, seconds: float, iterations: int) -> float:
        with single_threaded():
            driver = Loop(self.setup, pool, EvaluationConfig())
            loop = driver.run(self.state, 2**62)
            # With a lag, the second iteration is partly played while the learner starts.
            for _ in range(1 + 2 * self.job.rollout.lag):
                warm = next(loop)
                self.returns.append(warm.metrics["return"])
            first, started, cpu_before = warm.state, perf_counter(), process_time()
            for iteration in loop:
                self.state, elapsed = iteration.state, perf_counter() - started
                self.returns.append(iteration.metrics["return"])
                self.seconds.update({phase: iteration.timing.get(phase, 0) for phase in PHASES})
                if elapsed >= seconds and self.state.iteration - first.iteration >= iterations:
                    break
            driver.on.drop_ahead()
            count = self.state.iteration - first.iteration
            self.iteration_s, self.driver_cpu_s = (
                elapsed / count,
                (process_time() - cpu_before) / count,
            )
            self.seconds.update({"available": elapsed * pool.size})
            self.worker_bytes = max(self.worker_bytes, pool.peak_bytes or peak_bytes())
        return (self.state.steps - first.steps) / elapsed

    def collect(self, seconds: float, *, writing: bool) -> float:
        """Return the steps per second of collection, or of the same play with nothing written."""
        job, size = self.job, self.job.rollout.shard_size
        with self._pool(partial(_ScratchCollector, self._match(), self._language)) as pool:
            shards = split(job.seed, Purpose.COLLECT, 0, 2 * size * pool.size, size)
            sample = min(pool.map(Work("sample", None, shards, "the benchmark")))
            each = max(1, round(seconds / sample.seconds))
            per_part = min(each, shards_per_part(sample, each * pool.size, pool.size))
            episodes = min(MAX_EPISODES, size * per_part * round(each / per_part) * pool.size)
            spans = split(job.seed, Purpose.COLLECT, 0, episodes, size * per_part)
            parts = [Part(index, span) for index, span in enumerate(spans)]
            started = perf_counter()
            method = "write_and_count" if writing else "play_and_count"
            steps = sum(
                pool.map(Work(method, sample.info_keys, parts, "the benchmark", writes=True))
            )
            return steps / (perf_counter() - started)

    def time_split(self) -> dict[str, float]:
        """Return each phase's share of the workers' time in training."""
        shares = {phase: self.seconds[phase] / self.seconds["available"] for phase in PHASES}
        # The learner and the transfers to it cost the workers only as much as they then wait.
        idle = max(0.0, 1 - sum(shares[phase] for phase in PHASES[:4]))
        for phase in PHASES[4:]:
            shares[phase] = min(shares[phase], idle)
            idle -= shares[phase]
        return {**shares, "waiting": idle}

    def memory_mib(self) -> dict[str, float]:
        driver = psutil.Process().memory_info().rss
        return {"worker": self.worker_bytes / 2**20, "driver": driver / 2**20}

    def _match(self) -> Match:
        player = Learned("the policy", self.setup.task.policy, self.state.parameters)
        return as_trained(self.job, player)

    def _pool(self, factory: Any) -> Any:
        return _ready(Crew(factory, self.workers, self.job.runtime, self.on_cluster))


@contextmanager
def _ready(crew: Crew) -> Iterator[Pool]:
    with open_pool(crew) as pool:
        pool.wait_for_workers(crew.workers)
        yield pool


class _BareOrTraining(Trainer):
    def bare(self, request: tuple[Match, float], _: int) -> float:
        return bare_speed(*request)


class _ScratchCollector(Collector):
    """Writes to the worker's own temporary folder, and removes each file at once."""

    def __init__(self, match: Match, language: Any) -> None:
        super().__init__(match, language, Folder(tempfile.gettempdir()), None)

    def write_and_count(self, info_keys: Layout, part: Part) -> Generator[None, None, int]:
        with tempfile.TemporaryDirectory(prefix="rlsys-bench-") as scratch:
            self._folder = Folder(scratch)
            written = yield from self.write(info_keys, part)
        return written.counts["steps"]

    def play_and_count(self, _: Layout, part: Part) -> Generator[None, None, int]:
        steps = 0
        for shard in self._shards(part):
            steps += len(self.play(Turn(detail=True), shard).rewards)
            yield
        return steps
