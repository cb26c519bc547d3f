"""Sentence embeddings, with long lists kept on disk under a hash of the model and the texts."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from rlsys.files import cache_folder, write_atomically
from rlsys.planning.packing import pack_linear_layers
from rlsys.pretrained import SentenceEncoder

_FORMAT_VERSION = 1
_SLOW_LIST = 5000


class CachingEncoder(SentenceEncoder):
    def __init__(self, name: str, device: str = "cpu") -> None:
        super().__init__(name, device)
        self._weights_hash = hashlib.sha256()
        for weights in self._model.parameters():
            self._weights_hash.update(weights.detach().cpu().contiguous().numpy().data)
        pack_linear_layers(self._model)

    def encode(self, sentences: Sequence[str], batch_size: int = 32) -> np.ndarray:
        # Small batches, since one long summary would pad a whole batch of short steps.
        return super().encode(sentences, batch_size)

    def encode_cached(self, sentences: Sequence[str]) -> np.ndarray:
        """Like `encode`, but computed once for each list. A damaged entry is computed again."""
        key = self._weights_hash.copy()
        key.update(json.dumps(list(sentences)).encode())
        path = cache_folder("embeddings") / f"v{_FORMAT_VERSION}-{key.hexdigest()}.safetensors"
        with contextlib.suppress(OSError, KeyError, safetensors.SafetensorError):
            return safetensors.numpy.load_file(path)["embeddings"]
        if len(sentences) > _SLOW_LIST:
            logging.getLogger(__name__).warning(
                "Embedding %d sentences, which takes a while. The result is kept.", len(sentences)
            )
        embeddings = self.encode(sentences)
        with contextlib.suppress(OSError):  # A read-only cache costs time, and nothing else.
            write_atomically(path, safetensors.numpy.save({"embeddings": embeddings}))
        return embeddings
