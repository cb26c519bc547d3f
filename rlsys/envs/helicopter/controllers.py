"""Two fixed controllers, each an affine map from observations to actions."""

from collections.abc import Callable

import numpy as np

from rlsys.envs.helicopter.linear import linearise
from rlsys.envs.helicopter.options import HelicopterOptions

_ACTION_WEIGHT = 0.001


def stock() -> tuple[np.ndarray, np.ndarray]:
    """The weak controller of the RL Competition."""
    gains = np.zeros((4, 12))
    gains[0, [4, 1, 9]] = -0.0196, -0.0367, -0.7475
    gains[1, [3, 0, 10]] = -0.0185, -0.0322, 0.7904
    gains[2, 11] = -0.1969
    gains[3, [5, 2]] = 0.0513, 0.1348
    return gains, np.array([0.02, 0, 0, 0.23])


def lqr(options: HelicopterOptions) -> tuple[np.ndarray, np.ndarray]:
    """The regulator of the standard helicopter, upright or inverted. It ignores gusts."""
    from scipy.linalg import solve_discrete_are

    a, b, _, trim, trim_action = linearise(HelicopterOptions(task=options.task))
    cost = _ACTION_WEIGHT * np.eye(4)
    value = solve_discrete_are(a, b, np.eye(12), cost)
    gains = -np.linalg.solve(cost + b.T @ value @ b, b.T @ value @ a)
    return gains, trim_action - gains @ trim


def controller(name: str, options: HelicopterOptions) -> Callable[[np.ndarray], np.ndarray]:
    gains, bias = stock() if name == "stock" else lqr(options)
    return lambda seen: np.clip((seen[:, None] * gains).sum(axis=2) + bias, -1, 1).astype(
        np.float32
    )
