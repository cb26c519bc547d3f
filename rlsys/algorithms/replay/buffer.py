"""A replay buffer of the steps of lanes, with n-step returns."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from rlsys.algorithms.replay.hindsight import Hindsight
from rlsys.algorithms.replay.ring import Ring, row_bytes
from rlsys.core.errors import InputError
from rlsys.core.versions import require_version
from rlsys.sampling.batch import Batch
from rlsys.sampling.features import Frames

VERSION = 1
#: Without a stated capacity, it holds this many steps, or as many as fit these bytes.
DEFAULT_STEPS, DEFAULT_BYTES = 1_000_000, 4 * 2**30
# Observations of this many bytes are taken for pictures, and stored compressed.
_PICTURE_BYTES = 4096
_MOST_DRAWS = 10_000


class Transitions(NamedTuple):
    """N steps, each with what followed it for up to n steps."""

    #: Rows as `Batch.features` has them, before the first step and after the last.
    features: np.ndarray
    next_features: np.ndarray
    masks: np.ndarray
    next_masks: np.ndarray
    #: Of the first step.
    samples: np.ndarray
    credit: np.ndarray
    demonstrated: np.ndarray
    #: The discounted sum of the k steps' rewards, with their bonus.
    rewards: np.ndarray
    #: What the next observation's value counts for: γ^k, or 0 if the episode terminated.
    discounts: np.ndarray


class ReplayBuffer:
    """Keeps the latest `capacity` steps. Each observation, or each frame of a stack, is held once.

    Steps are numbered time-major, so the one after step i in its lane is i + lanes.

    Args:
        frames_per_step: The room for observations. An episode has one more than it has steps, so
            where episodes are very short, the observations are what ages out first.
    """

    def __init__(self, capacity: int | None = None, frames_per_step: float = 1.125) -> None:
        self._wanted, self._frames_per_step = capacity, frames_per_step
        self._steps, self._frames = Ring(1), Ring(1)
        #: What the first batch shows: the lanes, and the type, shape and size of what is stored.
        self._layout: dict[str, Any] = {}
        #: The most steps that one episode has here.
        self._longest = 1

    def __len__(self) -> int:
        """The steps that it holds, among them those that are not valid."""
        return self._steps.count - self._steps.first

    @property
    def capacity(self) -> int:
        return self._steps.capacity

    @property
    def compressed(self) -> bool:
        return self._layout["frame"] >= _PICTURE_BYTES

    def size_in_bytes(self, steps: int) -> int:
        """Return about how much it will hold after that many steps, once it is laid out."""
        frames = min(steps * self._layout["new_frames"], self._frames.capacity)
        return min(steps, self.capacity) * self._layout["step"] + frames * self._layout["frame"]

    def add(self, batch: Batch, demonstrated: bool = False) -> None:
        """Append a batch. An episode goes on if it starts from its lane's last observation."""
        if not self._layout:
            self.lay_out(batch)
        frames, columns = _columns(batch, demonstrated)
        at, after, lanes = columns["at"], columns["after"], batch.at.shape[1]
        own = self._steps.count + np.arange(batch.at.size).reshape(batch.at.shape)
        if lanes != self._layout["lanes"]:
            raise InputError(
                f"This ReplayBuffer holds {self._layout['lanes']} lanes, and was given a batch of "
                f"{lanes}. Give it whole batches, or keep a buffer for each part."
            )

        # A step's "episode" is the number of its episode's first step, or −1 if it is not valid.
        numbers, starts = np.full(len(frames), -1), np.where(batch.valid, own, -1)
        starts[1:][batch.valid[1:] & batch.valid[:-1] & ~batch.ended[:-1]] = -1
        if self._steps.count:
            going = np.flatnonzero(self._goes_on(batch, last := own[0] - lanes))
            starts[0, going] = self._steps.take("episode", last[going])
            numbers[at[0, going]] = self._steps.take("after", last[going])
        episode = np.where(batch.valid, np.maximum.accumulate(starts), -1)
        self._longest = int(((own - episode) // lanes + 1)[batch.valid].max(initial=self._longest))

        used = np.concatenate([at, after], axis=2)[batch.valid].ravel()
        new, firsts = np.unique(used[numbers[used] < 0], return_index=True)
        new = new[firsts.argsort()]  # In the order of time, so that the oldest age out first.
        numbers[new] = self._frames.count + np.arange(len(new))
        for some in np.array_split(new, 1 + len(new) * self._layout["frame"] // 2**26):
            self._frames.extend({"bytes": self._as_bytes(frames[some])})
        columns |= {"at": numbers[at], "after": numbers[after], "episode": episode}
        self._steps.extend({k: v.reshape(own.size, *v.shape[2:]) for k, v in columns.items()})

    def sample(
        self,
        count: int,
        generator: np.random.Generator,
        discount: float,
        n_steps: int = 1,
        hindsight: Hindsight | None = None,
    ) -> Transitions:
        """Draw valid steps uniformly, with replacement.

        A return has fewer than `n_steps` steps where its episode, or the buffer, ends sooner. A
        step that `hindsight` relabels has one, since the later actions were not for its new goal.
        """
        take, lanes, steps = self._steps.take, self._layout["lanes"], self._draw(count, generator)
        relabelled = generator.random(count) < (hindsight.share if hindsight else 0)
        last, rewards, factors = steps, take("rewards", steps), np.full(count, discount, np.float32)
        going = ~relabelled
        for _ in range(n_steps - 1):
            going &= self._same_episode(steps, last + lanes)
            last = last + going * lanes
            rewards += np.where(going, factors * take("rewards", last), 0)
            factors[going] *= discount
        before, after = self._observed("at", steps), self._observed("after", last)
        terminated = take("terminated", last)
        if hindsight and len(rows := np.flatnonzero(relabelled)):
            later = steps[rows] + lanes * generator.integers(self._steps_left(steps[rows]) + 1)
            given = before[rows], after[rows], rewards[rows], terminated[rows]
            found = hindsight.relabel(*given, self._observed("after", later))
            before[rows], after[rows], rewards[rows], terminated[rows] = found
        firsts = take("samples", steps), take("credit", steps), take("demonstrated", steps)
        masks = take("masks", steps), take("next_masks", last)
        return Transitions(before, after, *masks, *firsts, rewards, factors * ~terminated)

    def segment(self, start: int, length: int) -> Batch:
        """Return `length` steps of every lane, from the `start`-th oldest on, for a trace.

        Its `rewards` include the bonus. It has no `actions`, `hidden_states` or `info`.
        """
        take, lanes = self._steps.take, self._layout["lanes"]
        oldest = -(-self._steps.first // lanes)
        steps = (oldest + start) * lanes + np.arange(length * lanes).reshape(length, lanes)
        both = np.stack([take("at", steps), take("after", steps)]).clip(self._frames.first)
        _, firsts, rows = np.unique(both[..., -1], return_index=True, return_inverse=True)
        at, after = rows.reshape(2, length, lanes)
        names = "samples log_probabilities rewards credit terminated ended masks next_masks"
        return Batch(
            features=self._features(both.reshape(rows.size, -1)[firsts]),
            hidden_states=np.zeros((len(firsts), 0)),
            at=at,
            after=after,
            actions=np.zeros((*steps.shape, 0)),
            bonus=np.zeros(steps.shape, np.float32),
            valid=self._usable(steps),
            info={},
            **{name: take(name, steps) for name in names.split()},  # type: ignore[arg-type]
        )

    def state_dict(self) -> dict[str, Any]:
        rings = {"steps": self._steps.state_dict(), "frames": self._frames.state_dict()}
        return {"version": VERSION, "layout": self._layout, "longest": self._longest, **rings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_version("replay buffer", state["version"], VERSION)
        self._layout, self._longest = state["layout"], state["longest"]
        self._steps.load_state_dict(state["steps"])
        self._frames.load_state_dict(state["frames"])

    def lay_out(self, batch: Batch) -> None:
        """Take the types and sizes of a first batch. No memory is needed until one is added."""
        frames, columns = _columns(batch, False)
        at, after, lanes, frame = columns["at"], columns["after"], batch.at.shape[1], frames[:1]
        stacked, depth = isinstance(batch.features, Frames), at.shape[2]
        # A picture with its colours first looks like a stack, but no frame of it recurs.
        new_frames = 1 if (at[..., 1:] == after[..., :-1]).any() else depth
        step = row_bytes({name: column[0] for name, column in columns.items()})
        frames_per_step = self._frames_per_step * new_frames
        fitting = int(DEFAULT_BYTES / (step + frames_per_step * frame.nbytes))
        capacity = self._wanted or max(min(DEFAULT_STEPS, fitting), lanes)
        if capacity < lanes:
            raise InputError(
                f"A replay buffer of {capacity} step(s) cannot hold one of each of {lanes} lanes. "
                "Make it larger."
            )
        self._layout = {"lanes": lanes, "step": step, "frame": frame.nbytes}
        self._layout |= {"new_frames": new_frames, "type": dtype_to_descr(frame.dtype)}
        self._layout["shape"] = (depth,) * stacked + frame.shape[1:]
        room = int(capacity * frames_per_step) + 4 * lanes * depth
        self._steps, self._frames = Ring(capacity), Ring(room, self.compressed)

    def _as_bytes(self, frames: np.ndarray) -> np.ndarray:
        typed = np.ascontiguousarray(frames, descr_to_dtype(self._layout["type"]))
        return typed.reshape(-1).view(np.uint8).reshape(len(frames), self._layout["frame"])

    def _features(self, frames: np.ndarray) -> np.ndarray:
        """From [N, depth] numbers of frames."""
        typed = self._frames.take("bytes", frames).view(descr_to_dtype(self._layout["type"]))
        return typed.reshape(len(frames), *self._layout["shape"])

    def _observed(self, column: str, steps: np.ndarray) -> np.ndarray:
        return self._features(self._steps.take(column, steps))

    def _goes_on(self, batch: Batch, last: np.ndarray) -> np.ndarray:
        """Say for each lane whether its first step follows its `last` one here.

        It doesn't if another learner had a turn in between, or the episode was started anew.
        """
        pairs = zip(batch.features[batch.at[0]], self._observed("after", last), strict=True)
        same = np.array([new.tobytes() == old.tobytes() for new, old in pairs])
        return same & batch.valid[0] & self._usable(last) & ~self._steps.take("ended", last)

    def _usable(self, steps: np.ndarray) -> np.ndarray:
        held = self._steps.take("at", steps).min(axis=-1) >= self._frames.first
        return held & (self._steps.take("episode", steps) >= 0)

    def _draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        found = np.zeros(0, int)
        for _ in range(_MOST_DRAWS if len(self) else 0):
            steps = generator.integers(self._steps.first, self._steps.count, count + 32)
            if len(found := np.append(found, steps[self._usable(steps)])) >= count:
                return found[:count]
        raise InputError("The replay buffer holds no valid step to sample. Add some first.")

    def _same_episode(self, steps: np.ndarray, later: np.ndarray) -> np.ndarray:
        same = self._steps.take("episode", later) == self._steps.take("episode", steps)
        return same & (later < self._steps.count)

    def _steps_left(self, steps: np.ndarray) -> np.ndarray:
        """Count the later steps of each step's episode, by binary search."""
        left = np.zeros(len(steps), int)
        for power in reversed(range(self._longest.bit_length())):
            further = steps + (left + 2**power) * self._layout["lanes"]
            left += 2**power * self._same_episode(steps, further)
        return left


def _columns(batch: Batch, demonstrated: bool) -> tuple[Any, dict[str, np.ndarray]]:
    """Return a batch's frames, and what is kept of each step, with numbers of those frames."""
    frames, index = batch.features, np.arange(len(batch.features))[:, None]
    if isinstance(frames, Frames):
        frames, index = frames.frames, frames.index
    same = "samples", "terminated", "ended", "masks", "next_masks"
    return frames, {name: getattr(batch, name) for name in same} | {
        "at": index[batch.at],
        "after": index[batch.after],
        "episode": np.zeros(batch.at.shape, int),
        "rewards": (batch.rewards + batch.bonus).astype(np.float32),
        "credit": batch.credit.astype(np.float32),
        "log_probabilities": batch.log_probabilities.astype(np.float32),
        "demonstrated": np.full(batch.at.shape, demonstrated),
    }
