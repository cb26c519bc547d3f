"""Pretrained models from the Hugging Face hub or a folder. Their own code is never run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlsys.core.errors import InputError

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_HUB_TIMEOUT_S = 10
_REMEDY = "Check the name, or give a folder that holds the model with safetensors weights."


def load_pretrained(auto_class: str, name: str, device: str = "cpu") -> tuple[Any, Any]:
    """Return the tokenizer and the float32 model, loaded by the named class of `transformers`.

    The network is used only when the model is neither a folder nor already downloaded.
    """
    import safetensors
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = Path(name).expanduser()
    source = str(folder) if folder.is_dir() else name

    def load(local: bool) -> tuple[Any, Any]:
        options = {"trust_remote_code": False, "local_files_only": local}
        model = getattr(transformers, auto_class).from_pretrained(
            source, use_safetensors=True, dtype=torch.float32, **options
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
        # Without its files a tokenizer still loads, and then reads every text as empty.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise OSError("it has no tokenizer files.")
        return tokenizer, model.eval().to(device)

    try:
        try:
            return load(local=True)
        except (OSError, ValueError):
            if folder.is_dir():
                raise
            _require_on_hub(name)
            return load(local=False)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        if "trust_remote_code" in str(error):
            cause = "it needs to run code of its own, which rlsys never allows."
        raise InputError(f"Cannot load the model {name!r}: {cause} {_REMEDY}") from None


def _require_on_hub(name: str) -> None:
    """Ask the hub once, because the loaders retry a dead network for minutes."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_HUB_TIMEOUT_S)
    except (errors.HFValidationError, errors.HfHubHTTPError):
        raise InputError(
            f"The model {name!r} is not a folder, and the Hugging Face hub does not offer it. "
            + _REMEDY
        ) from None
    except Exception as error:  # Which errors mean "no network" depends on the HTTP client.
        raise InputError(
            f"The model {name!r} is not downloaded yet, and the Hugging Face hub cannot be "
            f"reached ({type(error).__name__}). Connect to the network once, or give a folder "
            "that holds the model."
        ) from None


class SentenceEncoder:
    """Mean-pooled sentence embeddings of unit length."""

    def __init__(self, name: str = DEFAULT_ENCODER, device: str = "cpu") -> None:
        self.name = name
        self._tokenizer, self._model = load_pretrained("AutoModel", name, device)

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
