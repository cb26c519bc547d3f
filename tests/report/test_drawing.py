import numpy as np
import pytest

from rlsys.envs.helicopter.drawing import HEIGHT, WIDTH, draw

LEVEL, ORIGIN = np.array([1.0, 0, 0, 0]), np.zeros(3)


def picture(position, inverted=False, step=0):
    return draw(np.array([position], float).T, LEVEL, ORIGIN, None, step, inverted).astype(int)


def fuselage(image):
    """The rows and columns of its red pixels."""
    return np.argwhere((image[..., 0] > 140) & (image[..., 1] < 90) & (image[..., 2] < 90))


def canopy(image):
    red, green, blue = np.moveaxis(image, 2, 0)
    return np.argwhere((red < 65) & (green > 60) & (blue > green + 22) & (blue < 140))


@pytest.mark.parametrize("axis", range(3))
def test_an_error_of_a_tenth_of_a_metre_shows(axis):
    moved = fuselage(picture(0.1 * np.eye(3)[axis])).mean(axis=0)
    assert np.linalg.norm(moved - fuselage(picture(ORIGIN)).mean(axis=0)) > 5


def test_inverted_flight_is_rolled_back():
    upright, inverted = picture(ORIGIN), picture(ORIGIN, inverted=True)
    assert canopy(upright)[:, 0].mean() < canopy(inverted)[:, 0].mean() - 8
    # Down in the rolled world is up in the picture.
    assert fuselage(picture([0, 0, 0.2], True))[:, 0].mean() < fuselage(inverted)[:, 0].mean() - 20


@pytest.mark.parametrize("position", [(3, 0, 0), (0, -3, 0), (0, 0, 3), (0, 0, -3), (-4, 4, 4)])
def test_the_helicopter_and_its_target_stay_in_view(position):
    image = picture(position)
    red, green, blue = np.moveaxis(image, 2, 0)
    assert len(fuselage(image)) > 5
    assert ((red < 20) & (abs(green - 132) < 12) & (abs(blue - 80) < 15)).sum() > 20


def test_the_rotors_turn():
    assert (picture(ORIGIN, step=0) != picture(ORIGIN, step=1)).any(axis=2).sum() > 300


def test_a_state_that_is_not_finite_can_be_drawn():
    assert picture([np.nan, np.inf, 0]).shape == (HEIGHT, WIDTH, 3)
