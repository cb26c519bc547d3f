"""From a goal to a route: understand the sentence, explore until it is done, and find a way."""

from collections.abc import Mapping
from contextlib import suppress

from rlsys.core.errors import InputError, suggest
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.envs.actions import Actions
from rlsys.envs.batch import BatchEnv
from rlsys.envs.factory import EnvFactory
from rlsys.exploring.archive import BEST, WON
from rlsys.exploring.cells import Cells
from rlsys.exploring.curriculum import RouteCurriculum
from rlsys.exploring.exploration import Exploration, deed_examples, explored
from rlsys.exploring.route import Route
from rlsys.exploring.stored import ROUTE_FILE, route_from, route_of
from rlsys.exploring.world import ArchiveWorld
from rlsys.job.route import RouteConfig
from rlsys.job.schema import Job
from rlsys.planning.goal import Goal, NoPlan
from rlsys.planning.job_goal import answer_to, follows_route, no_plan, plan_file
from rlsys.planning.request import Request
from rlsys.planning.search import follow_routes
from rlsys.planning.wording import plain
from rlsys.store.run import Run
from rlsys.training.features import Feature, Stages
from rlsys.training.setup import Setup


class RouteFeature(Feature):
    _search: "RouteSearch | None" = None

    def check(self) -> None:
        prepared = self.prepared
        if follows_route(prepared.job):
            self._search = RouteSearch(prepared.job, prepared.setup.task.env_factory, prepared.env)

    def resolve(self, workers: int, stages: Stages) -> dict[str, bytes]:
        if not self._search:
            return {}
        self.prepared.close()  # A simulator may hold a resource that the exploring workers need.
        return self._search.resolve(workers, stages)

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        if not (route := route_from(files.get(ROUTE_FILE))):
            return setup
        job = self.prepared.job
        return setup.with_guide(RouteCurriculum(route, job.route or RouteConfig(), job.seed))

    @staticmethod
    def success_deed(run: Run) -> str | None:
        return route.until if (route := route_of(run)) else None


class RouteSearch:
    """The constructor checks the job. Exploring waits for `resolve`, when Ray may be running."""

    def __init__(self, job: Job, env_factory: EnvFactory, env: BatchEnv) -> None:
        self._job, self._env_factory, self._config = job, env_factory, job.route or RouteConfig()
        self._sentence = job.language.goal if job.language else None
        self._deeds, self._events = [*env.deed_names, *env.event_deeds], env.event_names
        self._examples = deed_examples(env)
        #: Whether only exploring can show which deeds there are.
        self._open = env.names_cells and not env.deed_names
        self._exploration = Exploration.open(self._config.archive) if self._config.archive else None
        Cells(env, None)
        if env_factory.native_vector:
            raise InputError(
                "A route starts each episode at a waypoint of its own, which the members of a "
                "vector cannot do. Remove env.native_vector."
            )
        if job.shaped and not self._sentence:
            raise InputError(
                "A route and an instruction cannot both guide training. Remove [route], or make "
                "the instruction a `language.goal`."
            )
        if self._sentence and self._config.deed:
            raise InputError("Both language.goal and route.deed are set. Remove one of them.")
        if self._exploration and self._exploration.env_factory.id != env_factory.id:
            raise InputError(
                f"The archive is of {self._exploration.env_factory.id}, and the job's "
                f"environment is {env_factory.id}. Explore that one, or remove route.archive."
            )
        if self._sentence:
            Request(self._sentence, self._unexplored().domain())
        deed, known = self._config.deed, self._exploration or not self._open
        if deed and known and plain(deed) not in map(plain, self._names()):
            raise InputError(f"There is no deed {deed!r}. {suggest(deed, self._names())}")

    def resolve(self, workers: int, stages: Stages) -> dict[str, bytes]:
        """Return the files that let a resumed run do without archive or planner."""

        def explore(wanted: set[str]) -> Exploration:
            return explored(self._job, self._config.explore_steps, wanted, stages)

        if self._sentence and self._open and not self._exploration:
            self._exploration = explore(set())
        goal = self._goal(use_ray=workers > 0)
        exploration = self._exploration or explore({*goal.steps} or {WON})
        route, steps = self._route(exploration, goal)
        return {ROUTE_FILE: route.to_bytes()} | plan_file(self._sentence or steps[-1], steps)

    def _goal(self, *, use_ray: bool) -> Goal:
        if not self._sentence:
            return Goal((plain(self._config.deed),) if self._config.deed else ())
        request = Request(self._sentence, self._unexplored().domain(), seed=self._job.seed)
        answer = answer_to(request, use_ray=use_ray)
        if not answer.goal:
            raise no_plan(self._sentence, answer.reason)
        return Goal.of(answer.goal)

    def _route(self, exploration: Exploration, goal: Goal) -> tuple[Route, tuple[str, ...]]:
        """A task that can be finished by way of the goal is followed to its end."""
        deeds = {plain(deed): deed for deed in exploration.archive.deeds}
        goal = goal if goal.steps else Goal((WON if WON in deeds else BEST,))
        if lacking := [deed for deed in goal.steps if deed not in deeds]:
            more = "Explore further"
            if not self._config.archive:
                more = f"Its archive is kept in {exploration.folder}. "
                more += "Raise route.explore_steps and add --resume"
            raise InputError(
                f"Exploring has not reached the goal {lacking[0]!r}. It has reached: "
                f"{'; '.join(deeds.values()) or 'nothing'}. {more}, or choose one of those."
            )
        simple = len(goal.steps) == 1 and not goal.forbidden
        world = exploration.world([deeds[goal.steps[0]], WON] if simple else None)
        try:
            plan = follow_routes(world.domain(), (), goal)
        except NoPlan as error:
            raise no_plan(self._sentence or goal.steps[-1], str(error)) from None
        if WON in deeds and goal.steps[-1] not in (WON, BEST):
            with suppress(NoPlan):
                plan = follow_routes(world.domain(), (), goal._replace(steps=(*goal.steps, WON)))
        chosen = world.route_of(plan)
        actions = exploration.archive.route(deeds[chosen.deed])[: chosen.times[len(plan) - 1]]
        until = None if plan[-1] in (WON, BEST) else deeds[plan[-1]]
        with exploration.walker() as theirs, exploration.walker(self._env_factory) as own:
            typed = actions.astype(Actions(own.env.action_space).dtype)
            route = with_seeded_globals(
                0,
                lambda: Route.of(theirs, own, typed, until),
                lambda drawn: theirs.env.isolate(drawn) | own.env.isolate(drawn),
            )
        return route, plan

    def _names(self) -> list[str]:
        seen = self._exploration.archive.deeds if self._exploration else ()
        return list(dict.fromkeys([*self._deeds, *seen, BEST, WON]))

    def _unexplored(self) -> ArchiveWorld:
        return ArchiveWorld([], self._names(), self._events, self._examples)
