"""The gamma and the generalised gamma.

Both rest on W = log(G / a) / Q, where G is gamma with shape a = 1 / Q^2. As Q passes through 0, W is standard normal.
See "Gamma tails" in docs/methods/parametric.md.
"""

import numpy as np

from libc.math cimport NAN, exp, fabs, lgamma, log, sqrt

from survstat.losses.base cimport BLOCK
from survstat.losses.parametric.family cimport (
    CDF,
    DENSITY,
    HAZARD,
    SURVIVAL,
    Family,
    Kind,
    exp_remainder,
    log_complement,
)

cdef double LOG_ROOT_2PI = 0.9189385332046728
cdef double NEAR_NORMAL = 0.25  # below this |Q|, the expansions are slow, and their derivatives cancel
cdef double STIRLING_FROM = 1 / (NEAR_NORMAL * NEAR_NORMAL)  # the shape from which Stirling's series is exact
cdef double LAST_TERM = 1e-17  # the share of a series' sum at which a term no longer changes it
cdef double OVERFLOWED = -1e300  # a log density below this has no usable slope
NODE[:] = (np.polynomial.legendre.leggauss(NODES)[0] + 1) / 2
WEIGHT[:] = np.polynomial.legendre.leggauss(NODES)[1] / 2


cdef struct Term:
    double value, by_w, by_q  # a logarithm, and its derivatives in W and Q


cdef inline double stirling_slope(double r) noexcept nogil:
    """The derivative in r of the error of Stirling's formula for log gamma(1 / r), where r <= 1 / 16."""
    cdef double s = r * r
    return 1. / 12 - s * (1. / 120 - s * (1. / 252 - s * (1. / 240 - s * (1. / 132 - s * 691. / 32760))))


cdef Shape shape_of(double q) noexcept nogil:
    """What the density and the tails need of Q alone."""
    cdef double r = q * q, s = r * r, a, shifted, difference = 0, error
    if not fabs(q) >= NEAR_NORMAL:
        error = r * (1. / 12 - s * (1. / 360 - s * (1. / 1260 - s * (1. / 1680 - s / 1188))))
        return Shape(q, -LOG_ROOT_2PI - error, -2 * q * stirling_slope(r), 0)
    a = 1 / r
    shifted = a
    while shifted < STIRLING_FROM:  # by the recurrence of the digamma function
        difference += 1 / shifted
        shifted += 1
    difference += log(a / shifted) + (0.5 + stirling_slope(1 / shifted) / shifted) / shifted
    return Shape(q, (a - 0.5) * log(a) - a - lgamma(a), (1 - 2 * a * difference) / q, difference)


cdef inline Term density(double w, Shape* shape) noexcept nogil:
    cdef double x = shape.q * w, slope = 0, bend = exp_remainder(x, &slope)
    return Term(shape.constant - w * w * bend, -w * (1 + x * bend), shape.slope - w * w * w * slope)


cdef Term integrated_tail(double w, Shape* shape, Term* here) noexcept nogil:
    """log(P / f), where P is the tail on the far side of w from the mode, by Gauss-Legendre quadrature.

    `by_q` is the derivative of log P.
    """
    cdef double q = shape.q, side = 1 if w >= 0 else -1, steep = fabs(here.by_w), bend = exp(q * w)
    cdef double reach = 2 * FALL / (steep + sqrt(steep * steep + 2 * FALL * bend))
    cdef double total = 0, moment = 0, slope = 0, d, share, rest, lead
    cdef int j
    for _ in range(3):  # Newton's steps towards where the log density has fallen by FALL
        rest = exp_remainder(q * side * reach, &slope)
        reach -= (steep * reach + bend * reach * reach * rest - FALL) / (
            steep + bend * reach * (1 + q * side * reach * rest)
        )
    lead = exp_remainder(q * w, &slope)
    lead = w * w * (lead + q * w * slope)  # the derivative in Q of -d log f / dw
    for j in range(NODES):
        d = side * reach * NODE[j]
        rest = exp_remainder(q * d, &slope)
        share = WEIGHT[j] * exp(d * (here.by_w - bend * d * rest))
        total += share
        moment += share * d * (lead + bend * d * (w * rest + d * slope))
    return Term(log(total * reach), -side / (total * reach), here.by_q - moment / total)


cdef double series(double a, double x, double* by_a) noexcept nogil:
    """The lower incomplete gamma function over x^a exp(-x) (DLMF 8.7.1), and the derivative of its log in a."""
    cdef double step = 1 / a, term = step, total = step, harmonic = step, moment = step * step
    while term > LAST_TERM * total:
        a += 1
        step = 1 / a
        term *= x * step
        harmonic += step
        total += term
        moment += term * harmonic
    by_a[0] = -moment / total
    return total


cdef double fraction(double a, double x, double* by_a) noexcept nogil:
    """As `series`, for the upper function: Legendre's continued fraction, evaluated from a depth that suffices."""
    cdef int n = <int>(8 + 110 / x + 2.5 * sqrt(a))
    cdef double rest = 0, slope = 0, inverse
    while n:
        inverse = 1 / (x + 2 * n + 1 - a + rest)
        rest = n * (a - n) * inverse
        slope = (n - rest * (slope - 1)) * inverse
        n -= 1
    inverse = 1 / (x + 1 - a + rest)
    by_a[0] = (1 - slope) * inverse
    return inverse


cdef Term expanded_tail(double w, Shape* shape) noexcept nogil:
    """As `integrated_tail`, for whichever tail has the quicker expansion."""
    cdef double q = shape.q, a = 1 / (q * q), x = a * exp(q * w), by_a = 0, ratio, by_log_x
    if x > a + 2:
        ratio = fraction(a, x, &by_a)
        by_log_x = -1 / ratio
    else:
        ratio = series(a, x, &by_a)
        by_log_x = 1 / ratio
    by_a += q * w + shape.log_less_digamma
    return Term(log(ratio / fabs(q)), q * by_log_x, by_log_x * (w - 2 / q) - 2 * a / q * by_a)


cdef Term log_gamma_term(Kind kind, double w, Shape* shape) noexcept nogil:
    """The log of W's density, survival function, distribution function or hazard."""
    cdef Term here = density(w, shape), tail
    cdef double hazard, other, odds
    if kind == DENSITY:
        return here
    if not here.value > OVERFLOWED:  # the density has overflowed, or a parameter is NaN
        return Term(here.value if kind != HAZARD and (w > 0) == (kind == SURVIVAL) else 0 * shape.q, 0, 0)
    tail = integrated_tail(w, shape, &here) if fabs(shape.q) < NEAR_NORMAL else expanded_tail(w, shape)
    hazard = -tail.value
    tail.value += here.value
    if (tail.by_w > 0) != (kind == CDF):  # the tail that was found is not the one wanted
        other = log_complement(tail.value)
        odds = -exp(tail.value - other)
        tail = Term(other, odds * tail.by_w, odds * tail.by_q)
        hazard = here.value - other
    return Term(hazard, here.by_w - tail.by_w, here.by_q - tail.by_q) if kind == HAZARD else tail


cdef class GeneralisedGamma(Family):
    """Prentice's: log T = mu + sigma W. The parameters are mu, log(sigma) and Q."""

    def __init__(self):
        super().__init__(3, True)

    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil:
        return 1 if k else exp(theta[BLOCK]) / max(fabs(theta[2 * BLOCK]), 1.0)

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef Shape shape = Shape(NAN, 0, 0, 0)
        cdef Term term
        cdef double per_time = kind == DENSITY or kind == HAZARD, last = NAN, precision = 0, w
        cdef Py_ssize_t i
        for i in range(count):
            if theta[2 * BLOCK + i] != shape.q:
                shape = shape_of(theta[2 * BLOCK + i])
            if theta[BLOCK + i] != last:
                last = theta[BLOCK + i]
                precision = exp(-theta[BLOCK + i])
            w = (time[i] - theta[i]) * precision
            term = log_gamma_term(kind, w, &shape)
            out[i] = term.value - per_time * last
            out[BLOCK + i] = -term.by_w * precision
            out[2 * BLOCK + i] = -term.by_w * w - per_time
            out[3 * BLOCK + i] = term.by_q


cdef class Gamma(Family):
    """The parameters are log(rate) and log(shape). It is the generalised gamma with sigma = Q."""

    def __init__(self):
        super().__init__(2, True)

    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil:
        return exp(-max(theta[BLOCK], 0.0) / 2)

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef Shape shape = Shape(NAN, 0, 0, 0)
        cdef Term term
        cdef double per_time = kind == DENSITY or kind == HAZARD, last = NAN, w
        cdef Py_ssize_t i
        for i in range(count):
            if theta[BLOCK + i] != last:
                last = theta[BLOCK + i]
                shape = shape_of(exp(-theta[BLOCK + i] / 2))
            w = (time[i] + theta[i] - last) / shape.q
            term = log_gamma_term(kind, w, &shape)
            out[i] = term.value + per_time * last / 2
            out[BLOCK + i] = term.by_w / shape.q
            out[2 * BLOCK + i] = term.by_w * (w / 2 - 1 / shape.q) + (per_time - term.by_q * shape.q) / 2
