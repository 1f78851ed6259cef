"""The likelihood of any family under any censoring, with delayed entry and case weights.

See "The likelihood" in docs/methods/parametric.md.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, exp, expm1, fabs, log1p
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from survstat.losses.base cimport BLOCK, RowLoss
from survstat.losses.parametric.family cimport CDF, DENSITY, SURVIVAL, Family, Kind, log_complement

cdef enum:  # what a row contributes, after the family's DENSITY, SURVIVAL and CDF
    INTERVAL = 3
    NOTHING = 4
    BACKGROUND = 5
    ENTRY = 6

cdef double STEP = 1e-5  # in a parameter's own units: truncation and rounding then both cost about 1e-11
# Entry at a log S below this leaves only the rounding error of a difference, which could pass for a gain.
cdef double HOPELESS_ENTRY = -1e9


cdef class ParametricLoss(RowLoss):
    """The scores of a row are its family's parameters. The loss is on the scale of time, not of its logarithm.

    A row says that T > `entry` and that T lies in (`lower`, `upper`], or equals both. If `positive`, the family's
    support begins at 0; a logarithmic family then needs upper bounds above 0.

    With a `background` hazard at each event, or its mean between the bounds, the family is that of the excess.
    """

    cdef readonly Family family
    cdef const unsigned char[::1] kinds
    cdef const double[::1] times, widths, entries
    # Of a row that the background may have taken: the log of that density or chance, and the row's upper bound.
    cdef const double[::1] log_background, ends
    cdef bint delayed, excess

    def __init__(self, Family family not None, bint positive, lower, upper, entry=None, weights=None, background=None):
        super().__init__(len(lower), family.size, weights)
        if len(upper) != len(lower) or (entry is not None and len(entry) != len(lower)):
            raise ValueError("the bounds and the entry times must have one length")
        floor = 0 if positive else -np.inf
        exact = lower == upper
        lower = lower if entry is None else np.maximum(lower, entry)
        kinds = (~exact).view(np.uint8)
        times = lower
        other = np.flatnonzero(~exact & ((upper < np.inf) | (lower <= floor)))
        with np.errstate(divide="ignore", invalid="ignore"):
            if len(other):
                a = lower[other]
                b = upper[other]
                kinds[other] = np.where(a > floor, INTERVAL, np.where(b < np.inf, <int>CDF, NOTHING))
                times = lower.copy()
                widths = np.zeros(len(lower))
                times[other] = np.where(a > floor, a, np.where(b < np.inf, b, 1))
                widths[other] = np.log1p((b - a) / a) if family.logarithmic else b - a
                self.widths = widths
            self.times = np.log(times) if family.logarithmic else np.ascontiguousarray(times)
            self.delayed = entry is not None and bool((entry > floor).any())
            if self.delayed:
                self.entries = np.where(entry > floor, np.log(entry) if family.logarithmic else entry, -np.inf)
            self.excess = background is not None
            if self.excess:
                chance = np.where(exact, background, -np.expm1(-background * (upper - np.maximum(lower, 0))))
                self.log_background = np.where(upper < np.inf, np.log(chance), -np.inf)
                self.ends = np.log(upper) if family.logarithmic else np.ascontiguousarray(upper)
        self.family = family
        self.kinds = kinds

    cdef double* workspace(self) noexcept nogil:
        """Room for seven arrays of values and derivatives: four for `terms`, and three for its caller."""
        return <double*>malloc(7 * (self.n_scores + 1) * BLOCK * sizeof(double))

    cdef void terms(
        self, Py_ssize_t first, Py_ssize_t count, const double* scores, Py_ssize_t stride, double* out, double* work
    ) noexcept nogil:
        """Each row's log-likelihood and its derivatives, laid out as a family's results are."""
        cdef Py_ssize_t size = self.n_scores, room = (size + 1) * BLOCK, i, k, kind, m
        cdef int[ENTRY + 1][BLOCK] members
        cdef int[ENTRY + 1] counts = [0, 0, 0, 0, 0, 0, 0]
        cdef int* rows
        cdef double[BLOCK] time, width
        cdef double* part = work + room
        cdef const double* source
        for i in range(count):
            kind = self.kinds[first + i]
            members[kind][counts[kind]] = i
            counts[kind] += 1
        if self.excess:
            for i in range(count):
                members[<int>BACKGROUND][counts[<int>BACKGROUND]] = i
                counts[<int>BACKGROUND] += self.log_background[first + i] > -INFINITY
        if self.delayed:
            for i in range(count):
                members[<int>ENTRY][counts[<int>ENTRY]] = i
                counts[<int>ENTRY] += self.entries[first + i] > -INFINITY
        # Rows of one kind are gathered, so that the family's loops have no branches.
        for kind in range(ENTRY + 1):
            m = counts[kind]
            rows = members[kind]
            if m == 0:
                continue
            if kind == BACKGROUND:
                source = &self.ends[first]
            else:
                source = &self.entries[first] if kind == ENTRY else &self.times[first]
            for i in range(m):
                time[i] = source[rows[i]]
            for k in range(size):
                for i in range(m):
                    work[k * BLOCK + i] = scores[k * stride + rows[i]]
            if kind == INTERVAL:
                for i in range(m):
                    width[i] = self.widths[first + rows[i]]
                self.family.between(m, time, width, work, part, part + room)
            elif kind == NOTHING:
                for i in range(room):
                    part[i] = 0
            else:
                self.family.logs(SURVIVAL if kind > NOTHING else <Kind>kind, m, time, work, part)
            if kind == BACKGROUND:
                for i in range(m):
                    self.add_background(first + rows[i], work + i, part + i, out + rows[i], part + room)
                continue
            if kind == DENSITY and self.family.logarithmic:
                for i in range(m):
                    part[i] -= time[i]
            for k in range(size + 1):
                if kind == ENTRY:
                    for i in range(m):
                        out[k * BLOCK + rows[i]] -= part[k * BLOCK + i]
                else:
                    for i in range(m):
                        out[k * BLOCK + rows[i]] = part[k * BLOCK + i]
        if self.delayed:
            for i in range(counts[<int>ENTRY]):
                if part[i] < HOPELESS_ENTRY:
                    out[members[<int>ENTRY][i]] = -INFINITY

    cdef void add_background(
        self, Py_ssize_t row, const double* theta, const double* survival, double* out, double* work
    ) noexcept nogil:
        """To one row's term, add that of a death from the background, given its log `survival`."""
        cdef double other = self.log_background[row] + survival[0], lead = other - out[0], odds, share
        cdef const double* own = out
        cdef Py_ssize_t k
        if out[0] > -INFINITY:
            odds = exp(-fabs(lead))
            share = (1 if lead > 0 else odds) / (1 + odds)
            out[0] = max(other, out[0]) + log1p(odds)
        elif self.kinds[row] == DENSITY:  # an excess hazard may be negative, if the total is not
            self.family.negative_density(&self.ends[row], theta, work)
            lead = other - work[0] + (self.ends[row] if self.family.logarithmic else 0)
            if not 0 < lead < INFINITY:
                return
            own = work
            share = -1 / expm1(-lead)
            out[0] = other + log_complement(-lead)
        else:
            return
        if share > 0:
            for k in range(1, self.n_scores + 1):
                out[k * BLOCK] = own[k * BLOCK] + share * (survival[k * BLOCK] - own[k * BLOCK])

    cdef double block(
        self, Py_ssize_t first, Py_ssize_t count, const double* scores, double* gradient, Py_ssize_t stride
    ) noexcept nogil:
        cdef double* work = self.workspace()
        if work == NULL:
            return NAN
        cdef double* out = work + 4 * (self.n_scores + 1) * BLOCK
        cdef const double* weights = &self._weights[first]
        cdef double value = 0
        cdef Py_ssize_t i, k
        self.terms(first, count, scores, stride, out, work)
        for i in range(count):
            value -= weights[i] * out[i]
        for k in range(self.n_scores):
            for i in range(count):
                gradient[k * stride + i] = -weights[i] * out[(k + 1) * BLOCK + i]
        free(work)
        return value

    cdef check(self, const double[:, ::1] scores, Py_ssize_t first):
        if scores.shape[0] != self.n_scores or not 0 <= first <= self.n_rows - scores.shape[1]:
            raise ValueError("the scores do not match the loss")

    def rows(self, const double[:, ::1] scores, Py_ssize_t first=0):
        """The weighted loss of each row from `first` on, and its gradient. `scores` may end before the rows do."""
        self.check(scores, first)
        cdef Py_ssize_t n = scores.shape[1], size = self.n_scores, at = 0, count, i, k
        result = np.empty((size + 1, n))
        cdef double[:, ::1] filled = result
        cdef double* work = self.workspace()
        if work == NULL:
            raise MemoryError
        cdef double* out = work + 4 * (size + 1) * BLOCK
        with nogil:
            while at < n:
                count = min(<Py_ssize_t>BLOCK, n - at)
                self.terms(first + at, count, &scores[0, at], n, out, work)
                for k in range(size + 1):
                    for i in range(count):
                        filled[k, at + i] = -self._weights[first + at + i] * out[k * BLOCK + i]
                at += count
        free(work)
        return result[0], result[1:]

    def curvature(self, const double[:, ::1] scores, Py_ssize_t first=0, Py_ssize_t leading=-1):
        """The second derivatives of `rows`, as scores x scores x rows, or only those of the `leading` scores.

        They are central differences of the exact gradient, good to about ten digits, so a family need not supply them.
        """
        self.check(scores, first)
        cdef Py_ssize_t n = scores.shape[1], size = self.n_scores, at = 0, count, i, j, k
        leading = size if leading < 0 else min(leading, size)
        result = np.empty((leading, leading, n))
        cdef double[:, :, ::1] filled = result
        cdef double[BLOCK] step, factor
        cdef double* work = self.workspace()
        if work == NULL:
            raise MemoryError
        cdef double* theta = work + 4 * (size + 1) * BLOCK
        cdef double* above = theta + (size + 1) * BLOCK
        cdef double* below = above + (size + 1) * BLOCK
        cdef double reach
        with nogil:
            while at < n:
                count = min(<Py_ssize_t>BLOCK, n - at)
                for k in range(size):
                    memcpy(theta + k * BLOCK, &scores[k, at], count * sizeof(double))
                for k in range(leading):
                    for i in range(count):
                        reach = self.times[first + at + i]
                        if self.kinds[first + at + i] == INTERVAL:
                            reach += self.widths[first + at + i]
                        step[i] = STEP * self.family.unit(k, reach, theta + i)
                        theta[k * BLOCK + i] += step[i]
                    self.terms(first + at, count, theta, BLOCK, above, work)
                    for i in range(count):
                        reach = scores[k, at + i] - step[i]
                        factor[i] = self._weights[first + at + i] / (reach - theta[k * BLOCK + i])
                        theta[k * BLOCK + i] = reach
                    self.terms(first + at, count, theta, BLOCK, below, work)
                    memcpy(theta + k * BLOCK, &scores[k, at], count * sizeof(double))
                    for j in range(k, leading):
                        for i in range(count):
                            filled[k, j, at + i] = factor[i] * (above[(j + 1) * BLOCK + i] - below[(j + 1) * BLOCK + i])
                        if j > k:
                            memcpy(&filled[j, k, at], &filled[k, j, at], count * sizeof(double))
                at += count
        free(work)
        return result
