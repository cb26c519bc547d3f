"""One episode at a time under one seed, with a way back to any state that it has been in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlsys.envs.batch import BatchEnv
from rlsys.envs.cells import Cell
from rlsys.exploring.cells import Cells
from rlsys.exploring.grid import Grid
from rlsys.policies.controller import Decision
from rlsys.sampling.stepping import Stepper

ROW = np.zeros(1, np.int64)


class Stride(NamedTuple):
    reward: float
    #: For whatever reason, the step limit apart.
    ended: bool
    won: bool
    cell: Cell
    #: Those of the job's events that happened.
    deeds: Sequence[str] = ()


class Walker:
    """Args: `quick` lets the environment skip what exploring does not look at."""

    def __init__(
        self,
        env: BatchEnv,
        seed: int,
        horizon: int,
        bins: int | None,
        grid: Grid | None,
        *,
        quick: bool = True,
    ) -> None:
        self.env, self.seed, self.bins, self.grid = env, seed, bins, grid
        self.cells, self._begun, self._lives = Cells(env, bins, grid), False, 0
        self._deeds = {name: env.event_names.index(name) for name in env.event_deeds}
        self._stride, env.quick_saves = env.stride if quick else None, quick
        self._stepper = Stepper(env)
        #: The first quantity that was not finite.
        self.fault: str | None = None
        #: Of the last step, unless it was a quick one.
        self.observation: Any = None
        self.events: np.ndarray | None = None
        env.prepare(1, horizon, False)

    def begin(self) -> Cell:
        self.observation = self.env.restart(ROW, [self.seed])[0]
        self._begun, self._lives = True, self.env.lives(0)
        return self.cells(0, self.observation)

    def restore(self, saved: Any) -> None:
        if not (self._begun and self.env.restores_in_place):
            self.env.restart(ROW, [self.seed])
        self.env.restore(0, saved)
        self._begun, self._lives = True, self.env.lives(0)

    def replay(self, actions: np.ndarray) -> Cell | None:
        """Return where actions lead from the start, or None if the episode ends on the way."""
        cell = self.begin()
        for action in actions[:-1]:
            if self._move(action)[1]:
                return None
        if not len(actions):
            return cell
        _, ended, _, cell, _ = self.step(actions[-1])
        return None if ended else cell

    def step(self, action: Any) -> Stride:
        reward, ended, won = self._move(action)
        if self._stepper.faults:
            self.fault = self.fault or self._stepper.faults[0]
            self._stepper.faults.clear()
            return Stride(0.0, True, False, Cell(steady=False, lost=True))
        cell, events = self.cells(0, self.observation), self.events
        if not self.env.names_cells:
            before, self._lives = self._lives, self.env.lives(0)
            cell = cell._replace(lost=True) if self._lives < before else cell
        deeds = () if events is None else [name for name, at in self._deeds.items() if events[at]]
        return Stride(reward, ended, won, cell, deeds)

    def _move(self, action: Any) -> tuple[float, bool, bool]:
        if self._stride:
            return self._stride(action)
        step, ended = self._stepper.step(Decision(np.array(action)[None]), ROW)
        self.observation = step.observations[0]
        self.events = step.info["events"][0] if "events" in step.info else None
        won = "is_success" in step.info and bool(step.info["is_success"][0])
        return float(step.rewards[0]), bool(ended[0]), won and bool(ended[0])
