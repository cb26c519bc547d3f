from functools import partial

import gymnasium
import numpy as np
import pytest

from rlsys.envs.recreating import recreating


def walk(env, seed, steps):
    dice, space = np.random.default_rng(seed), env.action_space
    env.reset(seed=seed)
    actions = dice.uniform(space.low, space.high, (steps, *space.shape)).astype(np.float32)
    return [env.step(action)[0].tobytes() for action in actions]


@pytest.mark.filterwarnings("ignore:builtin type")
@pytest.mark.parametrize("name", ["BipedalWalker-v3", "BipedalWalkerHardcore-v3"])
def test_a_used_copy_plays_a_seed_as_a_new_one_does(name):
    used = recreating(make := partial(gymnasium.make, name))
    for seed in range(8):
        assert walk(used, seed, 40) == walk(make(), seed, 40)
