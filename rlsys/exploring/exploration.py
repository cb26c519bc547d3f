"""An archive with its environment: opening one, making one, and reading its routes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rlsys.core.cache import cached
from rlsys.core.data import fingerprint
from rlsys.core.errors import InputError
from rlsys.core.files import MIB, read_text
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.core.platform import describe_platform
from rlsys.core.threads import single_threaded
from rlsys.envs.actions import Actions
from rlsys.envs.batch import BatchEnv
from rlsys.envs.events import declared
from rlsys.envs.factory import EnvFactory
from rlsys.execution.config import PoolConfig
from rlsys.execution.opening import open_pool
from rlsys.exploring.archive import BEST, VERSION, WON, Archive
from rlsys.exploring.route import retrace
from rlsys.exploring.stored import STAGE, archive_of
from rlsys.exploring.walker import Walker
from rlsys.exploring.world import ArchiveWorld, WordedRoute, worded_route
from rlsys.job.load import load_job
from rlsys.job.schema import Job
from rlsys.planning.domain import Example
from rlsys.planning.lists import parse_examples
from rlsys.planning.wording import plain
from rlsys.repro.env_check import checked
from rlsys.store.checkpoint import Checkpoint
from rlsys.store.run import Run
from rlsys.training.features import Stages, stage_job
from rlsys.training.preparation import Preparation
from rlsys.training.trainer import Trainer, first_checkpoint
from rlsys.training.worker import TrainingWorker

logger = logging.getLogger("rlsys")

# The steps that are explored in this process, in about the time that workers take to start.
_ALONE_STEPS = 16_000
# Exploring goes on after a find for a share of its steps, and for a least number. That makes the
# route more direct, and may show a way from there to the task's own end.
_OVERTIME, _LEAST_OVERTIME = 0.5, 6000
# Exploring also ends after so many times the steps at which its cells last grew, but no sooner
# than this.
_STAGNANT, _LEAST_STEPS = 4, 50_000
_LOG_EVERY_STEPS = 50_000
_SHIPPED_STEPS = 60_000


@dataclass(frozen=True)
class Exploration:
    archive: Archive
    env_factory: EnvFactory
    #: The folder that holds it, if one does.
    folder: str = ""

    @classmethod
    def open(cls, location: str | Path) -> "Exploration":
        run = Run.open(location)
        if (archive := archive_of(run)) is None:
            raise InputError(f"{run.folder} has no archive. Make one with `rlsys explore`.")
        return cls.of(run, archive)

    @classmethod
    def of(cls, run: Run, archive: Archive) -> "Exploration":
        return cls(archive, checked(EnvFactory.of(run.job.env, run.job.folder)), run.folder.name)

    @contextmanager
    def walker(self, env_factory: EnvFactory | None = None) -> Iterator[Walker]:
        """Open the archive's environment, or another that its routes are to be played in."""
        with closing((env_factory or self.env_factory).build()) as env:
            horizon = max([env.horizon, *(path.length for path in self.archive.deeds.values())])
            yield Walker(
                env, self.archive.seed, horizon, self.archive.bins, self.archive.grid, quick=False
            )

    def replays(self, deed: str) -> bool:
        """Whether a route, played from the start, earns what it did by way of restored states."""
        with self.walker() as walker:
            actions = self.archive.route(deed).astype(Actions(walker.env.action_space).dtype)

            def earned() -> float:
                walker.begin()
                score = 0.0
                for action in actions:
                    reward, ended, *_ = walker.step(action)
                    score += reward
                    if ended:
                        break
                return score

            return (
                with_seeded_globals(0, earned, walker.env.isolate) == self.archive.deeds[deed].score
            )

    def world(self, deeds: Iterable[str] | None = None) -> ArchiveWorld:
        """Return the world of the routes to some deeds, by default all."""
        wanted = [deed for deed in deeds or self.archive.deeds if deed in self.archive.deeds]
        with self.walker() as walker:
            env = walker.env

            def worded(deed: str) -> WordedRoute:
                actions = self.archive.route(deed).astype(Actions(env.action_space).dtype)
                return worded_route(deed, list(retrace(walker, actions)), env.event_names)

            routes = with_seeded_globals(0, lambda: list(map(worded, wanted)), env.isolate)
            examples = deed_examples(env)
        names = [*self.archive.deeds, *env.deed_names, *env.event_deeds, BEST, WON]
        return ArchiveWorld(routes, names, env.event_names, examples)


def deed_examples(env: BatchEnv) -> Sequence[Example]:
    path = declared(env, "deed_examples")
    return parse_examples(read_text(path, "file of examples", MIB), str(path)) if path else ()


def explored(job: Job, steps: int, wanted: set[str], stages: Stages) -> Exploration:
    """Explore a job's environment as `rlsys explore` would, until the `wanted` deeds are done.

    Exploring also ends once it finds no more cells.
    """
    own = stage_job(job, steps=steps, algorithm={"name": "explore"}, rollout={"non_finite": "drop"})
    told = 0

    def done(state: Checkpoint) -> bool:
        nonlocal told
        if state.steps // _LOG_EVERY_STEPS > told:
            told = state.steps // _LOG_EVERY_STEPS
            logger.info(f"{state.steps:,} steps: {Archive.from_tree(state.learned['archive'])}.")
        found = {plain(deed): at for deed, at in state.learned["found"].items()}
        if wanted and BEST not in wanted and wanted <= found.keys():
            last = max(map(found.__getitem__, wanted))
            if state.steps >= last + max(_OVERTIME * last, _LEAST_OVERTIME):
                return True
        return state.steps >= min(steps, max(_STAGNANT * state.learned["grown"][0], _LEAST_STEPS))

    logger.info(f"Exploring {job.env.id}, for at most {steps:,} steps.")
    run = stages.run(STAGE, own, workers=0, done=lambda at: done(at) or at.steps >= _ALONE_STEPS)
    run = stages.run(STAGE, own, workers=run.job.rollout.lanes, done=done)
    exploration = Exploration.open(run.folder.location)
    logger.info(f"Explored for {run.steps():,} steps: {exploration.archive}.")
    return exploration


def shipped_exploration(name: str) -> Exploration:
    """Return a short exploration of a shipped job, which is made once and then cached."""
    job = load_job(name)
    env_factory = EnvFactory.of(job.env, job.folder)
    key = fingerprint([job.model_dump(), describe_platform(), VERSION, _SHIPPED_STEPS])

    def explore() -> bytes:
        with closing(Preparation(job)) as prepared:
            setup, parameters = prepared.setup, prepared.parameters
        state = first_checkpoint(setup, parameters)
        config = PoolConfig(partial(TrainingWorker, setup), 0, job.runtime, False)
        with open_pool(config) as pool, single_threaded():
            for iteration in Trainer(setup, pool, job.evaluation).run(state, _SHIPPED_STEPS):
                state = iteration.state
        return Archive.from_tree(state.learned["archive"]).to_bytes()

    return Exploration(cached("archives", key, explore, Archive.from_bytes), env_factory)
