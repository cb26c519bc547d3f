"""The household simulator as a world model, for the built-in house or for a user's action list."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby

from rlsys.envs.household.grammar import Action, parse
from rlsys.envs.household.simulator import House, State
from rlsys.planning.domain import Domain, Plan, World
from rlsys.planning.wording import split

_ROOM_WORDS = ("room", "kitchen", "office", "hall")
_PLANS_TRIED = 300
_KEPT_COLD = ("fridge", "freezer")


class HouseholdWorld(World):
    def __init__(self, house: House) -> None:
        self._house = house
        self.start = house.start
        self.knows_places = bool(house.start.places)
        pours = [step for step in house.affordances if step.endswith(" into cup")]
        self._drinks = sorted(split(step)[1][0] for step in pours if self.knows_places)
        self.shorthands = {
            f"put {drink} in microwave": (f"pour {drink} into cup", "put cup in microwave")
            for drink in self._drinks
        }

    def after(self, state: State, step: str) -> State | None:
        # The simulator has no rule for a verb that it does not know.
        return self._house.after(state, step) if parse(step) else state

    def remedies(self, state: State, step: str) -> Sequence[str]:
        return self._house.remedies(state, step)

    def is_moot(self, state: State, step: str) -> bool:
        return self._house.is_moot(state, step)

    def can_happen(self, step: str) -> bool:
        return step in self._house.affordances or parse(step) is None

    def involves(self, state: State, step: str) -> Sequence[str]:
        return [holder for thing in split(step)[1] for holder in House.holders(state, thing)]

    def undoes(self, later: str, earlier: str) -> bool:
        rises = later == "stand up" and earlier.startswith(("sit on ", "lie on "))
        return rises or super().undoes(later, earlier)

    def implied(self, steps: Plan, allows: Callable[[str], bool]) -> Plan:
        """The simulator would run an open machine, watch a dark screen and drink an empty cup."""
        whole: Plan = ()
        for at, step in enumerate(steps):
            form, things = split(step)
            thing, before, after = "".join(things[-1:]), list[str](), list[str]()
            used = [n for n, old in enumerate(whole) if things[:1] == split(old)[1][:1]]
            filled = any(split(old)[1][1:] == things for old in whole)
            if form == "switch on {}" and filled:
                before = [f"close {thing}"]
            elif form == "watch {}" and not used:
                before = [f"switch on {thing}"]
            elif step == "drink cup" and not (used or filled):
                before = [f"pour {drink} into cup" for drink in self._drinks]
            elif form == "put {} in {}" and thing in _KEPT_COLD:
                after = [] if any(thing in s for s in steps[at + 1 :]) else [f"close {thing}"]
            # A cup that was washed where it stands has to be taken out before it is put back.
            if used and len(things) == 2 and self.is_moot(self.start, step):
                whole = (*whole[: used[0]], f"grab {things[0]}", *whole[used[0] :])
            before, after = (
                [s for s in extra if s in self._house.affordances and allows(s)][:1]
                for extra in (before, after)
            )
            whole += (*before, step, *after)
        return tuple(step for step, _ in groupby(whole))

    def key(self, state: State) -> Hashable:
        return state.key()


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
