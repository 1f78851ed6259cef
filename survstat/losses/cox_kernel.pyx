"""Cox's value and gradient in one call, for scores of an ordinary span.

See "The partial likelihood" in docs/methods/cox.md.
"""

import numpy as np

from libc.math cimport NAN, isfinite

from survstat.losses.risk_sets cimport RiskSums
from survstat.losses.kernel cimport ScoreKernel
from survstat._util.simd cimport larger, smaller, vectorised

cdef enum:
    LANES = 16  # separate partial results, which vectorise without reordering
    NARROW = 200  # scores that span less than this share one scale


cdef struct Overview:
    double least, greatest, total


cdef vectorised summarise(const double* scores, const double* by, Py_ssize_t n, Overview* out) noexcept nogil:
    """Write the least score, the greatest, and the sum of scores * by."""
    cdef double[LANES] low, high, total
    cdef Py_ssize_t i = 0, k
    for k in range(LANES):
        low[k] = scores[0]
        high[k] = scores[0]
        total[k] = 0
    while i < n:
        for k in range(min(n - i, LANES)):
            low[k] = smaller(low[k], scores[i + k])
            high[k] = larger(high[k], scores[i + k])
            total[k] += scores[i + k] * by[i + k]
        i += LANES
    out[0] = Overview(low[0], high[0], total[0])
    for k in range(1, LANES):
        out.least = smaller(out.least, low[k])
        out.greatest = larger(out.greatest, high[k])
        out.total += total[k]
    return 0


cdef class OneScale(ScoreKernel):
    """The partial likelihood of scores that are close enough to share one scale. Threads may share it."""

    cdef RiskSums sums
    cdef const double[::1] weights, observed, events
    cdef double total

    def __init__(self, RiskSums sums not None, weights, observed, events):
        if not len(weights) == len(observed) == sums.n_rows or len(events) != sums.n_slots:
            raise ValueError("the arrays do not match the risk sets")
        self.sums = sums
        self.weights = weights
        self.observed = observed
        self.events = events
        self.total = events.sum()
        self.n_rows = sums.n_rows
        self.room = sums.n_rows + 2 * sums.n_slots + sums.room

    cdef double fill(
        self, const double* scores, double* gradient, double* expected, double* risk, double* inverse, double* top,
        double* work,
    ) noexcept nogil:
        cdef Overview seen
        cdef Py_ssize_t i
        summarise(scores, &self.observed[0], self.n_rows, &seen)
        if not (seen.greatest - seen.least < NARROW and isfinite(seen.total)):
            return NAN
        top[0] = seen.greatest
        cdef double value = self.sums._denominators(
            scores, top[0], &self.weights[0], &self.events[0], 0, risk, inverse, expected, work
        )
        for i in range(self.n_rows):
            gradient[i] = expected[i] * self.weights[i] - self.observed[i]
        return value + top[0] * self.total - seen.total

    cdef double evaluate(self, const double* scores, double* gradient, double* work) noexcept nogil:
        cdef double top
        cdef double* inverse = work + self.n_rows
        return self.fill(scores, gradient, gradient, work, inverse, &top, inverse + self.sums.n_slots)

    def __call__(self, const double[::1] scores):
        """The value (NaN if the scores are too far apart), gradient, expected events, and the fields of a `Layer`."""
        cdef Py_ssize_t n = self.n_rows
        if scores.shape[0] != n:
            raise ValueError("there must be one score a row")
        results = np.empty(n), np.empty(n), np.empty(n), np.empty(self.sums.n_slots)
        cdef double[::1] gradient = results[0]
        cdef double[::1] expected = results[1]
        cdef double[::1] risk = results[2]
        cdef double[::1] inverse = results[3]
        cdef double[::1] work = np.empty(self.sums.room + self.sums.n_slots)
        cdef double value, top = 0
        with nogil:
            value = self.fill(&scores[0], &gradient[0], &expected[0], &risk[0], &inverse[0], &top, &work[0])
        return value, *results, top
