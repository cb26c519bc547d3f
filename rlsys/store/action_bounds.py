"""Whether logged continuous actions are in the units of a job's environment."""

import numpy as np
from gymnasium import Space

from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions

#: From this size on, a bound means that there is none.
_NO_BOUND = 1e30
# Logs may pass a bound by this share of their own spread, as noise and rounding do.
_OVERSHOOT = 0.1
# Logs that span less than this share of the range may be in other units.
_SLIVER = 0.05


def bounds_of(space: Space) -> list[list[float]]:
    """Return the lower and the upper bound of each value of an action, as JSON can hold them."""
    actions = Actions(space)
    return np.clip([actions.low, actions.high], -_NO_BOUND, _NO_BOUND).tolist()


class BoundsCheck:
    """Compares the bounds that logs declare or, where they declare none, the range they cover."""

    def __init__(self, name: str, space: Space, declared: list[list[float]] | None) -> None:
        self._name, self._bounds = name, np.array(bounds_of(space))
        theirs = np.array(declared) if declared else np.full_like(self._bounds, _NO_BOUND)
        stated = (np.abs(theirs) < _NO_BOUND).any(axis=0)
        # Bounds that were 32-bit floats on one side only are the same bounds.
        differs = stated & ~np.isclose(theirs, self._bounds, rtol=1e-6, atol=0).all(axis=0)
        if differs.any():
            raise InputError(
                f"The action bounds don't match: {self._both('declares', theirs, differs)}. Use a "
                "job with the environment and wrappers of the logs, or rescale the logged actions."
            )
        self._open = ~stated & ~Actions(space).chosen
        self._covered = np.array([[np.inf], [-np.inf]]).repeat(len(stated), axis=1)

    def add(self, values: np.ndarray) -> None:
        least, most = self._covered
        np.minimum(least, values.min(axis=0), out=least)
        np.maximum(most, values.max(axis=0), out=most)

    def finish(self) -> str | None:
        """Refuse actions well outside the bounds. Return a doubt that the logs cannot settle."""
        (low, high), (least, most) = self._bounds, self._covered
        bounded = (np.abs(self._bounds) < _NO_BOUND).all(axis=0)
        spread, span = most - least, high - low
        scale = np.where(bounded, np.clip(spread, _SLIVER * span, span), spread)
        outside = self._open & (np.maximum(low - least, most - high) > _OVERSHOOT * scale)
        if outside.any():
            raise InputError(
                f"The action bounds don't match: {self._both('has', self._covered, outside)}. "
                "Convert the logged actions to the environment's units or, if the environment "
                "clipped them, clip them to its bounds."
            )
        if not (judged := self._open & bounded & (span > 0)).any():
            return None
        # Many libraries log actions as their policies give them, scaled to [-1, 1].
        wider = judged & (np.abs(self._bounds) > 1).any(axis=0)
        unit = wider.any() and (np.abs(self._covered[:, judged]) <= 1).all()
        if not unit and (spread >= _SLIVER * span)[judged].any():
            return None
        return (
            f"{self._both('has', self._covered, wider if unit else judged)}. The logs declare no "
            "bounds, so their actions are taken to be in the environment's units. If they are "
            "normalised or in other units, the policy is wrong: convert them and start again."
        )

    def _both(self, verb: str, theirs: np.ndarray, which: np.ndarray) -> str:
        at = int(which.argmax())
        pairs = np.array([theirs[:, at], self._bounds[:, at]])
        pairs = np.where(np.abs(pairs) < _NO_BOUND, pairs, np.copysign(np.inf, pairs))
        logged, own = (f"[{low:.7g}, {high:.7g}]" for low, high in pairs)
        where = f" for value {at} of the action" * (len(which) > 1)
        return (
            f"{self._name} {verb} actions in {logged}{where}, and the job's environment takes {own}"
        )
