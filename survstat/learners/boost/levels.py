"""Factors with many levels, among which trees would always find some that seem to differ.

See "Many levels" in docs/methods/boosting.md.
"""

import numpy as np

MANY_LEVELS = 16  # with fewer, chance gains a factor little more than it does a number
_STANDARD_ERRORS = 3.0  # by which levels must differ more than by chance
_OUTLYING = 8.0  # added to 2 log(levels), which is about the largest squared z-score that chance gives


class LevelGate:
    """Says whether trees may split on one factor: only until its levels are fitted as well as random effects would be.

    Parameters
    ----------
    codes : ndarray
        The level of each training row.
    gradient, curvature : ndarray
        Of those rows, before the first round.
    """

    def __init__(self, codes: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> None:
        self._codes = codes
        squares = gradient**2
        noise = self._by_level(squares)
        # On the scale of `noise`, whatever the loss
        information = self._by_level(curvature) * (squares.sum() / (curvature.sum() or 1))
        self._noise = noise
        self._weights = 1 / (information + (squares.mean() or 1))
        self._largest = (2 * np.log(len(noise)) + _OUTLYING) * np.maximum(noise, information)
        excess = self._excess(self._by_level(gradient))
        error = np.sqrt(2 * self._weights**2 @ np.maximum(noise**2 - self._by_level(squares**2), 0))
        self._least_excess = np.inf
        if excess > _STANDARD_ERRORS * error > 0:
            signal = excess / (self._weights @ information**2) * information**2
            reliability = np.divide(signal, signal + noise, out=np.zeros_like(signal), where=signal > 0)
            self._least_excess = -self._weights @ (reliability * noise)

    def _by_level(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._codes, values)

    def _excess(self, sums: np.ndarray) -> float:
        """How far the levels' summed gradients pass what chance gives."""
        return float(self._weights @ (sums**2 - self._noise))

    def is_open(self, gradient: np.ndarray) -> bool:
        sums = self._by_level(gradient)
        return self._excess(sums) > self._least_excess or bool((sums**2 > self._largest).any())
