"""The helicopter near a hover, as a linear model for control and for filtering."""

from typing import NamedTuple

import numpy as np

from rlsys.envs.helicopter.frames import to_body, to_world, turned
from rlsys.envs.helicopter.options import GUST_MEMORY, SUBSTEP_S, SUBSTEPS, HelicopterOptions


class Linear(NamedTuple):
    """x' − trim = A (x − trim) + B (action − trim_action) + G gusts, for observations x."""

    a: np.ndarray
    b: np.ndarray
    g: np.ndarray
    trim: np.ndarray
    trim_action: np.ndarray


def advance(
    options: HelicopterOptions, seen: np.ndarray, action: np.ndarray, gusts: np.ndarray
) -> np.ndarray:
    """Take one control step from an observation, by the original model's explicit Euler rule."""
    dynamics = options.dynamics
    attitude = np.array([np.sqrt(1 - seen[9:] @ seen[9:]), *seen[9:]])
    velocity, position, rate = (
        to_world(attitude, seen[:3]),
        to_world(attitude, seen[3:6]),
        seen[6:9],
    )
    push = gusts + np.array([0, dynamics.tail_push, *(dynamics.gains * action[[3, 0, 1, 2]])])
    for _ in range(SUBSTEPS):
        body = push - dynamics.drags * np.concatenate([to_body(attitude, velocity), rate])
        position = position + SUBSTEP_S * velocity
        velocity = velocity + SUBSTEP_S * (
            to_world(attitude, body[:3]) + options.gravity * np.eye(3)[2]
        )
        attitude = turned(attitude, SUBSTEP_S * rate)
        rate = rate + SUBSTEP_S * body[3:]
    return np.concatenate(
        [to_body(attitude, velocity), to_body(attitude, position), rate, attitude[1:]]
    )


def linearise(options: HelicopterOptions) -> Linear:
    dynamics = options.dynamics
    # The helicopter leans against its tail rotor's push.
    roll = np.arcsin(np.clip(-dynamics.tail_push / options.gravity, -1, 1))
    point = np.zeros(22)
    point[9] = np.sin(roll / 2)
    point[15] = -options.gravity * np.cos(roll) / (dynamics.gain_collective or np.inf)

    def step(at: np.ndarray) -> np.ndarray:
        return advance(options, at[:12], at[12:16], at[16:])

    changes = np.array([step(point + nudge) - step(point - nudge) for nudge in 1e-6 * np.eye(22)])
    a, b, g = np.split(changes.T / 2e-6, [12, 16], axis=1)
    return Linear(a, b, g, point[:12], point[12:16])


def kalman_model(
    options: HelicopterOptions, noise_std: np.ndarray, visible: np.ndarray
) -> dict[str, np.ndarray]:
    """The state is the 12 true observations and the 6 gusts of the step before."""
    a, b, g, trim, trim_action = linearise(options)
    driven = np.vstack([g, np.eye(6)])
    draws = driven * options.dynamics.gust_draw_std
    return {
        "A": np.hstack([np.vstack([a, np.zeros((6, 12))]), GUST_MEMORY * driven]),
        "B": np.vstack([b, np.zeros((6, 4))]),
        "c": np.concatenate([trim - a @ trim - b @ trim_action, np.zeros(6)]),
        # A little noise on everything stands for what linearising leaves out.
        "Q": draws @ draws.T + 1e-7 * np.eye(18),
        "H": np.eye(12, 18) * visible[:, None],
        "d": np.zeros(12),
        "R": np.diag(noise_std**2 + 1e-8),
        "mean": np.zeros(18),
        "covariance": 1e-6 * np.eye(18),
    }
