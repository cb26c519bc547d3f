"""A ground planning task, whose states and conditions are sets of literals in the bits of an int.

Bit 2i says that atom i is true, and bit 2i + 1 that it is false. A state has one of each pair.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple


class Operator(NamedTuple):
    """An action with objects for its parameters."""

    name: str
    objects: tuple[str, ...]
    precondition: int
    effect: int
    #: Conditions, each with its effect.
    conditional: tuple[tuple[int, int], ...] = ()
    cost: float = 1

    def __str__(self) -> str:
        return f"({' '.join((self.name, *self.objects))})"

    @property
    def possible_effect(self) -> int:
        effect = self.effect
        for _, more in self.conditional:
            effect |= more
        return effect


class Rule(NamedTuple):
    """Makes a derived atom true. Its body negates only atoms of lower strata."""

    stratum: int
    body: int
    head: int


def bits(mask: int) -> Iterator[int]:
    """Yield the positions of the bits that are set, the lowest first."""
    while mask:
        low = mask & -mask
        yield low.bit_length() - 1
        mask ^= low


def positive(mask: int) -> int:
    return mask & (1 << (mask.bit_length() + 2 & ~1)) // 3


def negation(mask: int) -> int:
    """Return the opposite of each literal."""
    return positive(mask) << 1 | positive(mask >> 1)


def resolved(effect: int) -> int:
    """An atom that is both added and deleted is added."""
    return effect & ~(positive(effect) << 1)


@dataclass(frozen=True)
class Task:
    operators: tuple[Operator, ...]
    rules: tuple[Rule, ...]
    atom_count: int

    @cached_property
    def derived(self) -> int:
        """The positive literals of the derived atoms."""
        return sum({rule.head for rule in self.rules})

    def state(self, true: int) -> int:
        """Return the state in which only these atoms hold, and what follows from them."""
        return self._closed(true | ((1 << 2 * self.atom_count) // 3 ^ true) << 1)

    def after(self, state: int, operator: Operator) -> int:
        """Return the state after an operator whose precondition holds."""
        effect = operator.effect
        if operator.conditional:
            for condition, more in operator.conditional:
                if condition & state == condition:
                    effect |= more
            effect = resolved(effect)
        even = self._even
        state = state & ~((effect & even) << 1 | effect >> 1 & even) | effect
        return self._closed(state) if self.rules else state

    def _closed(self, state: int) -> int:
        state = state & ~self.derived | self.derived << 1
        for rules in self._strata:
            before = None
            while before != state:
                before = state
                for _, body, head in rules:
                    if body & state == body:
                        state = state & ~(head << 1) | head
        return state

    @cached_property
    def _even(self) -> int:
        return (1 << 2 * self.atom_count) // 3

    @cached_property
    def _strata(self) -> list[list[Rule]]:
        ordered = sorted(self.rules, key=lambda rule: rule.stratum)
        return [list(rules) for _, rules in groupby(ordered, lambda rule: rule.stratum)]
