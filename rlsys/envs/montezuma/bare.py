"""The emulator with nothing around it: the speed that training is measured against."""

from collections.abc import Callable
from functools import cache

import numpy as np

from rlsys.envs.montezuma import emulator
from rlsys.envs.montezuma.observations import FRAME_STACK, draw_frame
from rlsys.envs.montezuma.tasks import TASKS

_STEPS_PER_CALL = 64
_BENCHMARK_TASK = 6
_own_emulator = cache(emulator.acquire)


def bare_stepper(observation: str = "ram") -> Callable[[], int]:
    """Return a function that plays a short random episode and returns its number of steps.

    It plays in the room of `bench-montezuma`, because rooms differ in their cost to emulate.
    """
    ale = _own_emulator()
    emulator.set_up(ale, TASKS[_BENCHMARK_TASK].start)
    start = ale.cloneState()
    generator = np.random.default_rng(0)
    frame = np.zeros(FRAME_STACK[1:], np.uint8)
    pixels = observation == "pixels"

    def play() -> int:
        ale.restoreState(start)
        for action in generator.integers(len(emulator.ACTION_NAMES), size=_STEPS_PER_CALL).tolist():
            ale.act(action)
            if pixels:
                draw_frame(ale, frame)
        return _STEPS_PER_CALL

    return play
