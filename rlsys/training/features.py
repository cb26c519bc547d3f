"""How features plug into training. The core knows them by their lines in `CATALOGUE` alone."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from rlsys.core.data import Parameters
from rlsys.store.run import Run
from rlsys.training.setup import Setup

if TYPE_CHECKING:
    from rlsys.training.preparation import Preparation

#: Their wrappers go around the algorithm in this order, innermost first.
CATALOGUE = (
    "rlsys.cloning.feature:CloningFeature",
    "rlsys.explore.feature:RouteFeature",
    "rlsys.language.feature:LanguageFeature",
)


class Feature:
    """For a new run, it resolves its part of the job to files, which the run stores as inputs.

    It changes training by those files alone, so a resumed run needs no model and no archive.
    """

    def __init__(self, prepared: "Preparation") -> None:
        self.prepared = prepared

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

    def resolve(self, workers: int, on_cluster: bool) -> dict[str, bytes]:
        """Return its files. Ray is running by now, if there are workers."""
        return {}

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        """Add its guide or its wrapper, if the run has its files."""
        return setup


def features(prepared: "Preparation") -> list[Feature]:
    homes = (reference.split(":") for reference in CATALOGUE)
    return [getattr(import_module(module), name)(prepared) for module, name in homes]
