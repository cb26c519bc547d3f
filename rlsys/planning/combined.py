"""The default method: gather proposals, make each possible, and rank and edit whole plans."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import takewhile

import numpy as np

from rlsys.planning.domain import Domain, Plan, World
from rlsys.planning.editing import refine
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.evidence import Evidence, Gatherer
from rlsys.planning.expectation import Expecter
from rlsys.planning.library import Library
from rlsys.planning.overlap import common_length, overlap, remainder
from rlsys.planning.repair import from_the_start, repair, state_after
from rlsys.planning.request import NoPlan, Request
from rlsys.planning.weights import STEPS, chances

# A task this similar to an example's is that task in other words.
_SAME_TASK = 0.97
_STARTS = 3
_ORDER_WEIGHT, _PLANS_COMPARED = 0.3, 12
# Analogies count for just enough to place the steps that no example has.
_ADAPTED_ORDER = 0.1
_MAIN_WEIGHT = 0.3
# Overlap alone would pad a short plan with guesses, so a step costs for being under this chance.
_LIKELY, _DOUBT_COST = 0.4, 0.15
# If the task spells out its step, a step on things that it does not need is this much less likely.
_UNASKED = 0.25
_NAMED = 0.8
# A main step can stand in for one that failed if it is at least this many times as likely.
_STAND_IN = 0.3


class Combiner:
    def __init__(self, domain: Domain, library: Library, encoder: CachingEncoder) -> None:
        self._library = library
        self._gatherer = Gatherer(domain, library, encoder)

    def plan(self, request: Request, embedding: np.ndarray, expecter: Expecter | None) -> Plan:
        """Return the best plan for a task with the given embedding, with or without a model."""
        domain, done = request.domain, request.done
        evidence = self._gatherer.gather(request, embedding, expecter)
        state, mend = state_after(domain, done), cache(partial(from_the_start, domain))

        def rest(plan: Plan) -> Plan:
            return repair(domain, state, remainder(plan, done), frozenset(request.failed))[0]

        ((name, similarity),) = self._library.nearest(embedding, 1)
        own = self._library.plans(name) if similarity >= _SAME_TASK else []
        known = list(filter(None, map(mend, own)))
        plans = known or list(evidence.copies + evidence.analogies)
        if not plans:
            raise NoPlan("None of the steps that it needs is possible here.")
        if request.failed:
            main = {s: p for s, p in evidence.main.chances.items() if any(s in q for q in plans)}
            _require_a_way(main, lambda step: step in done or step in rest((step,)))
        # Only a world that knows where everything is can say what a step needs, and no more.
        literal = evidence.main.literal if domain.world.is_complete and not known else None
        if literal and literal not in (*done, *rest((literal,))):
            raise NoPlan(f"The step {literal!r} is not possible here, or has nothing left to do.")
        if known:
            best = max(known, key=lambda p: common_length(p, done) - len({*p} & {*request.failed}))
        elif literal and domain.world.is_incidental(literal):
            best = (literal,)
        else:
            value = _valuer(evidence, request, literal)
            starts = sorted(plans, key=value, reverse=True)[:_STARTS]
            best = max((refine(plan, plans, domain, value, mend) for plan in starts), key=value)
        if done and not remainder(domain.gist(best), done):
            raise NoPlan("The steps done so far already complete the task.")
        return domain.world.streamline(state, rest(best))


def _valuer(evidence: Evidence, request: Request, literal: str | None) -> Callable[[Plan], float]:
    """Estimate a plan's overlap with the right one: its right steps, over the longer length."""
    bearings, world = evidence.bearings, request.domain.world
    estimates = chances(STEPS, evidence.features, bearings.with_model).tolist()
    chance = defaultdict(float, zip(evidence.steps, estimates, strict=True))
    for step, share in evidence.main.chances.items():
        for rival in _rivals(step, evidence, world):
            chance[rival] *= 1 - share
    if literal:
        needed = set(request.domain.things_in(from_the_start(request.domain, (literal,))))
        for step in evidence.steps:
            if not world.is_incidental(step) and not needed.issuperset(world.split(step)[1]):
                chance[step] *= _UNASKED
    chance |= dict.fromkeys(request.done, 1.0) | dict.fromkeys(request.failed, 0.0)
    main = {s: share for s, share in evidence.main.chances.items() if s not in request.failed}
    models: list[tuple[Plan, float]] = [*evidence.copies.most_common(_PLANS_COMPARED)]
    models += [(plan, _ADAPTED_ORDER * share) for plan, share in evidence.analogies.most_common(3)]

    @cache
    def per_step(length: int) -> float:
        return float(bearings.neighbours @ (1 / np.maximum(length, evidence.lengths)))

    def lasts(step: str, plan: Plan) -> bool:
        later = takewhile(lambda other: other != step, reversed(plan))
        return step in plan and not any(world.undoes(other, step) for other in later)

    @cache
    def value(plan: Plan) -> float:
        if not plan:
            return -np.inf
        steps = dict.fromkeys(plan)
        expected = sum(chance[step] for step in steps) * per_step(len(plan))
        # The chances know nothing of order, which the overlap with the examples adds.
        ordered = sum(share * overlap(plan, other) for other, share in models)
        point = sum(share for step, share in main.items() if lasts(step, plan))
        doubt = sum(max(_LIKELY - chance[s], 0) for s in steps if not world.is_incidental(s))
        return expected + _ORDER_WEIGHT * ordered + _MAIN_WEIGHT * point - _DOUBT_COST * doubt

    return value


def _rivals(step: str, evidence: Evidence, world: World) -> list[str]:
    """Return the steps that do the same to things that the task does not name, as it does these."""

    def is_named(things: tuple[str, ...]) -> bool:
        return min(map(evidence.bearings.named.__getitem__, things), default=0) >= _NAMED

    form, things = world.split(step)
    alike = (other for other in evidence.steps if world.split(other)[0] == form)
    return (
        [other for other in alike if not is_named(world.split(other)[1])]
        if is_named(things)
        else []
    )


def _require_a_way(main: Mapping[str, float], possible: Callable[[str], bool]) -> None:
    """Raise NoPlan unless one of the likely main steps, given likeliest first, can be done."""
    first = next(iter(main), None)
    if first and not any(possible(s) for s in main if main[s] >= _STAND_IN * main[first]):
        raise NoPlan(f"It needs the step {first!r}, which the failed steps rule out.")
