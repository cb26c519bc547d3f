"""Jobs, callbacks, networks and policies as Python objects, and `env.log_info`."""

import pickle

import gymnasium
import numpy as np
import pytest
import staged
import torch
from gymnasium import spaces
from typer.testing import CliRunner

import rlsys
from rlsys.cli import app
from rlsys.job.load import load_job
from rlsys.store.run import Run

SMALL = {"steps": 84, "rollout": {"lanes": 4, "shard_size": 2, "segment": 7}, "policy.hidden": [4]}
WHOLE = {"steps": 84, "rollout": {"episodes": 3, "shard_size": 2}, "algorithm.name": "reinforce"}


def train(job, out, keys=SMALL, **options):
    return rlsys.train(job, keys, workers=0, out=out, **options)


def test_a_job_may_be_a_file_a_dictionary_an_id_or_a_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").write_text('env.id = "staged:Staged"')
    jobs = "job.toml", {"env": {"id": staged.Staged}}, {"env.id": "staged:Staged"}, staged.Staged
    results = [train(job, None) for job in (*jobs, "staged:Staged")]
    assert len({result.digest for result in results}) == 1
    assert [result.run for result in results[:3]] == ["runs/job", "runs/Staged", "runs/Staged-2"]
    assert load_job("Taxi").env.id == "Taxi" and load_job("cartpole").steps == 400_000
    tables = {"seed": np.int64(3), "env.options.fails": False, "env": {"id": "A-v0"}}
    assert load_job(tables, {"seed": 4}).model_dump(exclude_unset=True) == {
        "seed": 4,
        "env": {"id": "A-v0", "options": {"fails": False}},
    }
    assert tables["seed"] == 3


@pytest.mark.parametrize(
    ("job", "told"),
    [
        (staged.Staged(), "cannot be a Staged"),
        ({}, "needs env.id"),
        ({1: 2}, "keys are text"),
        ({"env": {"id": staged.Staged()}}, "Cannot set env"),
        ("CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("missing.toml", "no job file"),
    ],
)
def test_what_is_no_job_is_refused(job, told, tmp_path):
    with pytest.raises(rlsys.InputError, match=told):
        train(job, tmp_path / "run")


def test_a_callback_gets_the_current_policy_and_its_metrics_are_logged(tmp_path):
    policies = []

    def measure(job, metrics, policy):
        policies.append(policy)
        metrics["probe"] = np.float32(rlsys.evaluate(policy, scenarios=2)["return"])
        metrics["steps"] = 0  # rlsys's own stay as they are.
        if metrics["iteration"] == 2:
            raise rlsys.StopTraining

    keys = SMALL | {"runtime.checkpoint_every_s": 0}
    result = train("CartPole-v1", tmp_path / "run", keys, on_iteration=measure)
    assert result.stopped == "on_iteration"
    for row, policy in zip(Run.open(result.run).metrics(), policies, strict=True):
        stored = rlsys.evaluate(f"{result.run}@{row['iteration']}", scenarios=2, workers=0)
        assert rlsys.evaluate(policy, scenarios=2)["digest"] == stored["digest"]
        assert (row["probe"], row["steps"]) == (stored["return"], 28 * row["iteration"])
    assert result.digest == train("CartPole-v1", tmp_path / "plain", keys | {"steps": 56}).digest


def test_a_third_parameter_with_a_default_keeps_it_and_a_metric_must_be_a_number(tmp_path):
    def remark(job, metrics, text="fine"):
        metrics["remark"] = text

    with pytest.raises(rlsys.InputError, match="on_iteration's metric 'remark' is 'fine'"):
        train("CartPole-v1", tmp_path / "run", on_iteration=remark)
    assert [row["iteration"] for row in Run.open(tmp_path / "run").metrics()] == [1]


@pytest.mark.parametrize(
    ("env", "keys", "entry"),
    [
        ("staged:Staged", SMALL, "cost"),
        ("staged:Staged", WHOLE, "cost"),
        ("staged:Staged", SMALL | {"rollout.horizon": 8}, "cost"),
        ("Hopper-v5", SMALL | {"steps": 250, "env.options.healthy_reward": 0.0}, "reward_forward"),
    ],
)
def test_log_info_gives_the_mean_over_episodes_of_an_entrys_sum(env, keys, entry, tmp_path):
    if env == "Hopper-v5":
        keys = keys | {"env.options.ctrl_cost_weight": 0.0}
    logged = train(env, tmp_path / "run", keys | {"env.log_info": [entry]})
    same = "length" if entry == "cost" else "return"
    rows = [*Run.open(logged.run).metrics(), rlsys.evaluate(logged.run, scenarios=3, workers=0)]
    assert [row[f"info_{entry}"] for row in rows] == [pytest.approx(row.get(same)) for row in rows]
    assert sum(row.get(same) is not None for row in rows) > 2
    assert logged.digest == train(env, tmp_path / "plain", keys).digest


def test_an_entry_that_is_never_given_is_told_and_one_that_is_text_refused(tmp_path):
    result = train("staged:Staged", tmp_path / "run", SMALL | {"env.log_info": ["cots", "cost"]})
    for warnings in (result.warnings, rlsys.evaluate(result.run, scenarios=2)["warnings"]):
        assert sum("log_info names 'cots', which" in warning for warning in warnings) == 1
    with pytest.raises(rlsys.InputError, match=r"'name', but .* 'text'"):
        train("staged:Staged", tmp_path / "text", SMALL | {"env.log_info": ["name"]})
    assert not (tmp_path / "text").exists()


def test_a_warning_is_printed_once(tmp_path, caplog):
    words = ["train", "Pendulum-v1", "--set", "steps=1", "--workers", "0", "--out", f"{tmp_path}/a"]
    printed = CliRunner().invoke(app, words).stdout
    assert "Digest" in printed and (printed + caplog.text).count("No episode ended") == 1


def test_evaluate_takes_a_function_or_a_loaded_policy(tmp_path):
    # Its level is -1, and it pays a hundredth of the action.
    played = rlsys.evaluate(lambda seen: int(seen[0] < 4), "staged:Staged", scenarios=5)
    assert played["return"] == pytest.approx(0.04 - played["length"])
    run = train("CartPole-v1", tmp_path / "run").run
    for sample, actions in ((False, "auto"), (True, "sampled")):
        stored = rlsys.evaluate(run, None, {"evaluation.actions": actions}, scenarios=4, workers=0)
        assert rlsys.evaluate(rlsys.load_policy(run, sample=sample), scenarios=4) == stored
    with pytest.raises(rlsys.InputError, match=r"comes with no job.* job="):
        rlsys.evaluate(lambda seen: 0)


class Parts(gymnasium.Env):
    observation_space = spaces.Dict(
        [("said", spaces.Text(5)), ("grid", spaces.Box(0, 1, (2, 3))), ("lamp", spaces.Discrete(3))]
    )
    action_space = spaces.Dict({"push": spaces.Box(-1, 1, (2,)), "press": spaces.Discrete(2)})

    def reset(self, *, seed=None, options=None):
        return {"said": "go", "grid": np.full((2, 3), 0.5, "f"), "lamp": 2}, {}

    def step(self, action):
        return self.reset()[0], float(action["push"][0]), False, False, {}


@pytest.mark.parametrize(
    ("env", "keys"),
    [
        ("Pendulum-v1", {"policy.body": "recurrent"}),
        ("Blackjack-v1", {}),
        ("Taxi", {}),
        (Parts, {}),
    ],
)
def test_a_loaded_policy_takes_a_batch_and_acts_as_on_each_row_alone(env, keys, tmp_path):
    run = train(env, tmp_path / "run", SMALL | keys | {"algorithm.learning_rate": 0.05}).run
    policy = rlsys.load_policy(run)
    alone = [pickle.loads(pickle.dumps(policy)) for _ in range(3)]
    space, actions = policy.spec.observation_space, policy.spec.action_space
    space.seed(0)
    vector = gymnasium.vector.utils
    for step in range(4):
        seen = [space.sample() for _ in alone]
        masks = [np.roll([1, 1, 0, 0, 0, 0], row + step) for row in range(3)]
        masks = masks if env == "Taxi" else [None] * 3
        if step == 2:
            policy.reset([False, True, False])
            alone[1].reset()
        stacked = vector.concatenate(space, seen, vector.create_empty_array(space, 3))
        found = policy(seen if step % 2 else stacked, np.array(masks) if env == "Taxi" else None)
        assert found in vector.batch_space(actions, 3)
        rows = vector.iterate(vector.batch_space(actions, 3), found)
        for action, own, *given in zip(rows, alone, seen, masks, strict=True):
            both = (spaces.flatten(actions, each) for each in (action, own(*given)))
            np.testing.assert_allclose(*both, atol=1e-5)


def test_each_row_of_a_batch_has_its_own_draws(tmp_path):
    run = train("Pendulum-v1", tmp_path / "run").run
    one, again = (rlsys.load_policy(run, sample=True)(np.zeros((5, 3))) for _ in range(2))
    assert len(set(one[:, 0])) == 5 and (one == again).all()
    with pytest.raises(rlsys.InputError, match="takes one observation"):
        rlsys.load_policy(run)(np.zeros((5, 4)))


def test_a_network_gets_the_space_its_parts_by_name_and_its_role(tmp_path):
    built, inputs = set(), []

    class Network(torch.nn.Module):
        def __init__(self, observation_space, outputs, role):
            super().__init__()
            assert observation_space == Parts.observation_space
            built.add((outputs, role))
            self.layer = torch.nn.Linear(6 + 3, outputs)

        def forward(self, parts):
            inputs.append(parts)
            return self.layer(torch.cat([parts["grid"].flatten(1), parts["lamp"]], 1))

    run = train(Parts, tmp_path / "run", SMALL | {"policy.body": Network}).run
    assert built == {(4, "actor"), (1, "critic")}
    assert rlsys.load_policy(run)(Parts().reset()[0]) in Parts.action_space
    assert inputs[-1]["lamp"].tolist() == [[0, 0, 1]] and inputs[-1]["said"].any()
    assert inputs[-1]["grid"].tolist() == [[[0.5] * 3] * 2]


def test_a_network_of_another_program_is_asked_for_by_name(tmp_path):
    with pytest.raises(rlsys.InputError, match="Net is a class or function of a script"):
        train("CartPole-v1", tmp_path / "run", {"policy.body": "__main__:Net"})
