"""Have the language model write the gist of a plan, in admissible actions only."""

from collections.abc import Sequence

import numpy as np

from rlsys.planning.domain import Domain, Example, Plan
from rlsys.planning.language_model import LanguageModel
from rlsys.planning.readers import Tokens

_SAMPLES = 8
_MOST_TOKENS = 20
_TEMPERATURE = 0.7
_MOST_EXAMPLE_STEPS = 6


class Writer:
    """Writes plans without their incidental steps: a third of the tokens, for the same meaning."""

    def __init__(self, model: LanguageModel, domain: Domain) -> None:
        self._model = model
        world = domain.world
        actions = [a for a in domain.actions if world.can_happen(a) and not world.is_incidental(a)]
        self._trie = ActionTrie(model, actions or domain.actions)

    def write(self, examples: Sequence[Example], task: str, done: Plan, seed: int) -> list[Plan]:
        """Return sampled continuations of `done`. The last example should be the most apt."""
        lines = [
            f"To {name}: {', '.join(map(_written, steps[:_MOST_EXAMPLE_STEPS]))}.\n"
            for name, steps in examples
        ]
        text = "".join(lines) + f"To {task}:" + "".join(f" {_written(step)}," for step in done)
        samples = self._model.sample(
            self._model.reader(),
            self._model.prompt(text, _MOST_TOKENS),
            np.random.default_rng(seed).random((_SAMPLES, _MOST_TOKENS)),
            _TEMPERATURE,
            finished=lambda text: text.endswith("."),
            allowed=self._trie.allowed,
        )
        return [tuple(dict.fromkeys(self._trie.steps(sample.tokens))) for sample in samples]


class ActionTrie:
    """The token sequences of a list of actions, so that sampling can be held to them."""

    def __init__(self, model: LanguageModel, actions: Sequence[str]) -> None:
        (self._comma,), (self._stop,) = (
            marks[-1:] for marks in model.continuations([" a,", " a."])
        )
        self._next: dict[Tokens, set[int]] = {}
        self._actions: dict[Tokens, str] = {}
        written = model.continuations([f" {_written(action)}" for action in actions])
        for tokens, action in zip(written, actions, strict=True):
            self._actions.setdefault(tokens, action)
            self._next.setdefault(tokens, set()).update((self._comma, self._stop))
            for index, token in enumerate(tokens):
                self._next.setdefault(tokens[:index], set()).add(token)

    def allowed(self, tokens: Tokens) -> list[int]:
        """Return the tokens that may follow a list of actions that is being written."""
        return sorted(self._next[self._split(tokens)[-1]])

    def steps(self, tokens: Tokens) -> Plan:
        """Return the actions that were written to their end."""
        return tuple(self._actions[part] for part in self._split(tokens)[:-1])

    def _split(self, tokens: Tokens) -> list[Tokens]:
        parts: list[Tokens] = [()]
        for token in tokens:
            if token in (self._comma, self._stop):
                parts.append(())
            else:
                parts[-1] += (token,)
        return parts


def _written(step: str) -> str:
    """Commas and full stops separate steps, so a step is written without its own."""
    return " ".join(step.replace(",", " ").replace(".", " ").split())
