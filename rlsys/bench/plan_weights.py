"""Fit the weights in `rlsys.planning.weights` on the tuning tasks of a list of example plans.

The steps' features depend on the things' weights, so enter those and run it once more.

Example: python -m rlsys.bench.plan_weights actions.json examples.json
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import typer
from scipy.optimize import minimize
from scipy.special import expit

from rlsys.bench.plans import held_out, split_tasks
from rlsys.planning.evidence import Gatherer
from rlsys.planning.expectation import Expecter
from rlsys.planning.library import Library
from rlsys.planning.lists import read_actions, read_examples
from rlsys.planning.planner import Planner
from rlsys.planning.request import Request
from rlsys.planning.weights import STEPS, THINGS, Features

_PENALTY = 0.3


def labelled(
    items: Sequence[str], features: Features, references: Sequence[Collection[str]]
) -> np.ndarray:
    """Return a row for each item: 1, its features, and the share of the references that have it."""
    shares = np.mean([[item in known for item in items] for known in references], axis=0)
    return np.column_stack([np.ones(len(items)), *features.values(), shares])


def fit(rows: np.ndarray) -> np.ndarray:
    """Logistic regression on the rows of `labelled`, with a small penalty on each square."""
    features, shares = rows[:, :-1], rows[:, -1]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        value = (np.logaddexp(0, logits) - shares * logits).sum() + _PENALTY * weights @ weights
        return value, features.T @ (expit(logits) - shares) + 2 * _PENALTY * weights

    return minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x


def main(actions: Path, examples: Path) -> None:
    known, planner, current = read_examples(examples), Planner(), None
    rows: dict[tuple[str, bool], list[np.ndarray]] = defaultdict(list)
    for task, domain, plans in held_out(read_actions(actions), known, split_tasks(known)[0]):
        if domain is not current:
            library, current = Library(domain.examples, planner.encoder), domain
            gatherer = Gatherer(domain, library, planner.encoder)
            expecter = Expecter(planner.model, domain.things, library.tasks)
        embedding, things = planner.encoder.encode([task])[0], list(map(domain.things_in, plans))
        for with_model in (True, False):
            found = gatherer.gather(
                Request(task, domain), embedding, expecter if with_model else None
            )
            rows["THINGS", with_model].append(
                labelled(domain.things, found.bearings.features, things)
            )
            rows["STEPS", with_model].append(labelled(found.steps, found.features, plans))
    for title, names in (("THINGS", THINGS), ("STEPS", STEPS)):
        print(title)
        columns = (fit(np.vstack(rows[title, with_model])) for with_model in (True, False))
        for name, first, second in zip(names, *columns, strict=True):
            print(f'    "{name}": ({first:.2f}, {second:.2f}),')


if __name__ == "__main__":
    typer.run(main)
