"""What a step needs and what it changes: rooms, nearness, two hands, doors, switches, sitting."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rlsys.envs.household.grammar import parse


class Place(NamedTuple):
    """Where a thing is: "at" a room, "on" or "in" another thing, "held" or "worn"."""

    relation: str
    of: str = ""


HELD, WORN = Place("held"), Place("worn")


class State(NamedTuple):
    """A moment in a house. Its mappings are never changed, only replaced."""

    room: str
    #: A thing that is absent here turns out to be in the room where a step first names it.
    places: Mapping[str, Place]
    #: Keyed by (thing, "open" or "on" or "plugged"). An absent one is whatever a step needs.
    flags: Mapping[tuple[str, str], bool]
    #: Where each held thing was taken from.
    origins: Mapping[str, Place]
    near: frozenset[str] = frozenset()
    facing: str = ""
    posture: str = "standing"
    #: Steps that were done and leave no other trace, such as "read book".
    deeds: frozenset[str] = frozenset()

    def key(self) -> Hashable:
        return tuple(frozenset(part.items()) if isinstance(part, dict) else part for part in self)


#: The steps, any one of which would meet a precondition. Empty when nothing would.
Remedies = tuple[str, ...]

_TOGGLES = {
    "open {}": ("open", True),
    "close {}": ("open", False),
    "switch on {}": ("on", True),
    "switch off {}": ("on", False),
    "plug in {}": ("plugged", True),
    "plug out {}": ("plugged", False),
}
_WALKS = {"walk to {}", "run to {}"}
_PUTS = {"put {} on {}": "on", "put {} in {}": "in", "pour {} into {}": "in"}
_NEED_HOLDING = {"drop {}", "put back {}", "put on {}", "drink {}", "read {}", *_PUTS}
_NEED_FACING = {"look at {}", "point at {}", "watch {}"}
_NEED_FREE_HAND = {
    f"{verb} {{}}"
    for verb in ("grab", "open", "push", "pull", "squeeze", "cut", "plug in", "plug out")
}
_NEED_ACCESS = {"grab {}", "touch {}", "push {}", "pull {}", "eat {}", "cut {}"}
_NEED_NO_NEARNESS = {
    *_WALKS,
    *_NEED_FACING,
    *(_NEED_HOLDING - set(_PUTS)),
    *("find {}", "turn to {}", "greet {}", "take off {}"),
}


@dataclass(frozen=True)
class House:
    #: The steps that make sense in some state. They say what opens, what can be eaten, and so on.
    affordances: frozenset[str] = field(repr=False)
    rooms: frozenset[str]
    start: State
    #: What one can wipe with. If none is named, anything will do.
    cloths: tuple[str, ...] = ()

    def after(self, state: State, step: str) -> State | None:
        """Return the state after a step, or None if the step is not possible now."""
        if next(self._unmet(state, step), None) is not None:
            return None
        action = parse(step)
        assert action is not None
        return self._apply(state, step, *action)

    def remedies(self, state: State, step: str) -> Remedies:
        """Return the steps that would each meet an unmet precondition of `step`."""
        return tuple(remedy for remedies in self._unmet(state, step) for remedy in remedies)

    def is_moot(self, state: State, step: str) -> bool:
        """Whether it is known that what a step brings about is so already."""
        form, things = parse(step) or ("", ())
        place = state.places.get(things[0]) if things else None
        if form in _TOGGLES:
            return self._pointless(state, form, things)
        if form in ("put {} on {}", "put {} in {}"):
            return place == Place(_PUTS[form], things[1])
        if form in ("drop {}", "put back {}", "take off {}"):
            return bool(self.start.places) and place not in (HELD, WORN)
        if form in ("grab {}", "put on {}"):
            return place == (HELD if form == "grab {}" else WORN)
        return form == "stand up" and state.posture == "standing"

    def room_of(self, state: State, thing: str) -> str:
        while thing not in self.rooms:
            thing = state.places.get(thing, HELD).of or state.room
        return thing

    def _unmet(self, state: State, step: str) -> Iterator[Remedies]:
        action = parse(step) if step in self.affordances else None
        if action is None:
            yield ()
        elif not action.things:
            if state.posture == "standing":
                yield ("lie on bed", "lie on sofa") if step == "sleep" else ()
        elif self._pointless(state, *action):
            worn = action.form == "grab {}" and state.places[action.things[0]] == WORN
            yield (f"take off {action.things[0]}",) if worn else ()
        else:
            yield from self._unmet_by_body(state, *action)
            yield from self._unmet_by_things(state, *action)

    def _pointless(self, state: State, form: str, things: tuple[str, ...]) -> bool:
        """Whether the step is already done, or undoes what was never done."""
        place = state.places.get(things[0])
        if form in _TOGGLES:
            aspect, value = _TOGGLES[form]
            return state.flags.get((things[0], aspect)) == value
        if form in _PUTS:
            return things[0] in self.holders(state, things[1])
        return (
            (form == "grab {}" and place in (HELD, WORN))
            or (form in ("drop {}", "put back {}") and place != HELD)
            or (
                form == "take off {}" and place is not None and place.relation not in ("worn", "at")
            )
            or (form == "sit on {}" and state.posture == "sitting")
            or (form == "lie on {}" and state.posture == "lying")
        )

    def _unmet_by_body(
        self, state: State, form: str, things: tuple[str, ...]
    ) -> Iterator[Remedies]:
        thing, target = things[0], things[-1]
        held = [name for name, place in state.places.items() if place == HELD]
        if form in _NEED_HOLDING and thing not in held:
            yield (f"grab {thing}",)
        if form == "cut {}" and not any("knife" in name for name in held):
            yield ("grab knife",)
        if form == "wipe {}" and not set(held).intersection(self.cloths or held):
            yield tuple(f"grab {cloth}" for cloth in self.cloths or ("rag", "towel"))
        if form in _NEED_FREE_HAND and len(held) == 2:
            yield tuple(f"{verb} {name}" for verb in ("put back", "drop") for name in held)
        walks = form in _WALKS or (form == "find {}" and not self._at_hand(state, thing))
        if walks and state.posture != "standing":
            yield ("stand up",)
        if form not in _NEED_NO_NEARNESS and target not in state.near:
            yield (f"find {target}", f"walk to {target}")
        if form == "watch {}" and self.room_of(state, thing) != state.room:
            yield (f"walk to {thing}",)
        if form in _NEED_FACING and state.facing != thing:
            yield (f"turn to {thing}",)

    def _unmet_by_things(
        self, state: State, form: str, things: tuple[str, ...]
    ) -> Iterator[Remedies]:
        thing, target = things[0], things[-1]
        place = state.places.get(thing, HELD)
        if form == "put back {}":
            place = state.origins[thing]
            if place.of not in state.near and place.of != state.room:
                yield () if place.relation == "at" else (f"walk to {place.of}",)
        if form == "put {} in {}":
            place = Place("in", target)
        reaches_in = form in _NEED_ACCESS or form in ("put back {}", "put {} in {}")
        if reaches_in and place.relation == "in" and self._is_closed(state, place.of):
            yield (f"open {place.of}",)
        if form == "open {}" and state.flags.get((thing, "on")):
            yield (f"switch off {thing}",)
        if form == "switch on {}" and state.flags.get((thing, "plugged")) is False:
            yield (f"plug in {thing}",)

    def _is_closed(self, state: State, thing: str) -> bool:
        return f"open {thing}" in self.affordances and not state.flags.get((thing, "open"))

    def _at_hand(self, state: State, thing: str) -> bool:
        return thing in state.near or (thing not in state.places and thing not in self.rooms)

    @staticmethod
    def holders(state: State, thing: str) -> Iterator[str]:
        """Yield the thing, what it is on or in, and so on up to its room."""
        while thing:
            yield thing
            thing = state.places.get(thing, HELD).of

    def _apply(self, state: State, step: str, form: str, things: tuple[str, ...]) -> State:
        if not things:
            if step == "stand up":
                return state._replace(posture="standing")
            return state._replace(deeds=state.deeds | {step})
        thing, at_hand = things[0], self._at_hand(state, things[0])
        if thing not in state.places and thing not in self.rooms:
            state = _move(state, thing, Place("at", state.room))
        if form == "find {}" and at_hand:
            return state._replace(near=state.near | {thing}, facing="")
        if form in _WALKS or form == "find {}":
            return self._walk(state, thing)
        if form == "turn to {}":
            return state._replace(facing=thing)
        if form in _TOGGLES:
            aspect, value = _TOGGLES[form]
            return state._replace(flags={**state.flags, (thing, aspect): value})
        if form == "grab {}":
            origins = {**state.origins, thing: state.places[thing]}
            return _move(state, thing, HELD)._replace(origins=origins)
        if form == "put back {}":
            return _move(state, thing, state.origins[thing])
        if form in ("put {} on {}", "put {} in {}") or (form in _PUTS and thing == "water"):
            return _move(state, thing, Place(_PUTS[form], things[1]))
        if form == "put on {}":
            return _move(state, thing, WORN)
        if form in ("drop {}", "take off {}"):
            return _move(state, thing, Place("on", state.room))
        if form in ("sit on {}", "lie on {}"):
            state = state._replace(posture="sitting" if form == "sit on {}" else "lying")
        return state._replace(deeds=state.deeds | {step})

    def _walk(self, state: State, thing: str) -> State:
        """Walking to a thing brings within reach what it stands on and all that is there too."""
        spot = set(self.holders(state, thing)) - self.rooms
        near = spot | {
            name for name, place in state.places.items() if place.of in spot or not place.of
        }
        return state._replace(room=self.room_of(state, thing), near=frozenset(near), facing="")


def _move(state: State, thing: str, place: Place) -> State:
    origins = {name: origin for name, origin in state.origins.items() if name != thing}
    return state._replace(places={**state.places, thing: place}, origins=origins)
