"""Plan in a world that finds its own routes: what is left is to tell which goal is meant."""

from collections.abc import Sequence

import numpy as np

from rlsys.lm.pretrained import SentenceEncoder
from rlsys.planning.domain import Example, Plan
from rlsys.planning.language_model import LanguageModel
from rlsys.planning.request import NoPlan

_LEAST_SIMILARITY = 0.4
_SHORTLIST = 6
_TASK_TOKENS = 24
_MODEL_WEIGHT = 0.05
_PROMPT = (
    "Each line says the same thing twice.\n"
    "cross the pit = get over to the other side of the hole\n"
    "take the sword = pick up the blade\n"
    "go up the stairs = climb to the top of the staircase\n"
)


def choose_route(
    routes: Sequence[Example],
    task: str,
    embedding: np.ndarray,
    encoder: SentenceEncoder,
    model: LanguageModel | None,
) -> Plan:
    """Rank the nearest goals by similarity, and by the model's odds of the task after each."""
    similarity = encoder.encode([route.task for route in routes]) @ embedding
    shortlist = np.argsort(-similarity, kind="stable")[:_SHORTLIST]
    offered = "; ".join(route.task for route in routes if route.steps and " and " not in route.task)
    if similarity.max() < _LEAST_SIMILARITY:
        raise NoPlan(f"It is like none of the goals here, which are: {offered}.")
    scores = similarity[shortlist].astype(float)
    if model is not None:
        leads = model.continuations([f" {routes[index].task} =" for index in shortlist])
        wording = model.continuations([f" {task}"])[0][:_TASK_TOKENS]
        prompt = model.prompt(_PROMPT, max(map(len, leads)) + len(wording))
        scores += _MODEL_WEIGHT * model.score(prompt, leads, [wording])[:, 0]
    name, steps = routes[shortlist[scores.argmax()]]
    if not steps:
        raise NoPlan(
            f"It seems to mean {name!r}, which is done already or has no way to it from here. "
            f"The goals that have are: {offered or 'none'}."
        )
    return steps
