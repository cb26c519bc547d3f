"""That peers get our environment and settings, and that a race judges every contender alike."""

import time
from contextlib import closing
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from commands import run_json
from kinds.herd import Herd

import rlsys
from rlsys.bench import bare
from rlsys.bench.peers import harness, replay_settings
from rlsys.bench.peers.envs import Vector, View
from rlsys.bench.peers.settings import like_ours, tuned_for
from rlsys.bench.race import Contender, finish, mean_return
from rlsys.commands.playing import as_trained
from rlsys.commands.report import write_report
from rlsys.core.errors import InputError
from rlsys.job.load import build_job
from rlsys.policies.scripted import BatchFunction
from rlsys.sampling.players import Scripted
from rlsys.training.catalog import settled


def job_of(folder, env, **tables):
    return settled(build_job({"env": {"id": env}, **tables}, folder))


def test_the_batch_steps_as_gymnasiums_own_vector_does(tmp_path):
    view = View(job_of(tmp_path, "CartPole-v1", rollout={"horizon": 15}))
    ours, theirs = Vector(view, 3), gymnasium.vector.SyncVectorEnv([view.one_copy] * 3)
    theirs.reset(seed=0)
    seen, started, endings = ours.reset(seed=0)[0], np.ones(3, bool), set()
    for actions in np.random.default_rng(0).integers(2, size=(80, 3)):
        for row in np.flatnonzero(started):  # Each draws its own starts.
            theirs.envs[row].unwrapped.state = seen[row].astype(float)
        started = ours._ended
        seen, *outcome, _ = ours.step(actions)
        expected, *their_outcome, _ = theirs.step(actions)
        np.testing.assert_allclose(seen[~started], expected[~started], atol=1e-4)
        np.testing.assert_array_equal(outcome, their_outcome)
        endings |= set(zip(*outcome[1:], strict=True))
    assert endings >= {(True, False), (False, True)}


def test_a_race_ends_with_the_first_policy_that_meets_the_target_or_at_the_limit(tmp_path):
    job = job_of(tmp_path, "CartPole-v1", evaluation={"scenarios": 6, "horizon": 100})
    falls = BatchFunction(lambda seen: np.zeros(len(seen), int))
    balances = BatchFunction(lambda seen: (seen[:, 2] + seen[:, 3] > 0).astype(int))

    def progress():
        yield 1, lambda: falls
        while True:
            yield 2, lambda: balances

    won = finish(Contender(job, 0, 100, 600), progress(), time.time())
    assert (won["steps"], won["return"], won["seconds"]) == (2, 100, won["stopped_s"])
    lost = finish(Contender(job, 0, 100, 0), progress(), time.time())
    assert (lost["steps"], lost["seconds"]) == (1, None)


def test_an_environments_id_can_be_raced_and_reported(tmp_path):
    words = "--race", "--target", 5, "--only", "train", "--repeats", 1, "--workers", 0
    small = "--set", "rollout.segment=4", "--set", "evaluation.scenarios=4"
    (run,) = run_json("bench", "CartPole-v1", *words, *small, "--out", tmp_path)["runs"]["rlsys"]
    assert run["steps"] == 64 * 4 and run["return"] >= 5
    write_report([tmp_path], tmp_path / "race.html")
    assert "to a return of 5" in (tmp_path / "race.html").read_text()


@pytest.mark.parametrize("name", ["sb3", "sbx"])
def test_a_peer_tries_each_way_and_can_be_judged(name, tmp_path):
    pytest.importorskip(harness.LIBRARIES[name].modules[0])
    small = {"rollout": {"lanes": 2, "segment": 8}, "evaluation": {"scenarios": 2, "horizon": 5}}
    job = job_of(tmp_path, "Pendulum-v1", **small)
    settings = like_ours(job, View(job).actions)
    if name == "sb3":  # It alone has state-dependent noise.
        settings = replace(tuned_for(job), lanes=2, batch=16, minibatch=16)
    with closing(harness.start(name, job, settings, 2)) as peer:
        found = harness.fastest_way(peer, 0)
        assert peer.steps == 16 * (peer.warm_up + len(found["tried"]))
        assert {way["processes"] for way in found["tried"]} == {0, 2}
        assert found["way"].items() < max(found["tried"], key=lambda w: w["steps_per_s"]).items()
        assert -5 * 16.3 < mean_return(job, BatchFunction(peer.greedy()), 0) < 0


@pytest.mark.parametrize("name", ["sb3", "sbx"])
@pytest.mark.parametrize(("algorithm", "env"), [("sac", "Pendulum-v1"), ("dqn", "CartPole-v1")])
def test_a_peers_sac_and_dqn_make_as_many_updates_as_ours(name, algorithm, env, tmp_path):
    pytest.importorskip(harness.LIBRARIES[name].modules[0])
    own = {"name": algorithm, "updates_per_step": 0.25, "learning_starts": 0}
    job = job_of(tmp_path, env, algorithm=own, rollout={"lanes": 2, "segment": 8})
    with closing(
        harness.start(name, job, replay_settings.like_ours(job, View(job).actions), 1)
    ) as peer:
        harness.fastest_way(peer, 0)
        assert peer._model._n_updates == peer.steps / 4 > 0


@pytest.mark.parametrize("env", ["envpool:CartPole-v1", "Pendulum-v1"])
def test_rl_games_takes_our_settings_on_a_pool_or_on_copies(env, tmp_path):
    pytest.importorskip("rl_games")
    small = {"rollout": {"lanes": 2, "segment": 8}, "evaluation": {"scenarios": 2, "horizon": 5}}
    job = job_of(tmp_path, env, **small)
    with closing(harness.start("rl_games", job, like_ours(job, View(job).actions), 2)) as peer:
        peer.choices.pop("compiled", None)  # Compiling takes half a minute.
        tried = harness.fastest_way(peer, 0)["tried"]
        assert len(tried) == 2 + env.startswith("envpool")
        assert peer.steps == 16 * (1 + len(tried))
        assert -5 * 16.3 < mean_return(job, BatchFunction(peer.greedy()), 0) <= 5


@pytest.mark.parametrize("mode", ["NextStep", "Disabled"])
def test_the_bare_simulator_of_a_native_vector_is_that_vector(mode, tmp_path):
    env = {"id": "kinds.herd:Herd", "native_vector": True, "options": {"mode": mode}}
    job = settled(build_job({"env": env, "rollout": {"shard_size": 5}}, tmp_path))
    step = bare._stepper(as_trained(job, Scripted("random", tmp_path)), 60, 0)
    before = Herd.taken[0]
    assert step()[0] == 5 * (Herd.taken[0] - before) == 5 * 500


def test_a_missing_peer_is_left_out_or_refused_with_the_command_that_installs_it(monkeypatch):
    absent = harness.LIBRARIES["sbx"]._replace(modules=("no_such_library",))
    monkeypatch.setitem(harness.LIBRARIES, "sbx", absent)
    assert harness.available(["sbx"], False, 2, False) == []
    with pytest.raises(InputError, match=r'pip install "rlsys\[peers\]"'):
        rlsys.benchmark("CartPole-v1", only="sbx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "sb3, sbz"}, "cannot have 'sbz'"),
        ({"target": 1.0}, "and --race"),
        ({"race": True, "only": "train"}, "Give --target"),
        ({"only": "rllib", "workers": 0}, "give some --workers"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        rlsys.benchmark("Pendulum-v1", **options)
