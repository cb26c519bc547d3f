"""Ray's table of small values, which a process can write while its actor is busy with a call."""

from ray.experimental import internal_kv

_SPACE = b"rlsys"


def put(key: str, value: bytes = b"") -> None:
    internal_kv._internal_kv_put(key, value, namespace=_SPACE)


def get(key: str) -> bytes | None:
    return internal_kv._internal_kv_get(key, namespace=_SPACE)


def remove(key: str) -> bool:
    """Return whether the key was there."""
    return bool(internal_kv._internal_kv_del(key, namespace=_SPACE))
