"""From the `info` of each episode's step to one array for each entry."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlsys.core.errors import InputError

#: The most values in an entry that is kept. A larger one is a picture or a state, not a measure.
MAX_ENTRY_SIZE = 4096
_MAX_DEPTH = 8
_SCALARS = frozenset({bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64})
#: What training reads of a vector's `info`, and the names that mean something else to rlsys.
_READ = frozenset({"is_success", "success", "events", "final_info"})
_OURS = frozenset({"diverged", "truncated", "events"})
_WIDEST = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}


def gather_infos(infos: Sequence[Any], events: int, detail: bool) -> dict[str, np.ndarray]:
    """Stack what training reads or, in detail, every entry. Nested ones get dotted names."""
    if not any(infos):
        return {}
    infos = [info or {} for info in infos]
    gathered = {}
    if detail:
        found = _scalars(infos) or _stacked([dict(_entries(info, "", 0)) for info in infos])
        gathered = {name: found[name] for name in found if name not in _OURS}
    said = [info.get("is_success", info.get("success")) for info in infos]
    if any(value is not None for value in said):
        gathered["is_success"] = np.array([np.all(value) for value in said], bool)
    if events and any("events" in info for info in infos):
        rows = [info.get("events", np.zeros(events)) for info in infos]
        gathered["events"] = _events(rows, events)
    return gathered


def gather_vector_infos(
    infos: Any,
    count: int,
    events: int,
    detail: bool,
    finals: np.ndarray | None,
    without: Sequence[str],
) -> dict[str, np.ndarray]:
    """As `gather_infos`, for a vector's `info`, whose entries have a row for each member.

    Args:
        finals: The members that were reset in this step, whose own entries are in `final_info`.
    """
    if not infos or not (detail or not _READ.isdisjoint(infos)):
        return {}
    wanted = None if detail else _READ
    found = dict(_columns(infos, count, "", wanted, (*without, "final_obs", "final_info")))
    if finals is not None and (last := infos.get("final_info")) is not None:
        if isinstance(last, Mapping):
            last = dict(_columns(last, count, "", wanted, without))
        else:
            last = gather_infos(list(last), events, detail)
        for name in found.keys() | last.keys():
            sources = ((last if final else found).get(name) for final in finals.tolist())
            found[name] = stack(
                [rows if rows is None else rows[at] for at, rows in enumerate(sources)]
            )
    said, happened = found.get("is_success", found.get("success")), found.get("events")
    found = {name: found[name] for name in found if detail and name not in _OURS}
    if said is not None:
        found["is_success"] = np.logical_and.reduce(said.astype(bool).reshape(count, -1), 1)
    if events and happened is not None:
        found["events"] = _events(happened, events)
    return found


def _columns(
    infos: Mapping[Any, Any], count: int, prefix: str, wanted: Any, without: Sequence[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """An entry `_name` says which members have `name`. The others get zeros."""
    for key, values in infos.items():
        name = f"{prefix}{key}"
        if key in without or (wanted and key not in wanted):
            continue
        if _is_plain(values, count) and f"_{key}" not in infos and name[:1] != "_":
            yield name, values.astype(_WIDEST[values.dtype.kind])  # The usual case, quickly.
        elif isinstance(values, Mapping):
            if name.count(".") < _MAX_DEPTH:
                yield from _columns(values, count, f"{name}.", None, ())
        elif not (str(key)[:1] == "_" and key[1:] in infos):
            listed = isinstance(values, list | tuple) and len(values) == count
            rows = np.fromiter(values, object, count) if listed else np.asarray(values)
            if rows.shape[:1] != (count,):  # It is the same for all.
                rows = np.broadcast_to(rows, (count, *rows.shape))
            has = infos.get(f"_{key}")
            if rows.dtype.kind not in "bif":
                own = zip(rows, [True] * count if has is None else has, strict=True)
                flat = [dict(_entries({name: row}, "", 0)) if given else {} for row, given in own]
                yield from _stacked(flat).items()
            elif 0 < rows[0].size <= MAX_ENTRY_SIZE:
                rows = rows.astype(_WIDEST[rows.dtype.kind])
                if has is not None:
                    rows[~np.asarray(has, bool)] = 0
                yield name, rows.reshape(count, -1) if rows.ndim > 2 else rows


def _is_plain(values: Any, count: int) -> bool:
    return type(values) is np.ndarray and values.shape == (count,) and values.dtype.kind in "bif"


def _scalars(infos: Sequence[Any]) -> dict[str, np.ndarray] | None:
    """Stack the usual kind quickly, in which every episode has a number under the same names."""
    names, found = infos[0].keys(), {}
    if not all(type(name) is str for name in names) or any(info.keys() != names for info in infos):
        return None
    for name in sorted(names):
        values = [info[name] for info in infos]
        if not _SCALARS.issuperset(map(type, values)):
            return None
        if (column := np.array(values)).dtype.kind not in "bif":
            return None
        found[name] = column.astype(_WIDEST[column.dtype.kind], copy=False)
    return found


def _stacked(flat: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    names = sorted({name for entries in flat for name in entries})
    return {name: stack([entries.get(name) for entries in flat]) for name in names}


def _events(rows: Any, events: int) -> np.ndarray:
    if any(np.shape(row) != (events,) for row in rows):
        raise InputError(
            f'The environment has {events} event_names, but its info["events"] is '
            f"{rows[0]!r:.80}. Give one number for each name."
        )
    return np.array(rows, np.float32)


def stack(values: Sequence[Any]) -> np.ndarray:
    """Stack numbers, or arrays of one size, with zeros for None. Anything else becomes text."""
    given = [value for value in values if value is not None]
    if not any(isinstance(value, str) for value in given) and len({*map(np.shape, given)}) == 1:
        nothing = np.zeros_like(given[0])
        array = np.array([nothing if value is None else value for value in values])
        if array.dtype.kind in _WIDEST and (array.dtype != np.uint64 or array.max() < 2**63):
            return array.astype(_WIDEST[array.dtype.kind])
    plain = (value.tolist() if isinstance(value, np.ndarray) else value for value in values)
    return np.array(["" if value is None else str(value) for value in plain], object)


def _entries(info: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in info.items():
        name = f"{prefix}{key}"
        if isinstance(value, str | int | float | np.generic):
            yield name, value
        elif isinstance(value, Mapping) and depth < _MAX_DEPTH:
            yield from _entries(value, f"{name}.", depth + 1)
        elif isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
            yield from _entries(dict(enumerate(value[:64])), f"{name}.", depth + 1)
        elif isinstance(value, list | tuple | np.ndarray) and 0 < np.size(value) <= MAX_ENTRY_SIZE:
            yield name, np.ravel(value) if np.ndim(value) else np.asarray(value).item()
