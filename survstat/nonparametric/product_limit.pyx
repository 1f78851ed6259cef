"""Products and sums over the steps of risk tables. Group g has the steps from starts[g] up to starts[g + 1].

docs/methods/nonparametric.md has the formulas, under "Kaplan-Meier and Nelson-Aalen" and "The log-rank test".
"""

import numpy as np

from libc.string cimport memset


def product_limit(
    const double[::1] at_risk, const double[::1] events, const double[::1] tied, const Py_ssize_t[::1] starts
):
    """Kaplan-Meier, the variance of its logarithm, Nelson-Aalen and its variance.

    Given `tied`, the last two take tied events one after another, as Fleming and Harrington do.
    """
    cdef Py_ssize_t g, k, _
    result = np.empty((4, at_risk.shape[0]))
    cdef double[:, ::1] out = result
    cdef double survival, greenwood, hazard, variance, n, d, share, inverse
    cdef bint split = tied is not None
    with nogil:
        for g in range(starts.shape[0] - 1):
            survival = 1
            greenwood = 0
            hazard = 0
            variance = 0
            for k in range(starts[g], starts[g + 1]):
                n = at_risk[k]
                d = events[k]
                inverse = 1 / n
                share = d * inverse
                survival *= (n - d) / n
                greenwood += share / (n - d)
                if split and tied[k] > 1:
                    d /= tied[k]
                    for _ in range(<Py_ssize_t>tied[k]):
                        hazard += d / n
                        variance += d / n / n
                        n -= d
                else:
                    hazard += share
                    variance += share * inverse
                out[0, k] = survival
                out[1, k] = greenwood
                out[2, k] = hazard
                out[3, k] = variance
    return result


def running_sum(const double[::1] values, const Py_ssize_t[::1] starts, bint backwards=False):
    """The cumulative sum within each group."""
    cdef Py_ssize_t g, j, k
    result = np.empty(values.shape[0])
    cdef double[::1] out = result
    cdef double total
    with nogil:
        for g in range(starts.shape[0] - 1):
            total = 0
            for j in range(starts[g], starts[g + 1]):
                k = starts[g] + starts[g + 1] - 1 - j if backwards else j
                total += values[k]
                out[k] = total
    return result


def rank_test_moments(
    const Py_ssize_t[::1] keys,
    const double[::1] joins,
    const double[::1] at_risk,
    const double[::1] events,
    const double[::1] time_weights,
    const Py_ssize_t[::1] starts,
    Py_ssize_t n_groups,
):
    """Each group's expected events, their covariance, and the size of the terms behind its diagonal.

    The keys are step * n_groups + group, and rise. Seen from the end, that group's number at risk changes by `joins`
    at that step. Each step counts its `time_weights`, or if those are None, 1. The covariance of two groups is minus
    the integral of the product of their numbers against the hypergeometric variance, which takes keys x groups work.
    """
    cdef Py_ssize_t i, a, b, step, stratum = starts.shape[0] - 1
    results = np.zeros(n_groups), np.zeros((n_groups, n_groups)), np.zeros(n_groups)
    cdef double[::1] expected = results[0], sizes = results[2], present = np.empty(n_groups)
    cdef double[:, ::1] out = results[1]
    cdef double[:, ::1] sums = np.empty((2, at_risk.shape[0]))  # `hazard` and `hypergeometric`, up to each step
    cdef double factor, n, share, hazard, hypergeometric
    cdef double* row
    with nogil:
        for a in range(stratum):
            hazard = 0
            hypergeometric = 0
            for step in range(starts[a], starts[a + 1]):
                n = max(at_risk[step], 1.0)
                factor = 1 if time_weights is None else time_weights[step]
                share = factor * events[step] / n
                hazard += share
                hypergeometric += factor * share * (n - events[step]) / (n * max(n - 1, 1.0))
                sums[0, step] = hazard
                sums[1, step] = hypergeometric
        for i in range(keys.shape[0] - 1, -1, -1):
            step = keys[i] // n_groups
            a = keys[i] % n_groups
            while step < starts[stratum]:
                stratum -= 1
                memset(&present[0], 0, n_groups * sizeof(double))
            factor = joins[i] * sums[1, step]
            row = &out[a, 0]
            for b in range(n_groups):
                row[b] += factor * present[b]
            row[a] += factor * joins[i] / 2
            present[a] += joins[i]
            expected[a] += joins[i] * sums[0, step]
        for a in range(n_groups):
            sizes[a] = 2 * out[a, a]
            out[a, a] = 0
            for b in range(a):
                factor = out[a, b] + out[b, a]
                out[a, b] = out[b, a] = -factor
                out[a, a] += factor  # each row sums to zero
                out[b, b] += factor
    return results
