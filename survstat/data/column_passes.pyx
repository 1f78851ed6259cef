"""Single passes over columns. Each stands for several calls of NumPy, which on a few hundred rows cost far more."""

import numpy as np

from libc.math cimport INFINITY, NAN, fabs, floor, isinf, isnan
from libc.stdint cimport uint8_t


def all_finite(const double[:, :] values):
    cdef Py_ssize_t i, j, n = values.shape[1]
    cdef double[4] zeros = [0, 0, 0, 0]  # NaN, once a value is not finite
    with nogil:
        for j in range(values.shape[0]):
            for i in range(0, n - 3, 4):
                zeros[0] += values[j, i] * 0
                zeros[1] += values[j, i + 1] * 0
                zeros[2] += values[j, i + 2] * 0
                zeros[3] += values[j, i + 3] * 0
            for i in range(n - n % 4, n):
                zeros[0] += values[j, i] * 0
    return zeros[0] + zeros[1] + zeros[2] + zeros[3] == 0


def all_occur(const Py_ssize_t[:] codes, uint8_t[::1] used):
    """Whether every code occurs, as the first rows usually show. `used`, at first all 0, marks those that do."""
    cdef Py_ssize_t i, size = used.shape[0], left = size
    for i in range(codes.shape[0]):
        if 0 <= codes[i] < size and not used[codes[i]]:
            used[codes[i]] = 1
            left = left - 1
            if not left:
                break
    return not left


def rank_close_integers(const double[:] values):
    """Each value's position among the distinct ones, or -1 for NaN, and a list of those in order.

    This needs no hashing or sorting, but gives None unless the values are whole and lie close together.
    """
    cdef Py_ssize_t i, k, count = 0, n = values.shape[0]
    cdef double value, low = INFINITY, high = -INFINITY
    for i in range(n):
        value = values[i]
        low = value if value < low else low
        high = value if value > high else high
    if not (0 <= high - low <= n and fabs(low) < 1e14 and low == floor(low)):
        return None
    result = np.empty(n, dtype=np.intp)
    cdef Py_ssize_t[::1] codes = result, ranks = np.zeros(<Py_ssize_t>(high - low) + 1, dtype=np.intp)
    cdef Py_ssize_t first = <Py_ssize_t>low
    for i in range(n):
        if isnan(values[i]):
            codes[i] = -1
            continue
        k = <Py_ssize_t>values[i]
        if k != values[i]:
            return None
        codes[i] = k - first
        ranks[k - first] = 1
    distinct = []
    for k in range(ranks.shape[0]):
        if ranks[k]:
            distinct.append(first + k)
            ranks[k] = count
            count = count + 1
    if count < ranks.shape[0]:
        for i in range(n):
            codes[i] = ranks[codes[i]] if codes[i] >= 0 else -1
    return result, distinct


def extremes(const double[:] values):
    """The least value and the greatest, NaN aside, and whether they could be a status: all 0, 1 or 2."""
    cdef Py_ssize_t i
    cdef double value, low = INFINITY, high = -INFINITY
    cdef bint other = False
    with nogil:
        for i in range(values.shape[0]):
            value = values[i]
            low = value if value < low else low
            high = value if value > high else high
            other |= (value != 0) & (value != 1) & (value != 2) & (value == value)
    return low, high, not other


def censored_bounds(const double[:] times, const double[:] status, double censored, double beyond):
    """The times, and their other bounds: the time again for an event, and `beyond` where `status` is `censored`.

    Both are NaN if the time or the status is. Also returns the numbers of missing and of infinite times.
    """
    cdef Py_ssize_t i, missing = 0, infinite = 0, n = times.shape[0]
    if status.shape[0] != n:
        raise ValueError("there must be one status a time")
    results = np.empty(n), np.empty(n)
    cdef double[::1] own = results[0], other = results[1]
    cdef double[2] bound = [0, beyond]  # a look-up, since events at random would mispredict a branch
    with nogil:
        for i in range(n):
            own[i] = bound[0] = NAN if isnan(status[i]) else times[i]
            other[i] = bound[(status[i] == censored) & (own[i] == own[i])]
            missing += isnan(times[i]) != 0
            infinite += isinf(own[i]) != 0
    return *results, missing, infinite
