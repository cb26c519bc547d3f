"""The planner: understand what a task requires, search for a plan, and check the plan."""

import contextlib
from functools import cached_property

from rlsys.core.errors import RunError
from rlsys.lm.embeddings import CachingEncoder
from rlsys.lm.model import Model, open_model
from rlsys.planning import published
from rlsys.planning.domain import Example, Plan
from rlsys.planning.goal import Goal, NoPlan
from rlsys.planning.habits import Habits
from rlsys.planning.library import ExampleLibrary
from rlsys.planning.overlap import remainder
from rlsys.planning.request import Answer, Models, Request
from rlsys.planning.search import follow_routes, lasting_order, meets, shortest_plan, state_after
from rlsys.planning.understanding import Interpreter

_LIKE_TASKS = 4


class Planner:
    """An answer depends on the models and the request, never on the requests before it.

    Each model is loaded when it is first needed.

    Args:
        device: Where the models run. By default a GPU, if there is one.
    """

    def __init__(self, models: Models | None = None, device: str | None = None) -> None:
        self._models, self._chosen_device = models or Models(), device
        self._interpreter: Interpreter | None = None

    @cached_property
    def encoder(self) -> CachingEncoder:
        return CachingEncoder(self._models.encoder, self._device())

    @cached_property
    def model(self) -> Model:
        return open_model(self._models.language_model, self._device())

    def load(self) -> None:
        """Load both models now, so that a wrong name is reported before any request."""
        _ = self.model, self.encoder

    def plan(self, request: Request) -> Answer:
        # A model that the user named must be found wrong whatever the task.
        if self._models.language_model != Models().language_model and request.method != "nearest":
            _ = self.model
        if self._models.encoder != Models().encoder:
            _ = self.encoder
        domain, goal, reason = request.domain, Goal(), None
        if self._interpreter is None or self._interpreter.domain is not domain:
            self._interpreter = Interpreter(domain, lambda: self.model, lambda: self.encoder)
        interpreter = self._interpreter
        try:
            if request.method == "combined":
                goal = interpreter.goal(request.task, request.failed)
                goal = lasting_order(domain, goal)
                steps = _search(request, goal, interpreter.library)
            else:
                steps = self._imitate(request, interpreter)
        except NoPlan as error:
            steps, reason = (), str(error)
        spelled = tuple(domain.spelling.get(step, step) for step in steps)
        return Answer(request.task, spelled, reason, goal.phrases(domain))

    def _imitate(self, request: Request, interpreter: Interpreter) -> Plan:
        """Plan by one of the methods that follow the nearest example, and check nothing."""
        library, actions = interpreter.library, request.domain.actions
        nearest = library.nearest(request.task, 1)
        example = Example(nearest[0], library.typical(nearest[0])) if nearest else None
        if request.method == "nearest":
            left = remainder(example.steps if example else (), request.done)
            steps = tuple(step for step in left if step not in request.failed)
        elif request.method == "vanilla":
            steps = published.vanilla(self.model, example, request)
        else:
            translate = published.translator(self.encoder, actions, request.failed)
            method = published.corrected if request.method == "corrected" else published.translated
            steps = method(self.model, translate, example, request)
        if not steps:
            raise NoPlan(f"The {request.method} method proposed no step.")
        return steps

    def _device(self) -> str:
        import torch

        return self._chosen_device or ("cuda" if torch.cuda.is_available() else "cpu")


def _search(request: Request, goal: Goal, library: ExampleLibrary) -> Plan:
    domain, done = request.domain, request.done
    state = state_after(domain, done)
    left = goal.remaining(done)._replace(forbidden=goal.forbidden + request.failed)
    if domain.has_routes:
        return follow_routes(domain, state, left)
    plan = shortest_plan(domain, state, left)
    if not plan:
        raise NoPlan(
            "The steps done so far already complete the task."
            if done
            else "What it asks for is so already."
        )
    if not domain.world.knows_places:
        like = [library.typical(task) for task in library.nearest(request.task, _LIKE_TASKS)]
        usual = [
            s
            for s in Habits(domain.examples).lead_up(request.task, plan, done, like)
            if s in plan or domain.world.can_happen(s)
        ]
        with contextlib.suppress(NoPlan):
            longer = shortest_plan(domain, state, left._replace(steps=tuple(usual)))
            plan = longer if meets(domain, state, longer, left) else plan
    if not meets(domain, state, plan, left):
        raise RunError(
            f"The plan for {request.task!r} failed its check. The world model must give the same "
            "result each time, and leave the state that it is given unchanged."
        )
    return plan
