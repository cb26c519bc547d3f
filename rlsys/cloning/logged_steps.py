"""A user's table with a row for each step, as episodes. The columns are found by their names."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rlsys.cloning.table_files import TableFile
from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import is_text, leaves, outline

#: A name, cut into its words and numbers.
Words = tuple[str, ...]

_OBSERVATION = ("obs", "observation", "observations", "state", "states")
_ACTION = ("action", "actions", "act", "acts")
_MASK = r"((obs|observations?|infos?) )?((actions? )?masks?|(legal|valid) actions?( mask)?)"
#: After `obs` or `action`, these name something else, as in `obs_next` or RLlib's `action_logp`.
_OTHER = re.compile(r"\b(next|new|prev|previous|masks?|logp|logprobs?|probs?|logits|dist inputs)\b")
_EPISODE = r"(episode|eps?|traj|trajectory|env|agent)( (id|index|idx|number|num|no))?"
_STEP = r"t|(time ?)?step( (id|index|idx))?|frame index"
_END = r"(is )?(done|terminated|terminal|termination|truncated|truncation|timeout|last)s?"
_REWARD = r"r|rews?|rewards?"
_TERMINATED, _TRUNCATED = (
    r"(is )?(terminated|terminal|termination)s?",
    r"(is )?(truncat\w+|timeouts?)",
)
_MOST_NAMES = 40


class Logged(NamedTuple):
    """An episode of T steps."""

    #: [T + 1, values], flat and with choices one-hot. The last may repeat the one before it.
    observations: np.ndarray
    texts: dict[str, np.ndarray]
    #: [T, values].
    actions: np.ndarray
    masks: np.ndarray | None
    rewards: np.ndarray | None = None
    terminated: bool | None = None


def logged_episodes(
    location: str,
    seen: Space,
    moves: Space,
    ordered: bool,
    warn: Callable[[str], None],
    rewarded: bool = False,
) -> Iterator[Logged]:
    """The arguments `ordered` and `rewarded` are those of `demonstrations`."""
    table = TableFile(location, lambda name: _words(name)[0] in _OBSERVATION + _ACTION)
    columns, actions = _Columns(table), Actions(moves)
    parts = Observations(seen).parts
    texts = {key: table.texts(columns.text(key)) for key, part in parts.items() if is_text(part)}
    observed, acted = columns.of(seen, _OBSERVATION, True), columns.of(moves, _ACTION, False)
    if set(observed) & set(acted):
        raise columns.unclear("The same columns fit both the observation and the action")
    observations, values = columns.numbers(observed), columns.numbers(acted)
    episodes = columns.episodes(ordered)
    if ordered and len(episodes) == 1:
        warn(
            f"{table.name} is read as one episode, "
            + (
                "in which each row follows the last"
                if rewarded
                else "through which the policy keeps its memory"
            )
            + ". If it holds several, add a column named episode."
        )
    # A last row without an action holds the observation that the episode ended with.
    finals = [rows[-1] for rows in episodes]
    episodes = [rows[:-1] if np.isnan(values[rows[-1]]).all() else rows for rows in episodes]
    used = np.zeros(table.rows, bool)
    used[np.concatenate(episodes)] = True

    def require(fine: np.ndarray, which: Sequence[int], fault: str) -> None:
        if (bad := used[:, None] & ~fine).any():
            row, at = np.argwhere(bad)[0]
            names = [table.names[c] for c in which for _ in range(table.width(c))]
            raise InputError(
                f"{table.where(row)}: {names[at]} {fault}. Correct or remove such rows, of which "
                f"there are {bad.any(axis=1).sum():,}. A row holds an observation, and the action "
                "that was then taken."
            )

    for numbers, which in ((observations, observed), (values, acted)):
        require(np.isfinite(numbers), which, "is empty or not finite")
    require(_possible(values, moves), acted, f"is no action of {outline(moves)}")
    if rewarded:
        paid, terminated = columns.outcomes()
        require(np.isfinite(rewards := columns.numbers(paid)), paid, "is empty or not finite")
    known = np.isfinite(observations).all(axis=1)
    numeric = [part for part in parts.values() if not is_text(part)]
    if observations.shape[1] != sum(map(spaces.flatdim, numeric)):
        fine = _possible(observations, spaces.Tuple(numeric))
        require(fine, observed, f"is no observation of {outline(seen)}")
        observations = _one_hot(observations, numeric)
    masks = None
    if masking := columns.masks(actions.flags):
        flags = columns.numbers(masking)
        require((flags == 0) | (flags == 1), masking, "is not a flag of 0 or 1")
        masks, allowed = flags == 1, np.ones(values.shape, bool)
        allowed[used] = actions.allows(masks[used], values[used])[:, None]
        require(allowed, acted, "is forbidden by the row's mask")
    for rows, final in zip(episodes, finals, strict=True):
        if not len(rows):
            continue
        final, outcome = final if known[final] else rows[-1], ()
        if rewarded:
            ends = bool(terminated[[rows[-1], final]].any())
            # Unless the task ended there, a step is of no use without the observation after it.
            rows = rows if ends or final != rows[-1] else rows[:-1]
            outcome = rewards[rows, 0], ends  # type: ignore[assignment]
        through = np.append(rows, final)
        said = {key: column[through] for key, column in texts.items()}
        own_masks = None if masks is None else masks[rows]
        if len(rows):
            yield Logged(observations[through], said, values[rows], own_masks, *outcome)


class _Columns:
    def __init__(self, table: TableFile) -> None:
        self._table, self._words = table, [_words(name) for name in table.names]

    def of(self, space: Space, stems: Words, one_hot: bool) -> list[int]:
        """Return the columns of a space's numbers in order, by the names of its parts or whole."""
        parts = {
            _words(" ".join(map(str, path))) if path else (): part
            for path, part in leaves(space).items()
            if not is_text(part)
        }
        sizes = {path: prod(part.shape) for path, part in parts.items()}
        found, nested = [], () not in parts
        for path, size in sizes.items() if nested else ():
            prefixes = [(stem, *path) for stem in stems] + [path] * (not path[0].isdigit())
            longer = [o[len(path) :] for o in parts if o != path and o[: len(path)] == path]
            found.append(self._fitting(prefixes, {size}, True, longer))
        if nested and all(found):
            return [column for columns in found for column in columns]
        widths = {sum(sizes.values())}
        widths |= {sum(map(spaces.flatdim, parts.values()))} if one_hot else set()
        for spellings in (stems, sorted({stem[0] for stem in stems})):
            if whole := self._fitting([(stem,) for stem in spellings], widths, not nested):
                return whole
        stem, size = stems[0], sum(sizes.values())
        wanted = f"a column {stem}" + f" of lists, or {stem}_0 to {stem}_{size - 1}" * (size > 1)
        if nested:
            names = (f"{'_'.join((stem, *path))} ({size})" for path, size in sizes.items())
            wanted += f", or a column for each part: {', '.join(names)}"
        raise self.unclear(
            f"The environment's {stems[1].removesuffix('s')} is {outline(space)}, so its {size} "
            f"number(s) are wanted in {wanted}"
        )

    def text(self, key: str) -> int:
        path = _words(key)
        names = [path, *((stem, *path) for stem in _OBSERVATION)]
        names += [(stem,) for stem in _OBSERVATION] * (key == "text")
        found = [column for column, words in enumerate(self._words) if words in names]
        if len(found) != 1:
            raise self.unclear(f"The observation's text is wanted in one column, obs_{key}")
        return found[0]

    def masks(self, flags: int) -> list[int]:
        named = self._named(rf"{_MASK}( \d+)?") if flags else []
        prefixes = {tuple(w for w in self._words[column] if not w.isdigit()) for column in named}
        # A bare `mask` of another width is for something else, such as padding.
        for prefix in sorted(prefixes, key=lambda words: (words == ("mask",), words)):
            if found := self._fitting([prefix], {flags}, False):
                return found
            if len(prefix) > 1:
                raise self.unclear(f"A mask needs {flags} flags of 0 or 1, one for each option")
        return []

    def outcomes(self) -> tuple[list[int], np.ndarray]:
        """Return the rewards' column, and whether each row terminated its episode."""

        def said(pattern: str) -> np.ndarray:
            return np.asarray((self.numbers(self._named(pattern)) > 0).any(axis=1))

        if len(paid := self._named(_REWARD)) != 1 or self._table.width(paid[0]) != 1:
            raise self.unclear(
                'A replay buffer needs each step\'s reward in one column, reward ("ppo" needs none)'
            )
        if self._named(_TERMINATED):
            return paid, said(_TERMINATED)
        return paid, said(r"(is )?dones?") & ~said(_TRUNCATED)

    def episodes(self, ordered: bool) -> list[np.ndarray]:
        """Return the rows of each episode. Only a policy with a memory needs them in order."""
        table, groups = self._table, dict[Any, list[int]]()
        keys = [table.texts(column) for column in self._named(_EPISODE)]
        for row in range(table.rows):
            groups.setdefault(tuple(key[row] for key in keys), []).append(row)
        flags = [column for column in self._named(_END) if table.width(column) == 1]
        ended = np.asarray((self.numbers(flags) > 0).any(axis=1))
        counters = [column for column in self._named(_STEP) if table.width(column) == 1]
        steps = self.numbers(counters[:1])
        episodes = []
        for rows in map(np.array, groups.values()):
            if ordered and counters and len(np.unique(steps[rows])) == len(rows):
                rows = rows[np.argsort(steps[rows, 0])]
            restarts = (np.diff(steps[rows], axis=0) < 0).any(axis=1)
            episodes += np.split(rows, 1 + np.flatnonzero(ended[rows[:-1]] | restarts))
        return episodes

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        return np.hstack([np.zeros((self._table.rows, 0)), *map(self._table.numbers, columns)])

    def unclear(self, wanted: str) -> InputError:
        table, kinds = self._table, {0: " (no numbers)", 1: ""}
        found = [
            (name[:40] or "(no name)") + kinds.get(width := table.width(at), f" (lists of {width})")
            for at, name in enumerate(table.names[:_MOST_NAMES])
        ]
        more = f", and {len(table.names) - len(found):,} more" * (len(table.names) > len(found))
        return InputError(
            f"{table.name} has the columns {', '.join(found)}{more}. {wanted}. Name the columns "
            "so in a header, or use a job with the environment and wrappers of the logs."
        )

    def _named(self, pattern: str) -> list[int]:
        return [c for c, words in enumerate(self._words) if re.fullmatch(pattern, " ".join(words))]

    def _fitting(
        self, prefixes: Sequence[Words], widths: set[int], named: bool, taken: Sequence[Words] = ()
    ) -> list[int]:
        """Return the columns of one prefix that hold the right count of numbers, if any do.

        The bare prefix comes first, then numbered columns, and then named ones in the file's order.

        Args:
            named: Whether the order of named columns can be taken for that of the numbers.
            taken: What follows the prefix in the names of other parts.
        """
        tiers: list[list[list[int]]] = [[], [], []]
        for prefix in prefixes:
            rests = {
                column: words[len(prefix) :]
                for column, words in enumerate(self._words)
                if words[: len(prefix)] == prefix
                and not any(words[len(prefix) :][: len(other)] == other for other in taken)
            }
            tiers[0] += [[column] for column, rest in rests.items() if not rest]
            tiers[1].append(_numbered({c: r for c, r in rests.items() if "".join(r).isdigit()}))
            own = {c: r for c, r in rests.items() if not _OTHER.search(" ".join(r))}
            tiers[2].append(_numbered(own) if named and all(own.values()) else [])
        for tier in tiers:
            fits = [g for g in tier if g and sum(map(self._table.width, g)) in widths]
            fits = [group for group in fits if all(map(self._table.width, group))]
            if len(fits) > 1:
                first, second = (self._table.names[group[0]] for group in fits[:2])
                raise self.unclear(f"Both {first} and {second} fit, and only one is wanted")
            if fits:
                return fits[0]
        return []


def _numbered(rests: Mapping[int, Words]) -> list[int]:
    """Keep the columns in the file's order, but those that differ only in numbers in theirs."""
    if len(set(rests.values())) < len(rests):
        return []
    names = {c: tuple(w for w in rest if not w.isdigit()) for c, rest in rests.items()}
    queues: dict[Words, list[int]] = {}
    for c in sorted(rests, key=lambda c: [int(w) for w in rests[c] if w.isdigit()], reverse=True):
        queues.setdefault(names[c], []).append(c)
    return [queues[name].pop() for name in names.values()]


def _words(name: str) -> Words:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return tuple(re.findall(r"[0-9]+|[^\W\d_]+", spaced)) or ("",)


def _possible(values: np.ndarray, space: Space) -> np.ndarray:
    """Say of each value whether it is among its choice's options, or is no choice."""
    each = Actions(space)
    return ~each.chosen | (values == values.round()) & (each.low <= values) & (values <= each.high)


def _one_hot(values: np.ndarray, parts: Sequence[Any]) -> np.ndarray:
    columns = []
    for part in parts:
        own, values = np.hsplit(values, [prod(part.shape)])
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
            each = Actions(part)
            picked = zip((own - each.low).T, each.options, strict=True)
            own = np.hstack([column[:, None] == np.arange(count) for column, count in picked])
        columns.append(own)
    return np.hstack(columns, dtype=float)
