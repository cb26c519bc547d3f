"""Other people's environments, as they really behave."""

import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlsys
from rlsys.core.data import fingerprint
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.factory import EnvFactory
from rlsys.job.env import EnvConfig
from rlsys.policies.scripted import RandomController
from rlsys.sampling.rollout import roll_out

SKIP = {"id": "MaxAndSkipObservation", "skip": 4}


def factory_of(name, folder=Path(), **keys):
    return EnvFactory.of(EnvConfig(id=name, **keys), folder)


def played(name, horizon=None, **keys):
    with closing(factory_of(name, **keys).build()) as env:
        scenarios = Shard(0, Purpose.PROBE, 0, 1).scenarios()
        controller = RandomController(env.action_space)
        return roll_out(env, controller, scenarios, horizon or env.horizon, detail=True)


def test_a_wrapper_changes_nothing_of_an_atari_game_with_a_step_limit():
    keys = {"options": {"max_episode_steps": 20}}
    bare = played("ALE/Pong-v5", **keys)
    wrapped = played("ALE/Pong-v5", wrappers=["RecordEpisodeStatistics"], **keys)
    assert len(wrapped.rewards) == 20
    assert np.array_equal(wrapped.observations, bare.observations)
    assert wrapped.info["episode.l"][-1] == 20, "The wrapper saw the episode end."


@pytest.mark.parametrize(("revision", "length"), [(2, 12), (1, 3)])
def test_the_jobs_step_limit_counts_steps_and_not_skipped_frames(revision, length):
    keys = {"options": {"max_episode_steps": 12}, "revision": revision}
    episode = played("Pendulum-v1", wrappers=[SKIP, "RecordEpisodeStatistics"], **keys)
    whole = played("Pendulum-v1", length, wrappers=[SKIP])
    assert episode.rewards.tolist() == whole.rewards.tolist()
    assert episode.info["episode.l"].tolist() == [0] * (length - 1) + [length]


@pytest.mark.parametrize("name", ["PongNoFrameskip-v4", "ale_py:PongNoFrameskip-v4", "Pong-v4"])
def test_the_older_atari_ids_are_preprocessed_like_the_new(name):
    same = played("ALE/Pong-v5", 3, options={"repeat_action_probability": 0.0})
    assert np.array_equal(played(name, 3).observations, same.observations)
    assert not factory_of(name, revision=1).preprocess
    assert not factory_of(name, wrappers=["AtariPreprocessing"]).preprocess


@pytest.mark.parametrize(
    ("name", "options"), [("ALE/Backgammon-v5", {}), ("ALE/Pong-v5", {"continuous": True})]
)
def test_a_game_whose_first_action_is_no_noop_is_preprocessed_too(name, options):
    episode = played(name, 2, options=options)
    assert episode.observations.shape == (3, 4, 84, 84)
    assert np.diff(episode.info["episode_frame_number"]).tolist() == [4]
    assert episode.info["episode_frame_number"][0] > 4, "It began with idle frames."


@pytest.mark.parametrize(
    ("name", "options"),
    [("ALE/Breakout-v5", {"max_num_frames_per_episode": 150}), ("ALE/Freeway-v5", {"mode": 1})],
)
def test_a_used_game_that_is_not_loaded_again_gives_the_bits_of_gymnasiums_wrappers(name, options):
    ours, plain = (factory_of(name, options=options).build(plain=each) for each in (False, True))
    assert "load_game" in vars(ours.copies[0].unwrapped)
    controller = RandomController(ours.action_space)
    used, scenario = ([each] for each in Shard(0, Purpose.PROBE, 0, 2).scenarios())
    roll_out(ours, controller, used, 50)
    both = (roll_out(env, controller, scenario, 50, detail=True) for env in (ours, plain))
    assert len(set(map(fingerprint, both))) == 1


def test_an_envpool_game_of_two_players_is_refused():
    with pytest.raises(rlsys.InputError, match="game of 2 players"):
        factory_of("envpool:TicTacToe-v1").build()


def test_the_legal_actions_of_envpool_are_a_mask():
    episode = played("envpool:Play2048-v1", 60)
    assert not episode.action_masks.all()
    assert episode.action_masks[np.arange(len(episode.rewards)), episode.decision.actions].all()
    assert played("envpool:Play2048-v1", 2, revision=1).action_masks is None


def test_a_missing_version_of_an_id_names_the_installed_one():
    newest = factory_of("Taxi").find_spec().id
    with pytest.raises(rlsys.InputError, match=f'Write env.id = "{newest}"'):
        factory_of("Taxi-v2").build()


BROKEN = """
import gymnasium

def connect(key):
    assert key is None, key

def make(key):
    connect(key)

def wrap(env, key):
    connect(key)

class Typed(gymnasium.Env):
    def __init__(self, key):
        len(5)

gymnasium.register("Typed-v0", Typed)
"""


@pytest.mark.parametrize(
    ("name", "wrapper", "place"),
    [
        ("broken:make", None, "line 5, in connect\n    assert key is None, key"),
        ("CartPole-v1", "broken:wrap", "line 11, in wrap\n    connect(key)"),
        ("broken:Typed-v0", None, "line 15, in __init__\n    len(5)"),
        ("unimportable:make", None, "line 1, in <module>\n    1 / 0"),
        ("CartPole-v1", "unimportable:wrap", "line 1, in <module>\n    1 / 0"),
    ],
)
def test_an_error_in_making_shows_where_it_was_raised_and_no_secret(
    name, wrapper, place, tmp_path, monkeypatch
):
    (tmp_path / "broken.py").write_text(BROKEN)
    (tmp_path / "unimportable.py").write_text("1 / 0")
    monkeypatch.setenv("DOOR", "open sesame")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "broken", raising=False)
    monkeypatch.delitem(gymnasium.registry, "Typed-v0", raising=False)
    secret = {"key": {"from_env": "DOOR"}}
    keys = {"wrappers": [{"id": wrapper, **secret}]} if wrapper else {"options": secret}
    with pytest.raises(rlsys.InputError) as caught:
        rlsys.check("cartpole", {"env": {"id": name, **keys}})
    assert f".py, {place}" in str(caught.value)
    assert not any(word in str(caught.value) for word in ("sesame", "env_factory.py", "importlib"))
