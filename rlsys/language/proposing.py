"""Which events is a clause about? A language model answers, held to their names."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean

import numpy as np

from rlsys.envs.event_names import is_approach, lacks_its_side
from rlsys.language.few_shot import BACK, NOTHING
from rlsys.lm.model import MenuQuery, Model, Shot, written
from rlsys.lm.pretrained import SentenceEncoder

_PREFACE = "Each request is rewritten with the steps that it asks for. The steps are: "
# The few-shot examples that every step is shown, the most similar ones after them, and the events
# that the prompt lists.
_EXAMPLES, _HINTS, _MOST_LISTED = 20, 5, 60
# The likeliest answer is too short, so each further event multiplies the probability by this.
_STEP_BONUS = 2.0
# An answer's merit is its log-probability, with a floor on the probability, plus these multiples
# of the step's similarity to the answer itself and to the examples of its events.
_LEAST_PROBABILITY, _AS_ANSWER, _AS_EXAMPLE = 0.01, 3.0, 7.0
# The model says "nothing" far too readily, since that is short and always fits a little. So it is
# not asked, and the merit of no answer is this multiple of the likeness to such examples.
_AS_NOTHING = 3.0


class Proposer:
    def __init__(
        self,
        phrases: Sequence[str],
        examples: Sequence[Shot],
        model: Callable[[], Model],
        encoder: Callable[[], SentenceEncoder],
    ) -> None:
        self._model, self._encoder = model, encoder
        menu = list(dict.fromkeys([*phrases, BACK, NOTHING]))
        # An approach goes without saying, so the model is not asked to say it.
        shown = [
            Shot(wording, [p for p in answer if not is_approach(p)] or list(answer))
            for wording, answer in examples
            if {*answer} <= {*menu}
        ]
        self._hints = [*shown, *(Shot(phrase, [phrase]) for phrase in phrases)]
        preface = f"{_PREFACE}{written(phrases[:_MOST_LISTED])}."
        self._query = MenuQuery(
            preface, (shown or self._hints)[:_EXAMPLES], (), "", menu, step_bonus=_STEP_BONUS
        )

    def propose(self, text: str) -> tuple[str, ...]:
        barred = frozenset(phrase for phrase in self._query.menu if lacks_its_side(phrase, text))
        model, encoder = self._model(), self._encoder()
        meaning = encoder.encode([text])[0]
        likenesses = zip((self._hint_meanings @ meaning).tolist(), self._hints, strict=True)
        fitting = sorted(pair for pair in likenesses if barred.isdisjoint(pair[1].phrases))
        query = self._query._replace(
            question=text,
            hints=[hint for _, hint in fitting[-_HINTS:]],
            barred=barred,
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
        merits[()] = _AS_NOTHING * nearest.get(NOTHING, 0)
        return max(merits, key=merits.__getitem__)

    @cached_property
    def _hint_meanings(self) -> np.ndarray:
        return self._encoder().encode([hint.question for hint in self._hints])
