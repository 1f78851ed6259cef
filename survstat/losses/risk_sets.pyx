"""Sums over Cox's risk sets, with the rows in any order: see "Sums over risk sets" in docs/methods/cox.md.

The partial likelihood has one denominator in each *slot*. Row i is at risk in the slots from first[i] up to last[i].
Under Efron's rule an event tied with others is also in the d slots of its own time, with the shares 1, 1 - 1/d, ...
So the risk sets are a matrix A (slots x rows): `risk_set_sum` is A v, and `sum_over_slots` is A' u.

Neither subtracts. Taking a huge risk back out of a running sum would wipe out the others, so a range of slots is
split into the end of one block, whole blocks and the start of another. The whole blocks are two cells of a disjoint
sparse table, whose level h has the sums towards the middle of each stretch of 2^(h + 1) blocks.
"""

import numpy as np

from libc.math cimport log
from libc.string cimport memset

from survstat._util.simd cimport exp_nonpositive, vectorised

cdef enum:
    BITS = 4  # log2(WIDTH)
    WIDTH = 16  # slots in a block: a range within one is summed directly, and the table has one entry for each

# Denominators within these limits can be multiplied together, up to the same limits, with no overflow or underflow.
cdef double LEAST_FACTOR = 1e-100
cdef double MOST_FACTOR = 1e100


cdef struct Sum:
    double value, lost


cdef inline void add(Sum* total, double term) noexcept nogil:
    """Kahan's sum: the line search needs the last digits."""
    term -= total.lost
    cdef double after = total.value + term
    total.lost = (after - total.value) - term
    total.value = after


cdef inline void cumsum(double* a, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(start, stop):
        total += a[k]
        a[k] = total


cdef inline void reverse_cumsum(double* a, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(stop - 1, start - 1, -1):
        total += a[k]
        a[k] = total


cdef vectorised exponentials(const double* scores, double shift, double* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = exp_nonpositive(scores[i] - shift)
    return 0


def running_sums(double[::1] values, const Py_ssize_t[::1] starts):
    """Cumulative sums in place, which begin again at each of `starts`. The last of those is the length."""
    cdef Py_ssize_t s
    with nogil:
        for s in range(starts.shape[0] - 1):
            cumsum(&values[0], starts[s], starts[s + 1])


cdef class RiskSums:
    """The matrix A. It does not change, so threads may share it.

    Parameters
    ----------
    first : ndarray or None
        None if every row is at risk from the first slot of its stratum.
    last : ndarray
        With `first` None, a row that is in no slot has 0.
    starts : ndarray
        The first slot of each stratum, then the number of slots.
    tied_rows, tied_slots : ndarray
        The events that have shares, and the first slot of the time of each.
    shares : ndarray or None
        For each slot, if there are such events; 1 marks the first slot of a time.
    """

    def __init__(self, first, last, starts, tied_rows, tied_slots, shares):
        self.first = first
        self.last = last
        self.starts = starts
        self.delayed = first is not None
        self.tied_rows = tied_rows
        self.tied_slots = tied_slots
        self.shares = shares
        self.n_rows = len(last)
        self.n_slots = starts[len(starts) - 1]
        self.room = self.n_slots + 1
        if self.delayed:
            self.blocks = (self.n_slots >> BITS) + 1
            self.depth = max(int(self.blocks - 1).bit_length(), 1)
            self.top_bit = np.maximum(np.frexp(np.arange(1 << self.depth))[1] - 1, 0).astype(np.uint8)
            self.room = self.blocks * (2 * WIDTH + self.depth)

    cdef void _sum_rows(
        self, const double* v, double centre, const double* by, double* out, double* work
    ) noexcept nogil:
        cdef Py_ssize_t i, k, s
        cdef double total = 0
        memset(work, 0, self.room * sizeof(double))
        if self.delayed:
            self._sum_delayed_rows(v, centre, by, out, work)
        else:
            for i in range(self.n_rows):
                work[self.last[i]] += (v[i] - centre) * by[i]
            for s in range(self.starts.shape[0] - 1):
                total = 0
                for k in range(self.starts[s + 1], self.starts[s], -1):
                    total += work[k]
                    out[k - 1] = total
        if self.tied_rows.shape[0]:
            memset(work, 0, self.n_slots * sizeof(double))
            for k in range(self.tied_rows.shape[0]):
                i = self.tied_rows[k]
                work[self.tied_slots[k]] += (v[i] - centre) * by[i]
            for k in range(self.n_slots):
                total = work[k] if self.shares[k] == 1 else total
                out[k] += self.shares[k] * total

    cdef void _sum_delayed_rows(
        self, const double* v, double centre, const double* by, double* out, double* heads
    ) noexcept nogil:
        """A v under delayed entry. `heads`, `tails` and `table` take each range's first, last and whole blocks."""
        cdef Py_ssize_t i, k, a, b, h, blocks = self.blocks
        cdef double* tails = heads + blocks * WIDTH
        cdef double* table = tails + blocks * WIDTH
        cdef double* row
        cdef double value
        memset(out, 0, self.n_slots * sizeof(double))
        for i in range(self.n_rows):
            a = self.first[i]
            b = self.last[i]
            value = (v[i] - centre) * by[i]
            if a >> BITS == b >> BITS:
                for k in range(a, b):
                    out[k] += value
                continue
            heads[a] += value
            tails[b] += value
            a = (a >> BITS) + 1
            b = (b >> BITS) - 1
            if a <= b:
                row = table + self.top_bit[a ^ b] * blocks
                row[a] += value
                row[b] += value if a < b else 0
        for h in range(1, self.depth):
            row = table + h * blocks
            a = 0
            while a < blocks:
                b = min(a + (1 << h), blocks)
                if (a >> h) & 1:
                    reverse_cumsum(row, a, b)
                else:
                    cumsum(row, a, b)
                a = b
            for k in range(blocks):
                table[k] += row[k]
        for b in range(blocks):
            a = b * WIDTH
            cumsum(heads, a, a + WIDTH)
            value = table[b]
            for k in range(a + WIDTH - 1, a - 1, -1):
                if k < self.n_slots:
                    out[k] += heads[k] + value
                value += tails[k]

    cdef void _sum_slots(self, const double* u, bint squared, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t i, k, s
        cdef double total = 0
        if self.delayed:
            self._sum_delayed_slots(u, out, work)
        else:
            work[0] = 0
            for s in range(self.starts.shape[0] - 1):
                total = 0
                for k in range(self.starts[s], self.starts[s + 1]):
                    total += u[k]
                    work[k + 1] = total
            for i in range(self.n_rows):
                out[i] = work[self.last[i]]
        if self.tied_rows.shape[0]:
            total = 0
            for k in range(self.n_slots - 1, -1, -1):
                total += u[k] * self.shares[k] * (self.shares[k] if squared else 1)
                work[k] = total
                total = 0 if self.shares[k] == 1 else total
            for k in range(self.tied_rows.shape[0]):
                out[self.tied_rows[k]] += work[self.tied_slots[k]]

    cdef void _sum_delayed_slots(self, const double* u, double* out, double* heads) noexcept nogil:
        """A' u under delayed entry: the steps of `_sum_delayed_rows`, transposed."""
        cdef Py_ssize_t i, k, a, b, h, blocks = self.blocks
        cdef double* tails = heads + blocks * WIDTH
        cdef double* table = tails + blocks * WIDTH
        cdef double* row
        cdef double value
        for b in range(blocks):
            value = 0
            for k in range(b * WIDTH, (b + 1) * WIDTH):
                heads[k] = u[k] if k < self.n_slots else 0
                tails[k] = value
                value += heads[k]
            reverse_cumsum(heads, b * WIDTH, (b + 1) * WIDTH)
            table[b] = value
        for h in range(1, self.depth):
            row = table + h * blocks
            a = 0
            for k in range(blocks):
                row[k] = table[k]
            while a < blocks:
                b = min(a + (1 << h), blocks)
                if (a >> h) & 1:
                    cumsum(row, a, b)
                else:
                    reverse_cumsum(row, a, b)
                a = b
        for i in range(self.n_rows):
            a = self.first[i]
            b = self.last[i]
            value = 0
            if a >> BITS == b >> BITS:
                for k in range(a, b):
                    value += u[k]
            else:
                value = heads[a] + tails[b]
                a = (a >> BITS) + 1
                b = (b >> BITS) - 1
                if a <= b:
                    row = table + self.top_bit[a ^ b] * blocks
                    value += row[a] + (row[b] if a < b else 0)
            out[i] = value

    def risk_set_sum(self, const double[::1] values, double centre, const double[::1] factor, double[::1] out):
        """Write to `out` the sum of (values - centre) * factor over the rows in each slot."""
        if values.shape[0] != self.n_rows or factor.shape[0] != self.n_rows or out.shape[0] != self.n_slots:
            raise ValueError("the arrays do not match the risk sets")
        cdef double[::1] work = np.empty(self.room)
        with nogil:
            self._sum_rows(&values[0], centre, &factor[0], &out[0], &work[0])

    def sum_over_slots(self, const double[::1] values, bint squared=False):
        """For each row, the sum of `values` over its slots, by its shares in them or by their squares."""
        if values.shape[0] != self.n_slots:
            raise ValueError("there must be one value a slot")
        result = np.empty(self.n_rows)
        cdef double[::1] out = result, work = np.empty(self.room)
        with nogil:
            self._sum_slots(&values[0], squared, &out[0], &work[0])
        return result

    def subtract_means(
        self, const double[:, ::1] columns, const double[::1] weighted, const double[::1] per_slot,
        const double[::1] risk, double[:, ::1] out,
    ):
        """From each row of `out`, take risk * A' (per_slot * A (column * weighted))."""
        cdef Py_ssize_t i, j, n = self.n_rows
        if not n == columns.shape[1] == out.shape[1] == len(weighted) == len(risk) or len(out) != len(columns):
            raise ValueError("the arrays do not match the risk sets")
        if per_slot.shape[0] != self.n_slots:
            raise ValueError("there must be one value a slot")
        cdef double[::1] work = np.empty(self.room), slots = np.empty(self.n_slots + 1), rows = np.empty(n)
        with nogil:
            for j in range(columns.shape[0]):
                self._sum_rows(&columns[j, 0], 0, &weighted[0], &slots[0], &work[0])
                for i in range(self.n_slots):
                    slots[i] *= per_slot[i]
                self._sum_slots(&slots[0], False, &rows[0], &work[0])
                for i in range(n):
                    out[j, i] -= risk[i] * rows[i]

    def denominators(
        self, const double[::1] scores, double shift, const double[::1] weights, const double[::1] events, double least
    ):
        """The sum of events * log(A (weights * risk)), where risk = exp(scores - shift) is at most 1.

        Also returns the risks, each slot's inverse denominator and each row's expected events. A slot that has no
        `events`, or whose denominator is not above `least`, is left out, and has 0 as its inverse.
        """
        if scores.shape[0] != self.n_rows or weights.shape[0] != self.n_rows or events.shape[0] != self.n_slots:
            raise ValueError("the arrays do not match the risk sets")
        results = np.empty(self.n_rows), np.empty(self.n_slots), np.empty(self.n_rows)
        cdef double[::1] risk = results[0]
        cdef double[::1] inverse = results[1]
        cdef double[::1] expected = results[2]
        cdef double[::1] work = np.empty(self.room + self.n_slots)
        cdef double total
        with nogil:
            total = self._denominators(
                &scores[0], shift, &weights[0], &events[0], least, &risk[0], &inverse[0], &expected[0], &work[0]
            )
        return total, *results

    cdef double _denominators(
        self, const double* scores, double shift, const double* weights, const double* events, double least,
        double* risk, double* inverse, double* expected, double* work,
    ) noexcept nogil:
        cdef double* hazard = work + self.room
        cdef double product = 1
        cdef Sum total = Sum(0, 0)
        cdef Py_ssize_t i, k
        exponentials(scores, shift, risk, self.n_rows)
        self._sum_rows(risk, 0, weights, inverse, work)
        for k in range(self.n_slots):
            if events[k] > 0 and inverse[k] > least:
                if events[k] == 1 and LEAST_FACTOR < inverse[k] < MOST_FACTOR:  # one logarithm serves many such slots
                    product *= inverse[k]
                    if not LEAST_FACTOR < product < MOST_FACTOR:
                        add(&total, log(product))
                        product = 1
                else:
                    add(&total, events[k] * log(inverse[k]))
                inverse[k] = 1 / inverse[k]
            else:
                inverse[k] = 0
            hazard[k] = events[k] * inverse[k]
        self._sum_slots(hazard, False, expected, work)
        for i in range(self.n_rows):
            expected[i] *= risk[i]
        add(&total, log(product))
        return total.value
