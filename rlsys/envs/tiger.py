"""The Tiger problem (Kaelbling, Littman and Cassandra, 1998), the smallest telling POMDP."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.core.scenarios import Noise, Stream, stream
from rlsys.envs.batch import BatchEnv, SingleEnv, Step

LISTEN = 2
#: By action, and by the side on which the tiger is.
REWARDS = np.array([[-100.0, 10.0], [10.0, -100.0], [-1.0, -1.0]])
_NOTHING_HEARD = 2


class Tigers(BatchEnv):
    """Listen, or open a door. Opening one hides the tiger anew, and the game goes on."""

    action_names = ("open left", "open right", "listen")
    measure = "treasure"
    fps = 2.0

    def __init__(self, accuracy: float, horizon: int) -> None:
        self.observation_space = spaces.Discrete(3)
        self.action_space = spaces.Discrete(3)
        self.horizon = horizon
        self._accuracy = accuracy

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        self._sides, self._heard = np.zeros((2, count), int)
        self._hiding, self._hearing = (Noise(count, 1, horizon, normal=False) for _ in range(2))

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        self._sides[rows] = [stream(seed, Stream.START).integers(2) for seed in seeds]
        self._hiding.restart(rows, (stream(seed, Stream.DYNAMICS) for seed in seeds))
        self._hearing.restart(rows, (stream(seed, Stream.SENSORS) for seed in seeds))
        self._heard[rows] = _NOTHING_HEARD
        return np.eye(3)[self._heard[rows]]

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        sides, listening = self._sides[live], actions == LISTEN
        rewards = REWARDS[actions, sides]
        rightly = self._hearing.draw(live)[:, 0] < self._accuracy
        self._heard[live] = np.where(listening, np.where(rightly, sides, 1 - sides), _NOTHING_HEARD)
        self._sides[live] = np.where(listening, sides, self._hiding.draw(live)[:, 0] < 0.5)
        info = {"treasure": np.where(listening, 0, rewards)}
        return Step(np.eye(3)[self._heard[live]], rewards, np.zeros(len(live), bool), info)

    def render(self, row: int) -> np.ndarray:
        """Two doors. The tiger's is orange, and a white bar shows where it was heard."""
        picture = np.full((120, 160, 3), 40, np.uint8)
        for side, columns in enumerate((slice(15, 70), slice(90, 145))):
            picture[30:110, columns] = (240, 140, 30) if side == self._sides[row] else (110, 80, 50)
            picture[10:20, columns] = 255 if side == self._heard[row] else 40
        return picture

    def belief_model(self) -> dict[str, np.ndarray]:
        right, wrong = self._accuracy, 1 - self._accuracy
        anew, silent = np.full((2, 2), 0.5), [[0, 0, 1]] * 2
        return {
            "start": np.full(2, 0.5),
            "transition": np.array([anew, anew, np.eye(2)]),
            "emission": np.array([silent, silent, [[right, wrong, 0], [wrong, right, 0]]]),
        }


class TigerEnv(SingleEnv):
    def __init__(
        self, accuracy: float = 0.85, horizon: int = 100, render_mode: str | None = None
    ) -> None:
        if not 0 < accuracy < 1 or not isinstance(horizon, int) or horizon < 1:
            raise InputError("Give the Tiger an accuracy between 0 and 1, and a whole horizon.")
        super().__init__(Tigers(accuracy, horizon), render_mode)
