"""What the games of an evaluation say: by policy, head to head, and as a table of ratings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from rlsys.agents.lineup import Lineup
from rlsys.agents.ratings import ratings_of
from rlsys.core.errors import RunError
from rlsys.core.intervals import RATE, mean_interval
from rlsys.sampling.episodes import Episodes, mean_over

_RESAMPLES = 400


def by_policy(lineup: Lineup, episodes: Episodes) -> dict[str, Any]:
    """Return each policy's mean return over its agents, and each agent's."""
    roster, returns = lineup.roster, np.asarray(episodes.by_agent)

    def of(agents: Sequence[int]) -> dict[str, Any]:
        own = returns[:, list(agents)]
        own = mean_over(own, True)[~np.isnan(own).all(axis=1)]
        return {"return": float(own.mean()) if len(own) else None, "interval": mean_interval(own)}

    policies = {policy: roster.agents_of(policy) for policy in roster.policies}
    return {
        "policies": {
            policy: {"agents": [roster.names[agent] for agent in agents], **of(agents)}
            for policy, agents in policies.items()
        },
        "agents": {name: of([agent])["return"] for agent, name in enumerate(roster.names)},
    }


class HeadToHead(NamedTuple):
    """Games on the same scenarios, in which A plays each team in turn, and B the others."""

    #: [teams, scenarios]: the mean returns of A's agents, and of B's.
    a: np.ndarray
    b: np.ndarray
    teams: list[list[str]]
    #: One entry for each scenario, with A's mean return over the teams.
    episodes: Episodes

    @classmethod
    def of(cls, lineups: Sequence[Lineup], played: Sequence[Episodes]) -> Self:
        common = reduce(np.intersect1d, [each.scenarios for each in played])
        if len(common) < 2:
            raise RunError("Too few scenarios are finite in every seat. Raise --scenarios.")
        kept, a, b = [np.isin(each.scenarios, common) for each in played], [], []
        for lineup, episodes, rows in zip(lineups, played, kept, strict=True):
            free = np.isin(np.arange(len(lineup.scored)), lineup.roster.free)
            a.append(episodes.returns[rows])
            b.append(mean_over(np.asarray(episodes.by_agent)[rows], free & ~lineup.scored))
        lengths = np.mean([each.lengths[rows] for each, rows in zip(played, kept, strict=True)], 0)
        dropped, cut = sum(each.dropped for each in played), sum(each.cut for each in played)
        episodes = Episodes(common, np.mean(a, axis=0), lengths, {}, dropped, cut=cut)
        teams = [[each.roster.names[agent] for agent in each.own] for each in lineups]
        return cls(np.array(a), np.array(b), teams, episodes)

    @property
    def opponents(self) -> Episodes:
        return replace(self.episodes, returns=self.b.mean(axis=0))

    @property
    def points(self) -> np.ndarray:
        """A's in each scenario, as a mean over the teams. Their mean is that of `points_of`."""
        lead = self.a - self.b
        stake = np.abs(lead[lead != 0]).mean() if lead.any() else 1
        return (1 + lead / stake).mean(axis=0) / 2

    def summary(self) -> dict[str, Any]:
        def counts(lead: np.ndarray) -> dict[str, int]:
            found = {"wins": lead > 0, "draws": lead == 0, "losses": lead < 0}
            return {name: int(flags.sum()) for name, flags in found.items()}

        lead = self.a - self.b
        seats = [
            {"agents": team, **counts(own)} for team, own in zip(self.teams, lead, strict=True)
        ]
        interval = mean_interval(
            self.points, bounds=RATE if len({*abs(lead.ravel())} - {0}) < 2 else None
        )
        score = {"score": float(self.points.mean()), "score_interval": interval}
        return {**counts(lead), **score, "seats": seats}


def rating_table(
    names: Sequence[str], matches: Mapping[tuple[int, int], HeadToHead]
) -> list[dict[str, Any]]:
    """Rate players from the matches of all pairs, the best first. The last of `names` has 0.

    An interval is that of a bootstrap over each pair's scenarios.
    """
    generator, size = np.random.default_rng(0), len(names)
    points, games = np.zeros((1 + _RESAMPLES, size, size)), np.zeros((size, size))
    for (a, b), match in matches.items():
        own = match.points
        scores = [own.mean(), *(generator.choice(own, len(own)).mean() for _ in range(_RESAMPLES))]
        games[a, b] = games[b, a] = match.a.size
        points[:, a, b] = match.a.size * np.clip(scores, 0, 1)
        points[:, b, a] = match.a.size - points[:, a, b]
    ratings, *resampled = (ratings_of(each, games) for each in points)
    intervals = np.quantile(resampled, [0.025, 0.975], axis=0).T.tolist()
    rows = [
        {"policy": name, "rating": float(rating), "interval": interval, "score": float(score)}
        for name, rating, interval, score in zip(
            names, ratings, intervals, points[0].sum(axis=1) / games.sum(axis=1), strict=True
        )
    ]
    return sorted(rows, key=lambda row: -row["rating"])
