"""Stepping a batch of MuJoCo simulations, and noticing those that diverge."""

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

_DIVERGENCE = slice(
    int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1
)


def step_batch(batch: Batch, live: np.ndarray, substeps: int) -> dict[str, np.ndarray]:
    """Step the simulations numbered in `live`, and return the `info` that marks any failure."""
    failed: np.ndarray | bool = False
    try:
        batch.step(None if len(live) == batch.nsim else live, substeps)
    except SimulationError as error:
        failed = np.isin(live, error.ids)
    if failed is False and not np.count_nonzero(batch.warning):
        return {}
    return {"diverged": batch.warning[live, _DIVERGENCE, 1].any(axis=1) | failed}
