"""The loops of `ordering`."""

import numpy as np

from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy


cdef inline int bit_length(uint64_t value) noexcept nogil:
    cdef int bits = 0
    while value:
        value = value >> 1
        bits = bits + 1
    return bits


def sort_keys(const double[:] values):
    """Integers that have each value's leading bits, and then its position."""
    cdef Py_ssize_t i, n = values.shape[0]
    result = np.empty(n, dtype=np.uint64)
    cdef uint64_t[::1] keys = result
    cdef uint64_t key, low = UINT64_MAX, high = 0
    cdef int dropped, bits = bit_length(n)
    cdef double value
    with nogil:
        for i in range(n):
            value = values[i] + 0.0  # turns -0 into 0
            memcpy(&key, &value, 8)
            key ^= <uint64_t>(<int64_t>key >> 63) | 1ULL << 63
            keys[i], low, high = key, min(low, key), max(high, key)
        dropped = max(bit_length(high - low) + bits - 64, 0)
        for i in range(n):
            keys[i] = (keys[i] - low) >> dropped << bits | <uint64_t>i
    return result


def follow_keys(uint64_t[::1] keys, const double[:] values):
    """Turn sorted keys into positions. Returns the values in that order, and whether any is below the one before."""
    cdef Py_ssize_t i, falls = 0, n = keys.shape[0]
    cdef uint64_t mask = (1ULL << bit_length(n)) - 1
    result = np.empty(n)
    cdef double[::1] ordered = result
    with nogil:
        for i in range(n):
            keys[i] &= mask
            ordered[i] = values[keys[i]]
        for i in range(1, n):
            falls += ordered[i] < ordered[i - 1]
    return result, falls > 0


def rank_ordered(const Py_ssize_t[::1] order, const double[::1] ordered, const uint8_t[::1] new):
    """The values that are `new`, and for each row the position among them of its own; row order[i] has ordered[i]."""
    cdef Py_ssize_t i, k = 0, n = order.shape[0]
    if not n == ordered.shape[0] == new.shape[0] or (n and not new[0]):
        raise ValueError("the arrays do not match")
    for i in range(n):
        k += new[i] != 0
    results = np.empty(k), np.empty(n, dtype=np.intp)
    cdef double[::1] distinct = results[0]
    cdef Py_ssize_t[::1] ranks = results[1]
    with nogil:
        for i in range(n - 1, -1, -1):  # backwards, so that the first of a tie is written last
            ranks[order[i]], distinct[k - 1] = k - 1, ordered[i]
            k -= new[i] != 0
    return results


def rank_small(const Py_ssize_t[:] keys, Py_ssize_t size):
    """The distinct ones of whole numbers from 0 up to `size`, in order, and each one's position among them."""
    cdef Py_ssize_t i, count = 0, n = keys.shape[0]
    cdef Py_ssize_t[::1] places = np.zeros(size, dtype=np.intp)
    for i in range(n):
        if not 0 <= keys[i] < size:
            raise ValueError("a key is out of range")
        places[keys[i]] = 1
    for i in range(size):
        count += places[i]
    results = np.empty(count + 1, dtype=np.intp), np.empty(n, dtype=np.intp)
    cdef Py_ssize_t[::1] distinct = results[0], ranks = results[1]
    with nogil:
        count = 0
        for i in range(size):
            distinct[count] = i
            places[i], count = count, count + places[i]
        for i in range(n):
            ranks[i] = places[keys[i]]
    return results[0][:count], results[1]


def search_in_order(const double[:] table, const double[:, :] values, bint right):
    """As `table.searchsorted`, by walking from each value's place to the next. Each row should rise or fall."""
    cdef Py_ssize_t i, j, k = 0, m = table.shape[0]
    result = np.empty((values.shape[0], values.shape[1]), dtype=np.intp)
    cdef Py_ssize_t[:, ::1] places = result
    cdef double value
    with nogil:
        for j in range(values.shape[0]):
            for i in range(values.shape[1]):
                value = values[j, i]
                while k < m and (table[k] <= value if right else table[k] < value):
                    k += 1
                while k and (table[k - 1] > value if right else table[k - 1] >= value):
                    k -= 1
                places[j, i] = k if value == value else m
    return result
