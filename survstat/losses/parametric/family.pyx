"""What a family of distributions supplies, and what follows. See "Intervals" in docs/methods/parametric.md."""

import numpy as np

from libc.math cimport INFINITY, NAN, exp, expm1, log

from survstat.losses.base cimport BLOCK

cdef double NEARLY_CERTAIN = -1e-100  # a log S above this is about to underflow, and log F is not
cdef double CANCELLING = 1e-3  # two logs that differ by less than this share lose three digits when subtracted
cdef double DEEP_TAIL = 10  # but however large they are, a difference of 0.01 means a density that is far from flat
cdef double NARROW = 0.05  # in log time, the widest interval over which a density is smooth enough for three nodes
cdef double NOTHING_LEFT = 50  # a tail that is this much smaller, in logs, changes no digit of the other
cdef double GAUSS_NODE = 0.3872983346207417  # sqrt(3 / 5) / 2: the outer nodes' distance from the middle of (0, 1)


cdef class Family:
    """Distributions of a time, with `size` unconstrained parameters. Covariates act on the first by default.

    If `logarithmic`, every time here is a log time, and densities and hazards are those of the log time.

    The C methods take up to BLOCK rows. Parameter k of row i is theta[k * BLOCK + i]. The result for that row is
    out[i], and its derivative in parameter k is out[(k + 1) * BLOCK + i].
    """

    def __init__(self, Py_ssize_t size, bint logarithmic):
        self.size = size
        self.logarithmic = logarithmic

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil:
        """The log of the density, survival function, distribution function or hazard, inside the support."""

    cdef void negative_density(self, const double* time, const double* theta, double* out) noexcept nogil:
        """`logs` of minus the density, for one row whose S rises, as a spline's can. Otherwise minus infinity."""
        out[0] = -INFINITY

    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil:
        """A change in parameter k that matters moderately to one row."""
        return 1

    cdef void between(
        self, Py_ssize_t count, const double* start, const double* width, const double* theta, double* out, double* work
    ) noexcept nogil:
        """log P(start < T <= start + width). `work` is twice as large as `out`."""
        cdef double[BLOCK] stop
        cdef double* far = work + (self.size + 1) * BLOCK
        cdef double drop, odds
        cdef Py_ssize_t i, k
        for i in range(count):
            stop[i] = start[i] + width[i]
        self.logs(SURVIVAL, count, start, theta, out)
        self.logs(SURVIVAL, count, stop, theta, far)
        for i in range(count):
            if far[i] > NEARLY_CERTAIN:
                self.logs(CDF, 1, &stop[i], theta + i, out + i)
                self.logs(CDF, 1, start + i, theta + i, far + i)
            drop = out[i] - far[i]
            if drop < CANCELLING * min(-far[i], DEEP_TAIL) and (width[i] < NARROW or not self.logarithmic):
                self.narrow(start[i], width[i], theta + i, out + i, work)
            elif drop < NOTHING_LEFT:
                odds = 1 / expm1(drop)
                out[i] += log_complement(-drop)
                for k in range(1, self.size + 1):
                    out[k * BLOCK + i] += odds * (out[k * BLOCK + i] - far[k * BLOCK + i])

    cdef void narrow(self, double start, double width, const double* theta, double* out, double* work) noexcept nogil:
        """`between` for a row whose two tails would cancel: the density under Gauss's three-point rule."""
        cdef double time, share, total = 8. / 18
        cdef Py_ssize_t side, k
        time = start + width / 2
        self.logs(DENSITY, 1, &time, theta, out)
        for k in range(1, self.size + 1):
            out[k * BLOCK] *= total
        for side in range(2):
            time = start + width * (0.5 + (2 * side - 1) * GAUSS_NODE)
            self.logs(DENSITY, 1, &time, theta, work)
            share = exp(work[0] - out[0]) * 5 / 18
            total += share
            for k in range(1, self.size + 1):
                out[k * BLOCK] += share * work[k * BLOCK]
        out[0] += log(total * width)
        for k in range(1, self.size + 1):
            out[k * BLOCK] /= total

    def evaluate(self, Kind kind, const double[:, :] times, const double[:, :] parameters, bint gradient=False):
        """`logs` at times x rows, for parameters x rows. A time that is not finite gives NaN.

        With `gradient`, the result has a first axis more: the values, then their derivatives in each parameter.
        """
        cdef Py_ssize_t n = times.shape[1], depth = 1 + gradient * self.size, first = 0, count, i, j, k
        if parameters.shape[0] != self.size or parameters.shape[1] != n:
            raise ValueError("the parameters do not match the family or the times")
        result = np.empty((depth, times.shape[0], n))
        cdef double[:, :, ::1] values = result
        cdef double[:, ::1] theta = np.empty((self.size, BLOCK)), out = np.empty((self.size + 1, BLOCK))
        cdef double[BLOCK] time
        cdef double[BLOCK] missing, blank  # 0, or NaN unless the parameters, and the time too, are finite
        with nogil:
            while first < n:
                count = min(<Py_ssize_t>BLOCK, n - first)
                for i in range(count):
                    missing[i] = 0
                for k in range(self.size):
                    for i in range(count):
                        theta[k, i] = parameters[k, first + i]
                        missing[i] += 0 * theta[k, i]
                for j in range(times.shape[0]):
                    for i in range(count):
                        blank[i] = missing[i] + 0 * times[j, first + i]
                        time[i] = times[j, first + i] if blank[i] == 0 else 1
                    self.logs(kind, count, time, &theta[0, 0], &out[0, 0])
                    for k in range(depth):
                        for i in range(count):
                            values[k, j, first + i] = out[k, i] if blank[i] == 0 else NAN
                first += count
        return result if gradient else result[0]
