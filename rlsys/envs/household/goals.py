"""The tasks of the built-in house, the conditions that complete them, and their shortest plans."""

from collections import deque
from dataclasses import dataclass

from rlsys.core.errors import InputError, suggest
from rlsys.envs.household.grammar import parse
from rlsys.envs.household.home import home
from rlsys.envs.household.simulator import Place, State


@dataclass(frozen=True)
class TaskGoal:
    """Conditions that must all hold at once."""

    places: tuple[tuple[str, str, str], ...] = ()  # Thing, relation, other thing.
    flags: tuple[tuple[str, str, bool], ...] = ()  # Thing, aspect, value.
    deeds: tuple[str, ...] = ()

    def holds(self, state: State) -> bool:
        return (
            all(state.places[thing] == Place(*where) for thing, *where in self.places)
            and all(state.flags[thing, aspect] == value for thing, aspect, value in self.flags)
            and state.deeds.issuperset(self.deeds)
        )

    def things(self) -> set[str]:
        named = {name for thing, _, other in self.places for name in (thing, other) if name}
        named |= {thing for thing, _, _ in self.flags}
        return named | {thing for deed in self.deeds for thing in things_in(deed)}


GOALS = {
    "turn on the radio": TaskGoal(flags=(("radio", "on", True),)),
    "let in some fresh air": TaskGoal(flags=(("window", "open", True),)),
    "take a nap on the sofa": TaskGoal(deeds=("lie on sofa", "sleep")),
    "read a magazine": TaskGoal(deeds=("read magazine",)),
    "eat some cheese": TaskGoal(deeds=("eat cheese",)),
    "wipe the counter": TaskGoal(deeds=("wipe counter",)),
    "put on a jacket": TaskGoal(places=(("jacket", "worn", ""),)),
    "drink some juice": TaskGoal(deeds=("drink juice",)),
    "put the book on the desk": TaskGoal(places=(("book", "on", "desk"),)),
    "throw away the letter": TaskGoal(places=(("letter", "in", "trash can"),)),
    "put the bread in the fridge": TaskGoal(
        places=(("bread", "in", "fridge"),), flags=(("fridge", "open", False),)
    ),
    "wash the towel": TaskGoal(
        places=(("towel", "in", "washing machine"),),
        flags=(("washing machine", "open", False), ("washing machine", "on", True)),
    ),
}


def things_in(step: str) -> tuple[str, ...]:
    action = parse(step)
    return action.things if action else ()


def find_goal(task: str) -> TaskGoal:
    if not isinstance(task, str) or task not in GOALS:
        raise InputError(f"The household has no task {task!r}. {suggest(str(task), GOALS)}")
    return GOALS[task]


def steps_for(goal: TaskGoal) -> list[str]:
    """Return the steps that concern only the rooms where the goal's things are."""
    house = home()
    rooms = {house.room_of(house.start, thing) for thing in goal.things()}
    return sorted(
        step
        for step in house.affordances
        if all(house.room_of(house.start, thing) in rooms for thing in things_in(step))
    )


def shortest_plan(goal: TaskGoal) -> list[str]:
    """Search breadth first, among the steps that can matter to the goal.

    Those concern the goal's things, what they are on or in, and the tools that steps need.
    """
    house = home()
    things = goal.things() | {"knife", *house.cloths}
    things |= {house.start.places[thing].of for thing in things}
    steps = sorted(step for step in house.affordances if things.issuperset(things_in(step)))
    queue: deque[tuple[State, list[str]]] = deque([(house.start, [])])
    seen = {house.start.key()}
    while True:
        state, plan = queue.popleft()
        for step in steps:
            after = house.after(state, step)
            if after is None or (key := after.key()) in seen:
                continue
            if goal.holds(after):
                return [*plan, step]
            seen.add(key)
            queue.append((after, [*plan, step]))
