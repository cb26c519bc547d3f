"""Stepping MuJoCo simulations, noticing those that diverge, and saving them."""

from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

_DIVERGENCE = slice(
    int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1
)
#: Unlike Gymnasium's `set_state`, this has the solver's warm start.
WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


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


def save_physics(model: Any, data: Any) -> dict[str, Any]:
    """A task may measure its speed from where the last step left the bodies, a substep behind."""
    state = np.empty(mujoco.mj_stateSize(model, WHOLE_STATE))
    mujoco.mj_getState(model, data, state, WHOLE_STATE)
    return {"physics": np.concatenate([state, data.xpos.ravel(), data.xipos.ravel()])}


def restore_physics(model: Any, data: Any, saved: dict[str, Any]) -> None:
    state, bodies = np.split(saved["physics"], [mujoco.mj_stateSize(model, WHOLE_STATE)])
    mujoco.mj_setState(model, data, state, WHOLE_STATE)
    if len(bodies):
        data.xpos[:], data.xipos[:] = bodies.reshape(2, -1, 3)
