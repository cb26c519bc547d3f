"""Fetching results from other nodes, without waiting for ever on a node that is silent."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError
from ray.experimental import get_local_object_locations

#: After this time the waiting process asks whether the node is silent. The transfer goes on.
_PATIENCE_S = 1.0


class Far(NamedTuple):
    """An argument that the actor fetches itself. Ray would hold the call until it had arrived."""

    reference: Any


def holders(references: Sequence[Any]) -> list[set[str]]:
    """Return the nodes that hold each object. A small one came with its answer, and has none."""
    found = get_local_object_locations(list(references)) if references else {}
    return [set(found[each]["node_ids"]) if each in found else set() for each in references]


def fetch(references: Sequence[Any]) -> list[Any] | None:
    """Return the values, or None if none of those that are missing has arrived for a while."""
    with suppress(GetTimeoutError):  # This is quicker, but takes its transfers back as it ends.
        return ray.get(list(references), timeout=_PATIENCE_S / 10)
    missing = list(dict.fromkeys(references))
    while missing:
        arrived, missing = ray.wait(missing, num_returns=len(missing), timeout=_PATIENCE_S)
        if not arrived:
            return None
    return ray.get(list(references))


def fetch_far(arguments: Sequence[Any]) -> Sequence[Any] | None:
    """Replace each `Far` by its value."""
    if not (far := [each.reference for each in arguments if isinstance(each, Far)]):
        return arguments
    if (values := fetch(far)) is None:
        return None
    fetched = iter(values)
    return [next(fetched) if isinstance(each, Far) else each for each in arguments]
