"""Make a plan possible: add the steps that it takes for granted, and drop those that cannot be."""

from collections.abc import Iterable
from typing import Any

from rlsys.planning.domain import Domain, Plan

_MOST_REMEDIES = 16
_DEEPEST = 4


def enable(
    domain: Domain, state: Any, step: str, banned: frozenset[str], depth: int = _DEEPEST
) -> tuple[Plan, Any] | None:
    """Return steps that end with `step` and are possible from `state`, and the state after them."""
    if step in banned or step not in domain.spelling:
        return None
    steps: Plan = ()
    for _ in range(_MOST_REMEDIES):
        if (after := domain.world.after(state, step)) is not None:
            return (*steps, step), after
        remedies = domain.world.remedies(state, step) if depth else ()
        attempts = (enable(domain, state, remedy, banned, depth - 1) for remedy in remedies)
        if (remedied := next(filter(None, attempts), None)) is None:
            return None
        steps, state = steps + remedied[0], remedied[1]
    return None


def repair(
    domain: Domain, state: Any, steps: Iterable[str], banned: frozenset[str] = frozenset()
) -> tuple[Plan, Any]:
    """Return the possible plan that keeps as many of the steps as it can, and its last state."""
    plan: Plan = ()
    for step in steps:
        if enabled := enable(domain, state, step, banned):
            plan, state = plan + enabled[0], enabled[1]
    return plan, state


def from_the_start(domain: Domain, steps: Plan) -> Plan:
    return repair(domain, domain.world.start, steps)[0]


def state_after(domain: Domain, done: Plan) -> Any:
    """Return the state after a history. Its steps did happen, so what they need is assumed."""
    return repair(domain, domain.world.start, done)[1]
