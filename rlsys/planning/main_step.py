"""Which admissible action is the point of a task: "open window" for "let in some fresh air"."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rlsys.planning.bearings import Bearings
from rlsys.planning.domain import Domain
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.language_model import LanguageModel
from rlsys.planning.usage import Usage

# Model-written. It only sets the pattern, so it serves every domain.
_PROMPT = """The main step of everyday tasks:
To cool the room: switch on fan.
To admire the art: look at painting.
To store the butter: put butter in pantry.
To have a rest: sit on bench.
To"""
_NO_TASK = "do the next chore"
_MOST_TOKENS = 24
_THINGS, _ACTIONS, _SHORTLIST = 10, 250, 20
# A step this similar to the task is the task in other words.
_LITERAL = 0.75
# Weights of a step's log chance in any plan with these things, and of its similarity to the task.
_LIKELY, _NEAR = 0.4, 8.0
# Weights of the model's log-probability of the step after the task, and after no task at all.
_MODEL = np.array([0.8, -0.55])


class Guess(NamedTuple):
    #: A few steps with the chance that each is the main one, likeliest first.
    chances: dict[str, float]
    #: The likeliest, if the task says little else.
    literal: str | None


class MainSteps:
    def __init__(self, domain: Domain, usage: Usage, encoder: CachingEncoder) -> None:
        self._world, self._usage, self._encoder = domain.world, usage, encoder
        self._by_thing: dict[str, list[str]] = {}
        for step in filter(domain.world.can_happen, domain.actions):
            self._by_thing.setdefault("".join(domain.world.split(step)[1][:1]), []).append(step)

    def guess(self, bearings: Bearings, model: LanguageModel | None) -> Guess:
        steps, likely = self._on_likely_things(bearings)
        if not steps:
            return Guess({}, None)
        near = self._encoder.encode(steps) @ bearings.embedding
        literal = {step for step, value in zip(steps, near, strict=True) if value >= _LITERAL}
        scores = _LIKELY * likely + _NEAR * near
        order = np.argsort(-scores, kind="stable")
        apt = [i for i in order if steps[i] in literal or not self._world.is_incidental(steps[i])]
        shortlist = (apt or list(order))[:_SHORTLIST]
        steps, scores = [steps[index] for index in shortlist], scores[shortlist]
        if model is not None:
            leads = model.continuations([f" {bearings.task}:", f" {_NO_TASK}:"])
            texts = model.continuations([f" {step}." for step in steps])
            scores += _MODEL @ model.score(
                model.prompt(_PROMPT, 2 * _MOST_TOKENS),
                [lead[-_MOST_TOKENS:] for lead in leads],
                [text[:_MOST_TOKENS] for text in texts],
            )
        ranked = sorted(zip(steps, softmax(scores).tolist(), strict=True), key=lambda p: -p[1])
        return Guess(dict(ranked), ranked[0][0] if ranked[0][0] in literal else None)

    def _on_likely_things(self, bearings: Bearings) -> tuple[list[str], np.ndarray]:
        """Return the actions on the likeliest things, or on none, and the log of their chances."""
        things, named = bearings.things, bearings.named
        chosen = sorted(things, key=lambda thing: -things[thing] - named[thing] ** 2)[:_THINGS]
        chance = {
            step: min((things[thing] for thing in self._world.split(step)[1]), default=1.0)
            for first in (*chosen, "")
            for step in self._by_thing.get(first, [])
        }
        steps = list(chance)
        likely = np.log(np.array(list(chance.values())) * self._usage.usualness(steps))
        kept = np.argsort(-likely, kind="stable")[:_ACTIONS]
        return [steps[index] for index in kept], likely[kept]
