"""The mean residual life of censored rows, in one pass from the largest residual down.

See "Buckley-James" in docs/methods/rank-regression.md.
"""

import numpy as np

from libc.stdint cimport uint8_t


def remaining(
    const Py_ssize_t[::1] order,
    const double[::1] ordered,
    const uint8_t[::1] new,
    const uint8_t[:] event,
    const double[:] weights,
):
    """For each censored row, the Kaplan-Meier mean of what is still to come; 0 for an event.

    `order` sorts the rows into `ordered`, in which `new` marks the first of each run of ties.
    """
    cdef Py_ssize_t i, k, n = order.shape[0], stop = n
    cdef bint weighted = weights is not None
    if not n == ordered.shape[0] == new.shape[0] == event.shape[0] or (weighted and weights.shape[0] != n):
        raise ValueError("the arrays must have one value a row")
    result = np.empty(n)
    cdef double[::1] out = result
    cdef double later = ordered[n - 1] if n else 0  # the next distinct residual above
    cdef double surviving = 0  # the share of its rows at risk that outlast it
    cdef double mean = 0  # the mean residual life beyond it
    cdef double at_risk = 0
    cdef double events = 0
    cdef double weight
    with nogil:
        for k in range(n - 1, -1, -1):
            weight = weights[order[k]] if weighted else 1.0
            at_risk += weight
            events += weight * event[order[k]]
            if new[k]:
                mean = later - ordered[k] + surviving * mean
                for i in range(k, stop):
                    out[order[i]] = mean * (1 - event[order[i]])
                surviving = (at_risk - events) / at_risk if at_risk > 0 else 0
                later = ordered[k]
                events = 0
                stop = k
    return result
