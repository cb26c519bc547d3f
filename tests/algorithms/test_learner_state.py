"""What stays in the learner survives its loss, a resume and Ctrl-C, with the same bits."""

import os
import signal

import numpy as np
import pytest
from own_algorithms import BATCHES
from small import train, value

import rlsys
from rlsys.core.errors import LearnerLostError
from rlsys.store.run import Run
from rlsys.training.worker import TrainingWorker

KEYS = {"rollout.lanes": 4, "rollout.segment": 9, "policy.body": "linear", "rollout.lag": 1}
KEYS |= {"policy.normalize": False}
REPLAYING = "own_algorithms:Replaying"


def run(out, algorithm=REPLAYING, steps=720, on_iteration=None, **keys):
    (job := out.parent / "job.toml").write_text('[env]\nid = "quirks:Dial-v0"')
    keys = {**KEYS, "algorithm.name": algorithm, "steps": steps, **keys}
    return rlsys.train(job, keys, workers=0, out=out, resume=True, on_iteration=on_iteration)


def test_a_replay_buffer_resumes_after_it_has_wrapped_and_each_chunk_is_written_once(tmp_path):
    whole, written = run(tmp_path / "whole"), {}

    def look(*_):
        for path in (tmp_path / "parts").glob("checkpoints/chunk-*"):
            assert written.setdefault(path.name.split("-")[1], path.name) == path.name

    for steps in (36, 400, 720):
        parts = run(
            tmp_path / "parts", steps=steps, on_iteration=look, **{"runtime.checkpoint_every_s": 0}
        )
        look()
    assert (parts.digest, parts.reproducible, whole.reproducible) == (whole.digest, True, True)
    assert Run.open(parts.run).metrics() == Run.open(whole.run).metrics()
    assert (parts.iterations, len(written)) == (39, 20)
    assert len(list((tmp_path / "parts").glob("checkpoints/chunk-*"))) == 5
    assert rlsys.verify(parts.run)["ok"]
    assert value(parts.run) > 4


def test_a_damaged_chunk_sends_a_resume_back_to_a_checkpoint_without_it(tmp_path):
    first = run(tmp_path / "run", **{"runtime.checkpoint_every_s": 0})
    *_, before, last = Run.open(first.run).content["checkpoints"]
    (newest,) = {*last["chunks"].values()} - {*before["chunks"].values()}
    (tmp_path / "run" / newest).write_bytes(b"")
    assert run(tmp_path / "run").digest == first.digest


@pytest.mark.parametrize("algorithm", [REPLAYING, "ppo", "reinforce"])
def test_a_lost_learner_repeats_no_callback_and_no_row(algorithm, tmp_path, monkeypatch):
    steps = 1400 if algorithm == "reinforce" else 360
    calm, heard, calls, learn = (
        run(tmp_path / "calm", algorithm, steps),
        [],
        [],
        TrainingWorker.learn,
    )

    def unlucky(worker, call, *inputs):
        calls.append(result := learn(worker, call, *inputs))
        if len(calls) in (4, 6, 11):
            worker.__init__(worker._setup)
        return result

    monkeypatch.setattr(TrainingWorker, "learn", unlucky)
    stormy = run(tmp_path / "stormy", algorithm, steps, lambda _, row: heard.append(row))
    assert len(calls) > 11
    assert (stormy.digest, stormy.reproducible) == (calm.digest, True)
    assert heard == Run.open(stormy.run).metrics() == Run.open(calm.run).metrics()


def test_a_learner_that_is_always_lost_stops_the_run_with_the_cause(tmp_path, monkeypatch):
    def lost(*_):
        raise LearnerLostError("The cause.")

    monkeypatch.setattr(TrainingWorker, "learn", lost)
    with pytest.raises(
        rlsys.RunError, match=r"failed 5 times on iteration 1, last with:\nThe cause"
    ):
        run(tmp_path / "run", "ppo")


@pytest.mark.parametrize("method", ["call", "learn"])
def test_ctrl_c_stores_every_iteration_that_was_reported(method, tmp_path, monkeypatch):
    whole, heard, own = run(tmp_path / "whole", "ppo"), [], getattr(TrainingWorker, method)

    def interrupted(*arguments):
        if len(heard) == 5:
            os.kill(os.getpid(), signal.SIGINT)
        return own(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingWorker, method, interrupted)
        run(tmp_path / "run", "ppo", on_iteration=lambda _, row: heard.append(row))
    # An update that has begun is finished first.
    assert Run.open(tmp_path / "run").state().iteration == len(heard) == 5 + (method == "learn")
    assert run(tmp_path / "run", "ppo").digest == whole.digest


def test_an_algorithm_that_never_plays_ends_itself(tmp_path):
    result = run(tmp_path / "run", "own_algorithms:Offline", **{"rollout.lag": 0})
    assert (result.iterations, result.steps, result.stopped) == (3, 0, "algorithm")


@pytest.mark.parametrize("env", ["CartPole-v1", "Blackjack-v1", "MiniGrid-Empty-5x5-v0"])
def test_a_batch_has_what_the_environment_gave(env, tmp_path):
    import gymnasium
    import minigrid  # noqa: F401

    from rlsys.core.data import mapped
    from rlsys.core.scenarios import Purpose, Scenario

    keys = {"rollout": {"lanes": 3, "shard_size": 2, "segment": 40, "horizon": 15}}
    BATCHES.clear()
    train(tmp_path / "run", env, "own_algorithms:Watching", 1, keys)
    batch, bare, episode, steps = BATCHES[0], gymnasium.make(env), 0, 0
    seen, after = batch.observations, batch.next_observations
    assert batch.ended[:, 2].sum() > 1
    for t in range(40):
        if not steps:
            observation, _ = bare.reset(seed=Scenario(0, Purpose.TRAIN, 2 + 3 * episode).reset_seed)
        np.testing.assert_equal(mapped(seen, np.ndarray, lambda part, t=t: part[t, 2]), observation)
        observation, reward, terminated, *_ = bare.step(batch.actions[t, 2])
        np.testing.assert_equal(
            mapped(after, np.ndarray, lambda part, t=t: part[t, 2]), observation
        )
        steps += 1
        assert (batch.rewards[t, 2], batch.terminated[t, 2]) == (reward, terminated)
        assert batch.truncated[t, 2] == (steps == 15 and not terminated)
        if batch.ended[t, 2]:
            episode, steps = episode + 1, 0
