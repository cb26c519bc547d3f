from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from kinds.experts import follow
from kinds.shaped import Shaped
from tiny_runs import replays, resumes_alike, tiny

import rlsys
from rlsys.cloning import algorithm as cloning
from rlsys.cloning import trust_region
from rlsys.store.run import Run

GREEDY = {"evaluation.actions": "greedy", "evaluation.scenarios": 8, "evaluation.horizon": 200}


def collected(folder, policy, job, episodes, **changes):
    return rlsys.collect(policy, job, changes, episodes=episodes, out=folder, workers=0)["dataset"]


@pytest.fixture(scope="module")
def hover(tmp_path_factory):
    data = collected(tmp_path_factory.mktemp("lqr"), "lqr", "helicopter", 100)
    return data, -rlsys.evaluate("lqr", "helicopter", GREEDY, workers=0)["return"]


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    changes = {"rollout.horizon": 100}
    return collected(
        tmp_path_factory.mktemp("pole"), "kinds.experts:balance", "cartpole", 8, **changes
    )


@pytest.mark.parametrize("algorithm", ["reinforce", "ppo"])
def test_a_clone_of_lqr_hovers_as_well_and_training_keeps_that(hover, algorithm, tmp_path):
    (data, cost), job = hover, "helicopter"
    if algorithm == "ppo":
        (job := tmp_path / "plain.toml").write_text('env.id = "rlsys/Helicopter-v0"')
    settings = {**GREEDY, "steps": 40_000, "evaluation.every": 4, "runtime.keep_checkpoints": 99}
    rlsys.train(job, settings, workers=0, out=tmp_path / "run", init_from=data)
    costs = [-row.get("evaluation_return", 0) for row in Run.open(tmp_path / "run").metrics()]
    assert -rlsys.evaluate(tmp_path / "run@0", workers=0)["return"] < 1.1 * cost
    assert 0 < max(costs) < 2 * cost


def test_without_the_trust_region_the_same_training_wrecks_the_clone(hover, tmp_path, monkeypatch):
    monkeypatch.setattr(trust_region, "MOST_CHANGE", np.inf)
    settings = {**GREEDY, "steps": 1}
    run = rlsys.train("helicopter", settings, workers=0, out=tmp_path / "run", init_from=hover[0])
    assert -rlsys.evaluate(run.run, workers=0)["return"] > 2 * hover[1]


def test_cloning_is_an_algorithm_that_streams_resumes_and_hands_on(pole, tmp_path, monkeypatch):
    monkeypatch.setattr(cloning, "POOL_BYTES", 5000)
    own = {"name": "cloning", "dataset": pole, "minibatch": 8}
    settings = {**GREEDY, **tiny("reinforce"), "algorithm": own, "steps": 1500}
    run = resumes_alike("cartpole", {**settings, "rollout.horizon": 50}, tmp_path)
    assert replays(run)
    assert Run.open(run).metrics()[-1]["agreement"] > 0.8
    assert rlsys.evaluate(run, workers=0)["return"] > 150

    start = {"job": "cartpole", "workers": 0, "init_from": run}
    whole = rlsys.train(**start, overrides=tiny("ppo"), out=tmp_path / "on")
    rlsys.train(**start, overrides=tiny("ppo", steps=1), out=tmp_path / "cut")
    resumed = rlsys.train(**start, overrides=tiny("ppo"), out=tmp_path / "cut", resume=True)
    assert resumed.digest == whole.digest
    assert Run.open(whole.run).inputs("cloning")
    assert replays(whole.run)


# The perceptron has to find its two inputs among the text's 128 and the picture's.
@pytest.mark.parametrize(("body", "steps"), [("mlp", 600), ("recurrent", 100)])
def test_parts_of_any_kind_are_cloned(body, steps, tmp_path):
    screen = spaces.Box(0, 255, (3, 3, 1), np.uint8)
    seen = spaces.Dict(bit=spaces.Discrete(2), say=spaces.Text(3, charset="ab"), screen=screen)
    moves = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, (1,))])
    env = {"env.id": partial(Shaped, seen, moves)}
    data = collected(tmp_path / "data", "kinds.experts:follow", "cartpole", 100, **env)
    own = {"name": "cloning", "dataset": data, "minibatch": 16, "learning_rate": 0.01}
    settings = {**env, **tiny("reinforce"), "algorithm": own | {"updates": 1000}, "steps": steps}
    settings["policy"] = {"body": body, "hidden": [8]}
    policy = rlsys.load_policy(rlsys.train("cartpole", settings, workers=0, out=tmp_path / "r").run)
    seen.seed(0)
    for observation in (seen.sample() for _ in range(4)):
        (choice, level), wanted = policy(observation), follow(observation)
        assert choice == wanted[0]
        assert level == pytest.approx(wanted[1], abs=0.09)


def test_demonstrations_that_do_not_fit_are_refused_before_any_work(pole, tmp_path):
    start = partial(rlsys.train, workers=0, out=tmp_path / "run")
    with pytest.raises(rlsys.InputError, match="4 values in an observation"):
        start("helicopter", init_from=pole)
    with pytest.raises(rlsys.InputError, match=r"algorithm\.dataset"):
        start("cartpole", {"algorithm.name": "cloning"})
    assert not (tmp_path / "run").exists()
