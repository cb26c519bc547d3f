"""An archive with its environment: opening one, making one, and reading its routes."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rlsys.core.cache import cached
from rlsys.core.data import fingerprint
from rlsys.core.errors import InputError
from rlsys.core.files import MIB, read_text
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.core.platform import describe_platform
from rlsys.core.scenarios import Stream, stream
from rlsys.core.threads import single_threaded
from rlsys.envs.actions import Actions
from rlsys.envs.events import declared
from rlsys.envs.factory import EnvFactory
from rlsys.execution.config import PoolConfig
from rlsys.execution.opening import open_pool
from rlsys.exploring.algorithm import Explore
from rlsys.exploring.archive import BEST, VERSION, WON, Archive
from rlsys.exploring.config import ExploreConfig
from rlsys.exploring.route import retrace
from rlsys.exploring.stored import archive_of
from rlsys.exploring.walker import Walker
from rlsys.exploring.world import ArchiveWorld, WordedRoute, worded_route
from rlsys.job.load import load_job
from rlsys.job.policy import PolicyConfig
from rlsys.job.schema import EvaluationConfig, Job, RolloutConfig
from rlsys.planning.lists import parse_examples
from rlsys.policies.policy import Policy
from rlsys.policies.spec import PolicySpec
from rlsys.repro.env_check import checked
from rlsys.sampling.task import Task
from rlsys.store.run import Run
from rlsys.training.setup import Setup
from rlsys.training.trainer import Trainer, first_checkpoint
from rlsys.training.worker import TrainingWorker

logger = logging.getLogger("rlsys")

# The steps that are explored in this process, in about the time that workers take to start.
_ALONE_STEPS = 16_000
# Exploring goes on after a find for a share of its steps, and for a least number. That makes the
# route more direct, and may show a way from there to the task's own end.
_OVERTIME, _LEAST_OVERTIME = 0.5, 6000
# Exploring also ends once its steps have grown `_STAGNANT` times and its cells not by `_GROWTH`.
_STAGNANT, _GROWTH = 4, 0.05
_LOG_EVERY_STEPS = 50_000
_SHIPPED_STEPS = 60_000


@dataclass(frozen=True)
class Exploration:
    archive: Archive
    env_factory: EnvFactory

    @classmethod
    def open(cls, location: str | Path) -> "Exploration":
        run = Run.open(location)
        if (archive := archive_of(run)) is None:
            raise InputError(f"{run.folder} has no archive. Make one with `rlsys explore`.")
        return cls(archive, checked(EnvFactory.of(run.job.env, run.job.folder)))

    @contextmanager
    def walker(self, env_factory: EnvFactory | None = None) -> Iterator[Walker]:
        """Open the archive's environment, or another that its routes are to be played in."""
        with closing((env_factory or self.env_factory).build()) as env:
            horizon = max([env.horizon, *(path.length for path in self.archive.deeds.values())])
            yield Walker(env, self.archive.seed, horizon, self.archive.bins, quick=False)

    def world(self, deeds: Iterable[str] | None = None) -> ArchiveWorld:
        """Return the world of the routes to some deeds, by default all."""
        wanted = [deed for deed in deeds or self.archive.deeds if deed in self.archive.deeds]
        with self.walker() as walker:
            env = walker.env

            def worded(deed: str) -> WordedRoute:
                actions = self.archive.route(deed).astype(Actions(env.action_space).dtype)
                return worded_route(deed, list(retrace(walker, actions)), env.event_names)

            routes = with_seeded_globals(0, lambda: list(map(worded, wanted)), env.isolate)
            path = declared(env, "deed_examples")
        text = read_text(path, "file of examples", MIB) if path else ""
        examples = parse_examples(text, str(path)) if path else ()
        names = [*self.archive.deeds, *env.deed_names, BEST, WON]
        return ArchiveWorld(routes, names, env.event_names, examples)


def explored(
    job: Job,
    env_factory: EnvFactory,
    steps: int,
    found: Callable[[Archive], bool] = lambda archive: False,
    workers: int = 0,
    on_cluster: bool = False,
) -> Exploration:
    """Explore a job's environment as `rlsys explore` would, but without a folder."""
    with closing(env_factory.build()) as env:
        spec = PolicySpec.of(PolicyConfig(body="linear"), env, job.folder, True)
    rollout = RolloutConfig(**Explore.defaults(False, False)["rollout"])
    task = Task(job.seed, env_factory, spec, rollout.model_copy(update={"non_finite": "drop"}))
    setup, most = Setup(Explore, ExploreConfig(), task), steps
    state = first_checkpoint(setup, Policy(spec).initial(stream(job.seed, Stream.WEIGHTS)))
    cells = grown = 0
    config = PoolConfig(partial(TrainingWorker, setup), 0, job.runtime, on_cluster)
    logger.info(f"Exploring {env_factory.id}, for at most {steps:,} steps.")
    for count, until in ((0, _ALONE_STEPS), (min(workers, rollout.lanes), steps)):
        if state.steps >= most:
            break
        with open_pool(replace(config, workers=count)) as pool, single_threaded():
            for iteration in Trainer(setup, pool, EvaluationConfig()).run(state, until):
                before, state = state, iteration.state
                archive = Archive.from_tree(state.learned["archive"])
                if found(archive):
                    overtime = max(int(_OVERTIME * state.steps), _LEAST_OVERTIME)
                    most = min(most, state.steps + overtime)
                if archive.cells > cells * (1 + _GROWTH):
                    cells, grown = archive.cells, state.steps
                elif state.steps > max(_STAGNANT * grown, _LOG_EVERY_STEPS):
                    most = state.steps
                if state.steps // _LOG_EVERY_STEPS > before.steps // _LOG_EVERY_STEPS:
                    logger.info(f"{state.steps:,} steps: {archive}.")
                if state.steps >= most:
                    break
    logger.info(f"Explored for {state.steps:,} steps: {archive}.")
    return Exploration(archive, env_factory)


def shipped_exploration(name: str) -> Exploration:
    """Return a short exploration of a shipped job, which is made once and then cached."""
    job = load_job(name)
    env_factory = EnvFactory.of(job.env, job.folder)
    key = fingerprint([job.model_dump(), describe_platform(), VERSION, _SHIPPED_STEPS])

    def explore() -> bytes:
        return explored(job, env_factory, _SHIPPED_STEPS).archive.to_bytes()

    return Exploration(cached("archives", key, explore, Archive.from_bytes), env_factory)
