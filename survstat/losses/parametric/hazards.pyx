"""Families that are given by their hazard. The first parameter is the log of a factor on it.

See "The families" in docs/methods/parametric.md.
"""

import numpy as np

from libc.math cimport INFINITY, exp, expm1, fabs

from survstat.losses.base cimport BLOCK
from survstat.losses.parametric.family cimport (
    CDF,
    HAZARD,
    SURVIVAL,
    Family,
    Kind,
    exp_remainder,
    log_complement,
)
from survstat._util.simd cimport exp_nonpositive, larger, smaller, vectorised

cdef double SHORTEST = 1e-100  # stands in for a time of 0, whose reciprocal is wanted
cdef double GENTLE = 0.25  # a fall in the log hazard below which the closed form cancels, and `exp_remainder` does not
cdef double LARGEST_LOG_RATE = 700  # which leaves room to multiply by an exposure


cdef class ByHazard(Family):
    """A subclass supplies `subtract_integral` and `add_log_hazard`, which change `out`, derivatives included."""

    cdef void subtract_integral(
        self, Py_ssize_t count, const double* start, const double* width, const double* theta, double* out
    ) noexcept nogil:
        pass

    cdef void add_log_hazard(
        self, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        pass

    cdef void clear(self, Py_ssize_t count, double* out) noexcept nogil:
        cdef Py_ssize_t i, k
        for k in range(self.size + 1):
            for i in range(count):
                out[k * BLOCK + i] = 0

    cdef void complement(self, Py_ssize_t count, double* out) noexcept nogil:
        """Turn log S into log(1 - S), derivatives included."""
        cdef Py_ssize_t i, k
        cdef double factor
        for i in range(count):
            factor = -1 / expm1(-out[i])
            out[i] = log_complement(out[i])
            for k in range(1, self.size + 1):
                out[k * BLOCK + i] = out[k * BLOCK + i] * factor if factor else 0

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef double[BLOCK] origin
        cdef Py_ssize_t i
        self.clear(count, out)
        if kind != HAZARD:
            for i in range(count):
                origin[i] = 0
            self.subtract_integral(count, origin, time, theta, out)
        if kind == CDF:
            self.complement(count, out)
        elif kind != SURVIVAL:
            self.add_log_hazard(count, time, theta, out)

    cdef void between(
        self, Py_ssize_t count, const double* start, const double* width, const double* theta, double* out, double* work
    ) noexcept nogil:
        # The hazard is integrated over the interval itself, so nothing cancels.
        cdef Py_ssize_t i, k
        self.clear(count, work)
        self.subtract_integral(count, start, width, theta, work)
        self.complement(count, work)
        self.logs(SURVIVAL, count, start, theta, out)
        for k in range(self.size + 1):
            for i in range(count):
                out[k * BLOCK + i] += work[k * BLOCK + i]


cdef class Gompertz(ByHazard):
    """The hazard is rate * exp(shape * t). The parameters are log(rate) and shape, which may have either sign."""

    def __init__(self):
        super().__init__(2, False)

    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil:
        return 1 / max(time, SHORTEST) if k else 1

    cdef void add_log_hazard(
        self, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(count):
            out[i] += theta[i] + theta[BLOCK + i] * time[i]
            out[BLOCK + i] += 1
            out[2 * BLOCK + i] += time[i]

    cdef void subtract_integral(
        self, Py_ssize_t count, const double* start, const double* width, const double* theta, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i
        cdef double x, fall, mean, centre, total, slope = 0
        for i in range(count):
            # Seen from its higher end the hazard decays, to this mean share and with this centre of mass.
            x = theta[BLOCK + i] * width[i]
            fall = fabs(x)
            if fall < GENTLE:
                centre = exp_remainder(-fall, &slope)
                mean = 1 - fall * centre
                centre = (centre - fall * slope) / mean
            else:
                mean = -expm1(-fall) / fall
                centre = (1 - exp(-fall) / mean) / fall
            total = exp(theta[i] + theta[BLOCK + i] * start[i] + max(x, 0.0)) * width[i] * mean
            out[i] -= total
            out[BLOCK + i] -= total
            out[2 * BLOCK + i] -= total * (start[i] + width[i] * (1 - centre if x > 0 else centre))


cdef vectorised subtract_piece(
    Py_ssize_t count,
    const double* start,
    const double* width,
    double low,
    double high,
    const double* log_rate,
    double* out,
) noexcept nogil:
    """Minus each row's integrated hazard within the piece from `low` to `high`."""
    cdef Py_ssize_t i
    cdef double exposure, largest = LARGEST_LOG_RATE
    for i in range(count):
        exposure = larger(smaller(width[i], high - start[i]) - larger(low - start[i], 0), 0)
        out[i] = -exposure * exp_nonpositive(smaller(log_rate[i], largest))
    return 0


cdef class Piecewise(ByHazard):
    """The hazard is constant on pieces (a, b] that meet at `breaks`.

    The parameters are the log hazard of the first piece, then how much higher that of each later piece is.
    """

    cdef const double[::1] edges

    def __init__(self, breaks):
        super().__init__(len(breaks) + 1, False)
        self.edges = np.concatenate([[0.0], breaks, [INFINITY]])

    cdef void add_log_hazard(
        self, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef double inside, low, high
        for i in range(count):
            out[i] += theta[i]
            out[BLOCK + i] += 1
        for k in range(1, self.size):
            low = self.edges[k]
            high = self.edges[k + 1]
            for i in range(count):
                inside = (low < time[i]) & (time[i] <= high)
                out[i] += inside * theta[k * BLOCK + i]
                out[(k + 1) * BLOCK + i] += inside

    cdef void subtract_integral(
        self, Py_ssize_t count, const double* start, const double* width, const double* theta, double* out
    ) noexcept nogil:
        cdef double[BLOCK] log_rate, part
        cdef Py_ssize_t i, k
        for k in range(self.size):
            for i in range(count):
                log_rate[i] = theta[i] + (theta[k * BLOCK + i] if k else 0)
            subtract_piece(count, start, width, self.edges[k], self.edges[k + 1], log_rate, part)
            for i in range(count):
                out[i] += part[i]
                out[BLOCK + i] += part[i]
            if k:
                for i in range(count):
                    out[(k + 1) * BLOCK + i] += part[i]
