"""A run's history: three series of files, each kept short by joining neighbours."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from rlsys.core.files import MIB
from rlsys.store.folder import Entry

METRICS, BOARD, LOGS = "metrics/", "tensorboard/", "logs/"
#: The rows since the last checkpoint, which are no part of the history yet.
LIVE = "_live/"
SERIES = {METRICS: "metrics", BOARD: "TensorBoard points", LOGS: "timings and messages"}
_MOST_FILES = 14
#: An open TensorBoard may still be reading this many of the newest files. It hides the points of
#: the files that follow a joined one until the next joining, so no more than these stay apart.
_WATCHED = 3
#: A file of this size is never written again, which bounds the cost of any one checkpoint.
_FULL_BYTES = 16 * MIB


def in_series(series: str, names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.startswith(series))


def file_name(series: str, first: int, last: int, tag: str, number: int) -> str:
    """Name the file of iterations `first` to `last` in a driver's commit of the given number."""
    iterations = f"{first:08d}-{last:08d}-{tag}"
    return {
        METRICS: f"{METRICS}{iterations}.jsonl",
        BOARD: f"{BOARD}events.out.tfevents.{iterations}",
        LIVE: f"{LIVE}{iterations}.json",
        LOGS: f"{LOGS}{tag}-{number:08d}.json",
    }[series]


def span(name: str) -> tuple[int, int]:
    """Return the first and last iteration in a file, or zeros if its name doesn't say."""
    found = re.match(r"(?:metrics/|_live/|tensorboard/[a-z.]+)(\d+)-(\d+)-", name)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def last_iteration(series: str, names: Iterable[str]) -> int:
    return max((span(name)[1] for name in in_series(series, names)), default=0)


def loss(name: str) -> str | None:
    """Say what is missing without a file, if it is one of the history's."""
    if (what := SERIES.get(f"{name.partition('/')[0]}/")) is None:
        return None
    first, last = span(name)
    which = f"iteration {last}" if first == last else f"iterations {first} to {last}"
    return (
        f"The {what} of {which if last else 'some iterations'} are missing from the history, as "
        f"{name} is damaged or gone."
    )


def due(series: str, files: Mapping[str, Entry], settled: int) -> list[str]:
    """Return the neighbours that it is time to join, if any.

    A file is joined with newer ones once they outweigh it. Each rewriting thus doubles the file
    that a row is in, and a row is rewritten at most log2(_FULL_BYTES / its first file) times.

    Args:
        settled: The oldest iteration that a resume could go back to. Later rows stay apart.
    """
    names = in_series(series, files)
    full = [i for i, name in enumerate(names) if files[name]["bytes"] >= _FULL_BYTES]
    names = names[full[-1] + 1 :] if full else names
    unsettled = _WATCHED if series == BOARD else sum(span(name)[1] > settled for name in names)
    if len(names) - max(0, unsettled - 2) <= _MOST_FILES:
        return []
    names = names[: len(names) - unsettled]
    sizes = [files[name]["bytes"] for name in names]
    start = next((i for i, size in enumerate(sizes) if 2 * size <= sum(sizes[i:])), len(sizes) - 2)
    count = 1 + sum(total < _FULL_BYTES for total in accumulate(sizes[start:]))
    return names[start : start + count]


def joined(series: str, parts: Sequence[bytes]) -> bytes:
    if series != LOGS:
        return b"".join(parts)
    logs = [json.loads(part) for part in parts]
    return json.dumps({key: [row for log in logs for row in log[key]] for key in logs[0]}).encode()
