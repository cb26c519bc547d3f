"""Time `corrected` with the shared key-value cache, and with the prompt encoded for every sample.

Example: python -m rlsys.bench.plan_speed "read a magazine" --model openai-community/gpt2
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import typer

from rlsys.lm.local import LocalModel
from rlsys.lm.readers import LogitReader, Tokens
from rlsys.planning.domains import load_domain
from rlsys.planning.planner import Planner
from rlsys.planning.request import Models, Request


class _BatchReader:
    """The usual way to sample: a batch with a copy of the prompt, and a cache, for each sample."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None
        self._rows: list[Tokens] = []

    def forget_branches(self) -> None:
        pass

    @torch.inference_mode()
    def read(self, prompt: Tokens, branches: Sequence[Tokens]) -> torch.Tensor:
        if not branches[0]:
            self._cache, ids = None, [prompt] * len(branches)
        else:
            ids = [branch[-1:] for branch in branches]
            if len(branches) < len(self._rows):
                kept = [self._rows.index(branch[:-1]) for branch in branches]
                self._cache.batch_select_indices(torch.tensor(kept))
        tokens = torch.tensor(ids, device=self._model.device)
        output = self._model(input_ids=tokens, cache=self._cache, use_cache=True, logits_to_keep=1)
        self._cache, self._rows = output.cache, list(branches)
        return output.logits[:, -1].float().log_softmax(dim=-1).cpu()


class _EitherWay(LocalModel):
    batched = False

    def reader(self) -> LogitReader:
        return _BatchReader(self._model) if self.batched else super().reader()


def main(
    tasks: list[str],
    actions: Path | None = None,
    examples: Path | None = None,
    model: str | None = None,
) -> None:
    models = Models.choose(model)
    domain, planner = load_domain("household", actions, examples), Planner(models, "cpu")
    planner.model = language_model = _EitherWay(models.language_model)
    requests = [Request(task, domain, "corrected") for task in tasks]
    planner.plan(requests[0])
    plans, seconds = [], []
    for batched in (False, True):
        language_model.batched = batched
        began = time.process_time()
        plans.append([planner.plan(request).steps for request in requests])
        seconds.append(time.process_time() - began)
    print(
        f"{sum(map(len, plans[0]))} steps. Shared: {seconds[0]:.1f} CPU s. Re-encoded: "
        f"{seconds[1]:.1f} CPU s, {seconds[1] / seconds[0]:.1f} times as long. "
        f"Same plans: {plans[0] == plans[1]}."
    )


if __name__ == "__main__":
    typer.run(main)
