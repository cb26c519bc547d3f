from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsys.core.data import fingerprint
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.factory import EnvFactory
from rlsys.envs.locomotion import LocomotionBatch
from rlsys.policies.scripted import RandomController
from rlsys.sampling.rollout import roll_out


def build(name, **options):
    return EnvFactory(name, options, Path(), None).build()


def play(env, seed, episodes, horizon, **options):
    scenarios = Shard(seed, Purpose.TRAIN, 0, episodes).scenarios()
    return roll_out(env, RandomController(env.action_space), scenarios, horizon, **options)


WHOLE = {"exclude_current_positions_from_observation": False}
TASKS = [
    *((f"{name}-v5", {}) for name in ("Swimmer", "HalfCheetah", "Hopper", "Walker2d", "Ant")),
    ("Hopper-v5", {"healthy_reward": 2, "healthy_state_range": [-3, 3], "frame_skip": 2, **WHOLE}),
    ("Walker2d-v5", {"terminate_when_unhealthy": False, "forward_reward_weight": 0.3}),
    ("Swimmer-v5", {"ctrl_cost_weight": 0.7, **WHOLE}),
    ("Ant-v5", {"healthy_z_range": [0.5, 0.9], "main_body": "torso", **WHOLE}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "contact_force_range": [-9, 4]}),
]


@pytest.mark.parametrize(("name", "options"), TASKS)
def test_a_batch_gives_the_bits_of_gymnasiums_own_steps(name, options):
    env, stock = build(name, **options), gymnasium.make(name, **options)
    assert isinstance(env, LocomotionBatch)

    @settings(max_examples=4, deadline=None, derandomize=True)
    @given(st.integers(0, 2**30), st.integers(1, 5))
    def check(seed, episodes):
        played = play(env, seed, episodes, 60, detail=True)
        told = {key: played.padded(values) for key, values in played.info.items()}
        actions, rewards = played.padded(played.decision.actions), played.padded(played.rewards)
        after = played.padded(played.observations[episodes:])
        for row, scenario in enumerate(played.scenarios):
            assert (stock.reset(seed=scenario.reset_seed)[0] == played.observations[row]).all()
            for t in range(played.lengths[row]):
                seen, reward, ended, _, info = stock.step(actions[t, row])
                assert info == {key: values[t, row] for key, values in told.items()}
                assert (seen == after[t, row]).all() and reward == rewards[t, row]
                assert ended == (played.terminated[row] and t == played.lengths[row] - 1)

    check()


@pytest.mark.parametrize("detail", [False, True])
@pytest.mark.parametrize("name", ["Hopper-v5", "Ant-v5"])
def test_a_rollout_is_that_of_the_plain_path_in_every_type_and_bit(name, detail):
    envs = (EnvFactory(name, {}, Path(), None).build(plain=plain) for plain in (False, True))
    assert len({fingerprint(play(env, 0, 3, 30, detail=detail)) for env in envs}) == 1


@pytest.mark.parametrize("name", ["InvertedPendulum-v5", "Humanoid-v5", "Reacher-v5", "Hopper-v4"])
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_task_with_unknown_options_or_of_another_version_is_left_to_gymnasium(name):
    assert not isinstance(build(name), LocomotionBatch)


def test_a_task_whose_steps_differ_from_its_options_is_left_to_gymnasium(monkeypatch):
    monkeypatch.setattr(HopperEnv, "control_cost", lambda _, action: 1e-3 * np.abs(action).sum())
    assert not isinstance(build("Hopper-v5"), LocomotionBatch)


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "Ant-v5"])
def test_a_diverged_episode_is_marked_and_the_next_batch_is_not(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, both = build(name), np.arange(2)
    still = np.zeros((2, *env.action_space.shape), np.float32)
    env.reset([0, 1], 10)
    env.simulations.velocities[1][:] = 1e30
    assert env.step(still, both).info["diverged"].tolist() == [False, True]
    env.reset([0, 1], 10)
    assert "diverged" not in env.step(still, both).info
