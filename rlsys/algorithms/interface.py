"""What an algorithm is, and what it may ask of the system that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any, ClassVar, NoReturn, Protocol

import numpy as np

from rlsys.cloning.trust_region import TrustRegion
from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Scenario, Shard, split
from rlsys.envs.batch import BatchEnv
from rlsys.envs.factory import EnvFactory
from rlsys.explore.curriculum import RouteCurriculum
from rlsys.explore.route_env import Course, RouteEnv
from rlsys.job.schema import RolloutConfig
from rlsys.job.section import Section
from rlsys.policies.policy import Policy
from rlsys.policies.spec import PolicySpec
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.guide import Guidance, Shaper, Stretch
from rlsys.sampling.rollout import Rollout, roll_out
from rlsys.sampling.statistics import EpisodeStatistics

#: All that an algorithm has learned, as plain data. "policy" holds the policy's `Parameters`.
State = dict[str, Any]
#: Numbers to log, by name.
Metrics = dict[str, Any]


class AlgorithmConfig(Section):
    """An algorithm's keys under `[algorithm]`, as the fields of a strict pydantic model."""


class Results:
    """Stands for the results of a `map`, which stay where they were made."""

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            "The algorithm uses the results of on.map or on.reduce, which are still on the "
            "workers. Fetch them with on.gather, or make them an argument of their own to on.learn."
        )

    __iter__ = __len__ = __getitem__ = __reduce__ = _refuse

    def __bool__(self) -> bool:
        return True


class Executor(Protocol):
    """Runs an algorithm's methods elsewhere. They must be pure, since any may run twice."""

    #: Iterations and environment steps before this iteration.
    iteration: int
    steps: int
    guidance: Guidance

    def map(
        self, method: Callable[..., Any], shared: Any, items: Sequence[Any], *, sticky: bool = False
    ) -> Results:
        """Have workers call `method(shared, item)` for each item.

        Args:
            sticky: Send each position to the worker that had it last, for the sake of its caches.
        """

    def ahead(
        self, method: Callable[..., Any], shared: Any, items: Sequence[Any], *, sticky: bool = False
    ) -> None:
        """Start the next iteration's first `map` now. With other arguments, it starts anew."""

    def reduce(self, results: Results) -> Results:
        """Stand for their sum by the fixed tree. A result's own `merge` replaces adding."""

    def notes(self, results: Results) -> list[Any]:
        """Return the note of each result that is a `Reply`, and leave its value where it is."""

    def gather(self, results: Results) -> Any:
        """Fetch the list of results, or their sum, to the driver."""

    def learn(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call `method` in the learner, with each `Results` replaced by its list or its sum."""

    def evaluate(
        self, parameters: Parameters, shards: Sequence[Shard], horizon: int | None
    ) -> Episodes:
        """Measure a policy's most likely actions. These steps don't count as training."""


@dataclass(frozen=True)
class Task:
    """What the driver resolves once, and every process is given."""

    seed: int
    env_factory: EnvFactory
    policy: PolicySpec
    rollout: RolloutConfig
    shaper: Shaper | None = None
    #: If the run began from a clone.
    leash: TrustRegion | None = None

    @property
    def coach(self) -> RouteCurriculum | None:
        return self.shaper if isinstance(self.shaper, RouteCurriculum) else None


class NothingKeptError(Exception):
    """Every episode was dropped, so there is no result."""


class Algorithm(ABC):
    """Each process builds one. What it keeps on `self` may only be a cache."""

    Config: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig
    #: Whether its policies draw their actions. If not, they always take the most likely one.
    samples = True
    #: Whether it trains the policy at all.
    learns = True
    #: Whether it learns from rewards, so that a return that never rises is worth a warning.
    maximises = True
    #: Whether it heeds `rollout.lag`, and a rollout's `bonus` and `credit`, or refuses them.
    lags = shapes = False
    #: The metric by which the best checkpoint is chosen, without evaluations.
    score = "return"

    def __init__(self, config: Any, task: Task) -> None:
        self.config, self.task = config, task
        #: Of what was played in the current call.
        self.tally = EpisodeStatistics()
        self.course = Course()
        self.course.begin(task.coach.first_state()["lessons"][0] if task.coach else None)

    @abstractmethod
    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        """Do one iteration. This runs on the driver, which should only hand out work."""

    def first_state(self, parameters: Parameters) -> State:
        return {"policy": parameters}

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        """Return tables of the job's keys for which this algorithm has defaults of its own."""
        return {}

    def shards(self, iteration: int) -> Sequence[Any]:
        """Return an iteration's work: `rollout.episodes` new scenarios, in shards."""
        episodes, size = self.task.rollout.episodes, self.task.rollout.shard_size
        return split(self.task.seed, Purpose.TRAIN, iteration * episodes, episodes, size)

    def episodes_of(self, iteration: int) -> Sequence[Shard]:
        """Return the shards that one policy plays whole in an iteration, for a replay."""
        return self.shards(iteration)

    def player(self, state: State) -> Parameters:
        """Return the policy whose returns the next iteration reports."""
        return state["policy"]

    def summary(self, state: State, on: Executor, unseen: Sequence[Shard]) -> Metrics:
        """Return numbers for the `summary` in the result of a finished run."""
        return {}

    def digest(self, state: State) -> str:
        """Return the hash by which two runs are seen to have the same bits."""
        return state["policy"].digest()

    @property
    def gpus(self) -> float:
        """What the learner needs."""
        return 0

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.task.policy, greedy=False)

    @cached_property
    def env(self) -> BatchEnv:
        return self.new_env()

    def new_env(self) -> BatchEnv:
        """Return an environment for training. Its episodes start along the route, if any."""
        env, coach = self.task.env_factory.build(), self.task.coach
        return RouteEnv(env, coach.route, coach.config, self.course) if coach else env

    def play(self, parameters: Parameters, shard: Shard) -> Rollout:
        """Play a shard's episodes, and count them. Those that are not finite are left out."""
        if not (isinstance(parameters, Parameters) and isinstance(shard, Shard)):
            raise InputError(
                f"play() was given a {type(parameters).__name__} and a {type(shard).__name__}. "
                'Give it Parameters, such as state["policy"], and one of self.shards(on.iteration).'
            )
        self.policy.load(parameters._replace(weights=np.asarray(parameters.weights, np.float32)))
        played = self.roll_out(self.policy, shard.scenarios())
        self.count(played)
        if len(played.faults) == len(played.scenarios):
            raise NothingKeptError
        rollout, shaping = self.shape(played.without_faults())
        self.tally = self.tally.merge(shaping)
        return rollout

    def roll_out(self, policy: Policy, scenarios: Sequence[Scenario], **options: Any) -> Rollout:
        horizon = self.task.rollout.horizon or self.env.horizon
        return roll_out(self.env, policy, scenarios, horizon, **options)

    def count(self, played: Rollout) -> None:
        kept, dropped = played.without_faults(), len(played.faults)
        horizon, witness = self.task.rollout.horizon or self.env.horizon, None
        ended = EpisodeStatistics.of(kept.returns, kept.lengths, kept.successes)
        if kept.scenarios:
            rewards, masked = kept.padded(kept.rewards), kept.action_masks is not None
            last = rewards[kept.lengths - 1, np.arange(len(kept.scenarios))]
            ended = ended.merge(
                EpisodeStatistics.of_steps(kept.rewards, last[~kept.terminated], masked)
            )
            witness = None if self.task.coach else kept.witness(horizon)
        counts = {"steps": len(played.rewards), "episodes": dropped, "dropped": dropped}
        counts |= {"cut": kept.cut, "errors": played.errors}
        rest = EpisodeStatistics(
            {**counts}, seconds=played.seconds, fault=played.first_fault(), witness=witness
        )
        self.tally = self.tally.merge(ended.merge(rest))

    def shape(self, rollout: Rollout) -> tuple[Rollout, EpisodeStatistics]:
        """Return it with its bonus and credit, and what the shaper wants counted."""
        if not self.task.shaper:
            return rollout, EpisodeStatistics()
        started, ended = perf_counter(), rollout.lengths > 0
        stretch = Stretch(*rollout.language_inputs(), rollout.padded(rollout.rewards), ended)
        bonus, credit, counts, _ = self.task.shaper.shape(
            stretch, getattr(self.config, "discount", 1)
        )
        shaped = replace(rollout, bonus=bonus[rollout.mask], credit=credit[rollout.mask])
        return shaped, EpisodeStatistics(counts, seconds={"language": perf_counter() - started})

    def close(self) -> None:
        if "env" in vars(self):
            vars(self).pop("env").close()
