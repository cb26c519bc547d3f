"""Evaluating and comparing in games, where policies may meet each other in every seat."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rlsys.agents.lineup import Lineups
from rlsys.agents.results import HeadToHead, by_policy
from rlsys.analysis.compare import compare
from rlsys.analysis.evaluate import EvaluationPool, summary
from rlsys.commands.playing import evaluated, playing
from rlsys.job.schema import Job
from rlsys.sampling.evaluator import Evaluation
from rlsys.sampling.players import Player, Scripted


def seatings(job: Job, lineups: Lineups, a: Player, b: Player) -> list[Evaluation]:
    """Return an evaluation for each team that A may play.

    With "auto", two learned policies sample, since they might otherwise play one game again and
    again. Against any other player, a policy takes its most likely actions.
    """
    actions = job.evaluation.actions
    sampled = bool(a.learned and b.learned) if actions == "auto" else actions == "sampled"
    each = (evaluated(job, lineups.against(a, b, team)) for team in lineups.teams)
    return [replace(evaluation, greedy=not sampled) for evaluation in each]


def played(evaluators: EvaluationPool, positions: range, count: int) -> HeadToHead:
    lineups: list[Any] = [evaluators.evaluations[which].player for which in positions]
    return HeadToHead.of(lineups, [evaluators.episodes(which, 0, count) for which in positions])


def head_to_head(
    job: Job,
    lineups: Lineups,
    pairs: Sequence[tuple[Player, Player]],
    count: int,
    workers: int | None,
    address: str | None,
) -> list[tuple[HeadToHead, str]]:
    """Return each pair's games, and whether their actions were "greedy" or "sampled"."""
    evaluations = [each for pair in pairs for each in seatings(job, lineups, *pair)]
    teams = len(lineups.teams)
    with playing([job], evaluations, count, workers, address) as evaluators:
        return [
            (
                played(evaluators, range(first, first + teams), count),
                "greedy" if evaluations[first].greedy else "sampled",
            )
            for first in range(0, len(evaluations), teams)
        ]


def compare_in_game(job: Job, lineups: Lineups, a: Player, b: Player, *how: Any) -> dict[str, Any]:
    """Args: `how` is the count of scenarios, the workers and the address."""
    ((match, actions),) = head_to_head(job, lineups, [(a, b)], *how)
    sides = {
        side: summary(player, episodes, actions == "greedy")
        for side, player, episodes in (("a", a, match.episodes), ("b", b, match.opponents))
    }
    warnings = [warning for side in sides.values() for warning in side["warnings"]]
    found = compare(match.episodes, match.opponents) | match.summary() | sides
    return found | {"warnings": list(dict.fromkeys(warnings))}


def evaluate_game(
    job: Job, lineups: Lineups, player: Player, count: int, workers: int | None, address: str | None
) -> dict[str, Any]:
    """In a competitive game, the returns of self-play say little, so it also meets random play."""
    alone, random = lineups.alone(player), Scripted("random", job.folder)
    evaluations = [evaluated(job, alone), *seatings(job, lineups, player, random)]
    with playing([job], evaluations, count, workers, address) as evaluators:
        episodes = evaluators.episodes(0, 0, count)
        found = evaluators.summarise(0, episodes) | by_policy(alone, episodes)
        if lineups.teams:
            match = played(evaluators, range(1, len(evaluations)), count)
            found["against_random"] = {"return": float(match.a.mean()), **match.summary()}
    return found
