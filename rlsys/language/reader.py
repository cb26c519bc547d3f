"""Which events does each step of an instruction mean? A language model, held to their names."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from statistics import fmean

import numpy as np

from rlsys.core.threads import single_threaded
from rlsys.language.events import (
    FAIL,
    is_approach,
    is_direction,
    is_retreat,
    lacks_its_side,
    opposite,
)
from rlsys.language.few_shot import examples_about, examples_in_form, examples_within, spoken
from rlsys.language.ordered import Reading
from rlsys.language.steps import InstructionStep
from rlsys.lm.model import MenuQuery, Model, Shot, written
from rlsys.lm.pretrained import SentenceEncoder

NOTHING, BACK, NEVER = "nothing", "go back", "never "

_PREFACE = "Each request is rewritten with the steps that it asks for. The steps are: "
# The few-shot examples that every step is shown, the most similar ones after them, and the events
# that the prompt lists.
_EXAMPLES, _HINTS, _MOST_LISTED = 20, 5, 60
# Unless examples teach this share of its events, an environment gets those of a made-up world.
_AT_HOME = 0.8
# The likeliest answer is too short, so each further event multiplies the probability by this.
_STEP_BONUS = 2.0
# An answer's merit is its log-probability, with a floor on the probability, plus these multiples
# of the step's similarity to the answer itself and to the examples of its events.
_LEAST_PROBABILITY, _AS_ANSWER, _AS_EXAMPLE = 0.01, 3.0, 7.0
# The model says "nothing" far too readily, since that is short and always fits a little. So it is
# not asked, and an answer needs this merit, and this multiple of the likeness to such examples.
_LEAST_MERIT, _AS_NOTHING = 0.0, 3.0
_DONT = re.compile(r"^(?:don'?t|do not|never) ")
_TOOL = re.compile(r"\b(?:uses?|using) (?:the|an?|your) (\w+(?: \w+)??)(?= to | on |$)")


class InstructionReader:
    """It asks for the models only at a step that does not spell out an event's name."""

    def __init__(
        self,
        event_names: Sequence[str],
        model: Callable[[], Model],
        encoder: Callable[[], SentenceEncoder],
    ) -> None:
        self._names, self._model, self._encoder = event_names, model, encoder
        #: By how the model writes them.
        self._events = {spoken(name): name for name in event_names}
        self._spelled = {_plain(phrase): phrase for phrase in self._events}
        asked = [p for p, name in self._events.items() if name != FAIL and not is_retreat(name)]
        self._asking, self._forbidding = [*asked, BACK], [NEVER + phrase for phrase in asked]
        menu = list(dict.fromkeys([*self._asking, *self._forbidding, NOTHING]))
        self._taught = examples_within(menu)
        # An approach goes without saying, so the model is not asked to say it.
        shown = [
            Shot(wording, [p for p in phrases if not is_approach(p)] or list(phrases))
            for wording, phrases in self._taught
        ]
        self._hints = [*shown, *(Shot(phrase, [phrase]) for phrase in asked)]
        covered = {phrase for turn in shown for phrase in turn.phrases} & {*asked}
        if len(covered) < _AT_HOME * len(asked):
            shown = examples_in_form()
            self._hints += examples_about(asked)
            single = [turn for turn in self._hints if len(turn.phrases) == 1]
            self._hints += [Shot(f"don't {q}", [NEVER + p]) for q, (p,) in single if p in asked]
        preface = f"{_PREFACE}{written(asked[:_MOST_LISTED])}."
        self._query = MenuQuery(preface, shown[:_EXAMPLES], (), "", menu, step_bonus=_STEP_BONUS)
        self._answer = cache(self._ask)

    def read(self, clauses: Sequence[InstructionStep]) -> tuple[Reading, ...]:
        readings: list[Reading] = []
        for clause in clauses:
            phrases, confidence = self._answer(clause)
            readings += self._fetching(clause, readings, phrases)
            if (goes_back := BACK in phrases and BACK not in self._events) and len(phrases) == 1:
                steps = self._way_back(readings)
            else:
                asked = [self._events[phrase] for phrase in phrases if phrase in self._events]
                steps = [self._with_approach(step, clause.text) for step in self._in_turn(asked)]
                steps += self._way_back(readings) if goes_back else []
            readings += [
                Reading(clause.text, dict.fromkeys(step, 1.0), confidence, clause.times)
                for step in steps
            ]
            banned = [p.removeprefix(NEVER) for p in phrases if p not in self._events]
            events = {self._events[phrase]: 1.0 for phrase in banned if phrase in self._events}
            if events or not steps:
                readings.append(Reading(clause.text, events, confidence, forbids=bool(events)))
        return tuple(readings)

    def _ask(self, clause: InstructionStep) -> tuple[tuple[str, ...], float]:
        """Return the best answer, and its share of the weight of all."""
        if phrase := self._spelled.get(_plain(clause.text)):
            return (phrase,), 1.0
        banned = self._spelled.get(_plain(_DONT.sub("", clause.text)))
        if clause.forbids and banned:
            return (NEVER + banned,), 1.0
        barred = {*{True: self._asking, False: self._forbidding, None: []}[clause.forbids]}
        barred |= {phrase for phrase in self._query.menu if lacks_its_side(phrase, clause.text)}
        model, encoder = self._model(), self._encoder()
        with single_threaded():
            meaning = encoder.encode([clause.text])[0]
            likenesses = zip((self._hint_meanings @ meaning).tolist(), self._hints, strict=True)
            fitting = sorted(pair for pair in likenesses if barred.isdisjoint(pair[1].phrases))
            query = self._query._replace(
                question=clause.text,
                hints=[hint for _, hint in fitting[-_HINTS:]],
                barred=frozenset(barred),
                accepts=lambda phrases: NOTHING not in phrases,
            )
            probabilities = {tuple(hint.phrases): 0.0 for hint in query.hints}
            probabilities |= {choice.phrases: choice.probability for choice in model.choose(query)}
            answers = [answer for answer in probabilities if answer and NOTHING not in answer]
            like = encoder.encode([", ".join(answer) for answer in answers]) @ meaning
        nearest = {phrase: likeness for likeness, hint in fitting for phrase in hint.phrases}
        merits: dict[tuple[str, ...], float] = {
            answer: math.log(probabilities[answer] + _LEAST_PROBABILITY)
            + _AS_ANSWER * likeness
            + _AS_EXAMPLE * fmean(nearest.get(phrase, 0) for phrase in answer)
            for answer, likeness in zip(answers, like.tolist(), strict=True)
        }
        merits[()] = _LEAST_MERIT + _AS_NOTHING * nearest[NOTHING]
        best = max(merits, key=merits.__getitem__)
        return best, round(1 / sum(math.exp(merit - merits[best]) for merit in merits.values()), 3)

    @cached_property
    def _hint_meanings(self) -> np.ndarray:
        return self._encoder().encode([hint.question for hint in self._hints])

    def _fetching(
        self, clause: InstructionStep, earlier: Sequence[Reading], phrases: Sequence[str]
    ) -> list[Reading]:
        """To "use the key", one must have taken it."""
        if clause.forbids or not (tool := _TOOL.search(clause.text)):
            return []
        taking, confidence = self._answer(InstructionStep(f"take the {tool[1]}", 1, False))
        step = [self._events[phrase] for phrase in taking if phrase in self._events]
        known = {spoken(event) for reading in earlier for event in reading.events} | {*phrases}
        if not step or known & {*taking} or any(opposite(name, self._names) for name in step):
            return []
        return [Reading(clause.text, dict.fromkeys(self._with_approach(step, ""), 1.0), confidence)]

    def _in_turn(self, events: Sequence[str]) -> Iterator[list[str]]:
        """Events of one clause go together, but one goes in only one direction at a time."""
        step: list[str] = []
        for event in events:
            ways = [each for each in (*step, event) if is_direction(each, self._names)]
            if len(ways) > 1 and event in ways and opposite(event, self._names) not in ways:
                yield step
                step = []
            step.append(event)
        if step:
            yield step

    def _with_approach(self, step: list[str], text: str) -> list[str]:
        """Add "toward the key" to "take the key", and "toward the ladder" to "climb down"."""
        things = {_plain(n).partition(" ")[2]: n for n in self._names if is_approach(n)}
        near = []
        for event in step:
            examples = [turn.phrases for turn in self._taught if spoken(event) in turn.phrases]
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
        ways = [name for name in self._names if is_direction(name, self._names)]
        gone = [[e for e in step.events if e in ways] for step in earlier if not step.forbids]
        back = [[str(opposite(way, ways)) for way in step] for step in reversed(gone) if step]
        return back or [[way, str(opposite(way, ways))] for way in ways[:1]]


def _plain(text: str) -> str:
    return " ".join(word for word in spoken(text).split() if word not in ("the", "a", "an"))
