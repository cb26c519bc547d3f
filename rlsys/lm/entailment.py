"""Check a reading by natural language inference: does one sentence follow from another?"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from rlsys.lm.pretrained import (
    DEFAULT_ENTAILMENT_MODEL,
    has_bfloat16,
    load_pretrained,
    pack_weights,
    quiet,
)

_MOST_TOKENS, _BATCHES_KEPT = 128, 1024
#: Entailment under the first probability, or contradiction over the second, counts as none.
_UNLIKELY, _DISPUTED = 0.05, 0.2


class Verdict(NamedTuple):
    """Probabilities. What they leave of 1 is that of neither."""

    entailment: float
    contradiction: float


class Agreement(NamedTuple):
    #: The probability that the second sentence follows from the first.
    forward: float
    #: The geometric mean of that and its reverse: how surely they say the same.
    mutual: float


class EntailmentModel:
    def __init__(self, name: str = DEFAULT_ENTAILMENT_MODEL, device: str = "cpu") -> None:
        import torch

        narrow, auto_class = has_bfloat16(device), "AutoModelForSequenceClassification"
        self._tokenizer, self._model = load_pretrained(auto_class, name, device, narrow)
        self._model.to(torch.bfloat16 if narrow else torch.float32)
        labels = {label.lower(): at for at, label in self._model.config.id2label.items()}
        self._columns = [labels[label] for label in Verdict._fields]
        pack_weights(name, self._model)
        _keep_position_projections(self._model)
        self._judged = lru_cache(_BATCHES_KEPT)(self._judge)

    def judge(self, pairs: Iterable[tuple[str, str]]) -> list[Verdict]:
        """Judge each premise and hypothesis. The verdicts depend on these pairs alone."""
        batch = tuple(pairs)
        return self._judged(batch) if batch else []

    def agreement(self, pairs: Sequence[tuple[str, str]]) -> list[Agreement]:
        """Ask both ways. Going to the stage follows from mopping it, but not the reverse."""
        forward = [yes * (no < _DISPUTED) for yes, no in self.judge(pairs)]
        likely = [at for at, probability in enumerate(forward) if probability > _UNLIKELY]
        backward = dict(zip(likely, self.judge(pairs[at][::-1] for at in likely), strict=True))
        return [
            Agreement(each, math.sqrt(each * backward[at].entailment) if at in backward else 0.0)
            for at, each in enumerate(forward)
        ]

    @quiet()
    def _judge(self, pairs: tuple[tuple[str, str], ...]) -> list[Verdict]:
        import torch

        sides = [[f"{t[:1].upper()}{t[1:]}." for t in side] for side in zip(*pairs, strict=True)]
        tokens = self._tokenizer(
            *sides, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            logits = self._model(**tokens.to(self._model.device)).logits
        return [Verdict(*row) for row in logits.float().softmax(dim=1)[:, self._columns].tolist()]


@lru_cache(maxsize=1)
def entailment_model(device: str) -> EntailmentModel:
    """One copy, of nearly 2 GB, serves every planner and every reader of a process."""
    return EntailmentModel(device=device)


def _keep_position_projections(model: Any) -> None:
    """DeBERTa projects its table of relative positions in every call, which is most of the time
    for a short text. The table never changes and is longer than any text, so project it once."""

    def keeping(project: Any) -> Any:
        kept: list[Any] = []

        def forward(rows: Any) -> Any:
            if rows.shape[-2] <= _MOST_TOKENS:
                return project(rows)
            kept[:] = kept or [project(rows)]
            return kept[0]

        return forward

    for name, module in model.named_modules():
        if name.endswith((".query_proj", ".key_proj")):
            module.forward = keeping(module.forward)
