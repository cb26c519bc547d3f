"""A small grid world, and an example of an environment that opts in to language rewards."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlsys.core.errors import InputError

_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_SIZE = 10
_PARCEL = (_SIZE - 1, 0)
_DOOR = (_SIZE - 1, _SIZE - 1)
_HORIZON = 50
_CELL_PIXELS = 16


class CourierEnv(gymnasium.Env):
    """Start at the top left, fetch the parcel from the top right, and deliver it below.

    The only reward is 1 for the delivery, which a random policy almost never makes.

    Args:
        slip: The probability that an action does nothing.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012
    action_names = ("LEFT", "RIGHT", "UP", "DOWN", "USE")
    event_names = (
        "move left",
        "move right",
        "move up",
        "move down",
        "take the parcel",
        "deliver the parcel",
    )
    instruction = "go right, pick up the parcel, then go down and hand over the parcel"

    def __init__(self, slip: float = 0.1, render_mode: str | None = None) -> None:
        if isinstance(slip, bool) or not isinstance(slip, int | float) or not 0 <= slip < 1:
            raise InputError(f"slip is {slip!r}. Give a probability from 0 up to but not 1.")
        self._slip = slip
        self.render_mode = render_mode
        self.action_space = spaces.Discrete(len(self.action_names))
        # The column and the row, one-hot, in one block without the parcel and another with it.
        self.observation_space = spaces.Box(0, 1, (4 * _SIZE,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._carrying, self._steps = (0, 0), False, 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        happened = None if self.np_random.random() < self._slip else self._act(int(action))
        delivered = happened == "deliver the parcel"
        info = {
            "events": np.array([name == happened for name in self.event_names], np.float32),
            "is_success": delivered,
        }
        truncated = not delivered and self._steps >= _HORIZON
        return self._observation(), float(delivered), delivered, truncated, info

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        grid = np.full((_SIZE, _SIZE, 3), 235, np.uint8)
        grid[_DOOR[::-1]] = (60, 150, 90)
        if not self._carrying:
            grid[_PARCEL[::-1]] = (200, 140, 50)
        grid[self._position[::-1]] = (200, 140, 50) if self._carrying else (50, 90, 190)
        return grid.repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)

    def _act(self, action: int) -> str | None:
        """Carry out the action, and return the event that it caused."""
        if action < len(_MOVES):
            x, y = (at + by for at, by in zip(self._position, _MOVES[action], strict=True))
            if 0 <= x < _SIZE and 0 <= y < _SIZE:
                self._position = (x, y)
                return self.event_names[action]
        elif self._position == _PARCEL and not self._carrying:
            self._carrying = True
            return "take the parcel"
        elif self._position == _DOOR and self._carrying:
            return "deliver the parcel"
        return None

    def _observation(self) -> np.ndarray:
        observation = np.zeros((2, 2, _SIZE), np.float32)
        observation[int(self._carrying), (0, 1), self._position] = 1
        return observation.ravel()
