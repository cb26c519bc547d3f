import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsys.planning.goal import NoPlan
from rlsys.planning.prompting.commands import commands_of
from rlsys.planning.wording import are_opposite, exchange, split


@pytest.mark.parametrize(
    ("task", "wanted", "unwanted"),
    [
        ("Could you open it, then shut it, please?", ["open it", "shut it"], []),
        ("Dry the cup after you wash it", ["wash it", "dry the cup"], []),
        ("Before you leave, lock up", ["lock up", "leave"], []),
        ("Eat, but wash your hands first", ["wash your hands", "eat"], []),
        ("Eat, but wash it beforehand", ["wash it", "eat"], []),
        ("I finally woke, so read", ["i finally woke, read"], []),
        ("Eat, and make sure the fridge is not left open", ["eat", "close the fridge"], []),
        ("Hey, jobs: 1. dust it 2. mop it", ["jobs, dust it", "mop it"], []),
        ("Stow the cup, the pan and the lid", ["stow the cup and the pan and the lid"], []),
        ("Wipe it without the sponge", ["wipe it"], ["the sponge"]),
        ("Do not sit; read", ["read"], ["sit"]),
        ("Sit anywhere but the bed", ["sit anywhere"], ["the bed"]),
        ("Read and leave the lamp off", ["read"], ["switch on the lamp"]),
        ("Eat, and don't leave the fridge open", ["eat", "close the fridge"], []),
        ("Wipe it. The sponge is off limits", ["the sponge is off limits, wipe it"], ["sponge"]),
        ("Don't forget to lock up", ["lock up"], []),
        ("I don't feel well", ["i don't feel well"], []),
    ],
)
def test_a_task_is_cut_into_what_to_do_in_order_and_what_not_to_do(task, wanted, unwanted):
    clauses = commands_of(task, ["sponge"])
    assert ([clause.text for clause in clauses.wanted], clauses.unwanted) == (wanted, unwanted)


@pytest.mark.parametrize(
    "task",
    ["If it is dirty, wash it", "Wash it unless it is clean", "When the bell rings, wash it"],
)
def test_a_condition_is_declined_and_a_courtesy_is_no_condition(task):
    with pytest.raises(NoPlan, match="depends on whether"):
        commands_of(task, [])
    assert commands_of("Wash it if you can", []).wanted == [("wash it", "wash it")]


WORDS = "and but then after before not don't without the cup it first , . : leave on so 1. ( you"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8).map(" ".join))
def test_no_clause_is_empty(task):
    wanted, unwanted, _ = commands_of(task, ["cup"])
    assert all(text.strip() for text in [*(clause.text for clause in wanted), *unwanted])


@pytest.mark.parametrize(
    ("step", "form", "things"),
    [
        ("put toothbrush in trash can", "put {} in {}", ("toothbrush", "trash can")),
        ("switch on the oven", "switch on the {}", ("oven",)),
        ("turn lamp off", "turn {} off", ("lamp",)),
        ("stack a on b", "stack {} on {}", ("a", "b")),
        ("stand up", "stand up", ()),
    ],
)
def test_a_step_is_split_into_its_form_and_things(step, form, things):
    assert split(step) == (form, things)
    assert exchange(step, {}) == step


def test_opposites_are_on_one_thing():
    assert are_opposite("unlock door", "lock door") and are_opposite("take cup", "put down cup")
    assert not are_opposite("open door", "close box") and not are_opposite("cut pie", "eat pie")
