"""Gehan's sums over pairs of rows, each in one pass over residuals in rising order.

A pair whose residuals differ by u costs max(u, 0) if the lower one is an event. Its corner is rounded by adding
width * t^2 / 4 for each of its events, where the closeness t = 1 - |u| / width runs from 1 at a tie to 0.
See "Gehan's estimator" in docs/methods/rank-regression.md.
"""

import numpy as np


cdef struct Window:
    # Over the rows already passed that are within the width: sums of a weight times 1, t and t^2.
    double mass, first, second


cdef inline void add(Window* window, double weight, double t) noexcept nogil:
    window.mass += weight
    window.first += weight * t
    window.second += weight * t * t


cdef inline void recede(Window* window, double step) noexcept nogil:
    """Lower every row's closeness by `step`."""
    window.second += step * (step * window.mass - 2 * window.first)
    window.first -= step * window.mass


cdef double one_side(
    const double* e,
    const double* w,
    const double* a,
    Py_ssize_t n,
    Py_ssize_t way,
    double width,
    double* gradient,
    double* width_derivative,
) noexcept nogil:
    """Add what each row gets from the rows below it (`way` 1) or above it (-1, from the last row). Returns the loss."""
    # The sums are kept relative to the current row, since differences of running totals would drown a narrow width.
    cdef Window empty = Window(0, 0, 0)
    cdef Window rows = empty
    cdef Window events = empty
    cdef double inverse = 1 / width if width > 0 else 0
    cdef double passed = 0  # the weight of the rows passed that count against the current one
    cdef double distance = 0  # their weighted distance from it
    cdef double value = 0
    cdef double interval, t, close
    cdef Py_ssize_t count, k, oldest = 0
    for count in range(n):
        k = way * count
        interval = way * (e[k] - e[k - way]) if count else 0
        distance += passed * interval
        if interval > width:
            rows = empty
            events = empty
            oldest = k
        else:
            recede(&rows, interval * inverse)
            recede(&events, interval * inverse)
            while way * (e[k] - e[oldest]) > width:
                t = 1 - way * (e[k] - e[oldest]) * inverse
                add(&rows, -w[oldest], t)
                add(&events, -a[oldest], t)
                oldest += way
        close = (w[k] * events.first + a[k] * rows.first) / 2
        gradient[k] += way * ((w[k] if way > 0 else a[k]) * passed - close)
        width_derivative[k] += way * (close - (w[k] * events.mass + a[k] * rows.mass) / 2)
        value += w[k] * distance + width / 4 * (w[k] * events.second + a[k] * rows.second)
        passed += a[k] if way > 0 else w[k]
        add(&rows, w[k], 1)
        add(&events, a[k], 1)
    return value


def pair_sums(const double[::1] e, const double[::1] weights, const double[::1] events, double width):
    """The loss, its gradient by residual, and that gradient's derivative by log(width). `events` are weighted."""
    cdef Py_ssize_t n = e.shape[0], last = n - 1
    if n == 0 or weights.shape[0] != n or events.shape[0] != n or not width >= 0:
        raise ValueError("there must be rows, a weight and an event for each, and a width from 0")
    result = np.zeros((2, n))
    cdef double[:, ::1] out = result
    cdef double value
    with nogil:
        value = one_side(&e[0], &weights[0], &events[0], n, 1, width, &out[0, 0], &out[1, 0])
        one_side(&e[last], &weights[last], &events[last], n, -1, width, &out[0, last], &out[1, last])
    return value, result[0], result[1]


def contrasts(
    const double[::1] e,
    const double[::1] weights,
    const double[::1] events,
    const double[:, ::1] v,
    double low,
    double high,
    double own,
    double other,
):
    """For each row k, a sum of v[k] - v[j] over the rows j with low <= e[j] - e[k] <= high.

    A term has the weight own * events[k] * weights[j] + other * weights[k] * events[j].
    """
    cdef Py_ssize_t n = e.shape[0], p = v.shape[1], k, c, first = 0, stop = 0
    if weights.shape[0] != n or events.shape[0] != n or v.shape[0] != n or not low <= high:
        raise ValueError("there must be a weight, an event and a row of v for each residual, and low <= high")
    result = np.empty((n, p))
    cdef double[:, ::1] out = result
    cdef double[::1] by_row = np.zeros(p), by_event = np.zeros(p)
    cdef double rows = 0, seen = 0, a, b
    with nogil:
        for k in range(n):
            while first < stop and e[first] - e[k] < low:
                rows -= weights[first]
                seen -= events[first]
                for c in range(p):
                    by_row[c] -= weights[first] * v[first, c]
                    by_event[c] -= events[first] * v[first, c]
                first += 1
            if first == stop:  # so that rounding does not outlast the rows that caused it
                rows = seen = 0
                for c in range(p):
                    by_row[c] = by_event[c] = 0
                while first < n and e[first] - e[k] < low:
                    first += 1
                stop = first
            while stop < n and e[stop] - e[k] <= high:
                rows += weights[stop]
                seen += events[stop]
                for c in range(p):
                    by_row[c] += weights[stop] * v[stop, c]
                    by_event[c] += events[stop] * v[stop, c]
                stop += 1
            a = own * events[k]
            b = other * weights[k]
            for c in range(p):
                out[k, c] = a * (rows * v[k, c] - by_row[c]) + b * (seen * v[k, c] - by_event[c])
    return result
