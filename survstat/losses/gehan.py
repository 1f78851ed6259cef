"""Gehan's rank loss, as a function of raw scores on the scale of log time."""

import numpy as np

from survstat._util.ordering import order_of
from survstat.losses.gehan_kernel import contrasts, pair_sums

_TIED = 1e-7  # residuals this close share their rank


class GehanLoss:
    """The weighted mean, over pairs of rows i and j, of event_i * max(e_j - e_i, 0), where e = log_time - scores.

    With a `width`, each pair's corner is rounded into a parabola over |e_j - e_i| < width.
    """

    def __init__(self, log_time: np.ndarray, event: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.log_time = log_time
        self.event = event
        self.shares = np.full(len(event), 1 / len(event)) if weights is None else weights / weights.sum()

    def at(self, scores: np.ndarray) -> "Ranking":
        order, residuals = order_of(self.log_time - scores)
        shares = self.shares.take(order)
        return Ranking(order, residuals, shares, shares * self.event.take(order))


class Ranking:
    """The loss at one set of scores. Arguments and results are in the rows' own order."""

    def __init__(self, order: np.ndarray, residuals: np.ndarray, shares: np.ndarray, events: np.ndarray) -> None:
        self._order = order
        self._sorted = (residuals, shares, events)

    def _unsorted(self, values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        result[self._order] = values
        return result

    def evaluate(self, width: float = 0.0) -> tuple[float, np.ndarray]:
        """The loss and its gradient by score. At a corner, that is the mean of the slopes on either side."""
        value, gradient, _ = pair_sums(*self._sorted, width)
        return value, self._unsorted(-gradient)

    def width_derivative(self, width: float) -> np.ndarray:
        """The derivative of the gradient by log(width)."""
        return self._unsorted(-pair_sums(*self._sorted, width)[2])

    def curvature(self, v: np.ndarray, width: float) -> np.ndarray:
        """The Hessian along the columns of `v` (rows x directions)."""
        v = v.take(self._order, axis=0)
        half = v.T @ contrasts(*self._sorted, v, -width, width, 1, 1)
        return (half + half.T) / (4 * width)

    def influence(self, v: np.ndarray) -> np.ndarray:
        """For each row, the part of v' gradient that comes from its pairs, ties counting half."""
        v = v.take(self._order, axis=0)
        total = contrasts(*self._sorted, v, _TIED, np.inf, 1, 0)
        total += contrasts(*self._sorted, v, -np.inf, -_TIED, 0, -1)
        total += contrasts(*self._sorted, v, -_TIED, _TIED, 0.5, -0.5)
        return self._unsorted(total)
