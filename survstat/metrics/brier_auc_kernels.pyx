"""The sums over rows behind the Brier score and the AUC: docs/methods/metrics.md, "The Brier score" and "The AUC".

`censoring.WeightedOutcomes` defines the rows' weights.
"""

import numpy as np

from libc.stdint cimport int64_t, uint8_t

from survstat._util.simd cimport vectorised


cdef struct RowWeights:
    Py_ssize_t n
    const double* time
    const double* failed
    const double* competing
    const double* followed


cdef RowWeights pointers(outcomes, Py_ssize_t n, times, scales) except *:
    """Pointers to its arrays, which are valid while `outcomes` lives."""
    cdef const double[::1] time = outcomes.time
    cdef const double[::1] failed = outcomes.failed
    cdef const double[::1] competing = outcomes.competing
    cdef const double[::1] followed = outcomes.followed
    if not 0 < n == len(time) == len(failed) == len(competing) == len(followed) or not len(times) == len(scales) > 0:
        raise ValueError("the arrays do not match")
    return RowWeights(n, &time[0], &failed[0], &competing[0], &followed[0])


cdef inline double squared_error(
    double s, double t, double time, double failed, double competing, double followed
) noexcept nogil:
    return s * s * (failed if time <= t else 0) + (1 - s) * (1 - s) * (competing if time <= t else followed)


cdef vectorised along_rows(const double* survival, RowWeights rows, double t, double scale, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows.n):
        out[i] = squared_error(
            survival[i], t, rows.time[i], rows.failed[i], rows.competing[i], rows.followed[i] * scale
        )
    return 0


cdef vectorised along_times(
    const double* survival, RowWeights rows, const double* times, const double* scales, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double time, failed, competing, followed
    for i in range(rows.n):
        time = rows.time[i]
        failed = rows.failed[i]
        competing = rows.competing[i]
        followed = rows.followed[i]
        for k in range(count):
            out[k] += squared_error(survival[i * count + k], times[k], time, failed, competing, followed * scales[k])
    return 0


def errors_by_time(survival, const double[::1] times, const double[::1] scales, outcomes):
    """The weighted squared errors in `survival` (rows x times), summed over the rows. It may lie in either order."""
    cdef RowWeights rows = pointers(outcomes, len(survival), times, scales)
    if survival.shape[1] != len(times):
        raise ValueError("the arrays do not match")
    result = np.zeros(len(times))
    cdef double[::1] out = result
    cdef const double[:, ::1] table
    cdef double[::1] by_row
    cdef Py_ssize_t k
    if survival.flags.f_contiguous:
        table = survival.T
        errors = np.empty(rows.n)
        by_row = errors
        for k in range(len(times)):
            with nogil:
                along_rows(&table[k, 0], rows, times[k], scales[k], &by_row[0])
            result[k] = errors.sum()
    else:
        table = np.ascontiguousarray(survival)
        with nogil:
            along_times(&table[0, 0], rows, &times[0], &scales[0], times.shape[0], &out[0])
    return result


cdef vectorised ranked_pairs(
    const int64_t* order, const uint8_t* last_tied, RowWeights rows, const double* times, const double* scales,
    Py_ssize_t count, double* cases, double* controls, double* concordant, double* tied_cases, double* tied_controls,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double time, failed, competing, followed, before
    for i in range(rows.n):
        time = rows.time[order[i]]
        failed = rows.failed[order[i]]
        competing = rows.competing[order[i]]
        followed = rows.followed[order[i]]
        for k in range(count):
            tied_cases[k] += failed if time <= times[k] else 0
        for k in range(count):
            before = followed * scales[k]
            tied_controls[k] += competing if time <= times[k] else before
        if last_tied[i]:
            for k in range(count):
                concordant[k] += tied_cases[k] * (controls[k] + 0.5 * tied_controls[k])
            for k in range(count):
                cases[k] += tied_cases[k]
                tied_cases[k] = 0
            for k in range(count):
                controls[k] += tied_controls[k]
                tied_controls[k] = 0
    return 0


def areas_under_roc(
    const int64_t[::1] order, const uint8_t[::1] last_tied, const double[::1] times, const double[::1] scales, outcomes
):
    """For each of `times`, the weighted share of (case, control) pairs in which the case has the higher risk.

    `order` sorts the rows by risk, and `last_tied` marks in that order the last row of each risk.
    """
    cdef RowWeights rows = pointers(outcomes, min(len(order), len(last_tied)), times, scales)
    sums = np.zeros((5, len(times)))
    cdef double[:, ::1] s = sums
    with nogil:
        ranked_pairs(
            &order[0], &last_tied[0], rows, &times[0], &scales[0], times.shape[0],
            &s[0, 0], &s[1, 0], &s[2, 0], &s[3, 0], &s[4, 0],
        )
    cases, controls, concordant = sums[:3]
    with np.errstate(invalid="ignore"):
        return concordant / cases / controls
