import random
from collections import deque

import pytest

from rlsys.bench.classical import validity
from rlsys.core.errors import InputError
from rlsys.pddl import grounding, search
from rlsys.pddl.grounding import ground
from rlsys.pddl.mutexes import may_hold, reachable_pairs, useful_operators
from rlsys.pddl.search import solve, states_along
from rlsys.pddl.syntax import read_definition

# No requirements, a type with two parents, and a constant that only the problem declares.
DOMAIN = """(in-package "PDDL")
(define (domain FERRY)
  (:types car bike - vehicle port - object bike - light)
  (:predicates (at ?v - (either car bike) ?p - port) (ferry ?p - port) (aboard ?v - vehicle)
               (route ?a ?b -port) (honked))
  (:functions (total-cost) - number (toll ?a ?b - port) - number)
  (:action board :parameters (?v - vehicle ?p - port)
    :precondition (and (at ?v ?p) (ferry ?p) (forall (?c - car) (imply (aboard ?c) (= ?p home))))
    :effect (and (aboard ?v) (increase (total-cost) 1)))
  (:action land :parameters (?v - vehicle) :precondition (aboard ?v) :effect (not (aboard ?v)))
  (:action sail :parameters (?a ?b - port)
    :precondition (and (ferry ?a) (or (route ?a ?b) (route ?b ?a)))
    :effect (and (not (ferry ?a)) (ferry ?b) (increase (total-cost) (toll ?a ?b))
      (forall (?v - vehicle) (when (aboard ?v) (and (not (at ?v ?a)) (at ?v ?b))))))
  (:action honk :precondition () :effect (honked))
  (:action wait :parameters () :effect ()))"""
PROBLEM = """(define (problem p) (:domain ferry)
  (:objects home mid-way far_off - port c - car b - bike)
  (:init (ferry home) (at c home) (at b home) (not (honked))
    (route home mid-way) (route far_off mid-way) (route home far_off) (= (total-cost) 0)
    (= (toll home mid-way) 1) (= (toll mid-way far_off) 1.5) (= (toll home far_off) 9))
  (:goal (and (at c far_off) (not (aboard c)) (exists (?v - light) (at ?v home))))
  (:metric minimize (total-cost)))"""
# Atoms of no arguments, for domains that are drawn at random.
ATOMS = [f"(p{number})" for number in range(6)]


@pytest.fixture
def load(tmp_path):
    def files(domain=DOMAIN, problem=PROBLEM):
        (tmp_path / "d.pddl").write_text(domain)
        (tmp_path / "p.pddl").write_text(problem)
        return ground(read_definition(tmp_path / "d.pddl", tmp_path / "p.pddl"))

    return files


def plan_of(grounded):
    plan, is_proven = solve(grounded.task, grounded.start, grounded.goal)
    return plan and " ".join(map(str, plan)), is_proven


def test_adl_with_costs_gets_the_cheapest_plan_and_without_a_metric_the_shortest(load):
    way = "(sail home mid-way) (sail mid-way far_off)"
    assert plan_of(load()) == (f"(board c home) {way} (land c)", True)
    unpriced = load(problem=PROBLEM.replace("(:metric minimize (total-cost))", ""))
    assert plan_of(unpriced) == ("(board c home) (sail home far_off) (land c)", True)


def test_a_recursive_derived_predicate_may_be_negated(load):
    domain = """(define (domain grid) (:predicates (wire ?a ?b) (cut ?a) (source ?a) (live ?a)
        (dead ?a))
      (:derived (live ?a) (or (source ?a) (exists (?b) (and (wire ?b ?a) (live ?b) (not
        (cut ?b))))))
      (:derived (dead ?a) (not (live ?a)))
      (:action snip :parameters (?a) :effect (cut ?a)))"""
    problem = """(define (problem p) (:domain grid) (:objects a b c d)
      (:init (source a) (wire a b) (wire b c) (wire c d) (wire d c)) (:goal (and (dead c)
        (live b))))"""
    assert plan_of(load(domain, problem)) == ("(snip b)", True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(not (ferry ?a))", "(not (fery ?a))", r"d.pddl .* line 13: 'fery' .* 'ferry'"),
        ("(ferry ?b)", "(ferry ?bb)", r"line 13: '\?bb' is no variable"),
        ("(?a ?b - port)", "(?a ?b - prot)", "line 11: 'prot' is no declared type"),
        ("(= ?p home)", "(= ?p hom)", "line 8: 'hom' is no declared object"),
        ("(at c home)", "(at c)", r"p.pddl .* line 3: 'at' takes 2 arguments"),
        (":effect (honked)", ":efect (honked)", "line 15: ':efect'"),
        (":effect (honked)", ":effect (decrease (total-cost) 1)", "numeric fluents"),
        ("(:action honk", "(:durative-action honk", "line 15: ':durative-action'"),
        (":effect ()))", ":effect ())", "brackets do not match"),
        (":precondition ()", ":precondition " + "(and " * 5000 + ")" * 5000, "nested over"),
        ("(define (problem", "(define (domain", "swapped"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_refused_with_its_file_and_line(load, old, new, cause):
    with pytest.raises(InputError, match=cause):
        load(DOMAIN.replace(old, new), PROBLEM.replace(old, new))


def test_a_problem_with_too_many_actions_is_refused_before_they_are_made(load, monkeypatch):
    monkeypatch.setattr(grounding, "MAX_GROUND_ACTIONS", 1000)
    domain = """(define (domain d) (:predicates (p))
      (:action a :parameters (?a ?b ?c ?d ?e ?f) :effect (p)))"""
    objects = " ".join(f"o{number}" for number in range(100))
    with pytest.raises(InputError, match="over 1,000 ground actions"):
        load(domain, f"(define (problem p) (:domain d) (:objects {objects}))")


def drawn(seed, is_adl):
    rng = random.Random(seed)

    def literals(count):
        return " ".join(rng.choice([a, a, f"(not {a})"]) for a in rng.sample(ATOMS, count))

    def action(number):
        needs = f"(or {literals(2)}) {literals(1)}" if is_adl else literals(rng.randint(1, 2))
        first, second, third = rng.sample(ATOMS, 3)
        more = f"(when {literals(1)} {rng.choice([third, f'(not {third})'])})" * is_adl
        effect = f"(and {first} (not {second}) {more})"
        return f"(:action a{number} :parameters () :precondition (and {needs}) :effect {effect})"

    actions = " ".join(map(action, range(7)))
    return (
        f"(define (domain d) (:requirements :adl) (:predicates {' '.join(ATOMS)}) {actions})",
        f"(define (problem p) (:domain d) (:init {' '.join(rng.sample(ATOMS, 3))}) "
        f"(:goal (and {literals(3)})))",
    )


def distances(task, start):
    found, queue = {start: 0}, deque([start])
    while queue:
        state = queue.popleft()
        for child in (
            task.after(state, op) for op in task.operators if not op.precondition & ~state
        ):
            if child not in found:
                found[child] = found[state] + 1
                queue.append(child)
    return found


@pytest.mark.parametrize("is_adl", [False, True])
def test_search_and_its_pruning_agree_with_trying_everything(load, monkeypatch, is_adl):
    solved = 0
    for seed in range(120):
        task, _, start, goal = load(*drawn(seed, is_adl))
        if goal is None:
            continue
        reached = distances(task, start)
        least = min((far for state, far in reached.items() if not goal & ~state), default=None)
        pairs = reachable_pairs(task, start)
        assert all(may_hold(pairs, state) for state in reached)
        for work in (10**6, 0):
            monkeypatch.setattr(search, "OPTIMAL_WORK", work)
            plan, is_proven = solve(task, start, goal)
            if least is None:
                assert (plan, is_proven) == (None, True)
                continue
            whole = [next(op for op in task.operators if op.name == step.name) for step in plan]
            assert not goal & ~states_along(task, start, whole)[-1]
            assert is_proven == bool(work) and (len(plan) == least or not is_proven)
        solved += bool(least)
    assert solved > 20


def test_an_independent_validator_accepts_the_plans_and_no_part_of_them(load, tmp_path):
    plans = 0
    for seed in range(16):
        grounded = load(*drawn(seed, is_adl=True))
        if grounded.goal is not None and (plan := plan_of(grounded)[0]):
            files, plans = (tmp_path / "d.pddl", tmp_path / "p.pddl"), plans + 1
            assert validity(*files, plan.split()) == "valid"
            assert validity(*files, plan.split()[:-1]) == "invalid"
    assert plans > 3


def test_an_action_that_leads_only_to_dead_ends_is_pruned(load):
    # A painter who paints the tile before the last one is walled off from that.
    domain = """(define (domain row) (:predicates (at ?t) (next ?a ?b) (clear ?t) (painted ?t))
      (:action walk :parameters (?a ?b) :precondition (and (at ?a) (clear ?b) (or (next ?a ?b)
        (next ?b ?a)))
        :effect (and (not (at ?a)) (clear ?a) (at ?b) (not (clear ?b))))
      (:action ahead :parameters (?a ?b) :precondition (and (at ?a) (next ?a ?b) (clear ?b))
        :effect (and (painted ?b) (not (clear ?b))))
      (:action behind :parameters (?a ?b) :precondition (and (at ?a) (next ?b ?a) (clear ?b))
        :effect (and (painted ?b) (not (clear ?b)))))"""
    problem = """(define (problem p) (:domain row) (:objects a b c)
      (:init (at a) (clear b) (clear c) (next a b) (next b c)) (:goal (and (painted b)
        (painted c))))"""
    task, _, start, goal = load(domain, problem)
    useful = {str(op) for op in useful_operators(task, start, goal)}
    assert useful == {
        "(walk a b)",
        "(walk b a)",
        "(walk b c)",
        "(walk c b)",
        "(ahead a b)",
        "(ahead b c)",
    }
