"""The built-in domains, a user's own, and the domain of a training environment."""

import logging
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError, suggest
from rlsys.envs.household.home import home
from rlsys.planning import montezuma
from rlsys.planning.domain import Domain, Example
from rlsys.planning.household import HouseholdWorld, is_household, unknown_house
from rlsys.planning.lists import parse_examples, read_actions, read_examples
from rlsys.planning.wording import plain

DOMAINS = ("household", "montezuma", "none")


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
    name = str(name).strip().lower()
    if name not in DOMAINS:
        raise InputError(f"There is no domain {name!r}. {suggest(name, DOMAINS)}")
    if actions is not None:
        return own_domain(name, read_actions(actions), read_examples(examples) if examples else [])
    if examples is not None or name == "none":
        raise InputError("A domain of your own needs --actions, or PDDL as --domain and --problem.")
    if name == "montezuma":
        return Domain(montezuma.ACTIONS, _examples(name), montezuma.MontezumaWorld())
    return Domain(sorted(home().affordances), _examples(name), HouseholdWorld(home()))


def domain_of_env(env_id: str, options: Mapping[str, Any]) -> Domain:
    """Return the domain whose steps the environment's language reward understands."""
    if env_id == "rlsys/Household-v0":
        return load_domain("household")
    if env_id != "rlsys/Montezuma-v0":
        raise InputError(
            f"The planner has no domain for {env_id}, only for rlsys/Montezuma-v0 and "
            "rlsys/Household-v0. Plan with `rlsys plan --actions FILE --examples FILE`, and give "
            "the steps as `language.instruction` instead of a goal."
        )
    from rlsys.envs.montezuma import emulator
    from rlsys.envs.montezuma.scene import read_scene
    from rlsys.envs.montezuma.tasks import find_task

    start = find_task(options.get("task", 1)).start
    ale = emulator.acquire()
    emulator.set_up(ale, start)
    scene = read_scene(ale.getRAM().tobytes())
    emulator.release([ale])
    world = montezuma.MontezumaWorld(scene.room, scene.x, scene.y, scene.item_x is not None)
    return Domain(montezuma.ACTIONS, _examples("montezuma"), world)


def _examples(name: str) -> list[Example]:
    text = (resources.files("rlsys.planning") / "data" / f"{name}.txt").read_text("utf-8")
    return parse_examples(text, f"built-in examples of {name}")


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
    from rlsys.planning.pddl import PddlWorld

    world = PddlWorld(rules, problem, read_actions(actions) if actions else ())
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
    if name == "montezuma":
        if not set(montezuma.ACTIONS) <= set(map(plain, actions)):
            raise InputError(
                f"Montezuma's world model needs these actions: {', '.join(montezuma.ACTIONS)}. "
                "Add them to the list, or use --domain none."
            )
        domain.world = montezuma.MontezumaWorld()
    elif name == "household" and is_household(domain):
        domain.world = HouseholdWorld(unknown_house(domain))
    return domain
