"""The generalised F, in a form that stays exact as P nears 0, where it becomes the generalised gamma.

See "The generalised F" in docs/methods/parametric.md, whose letters these are.
"""

from libc.math cimport NAN, exp, fabs, log, log1p, sqrt

from survstat.losses.base cimport BLOCK
from survstat.losses.parametric.family cimport CDF, DENSITY, HAZARD, Family, Kind, exp_remainder, log_complement
from survstat.losses.parametric.gamma cimport FALL, NODE, NODES, WEIGHT, Shape, shape_of

cdef double LARGEST_LOG_P = 100  # in size. A fit stops far short of it, and it keeps P times FAR's exponential large
cdef double FAR = 300  # a power of e beside which nothing else counts, and whose square is finite
cdef double NEAR_NORMAL = 0.25  # below this delta, the continued fraction is slow, and its derivatives cancel
cdef double CENTRAL = 4  # but only while delta |W| is below this
cdef double SETTLED = 1e-15  # a change in the fraction's logarithm, or in a derivative of that, which is rounding
cdef int MOST_TERMS = 2000  # of the fraction, which needs 200 at most for any P that a fit reaches


cdef struct Law:
    double q, log_p, alpha, beta, delta
    double constant  # the log density at 0
    # Derivatives in Q and in log P.
    double[2] by_constant, by_log_alpha, by_log_beta, by_log_delta


cdef struct Term:
    double value, by_w  # a logarithm, and its derivative in W
    double[2] by_shape  # and those in Q and log P


cdef Law law_of(double q, double log_p) noexcept nogil:
    """What the density and the tails need of Q and P alone."""
    cdef Law law
    cdef double p = exp(max(min(log_p, LARGEST_LOG_P), -LARGEST_LOG_P)), delta = sqrt(q * q + 2 * p)
    cdef double larger = (delta + fabs(q)) / 2, smaller = p / 2 / larger
    cdef int d
    law.q = q
    law.log_p = log_p
    law.delta = delta
    law.alpha = larger if q > 0 else smaller
    law.beta = smaller if q > 0 else larger
    law.by_log_alpha = [1 / delta, law.beta / delta]
    law.by_log_beta = [-1 / delta, law.alpha / delta]
    law.by_log_delta = [q / (delta * delta), p / (delta * delta)]
    # The beta function is made of three gamma functions, each of which is a generalised gamma's constant.
    cdef Shape first = shape_of(sqrt(law.alpha * delta)), second = shape_of(sqrt(law.beta * delta))
    cdef Shape both = shape_of(sqrt(p / 2))
    law.constant = first.constant + second.constant - both.constant
    for d in range(2):
        law.by_constant[d] = (
            first.slope * first.q * (law.by_log_alpha[d] + law.by_log_delta[d])
            + second.slope * second.q * (law.by_log_beta[d] + law.by_log_delta[d])
            - both.slope * both.q * d
        ) / 2
    return law


cdef Term density(double w, Law* law) noexcept nogil:
    """log f = constant - g, where g = log(mean) / (alpha beta), for a mean of exp(-beta W) and exp(alpha W)."""
    cdef Term term
    cdef double up = law.alpha * w, down = -law.beta * w, product = law.alpha * law.beta, g, by_g, change
    cdef double share = law.alpha / law.delta, other = law.beta / law.delta
    cdef double rise, fall, rise_slope = 0, fall_slope = 0, excess, mean
    cdef int d
    if max(up, down) > FAR:  # one of the two is the whole mean
        g = (max(up, down) + log(other if w > 0 else share)) / product
        term.by_w = -1 / law.beta if w > 0 else 1 / law.alpha
        for d in range(2):
            if w > 0:
                change = up * law.by_log_alpha[d] + law.by_log_beta[d]
            else:
                change = down * law.by_log_beta[d] + law.by_log_alpha[d]
            term.by_shape[d] = law.by_constant[d] - (change - law.by_log_delta[d]) / product + d * g
    else:
        rise = exp_remainder(up, &rise_slope)
        fall = exp_remainder(down, &fall_slope)
        excess = w * w * (share * rise + other * fall)  # (mean - 1) / (alpha beta)
        mean = 1 + product * excess
        g = log1p(product * excess) / product
        term.by_w = -w * (1 + share * up * rise + other * down * fall) / mean
        for d in range(2):
            change = share * other * (law.by_log_alpha[d] - law.by_log_beta[d]) * (rise - fall)
            change += share * rise_slope * up * law.by_log_alpha[d] + other * fall_slope * down * law.by_log_beta[d]
            by_g = w * w * change / mean + d * (excess / mean - g)
            term.by_shape[d] = law.by_constant[d] - by_g
    term.value = law.constant - g
    return term


cdef Term integrated_tail(double w, Law* law, Term* here) noexcept nogil:
    """log(P / f), where P is the tail on the far side of w from the mode, by Gauss-Legendre quadrature.

    `by_w` is the derivative of log P, and `by_shape` are those of log(P / f).
    """
    cdef double side = 1 if w >= 0 else -1, steep = fabs(here.by_w), total = 0, share
    cdef double reach = 2 * FALL / (steep + sqrt(steep * steep + 2 * FALL))
    cdef Term there, tail = Term(0, 0, [0, 0])
    cdef int j, d
    for _ in range(4):  # Newton's steps towards where the log density has fallen by FALL
        there = density(w + side * reach, law)
        reach -= (here.value - there.value - FALL) / fabs(there.by_w)
    for j in range(NODES):
        there = density(w + side * reach * NODE[j], law)
        share = WEIGHT[j] * exp(there.value - here.value)
        total += share
        for d in range(2):
            tail.by_shape[d] += share * (there.by_shape[d] - here.by_shape[d])
    for d in range(2):
        tail.by_shape[d] /= total
    tail.value = log(total * reach)
    tail.by_w = -side / (total * reach)
    return tail


cdef Term fraction(double a, double b, double u, double* by_a, double* by_b, double* by_log_u) noexcept nogil:
    """The log of 2F1(1 - b, 1; a + 1; -u), by Gauss's continued fraction and Lentz's method.

    The derivatives of a, b and log u in the two shapes are given, and `by_shape` has those of the result.
    """
    cdef Term result = Term(0, 0, [0, 0])
    cdef double[2] by_log_c = [0, 0], by_log_e = [0, 0]
    cdef double c = 1, e = 0, total = 1, left, right, low, high, scale, part, by_part, by_left, by_right
    cdef double c_before, e_before, change
    cdef int j, m, d
    for j in range(1, MOST_TERMS):
        m = j // 2
        left = a + m if j % 2 else m
        right = m + 1 - b if j % 2 else a + b + m - 1
        low = 1 / (a + (j - 1))
        high = 1 / (a + j)
        scale = u * low * high
        part = left * right * scale
        # c is the ratio of a numerator to the one before, and 1 / e that of a denominator.
        c_before = 1 / c
        e_before = e
        c = 1 + part * c_before
        e = 1 / (1 + part * e_before)
        total *= c * e
        change = fabs(c * e - 1)
        for d in range(2):
            by_left = by_a[d] if j % 2 else 0
            by_right = -by_b[d] if j % 2 else by_a[d] + by_b[d]
            by_part = (by_left * right + left * by_right) * scale + part * (by_log_u[d] - by_a[d] * (low + high))
            by_log_c[d] = (by_part - part * by_log_c[d]) * c_before / c
            by_log_e[d] = -(by_part + part * by_log_e[d]) * e_before * e
            result.by_shape[d] -= by_log_c[d] + by_log_e[d]
            change = max(change, fabs(by_log_c[d] + by_log_e[d]) / (1 + fabs(by_log_u[d]) + fabs(by_log_c[d])))
        if j % 2 and not change > SETTLED:
            break
    result.value = -log(total)
    return result


cdef Term expanded_tail(double w, Law* law) noexcept nogil:
    """As `integrated_tail`, for whichever tail has the quicker fraction. The upper is the mirror of the lower."""
    cdef double a = 1 / (law.alpha * law.delta), b = 1 / (law.beta * law.delta), near = law.alpha, side = 1
    cdef double log_u = log(law.beta / law.alpha) + law.delta * w, u
    cdef double* by_log_near = law.by_log_alpha
    cdef double* by_log_far = law.by_log_beta
    cdef double[2] by_a, by_b, by_log_u
    cdef int d
    if log_u > log((a + 2) / (b + 2)):
        side = -1
        a, b = b, a
        by_log_near, by_log_far = by_log_far, by_log_near
        near = law.beta
    u = exp(side * log_u)
    for d in range(2):
        by_a[d] = -a * (by_log_near[d] + law.by_log_delta[d])
        by_b[d] = -b * (by_log_far[d] + law.by_log_delta[d])
        by_log_u[d] = by_log_far[d] - by_log_near[d] + side * law.delta * w * law.by_log_delta[d]
    cdef Term tail = fraction(a, b, u, by_a, by_b, by_log_u)
    tail.value += log(near * (1 + u))
    tail.by_w = side * exp(-tail.value)
    for d in range(2):
        tail.by_shape[d] += by_log_near[d] + by_log_u[d] * u / (1 + u)
    return tail


cdef Term log_f_term(Kind kind, double w, Law* law) noexcept nogil:
    """The log of W's density, survival function, distribution function or hazard."""
    cdef Term here = density(w, law), tail
    cdef double hazard, other, odds = 1
    cdef int d
    if kind == DENSITY:
        return here
    if law.delta < NEAR_NORMAL and law.delta * fabs(w) < CENTRAL:
        tail = integrated_tail(w, law, &here)
    else:
        tail = expanded_tail(w, law)
    hazard = -tail.value
    tail.value += here.value
    if (tail.by_w > 0) != (kind == CDF):  # the tail that was found is not the one wanted
        other = log_complement(tail.value)
        odds = -exp(tail.value - other)
        tail.value = other
        hazard = here.value - other
    tail.by_w *= odds
    for d in range(2):
        tail.by_shape[d] = odds * (tail.by_shape[d] + here.by_shape[d])
    if kind != HAZARD:
        return tail
    here.value = hazard
    here.by_w -= tail.by_w
    for d in range(2):
        here.by_shape[d] -= tail.by_shape[d]
    return here


cdef class GeneralisedF(Family):
    """Prentice's: log T = mu + sigma W. The parameters are mu, log(sigma), Q and log(P)."""

    def __init__(self):
        super().__init__(4, True)

    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil:
        return 1 if k else exp(theta[BLOCK]) / max(fabs(theta[2 * BLOCK]), exp(theta[3 * BLOCK] / 2), 1.0)

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef Law law
        cdef Term term
        cdef double per_time = kind == DENSITY or kind == HAZARD, precision, w
        cdef Py_ssize_t i
        law.q = NAN
        law.log_p = NAN
        for i in range(count):
            if theta[2 * BLOCK + i] != law.q or theta[3 * BLOCK + i] != law.log_p:
                law = law_of(theta[2 * BLOCK + i], theta[3 * BLOCK + i])
            precision = exp(-theta[BLOCK + i])
            w = (time[i] - theta[i]) * precision
            term = log_f_term(kind, w, &law)
            out[i] = term.value - per_time * theta[BLOCK + i]
            out[BLOCK + i] = -term.by_w * precision
            out[2 * BLOCK + i] = -term.by_w * w - per_time
            out[3 * BLOCK + i] = term.by_shape[0]
            out[4 * BLOCK + i] = term.by_shape[1]
