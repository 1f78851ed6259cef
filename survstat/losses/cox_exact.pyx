"""The exact partial likelihood's denominators: B(d), the sum over all sets of d rows of the product of their risks.

Rows join a *chain* one at a time. The state is the ratios B(j) / B(j - 1), which unlike B cannot overflow. They give
the chance that the newest row is among j chosen ones, and a pass back through those chances gives the gradient.
Nested risk sets are beginnings of one chain, so they share both passes. The pass back works out the chances again,
a stretch of rows at a time, so memory is about d * sqrt(rows). See "Exact ties" in docs/methods/cox.md.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs, log, log1p, sqrt
from libc.string cimport memcpy, memset

from survstat._util.simd cimport larger, smaller, vectorised

cdef double WIDE = 500  # scores that span more than this are kept as logarithms
cdef double NEGLIGIBLE = 1e-40  # a chance below this is dropped, since subnormal numbers are slow


cdef vectorised join(double* ratio, double risk, double* chance, double* rest, Py_ssize_t top) noexcept nogil:
    """Add a row to the chain. Writes the `chance` that it is among j chosen rows, and as `rest` 1 less that."""
    cdef Py_ssize_t j
    cdef double inverse
    for j in range(1, top + 1):
        inverse = 1 / (ratio[j] + risk)
        chance[j] = risk * inverse
        rest[j] = ratio[j] * inverse
    for j in range(1, top + 1):
        ratio[j] = (ratio[j] + risk) * rest[j - 1]
    return 0


cdef void join_logs(double* ratio, double score, double* chance, double* rest, Py_ssize_t top) noexcept nogil:
    """As `join`, with the logarithms of the ratios and of the risk."""
    cdef Py_ssize_t j
    cdef double both, next_log_rest
    cdef double log_rest = 0
    for j in range(1, top + 1):
        both = larger(ratio[j], score) + log1p(exp(-fabs(ratio[j] - score)))
        chance[j] = exp(score - both)
        rest[j] = exp(ratio[j] - both)
        next_log_rest = ratio[j] - both
        ratio[j] = both + log_rest
        log_rest = next_log_rest


cdef class Chains:
    """Chain c is rows[starts[c] : starts[c + 1]]. If sizes[m] > 0, the chain up to m is a risk set of that many events.

    Each chain ends with a risk set. It does not change, so threads may share it.
    """

    cdef const Py_ssize_t[::1] rows, starts, sizes
    cdef Py_ssize_t n_rows, n_sets, room

    def __init__(self, rows, starts, sizes, Py_ssize_t n_rows):
        self.rows = rows
        self.starts = starts
        self.sizes = sizes
        self.n_rows = n_rows
        self.n_sets = np.count_nonzero(sizes)
        heads = starts[: len(starts) - 1]
        self.room = int(((np.maximum.reduceat(sizes, heads) + 2) * (4 * np.sqrt(np.diff(starts)) + 12)).max())

    def evaluate(self, const double[::1] scores, const double[::1] column=None):
        """The sum of log B, and each row's chances of being chosen, summed over the risk sets.

        With a `column`, the second is instead the sum of E[chosen * the column's total over chosen rows earlier in
        the chain], and the third is the expected total in each risk set. The Hessian is made of these.
        """
        if scores.shape[0] != self.n_rows or (column is not None and column.shape[0] != self.n_rows):
            raise ValueError("there must be one value a row")
        results = np.zeros(self.n_rows), np.zeros(self.n_sets)
        cdef double[::1] out = results[0]
        cdef double[::1] totals = results[1]
        cdef double[::1] work = np.empty(self.room)
        cdef const double* x = NULL if column is None else <double*>&column[0]
        cdef double* total = &totals[0]
        cdef double value = 0
        cdef Py_ssize_t c
        with nogil:
            for c in range(self.starts.shape[0] - 1):
                value += self.chain(self.starts[c], self.starts[c + 1], &scores[0], x, &out[0], &total, &work[0])
        return value, *results

    cdef double chain(
        self, Py_ssize_t start, Py_ssize_t stop, const double* scores, const double* x, double* out, double** total,
        double* work
    ) noexcept nogil:
        cdef Py_ssize_t m, j, top, low, high, most = 0, stretch = <Py_ssize_t>sqrt(stop - start) + 1
        cdef double shift = -INFINITY, lowest = INFINITY, value = 0, found, moved, passed
        for m in range(start, stop):
            most = max(most, self.sizes[m])
            shift = larger(shift, scores[self.rows[m]])
            lowest = smaller(lowest, scores[self.rows[m]])
        cdef bint wide = shift - lowest > WIDE
        cdef Py_ssize_t width = most + 2
        # `state` is the ratios, then the column's expected total over j chosen rows.
        cdef double* state = work
        cdef double* rest = work + 2 * width
        cdef double* left = work + 3 * width  # the chance that j rows are still to be chosen, summed over the sets
        cdef double* chances = work + 4 * width
        cdef double* before = chances + stretch * width
        cdef double* saved = before + stretch * width
        cdef double* chance
        memset(work, 0, 4 * width * sizeof(double))
        rest[0] = 1
        for j in range(width if wide else 0):
            state[j] = -INFINITY

        for m in range(start, stop):
            if (m - start) % stretch == 0:
                memcpy(saved + (m - start) // stretch * 2 * width, state, 2 * width * sizeof(double))
            self.advance(m, min(m - start + 1, most), scores, shift, wide, x, state, width, chances)
            for j in range(1, self.sizes[m] + 1):
                value += (state[j] if wide else log(state[j])) + shift
            if self.sizes[m]:
                total[0][0] = state[width + self.sizes[m]]
                total[0] += 1

        high = stop
        while high > start:
            low = start + (high - 1 - start) // stretch * stretch
            memcpy(state, saved + (low - start) // stretch * 2 * width, 2 * width * sizeof(double))
            for m in range(low, high):
                if x != NULL:
                    memcpy(before + (m - low) * width, state + width, width * sizeof(double))
                chance = chances + (m - low) * width
                self.advance(m, min(m - start + 1, most), scores, shift, wide, x, state, width, chance)
            for m in range(high - 1, low - 1, -1):
                left[self.sizes[m]] += 1
                chance = chances + (m - low) * width
                top = min(m - start + 1, most)
                found = 0
                passed = 0
                for j in range(top, 0, -1):
                    moved = left[j] * chance[j] if left[j] > NEGLIGIBLE else 0
                    found += moved if x == NULL else moved * before[(m - low) * width + j - 1]
                    left[j] += passed - moved
                    passed = moved
                out[self.rows[m]] += found
            high = low
        return value

    cdef inline void advance(
        self, Py_ssize_t m, Py_ssize_t top, const double* scores, double shift, bint wide, const double* x,
        double* state, Py_ssize_t width, double* chance
    ) noexcept nogil:
        cdef Py_ssize_t j, row = self.rows[m]
        cdef double* mean = state + width
        cdef double* rest = mean + width
        if wide:
            join_logs(state, scores[row] - shift, chance, rest, top)
        else:
            join(state, exp(scores[row] - shift), chance, rest, top)
        if x != NULL:
            for j in range(top, 0, -1):
                mean[j] = rest[j] * mean[j] + chance[j] * (x[row] + mean[j - 1])
