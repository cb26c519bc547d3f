"""Pretrained models from the Hugging Face hub or a folder. Their own code is never run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlsys.errors import InputError

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def load_pretrained(auto_class: str, name: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model, loaded by the named class of `transformers`."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = getattr(transformers, auto_class).from_pretrained(
            name, trust_remote_code=False, use_safetensors=True
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the model {name!r}: {str(error).splitlines()[0]} Check the name and "
            "the network, or give a folder that holds the model with safetensors weights."
        ) from None
    return tokenizer, model.eval()


class SentenceEncoder:
    """Mean-pooled sentence embeddings of unit length."""

    def __init__(self, name: str = DEFAULT_ENCODER) -> None:
        self.name = name
        self._tokenizer, self._model = load_pretrained("AutoModel", name)

    def encode(self, sentences: Sequence[str], batch_size: int = 256) -> np.ndarray:
        """Return [len(sentences), width] float32."""
        import torch

        order = np.argsort([len(sentence) for sentence in sentences], kind="stable")
        embeddings = np.empty((len(sentences), self._model.config.hidden_size), np.float32)
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            tokens = self._tokenizer(
                [sentences[row] for row in rows], padding=True, truncation=True, return_tensors="pt"
            ).to(self._model.device)
            with torch.inference_mode():
                hidden = self._model(**tokens).last_hidden_state.float()
            pooled = (hidden * tokens["attention_mask"][..., None]).sum(dim=1)
            embeddings[rows] = torch.nn.functional.normalize(pooled, dim=-1).cpu().numpy()
        return embeddings
