"""`env.native_vector` with whole episodes, and its check."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import replays, resumes_alike, tiny

import rlsys
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.factory import EnvFactory
from rlsys.job.env import EnvConfig
from rlsys.policies.scripted import RandomController
from rlsys.sampling.rollout import roll_out

MODES = ["NextStep", "SameStep", "Disabled"]


def herd(**options):
    return {"id": "kinds.herd:Herd", "native_vector": True, "options": options}


def episodes_of(env, count=6, **more):
    changes = {"env": env, "policy": {}, "rollout.shard_size": 4, **more}
    return list(rlsys.rollouts("random", "cartpole", changes, episodes=count, workers=0))


@pytest.mark.parametrize("mode", MODES)
def test_episodes_are_whole_and_keep_to_their_masks_in_any_autoreset_mode(mode):
    found = episodes_of(herd(mode=mode), 12)
    assert {len(episode.rewards) for episode in found} == {2, 3, 9}
    assert len({episode.observations[0, 0] for episode in found}) == 12
    for episode in found:
        steps = np.arange(len(episode.observations))
        assert len(set(episode.observations[:, 0])) == 1
        assert np.array_equal(episode.observations[:, 1], steps)
        assert np.array_equal(episode.info["steps"], steps[1:])
        assert np.array_equal(episode.info["is_success"], steps[1:] == steps[-1])
        assert np.array_equal(episode.action_masks[:, 1], steps[:-1] % 2)
        assert episode.terminated and (episode.rewards == 1).all()


@pytest.mark.parametrize(
    "env",
    [
        *({"id": "kinds.counting:CountingVector-v0", "options": {"mode": mode}} for mode in MODES),
        {"id": "envpool:CartPole-v1"},
        {"id": "envpool:Hopper-v5", "options": {"max_episode_steps": 15}},
    ],
)
def test_members_with_seeds_of_their_own_play_the_episodes_that_they_play_alone(env):
    for ours, alone in zip(
        episodes_of(env | {"native_vector": True}), episodes_of(env), strict=True
    ):
        np.testing.assert_equal(vars(ours), vars(alone))


def test_ales_vector_gives_stacked_frames():
    with closing(
        EnvFactory.of(EnvConfig(id="ALE/Pong-v5", native_vector=True), Path()).build()
    ) as env:
        scenarios = Shard(0, Purpose.PROBE, 0, 1).scenarios()
        episode = roll_out(env, RandomController(env.action_space), scenarios, 3, detail=True)
        assert env.render(0).shape == (84, 84, 3)
    assert episode.observations.shape == (4, 4, 84, 84)
    assert np.array_equal(episode.observations[2, -1], episode.observations[3, -2])
    assert np.array_equal(np.diff(episode.info["episode_frame_number"]), [4, 4])


def test_vector_wrappers_and_a_range_of_actions_apply():
    clipped = {"id": "ClipReward", "max_reward": 1.5}
    (episode,) = episodes_of(herd() | {"wrappers": ["kinds.herd:Doubled", clipped]}, 1)
    assert (episode.rewards == 1.5).all()
    narrow = {"id": "envpool:Pendulum-v1", "native_vector": True, "action_range": [0, 1]}
    assert 0 <= episodes_of(narrow, 1)[0].actions.min() < 0.1


@pytest.mark.parametrize("odd", [None, "global", "remembers"])
def test_a_run_resumes_and_its_episodes_are_verified_and_shown(tmp_path, odd):
    changes = tiny("reinforce", env=herd(odd=odd), evaluation={"scenarios": 3, "actions": "greedy"})
    trained = resumes_alike("cartpole", changes, tmp_path)
    result = rlsys.collect(trained, episodes=5, workers=0, out=tmp_path / "data")
    assert result["reproducible"] and replays(tmp_path / "data")
    if not odd:
        shown = [rlsys.replay(trained, scenario=n, frames=2, workers=0) for n in range(3)]
        mean = np.mean([each.summary["return"] for each in shown])
        assert mean == pytest.approx(rlsys.evaluate(trained, workers=0)["return"])


def test_a_vector_with_randomness_of_its_own_is_said_to_break_the_promise():
    found = rlsys.check("cartpole", tiny("reinforce", env=herd(odd="unseeded")), workers=0)
    assert not found["reproducible"]


def test_the_check_suggests_the_key_only_where_there_is_a_vector_to_use():
    def suggestions(env):
        return rlsys.check("cartpole", {"env": env, "rollout.shard_size": 32})["suggestions"]

    assert suggestions(herd()) == suggestions({"id": "kinds.counting:Counter"}) == []
    # Each episode has a pool of its own without the key, which is many times slower.
    assert "--set env.native_vector=true" in suggestions({"id": "envpool:CartPole-v1"})[0]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"id": "Pendulum-v1"}, "has no vector form"),
        ({"id": "rlsys/Tiger-v0"}, "has no vector form"),
        ({"id": "ALE/Pong-v5", "preprocess": False}, "always preprocesses"),
        ({"id": "envpool:TicTacToe-v1"}, "game of 2 players"),
        (herd(num_envs=4), "Remove num_envs"),
        (herd(lenghts=[1]), "Did you mean 'lengths'"),
        (herd(odd="disturbs"), "disturb each other"),
        (herd(odd="ignores seeds"), "ignores reset"),
        (herd(odd="loses", mode="SameStep"), "final_obs"),
        (herd(odd="undeclared", mode="SameStep"), "autoreset_mode"),
        (herd() | {"drop_errors": 0.1}, "env.drop_errors needs a copy"),
        (herd() | {"wrappers": ["TimeAwareObservation"]}, "wraps a single environment"),
        ({"id": "CartPole-v1", "wrappers": ["NormalizeReward"]}, "statistics would differ"),
    ],
)
def test_what_cannot_be_played_as_a_vector_is_refused(env, message):
    with pytest.raises(rlsys.InputError, match=message):
        episodes_of(env | {"native_vector": True})
