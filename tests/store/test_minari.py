from dataclasses import asdict
from functools import partial

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from kinds.shaped import Shaped
from minari.data_collector import EpisodeBuffer
from tiny_runs import tiny
from typer.testing import CliRunner

import rlsys
from rlsys.cli import app
from rlsys.cloning import algorithm as cloning

SCREEN = spaces.Box(0, 255, (40, 40, 3), np.uint8)
PARTS = {"b": spaces.MultiDiscrete([2, 3]), "a": spaces.Box(-1, 1, (2, 2)), "c": spaces.Discrete(3)}
MOVES = spaces.Tuple([spaces.Dict(PARTS), spaces.MultiBinary(2)])


@pytest.fixture(autouse=True)
def _own_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cloning, "_MOST_PASSES", 3)


@pytest.mark.parametrize(
    "env",
    [
        "rlsys/Helicopter-v0",
        "Taxi",
        "quirks:Chatty-v0",
        partial(Shaped, SCREEN, PARTS["a"]),
        partial(Shaped, MOVES, MOVES),
        partial(
            Shaped, spaces.Dict(say=spaces.Text(5, charset="ab c"), see=SCREEN, **PARTS), PARTS["b"]
        ),
    ],
)
def test_a_dataset_comes_back_unchanged_and_clones_to_the_same_bits(env):
    settings = {"env.id": env, "rollout.horizon": 6}
    rlsys.collect("random", "cartpole", settings, episodes=3, out="data", workers=0)
    assert rlsys.export("data", minari="team/trip-v0")["episodes"] == 3
    both = "data", "minari:team/trip-v0"
    ours, back = ([*map(asdict, rlsys.read_episodes(name))] for name in both)
    np.testing.assert_equal(back, ours)
    keys = tiny("ppo", **{"env.id": env, "steps": 1})
    runs = [rlsys.train("cartpole", keys, workers=0, init_from=name) for name in both]
    assert runs[0].digest == runs[1].digest


def test_minari_itself_replays_an_export_and_bad_requests_are_refused():
    rlsys.collect("random", "cartpole", episodes=2, out="data", workers=0)
    assert "pole-v0" in CliRunner().invoke(app, ["export", "data", "--minari", "pole-v0"]).stdout
    dataset = minari.load_dataset("pole-v0")
    env, seed = (
        dataset.recover_environment(),
        next(dataset.storage.get_episode_metadata([1]))["seed"],
    )
    seen = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in dataset[1].actions)]
    assert np.array_equal(seen, dataset[1].observations)
    assert dataset[1].terminations[-1]
    for call, message in [
        (partial(rlsys.export, "data", minari="pole-v0"), "already has"),
        (partial(rlsys.export, "data", minari="../pole"), "no Minari ID"),
        (partial(rlsys.export, "data"), "Add --minari"),
        (partial(rlsys.train, "cartpole", init_from="minari:none-v0"), "minari download"),
        (partial(rlsys.train, "helicopter", init_from="minari:pole-v0"), "spaces don't match"),
    ]:
        with pytest.raises(rlsys.InputError, match=message):
            call()
    assert minari.load_dataset("pole-v0").total_episodes == 2


@pytest.mark.filterwarnings("ignore:`")
@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_anothers_dataset_is_read_with_its_masks(form):
    env = gymnasium.make(next(name for name in gymnasium.registry if name.startswith("Taxi")))
    first, second = env.reset(seed=0), env.step(1)
    masks = [first[1]["action_mask"], second[4]["action_mask"]]
    steps = [first[0], second[0]], [1], [-1.0], [False], [True], {"action_mask": masks}
    buffer = EpisodeBuffer(None, None, None, *steps)
    minari.create_dataset_from_buffers("taxi-v0", [buffer], env, data_format=form)
    (episode,) = rlsys.read_episodes("minari:taxi-v0")
    assert episode.observations.argmax(axis=1).tolist() == steps[0]
    assert episode.action_masks.tolist() == [masks[0].tolist()]


class Errand(gymnasium.Env):
    """Has a key that HDF5 reads as a path, and a text outside the default charset."""

    action_space = spaces.Discrete(2)

    def __init__(self, part, entry):
        self.part, self.entry = part, entry
        self.observation_space = spaces.Dict({part: PARTS["a"], "mission": spaces.Text(30)})

    def reset(self, *, seed=None, options=None):
        return {self.part: np.zeros((2, 2), np.float32), "mission": "öffne die Tür!"}, {}

    def step(self, action):
        info = {self.entry: 0.5, "reward": 2, "mode": "läuft", "tags": ["a", "b"], "at": [1, 2]}
        seen = {self.part: np.ones((2, 2), np.float32), "mission": ""}
        return seen, 1.0, False, False, info | {"action_mask": np.ones(2, np.int8)}


@pytest.mark.parametrize(
    ("part", "entry"), [("arm/joints", "cost"), ("joints", "reward/ctrl"), ("joints", "cost")]
)
def test_any_key_and_any_text_survive_an_export(part, entry):
    settings = {"env.id": partial(Errand, part, entry), "rollout.horizon": 3}
    rlsys.collect("random", "cartpole", settings, episodes=2, out="data", workers=0)
    rlsys.export("data", minari="errand-v0")
    dataset = minari.load_dataset("errand-v0")
    assert dataset[0].observations[part].shape == (4, 2, 2)
    assert dataset[0].infos[entry].tolist() == [0, 0.5, 0.5, 0.5]
    missions = dataset[0].observations["mission"]
    assert missions == ["öffne die Tür!", "", "", ""]
    assert all(text in dataset.observation_space["mission"] for text in missions)
    both = "data", "minari:errand-v0"
    np.testing.assert_equal(*([*map(asdict, rlsys.read_episodes(name))] for name in both))


def logs(name, high, count, form="hdf5"):
    seen = np.random.default_rng(0).uniform(-1, 1, (count, 3)).astype(np.float32)
    ends = np.zeros(8, bool), np.arange(8) == 7
    buffer = EpisodeBuffer(None, None, None, seen, high * seen[:8, :1], np.zeros(8), *ends)
    both = spaces.Box(-8, 8, (3,)), spaces.Box(-high, high, (1,))
    minari.create_dataset_from_buffers(
        name, [buffer], observation_space=both[0], action_space=both[1], data_format=form
    )
    keys = tiny("ppo", **{"env.id": "Pendulum-v1", "steps": 1})
    return rlsys.train("cartpole", keys, workers=0, init_from=f"minari:{name}")


@pytest.mark.filterwarnings("ignore:`", "ignore:env_spec")
def test_logs_need_no_final_observation_but_the_same_action_bounds():
    assert logs("short-v0", 2, 8).digest == logs("whole-v0", 2, 9).digest
    with pytest.raises(rlsys.InputError, match=r"in \[-1, 1\].* takes \[-2, 2\]"):
        logs("unit-v0", 1, 9)
    with pytest.raises(rlsys.InputError, match="12 observations for 8 steps"):
        logs("long-v0", 2, 12)
