import pytest
from studios import POTTERY

from rlsys.core.errors import InputError
from rlsys.planning.domain import Domain, Example
from rlsys.planning.domains import load_domain, own_domain
from rlsys.planning.fact_search import FactSearch
from rlsys.planning.goal import NoPlan
from rlsys.planning.reading.requirements import Requirements
from rlsys.planning.reading.subgoals import step_subgoal
from rlsys.planning.request import Request


def way(domain, *steps):
    """Return the plan for some steps in turn, or none if it is declined."""
    world, vocabulary = domain.world, domain.world.vocabulary()
    if not all(step in vocabulary.actions for step in steps):
        return ()
    subgoals = [step_subgoal(vocabulary, step)._replace(stage=at) for at, step in enumerate(steps)]
    try:
        found = FactSearch(world, vocabulary).for_requirements(
            Requirements(vocabulary, subgoals), (), ()
        )
    except NoPlan:
        return ()
    return tuple(world.steps[op.name, *op.objects] for op in found.operators)


@pytest.mark.parametrize("name", ["pottery", "theatre", "courier", "greenhouse", "cafe"])
def test_what_is_learned_from_examples_agrees_with_the_true_world(name):
    folder = POTTERY.with_name(name)
    lists = folder / "actions.txt", folder / "examples.txt"
    true = load_domain(folder / "domain.pddl", *lists, folder / "problem.pddl")
    learned = load_domain("none", *lists)
    # No example shows where the blue van starts, or that the green cup is clean.
    unshown = {"drive blue van to harbour", "rinse green cup"}
    steps = sorted({*learned.actions} - unshown)[:: 1 if name == "pottery" else 3]
    plans = [plan for step in steps if (plan := way(learned, step))]
    assert [plan for plan in plans if true.run(plan, true.world.start) is None] == []
    assert len(plans) > 0.7 * len(steps)


def test_a_step_that_no_example_gives_ground_for_is_declined(modelless):
    steps = ("go to shed", "take rake", "go to lawn", "clear lawn")
    domain = Domain([*steps, "take hose", "mow lawn"], [Example("tidy the grass", steps)])
    for task in ("take the hose", "mow the lawn"):
        answer = modelless.plan(Request(task, domain))
        assert (answer.steps, "The examples show no way" in answer.reason) == ((), True)


def test_with_no_agent_a_step_is_planned_only_for_an_object_like_those_of_the_examples():
    actions = [f"{verb} {plane}" for verb in ("empty", "clean") for plane in ("p1", "p2", "p3")]
    actions += [f"drive van to {place}" for place in ("p1", "depot")] + ["drive cart to depot"]
    examples = [Example("tidy p1", ("clean p1",)), Example("unload p2", ("empty p2",))]
    domain = Domain(actions, examples)
    assert way(domain, "clean p1") == ("clean p1",)
    # P2 is full, which p1 may not have been. No example says anything of p3.
    assert way(domain, "clean p2") == way(domain, "clean p3") == ()


def test_a_precondition_that_one_example_meets_is_assumed_of_the_others_objects():
    actions = [f"{verb} {van}" for verb in ("fuel", "test") for van in ("v1", "v2", "v3")]
    plans = ("fuel v1", "test v1"), ("test v2",)
    domain = Domain(actions, [Example(f"try {plan[0][-2:]}", plan) for plan in plans])
    assert (way(domain, "test v1"), way(domain, "test v2"), way(domain, "test v3")) == (*plans, ())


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
        (":effect (swept)", ":effect (swpt)", "line 36: 'swpt'"),
    ],
)
def test_pddl_that_cannot_be_used_is_refused_with_the_cause(tmp_path, old, new, cause):
    (tmp_path / "d.pddl").write_text((POTTERY / "domain.pddl").read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_domain(tmp_path / "d.pddl", problem=POTTERY / "problem.pddl")


def test_pddl_is_read_whatever_its_case_dashes_and_encoding(tmp_path, studio):
    for name in ("domain.pddl", "problem.pddl"):
        text = (POTTERY / name).read_text().upper().replace("\n", "\r\n").replace(" - ", " – ")
        (tmp_path / name).write_bytes(text.encode("utf-16"))
    domain = load_domain(
        tmp_path / "domain.pddl", POTTERY / "actions.txt", problem=tmp_path / "problem.pddl"
    )
    assert way(domain, "glaze mug") == way(studio, "glaze mug") != ()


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
