"""The learned half of the ordered potential: which events does a step of an instruction mean?"""

import zlib
from collections.abc import Collection, Sequence

import numpy as np

from rlsys.language.captions import rules_for, step_captions
from rlsys.language.networks import Fitter, Weights, new_network, run_network
from rlsys.language.ordered import Reading
from rlsys.language.steps import Clause
from rlsys.lm.pretrained import SentenceEncoder

_CAPTIONS = 4500
_MOST_PER_RULE = 60
_SPELLING_BUCKETS = 1024
_HIDDEN = 96
_UPDATES = 1500
_BATCH = 96


def fit_reader(
    event_names: Sequence[str], encoder: SentenceEncoder, seed: int, held_out: Collection[str]
) -> tuple[Weights, float]:
    """Fit on captions made by rule. Also return the share of unseen ones read exactly right."""
    import torch

    generator = np.random.default_rng(seed)
    per_rule = min(_CAPTIONS // len(rules_for(event_names)), _MOST_PER_RULE)
    captions, labels = step_captions(event_names, per_rule, generator, held_out)
    inputs = _inputs(captions, encoder)
    test, train = np.split(generator.permutation(len(captions)), [len(captions) // 20])
    sizes = [inputs.shape[1], _HIDDEN, len(event_names)]
    fitter = Fitter(new_network("reader", sizes, generator), _UPDATES, 0.01)
    for _ in range(_UPDATES):
        rows = generator.choice(train, _BATCH)
        batch = inputs[rows]
        # Hiding the spelling of some captions makes the meaning carry words that were never seen.
        batch[: _BATCH // 4, -_SPELLING_BUCKETS:] = 0
        batch *= generator.random(batch.shape, np.float32) > 0.15
        fitter.update(run_network(fitter.weights, "reader", torch.from_numpy(batch)), labels[rows])
    weights = fitter.result()
    right = (run_network(weights, "reader", inputs[test]) > 0) == labels[test]
    return weights, float(right.all(axis=1).mean())


def read_steps(
    weights: Weights, event_names: Sequence[str], encoder: SentenceEncoder, steps: Sequence[Clause]
) -> tuple[Reading, ...]:
    readings = []
    for step in steps:
        if step.forbids:
            readings.append(Reading(step.text, {}, 1.0))
            continue
        # One at a time, so that a step reads the same whatever stands beside it.
        logits = run_network(weights, "reader", _inputs([step.text], encoder))[0].astype(float)
        chances = 0.5 + 0.5 * np.tanh(logits / 2)
        events = {
            name: round(chance, 3)
            for name, chance in zip(event_names, chances.tolist(), strict=True)
            if chance > 0.5
        }
        confidence = round(float(np.maximum(chances, 1 - chances).prod()), 3)
        readings.append(Reading(step.text, events, confidence, step.times))
    return tuple(readings)


def _inputs(sentences: Sequence[str], encoder: SentenceEncoder) -> np.ndarray:
    """Join each sentence's meaning with its hashed letter triples, which survive a misspelling."""
    spelling = np.zeros((len(sentences), _SPELLING_BUCKETS), np.float32)
    for row, sentence in enumerate(sentences):
        for word in sentence.split():
            marked = f"<{word}>"
            for piece in [marked, *(marked[at : at + 3] for at in range(len(word)))]:
                spelling[row, zlib.crc32(piece.encode()) % _SPELLING_BUCKETS] = 0.25
    return np.hstack([4 * encoder.encode(sentences), spelling])
