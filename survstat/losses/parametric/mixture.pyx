"""A mixture of two families and a cured fraction. See "The families" in docs/methods/parametric.md."""

from libc.float cimport DBL_MAX
from libc.math cimport exp, expm1, log, log1p

from survstat.losses.base cimport BLOCK
from survstat.losses.parametric.family cimport DENSITY, HAZARD, SURVIVAL, Family, Kind

cdef enum:
    SIZE = 6
    PART = 3 * BLOCK  # a component's values and its two derivatives

cdef double NEAR_ONE = -0.01  # above this log S, a sum of the components' S has lost digits that their F still have


cdef void mix(Py_ssize_t count, const double* theta, const double* parts, bint cured, double* out) noexcept nogil:
    """The log of the weighted sum of the components' terms, whose logs are `parts`. `cured` adds the third weight."""
    cdef double[2] prior, term
    cdef double top, total, log_cured, failed
    cdef Py_ssize_t i, c
    for i in range(count):
        top = max(theta[4 * BLOCK + i], theta[5 * BLOCK + i], 0.0)
        log_cured = -top - log(exp(theta[4 * BLOCK + i] - top) + exp(theta[5 * BLOCK + i] - top) + exp(-top))
        for c in range(2):
            prior[c] = theta[(4 + c) * BLOCK + i] + log_cured
            term[c] = prior[c] + parts[c * PART + i]
        top = max(term[0], term[1], log_cured if cured else -DBL_MAX)
        for c in range(2):
            term[c] = exp(term[c] - top)
        total = term[0] + term[1] + (exp(log_cured - top) if cured else 0)
        out[i] = top + log(total)
        failed = 0
        for c in range(2):
            term[c] /= total
            prior[c] = exp(prior[c])
            out[(2 * c + 1) * BLOCK + i] = term[c] * parts[c * PART + BLOCK + i] if term[c] > 0 else 0
            out[(2 * c + 2) * BLOCK + i] = term[c] * parts[c * PART + 2 * BLOCK + i] if term[c] > 0 else 0
            out[(5 + c) * BLOCK + i] = term[c] - prior[c]
        if cured and out[i] > NEAR_ONE:
            for c in range(2):
                failed -= prior[c] * expm1(parts[c * PART + i])
            out[i] = log1p(-failed)


cdef class Mixture(Family):
    """S = p S1 + q S2 + (1 - p - q), for two families of log time that have two parameters each.

    The parameters are the first family's, the second's, and the logs of p and of q over the cured fraction.
    """

    cdef Family first, second

    def __init__(self, Family first not None, Family second not None):
        if first.size != 2 or second.size != 2 or not (first.logarithmic and second.logarithmic):
            raise ValueError("a component must be a family of log time with two parameters")
        super().__init__(SIZE, True)
        self.first = first
        self.second = second

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef double[(SIZE + 1) * BLOCK] work
        cdef Py_ssize_t i, k
        if kind == HAZARD:
            self.logs(DENSITY, count, time, theta, out)
            self.logs(SURVIVAL, count, time, theta, work)
            for k in range(SIZE + 1):
                for i in range(count):
                    out[k * BLOCK + i] -= work[k * BLOCK + i]
        else:
            self.first.logs(kind, count, time, theta, work)
            self.second.logs(kind, count, time, theta + 2 * BLOCK, &work[<int>PART])
            mix(count, theta, work, kind == SURVIVAL, out)

    cdef void between(
        self, Py_ssize_t count, const double* start, const double* width, const double* theta, double* out, double* work
    ) noexcept nogil:
        # Component by component, since the mixture's own S is flat where only the cured are left.
        self.first.between(count, start, width, theta, work, work + 2 * PART)
        self.second.between(count, start, width, theta + 2 * BLOCK, work + PART, work + 2 * PART)
        mix(count, theta, work, False, out)
