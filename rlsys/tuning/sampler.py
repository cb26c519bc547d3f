"""New settings from Optuna's TPE, as a pure function of a seed and the ranking so far."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import optuna

from rlsys.tuning.space import Space

#: A number for each key of the space.
Point = dict[str, float]

_TRIES = 32


def propose(space: Space, ranked: Sequence[Point], count: int, seed: Sequence[int]) -> list[Point]:
    """Return `count` points that have not been tried, or fewer if the space seems to have no more.

    Args:
        ranked: The points so far, the best first. TPE needs only their order.
    """
    kinds = {key: values.distribution() for key, values in space.items()}
    seeds = np.random.SeedSequence(seed).generate_state(2).tolist()
    with _quiet():
        # The constant liar takes the wave's other points for poor ones, which spreads the wave.
        tpe = optuna.samplers.TPESampler(
            seed=seeds[0], n_startup_trials=1, multivariate=True, constant_liar=True
        )
        study = optuna.create_study(sampler=tpe)
        # TPE discounts the oldest of the poor points, so the worst are added last.
        for rank, point in enumerate(ranked):
            study.add_trial(optuna.create_trial(params=point, distributions=kinds, value=rank))
        blind = optuna.create_study(sampler=optuna.samplers.RandomSampler(seeds[1]))
        found: list[Point] = []
        for _ in range(count):
            for source in (study, *[blind] * _TRIES):
                drawn = source.ask(kinds).params
                point = {key: values.rounded(drawn[key]) for key, values in space.items()}
                if point not in found and point not in ranked:
                    found.append(point)
                    break
            else:
                break
    return found


@contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(level)
