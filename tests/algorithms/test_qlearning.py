import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from tiny_runs import replays, resumes_alike

import rlsys
from rlsys.algorithms.qlearning import QLearningConfig, Transitions, action_errors
from rlsys.policies.table import LookupTable


@given(st.integers(0, 2**31))
def test_a_table_is_a_linear_map_of_one_hot_values(seed):
    luck = np.random.default_rng(seed)
    table = LookupTable(spaces.Box(np.array([-1, 0]), np.array([1, 3]), dtype=int), 2)
    weights = luck.standard_normal(14).astype(np.float32)
    values, slopes = luck.integers([-1, 0], [2, 4], (5, 2)), luck.standard_normal((5, 2))
    hot = np.hstack([np.eye(3)[values[:, 0] + 1], np.eye(4)[values[:, 1]]])
    table.load(weights)
    outputs, backward = table.differentiate(values.astype(np.float32), None)
    np.testing.assert_allclose(outputs, hot @ weights.reshape(7, 2), atol=1e-5)
    np.testing.assert_allclose(backward(slopes), (hot.T @ slopes).ravel(), atol=1e-5)


def test_errors_pass_back_as_far_as_the_policy_would_still_act_so():
    # Three steps of one lane, of which the last ends the task. Both actions look alike, so each
    # has a chance of 1/2, where the second step's was drawn with certainty.
    at, flags = np.arange(3)[:, None], np.array([[False], [False], [True]])
    drawn, rewards = np.array([[0.5], [1.0], [0.25]]), np.array([[0.0], [0.0], [4.0]])
    memory = Transitions(None, None, at, at + 1, 0 * at, drawn, rewards, flags, flags, None)
    config = QLearningConfig(discount=0.5, trace=1.0)
    errors, _ = action_errors(memory, np.zeros((4, 2)), np.array([0.0, 1, 2, 9]), config)
    assert errors.ravel().tolist() == [0.5 + 0.5 * 0.5 * 1, 0 + 0.5 * 2, 4 - 2]


TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))


def test_it_learns_taxi_under_its_masks_and_resumes(tmp_path):
    own = {"name": "qlearning", "replays": 16, "doubt": 0.5, "temperature": 0.5}
    (job := tmp_path / "job.toml").write_text("steps = 40_000")
    run = resumes_alike(job, {"env.id": TAXI, "algorithm": own}, tmp_path)
    assert rlsys.evaluate(run, workers=0)["return"] > 0 and replays(run)


@pytest.mark.parametrize(
    ("job", "cause"), [("CartPole-v1", "Box of whole numbers"), ("Pendulum-v1", "Discrete actions")]
)
def test_what_a_table_cannot_hold_is_refused(job, cause, tmp_path):
    body = {"policy.body": "linear"} if job == "Pendulum-v1" else {}
    (path := tmp_path / "job.toml").write_text(f'env.id = "{job}"\nalgorithm.name = "qlearning"')
    with pytest.raises(rlsys.InputError, match=cause):
        rlsys.train(path, body, workers=0, out=tmp_path / "run")
