"""Default cells that are refined and coarsened."""

import gymnasium
import numpy as np
import pytest
from commands import run_json
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rlsys
from rlsys.envs.observations import Observations
from rlsys.exploring.grid import Sketcher
from rlsys.exploring.stored import archive_of
from rlsys.store.run import Run

SHORT = {"rollout.segment": 128}


def explore(name, out, steps, **keys):
    return rlsys.explore(name, {"steps": steps, **SHORT, **keys}, workers=0, out=out, resume=True)


def test_cells_are_refined_where_the_declared_bounds_hide_the_way(tmp_path):
    name = "kinds.corridors:Winding-v0"
    assert not explore(name, tmp_path / "fixed", 6000, **{"algorithm.bins": 32})["success"]
    found = explore(name, tmp_path / "adapting", 6000)
    env = gymnasium.make(name)
    env.reset(seed=found["reset_seed"])
    assert [env.step(action)[2] for action in found["best_actions"]][-1]

    explore(name, tmp_path / "halves", 700)
    assert explore(name, tmp_path / "halves", 6000)["digest"] == found["digest"]
    settings = ["--set", "steps=6000", "--set", "rollout.segment=128", "--workers", 2]
    assert (
        run_json("explore", name, *settings, "--out", tmp_path / "on")["digest"] == found["digest"]
    )


def test_cells_are_coarsened_until_noise_is_left_out(tmp_path):
    name = "kinds.corridors:Noisy-v0"
    fixed = explore(name, tmp_path / "fixed", 4000, **{"algorithm.bins": 2})
    found = explore(name, tmp_path / "adapting", 4000)
    assert found["cells"] < 1300 and fixed["cells"] > 3000
    archive = archive_of(Run.open(found["run"]))
    assert archive.grid.widths[2:].min() > 3 * archive.grid.widths[:2].max() / 4
    env = gymnasium.make(name)
    for row in np.argsort(archive.lengths)[-5:]:
        place, path, *_ = archive.entry(row)
        env.reset(seed=archive.seed)
        last = [env.step(action)[0] for action in archive.actions_of(path)][-1]
        assert archive.grid.cell(Sketcher(env.observation_space)(last))[:5] == place


PICTURES = [(40, 44, 3), (3, 40, 44), (4, 84, 84), (2, 36, 36, 3), (33, 47)]


@given(st.sampled_from(PICTURES), st.integers(1, 28), st.integers(2, 128), st.integers(0, 9))
def test_sketches_have_the_same_cells_alone_and_together(shape, side, shades, seed):
    picture = spaces.Box(0, 255, shape, np.uint8)
    space = spaces.Dict(a=picture, b=spaces.Discrete(3), c=spaces.Text(4), d=spaces.Box(0, 1, (2,)))
    space.seed(seed)
    sketcher = Sketcher(space)
    rows = Observations(space).stack([space.sample() for _ in range(3)])
    sketches = np.array(list(map(sketcher, rows)))
    grid = sketcher.first_grid()._replace(blocks=(side, 5), shades=shades)
    for part, *alone in zip(grid.codes(sketches), *map(grid.codes, sketches), strict=True):
        assert np.array_equal(part, alone)
    assert grid.codes(sketches)[1].max() < shades


@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 255, np.uint8), (-1, 1, np.float32)])
def test_a_thumbnail_is_of_the_newest_frame(low, high, dtype):
    stack = np.full((4, 56, 56), low, dtype)
    stack[0, 28:] = stack[-1, :28] = high
    thumbnail = Sketcher(spaces.Box(low, high, stack.shape, dtype))(stack).reshape(28, 28)
    assert (thumbnail[:14] == 255).all() and not thumbnail[14:].any()


def test_an_atari_game_is_explored_on_one_life_and_its_route_plays_in_ales_own(tmp_path):
    found = explore("ALE/Breakout-v5", tmp_path, 1000)
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ALE/Breakout-v5", frameskip=1))
    lives = env.reset(seed=found["reset_seed"])[1]["lives"]
    steps = list(map(env.step, found["best_actions"]))
    assert sum(step[1] for step in steps) == found["best_return"] > 0
    assert steps[-1][4]["lives"] == lives and found["reproducible"] and not found["warnings"]


def test_a_save_that_leaves_something_out_is_reported(tmp_path):
    found = explore("kinds.corridors:Forgetful-v0", tmp_path, 500)
    assert "saved states leave something out" in str(found["warnings"])
