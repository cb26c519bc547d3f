import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsys.language.steps import Link, parse_steps
from rlsys.lm.clauses import Mood


def texts(instruction):
    return [step.text for step in parse_steps(instruction)]


@pytest.mark.parametrize(
    ("instruction", "meant"),
    [
        ("Before you walk left, get down the rope", ["get down the rope", "you walk left"]),
        ("before you walk left get down the rope", ["get down the rope", "you walk left"]),
        ("go down before walking left", ["go down", "walking left"]),
        ("jump, go left after climbing down", ["jump", "climbing down", "go left"]),
        ("After you jump, go left. Then go up", ["you jump", "go left", "go up"]),
        ("go up, and before you jump, go left", ["go up", "go left", "you jump"]),
        ("go right, but first grab the gem", ["grab the gem", "go right"]),
        ("go up. go right. Before that, jump", ["go up", "jump", "go right"]),
        ("open both doors, red first", ["red", "open both doors"]),
        ("go left, after that jump", ["go left", "jump"]),
        ("go left but go down first", ["go down", "go left"]),
        ("jump when it is near and run left", ["it is near", "jump", "run left"]),
        ("1. go left\n2) jump", ["go left", "jump"]),
        ("LEFT -> DOWN → right", ["left", "down", "right"]),
        ("left down right", ["left", "down", "right"]),
        ("climb up the ladder on the left", ["climb up the ladder on the left"]),
        ("jump to get the key", ["jump to get the key"]),
        ("jump to the next platform", ["jump to the next platform"]),
    ],
)
def test_steps_come_in_the_order_meant(instruction, meant):
    assert texts(instruction) == meant


@pytest.mark.parametrize(
    ("instruction", "meant"),
    [
        ("go left under the bouncing heads", ["go left under the bouncing heads"]),
        ("wait until the spider moves right", ["wait", "the spider moves right"]),
        ("go down when spider is away", ["spider is away", "go down"]),
        ("down the ladder to next room", ["down the ladder to next room"]),
    ],
)
def test_what_other_things_do_is_no_step_of_the_players(instruction, meant):
    assert texts(instruction) == meant


def test_counts_and_prohibitions_are_noticed():
    steps = parse_steps("hop twice, jump 3 times, go left two steps, don’t go right")
    assert [(step.times, step.mood is Mood.PROHIBITION) for step in steps] == [
        (2, False),
        (3, False),
        (1, False),
        (1, True),
    ]


@pytest.mark.parametrize(
    ("text", "forbids"),
    [("don't jump or climb up", True), ("avoid the ladder", True), ("don't forget to jump", False)],
)
def test_a_prohibition_is_one_step(text, forbids):
    assert [step.mood is Mood.PROHIBITION for step in parse_steps(text)] == [forbids]


@pytest.mark.parametrize(
    ("instruction", "link", "governed"),
    [
        ("go down, and brake if you are fast", Link.IF, ["brake"]),
        ("brake if necessary", Link.IF, ["brake"]),
        ("If it rains, stop and wait. Go on", Link.IF, ["stop", "wait"]),
        ("if it rains, stop. Otherwise run", Link.IF, ["stop", "run"]),
        ("when you are fast hit the brake", Link.WHEN, ["hit the brake"]),
        ("don't jump until the gate is open", Link.UNTIL, ["don't jump"]),
        ("never leave without taking the key", Link.UNTIL, ["never leave"]),
        ("once the gate is open, don't stop", Link.AFTER, ["don't stop"]),
    ],
)
def test_a_subordinate_clause_knows_the_steps_that_it_governs(instruction, link, governed):
    steps = parse_steps(instruction)
    ((found, numbers),) = [(step.link, step.governs) for step in steps if step.link]
    assert (found, [steps[number].text for number in numbers]) == (link, governed)


@given(st.lists(st.sampled_from(["walk left", "jump", "climb up the rope"]), min_size=1))
def test_joined_steps_come_back(steps):
    assert texts(", then ".join(steps)) == steps


WORDS = "before after when you then and , . first but jump go left down to the 7 ² once that"


@given(st.one_of(st.text(max_size=80), st.lists(st.sampled_from(WORDS.split())).map(" ".join)))
def test_any_text_gives_steps_with_words_in_them(text):
    assert all(step.text.strip() and step.times >= 1 for step in parse_steps(text))


@pytest.mark.parametrize("word", ["after ", "before ", "up ", "a,"])
def test_the_longest_instruction_parses(word):
    assert texts((word * 2000)[:1995] + " jump")[-1].endswith("jump")
