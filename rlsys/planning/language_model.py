"""Sampling from a causal language model, and scoring text with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, cycle

import numpy as np
import torch

from rlsys.core.errors import InputError
from rlsys.lm.pretrained import load_pretrained
from rlsys.planning.embeddings import fingerprint_weights
from rlsys.planning.readers import Reader, ReencodingReader, SharedCacheReader, Tokens

_TOP_K = 50
_TOP_P = 0.9


@dataclass(frozen=True)
class Sample:
    tokens: Tokens
    text: str
    #: Summed over the tokens, from the raw logits: neither temperature nor truncation is in it.
    log_prob: float

    @property
    def mean_log_prob(self) -> float:
        return self.log_prob / len(self.tokens)


class LanguageModel:
    """A loaded model. All state lives in the readers, so one request cannot affect another."""

    def __init__(self, name: str, device: str = "cpu") -> None:
        self._tokenizer, self._model = load_pretrained("AutoModelForCausalLM", name, device)
        self.fingerprint = fingerprint_weights(self._model)
        config = self._model.config.get_text_config()
        limits = [
            getattr(config, key, None) for key in ("max_position_embeddings", "sliding_window")
        ]
        #: The most tokens that a prompt and its continuation may have together.
        self.context: int = min([limit for limit in limits if limit], default=1024)
        self._start = tuple(self._tokenizer("")["input_ids"][:1])
        self._require_causal(name)
        self.shares_cache = self._can_share_cache()

    def reader(self) -> Reader:
        return (SharedCacheReader if self.shares_cache else ReencodingReader)(self._model)

    def prompt(self, text: str, room: int) -> Tokens:
        """Tokenize a prompt, dropping its beginning if needed to leave `room` for more tokens."""
        tokens = self._tokenizer(text, add_special_tokens=False)["input_ids"]
        return self._start + tuple(tokens[-max(self.context - room - 1, 1) :])

    def continuations(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize texts as they are when something comes before them."""
        lead = len(self._tokenizer(":", add_special_tokens=False)["input_ids"])
        encoded = self._tokenizer([":" + text for text in texts], add_special_tokens=False)
        return [tuple(tokens[lead:]) for tokens in encoded["input_ids"]]

    def sample(
        self,
        reader: Reader,
        prompt: Tokens,
        luck: np.ndarray,
        temperature: float,
        finished: Callable[[str], bool],
    ) -> list[Sample]:
        """Draw one continuation for each row of `luck`, [samples, most tokens] uniform on [0, 1).

        Args:
            finished: Whether a text needs no more tokens.
        """
        samples = [Sample((), "", 0.0)] * len(luck)
        live = list(range(len(luck)))
        for draws in luck.T:
            log_probs = reader.read(prompt, [samples[row].tokens for row in live])
            for row, raw in zip(list(live), log_probs, strict=True):
                before = samples[row]
                token = _draw(raw, temperature, float(draws[row]))
                tokens = (*before.tokens, token)
                text = self._tokenizer.decode(tokens, skip_special_tokens=True)
                samples[row] = Sample(tokens, text, before.log_prob + float(raw[token]))
                if token == self._tokenizer.eos_token_id or finished(text):
                    live.remove(row)
            if not live:
                break
        return samples

    def score(self, prompt: Tokens, leads: Sequence[Tokens], texts: Sequence[Tokens]) -> np.ndarray:
        """Return [leads, texts]: log p(text | prompt, lead)."""
        paths = [[lead + text[:at] for at in range(len(text))] for lead in leads for text in texts]
        rows = {path: row for row, path in enumerate(dict.fromkeys(chain(*paths)))}
        log_probs = self.reader().read(prompt, list(rows)).numpy()
        sums = [
            log_probs[[rows[before] for before in path], text].sum(dtype=float)
            for path, text in zip(paths, cycle(texts))
        ]
        return np.reshape(sums, (len(leads), len(texts)))

    @torch.inference_mode()
    def _require_causal(self, name: str) -> None:
        """Refuse an encoder such as BERT, which `transformers` also loads as a causal model."""
        ids = torch.tensor([[5, 6, 7], [5, 6, 8]], device=self._model.device)
        first, second = self._model(input_ids=ids, use_cache=False).logits[:, 0]
        if not torch.allclose(first, second, atol=1e-3):
            raise InputError(
                f"The model {name!r} does not read from left to right, so it cannot write plans. "
                "Name a causal language model, such as 'openai-community/gpt2'."
            )

    def _can_share_cache(self) -> bool:
        """Try it: recurrent models and some position schemes do not obey a tree-shaped mask."""
        prompt, branches = (5, 6, 7), [(8, 9, 10), (11,), (12, 13)]
        expected = ReencodingReader(self._model).read(prompt, branches)
        try:
            shared = SharedCacheReader(self._model).read(prompt, branches)
            return torch.allclose(shared, expected, atol=1e-3)
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
            return False


def _draw(log_probs: torch.Tensor, temperature: float, luck: float) -> int:
    """Nucleus sampling by inverting the distribution, so that `luck` alone decides the token."""
    best, tokens = log_probs.topk(min(_TOP_K, len(log_probs)))
    cumulative = (best.double() / temperature).softmax(dim=0).cumsum(dim=0).numpy()
    mass = cumulative[np.searchsorted(cumulative, _TOP_P)]
    return int(tokens[int(np.searchsorted(cumulative, luck * mass))])
