"""Policies by id, fixed players and the central critic."""

import shutil

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
from commands import ROOT
from tiny_runs import resumes_alike

import rlsys
from rlsys.store.run import Run

SMALL = {"rollout.lanes": 8, "rollout.shard_size": 4, "rollout.segment": 20, "policy.hidden": [8]}
SMALL |= {"algorithm.minibatch": 64, "algorithm.learning_rate": 0.01, "algorithm.epochs": 3}
WORKSHOP, NIM = ({"env": {"id": f"kinds.games:{name}"}, **SMALL} for name in ("Workshop", "Nim"))


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    keys = {"steps": 6000, "runtime.checkpoint_every_s": 0.5}
    return rlsys.train(WORKSHOP, keys, workers=0, out=tmp_path_factory.mktemp("workshop"))


together = pytest.mark.xdist_group("workshop")


@together
def test_each_kind_of_agent_learns_a_policy_of_its_own(workshop):
    found = rlsys.evaluate(workshop.run, scenarios=16, workers=0)
    assert found["digest"] == workshop.digest
    assert found["policies"]["smith"]["agents"] == ["smith_0", "smith_1"]
    assert found["policies"]["buyer"]["return"] == 1
    assert found["policies"]["smith"]["return"] > -0.5
    assert found["return"] == pytest.approx(np.mean(list(found["agents"].values())))
    last = rlsys.read_metrics(workshop.run).to_pylist()[-1]
    assert last["buyer/return"] > 0.8 > 0 > last["smith/return"]
    assert last["buyer/kl"] != last["smith/kl"]
    assert rlsys.verify(workshop.run)["ok"]


@together
def test_a_policy_is_loaded_and_exported_by_agent_or_id(workshop, tmp_path):
    assert [rlsys.load_policy(workshop.run, agent="buyer")(wish) for wish in (0, 1)] == [1, 2]
    smith, gauge = rlsys.load_policy(workshop.run, agent="smith_1"), np.float32([0.3])
    assert smith(gauge) == rlsys.load_policy(workshop.run, agent="smith")(gauge)
    rlsys.export(workshop.run, agent="smith", sample=False, out=tmp_path / "smith.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "smith.onnx")
    (action,) = session.run(["action"], {session.get_inputs()[0].name: gauge[None]})
    assert action[0] == pytest.approx(smith(gauge), abs=1e-5)
    for agent, told in ((None, "several policies"), ("smith_2", "no policy for smith_2")):
        with pytest.raises(rlsys.InputError, match=f"{told}.*buyer, smith_0, smith_1"):
            rlsys.load_policy(workshop.run, agent=agent)


@together
def test_each_policy_gets_a_dataset_in_its_own_spaces(workshop, tmp_path):
    found = rlsys.collect(workshop.run, episodes=4, out=tmp_path / "all", workers=0)
    assert (found["steps"], found["policies"]["buyer"]["steps"]) == (4 * 9, 4)
    buyer, smith = (pq.read_table(tmp_path / "all" / name) for name in ("buyer", "smith"))
    assert [len(each["obs"][0]) for each in (buyer, smith)] == [2, 1]
    assert set(buyer["actions"].to_pylist()) <= {1, 2}
    assert set(smith["agent"].to_pylist()) == {1, 2}
    assert -1 < min(buyer["action_logp"].to_pylist()) < 0
    rlsys.collect(workshop.run, episodes=4, agent="smith_0", out=tmp_path / "one", workers=0)
    assert pq.read_table(tmp_path / "one") == smith
    checked = rlsys.verify(tmp_path / "one")
    assert checked["ok"] and "hashes alone" in checked["notes"][0]


@together
def test_a_run_starts_from_each_policy_and_a_callback_gets_them(workshop, tmp_path):
    given = []
    keys = {"steps": 1, "agents.share": False, "algorithm.learning_rate": 0.0}
    more = {"init_from": workshop.run, "on_iteration": lambda _, __, each: given.append(each)}
    rlsys.train(WORKSHOP, keys, workers=0, out=tmp_path, **more)
    assert list(given[0]) == ["buyer", "smith_0", "smith_1"]
    assert [given[0]["buyer"](wish) for wish in (0, 1)] == [1, 2]
    before = Run.open(workshop.run).policies()["smith"][1].weights
    assert np.array_equal(Run.open(tmp_path).policies()["smith_1"][1].weights, before)


@together
def test_a_fixed_run_is_stored_and_is_not_trained(workshop, tmp_path):
    shutil.copytree(workshop.run, tmp_path / "teacher")
    keys = {"agents.fixed": {"smith": str(tmp_path / "teacher")}, "steps": 300}
    whole = rlsys.train(WORKSHOP, keys | {"steps": 600}, workers=0, out=tmp_path / "whole")
    rlsys.train(WORKSHOP, keys, workers=0, out=(run := tmp_path / "run"))
    shutil.rmtree(tmp_path / "teacher")
    resumed = rlsys.train(WORKSHOP, keys | {"steps": 600}, workers=0, out=run, resume=True)
    assert resumed.digest == whole.digest
    found = rlsys.evaluate(run, scenarios=16, workers=0)
    assert found["return"] == found["agents"]["buyer"]
    random = rlsys.evaluate("random", WORKSHOP, scenarios=16, workers=0)
    assert found["agents"]["smith_0"] > 0.6 * random["agents"]["smith_0"]
    assert rlsys.load_policy(run)(0) in (1, 2)


def test_a_policy_learns_to_beat_a_fixed_function_and_only_its_return_counts(tmp_path):
    keys = {"agents.fixed": {"player_0": "kinds.games:timid_nim"}, "steps": 3000}
    run = rlsys.train(NIM, keys, workers=0, out=tmp_path).run
    found = rlsys.compare(run, "random", scenarios=16, workers=0)
    assert found["a"]["return"] == 1 > found["b"]["return"]
    assert rlsys.read_metrics(run)["return"][-1].as_py() > 0.8


@pytest.mark.parametrize(("stateful", "body"), [(True, "mlp"), (False, "recurrent")])
def test_a_central_critic_explains_what_an_agent_cannot_see(stateful, body, tmp_path):
    def explained(central):
        job = {"env": {"id": "kinds.games:Secret", "options": {"stateful": stateful}}, **SMALL}
        keys = {"agents.central_critic": central, "agents.share": False, "policy.body": body}
        out = tmp_path / str(central)
        run = resumes_alike(job, keys | {"steps": 2500}, out)
        return rlsys.read_metrics(run)["left/explained_variance"][-1].as_py()

    assert explained(False) < 0.2 < 0.8 < explained(True)


@pytest.mark.parametrize(
    ("job", "keys", "message"),
    [
        (WORKSHOP, {"agents.policies": {"*": "all"}}, "buyer and smith_0 have different spaces"),
        (WORKSHOP, {"agents.policies": {"smyth_0": "a"}}, "Did you mean 'smith_0'"),
        (WORKSHOP, {"agents.fixed": {"*": "random"}}, "no agent to learn"),
        (WORKSHOP, {"agents.fixed": {"buyer": "runs/none"}}, "no such run"),
        (WORKSHOP, {"agents.fixed": {"buyer": str(ROOT / "tests/samples/ppo-v2")}}, "don't match"),
        ({"env": WORKSHOP["env"]}, {"algorithm.name": "reinforce"}, "several policies.*ppo"),
        ({"env": WORKSHOP["env"]}, {"algorithm.name": "dqn"}, "dqn needs"),
        ({"env": NIM["env"]}, {"algorithm.name": "dqn", "agents.central_critic": True}, "PPO's"),
        (
            {"env": NIM["env"]},
            {"algorithm.name": "dqn", "algorithm.buffer_size": 10**9, "steps": 10**9},
            "GiB of memory",
        ),
        (NIM, {"agents.teams": [["player_0"]]}, "each agent .* in one team"),
        ("CartPole-v1", {"agents.central_critic": True}, "has one agent"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_any_work(job, keys, message, tmp_path):
    with pytest.raises(rlsys.InputError, match=message):
        rlsys.train(job, keys, workers=0, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["relay-v2", "rivals-v2"])
def test_a_run_of_0_2_0_that_shared_one_policy_resumes_as_it_began(name, tmp_path):
    shutil.copytree(ROOT / "tests" / "samples" / name, run := tmp_path / "run")
    before = Run.open(run).metrics()
    keys = {"steps": 300, "runtime.accept_changed_code": True}
    result = rlsys.train(run / "job.toml", keys, workers=0, out=run, resume=True)
    rows = Run.open(run).metrics()
    assert rows[: len(before)] == before != rows
    assert "rating" not in rows[-1]
    assert "new episodes were started" not in str(result.warnings)
    assert ("wins" in rlsys.compare(run, "random", scenarios=4, workers=0)) == ("rivals" in name)
