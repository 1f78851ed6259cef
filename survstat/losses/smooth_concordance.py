"""Mayr and Schmid's smoothed concordance, as a function of raw scores that are higher for an earlier event."""

import numpy as np

from survstat.losses.smooth_pairs import sigmoid_sums


class SmoothConcordanceLoss:
    """The weighted mean, over events i and rows j that outlive them, of sigmoid(score_j - score_i), times `total`.

    A pair's weight is earlier[i] * later[j]. A row censored at the time of an event outlives it. `total` is the sum
    of `later`, so that this loss grows with the rows as a likelihood does.
    """

    def __init__(self, time: np.ndarray, event: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> None:
        ranks = 2 * np.unique(time, return_inverse=True)[1] + ~event
        order = ranks.argsort(kind="stable")
        self._order = order
        ranks = ranks[order]
        earlier = (earlier * event)[order]
        later = later[order]
        self._before = ranks.searchsorted(ranks, "left")
        self._after = (len(ranks) - ranks.searchsorted(ranks, "right"))[::-1].copy()
        pairs = np.append(0, earlier.cumsum())[self._before] @ later
        self._earlier = earlier * (later.sum() / (pairs or 1))
        self._later = later

    def value(self, scores: np.ndarray) -> float:
        return float(self._later @ sigmoid_sums(scores[self._order], self._earlier, self._before)[0])

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The value, the gradient, and each row's sum of its pairs' slopes, which bounds its curvature."""
        ordered = scores[self._order]
        values, as_later = sigmoid_sums(ordered, self._earlier, self._before)
        as_earlier = sigmoid_sums(ordered[::-1].copy(), self._later[::-1].copy(), self._after)[1][::-1] * self._earlier
        as_later *= self._later
        gradient, curvature = np.empty((2, len(scores)))
        gradient[self._order] = as_later - as_earlier
        curvature[self._order] = as_later + as_earlier
        return float(self._later @ values), gradient, curvature
