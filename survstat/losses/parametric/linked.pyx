"""Families in which a function of time has a standard distribution: R's location-scale families, and splines."""

import numpy as np

from libc.math cimport INFINITY, M_PI, erfc, exp, expm1, fabs, hypot, lgamma, log, log1p, sqrt

from survstat.losses.base cimport BLOCK
from survstat.losses.parametric.family cimport CDF, DENSITY, HAZARD, SURVIVAL, Family, Kind, log_complement
from survstat.losses.simd cimport exp_nonpositive, smaller, vectorised

cdef double LOG_ROOT_2PI = 0.9189385332046728


cdef vectorised exponentials(Py_ssize_t count, const double* x, double sign, double* out) noexcept nogil:
    """exp(sign * x), between exp(-600) and exp(709). The inline exp holds for positive powers up to there."""
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = exp_nonpositive(smaller(sign * x[i], 709.0))
    return 0


cdef class Standard:
    """A distribution with no parameters to estimate. A symmetric one supplies only `density` and `upper`."""

    cdef double density(self, double z, double* slope) noexcept nogil:
        """log f and its derivative."""
        return 0

    cdef double upper(self, double z, double* slope) noexcept nogil:
        """log S and its derivative."""
        return 0

    cdef void logs(self, Kind kind, Py_ssize_t count, const double* z, double* value, double* slope) noexcept nogil:
        cdef Py_ssize_t i
        cdef double tail = 0
        for i in range(count):
            if kind == SURVIVAL:
                value[i] = self.upper(z[i], slope + i)
            elif kind == CDF:
                value[i] = self.upper(-z[i], slope + i)
                slope[i] = -slope[i]
            else:
                value[i] = self.density(z[i], slope + i)
                if kind == HAZARD:
                    value[i] -= self.upper(z[i], &tail)
                    slope[i] -= tail
                    if z[i] > 0:
                        value[i] = log(-tail)


cdef class Extreme(Standard):
    """The log of an exponential variable."""

    cdef void logs(self, Kind kind, Py_ssize_t count, const double* z, double* value, double* slope) noexcept nogil:
        cdef double[BLOCK] power
        cdef Py_ssize_t i
        exponentials(count, z, 1, power)
        if kind == DENSITY:
            for i in range(count):
                value[i], slope[i] = z[i] - power[i], 1 - power[i]
        elif kind == SURVIVAL:
            for i in range(count):
                value[i] = slope[i] = -power[i]
        elif kind == HAZARD:
            for i in range(count):
                value[i], slope[i] = z[i], 1
        else:
            for i in range(count):
                value[i] = z[i] if z[i] < -40 else log_complement(-power[i])
                slope[i] = power[i] / expm1(power[i])


cdef class Logistic(Standard):
    cdef double density(self, double z, double* slope) noexcept nogil:
        cdef double small = exp(-fabs(z))
        slope[0] = (small - 1 if z > 0 else 1 - small) / (1 + small)
        return -fabs(z) - 2 * log1p(small)

    cdef double upper(self, double z, double* slope) noexcept nogil:
        cdef double small = exp(-fabs(z))
        slope[0] = -(1 if z > 0 else small) / (1 + small)
        return -max(z, 0.0) - log1p(small)


cdef class Normal(Standard):
    cdef double density(self, double z, double* slope) noexcept nogil:
        slope[0] = -z
        return -0.5 * z * z - LOG_ROOT_2PI

    cdef double upper(self, double z, double* slope) noexcept nogil:
        cdef double log_f = -0.5 * z * z - LOG_ROOT_2PI, hazard = z, small
        cdef int k
        if z > 12:  # Laplace's continued fraction
            for k in range(14, 0, -1):
                hazard = z + k / hazard
            slope[0] = -hazard
            return log_f - log(hazard)
        small = 0.5 * erfc(fabs(z) * 0.7071067811865476)
        slope[0] = -exp(log_f) / (small if z > 0 else 1 - small)
        return log(small) if z > 0 else log1p(-small)


cdef double beta_fraction(double a, double b, double x) noexcept nogil:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    cdef double c = 1, d = 0, total = 1, term
    cdef int j, m
    for j in range(1, 5000):
        m = j // 2
        term = x * (-(a + m) * (a + b + m) if j % 2 else m * (b - m)) / ((a + j - 1) * (a + j))
        d, c = 1 / (1 + term * d), 1 + term / c
        total *= c * d
        if j % 2 and not fabs(c * d - 1) > 3e-16:
            break
    return 1 / total


cdef class Student(Standard):
    cdef double df, constant

    def __init__(self, double df):
        self.df, self.constant = df, lgamma((df + 1) / 2) - lgamma(df / 2) - 0.5 * log(df * M_PI)

    cdef double density(self, double z, double* slope) noexcept nogil:
        cdef double df = self.df
        slope[0] = -(df + 1) * z / (df + z * z)
        return self.constant - (df + 1) * (0.5 * log1p(z * z / df) if fabs(z) < 1e100 else log(hypot(1, z / sqrt(df))))

    cdef double upper(self, double z, double* slope) noexcept nogil:
        cdef double df = self.df, log_f = self.density(z, slope), x = df / (df + z * z), value
        if x < (df + 2) / (df + 5):
            value = log_f + log(fabs(z) * beta_fraction(df / 2, 0.5, x) / df)
        else:
            value = log(0.5 - exp(log_f) * fabs(z) * beta_fraction(0.5, df / 2, z * z / (df + z * z)))
        if z < 0:
            value = log_complement(value)
        slope[0] = -exp(log_f - value)
        return value


cdef class LocationScale(Family):
    """(time - location) / scale is standard. The parameters are the location and the log of the scale."""

    cdef Standard standard

    def __init__(self, Standard standard not None, bint logarithmic):
        super().__init__(2, logarithmic)
        self.standard = standard

    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil:
        return 1 if k else exp_nonpositive(smaller(theta[BLOCK], 709.0))

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef double[BLOCK] precision, z, slope
        cdef double per_time = kind == DENSITY or kind == HAZARD
        cdef Py_ssize_t i
        exponentials(count, theta + BLOCK, -1, precision)
        for i in range(count):
            z[i] = (time[i] - theta[i]) * precision[i]
        self.standard.logs(kind, count, z, out, slope)
        for i in range(count):
            out[i] -= per_time * theta[BLOCK + i]
            out[BLOCK + i] = -slope[i] * precision[i]
            out[2 * BLOCK + i] = -slope[i] * z[i] - per_time


cdef class Spline(Family):
    """Royston and Parmar's: a natural cubic spline of log time is standard. The parameters are its coefficients.

    Where the spline falls, the density counts as zero, which keeps a fit's hazard positive at its events.
    """

    cdef Standard standard
    cdef const double[::1] knots

    def __init__(self, Standard standard not None, knots):
        super().__init__(len(knots), True)
        self.standard, self.knots = standard, np.array(knots, dtype=np.float64)

    cdef inline double basis(self, Py_ssize_t k, double time, double* slope) noexcept nogil:
        if k < 2:
            slope[0] = k
            return time if k else 1
        cdef double first = self.knots[0], knot = self.knots[k - 1], last = self.knots[self.size - 1]
        cdef double inside = min(time, last), share = (last - knot) / (last - first)
        cdef double a = max(inside - knot, 0.0), b = max(inside - first, 0.0)
        slope[0] = 3 * (a * a - share * b * b)
        return a * a * a - share * b * b * b + slope[0] * (time - inside)

    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil:
        cdef double slope = 0, size = fabs(self.basis(k, max(time, self.knots[self.size - 1]), &slope))
        return 1 / (size + fabs(slope))

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef double[BLOCK] z, rise, slope
        cdef double bend = 0
        cdef bint per_time = kind == DENSITY or kind == HAZARD
        cdef Py_ssize_t i, k
        for i in range(BLOCK):
            z[i] = rise[i] = 0
        for k in range(self.size):
            for i in range(count):
                z[i] += theta[k * BLOCK + i] * self.basis(k, time[i], &bend)
                rise[i] += theta[k * BLOCK + i] * bend
        self.standard.logs(kind, count, z, out, slope)
        for i in range(count):
            if per_time:
                out[i] += log(rise[i]) if rise[i] > 0 else -INFINITY
            rise[i] = 1 / rise[i] if per_time else 0
        for k in range(self.size):
            for i in range(count):
                z[i] = self.basis(k, time[i], &bend)
                out[(k + 1) * BLOCK + i] = slope[i] * z[i] + rise[i] * bend
