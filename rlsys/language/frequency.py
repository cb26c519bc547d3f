"""LEARN as published: does a sentence go with the frequencies of some actions?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from rlsys.language.clips import DescribedClip
from rlsys.language.history import History
from rlsys.lm.pretrained import SentenceEncoder

#: Named arrays. Layer i of the network `name` is "name.i.weight" [in, out] and "name.i.bias".
Weights = dict[str, Any]

_WIDTH, _UPDATES, _BATCH, _LEARNING_RATE = 48, 2000, 64, 0.005
# The share of a sentence's embedding that dropout keeps.
_KEPT = 0.8
_TEST_PAIRS = 1000
_LEAST_MOVES = 5


def new_network(name: str, sizes: list[int], generator: np.random.Generator) -> Weights:
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        matrix = generator.normal(0, inputs**-0.5, (inputs, outputs))
        weights[f"{name}.{layer}.weight"] = matrix.astype(np.float32)
        weights[f"{name}.{layer}.bias"] = np.zeros(outputs, np.float32)
    return weights


def run_network(weights: Weights, name: str, values: Any) -> Any:
    """Apply a ReLU network, to torch tensors in fitting and to NumPy arrays on workers."""
    layer = 0
    while f"{name}.{layer}.weight" in weights:
        if layer:
            values = values.clip(0)
        values = values @ weights[f"{name}.{layer}.weight"] + weights[f"{name}.{layer}.bias"]
        layer += 1
    return values


class Pairs:
    """Draws LEARN's training pairs from described clips."""

    def __init__(
        self, clips: Sequence[DescribedClip], action_count: int, idle: Sequence[int] = ()
    ) -> None:
        """Args: `idle` are the actions that are no moves."""
        self._actions = [clip.actions for clip in clips]
        self._moves = [np.flatnonzero(~np.isin(clip.actions, idle)) for clip in clips]
        self._action_count = action_count
        self._sentences = np.unique([clip.sentence for clip in clips], return_inverse=True)[1]

    def draw(
        self, rows: np.ndarray, count: int, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return frequencies [2·count, actions], the clips of their sentences, and RELATED.

        Each of `count` segments comes with its own sentence, and gives one negative: itself with
        another sentence, or its sentence with random frequencies.
        """
        own = generator.choice(rows, count)
        real = np.array([self._segment(row, generator) for row in own])
        other = generator.choice(rows, count)
        swap = (generator.random(count) < 0.5) & (self._sentences[other] != self._sentences[own])
        noise = generator.random(real.shape)
        noise /= noise.sum(axis=1, keepdims=True)
        frequencies = np.vstack([real, np.where(swap[:, None], real, noise)]).astype(np.float32)
        return (
            frequencies,
            np.hstack([own, np.where(swap, other, own)]),
            np.arange(2 * count) < count,
        )

    def _segment(self, row: int, generator: np.random.Generator) -> np.ndarray:
        actions = self._actions[row]
        first, second = generator.integers([len(actions) + 1, len(actions)]).tolist()
        start, end = sorted((first, second + (second >= first)))
        if least := min(_LEAST_MOVES, len(moves := self._moves[row])):
            # A segment with too few moves says nothing of its clip, so it grows until it has them.
            at = min(int(moves.searchsorted(start)), len(moves) - least)
            start, end = min(start, moves[at]), max(end, moves[at + least - 1] + 1)
        return np.bincount(actions[start:end], minlength=self._action_count) / (end - start)


def related_logit(weights: Weights, frequencies: Any, sentences: Any) -> Any:
    """Return log p(RELATED) − log p(UNRELATED), given the sentence network's outputs."""
    joint = (run_network(weights, "actions", frequencies) + sentences).clip(0)
    return run_network(weights, "joint", joint)[..., 0]


def fit_frequency(
    clips: Sequence[DescribedClip], actions: Sequence[str], encoder: SentenceEncoder, seed: int
) -> tuple[Weights, float | None]:
    """Fit the network. Also return its accuracy on a tenth of the clips, if there are enough."""
    import torch

    generator, action_count = np.random.default_rng(seed), len(actions)
    sentences, sentence_rows = np.unique([clip.sentence for clip in clips], return_inverse=True)
    embeddings = 4 * encoder.encode(sentences.tolist())[sentence_rows]
    # All descriptions of a clip stay on one side, or the test would have been seen.
    names, clip_rows = np.unique([clip.name for clip in clips], return_inverse=True)
    tested = generator.permutation(len(names))[clip_rows] < (
        len(names) // 10 if len(names) >= 50 else 0
    )
    train, test = np.flatnonzero(~tested), np.flatnonzero(tested)
    pairs = Pairs(clips, action_count, [at for at, a in enumerate(actions) if a.lower() == "noop"])
    first = new_network("actions", [action_count, _WIDTH, _WIDTH], generator)
    first |= new_network("sentence", [embeddings.shape[1], _WIDTH], generator)
    first |= new_network("joint", [_WIDTH, _WIDTH, 1], generator)
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in first.items()}
    optimizer = torch.optim.AdamW(tensors.values(), _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, _UPDATES)
    for _ in range(_UPDATES):
        frequencies, rows, related = pairs.draw(train, _BATCH, generator)
        kept = generator.random((len(rows), embeddings.shape[1]), np.float32) < _KEPT
        meant = run_network(tensors, "sentence", torch.from_numpy(embeddings[rows] * kept / _KEPT))
        logits = related_logit(tensors, torch.from_numpy(frequencies), meant)
        labels = torch.from_numpy(related.astype(np.float32))
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        optimizer.step()
        schedule.step()
    weights = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
    if not len(test):
        return weights, None
    frequencies, rows, related = pairs.draw(test, _TEST_PAIRS, generator)
    logits = related_logit(weights, frequencies, run_network(weights, "sentence", embeddings[rows]))
    return weights, float(((logits > 0) == related).mean())


@dataclass(frozen=True)
class FrequencyPotential:
    """LEARN's potential for one sentence, which is encoded already."""

    #: The action and joint networks, and the sentence network's output as "meaning".
    weights: Weights
    #: True for the published sign(d) · (1 − exp(−|d|)) of the logit d. That is flat near ±1, where
    #: a policy starts, so immediate credit uses the logit.
    bounded: bool
    #: Whether the bound is the paper's p(RELATED) − p(UNRELATED), and not that of its code.
    as_in_paper: bool = False

    @classmethod
    def of(
        cls, weights: Weights, encoder: SentenceEncoder, sentence: str, bounded: bool
    ) -> "FrequencyPotential":
        meaning = run_network(weights, "sentence", 4 * encoder.encode([sentence]))[0]
        kept = {
            name: array
            for name, array in weights.items()
            if name.startswith(("actions.", "joint."))
        }
        return cls(kept | {"meaning": meaning}, bounded)

    def __call__(self, actions: np.ndarray, mask: np.ndarray, history: History) -> np.ndarray:
        """Return the [T, B] potential after each step, from the actions and their mask."""
        choices = range(len(self.weights["actions.0.weight"]))
        counts = np.stack(
            [history.sum((actions == a).astype(np.float32))[mask] for a in choices], axis=1
        )
        frequencies = counts / counts.sum(axis=1, keepdims=True)
        logits = related_logit(self.weights, frequencies, self.weights["meaning"])
        potentials = np.zeros(mask.shape)
        bounded = (
            np.tanh(logits / 2) if self.as_in_paper else np.sign(logits) * -np.expm1(-abs(logits))
        )
        potentials[mask] = bounded if self.bounded else logits
        last = np.minimum(np.arange(len(mask))[:, None], mask.sum(axis=0) - 1)
        return np.take_along_axis(potentials, last, axis=0)
