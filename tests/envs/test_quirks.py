"""Ordinary environments either work, or are refused with the cause. None is silently wrong."""

import os
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
from small import train, value

import rlsys
from rlsys.envs.counting import simulator_steps
from rlsys.envs.factory import EnvFactory
from rlsys.job.env import EnvConfig
from rlsys.repro import env_check as check
from rlsys.store.run import Run

either = pytest.mark.parametrize("algorithm", ["reinforce", "ppo"])


def played(run, tmp_path):
    """Return a few episodes, which a dataset must agree with."""
    episodes = list(rlsys.rollouts(run, episodes=3, workers=0))
    rlsys.collect(run, episodes=3, out=tmp_path / "data", workers=0)
    rewards = np.concatenate([episode.rewards for episode in episodes])
    np.testing.assert_allclose(pq.read_table(tmp_path / "data")["rewards"], rewards, rtol=1e-6)
    return episodes


@pytest.fixture(scope="module")
def dial(tmp_path_factory):
    """Trains on the plain task, with which the odd ones are compared, once for each setting."""
    runs = {}

    def trained(*settings, **options):
        if (key := repr((settings, options))) not in runs:
            runs[key] = train(tmp_path_factory.mktemp("dial") / "run", "Dial", *settings, **options)
        return runs[key]

    return trained


@either
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("OneWorld", {}),
        ("OneWorld", {"length": 50}),
        *(("Jealous", {"how": how}) for how in ("raise", "crash", "spoil")),
    ],
)
def test_copies_that_disturb_each_other_take_turns_and_learn_as_others_do(
    env, options, algorithm, dial, tmp_path
):
    length = options.get("length", 5)
    tiny = {"rollout.episodes": 8, "rollout.shard_size": 4} if length > 5 else {}
    result = train(tmp_path / "run", env, algorithm, 600, tiny, **options)
    plain = dial(algorithm, 600, tiny, length=length)
    ours, theirs = Run.open(result.run), Run.open(plain.run)
    assert result.reproducible
    assert (ours.content["exclusive"], theirs.content["exclusive"]) == (True, False)
    assert [row["return"] for row in ours.metrics()] == [row["return"] for row in theirs.metrics()]
    assert value(result.run, 4) == value(plain.run, 4)
    alone = rlsys.rollouts(plain.run, episodes=3, workers=0)
    for episode, expected in zip(played(result.run, tmp_path), alone, strict=True):
        assert np.array_equal(episode.observations, expected.observations)


def test_taking_turns_is_announced(caplog, tmp_path):
    train(tmp_path / "run", "OneWorld", "reinforce", 1, length=4)
    assert "one copy at a time in each process: its copies disturb each other" in caplog.text


@pytest.mark.parametrize(
    ("how", "said"),
    [("crash", "crashed"), ("raise", "port"), ("slow", None)],
)
def test_a_trial_that_goes_wrong_harms_nothing(how, said, caplog, tmp_path):
    result = train(tmp_path / "run", "Moody", "reinforce", 1, how=how, home=os.getpid())
    assert result.reproducible
    assert not Run.open(result.run).content["exclusive"]
    assert said in caplog.text if said else not caplog.text


@pytest.mark.parametrize(("env", "exclusive"), [("Jealous", True), ("Moody", False)])
def test_a_call_that_hangs_decides_no_bit_and_the_job_says_how_to_go_on(
    env, exclusive, monkeypatch, tmp_path
):
    monkeypatch.setattr(check, "LIMIT_S", 0.5)
    options = {"how": "hang"} | ({"home": os.getpid()} if env == "Moody" else {})
    with pytest.raises(rlsys.InputError, match=r"--set env\.exclusive=true"):
        train(tmp_path / "run", env, "reinforce", 1, **options)
    stated = {"env.exclusive": exclusive}
    result = train(tmp_path / "run", env, "reinforce", 1, stated, **options)
    assert result.reproducible
    assert Run.open(result.run).content["exclusive"] == exclusive
    assert result.digest == train(tmp_path / "plain", "Dial", "reinforce", 1, stated).digest


def test_a_slow_simulator_is_checked_in_few_steps_which_are_counted(monkeypatch, tmp_path):
    monkeypatch.setattr(check, "has_fixed_order", lambda: False)
    options = {"log": str(log := tmp_path / "steps"), "step_s": 0.002}
    env_factory = EnvFactory.of(EnvConfig(id="quirks:Logged-v0", options=options), tmp_path)
    before, env_factory = simulator_steps(), check.checked(env_factory)
    assert env_factory.exclusive
    assert not check.other_order(env_factory)
    assert 0 < simulator_steps() - before == log.stat().st_size < 200
    check.checked(env_factory)
    assert simulator_steps() - before == log.stat().st_size < 200, "It is not played again."


def test_what_only_the_long_trial_finds_is_refused_and_changes_no_shape(monkeypatch, tmp_path):
    monkeypatch.setattr(check, "_FAST_S", 10)
    monkeypatch.setattr(check, "_TRIAL_S", 1000)
    monkeypatch.setattr(check, "_STEPS", 200)
    with pytest.raises(rlsys.InputError, match=r"disturb each other. Add --set env\.exclusive"):
        train(tmp_path / "run", "LateWorld", "reinforce", 1, length=50)
    keys = {"env.exclusive": True, "rollout.episodes": 4}
    assert train(tmp_path / "run", "LateWorld", "reinforce", 1, keys, length=50).reproducible


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("CutNumbers", "declared as int32, but holds float32"),
        ("BareReset", r"return the pair \(observation, info\)"),
        ("SeedlessReset", "must take seed="),
        ("OldStep", "old Gym interface"),
        ("WrappedOldStep", "old Gym interface"),
        ("Counting", "Give the Box the bounds"),
        ("ScaledRewards", "policy.normalize"),
        ("ScaledInside", "policy.normalize"),
    ],
)
def test_every_command_refuses_a_broken_interface_before_any_work(env, cause, job_file, tmp_path):
    job, out = job_file(f"quirks:{env}-v0"), tmp_path / "out"
    for command in (
        lambda: rlsys.train(job, out=out),
        lambda: rlsys.train(job, {"algorithm.name": "ppo"}, out=out),
        lambda: rlsys.evaluate("random", job),
        lambda: rlsys.collect("random", job, episodes=1, out=out),
        lambda: rlsys.rollouts("random", job, episodes=1),
    ):
        with pytest.raises(rlsys.InputError, match=cause):
            command()
    assert not out.exists()


@either
@pytest.mark.parametrize(
    ("env", "twin"), [("BoxedReward", "Dial"), ("NarrowActions", "Dial"), ("Lamp", "BrightLamp")]
)
def test_another_form_of_the_same_task_gives_the_same_bits(env, twin, algorithm, dial, tmp_path):
    keys = {"policy.centre_images": False}  # Means of other levels round differently.
    result = train(tmp_path / env, env, algorithm, 300, keys)
    train_twin = dial if twin == "Dial" else partial(train, tmp_path / twin, twin)
    expected = train_twin(algorithm, 300, keys)
    assert result.digest == expected.digest
    assert value(result.run, 4) == value(expected.run, 4)
    assert len(played(result.run, tmp_path)[0].rewards) == 5


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1e-9, -3), (1e9, -3)])
@pytest.mark.parametrize("baseline", ["mean", "value", "none", "ppo"])
def test_rewards_of_any_scale_are_learned_from(baseline, scale, offset, tmp_path):
    keys = {"algorithm.discount": 0.3} | (
        {} if baseline == "ppo" else {"algorithm.baseline": baseline}
    )
    algorithm = "ppo" if baseline == "ppo" else "reinforce"
    result = train(tmp_path / "run", "Dial", algorithm, 2000, keys, scale=scale, offset=offset)
    assert value(result.run) / scale - 5 * offset > 4


@either
def test_long_episodes_are_whole(algorithm, tmp_path):
    two = {"rollout.episodes": 2, "rollout.lanes": 2, "rollout.segment": 700}
    result = train(tmp_path / "run", "Dial", algorithm, 2600, two, length=1300)
    assert (Run.open(result.run).metrics()[-1]["length"], result.warnings) == (1300, [])
    assert (
        rlsys.evaluate(result.run, None, {"evaluation.actions": "greedy"}, scenarios=2, workers=0)[
            "length"
        ]
        == 1300
    )
    assert len(played(result.run, tmp_path)[0].rewards) == 1300


@either
def test_an_episode_without_end_meets_a_limit_and_every_result_says_so(
    algorithm, monkeypatch, tmp_path
):
    for module in (
        "envs.adapter",
        "sampling.rollout",
        "sampling.lanes",
        "sampling.segments",
        "analysis.evaluate",
    ):
        monkeypatch.setattr(f"rlsys.{module}.LAST_RESORT", 30)
    result = train(tmp_path / "run", "Dial", algorithm, 300, length=-1)
    evaluation = rlsys.evaluate(result.run, scenarios=2, workers=0)
    dataset = rlsys.collect(result.run, episodes=2, out=tmp_path / "data", workers=0)
    for warnings in (result.warnings, evaluation["warnings"], dataset["warnings"]):
        assert "did not end, and were cut at the limit of 30 steps" in warnings[-1]


def test_a_run_in_which_no_episode_ended_says_so(tmp_path):
    (warning,) = train(tmp_path / "run", "Dial", "ppo", 300, length=-1).warnings
    assert "No episode ended" in warning


@either
def test_rich_info_is_stored_exactly_and_success_counts(algorithm, tmp_path):
    result = train(tmp_path / "run", "Chatty", algorithm, 1)
    assert 0 < result.successes < result.episodes
    assert played(result.run, tmp_path)[0].info["clock"].tolist()[0] == 2**53 + 1
    row = pq.read_table(tmp_path / "data").to_pylist()[0]
    assert [v for v in (2**53 + 1, 0.25, "idle") if v not in row.values()] == []


@either
@pytest.mark.parametrize(
    ("env", "options", "steps", "cause"),
    [
        ("Unseeded", {"after": 4}, 1, "randomness that reset(seed) doesn't fix"),
        ("Curriculum", {"after": 3}, 1, "keeps state from one episode to the next"),
        ("ChanceForExperts", {"length": 40}, 8000, "gave other bits when played again"),
    ],
)
def test_what_a_seed_does_not_decide_is_not_promised(
    env, options, steps, cause, algorithm, tmp_path
):
    keys = {"algorithm.discount": 0.3, "rollout.episodes": 16, "rollout.shard_size": 8}
    result = train(tmp_path / "run", env, algorithm, steps, keys, **options)
    assert not result.reproducible
    assert cause in " ".join(result.warnings)


@either
@pytest.mark.parametrize(("env", "after"), [("Curriculum", 30), ("Unseeded", 200)])
def test_an_audit_finds_what_sets_in_after_the_check(env, after, algorithm, monkeypatch, tmp_path):
    monkeypatch.setattr(check, "_STEPS", 20)
    two = {"rollout.episodes": 20, "rollout.lanes": 2, "rollout.shard_size": 2}
    assert train(tmp_path / "short", env, algorithm, 1, two, after=after).reproducible
    (warning,) = train(tmp_path / "long", env, algorithm, 600, two, after=after).warnings[-1:]
    assert "gave other bits when played again" in warning


@either
@pytest.mark.parametrize("env", ["PayingHelicopter", "PayingTiger"])
def test_a_subclass_of_a_batched_environment_has_its_own_step(env, algorithm, tmp_path):
    keys = {"rollout.horizon": 6, "evaluation.horizon": 7, "rollout.episodes": 4}
    result = train(tmp_path / "run", env, algorithm, 1, keys)
    row = Run.open(result.run).metrics()[-1]
    found = rlsys.evaluate(result.run, scenarios=2, workers=0)
    assert (row["return"], found["return"]) == (pytest.approx(row["length"]), found["length"])
    assert set(played(result.run, tmp_path)[0].rewards) == {1}


@either
def test_an_empty_wrapper_changes_no_return(algorithm, tmp_path):
    keys = {
        "rollout.horizon": 60,
        "rollout.segment": 60,
        "rollout.episodes": 4,
        "policy.noise": 2.0,
    }
    wrapped, bare = (
        Run.open(train(tmp_path / str(n), env, algorithm, 1, keys).run).metrics()[0]
        for n, env in enumerate(["WrappedHelicopter", "rlsys/Helicopter-v0"])
    )
    assert bare["length"] < 60, "No crash was seen."
    assert wrapped["return"] == pytest.approx(bare["return"])


@either
def test_a_wrappers_events_guide_learning(algorithm, tmp_path):
    keys = {"language.instruction": "go right, then go left"}
    result = train(tmp_path / "run", "Announcing", algorithm, 1, keys)
    assert Run.open(result.run).metrics()[0]["shaping"] > 0


@either
def test_a_policy_that_works_only_when_sampled_is_judged_so(algorithm, tmp_path):
    found = rlsys.evaluate(train(tmp_path / "run", "Trap", algorithm, 1).run, workers=0)
    assert found["actions"] == "sampled"
    assert found["return"] > 1
