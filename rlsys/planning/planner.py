"""The planner: understand what a task requires, search for a plan, and check the plan."""

import contextlib
from functools import cached_property

from rlsys.core.errors import RunError
from rlsys.lm.embeddings import CachingEncoder
from rlsys.lm.entailment import EntailmentModel, entailment_model
from rlsys.lm.model import Model, open_model
from rlsys.planning import baselines
from rlsys.planning.domain import Domain, Example, Plan
from rlsys.planning.fact_search import FactSearch
from rlsys.planning.goal import NoPlan, goal_of
from rlsys.planning.habits import Habits
from rlsys.planning.library import ExampleLibrary
from rlsys.planning.overlap import remainder
from rlsys.planning.pddl import PddlWorld
from rlsys.planning.prompting.interpreter import Interpreter
from rlsys.planning.reading.reader import Reader
from rlsys.planning.request import OWN_GOAL, Answer, Models, Request
from rlsys.planning.search import follow_routes, lasting_order, meets, shortest_plan, state_after

_LIKE_TASKS = 4


class Planner:
    """An answer depends on the models and the request, never on the requests before it.

    Each model is loaded when it is first needed.

    Args:
        device: Where the models run. By default a GPU, if there is one.
    """

    def __init__(self, models: Models | None = None, device: str | None = None) -> None:
        self._models, self._chosen_device = models or Models(), device
        self._last: _InDomain | None = None

    @cached_property
    def encoder(self) -> CachingEncoder:
        return CachingEncoder(self._models.encoder, self._device())

    @cached_property
    def model(self) -> Model:
        return open_model(self._models.language_model, self._device())

    @cached_property
    def entailment(self) -> EntailmentModel:
        return entailment_model(self._device())

    @property
    def has_named_model(self) -> bool:
        return self._models.language_model != Models().language_model

    def load(self) -> None:
        """Load the models that a user can name, so that a wrong name is reported at once."""
        _ = self.model, self.encoder

    def plan(self, request: Request) -> Answer:
        # A model that the user named must be found wrong whatever the task.
        if self.has_named_model and request.method != "nearest":
            _ = self.model
        if self._models.encoder != Models().encoder:
            _ = self.encoder
        domain = request.domain
        if self._last is None or self._last.domain is not domain:
            self._last = _InDomain(self, domain)
        try:
            answer = self._last.answer(request)
        except NoPlan as error:
            answer = Answer(request.task, (), str(error))
        steps, goal = (
            tuple(domain.spelling.get(s, s) for s in each) for each in (answer.steps, answer.goal)
        )
        return answer._replace(steps=steps, goal=goal)

    def _device(self) -> str:
        import torch

        return self._chosen_device or ("cuda" if torch.cuda.is_available() else "cpu")


class _InDomain:
    """What the planner works out once for a domain."""

    def __init__(self, planner: Planner, domain: Domain) -> None:
        self._planner, self.domain = planner, domain
        self._library = ExampleLibrary(domain.examples, lambda: planner.encoder)

    def answer(self, request: Request) -> Answer:
        if request.method != "combined":
            return Answer(request.task, self._imitate(request))
        if isinstance(self.domain.world, PddlWorld):
            return self._by_facts(request, self.domain.world)
        return self._by_steps(request)

    @cached_property
    def _fact_planner(self) -> tuple[Reader, FactSearch]:
        domain, planner, world = self.domain, self._planner, self.domain.world
        assert isinstance(world, PddlWorld)
        vocabulary = world.vocabulary()
        for task in self._library.plans:
            vocabulary.learn_task(task, goal_of(domain, task, self._library.typical(task)).steps)
        return Reader(vocabulary, planner), FactSearch(world, vocabulary)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.domain, self._library, self._planner)

    @cached_property
    def _habits(self) -> Habits:
        return Habits(self.domain.examples)

    def _by_facts(self, request: Request, world: PddlWorld) -> Answer:
        (reader, search), history = self._fact_planner, (request.done, request.failed)
        answer = Answer(request.task, ())
        if request.task == OWN_GOAL:
            found = search.for_own_goal(*history)
            answer = answer._replace(goal=tuple(map(str, found.facts)))
        else:
            requirements = reader.read(request.task)
            answer = answer._replace(goal=requirements.phrases())
            try:
                found = search.for_requirements(requirements, *history)
            except NoPlan as error:
                return answer._replace(reason=str(error))
        answer = answer._replace(
            steps=tuple(world.steps[op.name, *op.objects] for op in found.operators)
        )
        if not reader.vocabulary.knows_first_state:
            return answer
        facts, pddl = tuple(map(str, found.facts)), tuple(map(str, found.operators))
        return answer._replace(facts=facts, pddl=pddl, optimal=found.is_cheapest)

    def _by_steps(self, request: Request) -> Answer:
        domain, done = self.domain, request.done
        goal = lasting_order(domain, self._interpreter.goal(request.task, request.failed))
        answer, state = (
            Answer(request.task, (), goal=goal.phrases(domain)),
            state_after(domain, done),
        )
        left = goal.remaining(done)._replace(forbidden=goal.forbidden + request.failed)
        try:
            if domain.has_routes:
                return answer._replace(steps=follow_routes(domain, state, left))
            if not (plan := shortest_plan(domain, state, left)):
                raise NoPlan.for_nothing_to_do(done)
        except NoPlan as error:
            return answer._replace(reason=str(error))
        if not domain.world.knows_places:
            like = [*map(self._library.typical, self._library.nearest(request.task, _LIKE_TASKS))]
            usual = self._habits.lead_up(request.task, plan, done, like)
            usual = tuple(step for step in usual if step in plan or domain.world.can_happen(step))
            with contextlib.suppress(NoPlan):
                longer = shortest_plan(domain, state, left._replace(steps=usual))
                plan = longer if meets(domain, state, longer, left) else plan
        if not meets(domain, state, plan, left):
            raise RunError(
                f"The plan for {request.task!r} failed its check. The world model must give the "
                "same result each time, and leave the state that it is given unchanged."
            )
        return answer._replace(steps=plan)

    def _imitate(self, request: Request) -> Plan:
        """Plan by one of the methods that follow the nearest example, and check nothing."""
        library, planner = self._library, self._planner
        nearest = library.nearest(request.task, 1)
        example = Example(nearest[0], library.typical(nearest[0])) if nearest else None
        if request.method == "nearest":
            left = remainder(example.steps if example else (), request.done)
            steps = tuple(step for step in left if step not in request.failed)
        elif request.method == "vanilla":
            steps = baselines.vanilla(planner.model, example, request)
        else:
            translate = baselines.translator(planner.encoder, self.domain.actions, request.failed)
            method = baselines.corrected if request.method == "corrected" else baselines.translated
            steps = method(planner.model, translate, example, request)
        if not steps:
            raise NoPlan(f"The {request.method} method proposed no step.")
        return steps
