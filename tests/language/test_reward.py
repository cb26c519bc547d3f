"""With the real models, which the first test to need them loads or fits."""

import json
import pickle
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pydantic import ValidationError

import rlsys
from rlsys.core.errors import InputError
from rlsys.envs.event_names import is_approach
from rlsys.envs.factory import EnvFactory
from rlsys.envs.montezuma.env import MontezumaBatch
from rlsys.envs.montezuma.tasks import TASKS
from rlsys.job.language import LanguageConfig
from rlsys.job.load import load_job
from rlsys.language.model import RewardModel, load_model
from rlsys.language.preparing import prepare
from rlsys.language.reward import LanguageReward
from rlsys.language.scoring import describe, intended_events
from rlsys.language.steps import parse_steps
from rlsys.language.vocabulary import event_examples
from rlsys.language.wrapper import LanguageRewardWrapper
from rlsys.store.run import Run

SAMPLE = Path(__file__).parents[1] / "samples" / "reward-model.safetensors"


@pytest.fixture(scope="module")
def env():
    return MontezumaBatch()


@pytest.fixture(scope="module")
def courier():
    return EnvFactory.of(load_job("courier").env, Path()).build()


def final(env, instruction, moves, **options):
    reward = prepare(LanguageConfig(instruction=instruction, **options), env)
    actions = [env.action_names.index(move) for move in moves]
    events = intended_events(actions, env.action_names, env.event_names)
    return describe(reward, actions, events, env.action_names)["potential"][-1]


@pytest.mark.parametrize("repeats", [1, 2, 10])
def test_each_instruction_prefers_its_own_order(env, repeats):
    moves = np.repeat(["LEFT", "DOWN", "RIGHT"], repeats).tolist()
    for instruction, own in [("Left, down, right", moves), ("right, down, left", moves[::-1])]:
        assert final(env, instruction, own) > 1.2 * final(env, instruction, own[::-1])


@pytest.mark.parametrize(
    ("instruction", "meant"),
    [
        ("hop up to snag the gem above you", [{"jump", "take the item"}]),
        ("grab the medallion then go rihgt", [{"take the item"}, {"move right"}]),
        ("before you walk left, get down the rope", [{"climb down"}, {"move left"}]),
        ("stay off the ladder", [{"never climb up", "never climb down"}]),
        (
            "move right, climb down, go back the way you came",
            [{"move right"}, {"climb down"}, {"climb up"}, {"move left"}],
        ),
    ],
)
def test_real_wording_is_grounded_in_events(env, instruction, meant):
    readings = prepare(LanguageConfig(instruction=instruction), env).readings
    read = [{"never " * r.forbids + e for e in r.events if not is_approach(e)} for r in readings]
    assert read == meant


def test_another_environments_events_are_read_by_their_names_alone():
    names = ("move left", "move right", "take the key", "open the door", "toward the door")
    grid = SimpleNamespace(event_names=names)
    instruction = "use the key to unlock the door on the right"
    steps = prepare(LanguageConfig(instruction=instruction), grid).readings
    assert [list(s.events) for s in steps] == [
        ["take the key"],
        ["open the door", "toward the door"],
    ]


def test_no_example_is_a_step_of_a_built_in_instruction(env):
    steps = {s.text for task in TASKS.values() for s in parse_steps(task.instruction or "")}
    lessons = {lesson.question for lesson in event_examples(env)}
    assert len(lessons) > 25 and not lessons & steps


def test_a_step_that_cannot_be_grounded_is_warned_about_once(env, caplog):
    prepare(LanguageConfig(instruction="go left, make me a coffee, never go right"), env)
    (warning,) = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "no reward for 'make me a coffee', as it names no event" in warning


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"instruction": " ?\n"}, "empty"),
        ({"instruction": "a" * 2001}, "limit of 2,000"),
        ({"instruction": "go", "goal": "win"}, "Remove one"),
    ],
)
def test_bad_instructions_are_refused(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        LanguageConfig(**fields)


def test_what_an_environment_lacks_is_named():
    for job, instruction, cause in [
        ("cartpole", "go left", "reports no events"),
        ("cartpole", None, "no instruction of its own"),
        ("helicopter", "hover", r"\[env.events\]"),
    ]:
        with pytest.raises(InputError, match=cause):
            prepare(
                LanguageConfig(instruction=instruction),
                EnvFactory.of(load_job(job).env, Path()).build(),
            )


def test_a_repeated_launch_and_a_worker_import_no_torch(env):
    reward = prepare(LanguageConfig(), env)
    code = (
        "import sys; from rlsys.language.preparing import *;"
        "from rlsys.envs.montezuma.env import *;"
        "print(prepare(LanguageConfig(), MontezumaBatch()).readings, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == f"{reward.readings} False"


def test_the_default_frequency_model_knows_directions_but_not_their_order(env):
    def score(instruction, moves):
        return final(env, instruction, moves, potential="frequency")

    assert score("go left", ["LEFT"] * 5) > score("go left", ["RIGHT"] * 5) + 0.5
    assert score("left, then right", ["LEFT", "RIGHT"]) == score(
        "left, then right", ["RIGHT", "LEFT"]
    )


@pytest.mark.parametrize("model", [None, str(SAMPLE)])
def test_a_stored_reward_gives_the_same_potentials(courier, model):
    reward = prepare(LanguageConfig(model=model), courier)
    generator = np.random.default_rng(0)
    mask = np.arange(12)[:, None] < [12, 5]
    inputs = generator.integers(5, size=(12, 2)), generator.integers(2, size=(12, 2, 6)), mask
    potentials = reward.potentials(*inputs)
    assert np.ptp(potentials[:, 0]) > 0 and np.ptp(potentials[5:, 1]) == 0
    files = reward.to_files()
    for copy in (LanguageReward.from_files(files), pickle.loads(pickle.dumps(reward))):
        np.testing.assert_array_equal(copy.potentials(*inputs), potentials)
    newer = json.dumps(json.loads(files["language.json"]) | {"format": 99}).encode()
    with pytest.raises(InputError, match="Upgrade rlsys"):
        LanguageReward.from_files(files | {"language.json": newer})


def test_a_reading_that_the_first_release_stored_still_shapes():
    step = {"text": "go right", "events": {"move right": 0.9}, "confidence": 0.8, "times": 1}
    stored = {"format": 1, "instruction": "go right", "model_sha256": "0", "bounded": True}
    stored |= {"event_names": ["move left", "move right"], "steps": [step]}
    reward = LanguageReward.from_files({"language.json": json.dumps(stored).encode()})
    events = np.tile([0, 1], (20, 1, 1))
    assert reward.potentials(None, events, np.ones((20, 1), bool))[-1] == pytest.approx(0.5)


def test_the_sample_model_still_opens_and_other_files_are_refused(courier, env, tmp_path):
    right, left = (
        final(courier, "go right", [m] * 4, model=str(SAMPLE)) for m in ("RIGHT", "LEFT")
    )
    assert right > 0 > left
    with pytest.raises(InputError, match="fitted for 5 actions"):
        prepare(LanguageConfig(model=str(SAMPLE)), env)

    model, path = load_model(SAMPLE), tmp_path / "model"
    for data, cause in [
        (
            RewardModel(model.card.model_copy(update={"format": 2}), model.weights).to_bytes(),
            "Upgrade",
        ),
        (RewardModel(model.card, {}).to_bytes(), "damaged"),
        (SAMPLE.read_bytes()[:-100], "damaged"),
        (pickle.dumps({}), "another kind of file"),
    ]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            load_model(path)


@pytest.mark.parametrize("model", [None, SAMPLE])
@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_the_wrapper_adds_the_change_of_the_same_potential(model):
    wrapped = LanguageRewardWrapper(
        gymnasium.make("rlsys/Courier-v0", slip=0), model=model, scale=2.0
    )
    check_env(wrapped, skip_render_check=True)
    actions = np.array([1] * 14 + [4] * 3 + [3] * 14 + [4])
    wrapped.reset(seed=3)
    _, rewards, _, _, infos = zip(*map(wrapped.step, actions), strict=True)
    events = np.array([info["events"] for info in infos])
    whole = wrapped.language.potentials(actions[:, None], events[:, None], np.ones((32, 1), bool))
    task = [info["task_reward"] for info in infos]
    assert sum(task) == 1
    np.testing.assert_allclose(rewards, task + 2 * np.diff(whole[:, 0]), atol=1e-5)


def test_an_instruction_teaches_the_courier_what_the_task_reward_does_not(tmp_path):
    def successes(name, **language):
        overrides = {f"language.{key}": value for key, value in language.items()}
        return rlsys.train("courier", overrides, workers=0, out=tmp_path / name).successes

    assert successes("none", potential="none") < 20
    assert successes("ordered") > 300


def test_the_frequency_potential_teaches_the_courier_too(tmp_path):
    def train(name, steps, **language):
        language |= {"potential": "frequency", "model": str(SAMPLE)}
        keys = {"steps": steps} | {f"language.{key}": value for key, value in language.items()}
        return rlsys.train("courier", keys, workers=0, out=tmp_path / name)

    assert train("guided alone", 40_000, patience=10**6).successes > 100
    # By default an unguided learner has a turn of some 10,000 steps before the first success.
    run = train("default", 50_000)
    rows = Run.open(run.run).metrics()
    unguided = sum(b["steps"] - a["steps"] for a, b in pairwise(rows) if not b["shaping_weight"])
    assert run.successes > 100 and 8000 < unguided < 11_000
    early = [row["shaping"] for row in rows if row["steps"] <= 6000]
    assert early[-1] > early[0] + 1


def test_an_instruction_teaches_montezuma(tmp_path):
    def successes(potential):
        overrides = {"steps": 7000, "env.options.task": 8, "language.potential": potential}
        return rlsys.train("montezuma", overrides, workers=0, out=tmp_path / potential).successes

    assert successes("ordered") > 30 + 3 * successes("none")
