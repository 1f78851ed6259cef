"""The infinitesimal jackknife of one state's probability, and of the area under it, at every step in one pass.

Let C be the probability less its last value, which keeps the terms small where few are at risk. A unit's influence on
it is p - C a + e D: p and a are what the unit's entries and exits have left, e is its weight at risk, and D is the same
for all. Its influence on the area is c plus the integral of that. (c, p, a, e) changes only at the unit's own entries
and exits, so the sums over units of their products are kept up to date, and each variance is a quadratic form in them.
See "Aalen-Johansen" in docs/methods/nonparametric.md.
"""

import numpy as np

from libc.string cimport memset


cdef inline void move(double* state, double* sums, double c, double p, double a, double e) noexcept nogil:
    """Add (c, p, a, e) to a unit's `state`, and update the lower triangle of the `sums` of products over units."""
    cdef double[4] change = [c, p, a, e]
    cdef Py_ssize_t i, j
    for i in range(4):
        for j in range(i + 1):
            sums[4 * i + j] += change[i] * (state[j] + change[j]) + state[i] * change[j]
    for i in range(4):
        state[i] += change[i]


cdef inline double bilinear(const double* sums, const double* u, const double* v) noexcept nogil:
    """u' sums v, for a symmetric 4 x 4 matrix of which only the lower triangle is kept."""
    cdef double total = 0
    cdef Py_ssize_t i, j
    for i in range(4):
        total += sums[5 * i] * u[i] * v[i]
        for j in range(i):
            total += sums[4 * i + j] * (u[i] * v[j] + u[j] * v[i])
    return total


cdef class StateJackknife:
    """Rows in order of their `last` step. `entering` lists them in order of their `first`. Units are codes from 0."""

    cdef const Py_ssize_t[::1] first, last, entering, unit, starts
    cdef const double[::1] weights, times, at_risk, events, before
    cdef Py_ssize_t n_units

    def __init__(self, first, last, entering, unit, weights, table, before):
        self.first = first
        self.last = last
        self.entering = entering
        self.unit = unit
        self.weights = weights
        self.times = table.times
        self.starts = table.starts
        self.at_risk = table.n_risk
        self.events = table.n_event
        self.before = before
        self.n_units = unit.max() + 1

    def errors(self, const double[::1] curve, const double[::1] arrivals, const signed char[::1] sign):
        """The variance of a state's `curve`, that of its area, and their covariance, as 3 x steps.

        `arrivals` is the net weight that moves into the state at each step. `sign` is 0 for a censored row, and
        for an event 2, plus 1 if it enters the state or less 1 if it leaves it.
        """
        cdef double[:, ::1] out = np.empty((3, curve.shape[0])), state = np.zeros((self.n_units, 4))
        cdef double[16] sums
        cdef double[4] now, area  # the coefficients of (c, p, a, e) in the influence on the curve, and on its area
        cdef double compensator_p, compensator_a, level, direct, inverse, w, p, a
        cdef Py_ssize_t g, k, i, j, begun, entered = 0, left = 0, n = self.last.shape[0]
        with nogil:
            for g in range(self.starts.shape[0] - 1):
                memset(sums, 0, sizeof(sums))
                now[:] = [0, 1, 0, 0]
                area[:] = [1, 0, 0, 0]
                compensator_p = 0
                compensator_a = 0
                begun = left
                for k in range(self.starts[g], self.starts[g + 1]):
                    if k > self.starts[g]:
                        for j in range(1, 4):
                            area[j] += now[j] * (self.times[k] - self.times[k - 1])
                    while entered < n and self.first[self.entering[entered]] == k:
                        i = self.entering[entered]
                        w = self.weights[i]
                        p = -w * compensator_p
                        a = -w * compensator_a
                        move(&state[self.unit[i], 0], sums, -p * area[1] - a * area[2] - w * area[3], p, a, w)
                        entered += 1
                    level = curve[k] - curve[self.starts[g + 1] - 1]
                    direct = self.before[k] / self.at_risk[k]
                    inverse = 1 / (self.at_risk[k] - self.events[k]) if self.at_risk[k] > self.events[k] else 0
                    compensator_p -= (direct * arrivals[k] + level * inverse * self.events[k]) / self.at_risk[k]
                    compensator_a -= inverse * self.events[k] / self.at_risk[k]
                    while left < n and self.last[left] == k:
                        w = self.weights[left]
                        p = compensator_p
                        a = compensator_a
                        if sign[left]:
                            p = p + (sign[left] - 2) * direct + level * inverse
                            a = a + inverse
                        p = w * p
                        a = w * a
                        move(&state[self.unit[left], 0], sums, w * area[3] - p * area[1] - a * area[2], p, a, -w)
                        left += 1
                    now[2] = -level
                    now[3] = compensator_p - level * compensator_a
                    out[0, k] = max(bilinear(sums, now, now), 0)
                    out[1, k] = max(bilinear(sums, area, area), 0)
                    out[2, k] = bilinear(sums, now, area)
                for i in range(begun, left):
                    memset(&state[self.unit[i], 0], 0, 4 * sizeof(double))
        return np.asarray(out)
