import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small import train, value

import rlsys
from rlsys.core.robust import robust_merge, robust_moments
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.core.statistics import deviation, moments_of
from rlsys.store.run import Run

GAUGES = {
    "one glitch": {"wild": 1e6, "share": 0.001},
    "a sentinel": {"wild": 65535.0, "share": 0.05},
    "mostly a sentinel": {"wild": 3e38, "share": 0.7},
    "an offset": {"offset": 1.7e12, "dtype": "float64"},
    "an offset in int64": {"offset": 1e15, "unit": 30.0, "dtype": "int64", "high": 2**62},
    "false bounds": {"offset": 3000.0, "unit": 100.0, "high": 1},
    "tiny units": {"unit": 1e-9},
}


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce"])
@pytest.mark.parametrize("name", GAUGES)
def test_a_faulty_or_offset_sensor_is_learned(tmp_path, name, algorithm):
    run = train(tmp_path / "run", "sensors:Gauge-v0", algorithm, 4000, **GAUGES[name]).run
    assert value(run) > 4.7


@pytest.mark.parametrize(
    ("options", "body"),
    [({}, "mlp"), ({"high": 1000.0}, "mlp"), ({"camera": True}, "cnn")],
)
def test_a_table_with_three_axes_is_standardised(tmp_path, options, body):
    keys = {"algorithm.learning_rate": 0.002}
    run = train(tmp_path / "run", "sensors:Ledger-v0", "ppo", 1000, keys, **options).run
    assert rlsys.load_policy(run).spec.config.body == body
    assert value(run) > 4.5


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce"])
@pytest.mark.parametrize("episode", [1, 150])
def test_one_huge_reward_does_not_set_the_critics_scale(tmp_path, algorithm, episode):
    keys = {"algorithm.baseline": "value"} if algorithm == "reinforce" else {}
    seeds = [Scenario(0, Purpose.TRAIN, episode).reset_seed]
    states = [
        Run.open(
            train(tmp_path / name, "sensors:Jackpot-v0", algorithm, 1500, keys, **options).run
        ).state()
        for name, options in (("plain", {}), ("hit", {"size": 1e6, "seeds": seeds}))
    ]
    units = [
        state.learner[""].get("critic_scale", state.learned.get("value_scale"))[1]
        for state in states
    ]
    assert units[1] < 3 * units[0]


@given(st.integers(0, 999), st.floats(-1e12, 1e12), st.floats(0, 0.8), st.floats(1e3, 1e300))
def test_statistics_are_those_of_the_sound_values(seed, offset, share, wild):
    generator = np.random.default_rng(seed)
    rows = offset + generator.normal(size=(2000, 2))
    rows[generator.random(rows.shape) < share] = offset + wild
    found = robust_merge(robust_moments(rows[:700]), robust_moments(rows[700:]))
    np.testing.assert_allclose(found[1] - offset, 0, atol=0.25)
    np.testing.assert_allclose(deviation(found), 1, atol=0.2)


def test_without_outliers_they_are_the_usual_moments():
    rows = np.random.default_rng(0).normal(3, 2, (1000, 4))
    merged = robust_merge(robust_moments(rows[:300]), robust_moments(rows[300:]))
    np.testing.assert_allclose(merged, moments_of(rows), rtol=0.003)


def test_a_stuck_batch_is_forgotten_and_a_lasting_change_is_followed():
    generator = np.random.default_rng(0)
    moments = robust_moments(np.full((5000, 1), 65535.0))
    for _ in range(20):
        moments = robust_merge(moments, robust_moments(generator.normal(size=(200, 1))))
    moments = robust_merge(moments, robust_moments(generator.normal(1e9, 1, (20, 1))))
    assert deviation(moments)[0] < 1.5
    for _ in range(10):
        moments = robust_merge(moments, robust_moments(generator.normal(0, 1000, (200, 1))))
    assert deviation(moments)[0] > 300
