from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.locomotion import LocomotionBatch
from rlsys.envs.recipe import EnvRecipe
from rlsys.policies.scripted import RandomController
from rlsys.rollout.play import roll_out


def build(name, **options):
    return EnvRecipe(name, options, Path(), None).build()


def play(env, seed, episodes, horizon, **options):
    scenarios = Shard(seed, Purpose.TRAIN, 0, episodes).scenarios()
    return roll_out(env, RandomController(env.action_space), scenarios, horizon, **options)


@pytest.mark.parametrize("name", ["Swimmer-v5", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"])
def test_a_batch_gives_the_bits_of_gymnasiums_own_steps(name):
    env, stock = build(name), gymnasium.make(name)
    assert isinstance(env, LocomotionBatch)

    @settings(max_examples=8, deadline=None, derandomize=True)
    @given(st.integers(0, 2**30), st.integers(1, 5))
    def check(seed, episodes):
        played = play(env, seed, episodes, 80)
        actions, rewards = played.padded(played.decision.actions), played.padded(played.rewards)
        after = played.padded(played.observations[episodes:])
        for row, scenario in enumerate(played.scenarios):
            assert (stock.reset(seed=scenario.reset_seed)[0] == played.observations[row]).all()
            for t in range(played.lengths[row]):
                seen, reward, ended, _, _ = stock.step(actions[t, row])
                assert (seen == after[t, row]).all() and reward == rewards[t, row]
                assert ended == (played.terminated[row] and t == played.lengths[row] - 1)

    check()


def test_the_same_episodes_come_with_all_of_info_when_it_is_wanted():
    env = build("Hopper-v5")
    detailed, plain = (play(env, 0, 3, 50, detail=detail) for detail in (True, False))
    assert "x_velocity" in detailed.info
    np.testing.assert_array_equal(detailed.observations, plain.observations)


def test_a_task_with_options_or_of_another_version_is_left_to_gymnasium():
    assert not isinstance(build("Hopper-v5", healthy_reward=2.0), LocomotionBatch)
    assert not isinstance(build("InvertedPendulum-v5"), LocomotionBatch)


def test_a_diverged_episode_is_marked_and_the_next_batch_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, both, still = build("HalfCheetah-v5"), np.arange(2), np.zeros((2, 6), np.float32)
    env.reset([0, 1], 10)
    env._batch.bind("qvel")[1] = 1e30
    assert env.step(still, both).info["diverged"].tolist() == [False, True]
    env.reset([0, 1], 10)
    assert "diverged" not in env.step(still, both).info
