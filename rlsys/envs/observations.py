"""Observations of any space as rows of an array.

A Box's row is the observation itself. Any other is flattened, with choices one-hot, unless it holds
pictures or text. Then its row is a *record* with a field for each part, so that bytes stay bytes.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsys.core.errors import InputError
from rlsys.envs.spaces import (
    assembled,
    fits,
    is_picture,
    is_text,
    leaves,
    misfit,
    part_of,
    text_length,
)

#: The most bytes of UTF-8 that one text may have.
MAX_TEXT_BYTES = 8192


class Observations:
    #: Whether to check every observation against the space, and not only its shape and type.
    strict = False

    def __init__(self, space: Space, *, any_length: bool = False) -> None:
        """Args: `any_length` makes room for longer text than the space declares."""
        self.space, self._any_length = space, any_length
        found = leaves(space)
        self._paths = list(found)
        #: By the names of their fields.
        self.parts = {".".join(map(str, path)) or "text": part for path, part in found.items()}
        self._box = isinstance(space, spaces.Box)
        self.records = not self._box and any(is_text(p) or is_picture(p) for p in found.values())

    def stack(self, seen: Sequence[Any]) -> np.ndarray:
        if self.strict:
            self._require_declared(seen)
        try:
            if self._box:
                return self._numbers(self.space, seen, seen)
            if isinstance(self.space, spaces.Discrete):
                return self._column(self.space, seen, seen, float)
            columns = [
                self._column(part, [part_of(one, path) for one in seen], seen)
                for path, part in zip(self._paths, self.parts.values(), strict=True)
            ]
        except (ValueError, TypeError, KeyError, IndexError, AttributeError):
            self._require_declared(seen)
            raise
        return self._joined(columns)

    def from_nested(self, nested: Any) -> np.ndarray:
        """Undo `nested`. Raise a ValueError that names a part which does not fit its space."""
        columns: list[np.ndarray] = []
        for path, part in zip(self._paths, self.parts.values(), strict=True):
            name = "observations" + "".join(f"[{key!r}]" for key in path)
            try:
                values = np.asarray(part_of(nested, path))
            except (KeyError, IndexError, TypeError):
                raise ValueError(f"{name} is missing") from None
            shape = (len(columns[0]),) if columns else values.shape[:1] or (1,)
            if values.shape != (*shape, *(part.shape or ())):
                raise ValueError(f"{name} has the shape {list(values.shape)}")
            try:
                if not (is_text(part) or part.dtype.kind == "f" or fits(values, part.dtype)):
                    raise ValueError
                columns.append(self._column(part, values, []))
            except (ValueError, IndexError, AttributeError):
                raise ValueError(f"{name} is empty, or has values outside {part}") from None
        return columns[0] if self._box else self._joined(columns)

    def rows(self, flat: np.ndarray, said: Mapping[str, np.ndarray]) -> np.ndarray:
        """Undo `numbers` and `texts`."""
        space: Any = self.space
        if self._box:
            return flat.reshape(len(flat), *space.shape).astype(space.dtype, copy=False)
        flat, columns = flat.reshape(len(flat), -1), {}
        if not self.records:
            return flat.astype(float, copy=False)
        for name, part in self.parts.items():
            if is_text(part):
                columns[name] = self._column(part, said[name].tolist(), [])
                continue
            own, flat = np.hsplit(flat, [spaces.flatdim(part)])
            whole = isinstance(part, spaces.Box | spaces.MultiBinary)
            columns[name] = (
                own.astype(part.dtype).reshape(-1, *part.shape) if whole else own.astype(np.uint8)
            )
        return _records(columns, len(flat))

    def nested(self, rows: np.ndarray) -> Any:
        """Return [N] rows as the space nests them, with an [N, ...] array for each of its parts."""
        if self._box:
            return rows
        if self.records:
            columns = [rows[name] for name in self.parts]
        else:
            ends = np.cumsum([spaces.flatdim(part) for part in self.parts.values()])
            columns = np.hsplit(rows, ends[:-1])
        return assembled(self.space, map(_values, self.parts.values(), columns))

    def one(self, row: Any) -> Any:
        """Return the observation that a row stands for."""
        if not self.records:
            return row if self._box else spaces.unflatten(self.space, row)
        parts = (
            row[name].decode() if is_text(part) else spaces.unflatten(part, np.ravel(row[name]))
            for name, part in self.parts.items()
        )
        return assembled(self.space, parts)

    def _joined(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        if self.records:
            return _records(dict(zip(self.parts, columns, strict=True)), len(columns[0]))
        return np.concatenate([c.reshape(len(c), -1) for c in columns], 1, dtype=float)

    def _column(
        self, part: Any, values: Any, seen: Sequence[Any], flag: type = np.uint8
    ) -> np.ndarray:
        if is_text(part):
            texts = [text.encode(errors="replace") for text in values]
            room = MAX_TEXT_BYTES if self._any_length else 4 * text_length(part)
            if (longest := max(map(len, texts))) > (room := min(room, MAX_TEXT_BYTES)):
                raise InputError(
                    f"The observation holds a text of {longest:,} bytes, and there is room for "
                    f"{room:,}. Declare it as Text(max_length), with at most {MAX_TEXT_BYTES:,} "
                    "bytes in use, or shorten it."
                )
            return np.array(texts, f"S{room}")
        numbers = self._numbers(part, values, seen)
        if isinstance(part, spaces.Box | spaces.MultiBinary):
            return numbers
        if isinstance(part, spaces.Discrete):
            picked = numbers.astype(int) - part.start
            flags: np.ndarray = np.zeros((len(values), int(part.n)), flag)
            if min(picked.tolist()) < 0:
                raise ValueError
            flags[np.arange(len(values)), picked] = 1
            return flags
        options = np.ravel(part.nvec).astype(int)
        picked = (numbers.astype(int) - part.start).reshape(len(values), -1)
        if ((picked < 0) | (picked >= options)).any():
            raise ValueError
        ends = options.cumsum()
        flags = np.zeros((len(values), ends[-1]), flag)
        flags[np.arange(len(values))[:, None], ends - options + picked] = 1
        return flags

    def _numbers(self, part: Any, values: Sequence[Any], seen: Sequence[Any]) -> np.ndarray:
        rows = np.array(values)
        if rows.dtype == part.dtype and rows.shape[1:] == part.shape:
            return rows
        if rows.shape[1:] != part.shape or not (part.dtype.kind == "f" or fits(rows, part.dtype)):
            self._require_declared(seen)
        return rows.astype(part.dtype).reshape(len(values), *part.shape)

    def _require_declared(self, seen: Sequence[Any]) -> None:
        for observation in seen:
            if cause := misfit(self.space, observation):
                raise InputError(
                    f"In the environment, {cause}. Declare observation_space as what is returned, "
                    "or return what is declared."
                )


def _values(part: Any, column: np.ndarray) -> np.ndarray:
    if is_text(part):
        return np.char.decode(column)
    if isinstance(part, spaces.Box | spaces.MultiBinary):
        return column.astype(part.dtype, copy=False).reshape(len(column), *part.shape)
    options = np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec)
    picked = [flags.argmax(axis=1) for flags in np.hsplit(column, options.cumsum()[:-1])]
    return (np.column_stack(picked).reshape(-1, *part.shape) + part.start).astype(part.dtype)


def _records(columns: Mapping[str, Any], count: int) -> np.ndarray:
    rows = np.empty(count, [(name, c.dtype, c.shape[1:]) for name, c in columns.items()])
    for name, column in columns.items():
        rows[name] = column
    return rows


def numbers(rows: np.ndarray, without: Collection[str] = (), dtype: Any = float) -> np.ndarray:
    """Flatten records, less their text and the named fields. Other rows stay as they are."""
    if not rows.dtype.names:
        return rows
    kept = (name for name in rows.dtype.names if rows.dtype[name].kind != "S")
    parts = [rows[name].reshape(len(rows), -1) for name in kept if name not in without]
    return np.concatenate([np.zeros((len(rows), 0)), *parts], 1, dtype=dtype)


def texts(rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the text fields of records, as arrays of `str`."""
    names = [name for name in rows.dtype.names or () if rows.dtype[name].kind == "S"]
    return {name: np.array([t.decode() for t in rows[name].tolist()], object) for name in names}


def float_fields(rows: np.ndarray) -> list[np.ndarray]:
    """Return views of all that could fail to be finite."""
    fields = [rows[name] for name in rows.dtype.names] if rows.dtype.names else [rows]
    return [field for field in fields if field.dtype.kind == "f"]
