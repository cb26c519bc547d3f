"""A picture of the helicopter, painted far to near with Pillow so that it needs no OpenGL.

Points are [3, ...] in metres. World axes are north, east, down; body axes forward, right, down.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlsys.envs.helicopter.frames import to_world

WIDTH, HEIGHT = 400, 300
_OVERSAMPLING = 2
_ROTOR_M, _ROTOR_HEIGHT_M, _TAIL_M = 0.66, 0.25, 0.86
_GROUND_BELOW_M = 0.75
_ROLLED_OVER = np.array([[1], [-1], [-1]])
_TOWARDS_LIGHT = np.array([0.36, 0.48, -0.8])

Colour = tuple[int, ...]
Face = tuple[np.ndarray, Colour]
_SKY, _GRASS, _GRID, _SHADOW = (214, 232, 247), (196, 215, 184), (172, 194, 162), (146, 165, 139)
_RED, _GLASS, _METAL, _WHITE = (226, 62, 48), (60, 96, 136), (70, 74, 84), (250, 250, 250)
_TARGET, _TRAIL, _INK = (0, 132, 80), (36, 92, 220), (30, 38, 48)


def draw(
    trail: np.ndarray,
    quaternion: np.ndarray,
    goal: np.ndarray,
    route: np.ndarray | None,
    step: int,
    inverted: bool,
) -> np.ndarray:
    """Return an RGB picture, [HEIGHT, WIDTH, 3] uint8.

    Args:
        trail: [3, n] positions, of which the last is the present one.
        route: [3, m] points of the path along which the goal moves.
        inverted: Whether all is given in a world that is rolled 180° about north.
    """
    roll = _ROLLED_OVER if inverted else 1
    trail, target = np.nan_to_num(trail).clip(-1e3, 1e3) * roll, goal[:, None] * roll
    position, attitude = trail[:, -1:], np.nan_to_num(quaternion)[:, None]

    def placed(points_body: np.ndarray) -> np.ndarray:
        return position + to_world(attitude, points_body) * roll

    # The view holds still while the error is small, and beyond that widens to keep both in it.
    error_m = float(np.linalg.norm(position - target))
    beyond_m = max(0.0, error_m - 0.45)
    centre = target + (position - target) * beyond_m / (2 * max(error_m, 1e-9))
    canvas = _Canvas(centre, (1.4 if route is None else 2.0) + 0.95 * beyond_m)
    ground_m = max(float(target[2, 0]) + _GROUND_BELOW_M, float(position[2, 0]) + 0.3)

    def grounded(points: np.ndarray) -> np.ndarray:
        return np.vstack([points[:2], np.full(points.shape[1], ground_m)])

    shapes, paints = zip(*_airframe(), *_blades(step), strict=True)
    corners = placed(np.hstack(shapes))
    hub = np.array([[0], [0], [-_ROTOR_HEIGHT_M]])
    disc = placed(hub + _circle(_ROTOR_M))

    canvas.ground(ground_m)
    canvas.quads(grounded(corners), np.tile(_SHADOW, (len(paints), 1)))
    for radius_m in (0.1, 0.5):
        canvas.line(grounded(target + _circle(radius_m)), (*_TARGET, 170), 1)
    canvas.line(np.hstack([target, grounded(target)]), (*_TARGET, 170), 1)
    canvas.line(np.hstack([position, grounded(position)]), (*_TRAIL, 130), 1)
    if route is not None:
        canvas.line(route * roll, (*_TARGET, 200), 1.5)
    canvas.polygon(disc, (255, 255, 255, 70))
    canvas.quads(corners, _lit(corners, np.array(paints)))
    # These lie on top, because in a good hover the fuselage would hide them.
    canvas.line(trail[:, :-19], (*_TRAIL, 90), 1)
    canvas.line(trail[:, -20:], _TRAIL, 1.5)
    canvas.marker(target, 6, None, _TARGET)
    canvas.marker(position, 2.5, _TRAIL, _WHITE)
    return canvas.finish(f"{error_m:.2f} m from the target")


class _Canvas:
    """A perspective view from the north-east and above, `reach_m` to each side of `centre`."""

    _BEARING, _DIP, _DISTANCE = np.radians(238), np.radians(17), 3.2

    def __init__(self, centre: np.ndarray, reach_m: float) -> None:
        self._centre, self._reach_m, self._near_m = centre, reach_m, 0.5 * reach_m
        level = np.array([np.cos(self._BEARING), np.sin(self._BEARING), 0])
        forward = level * np.cos(self._DIP) + [0, 0, np.sin(self._DIP)]
        right = np.array([-level[1], level[0], 0])
        self._axes = np.array([right, np.cross(forward, right), forward])
        self._eye = centre - forward[:, None] * self._DISTANCE * reach_m
        self._size = np.array([WIDTH, HEIGHT]) * _OVERSAMPLING
        self._image = Image.new("RGB", tuple(self._size.tolist()), _SKY)
        self._pen = ImageDraw.Draw(self._image, "RGBA")

    def quads(self, corners: np.ndarray, colours: np.ndarray) -> None:
        """Paint [3, 4 n] corners in [n, 3] colours, the furthest first."""
        depths = (self._axes[2] @ corners).reshape(-1, 4).mean(axis=1)
        pixels, paints = self._pixels(corners), colours.tolist()
        for i in np.argsort(-depths).tolist():
            self._pen.polygon(pixels[4 * i : 4 * i + 4], tuple(paints[i]))

    def polygon(self, points: np.ndarray, colour: Colour) -> None:
        self._pen.polygon(self._pixels(points), colour)

    def line(self, points: np.ndarray, colour: Colour, width: float) -> None:
        self._segments(points[:, :-1], points[:, 1:], colour, width)

    def marker(self, point: np.ndarray, radius: float, fill: Colour | None, rim: Colour) -> None:
        thickness = _OVERSAMPLING * (1 if fill else 2)
        self._pen.circle(self._pixels(point)[0], radius * _OVERSAMPLING, fill, rim, thickness)

    def ground(self, down_m: float) -> None:
        """Paint a plain with lines half a metre apart, or further in a wide view."""
        width, height = self._size.tolist()
        self._pen.rectangle((0, height // 5, width, height), _GRASS)
        spacing = 0.5 * 2 ** max(0, int(np.log2(self._reach_m / 1.4)))
        ticks = spacing * np.arange(-20, 21)
        north, east = np.round(self._centre[:2, 0] / spacing) * spacing
        edge, middle = np.full_like(ticks, ticks[-1]), np.array([[north], [east], [down_m]])
        starts, ends = (
            middle + np.hstack([[ticks, side, 0 * ticks], [side, ticks, 0 * ticks]])
            for side in (-edge, edge)
        )
        self._segments(starts, ends, _GRID, 1)
        self._pen.rectangle((0, 0, width, height // 5), _SKY)

    def finish(self, caption: str) -> np.ndarray:
        image = self._image.reduce(_OVERSAMPLING)
        ImageDraw.Draw(image).text((10, 8), caption, _INK, ImageFont.load_default(13))
        return np.array(image)

    def _segments(self, starts: np.ndarray, ends: np.ndarray, colour: Colour, width: float) -> None:
        """Draw as much of each straight line as lies ahead of the eye."""
        first, last = (self._axes[2] @ (p - self._eye) - self._near_m for p in (starts, ends))
        crossing = starts + (ends - starts) * first / np.where(first == last, 1, first - last)
        seen = (first > 0) | (last > 0)
        starts, ends = np.where(first > 0, starts, crossing), np.where(last > 0, ends, crossing)
        for pair in zip(self._pixels(starts[:, seen]), self._pixels(ends[:, seen]), strict=True):
            self._pen.line(pair, colour, round(width * _OVERSAMPLING))

    def _pixels(self, points: np.ndarray) -> list[tuple[float, float]]:
        seen = self._axes @ (points - self._eye)
        scale = self._DISTANCE * self._size[0] / 2 / np.maximum(seen[2], self._near_m)
        x, y = seen[:2] * scale + (self._size * [0.5, 0.44])[:, None]
        return list(zip(x.tolist(), y.tolist(), strict=True))


def _lit(corners: np.ndarray, colours: np.ndarray) -> np.ndarray:
    quads = corners.T.reshape(-1, 4, 3)
    normals = np.cross(quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1])
    facing = np.abs(normals @ _TOWARDS_LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-12)
    return (colours * (0.68 + 0.32 * facing[:, None])).astype(int)


def _circle(radius_m: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 41)
    return radius_m * np.array([np.cos(angles), np.sin(angles), np.zeros_like(angles)])


@cache
def _airframe() -> list[Face]:
    # Each section is an ellipse: where it is along the body, its centre's drop, and its two radii.
    sections = [
        (0.43, 0.05, 0.01, 0.01),
        (0.39, 0.04, 0.055, 0.05),
        (0.29, 0.015, 0.095, 0.095),
        (0.14, 0.0, 0.115, 0.125),
        (-0.04, -0.005, 0.11, 0.125),
        (-0.2, -0.03, 0.07, 0.08),
        (-0.32, -0.055, 0.03, 0.035),
        (-0.6, -0.06, 0.022, 0.026),
        (-_TAIL_M, -0.065, 0.015, 0.018),
    ]
    angles = np.linspace(0, 2 * np.pi, 11)
    rings = [
        np.array([np.full_like(angles, x), wide * np.sin(angles), drop - tall * np.cos(angles)])
        for x, drop, wide, tall in sections
    ]
    faces: list[Face] = []
    for section, (front, back) in enumerate(pairwise(rings)):
        for side in range(10):
            canopy = section in (1, 2) and side in (0, 1, 8, 9)
            stripe = section in (3, 4) and side in (2, 7)
            colour = _GLASS if canopy else _WHITE if stripe else _RED
            faces.append((_quad(front, back, side), colour))
    fin = [(0.1, -0.065), (-0.03, -0.23), (-0.08, -0.23), (-0.02, 0.05)]
    faces.append((np.array([(x - _TAIL_M, 0, z) for x, z in fin]).T, _WHITE))
    stabiliser = [(-0.56, -0.13), (-0.56, 0.13), (-0.63, 0.13), (-0.63, -0.13)]
    faces.append((np.array([(x, y, -0.06) for x, y in stabiliser]).T, _WHITE))
    faces += _rod((0, 0, -0.12), (0, 0, -_ROTOR_HEIGHT_M), 0.018)
    for y in (-0.14, 0.14):
        faces += _rod((-0.2, y, 0.21), (0.27, y, 0.21), 0.011)
        faces += _rod((0.27, y, 0.21), (0.34, y, 0.175), 0.011)
        for x in (-0.09, 0.17):
            faces += _rod((x, y / 2, 0.1), (x, y, 0.21), 0.009)
    return faces


def _blades(step: int) -> Iterator[Face]:
    """The rotors turn by an angle that reads as spinning, whichever steps are shown."""
    for angle in 0.4 + 0.9 * step + np.array([0, np.pi]):
        along = np.array([[np.cos(angle)], [np.sin(angle)], [0]])
        across = np.array([[-np.sin(angle)], [np.cos(angle)], [0]])
        blade = along * [0, 1, 1, 0] + across * [0.025, 0.04, -0.04, -0.025]
        yield _ROTOR_M * blade + np.array([[0], [0], [-_ROTOR_HEIGHT_M]]), _METAL
        upright = blade[[0, 2, 1]] * 0.14 + across[[0, 2, 1]] * [0.008, 0.008, -0.008, -0.008]
        yield upright + np.array([[-_TAIL_M], [0.04], [-0.065]]), _METAL


def _rod(start: tuple[float, ...], end: tuple[float, ...], radius_m: float) -> list[Face]:
    ends = np.array([start, end]).T
    # The last two right singular vectors are at right angles to the rod.
    one, other = np.linalg.svd(np.diff(ends).T)[2][1:]
    ring = radius_m * np.array([one, other, -one, -other, one]).T
    return [(_quad(ends[:, :1] + ring, ends[:, 1:] + ring, side), _METAL) for side in range(4)]


def _quad(front: np.ndarray, back: np.ndarray, side: int) -> np.ndarray:
    return np.hstack([front[:, [side, side + 1]], back[:, [side + 1, side]]])
