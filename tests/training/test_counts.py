"""What a run says of its own cost and of its best policy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small import train

import rlsys
from rlsys.core.data import fingerprint
from rlsys.store.run import Run


@pytest.mark.parametrize(("carry", "length"), [(False, 40), (True, 40), (False, 10**6)])
def test_a_slow_simulator_is_audited_in_few_steps(tmp_path, carry, length):
    keys = {"rollout.lanes": 8, "rollout.shard_size": 8, "rollout.segment": 64}
    options = {"log": str(tmp_path / "steps"), "sleep_s": 0.0005, "carry": carry, "length": length}
    result = train(tmp_path / "run", "sensors:Metered-v0", "ppo", 5000, keys, **options)
    assert result.reproducible != carry
    one_lane = result.steps / 8 if length > 40 else 0
    assert result.simulator_steps < 1.05 * result.steps + 300 + one_lane


def test_the_best_policy_rests_on_enough_episodes(tmp_path):
    keys = {"rollout.episodes": 2, "algorithm.learning_rate": 0.0}
    run = Run.open(train(tmp_path / "run", "Dial", "reinforce", 600, keys).run)
    means = np.convolve([row["return"] for row in run.metrics()], np.ones(16) / 16, "valid")
    assert run.content["best"]["score"] == pytest.approx(means.max())


def test_a_masked_policy_asks_for_its_mask(tmp_path):
    keys = {"rollout.lanes": 2}
    policy = rlsys.load_policy(train(tmp_path / "run", "Taxi", "ppo", 50, keys).run)
    with pytest.raises(rlsys.InputError, match="trained with action masks"):
        policy(0)
    assert policy(0, [0, 0, 0, 1, 0, 0]) == 3
    free = train(tmp_path / "free", "Taxi", "ppo", 50, keys | {"env.masks": False})
    assert rlsys.load_policy(free.run)(0) in range(6)


class Plain:
    def __init__(self, value):
        self.value, self.itself = value, self


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {str(n): 0},
        lambda n: {n, 5},
        Plain,
        Slotted,
        np.random.default_rng,
        lambda n: np.zeros((n, 6 // n)),
        lambda n: [[0] * n, [0] * (3 - n)],
        lambda n: [None] * n,
        lambda n: lambda: n,
    ],
)
def test_a_fingerprint_tells_any_values_apart(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


PLAIN = st.recursive(
    st.none() | st.integers(0, 2) | st.text("a\0", max_size=2),
    lambda parts: st.lists(parts, max_size=2) | st.dictionaries(st.text("ab", max_size=1), parts),
    max_leaves=4,
)


@given(PLAIN, PLAIN)
def test_fingerprints_are_equal_only_for_equal_data(one, other):
    assert (fingerprint(one) == fingerprint(other)) == (repr(one) == repr(other))
