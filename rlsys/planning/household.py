"""The household simulator as a world model, for the built-in house or for a user's action list."""

from collections.abc import Sequence

from rlsys.envs.household.grammar import Action, parse
from rlsys.envs.household.simulator import House, State
from rlsys.planning.domain import Domain, Plan, World

_ROOM_WORDS = ("room", "kitchen", "office", "hall")
_PLANS_TRIED = 300
_OPPOSITES = (
    ("open {}", "close {}"),
    ("switch on {}", "switch off {}"),
    ("plug in {}", "plug out {}"),
    ("put on {}", "take off {}"),
    ("grab {}", "put back {}"),
)
_UNDOING = {
    *_OPPOSITES,
    *((second, first) for first, second in _OPPOSITES),
    *((put, "grab {}") for put in ("put {} on {}", "put {} in {}")),
}


class HouseholdWorld(World):
    def __init__(self, house: House) -> None:
        self._house = house
        self.start = house.start
        self.is_complete = bool(house.start.places)

    def after(self, state: State, step: str) -> State | None:
        # The simulator has no rule for a verb that it does not know.
        return self._house.after(state, step) if parse(step) else state

    def remedies(self, state: State, step: str) -> Sequence[str]:
        return self._house.remedies(state, step)

    def can_happen(self, step: str) -> bool:
        return step in self._house.affordances or parse(step) is None

    def is_incidental(self, step: str) -> bool:
        return step.startswith(("walk to ", "run to ", "find ", "turn to ", "point at "))

    def undoes(self, later: str, earlier: str) -> bool:
        (form, things), (first_form, first_things) = self.split(later), self.split(earlier)
        return things[:1] == first_things[:1] and (first_form, form) in _UNDOING

    def streamline(self, state: State, plan: Plan) -> Plan:
        # In an unknown house, walking to a room is what says where the next thing is.
        if not self.is_complete:
            return plan
        for at, step in enumerate(plan):
            cancelled = any(self.undoes(following, step) for following in plan[at + 1 : at + 2])
            shorter = plan[:at] + plan[at + 1 + cancelled :]
            wasted = cancelled or self.is_incidental(step)
            if wasted and shorter and self._is_possible(state, shorter):
                return self.streamline(state, shorter)
        return plan

    def split(self, step: str) -> tuple[str, tuple[str, ...]]:
        return parse(step) or super().split(step)

    def _is_possible(self, state: State, plan: Plan) -> bool:
        for step in plan:
            if (after := self.after(state, step)) is None:
                return False
            state = after
        return True


def is_household(domain: Domain) -> bool:
    """Whether the actions use the household's verbs, and the examples mostly obey its rules."""
    if sum(parse(step) is not None for step in domain.actions) < 0.9 * len(domain.actions):
        return False
    world = HouseholdWorld(unknown_house(domain))
    possible = total = 0
    for steps in sorted({example.steps for example in domain.examples})[:_PLANS_TRIED]:
        state = world.start
        for step in steps:
            after = world.after(state, step)
            state, possible, total = after or state, possible + (after is not None), total + 1
    return possible >= 0.8 * total


def unknown_house(domain: Domain) -> House:
    """Return a house of which only the action list is known: not where things are, nor their state.

    Generated lists, such as the paper's, admit steps like "watch spoon" and "open apple". A
    doubtful step is possible only if some example takes it.
    """
    steps = set(domain.actions)
    taken = {step for example in domain.examples for step in example.steps}
    parsed = {step: action for step in steps if (action := parse(step))}
    things = {thing for action in parsed.values() for thing in action.things}
    indiscriminate = {
        form
        for form in ("watch {}", "squeeze {}", "pull {}")
        if sum(form.format(thing) in steps for thing in things) > 0.9 * len(things)
    }
    generated = bool(indiscriminate)
    affordances = {
        step
        for step, action in parsed.items()
        if step in taken or not (generated and _doubtful(action, steps, indiscriminate))
    }
    # "Eat plate" means what is on the plate, and the simulator does not know which things are food.
    affordances -= {f"eat {thing}" for thing in things if f"pour water into {thing}" in steps}
    rooms = {thing for thing in things if thing.endswith(_ROOM_WORDS)} | {"bedroom"}
    return House(frozenset(affordances), frozenset(rooms), State("bedroom", {}, {}, {}))


def _doubtful(action: Action, steps: set[str], indiscriminate: set[str]) -> bool:
    thing = action.things[0] if action.things else ""
    eaten, cut = f"eat {thing}" in steps, f"cut {thing}" in steps
    if action.form == "pull {}":
        return f"grab {thing}" not in steps
    if action.form == "pour {} into {}":
        return f"drink {action.things[1]}" not in steps
    if action.form == "cut {}":
        return not eaten
    if action.form in ("open {}", "close {}"):
        return eaten and cut
    return action.form in indiscriminate
