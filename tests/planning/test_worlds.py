import pytest
from studios import POTTERY, pottery

from rlsys.core.errors import InputError
from rlsys.planning.domain import Domain, Example
from rlsys.planning.domains import load_domain, own_domain
from rlsys.planning.goal import Goal
from rlsys.planning.request import Request
from rlsys.planning.search import shortest_plan


def way(domain, *steps):
    return shortest_plan(domain, domain.world.start, Goal(steps))


def test_what_is_learned_from_examples_agrees_with_the_true_world(studio):
    learned = pottery(pddl=False)
    for step in sorted({*learned.actions} - {"rinse mug"}):
        plan = way(learned, step)
        assert studio.run(plan, studio.world.start) is not None, step
        assert {*plan} - {*way(studio, step)} <= {"go to sink", "take bowl"}, step


def test_a_tool_is_needed_by_the_step_that_uses_it_wherever_it_was_taken_from():
    steps = ("go to shed", "take rake from shed", "go to lawn", "clear lawn")
    domain = Domain([*steps, "go to path", "clear path"], [Example("tidy the grass", steps)])
    assert way(domain, "clear path") == (*steps[:2], "go to path", "clear path")


def test_pddl_needs_no_lists(modelless):
    domain = load_domain(POTTERY / "domain.pddl", problem=POTTERY / "problem.pddl")
    assert modelless.plan(Request("trim the mug", domain)).steps == (
        "go to shelf sink",
        "take mug shelf",
        "go to wheel shelf",
        "trim mug",
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(:action trim", "(:acton trim", "Cannot read"),
        ("(domain pottery)", "(domain bakery)", "belongs together"),
        (":effect (swept)", ":effect (when (fan) (swept))", "'sweep-floor' has"),
    ],
)
def test_pddl_that_cannot_be_used_is_refused_with_the_cause(tmp_path, old, new, cause):
    (tmp_path / "d.pddl").write_text((POTTERY / "domain.pddl").read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_domain(tmp_path / "d.pddl", problem=POTTERY / "problem.pddl")


def test_pddl_is_read_whatever_its_case_and_encoding(tmp_path, studio):
    for name in ("domain.pddl", "problem.pddl"):
        text = (POTTERY / name).read_text().upper().replace("\n", "\r\n")
        (tmp_path / name).write_bytes(text.encode("utf-16"))
    domain = load_domain(
        tmp_path / "domain.pddl", POTTERY / "actions.txt", problem=tmp_path / "problem.pddl"
    )
    assert way(domain, "glaze mug") == way(studio, "glaze mug")


def test_a_house_of_unknown_layout_is_walked_as_its_examples_walk_it(modelless):
    things = ("office", "kitchen", "lamp", "kettle", "radio")
    actions = [f"{verb} {thing}" for verb in ("walk to", "find", "switch on") for thing in things]
    examples = [
        Example(
            task, (f"walk to {room}", f"walk to {thing}", f"find {thing}", f"switch on {thing}")
        )
        for task, room, thing in (("see", "office", "lamp"), ("boil", "kitchen", "kettle"))
    ]
    domain = own_domain("household", actions, examples)
    assert modelless.plan(Request("switch on the kettle", domain)).steps == examples[1].steps
    assert modelless.plan(Request("switch on the radio", domain)).steps[1:] == (
        "walk to radio",
        "find radio",
        "switch on radio",
    )
