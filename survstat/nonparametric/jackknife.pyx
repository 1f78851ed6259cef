"""The infinitesimal jackknife's variance of a sum over a risk table's steps, at every step in one pass.

See "The infinitesimal jackknife" in docs/methods/nonparametric.md.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.stdint cimport uint8_t

from survstat._util.compensated cimport Sum, add, value_of

cdef double CANCELLED = 16 * DBL_EPSILON  # of its terms: a variance below this is only their rounding

cdef enum:
    JOINS, CENSORED, EVENT


cdef struct Change:
    # A row's entry to the risk set, or its exit.
    double weight
    Py_ssize_t unit  # the row's cluster; without clusters, its first step, or -1 if that is its group's
    int kind


cdef struct Totals:
    Sum levels, products, exposures  # the sums over clusters of level^2, level * exposure and exposure^2


cdef inline void count(Totals* totals, const double* state, double sign) noexcept nogil:
    """Put a cluster's terms into the totals, or with a `sign` of -1 take them out."""
    add(&totals.levels, sign * (state[0] * state[0]))
    add(&totals.products, sign * (state[0] * state[1]))
    add(&totals.exposures, sign * (state[1] * state[1]))


cdef inline void move(Totals* totals, double* state, double jump, double joins) noexcept nogil:
    """Add to a cluster's `state`, which is its level and its exposure. The terms taken out are those once put in."""
    count(totals, state, -1)
    state[0] += jump
    state[1] += joins
    count(totals, state, 1)


cdef inline double variance_at(const Totals* totals, double compensator) noexcept nogil:
    cdef double squares = value_of(totals.levels) + compensator * compensator * value_of(totals.exposures)
    cdef double variance = squares + 2 * compensator * value_of(totals.products)
    return variance if variance > CANCELLED * abs(squares) else 0


cdef class Jackknife:
    """Where each row joins the risk set and where it leaves, in order of step. The arguments are those of `Places`."""

    cdef object memory
    cdef Change* changes
    cdef Py_ssize_t[::1] ends  # of each step's changes
    cdef const Py_ssize_t[::1] starts
    cdef Py_ssize_t n_clusters
    cdef bint delayed

    def __init__(
        self,
        const Py_ssize_t[::1] starts,
        const Py_ssize_t[:] first,
        const Py_ssize_t[:] last,
        const uint8_t[:] event,
        const double[:] weights,
        const Py_ssize_t[:] cluster,
    ):
        cdef Py_ssize_t i, k, unit, size, total = 0, n = last.shape[0]
        cdef bint delayed = first is not None, clustered = cluster is not None
        cdef double[::1] memory = np.empty((1 + delayed) * n * sizeof(Change) // sizeof(double))
        cdef Py_ssize_t[::1] ends = np.zeros(starts[starts.shape[0] - 1], dtype=np.intp)
        self.memory = memory
        self.changes = <Change*>&memory[0]
        self.ends = ends
        self.starts = starts
        with nogil:  # a counting sort by step
            for i in range(n):
                ends[last[i]] += 1
                if delayed:
                    ends[first[i]] += 1
            for k in range(ends.shape[0]):
                size = ends[k]
                ends[k] = total
                total += size
            for i in range(n):
                unit = cluster[i] if clustered else first[i] if delayed else -1
                if delayed:
                    self.changes[ends[first[i]]] = Change(weights[i], unit, JOINS)
                    ends[first[i]] += 1
                self.changes[ends[last[i]]] = Change(weights[i], unit, EVENT if event[i] else CENSORED)
                ends[last[i]] += 1
                if clustered:
                    self.n_clusters = max(self.n_clusters, unit + 1)
        self.delayed = delayed

    def variances(self, const double[:] by_event, const double[:] by_risk):
        """The sum over clusters of their squared influence on the sum up to each step. See `Influence`.

        A cluster's influence is level + exposure * compensator, where the last is the sum of `by_risk` so far. Only
        its own entries and exits change its level and exposure, so three running sums give the total at any step.
        """
        if not by_event.shape[0] == by_risk.shape[0] == self.ends.shape[0]:
            raise ValueError("there must be one value a step")
        result = np.empty(by_risk.shape[0])
        cdef double[::1] out = result, before = np.empty(by_risk.shape[0])  # the compensator up to each step
        cdef double[:, ::1] states = np.zeros((self.n_clusters + 1, 2))
        cdef double* state = &states[0, 0]
        cdef Py_ssize_t g, k, i = 0, begun, stop
        cdef double compensator, gained, variance
        cdef Totals totals
        cdef Change change
        with nogil:
            for g in range(self.starts.shape[0] - 1):
                totals = Totals(Sum(0, 0), Sum(0, 0), Sum(0, 0))
                compensator = 0
                variance = 0
                begun = i
                stop = self.ends[self.starts[g + 1] - 1]
                if not self.delayed:  # every row joins at once
                    for k in range(begun, stop):
                        if self.n_clusters:
                            state = &states[self.changes[k].unit, 0]
                        else:
                            state[1] = 0
                        move(&totals, state, 0, self.changes[k].weight)
                for k in range(self.starts[g], self.starts[g + 1]):
                    before[k] = compensator
                    compensator += by_risk[k]
                    while i < self.ends[k]:
                        change = self.changes[i]
                        i = i + 1
                        if self.n_clusters:
                            state = &states[change.unit, 0]
                        else:  # a row on its own needs no record
                            state[1] = 0 if change.kind == JOINS else change.weight
                            state[0] = 0 if change.unit < 0 else -state[1] * before[change.unit]
                        if change.kind == JOINS:
                            move(&totals, state, -change.weight * before[k], change.weight)
                        else:
                            gained = compensator + by_event[k] if change.kind == EVENT else compensator
                            move(&totals, state, change.weight * gained, -change.weight)
                    if by_risk[k]:  # without an event no influence changes, so neither may the last digit
                        variance = variance_at(&totals, compensator)
                    out[k] = variance
                if self.n_clusters:  # a cluster may have rows in the next group too
                    for k in range(begun, stop):
                        states[self.changes[k].unit, 0] = 0
                        states[self.changes[k].unit, 1] = 0
                state[0] = 0
        return result
