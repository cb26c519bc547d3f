import logging

import pytest
from small import train

import rlsys
from rlsys.analysis.learning import learning_warnings
from rlsys.job.load import load_job

STILL = {"algorithm.learning_rate": 0.0}


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce"])
def test_a_run_that_learns_has_no_warning(tmp_path, algorithm):
    assert train(tmp_path / "run", "sensors:Gauge-v0", algorithm).warnings == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("env", ["Gauge", "Hazard"])
def test_a_run_that_learns_nothing_says_so(tmp_path, env, seed):
    keys = {"rollout.lanes": 64, "rollout.shard_size": 64, "algorithm.epochs": 1, "seed": seed}
    (warning,) = train(tmp_path / "run", f"sensors:{env}-v0", "ppo", 15_000, STILL | keys).warnings
    assert "no better than its first policy" in warning


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        ("sensors:Bell-v0", {}, "return terminated=True"),
        ("sensors:Jackpot-v0", {"size": 1e5, "rarity": 40}, "far larger than the rest"),
        ("MountainCar-v0", {"max_episode_steps": 20}, "Every episode returned -20"),
    ],
)
def test_the_warning_names_the_likely_cause(tmp_path, env, options, cause):
    (warning,) = train(tmp_path / "run", env, "ppo", 3000, STILL, **options).warnings
    assert cause in warning


def rows_of(returns, **others):
    common = {"dropped": 0, "return_std": 1.0, "length": 10.0}
    return [
        {"iteration": n, "steps": 400 * n, "episodes": 40 * n, "return": mean, **common}
        | {name: values[n - 1] for name, values in others.items()}
        for n, mean in enumerate(returns, 1)
    ]


def test_a_collapse_is_told_but_not_a_dip_or_the_other_learners_turn():
    job, rise = load_job("CartPole-v1"), [0, 2, 4, 6, 8, 10, 10, 10]
    (warning,) = learning_warnings(rows_of([*rise, 3, 3]), job)
    assert "fell from 10" in warning
    assert learning_warnings(rows_of([*rise, 9, 9]), job) == []
    assert "to 3. " in learning_warnings(rows_of([*rise, *[10] * 90, 3]), job)[0]
    assert learning_warnings(rows_of([*rise, 0, 0], unguided_turn=[0] * 8 + [1, 1]), job) == []


def test_lanes_that_cannot_get_through_an_episode_are_told_before_training(tmp_path, caplog):
    def first_message(name, lanes):
        def stop(*_):
            raise rlsys.StopTraining

        caplog.clear()
        keys = {"env.id": "Pendulum-v1", "steps": 3000, "rollout.lanes": lanes}
        (tmp_path / "job.toml").touch()
        rlsys.train(tmp_path / "job.toml", keys, workers=0, out=tmp_path / name, on_iteration=stop)
        return caplog.messages[0]

    caplog.set_level(logging.WARNING)
    assert "--set rollout.lanes=7" in first_message("many", 64)
    assert "lanes will take" not in first_message("few", 7)
