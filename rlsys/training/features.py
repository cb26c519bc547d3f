"""How features plug into training. The core knows them by their lines in `CATALOGUE` alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rlsys.algorithms.interface import Algorithm
from rlsys.core.data import Parameters
from rlsys.envs.batch import BatchEnv
from rlsys.job.load import build_job
from rlsys.job.schema import Job
from rlsys.store.checkpoint import Checkpoint
from rlsys.store.run import Run
from rlsys.training.setup import Setup

if TYPE_CHECKING:
    from rlsys.training.preparation import Preparation

#: Each feature, and the job's keys that ask for it. A feature with no keys is always loaded.
#: Their wrappers go around the algorithm in this order, innermost first.
CATALOGUE = {
    "rlsys.agents.feature:AgentsFeature": (),
    "rlsys.distillation.feature:DistillationFeature": (),
    "rlsys.cloning.feature:CloningFeature": (),
    "rlsys.exploring.feature:RouteFeature": ("route", "language.goal"),
    "rlsys.language.feature:LanguageFeature": ("language",),
    "rlsys.curriculum.feature:CurriculumFeature": ("env.curriculum",),
}


class Stages(ABC):
    """Runs that come before a new run's own training. They are kept in its folder, and resume."""

    @abstractmethod
    def run(
        self,
        name: str,
        job: Job,
        *,
        init_from: str | None = None,
        workers: int | None = None,
        done: Callable[[Checkpoint], bool] | None = None,
    ) -> Run:
        """Carry a stage on to its end, or until its state is `done`.

        Args:
            workers: Fewer than the run's own.
        """


def stage_job(job: Job, **tables: Any) -> Job:
    """Return a job with these tables, and with another's seed, runtime and plain environment."""
    shared = job.model_dump(include={"seed", "portable", "env", "runtime"})
    shared["env"]["curriculum"] = None
    return build_job(shared | tables, job.folder)


class Feature:
    """For a new run, it resolves its part of the job to files, which the run stores as inputs.

    It changes training by those files alone, so a resumed run needs no model and no archive.
    """

    def __init__(self, prepared: "Preparation") -> None:
        self.prepared = prepared

    @staticmethod
    def completed(job: Job, env: BatchEnv, kind: type[Algorithm]) -> Job:
        """Fill in the keys that it decides from the environment. The run stores them."""
        return job

    @staticmethod
    def views(job: Job, env: BatchEnv, kind: type[Algorithm]) -> dict[str, Any] | None:
        """If it composes the algorithm, return what has the spaces of each policy, by its id."""
        return None

    @staticmethod
    def composed(job: Job, env: BatchEnv, setup: Setup) -> Setup:
        """Return a setup whose algorithm trains the policies of its `views` with the job's."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse a new run that cannot work, before Ray has started."""

    def reads(self, source: str) -> bool:
        """Whether it takes this `--init-from`, which is otherwise a run."""
        return False

    def first_parameters(self, source: str) -> Parameters:
        """Return the weights that come of a source that it `reads`."""
        raise NotImplementedError

    def inherit(self, run: Run) -> None:
        """The new run starts from this run's weights."""

    def require_memory(self) -> None:
        """Refuse what the feature would keep in a learner on this machine, if it cannot fit."""

    def resolve(self, workers: int, stages: Stages) -> dict[str, bytes]:
        """Return its files. Ray is running by now, if there are workers."""
        return {}

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        """Add its guide or its wrapper, if the run has its files."""
        return setup

    @staticmethod
    def success_deed(run: Run) -> str | None:
        """Return the deed at which an evaluation of the run ends in success, if it has one."""
        return None


def features_of(job: Job) -> list[type[Feature]]:
    """Import the features that a job asks for, and no others."""

    def is_set(key: str) -> bool:
        section, _, name = key.partition(".")
        table = getattr(job, section)
        return table is not None and (not name or getattr(table, name) is not None)

    homes = [home for home, keys in CATALOGUE.items() if not keys or any(map(is_set, keys))]
    return [resolve_name(home) for home in homes]


def features(prepared: "Preparation") -> list[Feature]:
    return [kind(prepared) for kind in features_of(prepared.job)]


def success_deed(run: Run) -> str | None:
    return next(filter(None, (kind.success_deed(run) for kind in features_of(run.job))), None)
