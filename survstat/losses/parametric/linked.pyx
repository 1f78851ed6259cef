"""Families in which a function of time has a standard distribution: R's location-scale families, and splines.

See "The families" in docs/methods/parametric.md.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, erfc, exp, expm1, fabs, hypot, lgamma, log, log1p, sqrt

from survstat.losses.base cimport BLOCK
from survstat.losses.parametric.family cimport CDF, DENSITY, HAZARD, SURVIVAL, Family, Kind, log_complement
from survstat._util.simd cimport exp_nonpositive, smaller, vectorised

cdef double LOG_ROOT_2PI = 0.9189385332046728
cdef double ROOT_HALF = 0.7071067811865476
cdef double LARGEST_POWER = 709  # whose exponential is finite
cdef double FAR_LEFT = -40  # below this z, the extreme-value law's F is exp(z) to the last digit
cdef double NORMAL_TAIL = 12  # beyond this z, FRACTION_DEPTH terms of Laplace's continued fraction are exact
cdef int FRACTION_DEPTH = 14
cdef int MOST_TERMS = 5000  # of the incomplete beta's fraction, which needs about the root of the degrees of freedom
cdef double SETTLED = 3e-16  # a factor this near 1 is rounding
cdef double HUGE = 1e100  # whose square is far from overflowing
cdef double NEGLIGIBLE = 1e-250  # just above where `exponentials` stops falling
# A Chebyshev fit of (1 + z) exp(z^2 / 2) P(Z > z) in (z - 5) / (z + 5), for z from 0 to 40, from the highest power.
cdef double[22] TAIL = [
    2.196032905924892e-09, 1.6129107766244392e-09, -2.6332491672878587e-08, -2.1567877175579913e-08,
    1.9124697360088803e-07, 1.222807738066692e-07, -1.3041981291689899e-06, -6.645126985386993e-08,
    9.058505485209712e-06, -9.897782095693084e-06, -5.360723737658505e-05, 0.00018233460332349368,
    7.791539896184297e-06, -0.0016760724212402098, 0.0065220006738440734, -0.015170415395094575,
    0.024536963243297946, -0.026401042966674067, 0.010002352385241659, 0.0310303684259707,
    -0.09155228183400917, 0.46151582985003775,
]


cdef vectorised exponentials(Py_ssize_t count, const double* x, double sign, double* out) noexcept nogil:
    """exp(sign * x), between exp(-600) and exp(709). The inline exp holds for positive powers up to there."""
    cdef Py_ssize_t i
    cdef double largest = LARGEST_POWER
    for i in range(count):
        out[i] = exp_nonpositive(smaller(sign * x[i], largest))
    return 0


cdef vectorised normal_tails(Py_ssize_t count, const double* z, double* out) noexcept nogil:
    """P(Z > z). libm's erfc would keep the loop scalar."""
    cdef Py_ssize_t i, k
    cdef double size, u, square, even, odd, tail
    for i in range(count):
        size = smaller(fabs(z[i]), 40.0)
        u = (size - 5) / (size + 5)
        square = u * u
        even = 0
        odd = 0
        for k in range(11):
            odd = odd * square + TAIL[2 * k]
            even = even * square + TAIL[2 * k + 1]
        tail = (even + u * odd) / (1 + size) * exp_nonpositive(-0.5 * size * size)
        out[i] = tail if z[i] > 0 else 1 - tail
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

    cdef void survival(self, Py_ssize_t count, const double* z, double* value) noexcept nogil:
        """S itself. Without its log and slope, a subclass may have it much sooner."""
        cdef double[BLOCK] slope
        cdef Py_ssize_t i
        self.logs(SURVIVAL, count, z, value, slope)
        for i in range(count):
            value[i] = exp(value[i])


cdef class Extreme(Standard):
    """The log of an exponential variable."""

    cdef void logs(self, Kind kind, Py_ssize_t count, const double* z, double* value, double* slope) noexcept nogil:
        cdef double[BLOCK] power
        cdef Py_ssize_t i
        exponentials(count, z, 1, power)
        if kind == DENSITY:
            for i in range(count):
                value[i] = z[i] - power[i]
                slope[i] = 1 - power[i]
        elif kind == SURVIVAL:
            for i in range(count):
                value[i] = slope[i] = -power[i]
        elif kind == HAZARD:
            for i in range(count):
                value[i] = z[i]
                slope[i] = 1
        else:
            for i in range(count):
                value[i] = z[i] if z[i] < FAR_LEFT else log_complement(-power[i])
                slope[i] = power[i] / expm1(power[i])

    cdef void survival(self, Py_ssize_t count, const double* z, double* value) noexcept nogil:
        cdef double[BLOCK] power
        exponentials(count, z, 1, power)
        exponentials(count, power, -1, value)


cdef class Logistic(Standard):
    """S(z) = 1 / (1 + exp(z))."""

    cdef double density(self, double z, double* slope) noexcept nogil:
        cdef double small = exp(-fabs(z))
        slope[0] = (small - 1 if z > 0 else 1 - small) / (1 + small)
        return -fabs(z) - 2 * log1p(small)

    cdef double upper(self, double z, double* slope) noexcept nogil:
        cdef double small = exp(-fabs(z))
        slope[0] = -(1 if z > 0 else small) / (1 + small)
        return -max(z, 0.0) - log1p(small)

    cdef void survival(self, Py_ssize_t count, const double* z, double* value) noexcept nogil:
        cdef Py_ssize_t i
        exponentials(count, z, 1, value)
        for i in range(count):
            value[i] = 1 / (1 + value[i])


cdef class Normal(Standard):
    """The standard normal law."""

    cdef double density(self, double z, double* slope) noexcept nogil:
        slope[0] = -z
        return -0.5 * z * z - LOG_ROOT_2PI

    cdef double upper(self, double z, double* slope) noexcept nogil:
        cdef double log_f = -0.5 * z * z - LOG_ROOT_2PI, hazard = z, small
        cdef int k
        if z > NORMAL_TAIL:  # Laplace's continued fraction
            for k in range(FRACTION_DEPTH, 0, -1):
                hazard = z + k / hazard
            slope[0] = -hazard
            return log_f - log(hazard)
        small = 0.5 * erfc(fabs(z) * ROOT_HALF)
        slope[0] = -exp(log_f) / (small if z > 0 else 1 - small)
        return log(small) if z > 0 else log1p(-small)

    cdef void survival(self, Py_ssize_t count, const double* z, double* value) noexcept nogil:
        normal_tails(count, z, value)


cdef double beta_fraction(double a, double b, double x) noexcept nogil:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    cdef double c = 1, d = 0, total = 1, term
    cdef int j, m
    for j in range(1, MOST_TERMS):
        m = j // 2
        term = x * (-(a + m) * (a + b + m) if j % 2 else m * (b - m)) / ((a + j - 1) * (a + j))
        d = 1 / (1 + term * d)
        c = 1 + term / c
        total *= c * d
        if j % 2 and not fabs(c * d - 1) > SETTLED:
            break
    return 1 / total


cdef class Student(Standard):
    """Student's t, with `df` degrees of freedom."""

    cdef double df, constant

    def __init__(self, double df):
        self.df = df
        self.constant = lgamma((df + 1) / 2) - lgamma(df / 2) - 0.5 * log(df * M_PI)

    cdef double density(self, double z, double* slope) noexcept nogil:
        cdef double df = self.df
        slope[0] = -(df + 1) * z / (df + z * z)
        return self.constant - (df + 1) * (0.5 * log1p(z * z / df) if fabs(z) < HUGE else log(hypot(1, z / sqrt(df))))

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
        return 1 if k else exp_nonpositive(smaller(theta[BLOCK], LARGEST_POWER))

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

    def mean_survival(self, const double[:, ::1] times, const double[:, :, :, :] parameters):
        """Times x rows: the mean over draws of the product of S over causes. NaN in the arguments is not passed on.

        `times` has a column for each row, or one for all. `parameters` is 2 x causes x draws x rows.
        """
        cdef Py_ssize_t causes = parameters.shape[1], draws = parameters.shape[2], n = parameters.shape[3]
        cdef Py_ssize_t first = 0, count, draw, c, i, j
        cdef bint shared = times.shape[1] == 1
        if parameters.shape[0] != 2 or not (shared or times.shape[1] == n):
            raise ValueError("the parameters do not match the family or the times")
        result = np.zeros((times.shape[0], n))
        cdef double[:, ::1] total = result, location = np.empty((causes, BLOCK)), precision = np.empty((causes, BLOCK))
        cdef double[BLOCK] z, value, product
        with nogil:
            while first < n:
                count = min(<Py_ssize_t>BLOCK, n - first)
                for draw in range(draws):
                    for c in range(causes):
                        for i in range(count):
                            location[c, i] = parameters[0, c, draw, first + i]
                            z[i] = parameters[1, c, draw, first + i]
                        exponentials(count, z, -1, &precision[c, 0])
                    for j in range(times.shape[0]):
                        for c in range(causes):
                            for i in range(count):
                                z[i] = times[j, 0] if shared else times[j, first + i]
                                z[i] = (z[i] - location[c, i]) * precision[c, i]
                            if c == 0:
                                self.standard.survival(count, z, product)
                                continue
                            self.standard.survival(count, z, value)
                            for i in range(count):
                                product[i] *= value[i]
                        for i in range(count):
                            total[j, first + i] += product[i] if product[i] > NEGLIGIBLE else 0
                first += count
        result /= draws
        return result


cdef class Spline(Family):
    """Royston and Parmar's: a natural cubic spline of log time is standard. The parameters are its coefficients.

    Where the spline falls, the density counts as zero, which keeps a fit's hazard positive at its events.
    """

    cdef Standard standard
    cdef const double[::1] knots

    def __init__(self, Standard standard not None, knots):
        super().__init__(len(knots), True)
        self.standard = standard
        self.knots = np.array(knots, dtype=np.float64)

    cdef inline double basis(self, Py_ssize_t k, double time, double* slope) noexcept nogil:
        """Basis function k and its derivative. Past the last knot, where its cubes would cancel, it is a line."""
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
        self.signed_logs(kind, 1, count, time, theta, out)

    cdef void negative_density(self, const double* time, const double* theta, double* out) noexcept nogil:
        self.signed_logs(DENSITY, -1, 1, time, theta, out)

    cdef void signed_logs(
        self, Kind kind, double sign, Py_ssize_t count, const double* time, const double* theta, double* out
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
                out[i] += log(sign * rise[i]) if sign * rise[i] > 0 else -INFINITY
            rise[i] = 1 / rise[i] if per_time else 0
        for k in range(self.size):
            for i in range(count):
                z[i] = self.basis(k, time[i], &bend)
                out[(k + 1) * BLOCK + i] = slope[i] * z[i] + rise[i] * bend
