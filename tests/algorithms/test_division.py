"""A shard that workers divide gives the bits of the whole. Here the workers are plain objects."""

import pickle
from collections.abc import Generator
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from small import GRU, KINDS, LANES, train

import rlsys
from rlsys.core.division import Division, dividing
from rlsys.execution.local_pool import LocalPool
from rlsys.execution.pool import finish
from rlsys.store.run import Run

PLAYING = "call", "evaluate", "summarise", "episodes", "write"
MORE = {
    "masks": ("Taxi-v3", {}, {}),
    "Atari": ("ALE/Breakout-v5", {"rollout.horizon": 12}, {}),
    "a Kalman filter": ("rlsys/Helicopter-v0", {"policy.belief": True}, {"sensor_noise": 0.02}),
    "several agents": ("mpe2.simple_spread_v4:parallel_env", {}, {"max_cycles": 9}),
    "turns and two policies": ("kinds.games:Workshop", {**GRU, "agents.central_critic": True}, {}),
    "an opponent pool": ("kinds.games:Nim", {"evaluation.every": 2, "evaluation.scenarios": 4}, {}),
}
EPISODIC = "a CNN", "language", "global generators", "one copy to a process", "Hopper", "masks"
EPISODIC += "a Kalman filter", "several agents", "a curriculum"


class Team:
    """Stands for one worker, and has others play the pieces of each of its calls."""

    played = 0

    def __init__(self, factory, count):
        self._first, *self._others = [factory() for _ in range(1 + count)]

    def __getattr__(self, name):
        def call(*arguments):
            values = [
                made(worker, Division(piece=(number, len(self._others))), arguments)[1].value
                for number, worker in enumerate(self._others)
            ]
            Team.played += sum(value is not None for value in values) > 1
            return made(
                self._first, Division(played=pickle.loads(pickle.dumps(values))), arguments
            )[0]

        def made(worker, division, arguments):
            result = None
            with dividing(division):
                result = getattr(worker, name)(*arguments)
                result = finish(result) if isinstance(result, Generator) else result
            return result, division

        return call if name in PLAYING else getattr(self._first, name)

    def close(self):
        for worker in (self._first, *self._others):
            worker.close()


@pytest.fixture
def divide(monkeypatch):
    def into(count):
        def start(pool, config, stack):
            original(pool, replace(config, factory=lambda: Team(config.factory, count)), stack)

        monkeypatch.setattr(LocalPool, "__init__", start)

    original, Team.played = LocalPool.__init__, 0
    yield into
    assert Team.played


def outcome(result):
    assert result.reproducible
    return result.digest, Run.open(result.run).metrics()


@pytest.mark.parametrize(
    ("kind", "algorithm"),
    [(kind, "ppo") for kind in KINDS | MORE] + [(kind, "reinforce") for kind in EPISODIC],
)
def test_training(kind, algorithm, divide, tmp_path):
    env, keys, options = (KINDS | MORE)[kind]
    keys = LANES | {"rollout.lanes": 7, "rollout.episodes": 7, "rollout.shard_size": 5} | keys
    if algorithm == "reinforce":
        keys = {"rollout.horizon": 15} | {k: v for k, v in keys.items() if "algorithm." not in k}
    whole = outcome(train(tmp_path / "whole", env, algorithm, 100, keys, **options))
    divide(3)
    assert outcome(train(tmp_path / "divided", env, algorithm, 100, keys, **options)) == whole


@pytest.mark.parametrize(("env", "keys"), [("Dial", {}), ("OneWorld", GRU)])
def test_searching(env, keys, divide, tmp_path):
    keys = {"policy.body": keys.get("policy.body", "mlp"), "policy.hidden": [3]}
    keys |= {"algorithm.scenarios": 2, "rollout.shard_size": 6}
    whole = outcome(train(tmp_path / "whole", env, "pegasus", 200, keys, length=5))
    divide(4)
    assert outcome(train(tmp_path / "divided", env, "pegasus", 200, keys, length=5)) == whole


@pytest.mark.parametrize(
    ("policy", "job"),
    [("random", "cartpole"), ("lqr", "helicopter"), ("small:guess", "cartpole")],
)
def test_evaluating_and_collecting(policy, job, divide, tmp_path):
    def played(name):
        given = {"job": job, "overrides": {"evaluation.horizon": 30}, "workers": 0}
        evaluation = rlsys.evaluate(policy, scenarios=8, **given)
        rlsys.collect(policy, episodes=8, out=tmp_path / name, **given)
        episodes = [
            each.observations.tobytes() for each in rlsys.rollouts(policy, episodes=8, **given)
        ]
        files = [
            pq.read_table(file).to_pydict() for file in sorted((tmp_path / name).glob("*.parquet"))
        ]
        assert files
        return evaluation["return"], episodes, files

    whole = played("whole")
    divide(8)
    assert played("divided") == whole
