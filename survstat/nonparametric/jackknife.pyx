"""The infinitesimal jackknife's variance of a sum over a risk table's steps, at every step in one pass."""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.stdint cimport uint8_t

from survstat._util.compensated cimport Sum, add, value_of

cdef double CANCELLED = 16 * DBL_EPSILON  # of its terms: a variance below this is only their rounding

cdef enum:
    JOINS, CENSORED, EVENT


cdef struct Mark:
    double weight
    Py_ssize_t unit  # the row's cluster; without clusters, its first step, or -1 if that is its group's
    int kind


cdef struct Totals:
    Sum levels, products, exposures  # the sums over clusters of level^2, level * exposure and exposure^2


cdef inline void count(Totals* totals, const double* state, double sign) noexcept nogil:
    add(&totals.levels, sign * (state[0] * state[0]))
    add(&totals.products, sign * (state[0] * state[1]))
    add(&totals.exposures, sign * (state[1] * state[1]))


cdef inline void move(Totals* totals, double* state, double jump, double joins) noexcept nogil:
    """Add to a cluster's `state`, which is its level and its exposure. The terms taken out are those once put in."""
    count(totals, state, -1)
    state[0] += jump
    state[1] += joins
    count(totals, state, 1)


cdef inline double variance_at(const Totals* totals, double drift) noexcept nogil:
    cdef double squares = value_of(totals.levels) + drift * drift * value_of(totals.exposures)
    cdef double variance = squares + 2 * drift * value_of(totals.products)
    return variance if variance > CANCELLED * abs(squares) else 0


cdef class Marks:
    """Where each row joins the risk set and where it leaves, in order of step. The arguments are those of `Places`."""

    cdef object memory
    cdef Mark* marks
    cdef Py_ssize_t[::1] ends  # of each step's marks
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
        cdef Py_ssize_t i, k, unit, total = 0, n = last.shape[0]
        cdef bint delayed = first is not None, clustered = cluster is not None
        cdef double[::1] memory = np.empty((1 + delayed) * n * sizeof(Mark) // sizeof(double))
        cdef Py_ssize_t[::1] ends = np.zeros(starts[starts.shape[0] - 1], dtype=np.intp)
        self.memory, self.marks, self.ends, self.starts = memory, <Mark*>&memory[0], ends, starts
        with nogil:
            for i in range(n):
                ends[last[i]] += 1
                if delayed:
                    ends[first[i]] += 1
            for k in range(ends.shape[0]):
                ends[k], total = total, total + ends[k]
            for i in range(n):
                unit = cluster[i] if clustered else first[i] if delayed else -1
                if delayed:
                    self.marks[ends[first[i]]] = Mark(weights[i], unit, JOINS)
                    ends[first[i]] += 1
                self.marks[ends[last[i]]] = Mark(weights[i], unit, EVENT if event[i] else CENSORED)
                ends[last[i]] += 1
                if clustered:
                    self.n_clusters = max(self.n_clusters, unit + 1)
        self.delayed = delayed

    def variances(self, const double[:] by_event, const double[:] by_risk):
        """The sum over clusters of their squared influence on the sum up to each step. See `Influence`.

        A cluster's influence is level + exposure * drift, where the drift is the sum of `by_risk` so far. Only its own
        marks change its level and exposure, so three running sums give the total at any step.
        """
        if not by_event.shape[0] == by_risk.shape[0] == self.ends.shape[0]:
            raise ValueError("there must be one value a step")
        result = np.empty(by_risk.shape[0])
        cdef double[::1] out = result, before = np.empty(by_risk.shape[0])  # the drift up to each step
        cdef double[:, ::1] states = np.zeros((self.n_clusters + 1, 2))
        cdef double* state = &states[0, 0]
        cdef Py_ssize_t g, k, i = 0, begun, stop
        cdef double drift, gained, variance
        cdef Totals totals
        cdef Mark mark
        with nogil:
            for g in range(self.starts.shape[0] - 1):
                totals = Totals(Sum(0, 0), Sum(0, 0), Sum(0, 0))
                drift = variance = 0
                begun = i
                stop = self.ends[self.starts[g + 1] - 1]
                for k in range(begun, begun if self.delayed else stop):  # every row joins at once
                    if self.n_clusters:
                        state = &states[self.marks[k].unit, 0]
                    else:
                        state[1] = 0
                    move(&totals, state, 0, self.marks[k].weight)
                for k in range(self.starts[g], self.starts[g + 1]):
                    before[k], drift = drift, drift + by_risk[k]
                    while i < self.ends[k]:
                        mark = self.marks[i]
                        i = i + 1
                        if self.n_clusters:
                            state = &states[mark.unit, 0]
                        else:  # a row on its own needs no record
                            state[1] = 0 if mark.kind == JOINS else mark.weight
                            state[0] = 0 if mark.unit < 0 else -state[1] * before[mark.unit]
                        if mark.kind == JOINS:
                            move(&totals, state, -mark.weight * before[k], mark.weight)
                        else:
                            gained = drift + by_event[k] if mark.kind == EVENT else drift
                            move(&totals, state, mark.weight * gained, -mark.weight)
                    if by_risk[k]:  # without an event no influence changes, so neither may the last digit
                        variance = variance_at(&totals, drift)
                    out[k] = variance
                for k in range(begun, stop if self.n_clusters else begun):
                    states[self.marks[k].unit, 0] = states[self.marks[k].unit, 1] = 0
                state[0] = 0
        return result
