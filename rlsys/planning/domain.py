"""A domain: the admissible actions, example plans, and optionally a model of what is possible."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

Plan = tuple[str, ...]


class Example(NamedTuple):
    task: str
    steps: Plan


class World:
    """Says what is possible now. This one allows everything; subclass it to say more."""

    start: Any = ()
    #: Whether it knows where everything is, so that what a step needs need not be guessed.
    is_complete = False

    def after(self, state: Any, step: str) -> Any | None:
        """Return the state after a step, or None if the step is not possible in `state`."""
        return state

    def remedies(self, state: Any, step: str) -> Sequence[str]:
        """Return steps, best first, each of which would bring an impossible step closer."""
        return ()

    def routes(self, state: Any, banned: frozenset[str]) -> Sequence[Example]:
        """Return the plans that this world finds by its own search, named by what they achieve."""
        return ()

    def can_happen(self, step: str) -> bool:
        """Whether a step is possible in any state at all."""
        return True

    def is_incidental(self, step: str) -> bool:
        """Whether a step only leads up to others, as walking does, and so says little of a task."""
        return False

    def undoes(self, later: str, earlier: str) -> bool:
        """Whether one step takes back another, as switching a thing off does."""
        return False

    def streamline(self, state: Any, plan: Plan) -> Plan:
        """Return a plan that is possible from `state`, without the steps known to be wasted."""
        return plan

    def split(self, step: str) -> tuple[str, tuple[str, ...]]:
        """Return a step's form, with "{}" for each thing, and the things: here, its last word."""
        verb, _, thing = step.rpartition(" ")
        escaped = (verb or step).replace("{", "{{").replace("}", "}}")
        return (f"{escaped} {{}}", (thing,)) if verb else (escaped, ())


def plain(text: str) -> str:
    """Return the spelling that the planner works in: "Find TV_stand." becomes "find tv stand"."""
    return " ".join(text.lower().replace("_", " ").split()).rstrip(". ")


class Domain:
    """Steps are kept in their plain spelling, and given back as the action list spells them."""

    def __init__(
        self, actions: Iterable[str], examples: Iterable[Example], world: World | None = None
    ) -> None:
        self.spelling: dict[str, str] = {}
        for action in actions:
            self.spelling.setdefault(plain(action), action)
        self.actions = sorted(self.spelling)
        self.world = world or World()
        self.examples = [
            Example(" ".join(task.split()), tuple(self.find(step) or plain(step) for step in steps))
            for task, steps in examples
        ]

    def find(self, text: str) -> str | None:
        """Return the action that `text` spells, whatever its case, spacing and articles."""
        step = plain(text)
        return step if step in self.spelling else self._by_letters.get(_letters(step))

    def gist(self, steps: Sequence[str]) -> Plan:
        """Return the steps that are not incidental, each once, or else the last step."""
        essential = (step for step in steps if not self.world.is_incidental(step))
        return tuple(dict.fromkeys(essential)) or tuple(steps[-1:])

    def things_in(self, steps: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(thing for step in steps for thing in self.world.split(step)[1]))

    def exchange(self, steps: Plan, things: Mapping[str, str]) -> Plan:
        """Return the steps with some things in place of others, be they admissible or not."""
        return tuple(
            form.format(*(things.get(thing, thing) for thing in old))
            for form, old in map(self.world.split, steps)
        )

    @property
    def has_routes(self) -> bool:
        return bool(self.world.routes(self.world.start, frozenset()))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for domains that can share embeddings and indexes, whatever their start state."""
        content = json.dumps([self.actions, self.examples, type(self.world).__qualname__])
        return hashlib.sha256(content.encode()).hexdigest()

    @cached_property
    def things(self) -> list[str]:
        return sorted(self.things_in(self.actions))

    @cached_property
    def example_steps(self) -> list[str]:
        return sorted({step for example in self.examples for step in example.steps})

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        return {_letters(step): step for step in reversed(self.actions)}


def _letters(step: str) -> str:
    return re.sub(r"\b(?:the|an?)\b|[\s-]", "", step)
