"""What an algorithm is, and what it may ask of the system that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Protocol

from gymnasium import Space

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Shard, split
from rlsys.job.section import Section
from rlsys.policies.policy import Policy
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.guide import Guidance
from rlsys.sampling.places import lane_shards
from rlsys.sampling.rollout import Rollout
from rlsys.sampling.sampler import Sampler
from rlsys.sampling.task import Task

#: What the driver keeps of an algorithm, as plain data. "policy" holds the policy's `Parameters`.
State = dict[str, Any]
#: What the learner keeps: plain data, `Chunk`s, and objects that have a `state_dict`.
LearnerState = dict[str, Any]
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


@dataclass(frozen=True)
class LearnerHandle:
    """Stands for a `LearnerState`, which stays in the learner."""

    #: A wrapper may keep several, under different names.
    name: str
    #: What `new_learner` is given, if the state does not exist yet.
    parameters: Parameters


class Executor(Protocol):
    """Runs an algorithm's methods elsewhere. They must be pure, since any may run twice."""

    #: Iterations and environment steps before this iteration.
    iteration: int
    steps: int
    guidance: Guidance
    #: As an argument of `learn`, it is replaced by the learner's state, which may be changed.
    learner: LearnerHandle

    def sample(
        self,
        parameters: Parameters,
        *,
        steps: int | None = None,
        drift: float = 0.0,
        drift_steps: float = 1.0,
        info: bool = False,
    ) -> Results:
        """Have workers play a segment in every lane, which `learn` gets as one `Batch`.

        With `rollout.lag`, it is played as the call before asked, while this call's is started.
        The options are those of a `SegmentRequest`, with `rollout.segment` steps by default.
        """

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

    def split(self, batch: Results, parts: int) -> Results:
        """Stand for a sampled batch as `Parts`: equal shares of its lanes, at most one a lane.

        `learn` then runs in each of `runtime.learner_processes`, which gets only its own parts.
        """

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


class Algorithm(ABC):
    """Each process builds one. What it keeps on `self` may only be a cache."""

    Config: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig
    #: Whether it plays segments of lanes, with `on.sample`, in place of whole episodes.
    uses_lanes = False
    #: Whether it is an `OffPolicy`, which can be asked without importing torch.
    off_policy = False
    #: Whether its policies draw their actions. If not, they always take the most likely one.
    samples = True
    #: Whether it trains the policy at all.
    learns = True
    #: Whether it learns from rewards, so that a return that never rises is worth a warning.
    maximises = True
    #: Whether it copies another's actions, so that its run can be the centre of a trust region.
    imitates = False
    #: Whether it respects `rollout.lag`, and a rollout's `bonus` and `credit`, or refuses them.
    lags = shapes = False
    #: The metric by which the best checkpoint is chosen, without evaluations.
    score = "return"

    def __init__(self, config: Any, task: Task) -> None:
        self.config, self.task = config, task
        self.sampler = Sampler(task, getattr(config, "discount", 1))

    @abstractmethod
    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        """Do one iteration. This runs on the driver, which should only hand out work."""

    def first_state(self, parameters: Parameters) -> State:
        return {"policy": parameters}

    def new_learner(self, parameters: Parameters) -> LearnerState:
        """In the learner: build what stays there. After a restart, saved values are loaded in."""
        return {}

    def finished(self, state: State) -> bool:
        """Whether the run is over before its `steps`, as one that never plays must be some time."""
        return False

    @classmethod
    def defaults(cls, images: bool, atari: bool) -> dict[str, Any]:
        """Return tables of the job's keys for which this algorithm has defaults of its own."""
        return {}

    @classmethod  # noqa: B027 (Most algorithms take any.)
    def require_actions(cls, space: Space) -> None:
        """Raise an `InputError` for actions that it cannot take, before a policy is built."""

    @classmethod
    def presets(cls, given: Mapping[str, Any], images: bool, atari: bool) -> dict[str, Any]:
        """Return tables that go before `defaults`, because of the keys given in `[algorithm]`."""
        return {}

    def shards(self, iteration: int) -> Sequence[Any]:
        """Return an iteration's work: its lanes, or `rollout.episodes` new scenarios, in shards."""
        rollout = self.task.rollout
        if self.uses_lanes:
            return lane_shards(rollout)
        first = iteration * rollout.episodes
        return split(self.task.seed, Purpose.TRAIN, first, rollout.episodes, rollout.shard_size)

    def episodes_of(self, iteration: int) -> Sequence[Shard]:
        """Return the shards that one policy plays whole in an iteration, for a replay."""
        if self.uses_lanes:
            raise InputError(
                "This run's training episodes span several iterations' policies, so no checkpoint "
                'can play one again. Drop --training, and add --set evaluation.actions="sampled".'
            )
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
    def parts(self) -> int:
        """What it gives `on.split`, and so the most learner processes that it can use."""
        return 1

    @property
    def gpus(self) -> float:
        """What each learner process needs."""
        return 0

    @property
    def policy(self) -> Policy:
        return self.sampler.policy

    def play(self, parameters: Parameters, shard: Shard) -> Rollout:
        """On a worker: play a shard's episodes, as `Sampler.episodes` does."""
        return self.sampler.episodes(parameters, shard)

    def close(self) -> None:
        self.sampler.close()


class Wrapper:
    """Changes the iterations of any algorithm. It runs on the driver alone."""

    def __init__(self, inner: "Algorithm | Wrapper") -> None:
        self.inner = inner

    def first_state(self, parameters: Parameters) -> State:
        return self.inner.first_state(parameters)

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        return self.inner.iterate(state, on)

    def player(self, state: State) -> Parameters:
        return self.inner.player(state)
