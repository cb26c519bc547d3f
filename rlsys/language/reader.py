"""From an instruction to readings: the events of each step, and what cannot be modelled."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

from rlsys.core.threads import single_threaded
from rlsys.envs.event_names import FAIL, WAIT, is_approach, is_direction, is_retreat, opposite
from rlsys.language.checking import Checker, Finding
from rlsys.language.few_shot import BACK, spoken
from rlsys.language.ordered import Reading
from rlsys.language.proposing import Proposer
from rlsys.language.steps import InstructionStep, Link, parse_steps
from rlsys.lm.clauses import Mood
from rlsys.lm.entailment import EntailmentModel
from rlsys.lm.model import Model, Shot
from rlsys.lm.pretrained import SentenceEncoder


class InstructionReader:
    """It asks for no model while each step is a command that spells out an event's name.

    Args:
        model: A language model that proposes each step's events, with the help of `examples`.
            Without one, the entailment model finds them too.
    """

    def __init__(
        self,
        event_names: Sequence[str],
        examples: Sequence[Shot],
        model: Callable[[], Model] | None,
        entailment: Callable[[], EntailmentModel],
        encoder: Callable[[], SentenceEncoder],
    ) -> None:
        self._names, self._examples = event_names, examples
        self._entailment, self._encoder = entailment, encoder
        #: By how the models write them.
        self._events = {spoken(name): name for name in event_names}
        self._spelled = {_plain(phrase): phrase for phrase in self._events}
        self._asked = [
            p for p, name in self._events.items() if name != FAIL and not is_retreat(name)
        ]
        self._ways = [name for name in event_names if is_direction(name, event_names)]
        self._propose = model and cache(Proposer(self._asked, examples, model, encoder).propose)

    def read(self, instruction: str) -> tuple[Reading, ...]:
        return self.read_steps(parse_steps(instruction, self._checker.lexicon.things))

    def read_steps(self, steps: Sequence[InstructionStep]) -> tuple[Reading, ...]:
        # A "don't jump" is no judgement of the other steps, unless one of them needs a model.
        if all(self._spells(step._replace(context="")) for step in steps):
            steps = [step._replace(context="") for step in steps]
        found: list[list[Finding]] = []
        for step in steps:
            found.append(self._find(step, {f.phrase for each in found for f in each if f.wanted}))
        readings: list[list[Reading]] = []
        for step, own, kept in zip(steps, found, _reconciled(steps, found), strict=True):
            earlier = [reading for each in readings for reading in each]
            unread = Reading(step.text, {}, 0.0, note="it names no event")
            readings.append(self._readings(step, kept, earlier) if own else [unread])
        for at, step in enumerate(steps):
            if step.link:
                self._link(step, at, readings)
        return tuple(reading for each in readings for reading in each)

    @cached_property
    def _checker(self) -> Checker:
        phrases = list(dict.fromkeys([*self._asked, *[BACK] * bool(self._ways)]))
        return Checker(phrases, self._entailment, self._encoder)

    def _spells(self, step: InstructionStep) -> Finding | None:
        if step.context or step.link:
            return None
        if phrase := self._spelled.get(_plain(step.text)):
            return Finding(phrase, True, 1.0)
        phrase = self._spelled.get(_plain(step.core))
        is_banned = step.text in (f"don't {step.core}", f"never {step.core}")
        return Finding(phrase, False, 1.0) if phrase and is_banned else None

    def _find(self, step: InstructionStep, earlier: set[str]) -> list[Finding]:
        if finding := self._spells(step):
            return [finding]
        with single_threaded():
            if phrase := self._spelled.get(_plain(step.core)):
                return [self._checker.check(step, phrase, is_named=True)]
            if not self._propose:
                return self._checker.find(step, earlier)
            return self._checker.confirm(step, self._propose(step.core))

    def _readings(
        self, step: InstructionStep, findings: Sequence[Finding], earlier: Sequence[Reading]
    ) -> list[Reading]:
        def named(wanted: bool | None) -> list[str]:
            phrases = (finding.phrase for finding in findings if finding.wanted is wanted)
            return [self._events[phrase] for phrase in phrases if phrase in self._events]

        def confidence(wanted: bool) -> float:
            return round(min(f.confidence for f in findings if f.wanted is wanted), 3)

        at_once = any(finding.one_of_all for finding in findings)
        groups = [named(True)] if at_once else self._in_turn(named(True))
        groups = [self._with_approach(group, step.text) for group in groups if group]
        if BACK not in self._events and any(f.phrase == BACK and f.wanted for f in findings):
            groups += self._way_back(earlier)
        # "Both doors" counts the events, where "both snakes" counts the times of one.
        times = 1 if at_once or step.mood is Mood.STATEMENT else step.times
        readings = [
            Reading(step.text, dict.fromkeys(group, 1.0), confidence(True), times)
            for group in groups
        ]
        if banned := dict.fromkeys(named(False), 1.0):
            ban = Reading(step.text, banned, confidence(False), forbids=True)
            readings.append(replace(ban, lasts="until") if step.too_soon else ban)
        if doubtful := named(None):
            listed = " or ".join(map(repr, doubtful))
            readings.append(Reading(step.text, {}, 0.0, note=f"it is unclear if it wants {listed}"))
        return readings

    def _link(self, step: InstructionStep, at: int, readings: list[list[Reading]]) -> None:
        """Tie the governed steps to a subordinate one, or else have them earn and cost nothing."""
        is_met = step.link is not Link.IF and any(r.events and not r.forbids for r in readings[at])
        is_timing = step.link is Link.WHEN and WAIT in self._events
        is_lost = step.link in (Link.IF, Link.WHEN) and not (is_met or is_timing)
        if is_timing and not is_met:
            note = "only the waiting is rewarded, and not its timing"
            readings[at] = [Reading(step.text, {self._events[WAIT]: 1.0}, 1.0, note=note)]
        elif is_lost:
            readings[at] = []
        for governed in step.governs:
            kept, ending = [], []
            for reading in readings[governed]:
                if not reading.events:
                    kept.append(reading)
                elif reading.forbids and is_met and step.link is Link.UNTIL:
                    ending.append(replace(reading, lasts="until"))
                elif reading.forbids and is_met:
                    kept.append(replace(reading, lasts="after"))
                elif reading.forbids or is_lost:
                    note = f"no event tells its condition, {step.text!r}"
                    kept.append(Reading(reading.text, {}, 0.0, note=note))
                else:
                    kept.append(reading)
            readings[governed], readings[at] = kept, [*ending, *readings[at]]

    def _in_turn(self, events: Sequence[str]) -> list[list[str]]:
        """Events of one clause go together, but one goes in only one direction at a time.

        Deeds come in turn too, unless examples have taught which go together.
        """
        groups: list[list[str]] = [[]]
        for event in events:
            rivals = [e for e in groups[-1] if (e in self._ways) == (event in self._ways)]
            is_either_way = opposite(event, self._names) in rivals and self._propose
            if rivals and not is_either_way and (event in self._ways or not self._examples):
                groups.append([])
            groups[-1].append(event)
        return groups

    def _with_approach(self, step: list[str], text: str) -> list[str]:
        """Add "toward the key" to "take the key", and "toward the ladder" to "climb down"."""
        things = {_plain(n).partition(" ")[2]: n for n in self._names if is_approach(n)}
        near = []
        for event in step:
            examples = [shot.phrases for shot in self._examples if spoken(event) in shot.phrases]
            usual = Counter(self._events[p] for each in examples for p in each if is_approach(p))
            near += [name for thing, name in things.items() if event == self._first_deed(thing)]
            if usual.total() > len(examples) / 2:
                said = [name for thing, name in things.items() if thing in text and name in usual]
                near.append(said[0] if said else usual.most_common(1)[0][0])
        return list(dict.fromkeys([*step, *near]))

    def _first_deed(self, thing: str) -> str | None:
        """One walks to a key to take it, and not to drop it."""
        deeds = (name for name in self._names if not (is_approach(name) or is_retreat(name)))
        return next((name for name in deeds if _plain(name).endswith(f" {thing}")), None)

    def _way_back(self, earlier: Sequence[Reading]) -> list[list[str]]:
        """Undo the directions so far, the last first. With none, any way may be the way back."""
        ways, names = self._ways, self._names
        gone = [[e for e in step.events if e in ways] for step in earlier if not step.forbids]
        back = [[str(opposite(way, names)) for way in step] for step in reversed(gone) if step]
        return back or [[way, str(opposite(way, names))] for way in ways[:1]]


def _reconciled(
    steps: Sequence[InstructionStep], found: Sequence[Sequence[Finding]]
) -> Iterator[list[Finding]]:
    """Leave out of "all" what another step singles out, and of a statement what is said anyway."""
    for at, (step, findings) in enumerate(zip(steps, found, strict=True)):
        others = [(n, f) for n, each in enumerate(found) for f in each if n != at]
        singled = {f.phrase for _, f in others if f.wanted is not None and not f.one_of_all}
        said = {
            f.phrase
            for n, f in others
            if f.wanted is not None
            and not f.one_of_all
            and (n < at or steps[n].mood is not Mood.STATEMENT)
        }
        banned = {f.phrase for n, f in others if f.wanted is False and n < at}
        is_remark = step.mood is Mood.STATEMENT and not step.link
        yield [
            f
            for f in findings
            if not (f.one_of_all and f.phrase in singled)
            and not (is_remark and f.phrase in (banned if f.wanted is False else said))
        ]


def _plain(text: str) -> str:
    return " ".join(word for word in spoken(text).split() if word not in ("the", "a", "an"))
