"""Two ways to get a causal model's next-token distributions for many branches of one prompt."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

Tokens = tuple[int, ...]


class LogitReader(Protocol):
    def read(self, prompt: Tokens, branches: Sequence[Tokens]) -> torch.Tensor:
        """Return the raw log-probabilities, [len(branches), vocabulary], after prompt + branch."""

    def forget_branches(self) -> None:
        """Keep only the prompt, so that what was read before cannot change a result's rounding."""


class ReencodingReader:
    """Encodes the whole text for each branch. Slow, but right for every causal model."""

    _BATCH = 16

    def __init__(self, model: Any) -> None:
        self._model = model

    def forget_branches(self) -> None:
        pass

    @torch.inference_mode()
    def read(self, prompt: Tokens, branches: Sequence[Tokens]) -> torch.Tensor:
        rows = []
        for start in range(0, len(branches), self._BATCH):
            texts = [prompt + branch for branch in branches[start : start + self._BATCH]]
            # Padding goes on the right, where a causal model cannot see it and shifts no position.
            width = max(map(len, texts))
            ids = torch.tensor([text + (0,) * (width - len(text)) for text in texts])
            keep = width - min(map(len, texts)) + 1
            logits = self._model(
                input_ids=ids.to(self._model.device), use_cache=False, logits_to_keep=keep
            ).logits
            rows += [logits[row, len(text) - width - 1] for row, text in enumerate(texts)]
        return torch.stack(rows).float().log_softmax(dim=-1).cpu()


class SharedCacheReader:
    """Keeps the prompt and all its branches in one key-value cache, as a tree.

    The attention mask lets a token see the prompt and its own ancestors only. So the prompt is
    never copied, equal branches are computed once, and a longer prompt costs only its new tokens.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None
        self._trunk: Tokens = ()
        self._size = 0
        # For each path that leaves the trunk, where its tokens lie in the cache.
        self._slots: dict[Tokens, list[int]] = {(): []}

    def forget_branches(self) -> None:
        if self._size > len(self._trunk):
            self._cache.crop(len(self._trunk) - self._size)
        self._size, self._slots = len(self._trunk), {(): []}

    @torch.inference_mode()
    def read(self, prompt: Tokens, branches: Sequence[Tokens]) -> torch.Tensor:
        # The prompt's last token starts every path, so that an empty branch has logits too.
        trunk, paths = prompt[:-1], [prompt[-1:] + branch for branch in branches]
        cached = self._move_to(trunk)
        if trunk and not cached:
            # With no mask of ours, attention skips the half of a long prompt that is hidden.
            ids = torch.tensor([trunk], device=self._model.device)
            self._model(input_ids=ids, cache=self._cache, use_cache=True, logits_to_keep=1)
            self._size = cached = len(trunk)
        tokens, positions = list(trunk[cached:]), list(range(cached, len(trunk)))
        first = self._size
        ancestry = []
        rows: dict[Tokens, int] = {}
        for path in sorted(set(paths), key=lambda path: (len(path), path)):
            for depth in range(1, len(path) + 1):
                node = path[:depth]
                if node not in self._slots or node == path:
                    self._slots[node] = [*self._slots[node[:-1]], first + len(tokens)]
                    ancestry.append(self._slots[node])
                    tokens.append(node[-1])
                    positions.append(len(trunk) + depth - 1)
            rows[path] = len(tokens) - 1
        self._size += len(tokens)

        visible = torch.ones(len(tokens), self._size, dtype=torch.bool).tril(first)
        visible[:, len(trunk) :] = False
        for row, slots in enumerate(ancestry, len(tokens) - len(ancestry)):
            visible[row, slots] = True
        device, dtype = self._model.device, self._model.dtype
        mask = torch.zeros(visible.shape, dtype=dtype).masked_fill_(
            ~visible, torch.finfo(dtype).min
        )

        output = self._model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=mask[None, None].to(device),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=torch.tensor(list(rows.values()), device=device),
        )
        order = {path: index for index, path in enumerate(rows)}
        return output.logits[0].float().log_softmax(dim=-1).cpu()[[order[path] for path in paths]]

    def _move_to(self, trunk: Tokens) -> int:
        """Drop what a new prompt makes stale, and return how many of its tokens are cached."""
        if self._cache is not None and trunk == self._trunk:
            return len(trunk)
        shared = 0
        while shared < min(len(trunk), len(self._trunk)) and trunk[shared] == self._trunk[shared]:
            shared += 1
        if shared == 0:
            from transformers import DynamicCache

            self._cache = DynamicCache()
        else:
            self._cache.crop(shared - self._size)
        self._trunk, self._size, self._slots = trunk, shared, {(): []}
        return shared
