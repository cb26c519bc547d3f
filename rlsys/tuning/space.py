"""The values that a search may give to a key of the job."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import floor, isfinite, log10
from typing import Any

import numpy as np
from optuna import distributions

from rlsys.core.errors import InputError
from rlsys.job.load import parse_value
from rlsys.job.makers import with_ids

MAX_KEYS, MAX_CHOICES = 64, 1000
_FORMS = "Write log(LOW,HIGH), uniform(LOW,HIGH), int(LOW,HIGH), or a list such as [32,64]."
_RANGE = re.compile(r"(log|uniform|int)\s*\(([^,]*),([^,]*)\)", re.IGNORECASE)
_FIXED = {
    "seed": "all trials share it, and the winner is judged on others",
    "steps": "it is the length of a full run",
    "portable": "trials share workers",
    "runtime": "it changes no result",
}


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool

    @property
    def examples(self) -> list[Any]:
        """The values with which the job is checked before the search."""
        return [(int if self.whole else float)(end) for end in (self.low, self.high)]

    def as_whole(self) -> "Range":
        """Return the range of its whole numbers, if its ends are such."""
        return replace(self, whole=self.low.is_integer() and self.high.is_integer())

    def distribution(self) -> distributions.BaseDistribution:
        kind = distributions.IntDistribution if self.whole else distributions.FloatDistribution
        low, high = self.examples
        return kind(low, high, log=self.log)

    def rounded(self, drawn: float) -> float:
        """Keep four digits, so that a value can be read and the CPU's last bits do not reach it."""
        size = min(self.high - self.low, drawn) if self.log else self.high - self.low
        near = round(drawn, 3 - floor(log10(size)))
        return int(drawn) if self.whole else min(max(near, self.low), self.high)

    def value(self, drawn: float) -> Any:
        return drawn


@dataclass(frozen=True)
class Choice:
    """Optuna draws a position in the list, since a value may be a list or a table itself."""

    examples: list[Any]

    def as_whole(self) -> "Choice":
        return self

    def distribution(self) -> distributions.BaseDistribution:
        return distributions.CategoricalDistribution(range(len(self.examples)))

    def rounded(self, drawn: float) -> float:
        return drawn

    def value(self, drawn: float) -> Any:
        return self.examples[int(drawn)]


Space = dict[str, Range | Choice]


def parse_space(search: Mapping[str, Any]) -> Space:
    """Read each key's values. The keys are sorted, so that their order changes no draw."""
    if not isinstance(search, Mapping) or not 1 <= len(search) <= MAX_KEYS:
        raise InputError(
            f"Name from 1 to {MAX_KEYS} keys to search, as in "
            "--search 'algorithm.learning_rate=log(1e-4,1e-2)'."
        )
    return {key: _parse(key, search[key]) for key in sorted(search)}


def _parse(key: str, given: Any) -> Range | Choice:
    if reason := _FIXED.get(key.partition(".")[0]):
        raise InputError(f"Cannot search {key}, since {reason}. Give it by --set.")
    if isinstance(given, str):  # As it may be when it was pasted from a document.
        given = parse_value(" ".join(given.replace("−", "-").split()))
    if isinstance(given, list | tuple | range | np.ndarray):
        if not 1 <= len(given) <= MAX_CHOICES:
            raise InputError(f"Cannot search {key}. List from 1 to {MAX_CHOICES:,} values.")
        try:  # The result holds the values, so they must be plain.
            texts = [json.dumps(with_ids(key, v), default=lambda v: v.tolist()) for v in given]
        except (AttributeError, TypeError, RecursionError):
            raise InputError(
                f"Cannot search {key}. List numbers, texts, lists or tables."
            ) from None
        return Choice(list(map(json.loads, dict.fromkeys(texts))))
    found = _RANGE.fullmatch(given) if isinstance(given, str) else None
    try:
        kind, low, high = (found[1].lower(), float(found[2]), float(found[3])) if found else ()  # type: ignore[misc]
    except ValueError:
        quotes = """ Text in a list needs quotes: '["a","b"]'.""" * str(given).startswith("[")
        raise InputError(
            f"Cannot read the values of {key}: {given!r:.80}. {_FORMS}{quotes}"
        ) from None
    if not (low < high and isfinite(high - low)):
        raise InputError(
            f"Cannot search {key} in {given}. Give two finite numbers, the lower first."
        )
    if kind == "log" and low <= 0:
        raise InputError(
            f"Cannot search {key} in {given}. Start above 0, or use uniform(LOW,HIGH)."
        )
    span = Range(low, high, kind == "log", False)
    if kind == "int" and not (span := span.as_whole()).whole:
        raise InputError(
            f"Cannot search {key} in {given}. Give whole numbers, or uniform(LOW,HIGH)."
        )
    return span
