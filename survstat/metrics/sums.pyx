"""The sums over rows behind the Brier score and the AUC."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t

from survstat.losses.simd cimport vectorised


cdef inline double squared_error(double s, double t, double time, double failed, double alive) noexcept nogil:
    """A row's weighted error at t: `failed` is its weight once its time has passed, and `alive` its weight before."""
    cdef double error = s if time <= t else 1 - s
    return error * error * (failed if time <= t else alive)


cdef vectorised along_rows(
    const double* survival, Py_ssize_t n, double t, double scale, const double* time, const double* failed,
    const double* weights, double* out,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = squared_error(survival[i], t, time[i], failed[i], weights[i] * scale)
    return 0


cdef vectorised along_times(
    const double* survival, Py_ssize_t count, const double* times, const double* scales, double time, double failed,
    double weight, double* out,
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        out[k] += squared_error(survival[k], times[k], time, failed, weight * scales[k])
    return 0


def squared_errors(
    survival, const double[::1] times, const double[::1] scales, const double[::1] time, const double[::1] failed,
    const double[::1] weights,
):
    """For each of `times`, the sum over rows of the squared error in `survival` (rows x times, in either layout).

    A row counts with weight `failed` from its `time` on, and with `weights` x `scales` before.
    """
    cdef Py_ssize_t i, k, n = len(time), count = len(times)
    if survival.shape != (n, count) or not n == len(failed) == len(weights) > 0 or not len(scales) == count > 0:
        raise ValueError("the arrays do not match")
    cdef const double[:, ::1] table
    result = np.zeros(count)
    cdef double[::1] out = result
    if survival.flags.f_contiguous:
        table, errors = survival.T, np.empty(n)
        out = errors
        for k in range(count):
            with nogil:
                along_rows(&table[k, 0], n, times[k], scales[k], &time[0], &failed[0], &weights[0], &out[0])
            result[k] = errors.sum()
    else:
        table = np.ascontiguousarray(survival)
        with nogil:
            for i in range(n):
                along_times(&table[i, 0], count, &times[0], &scales[0], time[i], failed[i], weights[i], &out[0])
    return result


def errors_by_row(
    const double[:, :] survival, const double[::1] times, const double[::1] scales, const double[::1] shares,
    const double[::1] time, const double[::1] failed, const double[::1] weights,
):
    """The same errors, summed instead for each row over the times, which count by their `shares`."""
    cdef Py_ssize_t i, k, n = survival.shape[0], count = survival.shape[1]
    if not n == len(time) == len(failed) == len(weights) or not count == len(times) == len(scales) == len(shares):
        raise ValueError("the arrays do not match")
    result = np.zeros(n)
    cdef double[::1] out = result
    cdef double error
    with nogil:
        for k in range(count):
            for i in range(n):
                error = squared_error(survival[i, k], times[k], time[i], failed[i], weights[i] * scales[k])
                out[i] += shares[k] * error
    return result


cdef vectorised ranked_pairs(
    const int64_t* order, const uint8_t* last_tied, Py_ssize_t n, const double* times, Py_ssize_t count,
    const double* time, const double* failed, const double* weights, double* cases, double* controls, double* agree,
    double* tied_cases, double* tied_controls,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double t, as_case, as_control
    for i in range(n):
        t, as_case, as_control = time[order[i]], failed[order[i]], weights[order[i]]
        for k in range(count):
            tied_cases[k] += as_case if t <= times[k] else 0
            tied_controls[k] += 0 if t <= times[k] else as_control
        if last_tied[i]:
            for k in range(count):
                agree[k] += tied_cases[k] * (controls[k] + 0.5 * tied_controls[k])
            for k in range(count):
                cases[k] += tied_cases[k]
                tied_cases[k] = 0
            for k in range(count):
                controls[k] += tied_controls[k]
                tied_controls[k] = 0
    return 0


def areas_under_roc(
    const int64_t[::1] order, const uint8_t[::1] last_tied, const double[::1] times, const double[::1] time,
    const double[::1] failed, const double[::1] weights,
):
    """For each of `times`, the weighted share of (case, control) pairs in which the case has the higher risk.

    `order` sorts the rows by risk, and `last_tied` marks in that order the last row of each risk. A row is a case
    of weight `failed` from its `time` on, and a control of weight `weights` before.
    """
    cdef Py_ssize_t n = len(order), count = len(times)
    if not 0 < n == len(last_tied) == len(time) == len(failed) == len(weights) or not count:
        raise ValueError("the arrays do not match")
    sums = np.zeros((5, count))
    cdef double[:, ::1] s = sums
    with nogil:
        ranked_pairs(
            &order[0], &last_tied[0], n, &times[0], count, &time[0], &failed[0], &weights[0],
            &s[0, 0], &s[1, 0], &s[2, 0], &s[3, 0], &s[4, 0],
        )
    with np.errstate(invalid="ignore"):
        return sums[2] / sums[0] / sums[1]
