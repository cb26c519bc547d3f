"""An evaluation, which is a policy in an environment, and the worker that plays evaluations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlsys.core.scenarios import Purpose, Scenario, Shard, Shards, split
from rlsys.envs.batch import BatchEnv
from rlsys.envs.batch_wrapper import until
from rlsys.envs.factory import EnvFactory
from rlsys.envs.observations import numbers, texts
from rlsys.job.schema import RolloutConfig
from rlsys.policies.controller import Controller
from rlsys.sampling.agents import agents_of
from rlsys.sampling.episodes import Episodes, non_finite
from rlsys.sampling.players import Player, Routes
from rlsys.sampling.rollout import Pack, Rollout, roll_out

#: The scenarios that choose between greedy and sampled actions, and those of a first round.
CHOICE_SCENARIOS, _FIRST_ROUND = 32, 8


@dataclass(frozen=True)
class Evaluation:
    env_factory: EnvFactory
    player: Player
    seed: int
    rollout: RolloutConfig
    #: The step limit, or None for the environment's.
    horizon: int | None
    #: Whether a learned policy takes its most likely actions. None if that is still to be chosen.
    greedy: bool | None

    def build(self, *, render: bool = False) -> tuple[BatchEnv, Controller]:
        env = self.new_env(render)
        return env, self.player.build(env, self.env_factory.id, self.greedy is not False)

    def new_env(self, render: bool = False) -> BatchEnv:
        return until(self.env_factory.build(render), self.player.until)

    def has_env_of(self, other: "Evaluation") -> bool:
        """Whether both may play in one game, as the many evaluations of a tournament do."""
        return self.env_factory is other.env_factory and self.player.until == other.player.until

    def scenarios(self, shard: Shard) -> Sequence[Scenario]:
        own = shard.scenarios()
        return list(map(self.player.retraced, own)) if isinstance(self.player, Routes) else own

    def shards(self, first: int, count: int, purpose: Purpose = Purpose.EVALUATE) -> Shards:
        return split(self.seed, purpose, first, count, self.rollout.shard_size)

    def choice_rounds(self) -> list[Shards]:
        """Return the rounds of an `ActionChoice`, on scenarios that no result comes from."""
        spans = (0, _FIRST_ROUND), (_FIRST_ROUND, CHOICE_SCENARIOS - _FIRST_ROUND)
        return [self.shards(*span, Purpose.SELECT) for span in spans]


class PlayRequest(NamedTuple):
    """What a call asks of an `Evaluator`."""

    #: The position of the evaluation.
    which: int = 0
    #: In place of the evaluation's own choice.
    greedy: bool | None = None
    #: Whether all of `info` is wanted.
    detail: bool = False
    most_steps: int | None = None


@dataclass(frozen=True)
class Episode:
    """One episode of T steps."""

    #: [T + 1, ...]. Those of a space other than a Box are flattened, with Discrete parts one-hot.
    observations: np.ndarray
    #: [T, ...]. Those of a Dict or Tuple are their parts' values, end to end.
    actions: np.ndarray
    #: [T], the task's alone.
    rewards: np.ndarray
    #: [T], of each action. 0 for a policy that is deterministic.
    log_probabilities: np.ndarray
    #: [T, ...] for each entry of the environment's `info`.
    info: dict[str, np.ndarray]
    #: Whether the task ended, as opposed to being cut short.
    terminated: bool
    scenario: int
    #: With which the environment's `reset` repeats the episode.
    seed: int
    #: [T, flags], true for what could be chosen on each step. None if there were no masks.
    action_masks: np.ndarray | None
    #: [T + 1] for each text in the observations, by its key.
    texts: dict[str, np.ndarray]
    #: Which of the scenario's agents played it, counted from 0.
    agent: int


class Evaluator:
    """Evaluation, collection, replays and `rlsys.rollouts` all play through this."""

    def __init__(self, evaluations: Sequence[Evaluation]) -> None:
        self.evaluations = evaluations
        self.envs: list[BatchEnv] = []
        self._controllers: dict[tuple[int, bool], Controller] = {}
        for which, evaluation in enumerate(evaluations):
            same = which and evaluations[which - 1].has_env_of(evaluation)
            self.envs.append(self.envs[-1] if same else evaluation.new_env())
            self.controller(PlayRequest(which))

    def controller(self, request: PlayRequest) -> Controller:
        evaluation = self.evaluations[request.which]
        key = (
            request.which,
            (evaluation.greedy if request.greedy is None else request.greedy) is not False,
        )
        if key not in self._controllers:
            self._controllers[key] = evaluation.player.build(
                self.envs[key[0]], evaluation.env_factory.id, key[1]
            )
        return self._controllers[key]

    def play(
        self,
        request: PlayRequest,
        shard: Shard,
        keep_observations: bool = True,
        pack: Pack | None = None,
    ) -> Rollout:
        env = self.envs[request.which]
        horizon = self.evaluations[request.which].horizon or env.horizon
        return roll_out(
            env,
            self.controller(request),
            self.evaluations[request.which].scenarios(shard),
            min(horizon, request.most_steps or horizon),
            detail=request.detail,
            keep_observations=keep_observations,
            pack=pack,
        )

    def finite(self, shard: Shard, where: str, pack: Pack | None = None) -> list[Rollout]:
        """Play the first evaluation in detail, without non-finite episodes if the job allows.

        Returns:
            The episodes, or of a game those of each policy that is recorded.
        """
        recorded = getattr(self.controller(PlayRequest()), "recorded", None)
        played = self.play(PlayRequest(detail=True), shard, pack=None if recorded else pack)
        if (fault := played.first_fault()) and self.evaluations[0].rollout.non_finite == "stop":
            raise non_finite(fault, where)
        #: How many episodes of the latest call were left out.
        self.dropped = len(played.faults)
        if not recorded:
            return [played.own_steps()]
        own = recorded(played.without_faults())
        return [each.packed_by(pack) if pack and each.scenarios else each for each in own]

    def episodes(self, _: None, shard: Shard) -> list[Episode]:
        controller, found = self.controller(PlayRequest()), list[Episode]()
        for rollout in self.finite(shard, "the rollouts"):
            found += _split(rollout, controller.log_probability(rollout.decision))
        return sorted(found, key=lambda episode: (episode.scenario, episode.agent))

    def summarise(self, request: PlayRequest, shard: Shard) -> Episodes:
        played = self.play(request, shard, keep_observations=False)
        return Episodes.of(played, self.evaluations[request.which].player.scored)

    def trace(self, request: PlayRequest, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the steps, and the flat observations after them."""
        rollout = self.play(request, shard)
        after = numbers(rollout.observations[len(rollout.scenarios) :])
        return rollout.mask.nonzero()[0], after.reshape(len(after), -1)

    def close(self) -> None:
        for env in dict.fromkeys(self.envs):
            env.close()


def _split(rollout: Rollout, log_probabilities: np.ndarray) -> Iterator[Episode]:
    places, count = rollout.padded(np.arange(len(rollout.rewards))), len(rollout.scenarios)
    agents = agents_of(rollout.scenarios)
    for row, (scenario, length) in enumerate(zip(rollout.scenarios, rollout.lengths, strict=True)):
        steps = places[:length, row]
        seen = rollout.observations[np.append(row, count + steps)]
        yield Episode(
            numbers(seen),
            rollout.decision.actions[steps],
            rollout.rewards[steps],
            log_probabilities[steps],
            {key: values[steps] for key, values in rollout.info.items()},
            bool(rollout.terminated[row]),
            scenario.index,
            scenario.reset_seed,
            None if rollout.action_masks is None else rollout.action_masks[steps],
            texts(seen),
            int(agents[row]),
        )
