"""The interface through which rollouts step many episodes at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlsys.envs.cells import Cell
from rlsys.envs.observations import Observations

#: The step limit of an environment that has none. Results say when an episode meets it.
LAST_RESORT = 100_000


class Restorable(ABC):
    """For an environment to inherit. Its episodes are then restored, and not played again."""

    @abstractmethod
    def save(self) -> Any:
        """Return all that has changed since `reset`, as arrays, numbers, text and containers."""

    @abstractmethod
    def restore(self, saved: Any) -> None:
        """Go exactly to what was saved. `reset` has just been called with that episode's seed."""


class Step(NamedTuple):
    """One step of the episodes still running. Every array has a row for each of them.

    The arrays are new on every step, so the caller may keep them.
    """

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    # "is_success" (bool), "events" ([rows, len(event_names)]), "truncated" and "diverged" (bool),
    # and "raised" (an exception's name) have a meaning to rlsys. Any other entry is for datasets
    # and `diagnose --measure`.
    info: dict[str, np.ndarray]


class BatchEnv(ABC):
    """Many episodes of one environment. An episode depends on its seed and its actions alone."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    #: The episode limit, where the job sets none. The caller ends episodes at the limit.
    horizon: int
    #: What the columns of `info["events"]` mean, for the ordered language reward.
    event_names: tuple[str, ...] = ()
    #: What the discrete actions are called.
    action_names: tuple[str, ...] = ()
    #: What the values of an observation are called, for diagnoses.
    observation_names: tuple[str, ...] = ()
    #: The instruction that `[language]` uses where the job gives none.
    instruction: str | None = None
    #: The `info` entry by which `diagnose` measures a policy, where the user names none.
    measure: str | None = None
    #: Frames per second of a replay.
    fps: float = 30.0
    #: Whether all rows share one simulator, so that only the last to be restarted may be stepped.
    exclusive = False
    #: Whether a row's episode is the same beside any others, so that workers may divide a shard.
    divisible = True
    #: Whether `save` and `restore` work.
    restorable = False
    #: Whether a saved state can be restored under any seed, which then decides its randomness.
    restores_anywhere = False
    #: Whether `restore` needs no restart, in a row that was once started with the episode's seed.
    restores_in_place = False
    #: Exploring sets this. A save may then leave out what is costly and hardly ever matters.
    quick_saves = False
    #: Whether `cell` works.
    names_cells = False
    #: The deeds that its cells may tell of, so that a goal is understood before it is reached.
    deed_names: tuple[str, ...] = ()
    #: Those of its events that count as deeds too.
    event_deeds: tuple[str, ...] = ()
    #: For exploring, a quicker `step` of row 0 alone, if there is one. It takes a discrete action,
    #: and returns the reward, whether the episode has ended, and whether in success.
    stride: Callable[[int], tuple[float, bool, bool]] | None = None
    #: How many neighbouring rows make up one game. Such a row may be stepped after its end.
    agents = 1
    #: The `GameLayout` of a game, even of one agent.
    layout: Any = None
    #: Where this stands for some agents of a game, their names.
    agent_names: tuple[str, ...] = ()
    #: Whether its action masks are the `action_mask` entry of its observations.
    observed_masks = False
    #: What `restart` gives a Gymnasium environment's `reset` as its options, from now on.
    reset_options: dict[str, Any] | None = None

    def reset(self, seeds: Sequence[int], horizon: int, *, detail: bool = False) -> np.ndarray:
        """Start one episode for each seed, and return their observations."""
        self.prepare(len(seeds), horizon, detail)
        return self.restart(np.arange(len(seeds)), seeds)

    @abstractmethod
    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        """Make room for `count` rows, each of which holds an episode.

        Args:
            horizon: The most steps that an episode will take.
            detail: Whether `info` must hold more than the entries that training reads.
        """

    @abstractmethod
    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        """Start an episode in each of the ascending rows, and return their observations.

        These are rows, as `Observations.stack` makes them.
        """

    @abstractmethod
    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        """Step the episodes in the rows `live`, which is ascending, by rows of `Actions`."""

    def due(self, live: np.ndarray) -> np.ndarray:
        """Say which rows are to act now. In a game, the others' actions are ignored."""
        return np.ones(len(live), bool)

    def masks(self, live: np.ndarray) -> np.ndarray | None:
        """Return [len(live), flags], true for what may be chosen now. None allows everything."""
        return None

    @abstractmethod
    def render(self, row: int) -> np.ndarray:
        """Return an RGB picture, [height, width, 3] uint8, of one episode as it is now."""

    def controller(self, name: str) -> Callable[[np.ndarray], np.ndarray] | None:
        """Return a built-in controller, from a batch of observations to a batch of actions."""
        return None

    def belief_model(self) -> Any:
        """Return the model from which a policy can filter the hidden state, if there is one."""
        return None

    def save(self, row: int) -> Any:
        """As `Restorable.save`."""
        raise NotImplementedError

    def restore(self, row: int, saved: Any) -> None:
        """As `Restorable.restore`."""
        raise NotImplementedError

    def cell(self, row: int) -> Cell:
        """Return the cell that an episode is in now."""
        raise NotImplementedError

    def lives(self, row: int) -> int:
        """Return the lives that an Atari game has left. Exploring stops at the loss of one."""
        return 0

    def practice(self) -> list["BatchEnv"]:
        """Return new environments in which random play shows more events than it does here."""
        return []

    def isolate(self, generators: set[str]) -> bool:
        """Give each episode its own draws from these global generators. Say if any is new."""
        return False

    def turns(self, count: int) -> list[np.ndarray]:
        """Return the groups of rows that can be stepped together."""
        return list(np.arange(count).reshape(-1, self.agents if self.exclusive else count))

    def close(self) -> None:  # noqa: B027 (most environments hold nothing to release)
        """Release what the environment holds."""


class SingleEnv(gymnasium.Env):
    """One episode at a time of a batched environment, for Gymnasium's users."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    #: Whether `info` holds more than the entries that training reads.
    detail = True
    _ROW = np.zeros(1, dtype=np.int64)

    def __init__(self, batch: BatchEnv, render_mode: str | None = None) -> None:
        self.batch = batch
        self.observation_space = batch.observation_space
        self.action_space = batch.action_space
        self.event_names = batch.event_names
        self.action_names = batch.action_names
        self.instruction = batch.instruction
        self.measure = batch.measure
        self.belief_model = batch.belief_model
        if batch.names_cells:
            self.cell, self.deed_names = partial(batch.cell, 0), batch.deed_names
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": batch.fps}
        self._steps, self._observations = 0, Observations(batch.observation_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**31))
        self._steps = 0
        first = self.batch.reset([seed], self.batch.horizon, detail=self.detail)[0]
        return self._observations.one(first), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self.batch.step(np.asarray(action)[None], self._ROW)
        self._steps += 1
        info = {
            key: rows[0] if rows.ndim > 1 else rows[0].item() for key, rows in step.info.items()
        }
        truncated = bool(info.pop("truncated", False)) or self._steps >= self.batch.horizon
        terminated = bool(step.terminated[0])
        reward = float(step.rewards[0])
        observation = self._observations.one(step.observations[0])
        return observation, reward, terminated, truncated and not terminated, info

    def render(self) -> Any:
        return self.batch.render(0) if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.batch.close()
