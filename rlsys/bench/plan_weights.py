"""Fit the weights in `rlsys.planning.evidence` on the tuning tasks of a list of example plans.

Example: python -m rlsys.bench.plan_weights actions.json examples.json
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
from scipy.optimize import minimize
from scipy.special import expit

from rlsys.bench.plans import held_out, split_tasks
from rlsys.planning.combined import Combiner
from rlsys.planning.domain import Plan
from rlsys.planning.evidence import WEIGHTS
from rlsys.planning.library import Library
from rlsys.planning.lists import read_actions, read_examples
from rlsys.planning.planner import Planner
from rlsys.planning.request import Request
from rlsys.planning.writing import Writer


def labelled_steps(
    combiner: Combiner,
    request: Request,
    embedding: np.ndarray,
    writer: Writer | None,
    references: Sequence[Plan],
) -> list[list[float]]:
    """Return a row for each proposed step: its features, then the share of plans that take it."""
    features = combiner.evidence.features(*combiner.candidates(request, embedding, writer))
    return [
        [*row, float(np.mean([step in plan for plan in references]))]
        for step, row in features.items()
    ]


def fit(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """Logistic regression on the rows of `labelled_steps`, with a unit penalty on each square."""
    table = np.array(rows)
    features, shares = table[:, :-1], table[:, -1]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        value = (np.logaddexp(0, logits) - shares * logits).sum() + weights @ weights
        return value, features.T @ (expit(logits) - shares) + 2 * weights

    return minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x


def main(actions: Path, examples: Path) -> None:
    known, planner = read_examples(examples), Planner()
    with_model, without, current = [], [], None
    for task, domain, plans in held_out(read_actions(actions), known, split_tasks(known)[0]):
        if domain is not current:
            combiner = Combiner(domain, Library(domain.examples, planner.encoder), planner.encoder)
            writer, current = Writer(planner.model, domain), domain
        request, embedding = Request(task, domain), planner.encoder.encode([task])[0]
        with_model += labelled_steps(combiner, request, embedding, writer, plans)
        without += labelled_steps(combiner, request, embedding, None, plans)
    for name, first, second in zip(WEIGHTS, fit(with_model), fit(without), strict=True):
        print(f'"{name}": ({first:.2f}, {second:.2f}),')


if __name__ == "__main__":
    typer.run(main)
