"""Growing trees, depth first. Rows come in order of time, and stay so within every node.

See "Scores and variances of a node" in docs/methods/trees.md.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport uint16_t, uint64_t
from libc.string cimport memcpy, memset

from survstat._util.simd cimport vectorised
from survstat.learners.trees.splits cimport Ranked, Search, draw, is_listed, try_factor, try_number

cdef enum:
    MOST_PERIODS = 15  # of a KL split
    LOGRANK_TERMS = 3  # for each cause, if curves may cross: constant, linear and quadratic in time
    INDEX_BINS = 256
    CACHE_LINE = 64  # bytes
    CHANCE_STEPS = 1024  # to which the chance of trying the index is rounded


cdef class TreeGrower:
    """Grows one tree after another for a `BinnedSample`, by a `GrowthRule`. It belongs to one thread."""

    cdef:
        Search s
        const uint16_t[::1, :] bins
        const unsigned char[::1] is_factor
        const int[::1] first, last, cause
        const double[::1] weight
        int p, mtry, max_depth, n_causes
        bint delayed
        double crossing, oblique
        int[::1] rows, spare, features, slots, reached
        int[:, ::1] stack
        double[::1] at_risk, events, scores, sums
        list arrays

    def __init__(self, sample, rule):
        self.bins = sample.bins
        self.is_factor = sample.is_factor
        self.weight = sample.weight
        self.first = sample.first
        self.last = sample.last
        self.cause = sample.cause
        self.n_causes = sample.n_causes
        self.delayed = sample.delayed
        self.p = sample.bins.shape[1]
        self.s.kl = rule.split == "kl"
        self.s.causes = self.n_causes
        self.follow(rule)
        n = len(sample.weight)
        cells = max(sample.most_bins, INDEX_BINS) + 2
        slots = len(sample.times) + 2
        width = 4 + 2 * self.n_causes * (MOST_PERIODS if self.s.kl else LOGRANK_TERMS)
        self.rows, self.spare, self.reached = np.empty((3, n), np.intc)
        self.stack = np.empty((n + 2, 3), np.intc)
        self.features = np.empty(self.p, np.intc)
        self.slots = np.empty(slots, np.intc)
        self.at_risk = np.empty(slots)
        self.events = np.empty(slots * self.n_causes)
        self.scores = np.empty(slots * width)
        self.sums = np.empty(slots * width)
        self.arrays = []
        self.s.vectors = <double*> self.reserve(sizeof(double) * n * width)
        self.s.cells = <double*> self.reserve(sizeof(double) * cells * width)
        self.s.total = <double*> self.reserve(sizeof(double) * width)
        self.s.emphasis = <double*> self.reserve(sizeof(double) * width)
        self.s.sums = <double*> self.reserve(sizeof(double) * 2 * width)
        self.s.ranked = <Ranked*> self.reserve(sizeof(Ranked) * cells)
        self.s.values = <uint16_t*> self.reserve(sizeof(uint16_t) * n)
        self.s.listed = <uint16_t*> self.reserve(sizeof(uint16_t) * cells)
        self.s.sides = <unsigned char*> self.reserve(cells)

    def follow(self, rule):
        """Change to another rule with the same kind of split."""
        self.mtry = rule.mtry
        self.max_depth = rule.max_depth
        self.crossing = rule.crossing
        self.oblique = rule.oblique
        self.s.min_leaf = rule.min_leaf
        self.s.n_cuts = rule.n_cuts

    cdef void* reserve(self, Py_ssize_t size) except NULL:
        """Zeroed memory that starts on a cache line."""
        cdef unsigned char[::1] memory = np.zeros(size + CACHE_LINE, np.uint8)
        self.arrays.append(memory)
        return &memory[(CACHE_LINE - <size_t> &memory[0] % CACHE_LINE) % CACHE_LINE]

    cdef inline int slots_before(self, int steps, int slot) noexcept nogil:
        cdef int middle, low = 0
        while low < steps:
            middle = (low + steps) >> 1
            if self.slots[middle] < slot:
                low = middle + 1
            else:
                steps = middle
        return low

    cdef int count_risk(self) noexcept nogil:
        """Tabulate the node at its own event times, and return how many those are."""
        cdef int i, row, c, k, steps = 0, causes = self.n_causes
        self.at_risk[0] = 0
        for i in range(self.s.count):  # at a tied time, events come first
            row = self.s.rows[i]
            if self.cause[row]:
                if steps == 0 or self.slots[steps - 1] != self.last[row]:
                    self.slots[steps] = self.last[row]
                    for c in range(causes):
                        self.events[steps * causes + c] = 0
                    steps += 1
                    self.at_risk[steps] = 0
                self.events[(steps - 1) * causes + self.cause[row] - 1] += self.weight[row]
            self.reached[i] = steps
            self.at_risk[steps] += self.weight[row]
        if self.delayed:
            for i in range(self.s.count):
                row = self.s.rows[i]
                self.spare[i] = self.slots_before(steps, self.first[row])
                self.at_risk[self.spare[i]] -= self.weight[row]
        for k in range(steps - 1, 0, -1):
            self.at_risk[k] += self.at_risk[k + 1]
        return steps

    cdef void integrate(self, int steps) noexcept nogil:
        """Each term weighs time by a function g: at each step, keep g, and the integrals of g and g^2 by the hazard.

        A KL split has a term for each period. A log-rank split has 1 and, to see curves that cross, the next two
        Legendre polynomials in the share of events that have passed.
        """
        cdef int j, k, c, each, width, causes = self.n_causes
        cdef double events, hazard, u, g, total = 0, passed
        cdef double* score
        cdef double* sums
        for k in range(steps * causes):
            total += self.events[k]
        each = LOGRANK_TERMS if self.crossing else 1
        if self.s.kl:
            each = max(min(<int> (sqrt(total / causes) / 2 + 1e-6), MOST_PERIODS), 2)
        self.s.each = each
        self.s.terms = each * causes
        width = (2 * self.s.terms + 5) & ~3  # 2 + 2 * terms, up to a multiple of 4
        self.s.width = width
        memset(&self.sums[0], 0, width * sizeof(double))
        memset(&self.scores[0], 0, <Py_ssize_t> (steps + 1) * width * sizeof(double))
        for j in range(self.s.terms):
            self.s.emphasis[j] = 1 if j % each == 0 else self.crossing / (j % each)
        for j in range(width):
            self.s.total[j] = 0
        passed = 0
        for k in range(1, steps + 1):
            events = 0
            for c in range(causes):
                events += self.events[(k - 1) * causes + c]
            u = (passed + events / 2) / total
            passed += events
            score = &self.scores[<Py_ssize_t> k * width]
            sums = &self.sums[<Py_ssize_t> k * width]
            if self.s.kl:
                score[min(<int> (u * each + 1e-9), each - 1)] = 1
            else:
                score[0] = 1
                score[1] = sqrt(3) * (2 * u - 1)
                score[2] = sqrt(5) * (6 * u * (u - 1) + 1)
            for j in range(width):
                sums[j] = sums[j - width]
            sums += 2
            for c in range(causes):
                hazard = self.events[(k - 1) * causes + c] / max(self.at_risk[k], events)
                for j in range(each):
                    g = score[j]
                    sums[2 * j] -= g * hazard
                    sums[2 * j + 1] += g * g * hazard
                sums += 2 * each

    cdef bint choose(self, const uint16_t* index) noexcept nogil:
        """Find the node's best split among `mtry` covariates that vary in it, and perhaps the tree's index."""
        cdef int k, j, feature, tried = 0, steps = self.count_risk()
        cdef Search* s = &self.s
        if steps == 0:
            return False
        self.integrate(steps)
        fill(
            s, &self.sums[0], &self.scores[0], &self.reached[0], &self.spare[0] if self.delayed else NULL,
            &self.weight[0], &self.cause[0],
        )
        s.gain = -INFINITY
        s.feature = -1
        for k in range(self.p if self.mtry else 0):
            # If no split is allowed among `mtry` covariates, a few more are tried before the node becomes a leaf.
            if tried >= (self.mtry if s.feature >= 0 else 2 * self.mtry + 3):
                break
            j = k + draw(&s.random, self.p - k) if self.mtry < self.p else k
            feature = self.features[j]
            self.features[j] = self.features[k]
            self.features[k] = feature
            if self.is_factor[feature]:
                tried += try_factor(s, feature, &self.bins[0, feature])
            else:
                tried += try_number(s, feature, &self.bins[0, feature])
        if index != NULL and draw(&s.random, CHANCE_STEPS) < CHANCE_STEPS * self.oblique:
            try_number(s, self.p, index)
        return s.feature >= 0

    cdef int partition(self, int* rows, const uint16_t* column) noexcept nogil:
        """Move the rows that go left to the front, keeping the order on each side, and return how many they are."""
        cdef int i, row, value, goes, left = 0, right = 0, low = self.s.low, high = self.s.high
        cdef int* spare = &self.spare[0]
        for i in range(self.s.count):
            row = rows[i]
            value = column[row]
            goes = is_listed(self.s.listed, high, value) if low < 0 else (low <= value) & (value <= high)
            rows[left] = spare[right] = row
            left += goes
            right += 1 - goes
        memcpy(rows + left, spare, right * sizeof(int))
        return left

    def grow(self, const unsigned char[::1] bag, const uint16_t[::1] index, uint64_t seed):
        """Grow a tree on the rows that `bag` marks. `index` is one more covariate, or None.

        Returns its nodes in preorder, as `TreeNodes.splits`; their gains; the levels that factors send left; the rows,
        leaf by leaf; and the number of them in each node, which is 0 unless it is a leaf.
        """
        cdef int i, start, stop, depth, middle, count = 0, used = 0, top = 1, n_listed = 0
        cdef const uint16_t* own = NULL
        cdef Search* s = &self.s
        if index is not None:
            own = &index[0]
        for i in range(bag.shape[0]):
            self.rows[count] = i
            count += bag[i] != 0
        most = 2 * (count // s.min_leaf) + 1
        splits = np.empty((most, 3), np.intc)
        gains = np.empty(most)
        sizes = np.empty(most, np.intc)
        listed = np.empty(256, np.uint16)
        cdef int[:, ::1] split = splits
        cdef double[::1] gain = gains
        cdef int[::1] size = sizes
        cdef uint16_t[::1] levels = listed
        with nogil:
            s.random = seed
            for i in range(self.p):
                self.features[i] = i
            self.stack[0, 0] = 0
            self.stack[0, 1] = count
            self.stack[0, 2] = 0
            while top:
                top -= 1
                start = self.stack[top, 0]
                stop = self.stack[top, 1]
                depth = self.stack[top, 2]
                s.rows = &self.rows[start]
                s.count = stop - start
                split[used, 0] = -1
                split[used, 1] = 0
                split[used, 2] = 0
                gain[used] = 0
                size[used] = s.count
                if depth < self.max_depth and s.count >= 2 * s.min_leaf and self.choose(own):
                    split[used, 0] = s.feature
                    split[used, 1] = s.low
                    split[used, 2] = s.high
                    gain[used] = s.gain
                    size[used] = 0
                    if s.low < 0:
                        if n_listed + s.high > levels.shape[0]:
                            with gil:
                                levels = listed = np.resize(listed, 2 * (n_listed + s.high))
                        memcpy(&levels[n_listed], s.listed, s.high * sizeof(uint16_t))
                        n_listed += s.high
                    middle = start + self.partition(
                        &self.rows[start], own if s.feature == self.p else &self.bins[0, s.feature]
                    )
                    self.stack[top, 0] = middle
                    self.stack[top, 1] = stop
                    self.stack[top, 2] = depth + 1
                    self.stack[top + 1, 0] = start
                    self.stack[top + 1, 1] = middle
                    self.stack[top + 1, 2] = depth + 1
                    top += 2
                used += 1
        rows = np.array(self.rows[:count])
        return splits[:used].copy(), gains[:used].copy(), listed[:n_listed].copy(), rows, sizes[:used]


cdef vectorised fill(
    Search* s, const double* sums, const double* scores, const int* reached, const int* entered,
    const double* weight, const int* cause,
) noexcept nogil:
    """Make each row's vector, from the steps that it `reached` and those before it `entered`, and their total."""
    cdef Py_ssize_t i, j, width = s.width, each = s.each
    cdef double w
    cdef double* vector
    cdef double* total = s.total
    cdef const double* end
    cdef const double* start = sums
    for i in range(s.count):
        w = weight[s.rows[i]]
        vector = s.vectors + i * width
        end = sums + reached[i] * width
        if entered != NULL:
            start = sums + entered[i] * width
        for j in range(width):
            vector[j] = w * (end[j] - start[j])
            total[j] += vector[j]
        vector[0] = 1
        vector[1] = w
        if cause[s.rows[i]]:
            vector += 2 + 2 * each * (cause[s.rows[i]] - 1)
            for j in range(each):
                vector[2 * j] += w * scores[reached[i] * width + j]
    return 0
