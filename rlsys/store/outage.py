"""Waiting out an object store's outage, without waiting on an address that never worked."""

import logging
import re
import time
from collections.abc import Callable
from typing import TypeVar

logger = logging.getLogger("rlsys")

#: Below the default `runtime.shard_timeout_s`, so that a waiting worker isn't taken for hung.
PATIENCE_S = 480.0
_BRIEF_S = 3.0
_PAUSE_S = (0.2, 10.0)
_REFUSAL = re.compile(r"ACCESS_DENIED|PERMISSION_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY")
_answered: set[str] = set()

T = TypeVar("T")


def has_answered(store: str) -> bool:
    return store in _answered


def outlast(action: Callable[[], T], store: str, what: str, *, patient: bool) -> T:
    """Repeat a call that fails: for minutes if the store has answered before, else for seconds."""
    from pyarrow import ArrowException

    patient = patient and has_answered(store)
    pause, waited_s, told = _PAUSE_S[0], 0.0, False
    while True:
        began = time.monotonic()
        try:
            result = action()
        except (OSError, ArrowException) as error:
            waited_s += time.monotonic() - began + pause
            limit_s = PATIENCE_S if patient and not _REFUSAL.search(str(error)) else _BRIEF_S
            # One slow failure, such as a time-out, always gets a second try.
            if waited_s > limit_s and pause > _PAUSE_S[0]:
                raise
            if waited_s > _BRIEF_S and limit_s > _BRIEF_S and not told:
                told = True
                logger.warning(
                    f"Cannot {what} just now. Trying again for {PATIENCE_S / 60:g} minutes.",
                    extra={"fault": True},
                )
        else:
            _answered.add(store)
            return result
        time.sleep(pause)
        pause = min(2 * pause, _PAUSE_S[1])
