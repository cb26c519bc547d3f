"""The helicopter as a MuJoCo model, and the bare simulator that benchmarks compare with."""

from collections.abc import Callable

import mujoco
import numpy as np
from mujoco.batch import Batch

from rlsys.envs.helicopter.options import SUBSTEP_S, SUBSTEPS, HelicopterOptions


def build_model(options: HelicopterOptions) -> mujoco.MjModel:
    """One free body, with an actuator on each body axis that also supplies the axis's drag.

    Equal inertias remove the gyroscopic terms. MuJoCo moves the pose with the new velocity where
    the original model uses the old one; filtering the torques by one substep undoes that.
    """
    actuators = []
    for axis, drag in enumerate(options.dynamics.drags.tolist()):
        gear = " ".join("1" if index == axis else "0" for index in range(6))
        constant = options.dynamics.tail_push if axis == 1 else 0
        lag = f'dyntype="filter" dynprm="{SUBSTEP_S}"' if axis >= 3 else ""
        actuators.append(
            f'<general site="centre" gear="{gear}" biastype="affine" '
            f'biasprm="{constant} 0 {-drag}" {lag}/>'
        )
    return mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="{SUBSTEP_S}" gravity="0 0 {options.gravity}" integrator="Euler">
            <flag contact="disable" constraint="disable"/>
          </option>
          <worldbody>
            <body>
              <freejoint/>
              <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
              <site name="centre"/>
            </body>
          </worldbody>
          <actuator>{"".join(actuators)}</actuator>
        </mujoco>""")


def bare_stepper(episodes: int) -> Callable[[], int]:
    """Return a call that does nothing but step a batch, and gives the count of control steps."""
    batch = Batch(build_model(HelicopterOptions()), episodes, nthread=1)
    controls = np.random.default_rng(0).normal([0, 0, -9.81, 0, 0, 0], 0.1, (episodes, 6))

    def step() -> int:
        batch.reset(stage=0)
        batch.bind("ctrl")[:] = controls
        for _ in range(20):
            batch.step(nstep=SUBSTEPS)
        return 20 * episodes

    return step
