"""The built-in domains, and a user's own."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rlsys.core.errors import InputError, suggest
from rlsys.core.files import what_is
from rlsys.envs.household.home import home
from rlsys.planning.domain import Domain, Example
from rlsys.planning.household import HouseholdWorld, is_household, unknown_house
from rlsys.planning.lists import read_actions, read_examples, shipped_examples
from rlsys.planning.wording import plain

DOMAINS = ("household", "none")
#: The environments that have a domain of their own. Any other is explored.
ENV_DOMAINS = {"rlsys/Household-v0": "household"}
#: The domains that are archives, with the shipped job that explores each.
EXPLORED = {"montezuma": "montezuma-explore"}


def load_domain(
    name: str | Path = "household",
    actions: str | Path | None = None,
    examples: str | Path | None = None,
    problem: str | Path | None = None,
) -> Domain:
    """Return a built-in domain, or a user's lists with that domain's world model.

    Args:
        name: A built-in domain, or the path of a PDDL domain, which needs a `problem`.
    """
    if problem is not None or str(name).lower().endswith(".pddl"):
        return _pddl_domain(name, problem, actions, examples)
    if str(name).strip().lower() not in DOMAINS and (found := what_is(name)):
        raise InputError(
            f"{name} is {found}, not a domain's name. Give a PDDL domain with --problem, or a list "
            "of actions by --actions."
        )
    name = str(name).strip().lower()
    if name not in DOMAINS:
        raise InputError(f"There is no domain {name!r}. {suggest(name, [*DOMAINS, *EXPLORED])}")
    if actions is not None:
        return own_domain(name, read_actions(actions), read_examples(examples) if examples else [])
    if examples is not None or name == "none":
        raise InputError("A domain of your own needs --actions, or PDDL as --domain and --problem.")
    return Domain(sorted(home().affordances), shipped_examples(name), HouseholdWorld(home()))


def _pddl_domain(
    rules: str | Path,
    problem: str | Path | None,
    actions: str | Path | None,
    examples: str | Path | None,
) -> Domain:
    if problem is None or rules in DOMAINS:
        raise InputError(
            "A world in PDDL needs two files: the actions as --domain, and the objects and their "
            "first state as --problem."
        )
    from rlsys.pddl.syntax import read_definition
    from rlsys.planning.pddl import PddlWorld

    world = PddlWorld(read_definition(rules, problem), read_actions(actions) if actions else ())
    if not world.task.operators:
        raise InputError(f"No action of {rules} applies to {problem}. Check its first state.")
    if strays := [step for step in world.actions if not world.can_happen(plain(step))]:
        _report(strays, len(world.actions), "listed actions", f"no possible action of {rules}")
    domain = own_domain("none", world.actions, read_examples(examples) if examples else [])
    domain.world = world
    return domain


def _report(strays: Sequence[str], count: int, what: str, problem: str) -> None:
    text = f"{len(strays):,} of the {count:,} {what}, such as {strays[0]!r}, are {problem}."
    if 2 * len(strays) > count:
        raise InputError(f"{text} Word them alike in both, one on each line.")
    logging.getLogger(__name__).warning("%s Plans will do without them.", text)


def own_domain(name: str, actions: Sequence[str], examples: Sequence[Example]) -> Domain:
    """Return a user's lists with the named domain's world model, if that model suits them."""
    domain = Domain(actions, examples)
    steps = [step for example in domain.examples for step in example.steps]
    if strays := [step for step in steps if step not in domain.spelling]:
        _report(strays, len(steps), "steps in the examples", "not in the action list")
    if name == "household" and is_household(domain):
        domain.world = HouseholdWorld(unknown_house(domain))
    return domain
