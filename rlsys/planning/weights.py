"""Two logistic models: whether a thing, and whether a step, belongs in the right plan.

Each feature has a weight with a language model and one without, from `rlsys.bench.plan_weights`.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

Features = dict[str, np.ndarray]
Weights = Mapping[str, tuple[float, float]]

THINGS = {
    "constant": (0.54, 0.33),
    "use by all tasks": (0.52, 0.38),
    "use by the neighbours": (0.87, 0.98),
    "similarity to the task": (1.3, 3.34),
    "named by the task": (1.09, 1.36),
    "expected by the model": (0.25, 0.0),
}
STEPS = {
    "constant": (-1.26, -1.73),
    "chance of its things": (0.76, 0.59),
    "usual for its things": (0.65, 0.49),
    "its things are named": (0.14, 0.22),
    "chance of being the main step": (0.43, -0.12),
    "votes of copies": (0.19, 0.2),
    "votes of analogies": (2.2, 2.49),
}


def chances(weights: Weights, features: Features, with_model: bool) -> np.ndarray:
    column = 0 if with_model else 1
    terms = (weights[name][column] * values for name, values in features.items())
    return expit(weights["constant"][column] + sum(terms))
