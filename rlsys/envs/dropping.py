"""`env.drop_errors`: an episode in which the environment raises ends there, and is dropped."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rlsys.core.errors import InputError
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.batch import Step
from rlsys.envs.game_batch import GameBatch
from rlsys.envs.spaces import blank


@dataclass
class _History:
    """What it takes to replay one game."""

    seed: int
    options: dict[str, Any] | None
    saved: Any = None
    #: The actions of each step, and the rows that took them.
    steps: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    #: The type of the exception that has ended it.
    raised: str | None = None


class DroppingBatch(GymnasiumBatch):
    """An exception counts only if a new copy, given the same seed and actions, raises it again.

    Any other exception may be a fault of the machine's. Dropping its episode would make results
    irreproducible, so it is raised as usual.
    """

    _replaying = False

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        super().prepare(count, horizon, detail)
        self._histories: dict[int, _History] = {}

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        if not self._replaying:
            games = (rows // self.agents).tolist()
            self._histories |= {
                game: _History(seed, self.reset_options)
                for game, seed in zip(games, seeds, strict=True)
            }
        return super().restart(rows, seeds)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        if self._replaying:
            return super().step(actions, live)
        games, firsts = np.unique(live // self.agents, return_index=True)
        for game, first, end in zip(games.tolist(), firsts, [*firsts[1:], None], strict=True):
            self._histories[game].steps.append((actions[first:end].copy(), live[first:end].copy()))
        step = super().step(actions, live)
        if any(raised := [self._raised(row) for row in live.tolist()]):
            step.info["raised"] = np.array(raised, object)
        return step

    def save(self, row: int) -> Any:
        return None if self._raised(row) else super().save(row)

    def restore(self, row: int, saved: Any) -> None:
        if saved is not None:
            super().restore(row, saved)
            self._histories[row] = replace(self._histories[row], saved=saved, steps=[], raised=None)

    def _reset_row(self, row: int, seed: int) -> Any:
        if not self._raised(row):
            try:
                return self._reset(row, seed, self._histories[row // self.agents].options)
            except Exception as error:
                self._confirm(row, error)
        return blank(self.observation_space), {}

    def _step_rows(self, rows: list[int], moves: Any) -> list[Any]:
        return [self._step_row(row, move) for row, move in zip(rows, moves, strict=True)]

    def _step_row(self, row: int, move: Any) -> Any:
        if not self._raised(row):
            try:
                self._reseed(row)
                return self._envs[row].step(move)
            except Exception as error:
                self._confirm(row, error)
        return blank(self.observation_space), 0.0, False, True, {}

    def _mask(self, row: int) -> Any:
        return None if self._raised(row) else super()._mask(row)

    def _raised(self, row: int) -> str | None:
        return self._histories[row // self.agents].raised

    def _confirm(self, row: int, error: Exception) -> None:
        """Mark the row's game as ended by this error, or raise it if it does not repeat."""
        if self._replaying or isinstance(error, InputError | MemoryError):
            raise error
        game = row // self.agents
        history, taken = self._histories[game], 0
        rows = game * self.agents + np.arange(self.agents)
        self._recreate(rows)
        self._replaying = True
        try:
            self.restart(rows, [history.seed] * self.agents)
            if history.saved is not None:
                super().restore(row, history.saved)
            for actions, live in history.steps:
                taken += 1
                self.step(actions, live)
        except Exception as again:
            if type(again) is type(error) and taken == len(history.steps):
                history.raised = type(error).__name__
        finally:
            self._replaying = False
        self._recreate(rows)
        if not history.raised:
            error.add_note("It did not repeat on replay, so env.drop_errors does not drop it.")
            raise error

    def _recreate(self, rows: np.ndarray) -> None:
        """Replace a game's copy, which an exception may have left in any state."""
        place = 0 if self.exclusive else int(rows[0]) // self.agents
        with suppress(Exception):
            self.copies[place].close()
        self.copies[place] = self._make()
        for row in rows.tolist():
            self._envs[row] = self._copy(row)


class DroppingGameBatch(DroppingBatch, GameBatch):
    pass
