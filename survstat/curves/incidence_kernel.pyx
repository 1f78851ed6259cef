"""Cumulative incidence, and the area under S, from proportional hazards for each cause.

Each step's fall in S = exp(-risk . H) is shared among the causes in proportion to their hazards. To spare rows x steps
work, a long stretch over which a row's S hardly falls is one move. Its fall is still exact; the shares come from the
first moments of H over the stretch, which are differences of running sums. Stretches depend on the row alone, and
not on the times asked for. docs/methods/curves.md, "Incidence from cause-specific hazards", has the formulas.
"""

import numpy as np

from libc.math cimport cbrt, expm1, sqrt

cdef double STRETCH = 0.02  # the most hazard in one move while S is 1
cdef double NOTHING_LEFT = 1e-17  # an S below this adds less than the rounding of the total
cdef double LONGEST_STRETCH = 0.5  # the most hazard in one move, however small S is
cdef enum:
    SHORTEST = 32  # steps in a stretch: fewer are taken one by one, which is exact


cdef class IncidenceIntegrals:
    """Point 0 is the start of a curve and point i its i-th step. `hazard` is points x causes, and `times` by point."""

    cdef const double[:, ::1] hazard
    cdef const double[::1] times
    cdef double[:, :, ::1] moments  # [i, k, j] is the integral of H_j against H_k, or for the last k against time
    cdef Py_ssize_t causes

    def __init__(self, hazard, times, starts):
        cdef Py_ssize_t g, i, j, k
        cdef Py_ssize_t causes = hazard.shape[1]
        cdef const Py_ssize_t[::1] first = starts
        cdef const double[:, ::1] h = hazard
        self.hazard = hazard
        self.times = times
        self.causes = causes
        self.moments = np.zeros((len(times), causes + 1, causes))
        with nogil:
            for g in range(first.shape[0] - 1):
                for i in range(first[g] + 1, first[g + 1]):
                    for j in range(causes):
                        for k in range(causes):
                            self.moments[i, k, j] = (
                                self.moments[i - 1, k, j] + (h[i, k] - h[i - 1, k]) * (h[i, j] + h[i - 1, j]) / 2
                            )
                        self.moments[i, causes, j] = (
                            self.moments[i - 1, causes, j] + (self.times[i] - self.times[i - 1]) * h[i - 1, j]
                        )

    cdef inline double rise(self, const double* risk, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """The rise in a row's cumulative hazard, of all causes, between two points."""
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.causes):
            total += risk[j] * (self.hazard[b, j] - self.hazard[a, j])
        return total

    cdef inline double first_moment(
        self, const double* risk, Py_ssize_t a, Py_ssize_t b, Py_ssize_t k, double mass
    ) noexcept nogil:
        """The integral against measure k, whose total is `mass`, of the hazard less its value half way."""
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.causes):
            total += risk[j] * (
                self.moments[b, k, j] - self.moments[a, k, j] - mass * (self.hazard[a, j] + self.hazard[b, j]) / 2
            )
        return total

    cdef inline double increment(
        self, const double* risk, Py_ssize_t a, Py_ssize_t b, Py_ssize_t k, double rise, double fall
    ) noexcept nogil:
        """What is added between two points, for S = 1 at the first."""
        cdef double mass
        if k == self.causes:
            mass = self.times[b] - self.times[a]
            if b <= a + 1 or rise == 0:
                return mass
            return mass * fall / rise - sqrt(1 - fall) * self.first_moment(risk, a, b, k, mass)
        mass = self.hazard[b, k] - self.hazard[a, k]
        if mass == 0 or rise == 0:
            return 0
        if b > a + 1:  # the moments of the causes cancel, so the shares still add up to 1
            mass -= self.first_moment(risk, a, b, k, mass)
        return fall * risk[k] * mass / rise

    def totals(
        self,
        const double[:, ::1] risks,
        const Py_ssize_t[::1] origins,
        const Py_ssize_t[::1] ends,
        const Py_ssize_t[:, :] points,
        Py_ssize_t k,
    ):
        """Cause k's incidence, or with k the number of causes the area, at rising `points` (times x rows).

        Each row's curve has the points from its `origins` to its `ends`.
        """
        cdef double[:, ::1] out = np.empty((points.shape[1], points.shape[0]))
        cdef Py_ssize_t i, q, a, b, size
        cdef double survival, total, rise, fall, most, renew
        cdef const double* risk
        with nogil:
            for i in range(points.shape[1]):
                risk = &risks[i, 0]
                a = origins[i]  # the point that has been reached
                q = 0  # the next of the points that were asked for
                size = SHORTEST  # the steps to try in the next move
                survival = 1
                total = 0
                most = STRETCH
                renew = 0.5  # the S at which `most` is next raised
                while q < points.shape[0]:
                    if a == ends[i] or survival < NOTHING_LEFT:
                        out[i, q] = total
                        q += 1
                        continue
                    if survival < renew:  # errors count for less as S falls
                        most = min(STRETCH / cbrt(survival), LONGEST_STRETCH)
                        renew = survival / 2
                    while size >= SHORTEST and (a + size > ends[i] or self.rise(risk, a, a + size) > most):
                        size = size * 3 // 4
                    b = a + size if size >= SHORTEST else a + 1
                    while q < points.shape[0] and points[q, i] < b:
                        rise = self.rise(risk, a, points[q, i])
                        out[i, q] = total + survival * self.increment(risk, a, points[q, i], k, rise, -expm1(-rise))
                        q += 1
                    rise = self.rise(risk, a, b)
                    fall = -expm1(-rise)
                    total += survival * self.increment(risk, a, b, k, rise, fall)
                    survival = survival * (1 - fall)
                    a = b
                    size = max(size * 2 if 2 * rise < most else size, <Py_ssize_t>SHORTEST)
        return np.asarray(out).T
