"""`--init-from` demonstrations: clone them first, and keep the clone within a trust region.

An off-policy algorithm gets them in its replay buffer instead, and clones them by its own loss.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from rlsys.cloning.trust_region import ReferenceSteps, TrustRegion
from rlsys.core.data import Parameters
from rlsys.core.threads import single_threaded
from rlsys.store.folder import without_secrets
from rlsys.store.run import Run
from rlsys.training.catalog import BUILT_IN, find_algorithm, name_of
from rlsys.training.features import Feature, Stages
from rlsys.training.setup import Setup

logger = logging.getLogger("rlsys")

_FILE, _BATCH = "cloning/leash.npy", "cloning/demonstrations-1.npz"


class CloningFeature(Feature):
    """Every run loads this class, so it imports the readers of demonstrations only on use."""

    _steps: bytes | None = None
    _batch: bytes | None = None

    def reads(self, source: str) -> bool:
        from rlsys.cloning.demonstrations import is_dataset

        return is_dataset(source)

    def first_parameters(self, source: str) -> Parameters:
        from rlsys.cloning.algorithm import Cloning, CloningConfig
        from rlsys.cloning.prefilling import demonstrated_batch

        prepared, task = self.prepared, self.prepared.setup.task
        if needs := prepared.buffer:
            lanes, doubts = task.rollout.lanes * prepared.env.agents, list[str]()
            self._batch = demonstrated_batch(source, task, lanes, needs.capacity, doubts.append)
            for doubt in doubts:
                logger.warning(doubt)
            prepared.doubts += doubts
            return prepared.parameters
        logger.info(f"Cloning the behaviour in {without_secrets(source)}.")
        cloning = Cloning(CloningConfig(dataset=source), task)
        with single_threaded():
            state, fit = cloning.clone(self.prepared.parameters)
        told = ", ".join(f"{key.replace('_', ' ')} {value:.3g}" for key, value in fit.items())
        logger.info(f"Cloned in {state['passes']:,} passes: {told}.")
        self.prepared.doubts += cloning.doubts
        self._steps = state["leash"]
        return state["policy"]

    def inherit(self, run: Run) -> None:
        name = name_of(run.job)
        cloned = name in BUILT_IN and find_algorithm(name, run.job.folder).imitates
        self._steps = (cloned and run.state().learned.get("leash")) or run.input(_FILE)

    def resolve(self, workers: int, stages: Stages) -> dict[str, bytes]:
        return {name: data for name, data in ((_FILE, self._steps), (_BATCH, self._batch)) if data}

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        if _BATCH in files:
            from rlsys.cloning.prefilling import Prefilling

            return replace(setup, wrappers=(Prefilling(files[_BATCH]), *setup.wrappers))
        kind = setup.kind
        if _FILE not in files or not kind.samples or kind.off_policy or kind.imitates:
            return setup
        steps = ReferenceSteps.from_bytes(files[_FILE])
        wrapper = partial(TrustRegion, spec=setup.task.policy, steps=steps)
        return replace(setup, wrappers=(*setup.wrappers, wrapper))
