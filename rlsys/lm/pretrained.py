"""Pretrained models from the Hugging Face hub or a folder. Their own code is never run."""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlsys.core.errors import InputError, RunError

# The hub's library would ask for more than the models, and report on its caller.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_ENTAILMENT_MODEL = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"

# A model's main branch moves, and plans and rewards would move with it.
_REVISIONS = {
    DEFAULT_ENTAILMENT_MODEL: "b3546ea6b0346eb6f8d5d68b13c7dc6d0376b3d7",
    DEFAULT_ENCODER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "HuggingFaceTB/SmolLM2-360M": "f8027fd0eaeea54caa13c31d31b9fdc459c38b49",
}
_USUAL_ROWS = 16
_HUB_TIMEOUT_S = 10
_HUB_WAITS_S = (0, 1, 4)
_REMEDY = "Check the name, or give a folder that holds the model with safetensors weights."


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence `transformers`. Its switches are for the user's whole process, so put them back."""
    from huggingface_hub import utils as hub
    from transformers import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    hub_bars = not hub.are_progress_bars_disabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()  # This also sets the hub's switch.
        (hub.enable_progress_bars if hub_bars else hub.disable_progress_bars)()


def has_bfloat16(device: str) -> bool:
    """Whether 16 bits halve a model's time. Without such instructions they multiply it."""
    import torch

    features = torch.cpu.get_capabilities()
    return device != "cpu" or any(on for key, on in features.items() if "bf16" in key)


@quiet()
def load_pretrained(
    auto_class: str, name: str, device: str = "cpu", narrow: bool = False
) -> tuple[Any, Any]:
    """Return the tokenizer and the model, loaded by the named class of `transformers`.

    The network is used only when the model is neither a folder nor already downloaded.

    Args:
        narrow: Keep weights that are stored in 16 bits as they are. Otherwise all are float32.
    """
    import safetensors
    import torch
    import transformers

    folder = Path(name).expanduser()
    source = str(folder) if folder.is_dir() else name

    def load(local: bool) -> tuple[Any, Any]:
        options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": local}
        options |= {"revision": _REVISIONS.get(name)}
        model = getattr(transformers, auto_class).from_pretrained(
            source,
            use_safetensors=True,
            use_kernels=False,  # Those are compiled code, which it would fetch from the hub.
            dtype="auto" if narrow else torch.float32,
            **options,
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
            if not _is_on_hub(name, "config.json"):
                raise InputError(
                    f"The model {name!r} is not a folder, and the Hugging Face hub does not offer "
                    f"it. {_REMEDY}"
                ) from None
            return load(local=False)
    except (InputError, RunError):
        raise
    except (OSError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        if "trust_remote_code" in str(error):
            cause = "it needs to run code of its own, which rlsys never allows."
        raise InputError(f"Cannot load the model {name!r}: {cause} {_REMEDY}") from None


def pack_weights(name: str, model: Any) -> None:
    """Lay out a default model's float32 matrices for oneDNN, once and not in every call.

    That halves the time of a pass over a few tokens. Other models are left alone, because
    they may read a layer's weight themselves.
    """
    import torch

    operators = torch.ops.mkldnn
    is_fit = name in _REVISIONS and (model.device.type, model.dtype) == ("cpu", torch.float32)
    if not (
        is_fit and torch.backends.mkldnn.is_available() and hasattr(operators, "_linear_pointwise")
    ):
        return

    def product(weight: Any, bias: Any) -> Any:
        return lambda rows: operators._linear_pointwise(rows, weight, bias, "none", [], "")

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            packed = operators._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
            layer.forward = product(packed, layer.bias)  # type: ignore[method-assign]
            layer.register_parameter("weight", None)


def _is_on_hub(name: str, file: str) -> bool:
    """Ask the hub first, because the loaders retry a dead network for minutes."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    for wait_s in _HUB_WAITS_S:
        time.sleep(wait_s)
        try:
            url = hf_hub_url(name, file, revision=_REVISIONS.get(name))
            get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_S)
            return True
        except errors.HFValidationError:
            return False
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            if status not in (408, 429) and status < 500:
                return False
        except Exception as error:  # Which errors mean "no network" depends on the HTTP client.
            raise InputError(
                f"The model {name!r} is not downloaded yet, and the Hugging Face hub cannot be "
                f"reached ({type(error).__name__}). Connect to the network once, or give a folder "
                "that holds the model."
            ) from None
    raise RunError(
        f"The model {name!r} is not downloaded yet, and the Hugging Face hub is busy or down "
        f"(HTTP {status}). Try again in a few minutes."
    )


# From [sentences, tokens, width] and a mask of [sentences, tokens]. Normalising makes a sum a mean.
_POOLINGS: dict[str, Callable[[Any, Any], Any]] = {
    "mean": lambda hidden, mask: (hidden * mask[..., None]).sum(dim=1),
    "max": lambda hidden, mask: hidden.masked_fill(mask[..., None] == 0, -np.inf).amax(dim=1),
    "cls": lambda hidden, mask: hidden[range(len(mask)), mask.argmax(dim=1)],
    "lasttoken": lambda hidden, mask: hidden[range(len(mask)), mask.cumsum(dim=1).argmax(dim=1)],
}


def pooling_of(name: str) -> str:
    """Return the pooling that an encoder's `sentence-transformers` files name, or else "mean"."""
    if name == DEFAULT_ENCODER:  # Its revision is pinned, so the hub need not be asked.
        return "mean"
    try:
        modules = _read_json(name, "modules.json") or []
        paths = [module["path"] for module in modules if module["type"].endswith(".Pooling")]
        if not paths:
            return "mean"
        config = _read_json(name, f"{paths[0]}/config.json")
        flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
        mode = str(config.get("pooling_mode") or "+".join(flags))
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read how the encoder {name!r} pools: {error!r}.") from None
    mode = re.sub("pooling_mode_|_tokens?|_sqrt_len", "", mode)
    if mode not in _POOLINGS:
        raise InputError(
            f"The encoder {name!r} pools by {mode!r}. Name one that pools by one of: "
            f"{', '.join(_POOLINGS)}."
        )
    return mode


def _read_json(name: str, file: str) -> Any:
    """Return the content of one of a model's files, or None if it has no such file."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    if (folder := Path(name).expanduser()).is_dir():
        return json.loads((folder / file).read_bytes()) if (folder / file).exists() else None
    path = None
    with contextlib.suppress(errors.HFValidationError):
        path = try_to_load_from_cache(name, file)
    if path is None:
        # Asking for a file that is absent notes that in the cache, for use without the network.
        absent = () if _is_on_hub(name, file) else (OSError, ValueError, errors.EntryNotFoundError)
        with contextlib.suppress(*absent):
            path = hf_hub_download(name, file)
    return json.loads(Path(path).read_bytes()) if isinstance(path, str) else None


class SentenceEncoder:
    """Sentence embeddings of unit length.

    Args:
        pooling: What `pooling_of` returned when the embeddings' user was fitted.
    """

    def __init__(
        self, name: str = DEFAULT_ENCODER, device: str = "cpu", pooling: str = "mean"
    ) -> None:
        self.name, self.pooling = name, pooling
        self._tokenizer, self._model = load_pretrained("AutoModel", name, device)

    @quiet()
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
            pooled = _POOLINGS[self.pooling](hidden, tokens["attention_mask"])
            embeddings[rows] = torch.nn.functional.normalize(pooled, dim=-1).cpu().numpy()
        return embeddings
