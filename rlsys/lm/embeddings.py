"""Embeddings of long lists, kept on disk under a hash of the model and the texts."""

import hashlib
import json
import logging
from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from rlsys.core.cache import cached
from rlsys.lm.pretrained import SentenceEncoder, pooling_of

_FORMAT_VERSION = 1
_SLOW_LIST = 5000


class CachingEncoder(SentenceEncoder):
    def __init__(self, name: str, device: str = "cpu") -> None:
        super().__init__(name, device, pooling_of(name))
        digest = hashlib.sha256()
        for weights in self._model.parameters():
            digest.update(weights.detach().cpu().contiguous().numpy().data)
        self._fingerprint = digest.hexdigest() + self.pooling

    def encode(self, sentences: Sequence[str], batch_size: int = 32) -> np.ndarray:
        # Small batches, since one long summary would pad a whole batch of short steps.
        return super().encode(sentences, batch_size)

    def encode_cached(self, sentences: Sequence[str]) -> np.ndarray:
        """Like `encode`, but computed once for each list."""

        def compute() -> bytes:
            if len(sentences) > _SLOW_LIST:
                logging.getLogger(__name__).warning(
                    "Embedding %d sentences, which takes a while. The result is kept.",
                    len(sentences),
                )
            return safetensors.numpy.save({"embeddings": self.encode(sentences)})

        def parse(data: bytes) -> np.ndarray:
            return safetensors.numpy.load(data)["embeddings"]

        key = hashlib.sha256(json.dumps([self._fingerprint, list(sentences)]).encode()).hexdigest()
        return cached("embeddings", f"v{_FORMAT_VERSION}-{key}", compute, parse)
