"""The three methods of Huang, Abbeel, Pathak and Mordatch (2022), with the authors' settings."""

import re
from collections.abc import Sequence

import numpy as np

from rlsys.lm.pretrained import SentenceEncoder
from rlsys.planning.domain import Example, Plan
from rlsys.planning.language_model import LanguageModel
from rlsys.planning.request import Request

SAMPLES = 10
STEP_TOKENS = 10
MOST_STEPS = 20
BETA = 0.3
CUTOFF = 0.8
REPEAT_PENALTY = 0.5
TEMPERATURE = 0.3
_PLAN_TOKENS = 160
_STEP = re.compile(r"Step \d+:(.*)")


class Translator:
    """Maps free text to the admissible action of the highest cosine similarity."""

    def __init__(self, encoder: SentenceEncoder, actions: Sequence[str], embeddings: np.ndarray):
        self._encoder, self._actions, self._embeddings = encoder, actions, embeddings
        self._rows = {action: row for row, action in enumerate(actions)}

    def translate(self, texts: Sequence[str], banned: Plan) -> list[tuple[str, float]]:
        """Return each text's action, and the similarity C between the two."""
        distinct = sorted(set(texts))
        similarity = self._embeddings @ self._encoder.encode(distinct).T
        similarity[[self._rows[step] for step in banned]] = -np.inf
        best = {
            text: (self._actions[column.argmax()], float(column.max()))
            for text, column in zip(distinct, similarity.T, strict=True)
        }
        return [best[text] for text in texts]


def vanilla(model: LanguageModel, example: Example, request: Request) -> Plan:
    """Write k whole plans in free text, and keep the one of the best mean log-probability."""
    luck = np.random.default_rng(request.seed).random((SAMPLES, _PLAN_TOKENS))
    prompt = model.prompt(_prompt(example, request.wording, request.done), _PLAN_TOKENS)
    samples = model.sample(model.reader(), prompt, luck, TEMPERATURE, _leaves_the_plan)
    plans = [(sample.mean_log_prob, _written_steps(sample.text)) for sample in samples]
    return max(plans, key=lambda plan: (bool(plan[1]), plan[0]))[1]


def translated(steps: Plan, translator: Translator, request: Request) -> Plan:
    """Replace each step of a free-text plan by its nearest admissible action."""
    if not steps:
        return ()
    return tuple(action for action, _ in translator.translate(steps, request.failed))


def corrected(
    model: LanguageModel, translator: Translator, example: Example, request: Request
) -> Plan:
    """Choose each action by C + β·P, and let the model go on from it, not from its own words."""
    luck = np.random.default_rng(request.seed).random((MOST_STEPS, SAMPLES, STEP_TOKENS))
    steps, reader = request.done, model.reader()
    for draws in luck:
        prompt = model.prompt(_prompt(example, request.wording, steps), STEP_TOKENS)
        samples = model.sample(reader, prompt, draws, TEMPERATURE, lambda text: "\n" in text)
        samples = [sample for sample in samples if _first_line(sample.text)]
        if 2 * len(samples) <= SAMPLES:
            break
        matches = translator.translate([_first_line(s.text) for s in samples], request.failed)
        score, action = max(
            (
                similarity
                + BETA * sample.mean_log_prob
                - REPEAT_PENALTY * (steps[-1:] == (action,)),
                action,
            )
            for sample, (action, similarity) in zip(samples, matches, strict=True)
        )
        if score < CUTOFF:
            break
        steps += (action,)
    return steps[len(request.done) :]


def _prompt(example: Example, task: str, steps: Plan) -> str:
    def written(name: str, plan: Plan) -> str:
        lines = [f"Step {number}: {step.capitalize()}" for number, step in enumerate(plan, 1)]
        return "\n".join([f"Task: {name.capitalize()}", *lines])

    return f"{written(*example)}\n\n{written(task, steps)}\nStep {len(steps) + 1}:"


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
