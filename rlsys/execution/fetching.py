"""Fetching results from other nodes, without waiting for ever on a node that is silent."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ray
from ray.experimental import get_local_object_locations

from rlsys.execution.calls import Result

#: After this time the waiting process asks whether the node is silent. The transfer goes on.
_PATIENCE_S = 1.0


class Far(NamedTuple):
    """An argument that the actor fetches itself. Ray would hold the call until it had arrived."""

    reference: Any


def far_from(node: str, results: Iterable[Result]) -> set[Any]:
    """Return the references that a node would have to fetch. A small value came with its answer."""
    others = [each.reference for each in results if each.node != node]
    found = get_local_object_locations(others) if others else {}
    return {each for each, at in found.items() if at["node_ids"] and node not in at["node_ids"]}


def fetch(references: Sequence[Any]) -> list[Any] | None:
    """Return the values, or None if none of those that are missing has arrived for a while."""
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
