"""Rotations by unit quaternions, ordered w, x, y, z.

Only element-wise operations are used, so a row's bits don't depend on the rest of the batch.
"""

import numpy as np

_NEXT, _LAST = np.array([1, 2, 0]), np.array([2, 0, 1])


def to_body(quaternions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Turn world vectors [3, ...] into the body frame of quaternions [4, ...]."""
    axis = quaternions[1:]
    axis_next, axis_last = axis[_NEXT], axis[_LAST]
    twice = 2 * (vectors[_NEXT] * axis_last - vectors[_LAST] * axis_next)
    return vectors + quaternions[0] * twice + twice[_NEXT] * axis_last - twice[_LAST] * axis_next


def to_world(quaternions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return to_body(np.concatenate([quaternions[:1], -quaternions[1:]]), vectors)


def turned(quaternion: np.ndarray, rotation_body: np.ndarray) -> np.ndarray:
    """Multiply one quaternion on the right by the rotation with the given vector."""
    half = np.linalg.norm(rotation_body) / 2
    w, axis = np.cos(half), rotation_body / 2 * np.sinc(half / np.pi)
    own_w, own = quaternion[0], quaternion[1:]
    return np.array([own_w * w - own @ axis, *(own_w * axis + w * own + np.cross(own, axis))])
