"""Results that are expensive to compute, kept in the user's cache folder."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from safetensors import SafetensorError

from rlsys.core.errors import InputError
from rlsys.core.files import cache_folder, write_atomically

T = TypeVar("T")


def cached(kind: str, key: str, compute: Callable[[], bytes], parse: Callable[[bytes], T]) -> T:
    """Compute once for each key. A damaged entry is computed again."""
    path = cache_folder(kind) / f"{key}.safetensors"
    with suppress(OSError, ValueError, KeyError, SafetensorError, InputError):
        return parse(path.read_bytes())
    data = compute()
    with suppress(OSError):  # A read-only cache costs time, and nothing else.
        write_atomically(path, data)
    return parse(data)
