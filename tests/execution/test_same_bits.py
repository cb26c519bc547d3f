"""The promise itself, for every algorithm, on one private Ray that the calling program runs."""

import shlex
from functools import partial

import gymnasium
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import small
import toys
from commands import ROOT, descendants, run, run_json
from in_process import printed
from saboteur import Saboteur

import rlsys
from rlsys.execution.connect import connect
from rlsys.store.run import Run

pytestmark = pytest.mark.xdist_group("same bits")

OWN = ROOT / "jobs" / "own-algorithm.toml"
WALK = {"env": {"id": "toys:Walk-v0", "options": {"noisy": True}}, "policy.hidden": [8]}
STEER = {"env": {"id": "toys:Steer-v0"}, "policy.hidden": [8]}
FEW = {"rollout": {"episodes": 6, "shard_size": 2}}
#: Segments of seven steps end in mid-episode.
PPO = {
    "algorithm": {"name": "ppo", "epochs": 2, "minibatch": 16},
    "rollout": {"lanes": 6, "shard_size": 2, "segment": 7, "lag": 1},
}
#: Each has about so many steps in an iteration. Workers merge where there are over 16 shards.
ALGORITHMS = {
    "reinforce": (
        "cartpole",
        370,
        {**WALK, "rollout": {"episodes": 37, "shard_size": 2, "lag": 1}, "evaluation.every": 2}
        | {"env.id": "Mine-v0", "algorithm.baseline": "value", "evaluation.scenarios": 4},
    ),
    "pegasus": (
        "cartpole",
        360,
        {**WALK, "algorithm": {"name": "pegasus", "scenarios": 2, "population": 17}}
        | {"rollout.shard_size": 2, "evaluation.scenarios": 4},
    ),
    "ppo": ("cartpole", 42, {**WALK, **PPO, "algorithm.learners": 2}),
    "sac": (
        "Pendulum-v1",
        42,
        {**STEER, "rollout": PPO["rollout"]}
        | {"algorithm": {"name": "sac", "buffer_size": 100, "learning_starts": 0, "minibatch": 8}}
        | {"algorithm.updates_per_step": 0.1, "algorithm.critic_hidden": [8]},
    ),
    "curriculum": (
        "cartpole",
        42,
        {**PPO, "env": {"id": "staged:Staged", "curriculum": "staged:adapting"}, **small.LOGGED}
        | {"policy.hidden": [8], "evaluation.every": 2, "evaluation.scenarios": 4},
    ),
    "self-play": (
        "cartpole",
        42,
        {**PPO, "env": {"id": "kinds.games:Nim"}, "policy.hidden": [8]}
        | {"agents": {"share": False, "opponents": 2, "snapshot_steps": 42}},
    ),
    "own": (OWN, 120, {**STEER, **FEW, "algorithm.epochs": 2}),
}


@pytest.fixture(scope="module")
def ray():
    class OnlyInThisProgram(toys.Walk):
        pass

    gymnasium.register("Mine-v0", OnlyInThisProgram)
    with connect(None, 3):
        yield
    del gymnasium.registry["Mine-v0"]


def outcome(result):
    stored = Run.open(result.run)
    assert result.reproducible, result.warnings
    assert result.digest != stored.policy("0")[1].digest()
    return result.digest, stored.metrics(), stored.policy("best")[1].digest()


@pytest.mark.parametrize("name", ALGORITHMS)
def test_workers_faults_and_resumes_change_no_bit(name, ray, monkeypatch, tmp_path):
    job, each, keys = ALGORITHMS[name]
    keys = {**keys, "runtime.keep_checkpoints": 9}
    cues = ["call", "learn", *["merge"] * (name in ("reinforce", "pegasus"))]

    def train(out, iterations, workers, **more):
        settings = {**keys, "steps": iterations * each}
        return rlsys.train(job, settings, workers=workers, out=tmp_path / out, resume=True, **more)

    def strike(_, metrics):
        if metrics["iteration"] - 3 in range(len(cues)):
            (tmp_path / cues[metrics["iteration"] - 3]).touch()

    from rlsys.execution.ray_pool import RayPool

    calm, wait = train("calm", 8, 0), RayPool.wait_for_workers
    # So short a run could otherwise be over before all its workers have joined.
    monkeypatch.setattr(RayPool, "wait_for_workers", lambda pool, _: wait(pool, 3))
    monkeypatch.setattr("rlsys.commands.train.TrainingWorker", partial(Saboteur, tmp_path))
    train("stormy", 2, 1)
    train("stormy", 7, 3, on_iteration=strike)
    assert [cue for cue in cues if (tmp_path / cue).exists()] == []
    stormy = train("stormy", 8, 0)
    assert outcome(stormy) == outcome(calm)
    stored = Run.open(stormy.run)
    assert sum(event["fault"] for event in stored.events()) >= len(cues)
    assert {1, 3} <= {row["workers"] for row in stored.timings()}


def test_divided_shards_and_learner_processes_change_no_bit(ray, monkeypatch, tmp_path):
    keys = small.LANES | {"rollout.lanes": 6, "rollout.shard_size": 6, "algorithm.learners": 3}
    # One shard on two workers, whose episodes' actions move to the object store.
    given = "sensors:Dawdling-v0", "ppo", 12 * 42
    calm = small.train(tmp_path / "calm", *given, keys)
    monkeypatch.setattr("rlsys.commands.train.TrainingWorker", partial(Saboteur, tmp_path))

    def strike(_, metrics):
        if cue := {6: "call", 8: "learn"}.get(metrics["iteration"]):
            (tmp_path / cue).touch()

    keys |= {"runtime.learner_processes": 2}
    stormy = small.train(tmp_path / "run", *given, keys, workers=2, on_iteration=strike)
    assert outcome(stormy) == outcome(calm)
    assert Run.open(stormy.run).state().chunks
    assert not [cue for cue in ("call", "learn") if (tmp_path / cue).exists()]


def test_a_learner_with_state_is_killed_at_any_point_and_changes_no_bit(ray, monkeypatch, tmp_path):
    keys = {**WALK, "algorithm": {"name": "own_algorithms:Replaying"}, "steps": 60}
    keys |= {"policy.body": "linear", "rollout": {"lanes": 2, "shard_size": 2, "segment": 5}}
    iterations = []

    def strike(_, metrics):
        iterations.append(metrics["iteration"])
        if metrics["iteration"] == 7:
            descendants(psutil.Process(), "ray::LearnerActor")[0].kill()
        elif cue := {3: "learn", 9: "save_learner"}.get(metrics["iteration"]):
            (tmp_path / cue).touch()

    calm = rlsys.train("cartpole", keys, workers=0, out=tmp_path / "calm")
    monkeypatch.setattr("rlsys.commands.train.TrainingWorker", partial(Saboteur, tmp_path))
    stormy = rlsys.train("cartpole", keys, workers=1, out=tmp_path / "run", on_iteration=strike)
    assert outcome(stormy) == outcome(calm)
    assert iterations == list(range(1, calm.iterations + 1))
    assert sum(event["fault"] for event in Run.open(stormy.run).events()) == 3


def test_an_update_that_keeps_raising_ends_the_run_with_its_traceback(ray, job_file, tmp_path):
    tables = {"algorithm": {"name": "saboteur:Overflowing"}, "runtime": {"max_attempts": 2}}
    told = r'(?s)failed 2 times on iteration 3.*raise OverflowError\("the buffer is full"\)'
    with pytest.raises(rlsys.RunError, match=told):
        rlsys.train(job_file(tables=tables), workers=1, out=tmp_path / "run")


def test_an_idle_worker_takes_a_second_copy_of_a_straggler(ray, job_file, tmp_path):
    expected = rlsys.train(job_file(), workers=0, out=tmp_path / "calm").digest
    control = toys.Control(tmp_path / "control")
    control.plant(50, "hang")
    job = job_file(control=str(control.folder))
    assert rlsys.train(job, workers=2, out=tmp_path / "run").digest == expected
    assert {50, 51} <= control.repeats().keys()
    assert control.repeats().total() <= 8


def test_a_shard_that_keeps_failing_stops_the_run_with_a_way_to_reproduce_it(
    ray, job_file, tmp_path, caplog
):
    control = toys.Control(tmp_path / "control")
    control.plant(20, "raise", once=False)
    job, keys = job_file(control=str(control.folder)), {"runtime.max_attempts": 2}
    with pytest.raises(rlsys.RunError) as caught:
        rlsys.train(job, keys | {"rollout.episodes": 2}, workers=3, out=tmp_path / "a b")
    assert "work for at most 2 of the 3 workers" in caplog.text
    assert "raised ZeroDivisionError: the toy broke on scenarios 20" in caplog.text
    error = str(caught.value)
    assert 'raise ZeroDivisionError("the toy broke")' in error
    _, *again = shlex.split(error.partition("To reproduce it in one process: ")[2].splitlines()[0])
    assert again[-2:] == ["--workers", "0"]
    assert "scenarios 20 to 21 of iteration 11 failed" in run(*again, status=1)[1]


def test_dropped_episodes_have_the_same_bits_on_workers(ray, tmp_path):
    keys = {"env.drop_errors": 0.2}
    alone, shared = (
        small.train(tmp_path / str(n), "sensors:Solver-v0", "ppo", 1000, keys, workers=n)
        for n in (0, 2)
    )
    assert (alone.digest, alone.dropped) == (shared.digest, shared.dropped)
    assert alone.dropped


@pytest.mark.parametrize(("algorithm", "workers"), [("ppo", 0), ("ppo", 2), ("reinforce", 0)])
def test_every_call_of_the_simulator_is_counted(ray, tmp_path, algorithm, workers):
    log, keys = tmp_path / "steps", {"evaluation.every": 2, "evaluation.scenarios": 2}
    options = {"workers": workers, "resume": True, "log": str(log)}
    for steps in (1000, 4000):
        result = small.train(
            tmp_path / "run", "sensors:Metered-v0", algorithm, steps, keys, **options
        )
        assert result.steps < result.simulator_steps == log.stat().st_size


def test_workers_have_one_order_for_sets_of_strings(ray, job_file, tmp_path):
    job = job_file("quirks:Lettered-v0", {"steps": 200})
    alone = run_json("train", job, "--workers", 0, "--out", tmp_path / "alone")
    together = rlsys.train(job, workers=2, out=tmp_path / "together")
    assert (together.digest, together.reproducible) == (alone["digest"], True)


def test_several_rounds_and_changes_in_place_are_the_same_on_workers(ray, job_file, tmp_path):
    job = job_file(tables={"steps": 400, "algorithm": {"name": "own_algorithms:HillClimb"}})
    here, there = (rlsys.train(job, workers=n, out=tmp_path / str(n)) for n in (0, 2))
    assert outcome(here) == outcome(there)


@pytest.mark.parametrize("name", ["reinforce", "ppo", "several rounds"])
def test_blocks_and_the_death_of_their_actor_change_no_bit(name, ray, monkeypatch, tmp_path):
    from rlsys.execution import block_pool

    climb = {**WALK, **FEW, "algorithm": {"name": "own_algorithms:HillClimb"}}
    job, each, keys = ALGORITHMS.get(name, ("cartpole", 120, climb))
    keys = {**keys, "runtime.keep_checkpoints": 9, "steps": 5 * each}

    def strike(_, metrics):
        if metrics["iteration"] == 2 and name == "ppo":
            descendants(psutil.Process(), "ray::BlockActor")[0].kill()

    calm = rlsys.train(job, keys, workers=0, out=tmp_path / "calm")
    monkeypatch.setattr(block_pool, "worker_groups", lambda _: [range(1, 2), range(2, 3)])
    monkeypatch.setattr(block_pool, "_GATHERING_S", 60)
    blocked = rlsys.train(job, keys, workers=2, out=tmp_path / "blocks", on_iteration=strike)
    assert outcome(blocked) == outcome(calm)
    faults = [event["message"] for event in Run.open(blocked.run).events() if event["fault"]]
    assert ["died. Replacing it and them." in fault for fault in faults] == [True] * (name == "ppo")


def test_datasets_and_rollouts_are_the_same_on_workers(ray, job_file, monkeypatch, tmp_path):
    monkeypatch.setattr("rlsys.collection.driver._PART_BYTES", 1)
    stored = rlsys.train(job_file(noisy=True), {"steps": 1}, workers=0, out=tmp_path / "run").run
    for workers in (0, 2):
        rlsys.collect(stored, episodes=15, out=tmp_path / str(workers), workers=workers)
    table = pq.read_table(tmp_path / "0")
    assert table.equals(pq.read_table(tmp_path / "2"))
    rewards = [episode.rewards for episode in rlsys.rollouts(stored, episodes=15, workers=2)]
    np.testing.assert_allclose(np.concatenate(rewards), table["rewards"], rtol=1e-6)


def test_a_sweep_outlasts_failing_trials_and_resumes_only_those(ray, job_file, tmp_path):
    controls = [toys.Control(tmp_path / name) for name in ("calm", "raising", "crashing")]
    controls[1].plant(20, "raise")
    controls[2].plant(20, "crash")
    job = job_file(tables={"steps": 320, "runtime": {"max_attempts": 1}})
    grid = f"env.options.control={[str(control.folder) for control in controls]}"
    words = "sweep", job, "--grid", grid, "--seeds", 2, "--out", tmp_path / "sweep", "--resume"
    first = printed(*words, "--workers", 2)
    assert [row["runs"] for row in first["summary"]] == [2, 1, 1]
    assert "the toy broke" in first["rows"][2]["error"]
    played = len(controls[0].played())

    assert printed(*words, "--workers", 0)["failed"] == 0
    assert len(controls[0].played()) == played
    rows = pq.read_table(tmp_path / "sweep" / "results.parquet").to_pylist()
    alone = rlsys.train(job, workers=0, out=tmp_path / "alone").digest
    assert [row["digest"] == alone for row in rows] == [True, False] * 3


def test_a_search_has_one_result_on_any_workers_and_through_a_crash(ray, job_file, tmp_path):
    control = toys.Control(tmp_path / "control")
    job = job_file(control=str(control.folder), tables={"steps": 80, "rollout": {"episodes": 1}})
    how = {"search": {"algorithm.learning_rate": "log(1e-3,1)"}, "trials": 11, "seeds": 1}
    calm = rlsys.tune(job, out=tmp_path / "calm", workers=0, **how)
    control.plant(3, "crash")
    stormy = rlsys.tune(job, out=tmp_path / "stormy", workers=2, **how)
    assert not list(control.folder.glob("*.fault"))
    for key in ("best", "digest", "trials", "judged", "reproducible"):
        assert stormy[key] == calm[key]
