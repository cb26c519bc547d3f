"""A job under measurement. Its training goes on from one measurement to the next."""

import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import psutil

from rlsys.bench.bare import bare_speed
from rlsys.collection.collector import Collector, Part
from rlsys.collection.driver import shards_per_part
from rlsys.commands.playing import as_trained
from rlsys.commands.stages import StoredStages
from rlsys.commands.train import training
from rlsys.commands.training_run import TrainOptions
from rlsys.core.platform import peak_bytes
from rlsys.core.scenarios import Purpose, split
from rlsys.core.threads import single_threaded
from rlsys.execution.config import PoolConfig
from rlsys.execution.opening import open_pool
from rlsys.execution.pool import Pool, Work
from rlsys.job.schema import MAX_EPISODES, EvaluationConfig, Job
from rlsys.language.feature import reward_of
from rlsys.sampling.evaluator import Evaluation, PlayRequest
from rlsys.sampling.players import Learned
from rlsys.store.checkpoint import Iteration
from rlsys.store.folder import Folder
from rlsys.store.info_columns import Layout
from rlsys.training.preparation import Preparation
from rlsys.training.trainer import Trainer, first_checkpoint
from rlsys.training.worker import TrainingWorker

PHASES = ("simulator", "policy", "gradient", "language", "learner", "transfer")
#: Playing for returns alone, with all that a dataset holds, and with writing that too.
PLAYS = ("evaluate", "play", "collect")


class Subject:
    def __init__(self, job: Job, workers: int, on_cluster: bool) -> None:
        with closing(Preparation(job)) as prepared, TemporaryDirectory() as folder:
            prepared.start_from()
            stages = StoredStages(training, Folder(folder), TrainOptions(), 0)
            self.setup, files = prepared.resolve(0, stages)
        self.job, self._language = prepared.job, reward_of(files)
        self.workers = workers
        self.on_cluster = on_cluster
        self.state = first_checkpoint(self.setup, prepared.parameters)
        self.returns: list[float] = []
        self.seconds: Counter[str] = Counter()
        self.worker_bytes = 0

    @contextmanager
    def training(self, seconds: float) -> Iterator[Callable[[], dict[str, float]]]:
        """Yield a function that measures training, and the bare simulator just before and after.

        The same processes do both, so that a machine whose speed drifts favours neither.
        """

        def turn() -> dict[str, float]:
            before, training = self._bare(pool, seconds / 2), self._train(pool, loop, seconds)
            # This also waits for what is played ahead, which would slow the next contender.
            return {"train": training, "bare": (before + self._bare(pool, seconds / 2)) / 2}

        with self._pool(partial(_BareOrTraining, self.setup)) as pool:
            trainer = Trainer(self.setup, pool, EvaluationConfig())
            loop = trainer.run(self.state, 2**62)
            yield turn

    @contextmanager
    def playing(self, seconds: float) -> Iterator[Callable[[], dict[str, float]]]:
        """Yield a function that measures the bare simulator and each of `PLAYS`."""

        def speed(method: str) -> float:
            started = perf_counter()
            work = Work(method, sample.info_keys, parts, "the benchmark", writes=True)
            return sum(pool.map(work)) / (perf_counter() - started)

        def turn() -> dict[str, float]:
            plays = {name: speed(f"{name}_and_count") for name in PLAYS}
            return {"bare": self._bare(pool, seconds), **plays}

        job, size = self.job, self.job.rollout.shard_size
        with self._pool(partial(_ScratchCollector, self._evaluation(), self._language)) as pool:
            shards = split(job.seed, Purpose.COLLECT, 0, 2 * size * pool.size, size)
            sample = min(pool.map(Work("sample", None, shards, "the benchmark")))
            each = max(1, round(seconds / sample.seconds))
            per_part = min(each, shards_per_part(sample, each * pool.size, pool.size))
            episodes = min(MAX_EPISODES, size * per_part * round(each / per_part) * pool.size)
            spans = split(job.seed, Purpose.COLLECT, 0, episodes, size * per_part)
            parts = [Part(index, span) for index, span in enumerate(spans)]
            yield turn

    def _bare(self, pool: Pool, seconds: float) -> float:
        request = self._evaluation(), seconds
        return sum(pool.map(Work("bare", request, range(pool.size), "the benchmark")))

    def _train(self, pool: Pool, loop: Iterator[Iteration], seconds: float) -> float:
        def advance() -> Iteration:
            self.state = (iteration := next(loop)).state
            if iteration.metrics["return"] is not None:
                self.returns.append(iteration.metrics["return"])
            return iteration

        with single_threaded():
            # With a lag, one iteration was played before the turn and the next only partly in it.
            for _ in range((not self.state.iteration) + 2 * self.job.rollout.lag):
                advance()
            while self.state.steps <= self.job.algorithm.settings.get("learning_starts", 0):
                advance()  # A replay buffer's warm-up has no updates.
            first, started = self.state, perf_counter()
            count, elapsed = 0, 0.0
            while elapsed < seconds or count < 2:
                timing = advance().timing
                count, elapsed = count + 1, perf_counter() - started
                self.seconds.update({phase: timing.get(phase, 0) for phase in PHASES})
            self.seconds.update({"available": elapsed * pool.size})
            self.worker_bytes = max(self.worker_bytes, pool.peak_bytes or peak_bytes())
        return (self.state.steps - first.steps) / elapsed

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

    def _evaluation(self) -> Evaluation:
        player = Learned("the policy", self.setup.task.policy, self.state.parameters)
        return as_trained(self.job, player)

    @contextmanager
    def _pool(self, factory: Any) -> Iterator[Pool]:
        with open_pool(
            PoolConfig(factory, self.workers, self.job.runtime, self.on_cluster)
        ) as pool:
            pool.wait_for_workers(self.workers)
            yield pool


class _Bare:
    def bare(self, request: tuple[Evaluation, float], position: int) -> float:
        return bare_speed(*request, position)


class _BareOrTraining(_Bare, TrainingWorker):
    pass


class _ScratchCollector(_Bare, Collector):
    """Writes to the worker's own temporary folder, and removes each file at once."""

    def __init__(self, evaluation: Evaluation, language: Any) -> None:
        super().__init__(evaluation, language, Folder(tempfile.gettempdir()), None)

    def collect_and_count(self, info_keys: Layout, part: Part) -> Generator[None, None, int]:
        with tempfile.TemporaryDirectory(prefix="rlsys-bench-") as scratch:
            self._folder = Folder(scratch)
            written = yield from self.write(info_keys, part)
        return written.counts["steps"]

    def play_and_count(self, _: Layout, part: Part) -> Generator[None, None, int]:
        steps = 0
        for shard in self._shards(part):
            steps += len(self.play(PlayRequest(detail=True), shard).rewards)
            yield
        return steps

    def evaluate_and_count(self, _: Layout, part: Part) -> Generator[None, None, int]:
        steps = 0
        for shard in self._shards(part):
            steps += int(self.summarise(PlayRequest(), shard).lengths.sum())
            yield
        return steps
