"""What models make of long lists, kept on disk under a hash of the model and the texts."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from rlsys.core.files import cache_folder, write_atomically
from rlsys.lm.pretrained import SentenceEncoder, pooling_of

_FORMAT_VERSION = 1
_SLOW_LIST = 5000


def fingerprint_weights(model: Any) -> str:
    digest = hashlib.sha256()
    for weights in model.parameters():
        digest.update(weights.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def cached_array(fingerprint: str, texts: Any, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Compute once for each model and texts. A damaged entry is computed again."""
    key = hashlib.sha256(json.dumps([fingerprint, texts]).encode()).hexdigest()
    path = cache_folder("embeddings") / f"v{_FORMAT_VERSION}-{key}.safetensors"
    with contextlib.suppress(OSError, KeyError, safetensors.SafetensorError):
        return safetensors.numpy.load_file(path)["embeddings"]
    array = np.ascontiguousarray(compute())
    with contextlib.suppress(OSError):  # A read-only cache costs time, and nothing else.
        write_atomically(path, safetensors.numpy.save({"embeddings": array}))
    return array


class CachingEncoder(SentenceEncoder):
    def __init__(self, name: str, device: str = "cpu") -> None:
        super().__init__(name, device, pooling_of(name))
        self._fingerprint = fingerprint_weights(self._model) + self.pooling

    def encode(self, sentences: Sequence[str], batch_size: int = 32) -> np.ndarray:
        # Small batches, since one long summary would pad a whole batch of short steps.
        return super().encode(sentences, batch_size)

    def encode_cached(self, sentences: Sequence[str]) -> np.ndarray:
        """Like `encode`, but computed once for each list."""

        def compute() -> np.ndarray:
            if len(sentences) > _SLOW_LIST:
                logging.getLogger(__name__).warning(
                    "Embedding %d sentences, which takes a while. The result is kept.",
                    len(sentences),
                )
            return self.encode(sentences)

        return cached_array(self._fingerprint, list(sentences), compute)
