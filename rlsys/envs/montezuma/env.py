"""Montezuma's Revenge as a batch of emulators, one for each episode."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from ale_py import ALEInterface, ALEState
from gymnasium import spaces

from rlsys.core.errors import InputError, suggest
from rlsys.core.scenarios import Noise, Stream, stream
from rlsys.envs.batch import BatchEnv, SingleEnv, Step
from rlsys.envs.cells import Cell
from rlsys.envs.montezuma import emulator
from rlsys.envs.montezuma.cells import DEED_NAMES, cell_of, door_opened
from rlsys.envs.montezuma.codes import CODE_COUNTS, codes
from rlsys.envs.montezuma.events import EVENT_NAMES, events_between, unpack_events
from rlsys.envs.montezuma.observations import FEATURES, FRAME_STACK, draw_frame, features
from rlsys.envs.montezuma.scene import Scene, read_scene
from rlsys.envs.montezuma.tasks import GOAL_RADIUS, TASKS, GameTask, find_task

_OBSERVATIONS = {
    "ram": spaces.Box(0, 1, (FEATURES,), np.float32),
    "codes": spaces.Box(0, np.array(CODE_COUNTS) - 1, dtype=np.int32),
    "pixels": spaces.Box(0, 255, FRAME_STACK, np.uint8),
    "frame": spaces.Box(0, 255, (1, *FRAME_STACK[1:]), np.uint8),
}
_MOST_NOOPS = 1000
_ROW = np.zeros(1, int)


class MontezumaBatch(BatchEnv):
    """Keeps an emulator for each row, because swapping states would cost a quarter of a step."""

    event_names = EVENT_NAMES
    event_examples = Path(__file__).with_name("event_examples.txt")
    action_names = emulator.ACTION_NAMES
    fps = 60 / emulator.FRAME_SKIP
    restorable = restores_anywhere = restores_in_place = names_cells = True
    deed_names = DEED_NAMES
    deed_examples = Path(__file__).with_name("deed_examples.txt")

    def __init__(
        self,
        task: Any = 1,
        sticky: float = 0.25,
        observation: str = "ram",
        noops: int = 0,
        confined: bool = True,
    ) -> None:
        self._task: GameTask = task if isinstance(task, GameTask) else find_task(task)
        if (
            isinstance(sticky, bool)
            or not isinstance(sticky, int | float | np.floating)
            or not 0 <= sticky < 1
        ):
            raise InputError(f"sticky is {sticky!r}. Give a probability from 0 up to but not 1.")
        if observation not in list(_OBSERVATIONS):
            raise InputError(
                f"Unknown observation {observation!r}. {suggest(str(observation), _OBSERVATIONS)}"
            )
        if type(noops) is not int or not 0 <= noops <= _MOST_NOOPS:
            raise InputError(f"noops is {noops!r}. Give a whole number from 0 to {_MOST_NOOPS:,}.")
        if not isinstance(confined, bool):
            raise InputError(f"confined is {confined!r}. Give true or false.")
        self._sticky: float = float(sticky)
        self._noops: int = noops
        self._confined: bool = confined and not self._task.whole_game
        self._pixels: bool = observation in ("pixels", "frame")
        self.action_space = spaces.Discrete(len(self.action_names))
        self._observation: str = observation
        self.observation_space = deepcopy(_OBSERVATIONS[observation])
        self.horizon = self._task.horizon
        self.instruction = self._task.instruction
        self.measure = "score" if self._task.whole_game else "nearness"

        ale = emulator.acquire()
        self._emulators: list[ALEInterface] = [ale]
        emulator.set_up(ale, self._task.start)
        self._start: ALEState = ale.cloneState()
        self._start_ram: bytes = ale.getRAM().tobytes()
        self._start_scene: Scene = read_scene(self._start_ram)
        if self._task.needs_item and self._start_scene.item_x is None:
            raise InputError(
                f"The task needs an item, but room {self._task.room} starts without one. Set "
                "`like` to a task that has the item, or write it with `ram`."
            )
        # Restoring a state leaves the screen as it was, so the first pictures are kept too.
        self._start_picture: np.ndarray = ale.getScreenRGB()
        self._start_frames: np.ndarray = np.zeros(
            _OBSERVATIONS[observation if self._pixels else "pixels"].shape, np.uint8
        )
        for frame in self._start_frames:
            draw_frame(ale, frame)

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        while len(self._emulators) < count:
            self._emulators.append(emulator.acquire())
        self._noise = Noise(count, 1, horizon, normal=False)
        self._scenes, self._frames = [self._start_scene] * count, [self._start_frames] * count
        self._seeds, self._t, self._held = np.zeros((3, count), int)
        #: For each row the memory before and after its last step, and the doors that it has opened.
        self._memories = [(self._start_ram, self._start_ram, 0)] * count
        self._detail = detail

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        for row in rows.tolist():
            self._emulators[row].restoreState(self._start)
            self._scenes[row], self._frames[row] = self._start_scene, self._start_frames
            self._memories[row] = self._start_ram, self._start_ram, 0
        self._noise.restart(rows, (stream(seed, Stream.STICKY) for seed in seeds))
        self._seeds[rows], self._t[rows], self._held[rows] = seeds, 0, 0
        for row in rows.tolist() if self._noops else ():
            self._idle(row)
        if self._pixels:
            return np.stack([self._frames[row] for row in rows])
        return self._from_memory(rows.tolist())

    def save(self, row: int) -> Any:
        frames = self._frames[row] if self._pixels else None
        state = self._emulators[row].cloneState().serialize()
        return state, int(self._t[row]), int(self._held[row]), frames, self._memories[row][2]

    def restore(self, row: int, saved: Any) -> None:
        data, t, self._held[row], frames, doors = saved
        self._emulators[row].restoreState(ALEState(data))
        ram = self._emulators[row].getRAM().tobytes()
        self._scenes[row], self._t[row], self._memories[row] = read_scene(ram), t, (ram, ram, doors)
        self._frames[row] = self._start_frames if frames is None else frames
        self._noise.restart([row], [stream(int(self._seeds[row]), Stream.STICKY)], t)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        self._t[live] += 1
        if not 0 <= actions.min() <= actions.max() < len(self.action_names):
            wrong = actions.min() if actions.min() < 0 else actions.max()
            raise ValueError(f"Action {wrong} does not exist. Give one from 0 to 17.")
        held = np.where(self._noise.draw(live)[:, 0] < self._sticky, self._held[live], actions)
        self._held[live] = held
        rows = live.tolist()
        emulators = [self._emulators[row] for row in rows]
        # Emulating empties the processor's caches, so all of it comes before any other work.
        scores = list(map(ALEInterface.act, emulators, held.tolist()))
        whole_game = self._task.whole_game
        scenes, events, won, ended = [], [], [], []
        for row, ale in zip(rows, emulators, strict=True):
            before, scene = self._scenes[row], read_scene(self._remember(row, ale))
            self._scenes[row] = scene
            scenes.append(scene)
            events.append(events_between(before, scene, self._confined))
            over, success = self._outcome(ale, before, scene)
            ended.append(over)
            won.append(success)
        info = {"events": unpack_events(events)}
        if self._detail or not whole_game:  # That has no goal, so its shaping fades by the score.
            info["is_success"] = np.array(won)
        if self._detail:
            info |= self._details(scenes, scores)
        observations = self._next_frames(rows) if self._pixels else self._from_memory(rows)
        rewards = np.array(scores if whole_game else won, np.float64)
        return Step(observations, rewards, np.array(ended), info)

    def stride(self, action: int) -> tuple[float, bool, bool]:
        if self._sticky and self._noise.draw(_ROW)[0, 0] < self._sticky:
            action = int(self._held[0])
        self._held[0], self._t[0], ale = action, self._t[0] + 1, self._emulators[0]
        score = ale.act(action)
        ram = self._remember(0, ale)
        if self._task.whole_game:
            return float(score), ale.game_over(with_truncation=False), False
        before, self._scenes[0] = self._scenes[0], read_scene(ram)
        over, success = self._outcome(ale, before, self._scenes[0])
        return float(success), over, success

    def cell(self, row: int) -> Cell:
        return cell_of(*self._memories[row])

    def render(self, row: int) -> np.ndarray:
        return self._emulators[row].getScreenRGB() if self._t[row] else self._start_picture.copy()

    def practice(self) -> list[BatchEnv]:
        """Return every task's room, with no goal in it."""
        starts = {tuple(task.start.items()): task for task in TASKS.values()}
        return [MontezumaBatch(GameTask(t.room, t.ram, None, None), 0.0) for t in starts.values()]

    def close(self) -> None:
        emulator.release(self._emulators)

    def _idle(self, row: int) -> None:
        """Begin an episode with a random number of no-ops, so that hazards start in any phase."""
        ale = self._emulators[row]
        for _ in range(stream(int(self._seeds[row]), Stream.STICKY, 1).integers(self._noops + 1)):
            ale.act(0)
            self._scenes[row] = read_scene(self._remember(row, ale))
            if self._pixels:
                self._next_frames([row])

    def _remember(self, row: int, ale: ALEInterface) -> bytes:
        (_, before, doors), ram = self._memories[row], ale.getRAM().tobytes()
        if ram[emulator.CARRIED] != before[emulator.CARRIED]:
            doors |= door_opened(before, ram)
        self._memories[row] = before, ram, doors
        return ram

    def _from_memory(self, rows: list[int]) -> np.ndarray:
        if self._observation == "codes":
            return np.array(
                [codes(*self._memories[row][:2], self._scenes[row]) for row in rows], np.int32
            )
        return features([self._scenes[row] for row in rows])

    def _outcome(self, ale: ALEInterface, before: Scene, scene: Scene) -> tuple[bool, bool]:
        """Return whether the episode has ended, and whether in success."""
        if self._task.whole_game:
            return ale.game_over(with_truncation=False), False
        success = self._achieved(scene)
        has_left = self._confined and scene.room != before.room
        return success or scene.lives < before.lives or has_left, success

    def _achieved(self, scene: Scene) -> bool:
        task = self._task
        if scene.room != task.room or (task.needs_item and scene.item_x is not None):
            return False
        return task.goal is None or (
            abs(scene.x - task.goal[0]) <= GOAL_RADIUS
            and abs(scene.y - task.goal[1]) <= GOAL_RADIUS
        )

    def _details(self, scenes: list[Scene], scores: list[int]) -> dict[str, np.ndarray]:
        room, x, y = np.array([scene[:3] for scene in scenes]).T
        details = {"room": room, "x": x, "y": y, "score": np.array(scores, np.float64)}
        if self._task.goal is not None:
            details["nearness"] = -np.hypot(x - self._task.goal[0], y - self._task.goal[1])
        elif self._start_scene.item_x is not None:
            details["nearness"] = -np.abs(x - self._start_scene.item_x).astype(np.float64)
        return details

    def _next_frames(self, rows: list[int]) -> np.ndarray:
        stacks = np.zeros((len(rows), *self._start_frames.shape), np.uint8)
        for row, stack in zip(rows, stacks, strict=True):
            stack[:-1] = self._frames[row][1:]
            draw_frame(self._emulators[row], stack[-1])
            # A copy, because the caller may write to what it is given.
            self._frames[row] = stack.copy()
        return stacks


class MontezumaEnv(SingleEnv):
    """`rlsys/Montezuma-v0`.

    Args:
        task: 1 to 15, "key", "game", or a table that defines a task.
        sticky: The probability that a step repeats the previous action instead of the given one.
        observation: "ram" for tiles read from memory, "codes" for a table that can tell every
            part of the game from every other, "pixels" for four 84×84 frames, or "frame" for one.
        noops: An episode begins with up to this many steps of doing nothing, which do not count.
        confined: Whether leaving a task's room ends the episode.
    """

    event_examples, deed_examples = MontezumaBatch.event_examples, MontezumaBatch.deed_examples

    def __init__(
        self,
        task: Any = 1,
        sticky: float = 0.25,
        observation: str = "ram",
        render_mode: str | None = None,
        noops: int = 0,
        confined: bool = True,
    ) -> None:
        super().__init__(MontezumaBatch(task, sticky, observation, noops, confined), render_mode)
