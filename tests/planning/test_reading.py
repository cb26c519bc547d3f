import json

import numpy as np
import pytest
from commands import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import rlsys
from rlsys.bench.understanding import score
from rlsys.core.errors import InputError
from rlsys.planning.domain import Domain, Example
from rlsys.planning.domains import load_domain
from rlsys.planning.planner import Planner
from rlsys.planning.request import Request

SETS = ROOT / "benchmarks/planner"
BLOCKS = """(define (domain blocks) (:predicates (on ?x ?y) (ontable ?x) (clear ?x) (handempty)
        (holding ?x))
  (:action pick-up :parameters (?x) :precondition (and (clear ?x) (ontable ?x) (handempty))
    :effect (and (not (ontable ?x)) (not (clear ?x)) (not (handempty)) (holding ?x)))
  (:action put-down :parameters (?x) :precondition (holding ?x)
    :effect (and (not (holding ?x)) (clear ?x) (handempty) (ontable ?x)))
  (:action stack :parameters (?x ?y) :precondition (and (holding ?x) (clear ?y))
    :effect (and (not (holding ?x)) (not (clear ?y)) (clear ?x) (handempty) (on ?x ?y)))
  (:action unstack :parameters (?x ?y) :precondition (and (on ?x ?y) (clear ?x) (handempty))
    :effect (and (holding ?x) (clear ?y) (not (clear ?x)) (not (handempty)) (not (on ?x ?y)))))"""
PILE = """(define (problem pile) (:domain blocks) (:objects a b c d_1)
  (:init (handempty) (on a b) (ontable b) (ontable c) (ontable d_1) (clear a) (clear c) (clear d_1))
  (:goal (on d_1 c)))"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    (folder / "domain.pddl").write_text(BLOCKS)
    (folder / "problem.pddl").write_text(PILE)
    return {"domain": folder / "domain.pddl", "problem": folder / "problem.pddl"}


@pytest.fixture(scope="module")
def domains(files):
    folders = {name: SETS / name for name in ("courier", "greenhouse", "cafe")}
    folders["blocks"] = files["domain"].parent
    return {
        n: load_domain(f / "domain.pddl", problem=f / "problem.pddl") for n, f in folders.items()
    }


@pytest.fixture(scope="module")
def literal():
    """A planner that fails if it asks any model."""
    bare = Planner()
    bare.model = bare.encoder = bare.entailment = None
    return bare


@pytest.mark.parametrize(
    ("name", "task", "facts"),
    [
        ("blocks", "b should be on top of c. c should be on top of a", "(on b c) (on c a)"),
        ("blocks", "stack b c, stack c a and stack a d_1", "(on b c) (on c a) (on a d_1)"),
        ("blocks", "stack b a", "(on b a)"),
        ("blocks", "I want C under block D 1", "(on d_1 c)"),
        ("blocks", "Build this: c is on a; b is on c", "(on c a) (on b c)"),
        ("blocks", "pick up c and put it on a", "(on c a)"),
        ("blocks", "Take a off b, but don't move c", "(not (on a b)) (ontable c)"),
        ("courier", "wiegh parcels 2 and 3", "(weighed p2) (weighed p3)"),
        ("courier", "Wrap the fragile parcels", "(wrapped p2) (wrapped p4)"),
        ("courier", "Weigh p2, then wrap him", "(weighed p2) (wrapped p2)"),
        ("courier", "Swap p3 and p4", "(at p3 school) (at p4 harbour)"),
        ("courier", "p1 to the school, p2 to the harbour", "(at p1 school) (at p2 harbour)"),
        ("courier", "If p1 is weighed, wrap it; otherwise weigh it", "(wrapped p1)"),
        ("courier", "Wrap p2 unless it is fragile. Weigh p2", "(weighed p2)"),
        (
            "courier",
            "Wrap every parcel except p3 and p4",
            "(wrapped p1) (wrapped p2) (not (wrapped p3)) (not (wrapped p4))",
        ),
        (
            "greenhouse",
            "Prune the fern and put the shears back",
            "(pruned fern) (on shears potting-bench)",
        ),
        ("courier", "End of shift, so p2 can be weighed", "(weighed p2)"),
        ("courier", "Could someone wrap p2 first and p1 afterwards?", "(wrapped p2) (wrapped p1)"),
        ("courier", "Weigh whatever is at the harbour", "(weighed p3)"),
        ("courier", "Wrap the parcel that has already been weighed", "(wrapped p1)"),
        ("courier", "Put p1 at the site where p4 is", "(at p1 school)"),
        ("greenhouse", "Repot everything on the windowsill", "(repotted basil) (repotted cactus)"),
        (
            "greenhouse",
            "Open the side vent and close the other one",
            "(open side-vent) (not (open roof-vent))",
        ),
        (
            "cafe",
            "Neither the mug nor the white cup should be dirty",
            "(not (dirty mug)) (not (dirty white-cup))",
        ),
    ],
)
def test_a_goal_in_the_domains_own_words_is_read_as_facts_with_no_model(
    literal, domains, name, task, facts
):
    answer = literal.plan(Request(task, domains[name]))
    assert (sorted(answer.facts), answer.reason) == (
        sorted(facts.replace(") (", ")|(").split("|")),
        None,
    )


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("Wrap p2 after you weigh it", "weigh p2; wrap p2"),
        ("Weigh p2, but first wrap it", "wrap p2; weigh p2"),
        ("Wrap p2 and p1, in that order", "wrap p2; wrap p1"),
        (
            "Take p1 to the school using the red van",
            "load p1 red van depot; refuel red van; drive red van depot school; unload p1 red van "
            "school",
        ),
        (
            "Load p3 into the blue van, drive it to the school and unload p3",
            "load p3 blue van harbour; drive blue van harbour school; unload p3 blue van school",
        ),
    ],
)
def test_a_plan_keeps_to_the_order_and_the_means_that_are_asked_for(deaf, domains, task, steps):
    assert "; ".join(deaf.plan(Request(task, domains["courier"])).steps) == steps


@pytest.mark.parametrize(
    ("name", "task", "reason"),
    [
        ("blocks", "Put a on c and c on a", "cannot both hold"),
        ("blocks", "Put b on c without moving a", "without 'move a'"),
        ("blocks", "Is c on a?", "asks for nothing"),
        ("courier", "If p2 is weighed, wrap it", "not so that 'p2 is weighed'"),
        ("courier", "Weigh p2. If it is weighed, wrap it", "depends on whether"),
        ("courier", "If it rains, wrap p1", "depends on whether"),
        ("courier", "Wrap p7", "no object 'p7'"),
        ("courier", "Wash the van", "red-van or blue-van"),
        ("courier", "Wrap", "which object"),
        ("greenhouse", "Open the side vent, off for the roof vent", "a verb of its own"),
        ("courier", "Wrap p1 twice", "'twice'"),
        ("courier", "p1 is at the school. Wrap it", "not so in the first state"),
        ("courier", "Wrap p1. Actually no, weigh it", "takes back"),
        ("greenhouse", "Keep the roof vent open and turn on the heater", "cannot both hold"),
    ],
)
def test_what_is_impossible_or_not_understood_is_declined_with_its_cause(
    literal, domains, name, task, reason
):
    answer = literal.plan(Request(task, domains[name]))
    assert (answer.steps, reason in answer.reason) == ((), True), answer.reason


def test_the_entailment_model_takes_a_paraphrase_and_no_mere_neighbour(planner, domains):
    for task, facts in {
        "Give the fern a trim": ("(pruned fern)",),
        "Chuck the cactus on the compost heap": ("(on cactus compost-heap)",),
        "Fertilise the basil": (),
        "Harvest the basil": (),
        "Water the fern and email the owner": (),
    }.items():
        assert planner.plan(Request(task, domains["greenhouse"])).facts == facts, task


def test_a_history_counts_towards_an_order_and_a_failed_step_is_avoided(literal, domains):
    def steps(task, **history):
        return literal.plan(Request(task, domains["blocks"], **history)).steps

    task = "Put c on a, then put c on d_1"
    assert steps(task, done=("stack c a",)) == ("unstack c a", "stack c d 1")
    assert len(steps(task)) == 4
    assert steps("Put a on the table", failed=("put down a",)) == ()


def test_with_no_task_the_problems_own_goal_is_planned_as_pddl(files):
    (plan,) = rlsys.plan(**files)["plans"]
    assert (plan["facts"], plan["pddl"]) == (["(on d_1 c)"], ["(pick-up d_1)", "(stack d_1 c)"])
    assert plan["optimal"] is True
    with pytest.raises(InputError, match="Say what to achieve"):
        rlsys.plan(domain=SETS / "cafe/domain.pddl", problem=SETS / "cafe/problem.pddl")


def test_a_listed_move_is_every_move_that_ends_there():
    folder = SETS / "cafe"
    world = load_domain(
        folder / "domain.pddl", folder / "actions.txt", problem=folder / "problem.pddl"
    ).world
    routes = {op.objects for op in world.operators["go to sink"]}
    assert routes == {(spot, "sink") for spot in ("counter", "sink", "table1", "table2", "table3")}


def test_a_part_of_an_examples_task_does_not_stand_for_its_plan(deaf):
    actions = [f"move {bus} to {place}" for bus in ("bus1", "bus2") for place in ("yard", "bay")]
    domain = Domain(actions, [Example("park bus2 in the yard", ("move bus2 to yard",))])
    assert deaf.plan(Request("Park bus2 in the yard", domain)).steps == ("move bus2 to yard",)
    assert deaf.plan(Request("Have the buses parked in the yard", domain)).steps == ()


def test_the_benchmark_judges_goals_invariants_and_order(literal, tmp_path):
    right = {"task": "Wrap p2, then weigh it", "goal": ["(weighed p2)"], "expect": "plan"}
    cases = [
        right | {"order": [["(wrapped p2)", "(weighed p2)"]], "keep": ["(not (wrapped p1))"]},
        right | {"order": [["(weighed p2)", "(wrapped p2)"]]},
        right | {"keep": ["(not (wrapped p2))"]},
        right | {"goal": ["(wrapped p1)"]},
        right | {"expect": "decline"},
        right | {"task": "Wrap p7"},
    ]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    rows = score(literal, tmp_path / "cases.jsonl", SETS / "courier", "pddl")
    assert [row["verdict"] for row in rows] == ["right", *["wrong"] * 4, "declined"]


class Deaf:
    """Stands in for models that find nothing alike, so that only the rules are tried."""

    def encode(self, texts):
        return np.zeros((len(texts), 1))

    encode_cached = encode

    def judge(self, pairs):
        return [(0.0, 0.0) for _ in pairs]

    agreement = judge


WORDS = (
    "wrap load drive put leave swap use p1 p2 parcels van red depot school the all every other it "
    "them there "
    "except not don't without and or then after before if unless to in from with back is should "
    "be 2 , . : ?"
)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=9).map(" ".join))
def test_any_words_get_a_checked_plan_or_a_reason(domains, deaf, task):
    answer = deaf.plan(
        Request(f"{task} p1" if not any(map(str.isalnum, task)) else task, domains["courier"])
    )
    assert bool(answer.steps) != bool(answer.reason)


@pytest.fixture(scope="module")
def deaf():
    planner = Planner()
    planner.model, planner.encoder, planner.entailment = None, Deaf(), Deaf()
    return planner
