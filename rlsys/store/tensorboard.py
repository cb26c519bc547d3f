"""Metric rows as a TensorBoard event file, made in memory so that it can go to any filesystem."""

import struct
import time
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from rlsys.store.history import BOARD, file_name, last_iteration


def events_after(
    listed: Iterable[str], rows: Sequence[dict[str, Any]], tag: str
) -> dict[str, bytes]:
    """Return by its name the file of those rows that come after the listed files', if any do."""
    last = last_iteration(BOARD, listed)
    if not (rows := [row for row in rows if row["iteration"] > last]):
        return {}
    return {file_name(BOARD, rows[0]["iteration"], rows[-1]["iteration"], tag, 0): event_file(rows)}


@cache
def event_class() -> Any:
    from tensorboard.compat.proto import event_pb2

    return vars(event_pb2)["Event"]


def event_file(rows: Sequence[dict[str, Any]]) -> bytes:
    now, event = time.time(), event_class()
    events = [event(wall_time=now, file_version="brain.Event:2")]
    for row in rows:
        events.append(event(wall_time=now, step=int(row["steps"])))
        for tag, value in row.items():
            if value is not None and tag != "steps":
                events[-1].summary.value.add(tag=tag, simple_value=value)
    bodies = (each.SerializeToString() for each in events)
    return b"".join(_checked(struct.pack("<Q", len(body))) + _checked(body) for body in bodies)


def _checked(data: bytes) -> bytes:
    """Append a record's masked checksum. TensorBoard's own writer is too slow to run in a loop."""
    import google_crc32c

    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
