"""What an instruction rewards in an environment that brings no examples, by the real model."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlsys
from rlsys.core.errors import InputError
from rlsys.job.language import LanguageConfig
from rlsys.language.ordered import OrderedPotential
from rlsys.language.preparing import prepare
from rlsys.language.reader import InstructionReader
from rlsys.language.reward import LanguageReward
from rlsys.lm.entailment import Verdict

ENGINE, RED, BLUE = "fire the main engine", "open the red door", "open the blue door"
LANDER = ("move left", "move right", "move down", "move up", ENGINE, "land safely", "crash")
DOORS = (RED, BLUE)
CAVE = ("move left", "move right", "jump", "take the gold key", "step in the lava")


def reward_for(names, instruction, **attributes):
    env = SimpleNamespace(event_names=names, **attributes)
    return prepare(LanguageConfig(instruction=instruction), env)


def final(reward, *happened):
    events = np.array([[np.equal(reward.potential.event_names, name)] for name in happened])
    return reward.potentials(None, events, np.ones((len(happened), 1), bool))[-1, 0]


@pytest.mark.parametrize(
    ("names", "instruction", "meant"),
    [
        (LANDER, "crashing is bad", ["never: crash"]),
        (LANDER, "cut the main engine and drift down", [f"never: {ENGINE}", "move down"]),
        (LANDER, "if you crash, you lose", ["never: crash"]),
        (LANDER, "don't be afraid to fire the main engine", [ENGINE]),
        (DOORS, "open both doors, starting with red", [RED, BLUE]),
        (DOORS, "open every door except the blue one", [RED, f"never: {BLUE}"]),
        (
            DOORS,
            "opening the blue door first loses the game, so open the red one",
            [f"not before the next step: {BLUE}", RED],
        ),
        (CAVE, "grab the key", ["take the gold key"]),
        (CAVE, "the lava is deadly", ["never: step in the lava"]),
        (CAVE, "touch the lava and you die", ["never: step in the lava"]),
        (CAVE, "don't jump, head west, then jump", ["never: jump", "move left", "jump"]),
    ],
)
def test_what_is_wanted_earns_and_what_is_unwanted_costs(names, instruction, meant):
    steps = [step for step in reward_for(names, instruction).readings if step.events]
    assert [step.meaning for step in steps] == meant and {step.times for step in steps} == {1}


@pytest.mark.parametrize(
    ("names", "instruction", "cause"),
    [
        (DOORS, "open the green door", "unclear if it wants 'open the"),
        (LANDER, f"{ENGINE} if you are falling too fast", "condition, 'if you are falling too"),
        (LANDER, f"when you are falling too fast, {ENGINE}", "condition, 'you are falling too"),
        (LANDER, "when you crash, move up", "condition, 'you crash'"),
        (LANDER, "crash and you lose 100 points", "unclear if it wants 'crash'"),
    ],
)
def test_a_doubtful_step_earns_nothing_and_is_reported(names, instruction, cause, caplog):
    assert not any(step.events for step in reward_for(names, instruction).readings)
    assert "guides nothing" in caplog.text and cause in caplog.text


def test_a_ban_lasts_until_its_end_has_come():
    reward = reward_for(DOORS, "leave the blue door alone until you have opened the red one")
    assert final(reward, BLUE) < 0
    assert final(reward, BLUE, RED) < final(reward, RED, BLUE) == final(reward, RED) == 1


def test_a_ban_begins_once_its_start_has_come():
    reward = reward_for(DOORS, "once the red door is open, never open the blue door")
    assert final(reward, RED, BLUE) < final(reward, BLUE, RED) == 1


WORDS = (
    "if when until once before unless without don't never and then but , . first both the it you "
    "is key gold lava jump left right go back take away from toward wait fail bad ² 7 otherwise"
)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=14), st.integers(0, 99))
def test_whatever_the_models_answer_each_step_has_events_or_a_reason(words, seed):
    generator = np.random.default_rng(seed)
    models = SimpleNamespace(
        judge=lambda pairs: [Verdict(*generator.dirichlet([0.2] * 3)[:2].tolist()) for _ in pairs],
        encode=lambda texts: generator.random((len(texts), 1)),
    )
    names = (*CAVE, "toward the key", "away from the key", "wait", "fail")
    steps = InstructionReader(names, (), None, lambda: models, lambda: models).read(" ".join(words))
    assert all(step.events or step.note for step in steps)
    assert np.isfinite(final(LanguageReward("", "", OrderedPotential(names, steps)), *names))


def test_training_begins_by_printing_the_reading(tmp_path, caplog):
    caplog.set_level("INFO", "rlsys")
    keys = {"steps": 1, "language.instruction": "move right, and never move up"}
    rlsys.train("courier", keys, workers=0, out=tmp_path)
    assert "'move right': move right\n  'never move up': never: move up" in caplog.text


@pytest.mark.parametrize(
    ("line", "cause"), [("hop -> jmup", "line 2: .* Did you mean 'jump'"), ("hop", "line 2: write")]
)
def test_a_bad_example_is_named(tmp_path, line, cause):
    (path := tmp_path / "examples.txt").write_text(f"# Mine\r\n{line}")
    with pytest.raises(InputError, match=cause):
        reward_for(CAVE, "jump", event_examples=path)
