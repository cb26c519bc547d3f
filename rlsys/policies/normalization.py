"""Observation normalisation: running statistics of a policy's inputs, and scaling by them."""

import numpy as np

from rlsys.core.robust import NEGLIGIBLE, robust_moments, sample_of
from rlsys.core.statistics import deviation, no_moments

#: Beyond this many standard deviations, an input grows with the logarithm of its excess.
LIMIT = 10.0
#: A larger excess counts as this one, so that no input is over 31.
MOST_EXCESS = 1e9
# Values that are declared within [0, 1] are standardised once this share of a batch is far outside.
_OUTSIDE_SHARE = 0.1


class Normalizer:
    """Standardises in float64 by statistics that ignore outliers, and compresses the tails.

    Args:
        bounded: For each input, whether it is declared to lie within [0, 1].
    """

    #: Whether an input goes on growing beyond `limit`.
    tails = True

    def __init__(self, bounded: np.ndarray) -> None:
        self._bounded = bounded
        self.load(no_moments(len(bounded)))

    def moments(self, rows: np.ndarray) -> np.ndarray:
        """Return what [N, width] inputs add to the running statistics."""
        if not self._bounded.any() or not len(rows):
            return robust_moments(rows)
        sample, moments = sample_of(rows), no_moments(rows.shape[1])
        outside = np.count_nonzero((sample < -1) | (sample > 2), axis=0) / len(sample)
        scaled = ~self._bounded | (outside > _OUTSIDE_SHARE)
        moments[0], moments[:, scaled] = NEGLIGIBLE**2, robust_moments(rows[:, scaled])
        return moments

    def load(self, moments: np.ndarray) -> None:
        spread = deviation(moments)
        self.shift, self.gain = moments[1].copy(), 1 / np.where(spread > 1e-12, spread, 1)
        self.limit = np.full(len(spread), LIMIT)
        self._scales = bool(self.shift.any() or (self.gain != 1).any())

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return [N, width] float32 inputs."""
        if self._scales:
            rows = rows - self.shift
            rows *= self.gain
        if rows.size and not -LIMIT <= rows.min() <= rows.max() <= LIMIT:
            beyond = np.flatnonzero(np.abs(rows) > LIMIT)
            with np.errstate(over="ignore"):  # What overflows is beyond the limit.
                inputs = rows.astype(np.float32)
            far = rows.flat[beyond].astype(float)
            excess = np.minimum(np.abs(far) - LIMIT, MOST_EXCESS)
            inputs.flat[beyond] = np.copysign(LIMIT + np.log1p(excess), far)
            return inputs
        return rows.astype(np.float32, copy=False)


class ClippingNormalizer(Normalizer):
    """That of policies stored in format 1 or 2: float32 arithmetic, and tails that are cut off."""

    tails = False

    def load(self, moments: np.ndarray) -> None:
        spread = deviation(moments)
        varies = ~self._bounded & (spread > 1e-7)
        self.shift = np.where(self._bounded, 0, moments[1]).astype(np.float32)
        self.gain = (1 / np.where(varies, spread, 1)).astype(np.float32)
        self.limit = np.where(varies, LIMIT, np.inf).astype(np.float32)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return ((rows.astype(np.float32) - self.shift) * self.gain).clip(-self.limit, self.limit)
