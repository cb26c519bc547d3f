"""Where a moving target is."""

import numpy as np

RADIUS_M = 5.0
PERIOD_S = 40.0


def target(
    task: str, phases: np.ndarray, time_s: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the world position and velocity, each [3, len(phases)], on a circle or an eight."""
    rate = 2 * np.pi / PERIOD_S
    angles = phases + rate * time_s
    north, northward, level = np.cos(angles), -np.sin(angles), np.zeros_like(angles)
    if task == "circle":
        east, eastward = -northward, north
    else:
        east, eastward = np.sin(2 * angles) / 2, np.cos(2 * angles)
    position, heading = np.array([north, east, level]), np.array([northward, eastward, level])
    return RADIUS_M * position, RADIUS_M * rate * heading
