import gymnasium
import pytest
import toys

import rlsys


@pytest.mark.parametrize(
    ("seen", "actions", "steps"),
    [
        ("discrete", "discrete", 4000),
        ("dict", "box", 12000),
        ("tuple", "discrete", 4000),
        ("image", "discrete", 4000),
    ],
)
def test_defaults_learn_with_every_supported_space(seen, actions, steps, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text(f'steps = {steps}\n[env]\nid = "toys:Echo-v0"')
    options = {"seen": seen, "actions": actions}
    rlsys.train(job, {"env.options": options}, workers=0, out=tmp_path / "run")
    policy, env = rlsys.load_policy(tmp_path / "run"), toys.Echo(**options)
    assert min(env.step(policy(env.reset(seed=seed)[0]))[1] for seed in range(8)) > 0.9


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("toys:Walk-v0", {"strid": 1}, "Did you mean 'stride'"),
        ("toys:Wakl-v0", {}, "Did you mean 'Walk-v0'"),
        ("absent:Walk-v0", {}, "Cannot import the module 'absent'"),
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
    ],
)
def test_a_bad_environment_is_refused_before_anything_is_written(
    env, options, message, job_file, tmp_path
):
    with pytest.raises(rlsys.InputError, match=message):
        rlsys.train(job_file(env, **options), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_diverged_mujoco_state_stops_the_run(job_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log there.
    with pytest.raises(rlsys.RunError, match="diverged MuJoCo state at step 1 of scenario 0"):
        rlsys.train(job_file("toys:DivergingHopper-v0"), workers=0, out="run")


def test_the_job_may_set_a_longer_horizon_than_the_environment_has(job_file):
    job = job_file("toys:Constant-v0")
    assert gymnasium.spec("Constant-v0").max_episode_steps == 5
    assert rlsys.evaluate("random", job, workers=0)["return"] == 5
    assert rlsys.evaluate("random", job, {"evaluation.horizon": 9}, workers=0)["return"] == 9
