"""Learn from example plans which steps need which."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from rlsys.planning.wording import are_opposite, exchange, is_move, is_taking, split

#: The steps that were done and still hold: the last move, what is in hand, what is open.
InForce = frozenset[str]
_ANY = "*"
_ADMITTING = ("open ", "unlock ", "wear ", "put on ")


class _Use(NamedTuple):
    """One step of one example."""

    task: str
    plan: Sequence[str]
    step: str
    #: What was in force before it.
    before: InForce


class Needs:
    """A step needs what was in force whenever the examples took it.

    A step that they never take needs what its likes do, with its own things in place of theirs.
    """

    start: Any = frozenset()

    def __init__(
        self, actions: Sequence[str], examples: Sequence[tuple[str, Sequence[str]]]
    ) -> None:
        self._actions, self._examples = frozenset(actions), examples
        self._known: dict[str, list[list[str]]] = {}

    def after(self, state: InForce, step: str) -> InForce | None:
        return None if self._unmet(state, step) else _apply(state, step)

    def remedies(self, state: InForce, step: str) -> Sequence[str]:
        return [remedy for ways in self._unmet(state, step) for remedy in ways]

    def is_moot(self, state: InForce, step: str) -> bool:
        opposites = [other for other in self._about(step) if are_opposite(step, other)]
        if opposites and step in state:
            return True
        # If the examples take a step only to undo another, it has nothing to undo yet.
        first = next((use.step for use in self._uses if use.step in (step, *opposites)), step)
        return first != step and state.isdisjoint(opposites)

    def _unmet(self, state: InForce, step: str) -> list[list[str]]:
        if step not in self._known:
            self._known[step] = [ways for n in sorted(self._needs(step)) if (ways := self._ways(n))]
        unmet = [ways for ways in self._known[step] if state.isdisjoint(ways)]
        held = sorted(filter(is_taking, state))
        if is_taking(step) and len(held) >= self._hands:
            ends = [end for old in held for end in self._about(old) if _ends(end, old)]
            unmet += [[end for end in ends if len(split(end)[1]) == 1]] if ends else []
        return unmet

    def _needs(self, step: str) -> set[str]:
        form, things = split(step)
        if is_move(step) or step in self._shown:
            return self._shown.get(step, set())
        alike = [other for other in self._shown if split(other)[0] == form]
        alike = [other for other in alike if split(other)[1][-1:] == things[-1:]] or alike
        adapted = [
            {exchange(need, dict(zip(split(old)[1], things, strict=False))) for need in needs}
            for old, needs in zip(alike, map(self._shown.get, alike), strict=True)
            if needs is not None
        ]
        needs = set.intersection(*adapted) if adapted else set()
        if not alike:
            needs = {s for s in self._about(step) if is_taking(s) and not is_taking(step)} - {step}
        if things and (is_taking(step) or not any(is_move(n) or is_taking(n) for n in needs)):
            # A thing is where the examples first use it, or where its likes usually are.
            places = [p for u in self._uses if things[-1] in split(u.step)[1] for p in u.before]
            usual = Counter(p for each in adapted for p in sorted(each)).most_common()
            own = [s for s in self._about(step) if is_move(s)]
            moves = [p for p in (*own, *places, *dict(usual)) if is_move(p) and p in self._actions]
            needs = {need for need in needs if not is_move(need)} | set(moves[:1])
        if len(things) == 2:
            # What holds at a place, such as its door being open, holds for all that is done there.
            needs |= {
                need
                for other, shown in self._shown.items()
                for need in shown
                if split(other)[1][1:] == things[1:] == split(need)[1]
            }
        return needs

    @cached_property
    def _shown(self) -> dict[str, set[str]]:
        """Return the needs of each step that the examples take."""
        by_step, by_form = defaultdict(list), defaultdict(list)
        for use in self._uses:
            by_step[use.step].append({_seen_by(use.step, earlier) for earlier in use.before})
            by_form[split(use.step)[0]].append(use)
        # What was in force for a kind of step in every task that has it, and in two at least.
        habits = {
            form: frozenset.intersection(*(use.before for use in uses))
            for form, uses in by_form.items()
            if len({use.task for use in uses}) > 1 and not is_move(uses[0].step)
        }
        shown: dict[str, set[str]] = {step: set() for step in by_step}

        def is_needed(use: _Use, earlier: str) -> bool:
            task, plan, step, before = use
            is_repeated = len(by_step[step]) > 1
            undone = {other for other in before if are_opposite(step, other)}
            is_asked = earlier.split()[0] in task.lower().split() and not is_taking(earlier)
            if is_move(earlier):
                return not is_move(step) and (is_repeated or not any(map(is_taking, undone)))
            # Going and taking need a way in, or clothes, and neither tools nor power.
            if (is_move(step) or is_taking(step)) and not earlier.startswith(_ADMITTING):
                return False
            others = [other for other in plan[plan.index(earlier) + 1 :] if not is_move(other)]
            is_claimed = any(
                _are_related(other, earlier) and not are_opposite(other, earlier)
                for other in others
            )
            if earlier in habits.get(split(step)[0], ()) and not (
                is_claimed and is_taking(earlier)
            ):
                return True
            if undone and not is_taking(earlier):
                return earlier in undone
            if _are_related(step, earlier):
                return is_repeated or not is_asked
            # It may be there for its own sake, or for that of another step.
            return not (
                is_asked
                or is_move(step)
                or any(earlier in habits.get(split(other)[0], ()) for other in others)
                or any(earlier in shown[other] for other in before if not is_move(other))
                or is_claimed
            )

        for use in self._uses:
            for earlier in use.before:
                need = _seen_by(use.step, earlier)
                if all(need in seen for seen in by_step[use.step]) and is_needed(use, earlier):
                    shown[use.step].add(need)
        return shown

    @cached_property
    def _uses(self) -> list[_Use]:
        uses = []
        for task, steps in self._examples:
            state: InForce = frozenset()
            for step in filter(self._actions.__contains__, steps):
                uses.append(_Use(task, steps, step, state))
                state = _apply(state, step)
        return uses

    @cached_property
    def _hands(self) -> float:
        """The most things that the examples hold at once."""
        counts = (sum(map(is_taking, {*use.before, use.step})) for use in self._uses)
        return max(counts, default=0) or float("inf")

    def _ways(self, need: str) -> list[str]:
        """Return the actions that meet a need, those of the examples first."""
        form, things = split(need)
        ways = [
            step
            for step in ({need} & self._actions if _ANY not in things else self._about(need))
            if split(step)[0] == form
            and all(a in (b, _ANY) for a, b in zip(things, split(step)[1], strict=True))
        ]
        return sorted(ways, key=lambda step: step not in self._shown)

    def _about(self, step: str) -> list[str]:
        """Return the actions that name the step's first thing."""
        things = [thing for thing in split(step)[1] if thing != _ANY]
        return self._by_thing.get(things[0], []) if things else []

    @cached_property
    def _by_thing(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for step in sorted(self._actions):
            for thing in split(step)[1]:
                found[thing].append(step)
        return found


def _are_related(step: str, earlier: str) -> bool:
    """Whether their things have a word in common. Where a thing was taken from does not count."""
    its = split(earlier)[1][: 1 if is_taking(earlier) else 2]
    return not {*" ".join(split(step)[1]).split()}.isdisjoint(" ".join(its).split())


def _seen_by(step: str, earlier: str) -> str:
    """To "start oven", it does not matter what was put in the oven."""
    things, its = split(step)[1], split(earlier)[1]
    if len(its) == 2 and its[1] in things and its[0] not in things and not is_taking(earlier):
        return exchange(earlier, {its[0]: _ANY})
    return earlier


def _ends(later: str, earlier: str) -> bool:
    (form, things), its = split(later), split(earlier)[1]
    puts = len(things) == 2 and form.startswith(("put", "place", "load", "drop", "hang", "give"))
    return (
        (is_move(later) and is_move(earlier))
        or are_opposite(later, earlier)
        or (things[:1] == its[:1] and is_taking(earlier) and puts)
        or (things[:1] == its[:1] and is_taking(later) and len(its) == 2)
    )


def _apply(state: InForce, step: str) -> InForce:
    return frozenset(earlier for earlier in state if not _ends(step, earlier)) | {step}
