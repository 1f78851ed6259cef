"""Which times are equal but for rounding.

Arithmetic leaves an error in a time's last digits. A difference of two dates has the dates' error, which is larger, and
shows only in being minute beside the spacing of the times. That spacing is measured without regard to the origin or to
outliers, and in the data's own unit, so none of the three changes which times tie.
"""

import numpy as np

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport fabs
from libc.stdint cimport uint8_t

cdef enum:
    STRETCHES = 8  # into which the distinct times are cut, with equal numbers in each
    OUTLYING = 2  # the widest stretches, which are passed over: there may be outliers at both ends
    BUCKETS = 65536  # of equal width, which spare most times a search among the ties
    FEW = 32  # distinct times, which may be only two or three in many roundings, and so show no spacing

cdef double LAST_DIGITS = 2 * DBL_EPSILON  # of a time: two to four floats, which is under a microsecond of Unix time
cdef double OF_STRETCH = 1e-9  # enough for differences of dates in decimal years; a second in 250 years
cdef double OF_FEW = 1e-12  # of their size: enough for differences of ages
cdef double OF_TIME = 1.5e-8  # R's tolerance. No wider share of a time is rounding, so tiny times stay apart
cdef double AT_ZERO = 1e-5  # of the data's rounding: what is left where a difference should have been 0


cdef inline double slack_at(double time, double rounding) noexcept nogil:
    cdef double inherited = OF_TIME * fabs(time)
    if rounding == 0:
        return 0
    if time <= 0:
        inherited = max(inherited, AT_ZERO * rounding)
    return max(LAST_DIGITS * fabs(time), min(inherited, rounding))


cdef inline Py_ssize_t bucket_of(double time, double least, double width) noexcept nogil:
    cdef double place = (time - least) / width
    return <Py_ssize_t>min(place, <double>BUCKETS) if place > 0 else 0


def rounding_of(const double[:] ordered):
    """The widest gap that finite times, in rising order, may have inherited from larger numbers. It is above 0."""
    cdef Py_ssize_t i, k = 0, place = 0, gaps = 0, n = ordered.shape[0]
    cdef double[STRETCHES + 1] edges
    if not n:
        return DBL_MIN
    with nogil:
        for i in range(1, n):
            gaps += ordered[i] > ordered[i - 1]
        for i in range(n):
            place += i > 0 and ordered[i] > ordered[i - 1]
            while k <= STRETCHES and k * gaps < (place + 1) * STRETCHES:
                edges[k] = ordered[i]
                k += 1
    widths = sorted([edges[k + 1] - edges[k] for k in range(STRETCHES)])
    cdef double stretch = widths[STRETCHES - 1 - OUTLYING]
    cdef double rounding = OF_STRETCH * stretch
    cdef double size = max(fabs(edges[OUTLYING]), fabs(edges[STRETCHES - OUTLYING]))
    cdef double unspaced = min(OF_STRETCH * (edges[STRETCHES] - edges[0]), OF_FEW * size)
    if gaps < FEW and stretch <= unspaced:
        rounding = unspaced
    return max(rounding, DBL_MIN)


def slack(const double[:] times, double rounding):
    """How far a time may be from each of these and be tied with it, given the `rounding_of` the data."""
    cdef Py_ssize_t i
    result = np.empty(times.shape[0])
    cdef double[::1] out = result
    with nogil:
        for i in range(times.shape[0]):
            out[i] = slack_at(times[i], rounding)
    return result


def mark_gaps(const double[:] ordered, double rounding):
    """Whether each time is the first of a tie. Each is compared with the last such, so ties do not chain."""
    cdef Py_ssize_t i, n = ordered.shape[0]
    result = np.ones(n, dtype=bool)
    cdef uint8_t[::1] new = result
    cdef double gap, first = ordered[0] if n else 0
    with nogil:
        for i in range(1, n):
            gap = ordered[i] - first
            if gap > max(rounding, LAST_DIGITS * fabs(first)) or gap > slack_at(first, rounding):
                first = ordered[i]
            else:
                new[i] = False
    return result


def moved_to(const double[:] times, const double[::1] firsts, const double[::1] margins):
    """`times`, with any that is within its margin of one of the rising `firsts` moved there."""
    cdef Py_ssize_t i, k, bucket, low, high, count = firsts.shape[0]
    result = np.array(times)
    if not count:
        return result
    cdef double[::1] out = result
    cdef double least = firsts[0] - margins[0], most = firsts[count - 1] + margins[count - 1]
    cdef double width = max((most - least) / BUCKETS, DBL_MIN)
    cdef uint8_t[::1] occupied = np.zeros(BUCKETS + 1, np.uint8)
    with nogil:
        for k in range(count):
            low = bucket_of(firsts[k] - margins[k], least, width)
            for bucket in range(low, bucket_of(firsts[k] + margins[k], least, width) + 1):
                occupied[bucket] = True
        for i in range(out.shape[0]):
            if not (least <= out[i] <= most and occupied[bucket_of(out[i], least, width)]):
                continue
            low = 0
            high = count - 1
            while low < high:
                k = (low + high) // 2
                if firsts[k] + margins[k] < out[i]:
                    low = k + 1
                else:
                    high = k
            if fabs(out[i] - firsts[low]) <= margins[low]:
                out[i] = firsts[low]
    return result
