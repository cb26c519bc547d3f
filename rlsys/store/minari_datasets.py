"""Episodes to and from Minari's local datasets. An ID is never downloaded."""

import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from math import prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec

from rlsys.core.errors import InputError, RunError
from rlsys.core.extras import require_extra
from rlsys.envs.actions import Actions
from rlsys.envs.observations import Observations, numbers, texts
from rlsys.envs.spaces import (
    assembled,
    from_json,
    is_text,
    leaves,
    part_of,
    require_supported,
    text_length,
    to_json,
)
from rlsys.sampling.evaluator import Episode

PREFIX = "minari:"
#: The entry of `infos` for what Minari has no place for.
_OWN = "rlsys"


class MinariSource:
    def __init__(self, name: str) -> None:
        require_extra("minari", name)
        import minari

        dataset_id = name.removeprefix(PREFIX)
        try:
            self._dataset = minari.load_dataset(dataset_id)
        except FileNotFoundError:
            raise InputError(
                f"Minari has no dataset {dataset_id} here. See `minari list local`, or run "
                f"`minari download {dataset_id}`."
            ) from None
        except (ValueError, OSError, KeyError) as error:
            raise InputError(f"Cannot read {name}: {error}") from None
        self.name = name
        self.spaces = self._dataset.observation_space, self._dataset.action_space
        require_supported(name, *self.spaces)
        if self._dataset.storage.FORMAT == "hdf5" and (keys := _unfit_keys(_keys(self.spaces))):
            raise InputError(
                f"{name} has the key {keys[0]!r} in a space, which Minari cannot read back from "
                'HDF5. Write it again with data_format="arrow", or export it again with rlsys.'
            )

    def episodes(self) -> Iterator[Episode]:
        notes = self._dataset.storage.get_episode_metadata(self._dataset.episode_indices)
        try:
            for theirs, note in zip(self._dataset.iterate_episodes(), notes, strict=True):
                if len(theirs.rewards):
                    yield self._ours(theirs, note)
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{self.name} is damaged: {error}. Get it again.") from None

    def _ours(self, theirs: Any, note: dict[str, Any]) -> Episode:
        (space, moves), steps, rows = self.spaces, len(theirs.rewards), theirs.observations
        if not isinstance(space, spaces.Box):
            parts = zip(*(part_of(rows, path) for path in leaves(space)), strict=True)
            rows = Observations(space).stack([assembled(space, iter(each)) for each in parts])
        count = len(rows)
        if count not in (steps, steps + 1):
            raise ValueError(f"episode {theirs.id} has {count} observations for {steps} steps")
        # Logs often lack the observation after the last step. The one before stands in for it.
        rows = rows if count > steps else np.concatenate([rows, rows[-1:]])
        actions, infos = Actions(moves), dict(theirs.infos or {})
        values = [np.reshape(part_of(theirs.actions, path), (steps, -1)) for path in leaves(moves)]
        own = infos.pop(_OWN, {})
        masks = own.get("action_mask", None if own else infos.get("action_mask"))
        fit = actions.flags and np.shape(masks) == (count, actions.flags)
        return Episode(
            numbers(rows),
            np.hstack(values).astype(actions.dtype).reshape(steps, *actions.shape),
            theirs.rewards,
            own["action_logp"][:-1] if own else np.zeros(steps, np.float32),
            dict(_after_steps(infos, steps)),
            bool(theirs.terminations[-1]),
            int(note.get("scenario", theirs.id)),
            -1 if note.get("seed") is None else note["seed"],
            masks[:steps].astype(bool) if fit else None,
            texts(rows),
            int(note.get("agent", 0)),
        )


def _after_steps(infos: dict[str, Any], steps: int, under: str = "") -> Iterator[tuple[str, Any]]:
    for key, values in infos.items():
        if isinstance(values, dict):
            yield from _after_steps(values, steps, f"{under}{key}.")
        elif np.ndim(values) and len(values) >= steps:
            kept = np.asarray(values)[-steps:]
            kept = np.char.decode(kept, "utf-8") if kept.dtype.kind == "S" else kept
            yield under + key, kept.astype(object) if kept.dtype.kind == "U" else kept


def write_minari(
    dataset_id: str,
    read: Callable[[], Iterator[Episode]],
    both: tuple[Space, Space],
    spec: EnvSpec | None,
    description: str,
) -> dict[str, Any]:
    """Write a new dataset, whole or not at all, with one episode in memory at a time."""
    import minari
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise InputError(
            f"{dataset_id!r} is no Minari ID. Write it as name-v0 or namespace/name-v0."
        ) from None
    if (path := get_dataset_path(dataset_id)).exists():
        raise InputError(
            f"Minari already has {dataset_id}, in {path}. Raise its version, or run "
            f"`minari delete {dataset_id}`."
        )
    seen, moves = _declared(both[0], read), from_json(to_json(both[1]))
    first = list(islice(episodes := read(), 1))  # Every episode has the same entries of `info`.
    arrow = bool(_unfit_keys([*_keys(both), *(key for each in first for key in each.info)]))
    notes: list[dict[str, int]] = []

    def buffers() -> Iterator[Any]:
        for episode in chain(first, episodes):
            notes.append({"scenario": episode.scenario, "agent": episode.agent})
            yield minari.data_collector.EpisodeBuffer(**_theirs(episode, seen, moves, arrow))

    try:
        with warnings.catch_warnings(action="ignore"):  # Of each optional field that is left out.
            made = minari.create_dataset_from_buffers(
                dataset_id,
                buffers(),
                spec,
                observation_space=seen,
                action_space=moves,
                description=description,
                data_format="arrow" if arrow else "hdf5",
                jpeg_encoding=False,
            )
        made.storage.update_episode_metadata(notes)
    except BaseException as error:
        if notes or not isinstance(error, ValueError):  # Else another has just taken the ID.
            shutil.rmtree(path, ignore_errors=True)
        if isinstance(error, OSError):
            raise RunError(
                f"Cannot write {path}: {error}. Free some space, or set MINARI_DATASETS_PATH."
            ) from None
        raise
    counts = {"episodes": int(made.total_episodes), "steps": int(made.total_steps)}
    return {"dataset_id": dataset_id, "path": str(path), **counts}


def _keys(both: Iterable[Space]) -> list[str]:
    return [str(key) for space in both for path in leaves(space) for key in path]


def _unfit_keys(keys: Iterable[str]) -> list[str]:
    """Return the keys that HDF5 would read as a path. Minari's Arrow format takes any key."""
    return [key for key in keys if "/" in key or key in ("", ".")]


def _declared(space: Space, read: Callable[[], Iterator[Episode]]) -> Space:
    """Return the space in the kinds that Minari knows, with each Text wide enough for its texts."""
    parts = Observations(space).parts
    said: dict[str, set[str]] = {key: set() for key, part in parts.items() if is_text(part)}
    limits = {key: [getattr(parts[key], "min_length", 0), text_length(parts[key])] for key in said}
    for episode in read() if said else ():
        for key, values in episode.texts.items():
            said[key].update(*values)
            lengths = [*limits[key], *map(len, values)]
            limits[key] = [min(lengths), max(lengths)]

    def known(space: Any, names: Iterator[str]) -> Space:
        if isinstance(space, spaces.Dict):
            return spaces.Dict([(key, known(part, names)) for key, part in space.items()])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple([known(part, names) for part in space])
        if (key := next(names)) not in said:
            return from_json(to_json(space))
        charset = "".join(sorted(said[key].union(getattr(space, "character_set", ""))))
        return spaces.Text(limits[key][1], min_length=limits[key][0], charset=charset)

    return known(space, iter(parts))


def _theirs(episode: Episode, seen: Space, moves: Space, arrow: bool) -> dict[str, Any]:
    steps, observations = len(episode.rewards), Observations(seen)
    rows = observations.rows(episode.observations, episode.texts)
    if not isinstance(seen, spaces.Box):
        each = [observations.one(row) for row in rows]
        rows = assembled(seen, (_column(part, path, each) for path, part in leaves(seen).items()))
    parts = list(leaves(moves).values())
    ends = np.cumsum([prod(part.shape) for part in parts])
    pieces = zip(parts, np.hsplit(episode.actions.reshape(steps, -1), ends[:-1]), strict=True)
    actions = (piece.astype(part.dtype).reshape(steps, *part.shape) for part, piece in pieces)
    # Minari has a row of `infos` for each observation, and rlsys stores none for the first.
    infos: dict[str, Any] = {}
    for key, values in episode.info.items():
        if values.size:
            values = values.astype(str) if values.dtype == object else values
            infos[key] = _storable(np.concatenate([np.zeros_like(values[:1]), values]), arrow)
    log_probabilities = np.append(episode.log_probabilities, np.float32(0))
    infos[_OWN] = {"action_logp": _storable(log_probabilities, arrow)}
    if (masks := episode.action_masks) is not None:
        infos[_OWN]["action_mask"] = np.vstack([masks, np.ones_like(masks[:1])])
    last = np.arange(steps) == steps - 1
    return {
        "seed": episode.seed,
        "observations": rows,
        "actions": assembled(moves, actions),
        "rewards": episode.rewards,
        "terminations": last & episode.terminated,
        "truncations": last & (not episode.terminated),
        "infos": infos,
    }


def _storable(values: np.ndarray, arrow: bool) -> Any:
    if values.dtype.kind == "U":
        return values.tolist() if arrow else np.char.encode(values)
    # Minari cannot read an array of one axis back from Arrow, but it can a list.
    return list(values) if arrow and values.ndim == 1 else values


def _column(part: Any, path: tuple[Any, ...], observations: list[Any]) -> Any:
    values = [part_of(each, path) for each in observations]
    return values if is_text(part) else np.array(values, part.dtype)
