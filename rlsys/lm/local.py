"""A causal language model in this process."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
import torch

from rlsys.core.errors import InputError
from rlsys.lm import menu
from rlsys.lm.model import (
    SEPARATOR,
    TOP_P,
    Choice,
    Completer,
    Completion,
    MenuQuery,
    Shot,
    written,
)
from rlsys.lm.pretrained import has_bfloat16, load_pretrained, pack_weights, quiet
from rlsys.lm.readers import LogitReader, ReencodingReader, SharedCacheReader, Tokens

_TOP_K = 50
_PREFIXES_KEPT = 4
_ANSWER_TOKENS, _DRAFTS = 80, 20


class LocalModel:
    """It keeps recent prompt prefixes and the last menu ready, which changes no answer."""

    @quiet()
    def __init__(self, name: str, device: str = "cpu") -> None:
        narrow = has_bfloat16(device)
        self._tokenizer, self._model = load_pretrained("AutoModelForCausalLM", name, device, narrow)
        pack_weights(name, self._model)
        config = self._model.config.get_text_config()
        limits = [
            getattr(config, key, None) for key in ("max_position_embeddings", "sliding_window")
        ]
        #: The most tokens that a prompt and its continuation may have together.
        self.context: int = min([limit for limit in limits if limit], default=1024)
        self._start = tuple(self._tokenizer("")["input_ids"][:1])
        self._require_causal(name)
        self.shares_cache = self._can_share_cache()
        self._prefilled = lru_cache(_PREFIXES_KEPT)(self._prefill)
        self._menu: tuple[Sequence[str], dict[tuple[str, bool], Tokens], menu.Tree] = ((), {}, {})

    def reader(self) -> LogitReader:
        return (SharedCacheReader if self.shares_cache else ReencodingReader)(self._model)

    @quiet()
    def choose(self, query: MenuQuery) -> list[Choice]:
        (asked,) = self._continuations(
            [f"\n{_script(query.hints)}Request: {query.question}\nSteps:"]
        )
        asked = asked[-self.context // 2 :]
        text = f"{query.preface}\n\n{_script(query.examples)}".rstrip()
        prefix = self._prompt(text, len(asked) + _ANSWER_TOKENS)
        if query.menu != self._menu[0]:
            leaves = [(phrase, last) for phrase in query.menu for last in (False, True)]
            texts = [f" {phrase}{chr(10) if last else SEPARATOR}" for phrase, last in leaves]
            endings = dict(zip(leaves, self._continuations(texts), strict=True))
            self._menu = query.menu, endings, menu.grow_tree(endings)
        _, endings, whole = self._menu
        allowed = whole
        if query.barred:
            allowed = menu.grow_tree({k: v for k, v in endings.items() if k[0] not in query.barred})
        if not allowed:
            return []
        firsts = [tokens[0] for tokens in self._continuations([f" {w}" for w in query.foreign])]
        foreign, reader = dict(zip(firsts, query.foreign, strict=True)), self._prefilled(prefix)
        reader.forget_branches()

        def read(branches: Sequence[Tokens]) -> torch.Tensor:
            return reader.read(prefix, [asked + branch for branch in branches])

        words = set(re.findall(r"\w+", query.question.lower()))
        shares = {p: len(words.intersection(p.split())) / (p.count(" ") + 3) for p in query.menu}
        likely = sorted((p for p in shares if shares[p]), key=lambda p: -shares[p])[:_DRAFTS]
        drafts = [endings[phrase, True][:-1] for phrase in likely]
        return menu.search(read, whole, allowed, foreign, query, drafts)

    def sampler(self, temperature: float, finished: Callable[[str], bool]) -> Completer:
        return partial(self._sample, self.reader(), temperature, finished)

    def _prefill(self, prefix: Tokens) -> LogitReader:
        reader = self.reader()
        reader.read(prefix, [()])
        return reader

    @quiet()
    def _sample(
        self,
        reader: LogitReader,
        temperature: float,
        finished: Callable[[str], bool],
        text: str,
        uniforms: np.ndarray,
    ) -> list[Completion]:
        prompt = self._prompt(text, uniforms.shape[1])
        tokens: list[Tokens] = [()] * len(uniforms)
        texts, sums, live = [""] * len(uniforms), [0.0] * len(uniforms), list(range(len(uniforms)))
        for draws in uniforms.T:
            log_probs = reader.read(prompt, [tokens[row] for row in live])
            for row, raw in zip(list(live), log_probs, strict=True):
                token = _draw(raw, temperature, float(draws[row]))
                tokens[row] += (token,)
                sums[row] += float(raw[token])
                texts[row] = self._tokenizer.decode(tokens[row], skip_special_tokens=True)
                if token == self._tokenizer.eos_token_id or finished(texts[row]):
                    live.remove(row)
            if not live:
                break
        return [
            Completion(texts[row], sums[row] / len(tokens[row])) for row in range(len(uniforms))
        ]

    def _prompt(self, text: str, room: int) -> Tokens:
        """Tokenize a prompt, dropping its beginning if needed to leave `room` for more tokens."""
        tokens = self._tokenizer(text, add_special_tokens=False)["input_ids"]
        return self._start + tuple(tokens[-max(self.context - room - 1, 1) :])

    def _continuations(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize texts as they are when a word comes before them."""
        encoded = self._tokenizer(["a" + text for text in ("", *texts)], add_special_tokens=False)
        lead, *rest = encoded["input_ids"]
        return [tuple(tokens[len(lead) :]) for tokens in rest]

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
            # In 16 bits, rounding alone moves a log-probability by a few hundredths.
            slack = 1e-3 if self._model.dtype == torch.float32 else 0.25
            return float((shared - expected).abs().mean()) < slack
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
            return False


def _script(turns: Sequence[Shot]) -> str:
    return "".join(
        f"Request: {question}\nSteps: {written(phrases)}\n" for question, phrases in turns
    )


def _draw(log_probs: torch.Tensor, temperature: float, uniform: float) -> int:
    """Nucleus sampling by inverting the distribution, so that `uniform` alone decides the token."""
    best, tokens = log_probs.topk(min(_TOP_K, len(log_probs)))
    cumulative = (best.double() / temperature).softmax(dim=0).cumsum(dim=0).numpy()
    mass = cumulative[np.searchsorted(cumulative, TOP_P)]
    return int(tokens[int(np.searchsorted(cumulative, uniform * mass))])
