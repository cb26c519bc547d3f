"""The built-in domains, a user's own, and the domain of a training environment."""

import logging
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError, suggest
from rlsys.envs.household.home import home
from rlsys.planning import montezuma
from rlsys.planning.domain import Domain, Example, World, plain
from rlsys.planning.household import HouseholdWorld, is_household, unknown_house
from rlsys.planning.lists import parse_examples, read_actions, read_examples

DOMAINS = ("household", "montezuma", "none")


def load_domain(
    name: str = "household", actions: str | Path | None = None, examples: str | Path | None = None
) -> Domain:
    """Return a built-in domain, or the lists in two files with that domain's world model."""
    name = name.strip().lower()
    if name not in DOMAINS:
        raise InputError(f"There is no domain {name!r}. {suggest(name, DOMAINS)}")
    if actions is not None and examples is not None:
        return own_domain(name, read_actions(actions), read_examples(examples))
    if actions is not None or examples is not None or name == "none":
        raise InputError("A domain of your own needs two files. Give --actions and --examples.")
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


def own_domain(name: str, actions: Sequence[str], examples: Sequence[Example]) -> Domain:
    """Return a user's lists with the named domain's world model, if that model suits them."""
    domain = Domain(actions, examples)
    steps = [step for example in domain.examples for step in example.steps]
    if strays := [step for step in steps if step not in domain.spelling]:
        problem = (
            f"{len(strays):,} of the {len(steps):,} steps in the examples, such as "
            f"{strays[0]!r}, are not in the action list."
        )
        if 2 * len(strays) > len(steps):
            raise InputError(f"{problem} Word the steps as that list does, one on each line.")
        logging.getLogger(__name__).warning("%s Plans will do without them.", problem)
    world = World()
    if name == "montezuma":
        if not set(montezuma.ACTIONS) <= set(map(plain, actions)):
            raise InputError(
                f"Montezuma's world model needs these actions: {', '.join(montezuma.ACTIONS)}. "
                "Add them to the list, or use --domain none."
            )
        world = montezuma.MontezumaWorld()
    elif name == "household" and is_household(domain):
        world = HouseholdWorld(unknown_house(domain))
    domain.world = world
    return domain
