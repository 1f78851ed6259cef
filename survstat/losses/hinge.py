"""The losses of support vector machines, as functions of scores that are higher for a later event."""

from typing import NamedTuple

import numpy as np

from survstat._util.ordering import order_of
from survstat._util.threads import ThreadPool
from survstat.data.surv import Surv
from survstat.losses.concordance import timeline
from survstat.losses.hinge_kernel import margin_violations, smoothed_hinge
from survstat.losses.pairs import Boundary, Mark

_WORTH_THREADS = 10_000  # rows, from which a second thread repays its start
_FARTHEST = 30  # deviations from a corner, beyond which a normal density is as good as 0


class HingeDerivatives(NamedTuple):
    """A loss at some scores. `curvature` is the diagonal of its Hessian."""

    value: float
    gradient: np.ndarray
    curvature: np.ndarray


class PairHinge:
    """Half the sum of (1 - f[later] + f[earlier])+ squared, over the pairs that concordance compares.

    A pair's weight is the product of its rows' weights.

    Attributes
    ----------
    pairs : float
        The weight of all the pairs.
    """

    def __init__(self, y: Surv, weights: np.ndarray, strata: np.ndarray | None, thread_pool: ThreadPool) -> None:
        line = timeline(y, strata)
        moment = np.cumsum(line.boundaries != Boundary.TIED) - 1
        ends = (line.kinds == Mark.EXACT) | (line.kinds == Mark.BOUND)
        has_event = np.bincount(moment, ends) > 0
        through = has_event.cumsum()[moment]  # the times with events, up to and with each mark's own
        before = through - has_event[moment]
        opening = np.maximum.accumulate(np.where(line.boundaries == Boundary.NEW_STRATUM, before, 0))

        own = np.full(len(y), -1)
        first = np.zeros(len(y), np.intp)
        stop = np.zeros(len(y), np.intp)
        own[line.rows[ends]] = before[ends]
        first[line.rows] = opening
        for span, kind, ranks in (
            (first, Mark.ENTRY, through),
            (stop, Mark.CENSORED, through),
            (stop, Mark.EXACT, before),
        ):
            marks = line.kinds == kind
            span[line.rows[marks]] = ranks[marks]
        self._spans = np.column_stack([own, np.minimum(first, stop), stop]).astype(np.int32)
        self._weights = weights
        self._n_times = max(int(through[-1]), 1)
        self._thread_pool = thread_pool if len(y) >= _WORTH_THREADS else ThreadPool(1)
        passed = np.append(0, np.bincount(own[own >= 0], weights[own >= 0], self._n_times).cumsum())
        self.pairs = float(weights @ (passed[stop] - passed[self._spans[:, 1]]))

    def __call__(self, scores: np.ndarray) -> HingeDerivatives:
        order, f = order_of(scores)
        f -= f[len(f) // 2]
        weights = self._weights[order]
        spans = self._spans.take(order, axis=0)
        later, earlier = self._thread_pool.map(lambda i: margin_violations(f, weights, spans, self._n_times, i == 0), 2)
        slope = earlier[:, 0] - later[:, 0]
        gradient, curvature = np.empty((2, len(f)))
        gradient[order] = slope
        curvature[order] = np.maximum(later[:, 1] + earlier[:, 1], 0)
        # A violation squared is itself times 1 - f[later] + f[earlier], so these sums give the value too.
        return HingeDerivatives(float(later[:, 0].sum() + slope @ f) / 2, gradient, curvature)


class BoundHinge:
    """The sum of under * (lower - f)+ + over * (f - upper)+, where lower <= upper, and either may be infinite.

    Attributes
    ----------
    cost : ndarray
        Each row's larger slope. It is 0 in a row that has no say.
    """

    def __init__(self, lower: np.ndarray, upper: np.ndarray, under: np.ndarray, over: np.ndarray) -> None:
        under = np.where(np.isfinite(lower), under, 0.0)
        over = np.where(np.isfinite(upper), over, 0.0)
        self._rows = np.array([lower, upper, under, over])
        self._corners = np.nan_to_num(self._rows[:2], posinf=0, neginf=0)
        self.cost = np.maximum(under, over)
        self._penalty = np.where(self.cost > 0, self.cost, 1.0)

    def __call__(self, scores: np.ndarray) -> float:
        lower, upper = self._corners
        under, over = self._rows[2:]
        return float(under @ np.maximum(lower - scores, 0) + over @ np.maximum(scores - upper, 0))

    def smoothed_hinge(
        self, scores: np.ndarray, multipliers: np.ndarray, width: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Minus the gradient, and the curvature, with corners rounded over `width` about the last `multipliers`."""
        return smoothed_hinge(scores, self._rows, self._penalty / width, multipliers)

    def lower_bound(self, scores: np.ndarray, multipliers: np.ndarray) -> float:
        """The lower bound on the loss that `multipliers` give. It is the loss if they are minus a subgradient."""
        return float(multipliers @ (np.where(multipliers > 0, *self._corners) - scores))

    def mean_curvature(self, scores: np.ndarray, width: float) -> np.ndarray:
        """The curvature if each score were blurred by normal noise whose deviation is `width`."""
        closeness = np.exp(-0.5 * np.minimum(np.abs(self._corners - scores) / width, _FARTHEST) ** 2)
        return (self._rows[2:] * closeness).sum(axis=0) / (width * np.sqrt(2 * np.pi))
