"""A sentence as a vector, with no vocabulary and no model to fetch.

Each word, and each pair of neighbours, stands for a fixed vector of signs that its hash gives. So a
sentence that was never seen is close to those whose words it shares, and their order counts.
"""

import hashlib
import re
from functools import lru_cache
from itertools import pairwise

import numpy as np

TEXT_WIDTH = 128
# Chinese and Japanese put no spaces between words, so each character is one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")


def text_vectors(texts: np.ndarray) -> np.ndarray:
    """From [N] texts in UTF-8 to [N, TEXT_WIDTH] values, whose variance is about 1."""
    return np.array([_vector(text) for text in texts.tolist()])


@lru_cache(maxsize=16384)
def _vector(text: bytes) -> np.ndarray:
    words = ["", *_WORD.findall(text.decode().casefold()), ""]
    terms = [*words[1:-1], *map(" ".join, pairwise(words))]
    hashes = b"".join(hashlib.shake_128(term.encode()).digest(TEXT_WIDTH // 8) for term in terms)
    bits = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(len(terms), -1)
    return ((2.0 * bits - 1).sum(axis=0) / np.sqrt(len(terms))).astype(np.float32)
