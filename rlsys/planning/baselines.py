"""The three methods of Huang, Abbeel, Pathak and Mordatch (2022), with the authors' settings."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from rlsys.lm.embeddings import CachingEncoder
from rlsys.lm.model import Model
from rlsys.planning.domain import Example, Plan
from rlsys.planning.request import Request
from rlsys.planning.wording import plain

SAMPLES = 10
STEP_TOKENS = 10
MOST_STEPS = 20
BETA = 0.3
CUTOFF = 0.8
REPEAT_PENALTY = 0.5
TEMPERATURE = 0.3
_PLAN_TOKENS = 160
_STEP = re.compile(r"Step \d+:(.*)")


#: Maps free texts to their admissible actions, each with the cosine similarity C between the two.
Translator = Callable[[Sequence[str]], list[tuple[str, float]]]


def translator(encoder: CachingEncoder, actions: Sequence[str], banned: Plan) -> Translator:
    embeddings = encoder.encode_cached(actions)

    def translate(texts: Sequence[str]) -> list[tuple[str, float]]:
        similarity = encoder.encode(texts) @ embeddings.T
        similarity[:, [actions.index(step) for step in banned]] = -np.inf
        return [(actions[row.argmax()], float(row.max())) for row in similarity]

    return translate


def vanilla(model: Model, example: Example | None, request: Request) -> Plan:
    """Write k whole plans in free text, and keep the one of the best mean log-probability P."""
    uniforms = np.random.default_rng(request.seed).random((SAMPLES, _PLAN_TOKENS))
    sample = model.sampler(TEMPERATURE, _leaves_the_plan)
    samples = sample(_prompt(example, request.task, request.done), uniforms)
    plans = [(sample.mean_log_prob, _written_steps(sample.text)) for sample in samples]
    return max(plans, key=lambda plan: (bool(plan[1]), plan[0]))[1]


def translated(
    model: Model, translate: Translator, example: Example | None, request: Request
) -> Plan:
    """Replace each step of the vanilla plan by its nearest admissible action."""
    return tuple(action for action, _ in translate(vanilla(model, example, request)))


def corrected(
    model: Model, translate: Translator, example: Example | None, request: Request
) -> Plan:
    """Choose each action by C + β·P, and let the model go on from it, not from its own words."""
    uniforms = np.random.default_rng(request.seed).random((MOST_STEPS, SAMPLES, STEP_TOKENS))
    steps, sample = request.done, model.sampler(TEMPERATURE, lambda text: "\n" in text)
    for draws in uniforms:
        drawn = sample(_prompt(example, request.task, steps), draws)
        samples = [(line, p) for text, p in drawn if (line := _first_line(text))]
        if 2 * len(samples) <= SAMPLES:
            break
        matches = translate([line for line, _ in samples])
        score, action = max(
            (c + BETA * p - REPEAT_PENALTY * (steps[-1:] == (action,)), action)
            for (_, p), (action, c) in zip(samples, matches, strict=True)
        )
        if score < CUTOFF:
            break
        steps += (action,)
    return steps[len(request.done) :]


def _prompt(example: Example | None, task: str, steps: Plan) -> str:
    def written(name: str, plan: Plan) -> str:
        lines = [f"Step {number}: {step.capitalize()}" for number, step in enumerate(plan, 1)]
        return "\n".join([f"Task: {plain(name).capitalize()}", *lines])

    shown = f"{written(*example)}\n\n" if example else ""
    return f"{shown}{written(task, steps)}\nStep {len(steps) + 1}:"


def _first_line(text: str) -> str:
    return text.partition("\n")[0].strip().lower()


def _leaves_the_plan(text: str) -> bool:
    lines = text.split("\n")[1:]
    started = all(line.startswith("Step") for line in lines[:-1])
    return bool(lines) and not (started and "Step".startswith(lines[-1][:4]))


def _written_steps(text: str) -> Plan:
    """Return the steps up to the first line that is not one. A line cut short does not count."""
    steps = []
    for line in f"Step 0:{text}".split("\n")[:-1] or [f"Step 0:{text}"]:
        if not (step := _STEP.match(line)) or not step[1].strip():
            break
        steps.append(step[1].strip().lower())
    return tuple(steps[:MOST_STEPS])
