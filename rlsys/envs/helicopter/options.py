"""The helicopter's options. World axes are north, east, down; body axes forward, right, down."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError

from rlsys.core.errors import InputError, suggest
from rlsys.job.section import Section

SUBSTEP_S = 0.01
SUBSTEPS = 10
STEP_S = SUBSTEP_S * SUBSTEPS
GRAVITY = 9.81
GUST_MEMORY = 0.8
_GUST_STD = np.array([0.1941, 0.2975, 0.6058, 0.1508, 0.2492, 0.0734])


class Dynamics(Section):
    """Each body axis accelerates by −drag × speed + gain × action + constant + gust."""

    drag_u: float = Field(default=0.18, ge=0)
    drag_v: float = Field(default=0.43, ge=0)
    drag_w: float = Field(default=0.49, ge=0)
    drag_p: float = Field(default=12.78, ge=0)
    drag_q: float = Field(default=10.12, ge=0)
    drag_r: float = Field(default=8.16, ge=0)
    gain_aileron: float = 33.04
    gain_elevator: float = -33.32
    gain_rudder: float = 70.54
    gain_collective: float = -42.15
    tail_push: float = -0.54
    gust: float = Field(default=2.0, ge=0)

    @property
    def drags(self) -> np.ndarray:
        return np.array([getattr(self, f"drag_{axis}") for axis in "uvwpqr"])

    @property
    def gains(self) -> np.ndarray:
        """Of the axes w, p, q and r, which the actions 3, 0, 1 and 2 drive."""
        return np.array(
            [self.gain_collective, self.gain_aileron, self.gain_elevator, self.gain_rudder]
        )

    @property
    def gust_draw_std(self) -> np.ndarray:
        return (1 - GUST_MEMORY) * self.gust * _GUST_STD


class RewardWeights(Section):
    """The cost of a step is the weighted sum of these terms' squares."""

    velocity: float = 1.0
    position: float = 1.0
    rate: float = 1.0
    attitude: float = 1.0
    action: float = 0.0


class HelicopterOptions(Section):
    task: Literal["hover", "circle", "eight", "inverted"] = "hover"
    horizon: int = Field(default=6000, ge=1)
    wind: float = Field(default=0.0, ge=0, le=5)
    delay: int = Field(default=0, ge=0, le=100)
    dynamics: Dynamics = Dynamics()
    reward: RewardWeights = RewardWeights()
    sensor_noise: float = Field(default=0.0, ge=0)
    hide_velocities: bool = False

    @classmethod
    def parse(cls, options: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(options)
        except ValidationError as failure:
            error = failure.errors()[0]
        *parents, last = map(str, error["loc"])
        name = ".".join([*parents, last])
        if error["type"] != "extra_forbidden":
            raise InputError(
                f"The helicopter's {name} cannot be {error['input']!r}. {error['msg']}."
            )
        section: Any = cls.model_fields[parents[0]].annotation if parents else cls
        raise InputError(
            f"The helicopter has no option {name!r}. {suggest(last, section.model_fields)}"
        )

    @property
    def gravity(self) -> float:
        """Along the target attitude's down axis. Inverted flight is simulated in a world that is
        rolled over with the target, where all is as in a hover but that gravity points up.
        """
        return -GRAVITY if self.task == "inverted" else GRAVITY
