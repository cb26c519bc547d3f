"""Follow example plans by what their words say: who goes where, what is held, and what was done."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlsys.planning.domain import Example
from rlsys.planning.wording import (
    LINK,
    are_opposite,
    filled,
    is_move,
    is_releasing,
    is_taking,
    split,
)

#: No thing has these names, since steps are in lower case.
AGENT, HAND, START = "AGENT", "HAND", "START of "


class Step(NamedTuple):
    text: str
    #: Such as "put {} in {}".
    form: str
    things: tuple[str, ...]
    #: What it moves, from where and to where. With no target, the thing is set down where it is.
    mover: str = ""
    source: str = ""
    target: str = ""


class Use(NamedTuple):
    """One step of one example, and what was so before it."""

    example: int
    step: Step
    #: What each thing that has been moved is in or on.
    holders: dict[str, str]
    #: The steps that move nothing, and that were done and not undone.
    done: tuple[Step, ...]


def parsed(actions: Sequence[str]) -> dict[str, Step]:
    parts = {}
    for text in actions:
        form, things = split(text.replace(" in to ", " into "))
        form = form.replace(" into ", " in to ") if " in to " in text else form
        # In "bring comet out from stall", the particle is the verb's.
        if things[1:] and (phrasal := re.fullmatch(r"(.+) (out|up|down|off|back|away)", things[0])):
            form, things = form.replace("{}", f"{{}} {phrasal[2]}", 1), (phrasal[1], *things[1:])
        more = re.split(rf" ({LINK}) ", things[-1]) if len(things) == 2 else things[-1:]
        form += "".join(f" {link} {{}}" for link in more[1::2])
        parts[text] = form, (*things[:-1], *more[::2])
    # In "open door east door", the word that all its things begin with is part of the verb.
    leads, known = defaultdict(set), {thing for _, things in parts.values() for thing in things}
    for form, things in parts.values():
        leads[form].add(things[0].partition(" ")[::2] if things else ("", ""))
    for text, (form, things) in parts.items():
        firsts, rests = zip(*leads[form], strict=True)
        if len(rests) > 1 and len({*firsts}) == 1 and not known.isdisjoint(rests):
            parts[text] = (
                form.replace("{}", f"{firsts[0]} {{}}", 1),
                (things[0].partition(" ")[2], *things[1:]),
            )
    counts = Counter(thing for _, things in parts.values() for thing in things)
    forms = Counter(form for form, _ in parts.values())
    for text, (form, things) in parts.items():
        if len(things) == 1 and counts[things[0]] == 1:
            words = things[0].split()
            heads = (" ".join(words[:cut]) for cut in range(len(words) - 1, 0, -1))
            if head := next((head for head in heads if counts[head] > 1), None):
                parts[text] = form.replace("{}", "{} {}"), (head, things[0][len(head) + 1 :])
            elif forms[form] == 1 and not (is_move(text) or is_taking(text)):
                parts[text] = text, ()
    vehicles = {
        things[0]
        for form, things in parts.values()
        if re.search("{} .*to {}", form.replace("into", "").replace("onto", ""))
    }
    steps = {}
    for text, (form, things) in parts.items():
        links = dict(zip(re.findall(r"(\S+) (?:(?:the|an?) )?(?={})", form), things, strict=False))
        source = links.get("from") or links.get("of") or ""
        goals = [
            thing
            for link, thing in links.items()
            if link in ("to", "in", "into", "on", "onto", "at", "inside") and thing != things[0]
        ]
        if things and (is_move(text) or re.fullmatch(r"\w+ from {} to {}", form)):
            step = Step(text, form, things, AGENT, source, things[-1])
        elif things and (is_taking(text) or (source and not goals and source not in vehicles)):
            step = Step(text, form, things, things[0], source * (source != things[0]), HAND)
        elif goals or (things and (source or is_releasing(text))):
            step = Step(text, form, things, things[0], source, "".join(goals[:1]))
        else:
            step = Step(text, form, things)
        steps[text] = step
    # In "bring bill to table", the one thing that is ever brought is part of the deed.
    handled = Counter((step.form, step.mover) for step in steps.values())
    kinds, movers = Counter(form for form, _ in handled), Counter(mover for _, mover in handled)
    taken = {s.mover for s in steps.values() if s.target == HAND and kinds[s.form] > 1}
    is_deed = {(f, m) for f, m in handled if m not in ("", AGENT, *taken) and kinds[f] == 1}
    has_agent = AGENT in movers
    for text, step in steps.items():
        is_journey = not has_agent and " to {}" in step.form
        if len(step.things) > 1 and not is_journey and (step.form, step.mover) in is_deed:
            steps[text] = Step(text, filled(step.form, step.things[:1]), step.things[1:])
    return steps


def _with_implied_targets(steps: dict[str, Step], examples: Sequence[Example]) -> dict[str, Step]:
    """A step that names no target leads to where the examples always go on from after it."""
    next_sources: dict[str, set[str]] = defaultdict(set)
    for _, plan in examples:
        moves = [steps[text] for text in plan if text in steps and steps[text].mover]
        for at, step in enumerate(moves):
            later = next((other for other in moves[at + 1 :] if other.mover == step.mover), None)
            next_sources[step.form] |= {later.source} - {""} if later else set()
    return {
        text: step._replace(target=min(next_sources[step.form]))
        if step.source and not step.target and len(next_sources[step.form]) == 1
        else step
        for text, step in steps.items()
    }


class Traces:
    """The first state is never given, so it is what the examples show of it."""

    def __init__(self, steps: dict[str, Step], examples: Sequence[Example]) -> None:
        self.steps = steps = _with_implied_targets(steps, examples)
        self.plans = [[steps[text] for text in plan if text in steps] for _, plan in examples]
        moves = [step for step in steps.values() if step.mover]
        #: What goes from place to place by itself: the agent, or else the vehicles.
        self.travellers = {AGENT} & {step.mover for step in moves} or {
            step.mover for step in moves if re.search(r"\bto {}", step.form)
        }
        self.places = {step.target for step in moves if self.is_journey(step)}
        self.movable = {step.mover for step in moves}
        by_things: dict[tuple[str, ...], list[Step]] = defaultdict(list)
        for step in steps.values():
            by_things[split(step.text)[1]] += [step] * (not step.mover)
        self.opposites = {
            step.text: other
            for group in by_things.values()
            for step in group
            for other in group
            if are_opposite(step.text, other.text)
        }
        #: Where each thing is at first.
        self.homes = {name: START + name for name in sorted(self.travellers)}
        self.uses = [*self._followed()]
        # Knowing where the travellers start tells where the things are that they use there.
        self.homes = {name: self._start_of(name) for name in sorted(self.travellers)}
        self.uses = [*self._followed()]
        self._place_the_unseen()

    def is_journey(self, step: Step) -> bool:
        return step.mover in self.travellers and bool(
            re.search(r"\bto {}", step.form) or step.mover == AGENT
        )

    def actor(self, step: Step) -> str:
        """Return the traveller at whose place a step is taken, if there is one."""
        return next((name for name in (AGENT, *step.things) if name in self.travellers), "")

    def place(self, name: str, holders: dict[str, str]) -> str | None:
        """Return the place where a thing is, through whatever holds it, if that is known."""
        for _ in range(len(self.homes) + len(holders) + 2):
            if name in self.places or name.startswith(START):
                return name
            if not (
                name := AGENT if name == HAND else holders.get(name) or self.homes.get(name, "")
            ):
                break
        return None

    def _followed(self) -> Iterator[Use]:
        for number, plan in enumerate(self.plans):
            holders: dict[str, str] = {}
            done: tuple[Step, ...] = ()
            for step in plan:
                here = self.place(self.actor(step), holders)
                for thing in step.things:
                    home = step.source if thing == step.mover and step.source else here
                    if (home or not self.travellers) and not (
                        thing in holders or thing in self.places
                    ):
                        self.homes.setdefault(thing, home or START)
                yield Use(number, step, dict(holders), done)
                if step.mover:
                    holders[step.mover] = step.target or here or START
                else:
                    undone = (step, self.opposites.get(step.text))
                    done = (*(other for other in done if other not in undone), step)

    def _place_the_unseen(self) -> None:
        """A fixture that no example names is taken to be where its likes all are."""
        slots = defaultdict(set)
        for step in self.steps.values():
            for at, thing in enumerate(step.things):
                slots[step.form, at].add(thing)
        for things in slots.values():
            homes = {self.homes[thing] for thing in things if thing in self.homes}
            for thing in things - self.movable - self.places if len(homes) == 1 else ():
                self.homes.setdefault(thing, min(homes))

    def _start_of(self, name: str) -> str:
        """Return the place that the examples use a traveller at before it has gone anywhere."""
        own = [use for use in self.uses if name == AGENT or name in use.step.things]
        early = [use.step for use in own if name not in use.holders]
        left = {step.target for step in self.steps.values() if step.mover == name} & self.places
        left -= {step.target for step in early if step.mover == name}
        votes: Counter[str] = Counter()
        for step in early:
            named = [step.source] if step.mover == name else step.things
            votes.update(dict.fromkeys({*named} & left, len(own)))
            # The same step, or else the same kind of step, may be seen at one other place only.
            same = [use for use in self.uses if use.step == step and not self.is_journey(step)]
            like = [use for use in self.uses if use.step.form == step.form and not step.mover]
            for uses in (same, like):
                seen = {use.holders.get(self.actor(use.step), "") for use in uses} - {""}
                votes.update(seen & left if len(seen) == 1 else ())
        ranked = [*votes.most_common(2), ("", 0), ("", 0)]
        if ranked[0][1] > ranked[1][1]:
            return ranked[0][0]
        return left.pop() if len(left) == 1 else START + name
