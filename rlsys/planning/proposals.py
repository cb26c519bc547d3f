"""Plans that might do for a task: examples, adapted examples, single actions, a model's samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from rlsys.planning.adaptation import Adapter, Mention
from rlsys.planning.domain import Domain, Example, Plan
from rlsys.planning.embeddings import CachingEncoder
from rlsys.planning.library import Library
from rlsys.planning.openings import Openings
from rlsys.planning.writing import Writer

_TASKS_COPIED, _PLANS_COPIED = 12, 4
_TASKS_ADAPTED, _PLANS_ADAPTED, _ADAPTED_KEPT = 40, 2, 8
_ACTIONS_TRIED, _ACTIONS_KEPT = 400, 3
_TASKS_SHOWN = 6
_DOUBT = 0.5


class Source(Enum):
    EXAMPLE = "example"
    ADAPTED = "adapted"
    ACTION = "action"
    MODEL = "model"


@dataclass(frozen=True)
class Proposal:
    source: Source
    steps: Plan
    #: The cosine similarity of the task to what these steps are said to achieve.
    fit: float = 0.0
    #: How many proposals come from the same example task, and so share its weight.
    siblings: int = 1


class Proposer:
    def __init__(self, domain: Domain, library: Library, encoder: CachingEncoder) -> None:
        self._domain, self._library, self._encoder = domain, library, encoder
        self._adapter = Adapter(domain, library, encoder)
        self.things_in = self._adapter.things_in
        self._openings = Openings(domain, library, self._adapter)
        self._actions_by_thing: dict[str, list[str]] = {}
        for action in filter(domain.world.can_happen, domain.actions):
            for thing in domain.world.split(action)[1][:1]:
                self._actions_by_thing.setdefault(thing, []).append(action)

    def recall(self, task: str, embedding: np.ndarray) -> list[Proposal]:
        """Return what the examples and the action list suggest."""
        neighbours = self._library.nearest(embedding, _TASKS_ADAPTED)
        mentions = self._adapter.mentions(task)
        copied = [
            Proposal(Source.EXAMPLE, plan, similarity, len(plans))
            for name, similarity in neighbours[:_TASKS_COPIED]
            for plans in [self._library.plans(name)[:_PLANS_COPIED]]
            for plan in plans
        ]
        return [
            *copied,
            *self._adapted([name for name, _ in neighbours], mentions, embedding),
            *self._single_actions(mentions, embedding),
        ]

    def imagine(
        self, writer: Writer, task: str, embedding: np.ndarray, done: Plan, seed: int
    ) -> list[Proposal]:
        """Return what the language model writes after reading the nearest examples."""
        shown = [
            Example(name, self._domain.gist(self._library.plans(name)[0]))
            for name, _ in self._library.nearest(embedding, _TASKS_SHOWN)[::-1]
        ]
        so_far = tuple(step for step in done if not self._domain.world.is_incidental(step))
        return [Proposal(Source.MODEL, steps) for steps in writer.write(shown, task, so_far, seed)]

    def lead_up_to(self, steps: Plan, embedding: np.ndarray) -> Plan:
        return self._openings.open(steps, [name for name, _ in self._library.nearest(embedding, 3)])

    def _adapted(
        self, names: Sequence[str], mentions: Sequence[Mention], embedding: np.ndarray
    ) -> list[Proposal]:
        adapted = [
            (example, confidence, len(plans))
            for name in names
            for plans in [self._library.plans(name)[:_PLANS_ADAPTED]]
            for plan in plans
            for example, confidence in self._adapter.adapt(Example(name, plan), mentions)
        ]
        similarities = self._encoder.encode([example.task for example, _, _ in adapted]) @ embedding
        proposals = [
            Proposal(
                Source.ADAPTED, example.steps, similarity - _DOUBT * (1 - confidence), siblings
            )
            for (example, confidence, siblings), similarity in zip(
                adapted, similarities, strict=True
            )
        ]
        return sorted(proposals, key=lambda proposal: -proposal.fit)[:_ADAPTED_KEPT]

    def _single_actions(self, mentions: Sequence[Mention], embedding: np.ndarray) -> list[Proposal]:
        """A task may simply be one action in other words. Repair then finds what it needs."""
        confidence = {mention.thing: mention.confidence for mention in mentions}
        actions = {
            action: min(confidence[thing] for thing in things)
            for first in confidence
            for action in self._actions_by_thing.get(first, [])
            if confidence.keys() >= set(things := self._domain.world.split(action)[1])
        }
        tried = list(actions)[:_ACTIONS_TRIED]
        proposals = [
            Proposal(Source.ACTION, (action,), similarity - _DOUBT * (1 - actions[action]))
            for action, similarity in zip(
                tried, self._encoder.encode(tried) @ embedding, strict=True
            )
        ]
        return sorted(proposals, key=lambda proposal: -proposal.fit)[:_ACTIONS_KEPT]
