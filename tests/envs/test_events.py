"""Events that a job names. Instructions here spell out their events, so no model is loaded."""

import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlsys
from rlsys.core.errors import InputError
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.event_survey import survey_events, survey_lines
from rlsys.envs.events import JobEvents
from rlsys.envs.factory import EnvFactory
from rlsys.job.events import EventSource
from rlsys.job.load import build_job, load_job
from rlsys.language.feature import stored_reward
from rlsys.language.preparing import prepare
from rlsys.language.wrapper import LanguageRewardWrapper
from rlsys.store.run import Run

PACKAGES = Path(__file__).parents[2] / "jobs" / "packages"


class Dial(gymnasium.Env):
    """Its position is the last action. It reuses its array, and says "top" only when that holds."""

    action_names = ("down", "middle", "up")
    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict({"at": spaces.Box(0, 2, (2,), int), "task": spaces.Text(9)})

    def reset(self, *, seed=None, options=None):
        self.seen, self.steps = {"at": np.zeros(2, int), "task": ("down", "up")[seed % 2]}, 0
        return self.seen, {}

    def step(self, action):
        self.seen["at"][1], self.steps = action, self.steps + 1
        info = {"dial": {"at": int(action)}} | ({"top": True} if action == 2 else {})
        return self.seen, action - 1.0, False, self.steps == 6, info


def happenings(source, name="it"):
    env = JobEvents(Dial(), {name: source})
    env.reset(seed=0)
    steps = [env.step(action)[4]["events"] for action in (0, 1, 2, 2, 1, 2)]
    return ["".join(str(int(flag)) for flag in column) for column in np.transpose(steps)]


@pytest.mark.parametrize(
    ("source", "due"),
    [
        ({"action": 1}, "010010"),
        ({"action": ["DOWN", 2]}, "101101"),
        ({"info": "top"}, "001101"),
        ({"info": "top", "becomes": True}, "001001"),
        ({"info": "dial.at", "change": "down"}, "000010"),
        ({"info": "dial.at", "change": "any"}, "011011"),
        ({"observation": "at"}, "011011"),
        ({"observation": "at[1]", "change": "up"}, "011001"),
        ({"observation": "at[-1]", "equals": 2}, "001101"),
        ({"observation": "at[:2]", "was": [0, 2], "becomes": [0, 1]}, "000010"),
        ({"observation": "at", "becomes": 2}, "001001"),
        ({"observation": "at", "action": "up"}, "001001"),
        ({"observation": "at[1]", "above": 1}, "001101"),
        ({"observation": "at[1]", "below": 1}, "100000"),
        ({"observation": "at", "above": 0, "below": 1.5}, "010010"),
        ({"info": "dial.at", "above": 0.5, "change": "up"}, "011001"),
        ({"info": "top", "below": 5}, "001101"),
        ({"reward": "negative"}, "100000"),
        ({"reward": 0}, "010010"),
    ],
)
def test_an_event_happens_when_its_source_says(source, due):
    assert happenings(source) == [due]


def test_an_approach_brings_its_retreat():
    source = {"observation": "at[1]", "change": "up"}
    assert happenings(source, "toward the top") == ["011001", "000010"]


def surveyed(events):
    env = JobEvents(Dial(), events)
    sources = {name: EventSource(**source) for name, source in events.items()}
    return survey_events(GymnasiumBatch(env, lambda: env), sources)


def test_random_play_gives_each_events_rate_and_suggests_events_that_fire(monkeypatch):
    monkeypatch.setattr("rlsys.envs.event_survey.MOST_SECONDS", np.inf)
    survey = surveyed({"rest": {"action": 1}, "burst": {"observation": "at[0]", "above": 2}})
    rates = {"steps": 1 / 3, "episodes": 1 - (2 / 3) ** 6}
    assert survey["fired"] == {"rest": pytest.approx(rates, abs=0.04)}
    assert survey["never_fired"] == ["burst"]
    suggested = tomllib.loads("\n".join(line for line in survey_lines(survey) if " = " in line))
    assert suggested["top"] == {"info": "top", "becomes": True}
    assert suggested["decrease dial at"] == {"info": "dial.at", "change": "down"}
    assert suggested["increase at 1"] == {"observation": "at[1]", "change": "up"}
    again = surveyed(suggested)
    assert list(again["fired"]) == list(suggested) and not again["suggested"]


def built(env, **language):
    job = build_job({"env": env, "language": language}, PACKAGES)
    batch = EnvFactory.of(job.env, job.folder).build()
    batch.reset([0], 5)
    return prepare(job.language, batch)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("key", "say where it comes from"),
        ({}, "no source"),
        ({"inf": "a"}, "no key 'inf'"),
        ({"info": "a", "observation": "b"}, "both"),
        ({"action": 1, "becomes": 2}, "no value to watch"),
        ({"above": 1}, "no value to watch"),
        ({"observation": "direction", "above": 2, "below": 1}, "no value is above 2 and below 1"),
        ({"observation": "image[3"}, "any indices after it"),
        ({"observation": "imag"}, "Did you mean 'image'"),
        ({"observation": "image[9, 9]"}, r"shape \(7, 7, 3\)"),
        ({"action": "pikup"}, "Did you mean 'pickup'"),
        ({"function": "taxi_events"}, "module:name"),
        ({"function": "taxi_events:_distance"}, "takes 'here'"),
    ],
)
def test_a_bad_source_is_named_before_any_work(source, cause):
    with pytest.raises(InputError, match=cause):
        built({"id": "MiniGrid-Empty-5x5-v0", "events": {"do it": source}})


def test_an_entry_that_never_comes_is_warned_of(caplog):
    events = {"move": {"info": "prob"}, "stop": {"info": "porb"}}
    built({"id": "Taxi", "events": events}, instruction="move")
    assert "'porb'" in caplog.text and "'prob'" not in caplog.text


def test_without_events_the_actions_names_serve():
    grid = {"id": "MiniGrid-Empty-5x5-v0"}
    reward = built(grid, instruction="forward, then toggle")
    rises = reward.potentials(np.array([[2, 5], [5, 2]]), None, np.ones((2, 2), bool))[-1]
    assert rises[0] > rises[1] > 0
    banning = built(grid, instruction="forward, and don't drop")
    assert banning.potentials(np.array([[4]]), None, np.ones((1, 1), bool))[-1] < 0
    with pytest.raises(InputError, match='instruction_from = "mission"'):
        built(grid)


def test_continuous_actions_take_an_instruction_too():
    events = {"move left": {"observation": 0, "change": "down"}}
    env = LanguageRewardWrapper(
        gymnasium.make("MountainCarContinuous-v0"), "move left", events=events
    )
    env.reset(seed=0)
    assert sum(env.step(np.float32([-1]))[4]["language_reward"] for _ in range(5)) == 1


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce"])
def test_each_episode_learns_its_own_instruction(algorithm, tmp_path):
    def silent():
        return gymnasium.wrappers.TransformReward(Dial(), lambda _: 0.0)

    keys = {"env.id": silent, "env.instruction_from": "task", "language": {}, "steps": 3000}
    keys |= {"algorithm": {"name": algorithm, "learning_rate": 0.05}, "policy.body": "linear"}
    keys |= {"rollout": {"lanes": 8, "segment": 16}, "stop_at_return": None}
    run = rlsys.train("cartpole", keys, workers=0, out=tmp_path).run
    policy = rlsys.load_policy(run)
    assert [policy({"at": np.zeros(2, int), "task": task}) for task in ("down", "up")] == [0, 2]
    assert set(stored_reward(Run.open(run)).potential.missions) == {"down", "up"}


def test_a_jobs_function_is_its_own_code_and_succeed_counts_successes(tmp_path):
    path = PACKAGES / "taxi-guided.toml"
    assert "taxi_events:to_passenger" in load_job(path).references
    keys = {"steps": 1, "language.instruction": "pick up the passenger", "rollout.lanes": 8}
    keys |= {"rollout.horizon": 9, "env.events.succeed": {"action": [0, 1]}}
    keys |= {"algorithm.first_segment": 32}
    result = rlsys.train(path, keys, workers=0, out=tmp_path)
    assert result.successes > 0 and Run.open(result.run).metrics()[0]["shaping"] > 0
