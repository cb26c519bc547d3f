"""Elo ratings by maximum likelihood, in the model of Bradley and Terry (1952).

A lead of d points wins with the probability 1 / (1 + 10^(−d / 400)), where a draw is half a win.
Where games have different stakes, as in poker, each counts by its stake.
"""

from typing import Any

import numpy as np

_POINTS_PER_LOGIT = 400 / np.log(10)
_BISECTIONS, _NEWTON_STEPS = 40, 100
#: The length of a tally.
TALLY = 4


def tally(lead: Any) -> tuple[Any, ...]:
    """Return a game's terms of the sums for `points_of`, from one side's lead in return."""
    return lead * 0 + 1, lead != 0, lead, abs(lead)


def points_of(tallies: np.ndarray) -> np.ndarray:
    """From [..., TALLY] sums: 1 for each win and a half for each draw, if all stakes are equal."""
    games, decided, lead, stakes = np.moveaxis(tallies, -1, 0)
    return (games + decided * lead / np.where(stakes > 0, stakes, 1)) / 2


def rating_against(ratings: np.ndarray, points: np.ndarray, games: np.ndarray) -> float:
    """Return the rating of one who made these points against opponents of fixed ratings.

    One more game is counted as drawn, so that winning them all gives a finite rating.
    """
    extra = games / games.sum()
    low, high = ratings.min() - 4000, ratings.max() + 4000
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        expected = (games + extra) @ _win_probability((middle - ratings) / _POINTS_PER_LOGIT)
        low, high = (middle, high) if expected < points.sum() + 0.5 else (low, middle)
    return float(middle)


def ratings_of(points: np.ndarray, games: np.ndarray) -> np.ndarray:
    """Return all ratings, with the last at 0, from each row's points and games against each column.

    Each pair is counted one more game, as drawn.
    """
    others = 1 - np.eye(len(points))
    points, games, logits = points + others / 2, games + others, np.zeros(len(points))
    for _ in range(_NEWTON_STEPS):
        expected = _win_probability(logits[:, None] - logits)
        curvature = games * expected * (1 - expected)
        hessian = np.diag(curvature.sum(axis=1)) - curvature
        step = np.linalg.solve(hessian[:-1, :-1], (points - games * expected).sum(axis=1)[:-1])
        logits[:-1] += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return logits * _POINTS_PER_LOGIT


def _win_probability(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
