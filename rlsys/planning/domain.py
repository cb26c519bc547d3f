"""A domain: the admissible actions, example plans, and a model of what is possible."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from rlsys.planning.wording import are_opposite, letters, plain, split, things_in

Plan = tuple[str, ...]


class Example(NamedTuple):
    task: str
    steps: Plan


class World:
    """Says what is possible now. This one allows everything; subclass it to say more."""

    start: Any = ()
    #: If false, it does not know where things are, and plans follow the examples' habits.
    knows_places = True
    #: Whether it has a goal of its own, for a request with no task.
    has_goal = False
    #: What people say that is no action, and the steps that it stands for.
    shorthands: Mapping[str, Plan] = MappingProxyType({})
    #: Few-shot examples of requests for its routes, which the environment may bring.
    examples: Sequence[Example] = ()

    def after(self, state: Any, step: str) -> Any | None:
        """Return the state after a step, or None if the step is not possible in `state`."""
        return state

    def remedies(self, state: Any, step: str) -> Sequence[str] | None:
        """Return the steps that would each meet a condition that `step` lacks, the best first.

        With None, search tries every action.
        """
        return None

    def is_moot(self, state: Any, step: str) -> bool:
        """Whether what a step brings about is so already."""
        return False

    def can_happen(self, step: str) -> bool:
        """Whether a step is possible in any state at all."""
        return True

    def involves(self, state: Any, step: str) -> Sequence[str]:
        """Return the things that a step names, and where they are."""
        return split(step)[1]

    def undoes(self, later: str, earlier: str) -> bool:
        """Whether one step takes back another, as switching a thing off does."""
        return are_opposite(later, earlier)

    def implied(self, steps: Plan, allows: Callable[[str], bool]) -> Plan:
        """Return a goal's steps, with those that go without saying although no rule needs them."""
        return steps

    def routes(self, state: Any, banned: frozenset[str]) -> Sequence[Example]:
        """Return the plans that this world finds by its own search, named by what they achieve."""
        return ()

    def key(self, state: Any) -> Hashable:
        """Return a value that is equal for equal states."""
        if isinstance(state, Mapping):
            return frozenset((name, World.key(self, part)) for name, part in state.items())
        if isinstance(state, Set):
            return frozenset(state)
        if isinstance(state, list | tuple):
            return tuple(World.key(self, part) for part in state)
        if type(state).__hash__ in (None, object.__hash__) and hasattr(state, "__dict__"):
            return World.key(self, vars(state))
        return state if isinstance(state, Hashable) else pickle.dumps(state)


class Domain:
    """Steps are kept in their plain spelling, and given back as the action list spells them.

    Args:
        world: By default, which steps need which is learned from the examples.
    """

    def __init__(
        self, actions: Iterable[str], examples: Iterable[Example] = (), world: World | None = None
    ) -> None:
        self.spelling: dict[str, str] = {}
        for action in actions:
            self.spelling.setdefault(plain(action), action)
        self.actions = sorted(self.spelling)
        self.examples = [
            Example(" ".join(task.split()), tuple(self.find(step) or plain(step) for step in steps))
            for task, steps in examples
        ]
        if world is not None:
            self.world = world

    @cached_property
    def world(self) -> World:
        from rlsys.planning.learning.world import LearnedWorld

        return LearnedWorld(self.actions, self.examples)

    def find(self, text: str) -> str | None:
        """Return the action that `text` spells, whatever its case, spacing and articles."""
        step = plain(text)
        return step if step in self.spelling else self._by_letters.get(letters(step))

    def run(self, steps: Iterable[str], state: Any) -> Any | None:
        """Return the state after some steps, or None if one of them is not possible."""
        for step in steps:
            if (state := self.world.after(state, step)) is None:
                return None
        return state

    @cached_property
    def has_routes(self) -> bool:
        return bool(self.world.routes(self.world.start, frozenset()))

    @cached_property
    def things(self) -> list[str]:
        return sorted(things_in(self.actions))

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        return {letters(step): step for step in reversed(self.actions)}
