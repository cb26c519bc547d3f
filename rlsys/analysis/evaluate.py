"""A policy's value on scenarios that training never sees."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rlsys.core.intervals import RATE, mean_interval
from rlsys.core.scenarios import Shard
from rlsys.envs.batch import LAST_RESORT
from rlsys.execution.pool import Pool, Work
from rlsys.sampling.action_choice import ActionChoice
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.evaluator import Evaluation, PlayRequest
from rlsys.sampling.players import Player

logger = logging.getLogger("rlsys")

# An episode is extreme if it lies this many standard deviations from the others' mean.
_EXTREME = 6


class EvaluationPool:
    """Workers that hold some evaluations, which calls name by their position."""

    def __init__(self, pool: Pool, evaluations: Sequence[Evaluation]) -> None:
        self.pool, self.evaluations = pool, evaluations
        self._greedy: dict[str, bool] = {}
        # The scenarios that chose a policy would flatter it.
        self._first = max(evaluation.player.chosen_on for evaluation in evaluations)

    def greedy(self, which: int) -> bool:
        """Whether a player takes its most likely actions, chosen once for all its evaluations."""
        evaluation = self.evaluations[which]
        name = evaluation.player.name
        if evaluation.greedy is None and name not in self._greedy:
            choice = ActionChoice(lambda way, shards: self._parts(PlayRequest(which, way), shards))
            self._greedy[name] = choice.decide(evaluation.choice_rounds())
            if not self._greedy[name]:
                greedy, sampled = (choice.episodes(way).returns.mean() for way in (True, False))
                logger.warning(
                    f"{name} is evaluated with sampled actions, which return "
                    f"{sampled:.4g} where its most likely ones return {greedy:.4g}. To act so, "
                    "load it with sample=True."
                )
        return self._greedy[name] if evaluation.greedy is None else evaluation.greedy

    def play(self, request: PlayRequest, shards: Sequence[Shard]) -> Episodes:
        return Episodes.join(list(self._parts(request, shards)))

    def _parts(self, request: PlayRequest, shards: Sequence[Shard]) -> Iterable[Episodes]:
        label = f"the evaluation of {self.evaluations[request.which].player.name}"
        return self.pool.stream(Work("summarise", request, shards, label, rows=shards[0].rows))

    def episodes(self, which: int, first: int, count: int, *, detail: bool = False) -> Episodes:
        evaluation = self.evaluations[which]
        shards = evaluation.shards(self._first + first, count)
        played = self.play(PlayRequest(which, self.greedy(which), detail), shards)
        return played.checked(
            evaluation.rollout.non_finite, f"the evaluation of {evaluation.player.name}"
        )

    def summarise(self, which: int, episodes: Episodes) -> dict[str, Any]:
        evaluation = self.evaluations[which]
        return summary(
            evaluation.player, episodes, self.greedy(which), evaluation.env_factory.log_info
        )


def summary(
    player: Player, episodes: Episodes, greedy: bool, names: Sequence[str] = ()
) -> dict[str, Any]:
    """Args: `names` are those of `env.log_info`."""
    logged = episodes.logged(names)
    absent = never_given([name for name in names if name not in episodes.totals])
    found = outlier_warning(episodes.returns, player.name), cut_short(episodes.cut), absent
    warnings = list(filter(None, found))
    for warning in warnings:
        logger.warning(warning)
    checkpoint: dict[str, Any] = dict.fromkeys(("iteration", "steps", "digest"))
    if learned := player.learned:
        checkpoint.update(
            iteration=learned.iteration, steps=learned.steps, digest=learned.parameters.digest()
        )
        warnings = [*filter(None, [learned.unfinished]), *warnings]  # Logged on loading.
    is_rate = np.array_equal(episodes.returns, episodes.totals.get("is_success", ()))
    return {
        "return": float(episodes.returns.mean()),
        "interval": mean_interval(episodes.returns, bounds=RATE if is_rate else None),
        "success_rate": episodes.success_rate,
        "length": float(episodes.lengths.mean()),
        "reward_per_step": float(episodes.returns.sum() / episodes.lengths.sum()),
        **{name: float(sums.mean()) for name, sums in logged.items()},
        "scenarios": len(episodes.returns),
        "dropped": episodes.dropped,
        "actions": "greedy" if greedy else "sampled",
        **checkpoint,
        "warnings": warnings,
    }


def outlier_warning(returns: np.ndarray, name: str) -> str | None:
    """Say so if up to a tenth of the episodes lie far out, and move the mean by over a tenth."""
    ordered = returns[np.argsort(np.abs(returns - np.median(returns)))]
    usual = ordered[: -max(1, len(returns) // 10)]
    extreme = np.abs(returns - usual.mean()) > _EXTREME * usual.std()
    rest = returns[~extreme].mean() if len(usual) >= 4 else returns.mean()
    if abs(returns.mean() - rest) <= max(0.1 * abs(rest), usual.std()):
        return None
    return (
        f"The mean of {name} is decided by {extreme.sum()} rare, extreme episode(s) of "
        f"{len(returns)}, such as crashes. Without them it is {rest:.4g}, and its interval cannot "
        "be trusted. Raise --scenarios until they are many, or judge by how often they happen."
    )


def never_given(names: Sequence[str]) -> str | None:
    if not names:
        return None
    return (
        f"env.log_info names {', '.join(map(repr, names))}, which was missing from the "
        "environment's info, or 0, on every step. Check the name, with dots for a nested entry."
    )


def cut_short(count: int) -> str | None:
    if not count:
        return None
    return (
        f"{count:,} episode(s) did not end, and were cut at the limit of {LAST_RESORT:,} steps. "
        "Set another with env.options.max_episode_steps."
    )
