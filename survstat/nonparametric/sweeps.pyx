"""Passes over rows, and over the steps of risk tables. Group g has the steps from starts[g] up to starts[g + 1]."""

import numpy as np

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15


def few_values(const double[::1] values, Py_ssize_t most):
    """The distinct values, as they first occur, and each row's position among them; or None past `most` of them."""
    cdef int bits = (4 * int(most)).bit_length()
    cdef Py_ssize_t i, count = 0, probes = 0, n = values.shape[0]
    cdef uint64_t slot, mask = (<uint64_t>1 << bits) - 1
    cdef int32_t[::1] slots = np.zeros(mask + 1, dtype=np.int32)
    cdef double[::1] distinct = np.empty(most + 1)
    cdef Py_ssize_t[::1] codes = np.empty(n, dtype=np.intp)
    cdef double value
    with nogil:
        for i in range(n):
            value = values[i] + 0.0
            memcpy(&slot, &value, 8)
            slot = ((slot ^ (slot >> 32)) * GOLDEN) >> (64 - bits)
            while slots[slot] and distinct[slots[slot] - 1] != value:
                slot = (slot + 1) & mask
                probes += 1
            if not slots[slot]:
                distinct[count] = value
                count += 1
                slots[slot] = count
            if count > most or probes > 4 * n:
                count = -1
                break
            codes[i] = slots[slot] - 1
    return None if count < 0 else (np.asarray(distinct)[:count], np.asarray(codes))


def tally(
    const Py_ssize_t[::1] last,
    const Py_ssize_t[::1] first,
    const uint8_t[::1] event,
    const double[::1] weights,
    const Py_ssize_t[::1] starts,
):
    """The weight at risk, censored and with an event at each step, and the number of rows with an event.

    A row is at risk from step `first` (if None, from its group's first) to step `last`.
    """
    cdef Py_ssize_t i, g, k, present, m = starts[starts.shape[0] - 1]
    cdef bint weighted = weights is not None, delayed = first is not None
    cdef double[::1] at_risk = np.zeros(m)  # until the second pass, the weight that enters
    cdef double[:, ::1] ends = np.zeros((2, m))
    cdef double[::1] tied = np.zeros(m) if weighted else ends[1]
    cdef Py_ssize_t[::1] change = np.zeros(m if delayed else 0, dtype=np.intp)
    cdef double w, carried, entering
    with nogil:
        for i in range(last.shape[0]):
            w = weights[i] if weighted else 1.0
            ends[event[i], last[i]] += w
            if weighted:
                tied[last[i]] += event[i]
            if delayed:
                at_risk[first[i]] += w
                change[first[i]] -= 1
                change[last[i]] += 1
        for g in range(starts.shape[0] - 1):
            carried, present = 0, 0
            for k in range(starts[g + 1] - 1, starts[g] - 1, -1):
                carried = carried + ends[0, k] + ends[1, k]
                if delayed:
                    entering, at_risk[k] = at_risk[k], carried
                    present += change[k]
                    # Rows are counted too, so that rounding leaves no weight in an empty risk set.
                    carried = max(carried - entering, 0.0) if present else 0.0
                else:
                    at_risk[k] = carried
    return np.asarray(at_risk), np.asarray(ends[0]), np.asarray(ends[1]), np.asarray(tied)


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


def shared_exposure(
    const Py_ssize_t[::1] stratum,
    const Py_ssize_t[::1] group,
    const double[::1] joins,
    const double[::1] clock,
    Py_ssize_t n_groups,
):
    """The integral against a clock of the product of each two groups' numbers at risk, in marks x groups work.

    Marks come by stratum from the latest to the earliest. Each changes its group's number by `joins`.
    """
    cdef Py_ssize_t i, b
    cdef double[:, ::1] half = np.zeros((n_groups, n_groups))
    cdef double[::1] present = np.zeros(n_groups)
    cdef double factor
    cdef double* row
    with nogil:
        for i in range(group.shape[0]):
            if i and stratum[i] != stratum[i - 1]:
                memset(&present[0], 0, n_groups * sizeof(double))
            factor, row = joins[i] * clock[i], &half[group[i], 0]
            for b in range(n_groups):
                row[b] += factor * present[b]
            row[group[i]] += factor * joins[i] / 2
            present[group[i]] += joins[i]
    return np.asarray(half) + np.asarray(half).T
