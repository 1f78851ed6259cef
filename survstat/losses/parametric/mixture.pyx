"""A mixture of families and a cured fraction. See "A cured fraction" in docs/methods/parametric.md."""

from libc.float cimport DBL_MAX
from libc.math cimport NAN, exp, expm1, log, log1p
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from survstat.losses.base cimport BLOCK
from survstat.losses.parametric.family cimport DENSITY, HAZARD, SURVIVAL, Family, Kind

cdef enum:
    MOST_PARTS = 2

cdef double NEAR_ONE = -0.01  # above this log S, a sum of the parts' S has lost digits that their F still have


cdef class Mixture(Family):
    """S = p S1 + (1 - p) for one family, or p S1 + q S2 + (1 - p - q) for two, which share a scale of time.

    The parameters are each part's, and then `sign` times the log of each part's share over the cured fraction.
    """

    cdef readonly double sign
    cdef Family first, last
    cdef Py_ssize_t n_parts
    cdef Py_ssize_t[MOST_PARTS + 1] starts  # of each part's parameters, and of the shares

    def __init__(self, parts, double sign):
        if not 0 < len(parts) <= MOST_PARTS or len({part.logarithmic for part in parts}) > 1:
            raise ValueError("a mixture has one or two parts, on one scale of time")
        self.sign = sign
        self.n_parts = len(parts)
        self.first = parts[0]
        self.last = parts[self.n_parts - 1]
        for c, part in enumerate(parts):
            self.starts[c + 1] = self.starts[c] + part.size
        super().__init__(self.starts[self.n_parts] + self.n_parts, self.first.logarithmic)

    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil:
        cdef Py_ssize_t second = self.starts[1]
        if k >= self.starts[self.n_parts]:
            return 1
        if k >= second:
            return self.last.unit(k - second, time, theta + second * BLOCK)
        return self.first.unit(k, time, theta)

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        cdef double[BLOCK] second
        cdef Py_ssize_t at = self.starts[1] * BLOCK
        if kind == HAZARD:
            self.log_hazard(count, time, theta, out)
            return
        # The second part's derivatives go straight to their place. The first part's then overwrite its values.
        if self.n_parts == 2:
            self.last.logs(kind, count, time, theta + at, out + at)
            memcpy(second, out + at, count * sizeof(double))
        self.first.logs(kind, count, time, theta, out)
        self.mix(count, theta, second, kind == SURVIVAL, out)

    cdef void between(
        self, Py_ssize_t count, const double* start, const double* width, const double* theta, double* out, double* work
    ) noexcept nogil:
        # Part by part, since the mixture's own S is flat where only the cured are left.
        cdef double[BLOCK] second
        cdef Py_ssize_t at = self.starts[1] * BLOCK
        if self.n_parts == 2:
            self.last.between(count, start, width, theta + at, out + at, work)
            memcpy(second, out + at, count * sizeof(double))
        self.first.between(count, start, width, theta, out, work)
        self.mix(count, theta, second, False, out)

    cdef void log_hazard(self, Py_ssize_t count, const double* time, const double* theta, double* out) noexcept nogil:
        cdef double* survival = <double*>malloc((self.size + 1) * BLOCK * sizeof(double))
        cdef Py_ssize_t i, k
        self.logs(DENSITY, count, time, theta, out)
        if survival != NULL:
            self.logs(SURVIVAL, count, time, theta, survival)
        for k in range(self.size + 1):
            for i in range(count):
                out[k * BLOCK + i] -= NAN if survival == NULL else survival[k * BLOCK + i]
        free(survival)

    cdef void mix(
        self, Py_ssize_t count, const double* theta, const double* second, bint with_cured, double* out
    ) noexcept nogil:
        """The log of the weighted sum of the parts' terms, to which the cured add 1 if `with_cured`.

        `out` comes with the log of the first part's term and the derivatives of both. `second` has the other log.
        """
        cdef double[MOST_PARTS] own, prior, posterior
        cdef double top, total, log_cured, failed
        cdef Py_ssize_t shares = self.starts[self.n_parts], i, c, k
        for i in range(count):
            top = 0
            for c in range(self.n_parts):
                own[c] = second[i] if c else out[i]
                prior[c] = self.sign * theta[(shares + c) * BLOCK + i]
                top = max(top, prior[c])
            total = exp(-top)
            for c in range(self.n_parts):
                total += exp(prior[c] - top)
            log_cured = -top - log(total)

            top = log_cured if with_cured else -DBL_MAX
            for c in range(self.n_parts):
                prior[c] += log_cured
                top = max(top, prior[c] + own[c])
            total = exp(log_cured - top) if with_cured else 0
            for c in range(self.n_parts):
                posterior[c] = exp(prior[c] + own[c] - top)
                total += posterior[c]
            out[i] = top + log(total)

            for c in range(self.n_parts):
                posterior[c] /= total
                prior[c] = exp(prior[c])
                for k in range(self.starts[c] + 1, self.starts[c + 1] + 1):
                    out[k * BLOCK + i] = posterior[c] * out[k * BLOCK + i] if posterior[c] > 0 else 0
                out[(shares + c + 1) * BLOCK + i] = self.sign * (posterior[c] - prior[c])
            if with_cured and out[i] > NEAR_ONE:
                failed = 0
                for c in range(self.n_parts):
                    failed -= prior[c] * expm1(own[c])
                out[i] = log1p(-failed)
