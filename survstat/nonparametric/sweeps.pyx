"""Passes over the steps of risk tables. Group g has the steps from starts[g] up to starts[g + 1]."""

import numpy as np

from libc.string cimport memset


def product_limit(
    const double[::1] at_risk, const double[::1] events, const double[::1] tied, const Py_ssize_t[::1] starts
):
    """Kaplan-Meier, the variance of its logarithm, Nelson-Aalen and its variance.

    Given `tied`, the last two take tied events one after another, as Fleming and Harrington do.
    """
    cdef Py_ssize_t g, k, _
    cdef double[:, ::1] out = np.empty((4, at_risk.shape[0]))
    cdef double survival, greenwood, hazard, variance, n, d, share, inverse
    cdef bint split = tied is not None
    with nogil:
        for g in range(starts.shape[0] - 1):
            survival, greenwood, hazard, variance = 1, 0, 0, 0
            for k in range(starts[g], starts[g + 1]):
                n, d = at_risk[k], events[k]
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
                out[0, k], out[1, k], out[2, k], out[3, k] = survival, greenwood, hazard, variance
    return np.asarray(out)


def running_sum(const double[::1] values, const Py_ssize_t[::1] starts, bint backwards=False):
    """The cumulative sum within each group."""
    cdef Py_ssize_t g, j, k
    cdef double[::1] out = np.empty(values.shape[0])
    cdef double total
    with nogil:
        for g in range(starts.shape[0] - 1):
            total = 0
            for j in range(starts[g], starts[g + 1]):
                k = starts[g] + starts[g + 1] - 1 - j if backwards else j
                total += values[k]
                out[k] = total
    return np.asarray(out)


def jackknife(
    const Py_ssize_t[::1] step,
    const Py_ssize_t[::1] cluster,
    const double[::1] jump,
    const double[::1] joins,
    const double[::1] drift,
    const Py_ssize_t[::1] starts,
    Py_ssize_t n_clusters,
):
    """The sum over clusters of their squared influence at each step, in one pass.

    A cluster's influence is level + exposure * drift[k]. Only its own marks, which come in order of `step`, change
    its level (by `jump`) and exposure (by `joins`), so three running sums give the total at any step.
    """
    cdef Py_ssize_t g, k, c, i = 0, begun
    cdef double[:, ::1] state = np.zeros((n_clusters, 2))
    cdef double[::1] out = np.empty(drift.shape[0])
    cdef long double levels, products, exposures, level, exposure
    with nogil:
        for g in range(starts.shape[0] - 1):
            levels, products, exposures, begun = 0, 0, 0, i
            for k in range(starts[g], starts[g + 1]):
                while i < step.shape[0] and step[i] == k:
                    c = cluster[i]
                    level, exposure = state[c, 0], state[c, 1]
                    levels -= level * level
                    products -= level * exposure
                    exposures -= exposure * exposure
                    state[c, 0] += jump[i]
                    state[c, 1] += joins[i]
                    level, exposure = state[c, 0], state[c, 1]
                    levels += level * level
                    products += level * exposure
                    exposures += exposure * exposure
                    i += 1
                out[k] = max(levels + drift[k] * (2 * products + drift[k] * exposures), 0)
            for k in range(begun, i):
                state[cluster[k], 0] = state[cluster[k], 1] = 0
    return np.asarray(out)


def rank_test_moments(
    const Py_ssize_t[::1] keys,
    const double[::1] joins,
    const double[::1] hazard,
    const double[::1] clock,
    const Py_ssize_t[::1] starts,
    Py_ssize_t n_groups,
):
    """Each group's expected events, their covariance, and the size of the terms behind its diagonal.

    A mark has the key step * n_groups + group, and the keys rise. Seen from the end, it changes its group's number at
    risk by `joins`. `hazard` and `clock` are cumulative. The covariance of two groups is minus the integral against the
    clock of the product of their numbers, which takes marks x groups work.
    """
    cdef Py_ssize_t i, a, b, step, stratum = starts.shape[0] - 1
    results = np.zeros(n_groups), np.zeros((n_groups, n_groups)), np.zeros(n_groups)
    cdef double[::1] expected = results[0], sizes = results[2], present = np.empty(n_groups)
    cdef double[:, ::1] out = results[1]
    cdef double factor
    cdef double* row
    with nogil:
        for i in range(keys.shape[0] - 1, -1, -1):
            step, a = keys[i] // n_groups, keys[i] % n_groups
            while step < starts[stratum]:
                stratum -= 1
                memset(&present[0], 0, n_groups * sizeof(double))
            factor, row = joins[i] * clock[step], &out[a, 0]
            for b in range(n_groups):
                row[b] += factor * present[b]
            row[a] += factor * joins[i] / 2
            present[a] += joins[i]
            expected[a] += joins[i] * hazard[step]
        for a in range(n_groups):
            sizes[a], out[a, a] = 2 * out[a, a], 0
            for b in range(a):
                factor = out[a, b] + out[b, a]
                out[a, b] = out[b, a] = -factor
                out[a, a] += factor  # each row sums to zero
                out[b, b] += factor
    return results
