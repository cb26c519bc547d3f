"""The question that the language model is asked: which steps are the point of a request?"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from rlsys.lm.model import MenuQuery, Shot
from rlsys.planning.domain import Domain
from rlsys.planning.goal import goal_of
from rlsys.planning.library import ExampleLibrary
from rlsys.planning.lists import shipped_examples
from rlsys.planning.wording import exchange, split, with_articles

_MOST_LISTED, _MOST_EXAMPLES, _MOST_FORMS, _HINTS = 400, 90, 16, 6
_COMPARED, _DISPUTED_TASKS, _DISPUTED_SHARE = 3, 10, 0.2
_OPEN_ENDED: dict[str, Any] = {"least_probability": 5e-5, "step_bonus": 3.0}
_INSTRUCTION = "A robot turns each request into the fewest steps that fulfil it."


class Prompter:
    """The few-shot examples are the domain's examples, cut down to their goals."""

    def __init__(self, domain: Domain, library: ExampleLibrary) -> None:
        self._library, world = library, domain.world
        self.goal_of = cache(lambda task: goal_of(domain, task, library.typical(task)))
        routes = sorted({name for name, _ in world.routes(world.start, frozenset())})
        self.menu = routes or sorted([*filter(world.can_happen, domain.actions), *world.shorthands])
        tasks = [] if routes else list(library.plans)
        many = len(tasks) > _MOST_EXAMPLES
        self._hints = _HINTS * many
        turns = self._turns([] if many else tasks)
        # Each kind of step that no example has as its point gets a example in its own words.
        taught = {split(step)[0] for turn in turns for step in turn.phrases}
        others = {split(step)[0]: step for step in self.menu if split(step)[0] not in taught}
        plain = [Shot(with_articles(step).capitalize(), (step,)) for step in others.values()][
            :_MOST_FORMS
        ]
        self._examples = plain + turns
        if routes:
            shown = [*world.examples, *shipped_examples("deeds")]
            self._examples = [Shot(task.capitalize(), steps) for task, steps in shown]
        disputed = sum(
            len({goal_of(domain, task, plan) for plan in [*library.plans[task]][:_COMPARED]}) > 1
            for task in tasks
        )
        #: Whether the examples themselves often give one task several goals. Then many readings
        #: are right, and none has much of the model's probability.
        self.is_open_ended = disputed >= max(_DISPUTED_TASKS, _DISPUTED_SHARE * len(tasks))
        self._preface = _INSTRUCTION + _listed(self.menu)

    def query(self, request: str, earlier: Sequence[Shot], foreign: Sequence[str]) -> MenuQuery:
        nearest = self._library.nearest(request, self._hints) if self._hints else []
        hints = [
            *self._turns(nearest[::-1]),
            *(Shot(q.capitalize(), a) for q, a in earlier),
        ]
        query = MenuQuery(
            self._preface, self._examples, hints, request.capitalize(), self.menu, foreign
        )
        return query._replace(**_OPEN_ENDED) if self.is_open_ended else query

    def _turns(self, tasks: Iterable[str]) -> list[Shot]:
        return [Shot(task.capitalize(), s) for task in tasks if (s := self.goal_of(task).steps)]


def _listed(steps: Sequence[str]) -> str:
    if len(steps) > _MOST_LISTED:
        return ""
    groups: dict[str, list[str]] = defaultdict(list)
    for step in steps:
        first = split(step)[1][:1]
        groups[exchange(step, dict.fromkeys(first, "X"))] += first
    merged = defaultdict(list)
    for form, things in groups.items():
        merged[tuple(things)].append(form)
    lines = [
        " | ".join(exchange(form, {"X": thing}) for form in forms for thing in things or ("",))
        if len(things) * len(forms) < 5
        else f"{' | '.join(forms)} (X: {', '.join(things)})"
        for things, forms in merged.items()
    ]
    return " It knows only these steps:\n" + "\n".join(lines)
