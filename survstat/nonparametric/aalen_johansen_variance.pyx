"""The infinitesimal jackknife of every state's probability, and of the area under it, at every step in one pass.

A unit is a subject or a cluster. Its *vector* has its weight at risk in each occupied state, its influence on each
curve, and its influence on each curve's area. The first two, as far as they concern occupied states, are the *core*.
Between a unit's own entries and exits its vector changes by a linear *map* that is the same for all, and that reads
only the core. So the sums over units of the vectors' products can be kept up to date without visiting the units, and a
unit need be brought up to date only when one of its rows enters or leaves.
See "Aalen-Johansen" in docs/methods/nonparametric.md.
"""

import numpy as np

cimport cython
from libc.math cimport fabs
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from survstat._util.simd cimport prefetch

cdef enum:
    LOOK_AHEAD = 8  # rows: about as many as take the time of one read from main memory

cdef double MOST_GROWTH = 1e3  # of a vector that is taken back to its epoch's start: this costs three digits at most


cdef inline void add_times(double* into, double factor, const double* values, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        into[i] += factor * values[i]


cdef bint invert(double* matrix, double* inverse, Py_ssize_t n) noexcept nogil:
    """Gauss and Jordan's inverse, which spoils `matrix`. False if it would be larger than MOST_GROWTH."""
    cdef Py_ssize_t i, j, k, best
    cdef double factor
    memset(inverse, 0, n * n * sizeof(double))
    for i in range(n):
        inverse[i * n + i] = 1
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if fabs(matrix[i * n + k]) > fabs(matrix[best * n + k]):
                best = i
        if fabs(matrix[best * n + k]) * MOST_GROWTH < 1:
            return False
        factor = 1 / matrix[best * n + k]
        for j in range(n):
            matrix[k * n + j], matrix[best * n + j] = matrix[best * n + j], matrix[k * n + j]
            inverse[k * n + j], inverse[best * n + j] = inverse[best * n + j], inverse[k * n + j]
            matrix[k * n + j] *= factor
            inverse[k * n + j] *= factor
        for i in range(n):
            if i != k:
                factor = -matrix[i * n + k]
                add_times(matrix + i * n, factor, matrix + k * n, n)
                add_times(inverse + i * n, factor, inverse + k * n, n)
    for i in range(n * n):
        if fabs(inverse[i]) > MOST_GROWTH:
            return False
    return True


@cython.final
cdef class Vectors:
    """The units' vectors, and the sums of their products.

    A vector is stored as it would have been at the start of an *epoch*. A new epoch begins when the map since then can
    no longer be inverted with accuracy, as when everyone in a state leaves it. A map is a row for each entry of the
    core, and then the time that it spans.
    """

    cdef Py_ssize_t occupied, core, curves, areas, size  # counts; but `areas` is where those begin in a vector
    cdef double[:, ::1] stored, maps, products, variances, work
    cdef Py_ssize_t[::1] epoch_of, ahead  # an epoch's map leads from its start to that of the epoch `ahead`
    cdef Py_ssize_t epoch, first_epoch
    cdef double[::1] inverse, spoilt
    cdef bint inverted, unmoved  # whether `inverse` is that of the present map, and whether that is the identity
    cdef double* now  # the map of the present epoch

    def __init__(self, Py_ssize_t n_units, Py_ssize_t occupied, Py_ssize_t curves):
        self.occupied = occupied
        self.core = 2 * occupied
        self.curves = curves
        self.areas = occupied + curves
        self.size = occupied + 2 * curves
        self.stored = np.empty((n_units, self.size))
        self.epoch_of = np.full(n_units, -1, dtype=np.intp)
        self.maps = np.empty((1, self.core * self.size + 1))
        self.ahead = np.empty(1, dtype=np.intp)
        self.products = np.empty((self.core, self.size))  # of the core with all
        self.variances = np.empty((3, curves))  # of each curve, of its area, and their covariance
        self.work = np.empty((2, self.size))
        self.inverse = np.empty(occupied * occupied)
        self.spoilt = np.empty(occupied * occupied)
        self.epoch = -1

    cdef int begin_group(self) except -1:
        """Make every vector 0."""
        self.products[:, :] = 0
        self.variances[:, :] = 0
        self.begin_epoch()
        self.first_epoch = self.epoch
        return 0

    cdef int begin_epoch(self) except -1:
        cdef Py_ssize_t c
        self.epoch += 1
        if self.epoch == self.maps.shape[0]:
            self.maps = np.concatenate([self.maps, self.maps])
            self.ahead = np.concatenate([self.ahead, self.ahead])
        self.ahead[self.epoch] = self.epoch + 1
        self.now = &self.maps[self.epoch, 0]
        memset(self.now, 0, self.maps.shape[1] * sizeof(double))
        for c in range(self.core):
            self.now[c * self.size + c] = 1
        self.unmoved = True
        self.inverted = False
        return 0

    cdef inline void carry(self, const double* through, double* vector) noexcept:
        """Apply a map."""
        cdef Py_ssize_t c, o, size = self.size
        cdef double* core = &self.work[0, 0]
        cdef double span = through[self.core * size]
        for c in range(self.core):
            core[c] = vector[c]
            vector[c] = 0
        for o in range(self.core, self.areas):
            vector[o + self.curves] += span * vector[o]
        for c in range(self.core):
            if core[c] != 0:
                add_times(vector, core[c], through + c * size, size)

    cdef inline void catch_up(self, Py_ssize_t epoch, double* vector) noexcept:
        """Bring a vector from the start of `epoch` to the present. Maps are joined on the way, to shorten the next."""
        cdef Py_ssize_t c, following, span = self.core * self.size
        while epoch < self.epoch:
            following = self.ahead[epoch]
            if following < self.epoch:
                for c in range(self.core):
                    self.carry(&self.maps[following, 0], &self.maps[epoch, c * self.size])
                self.maps[epoch, span] += self.maps[following, span]
                self.ahead[epoch] = self.ahead[following]
            self.carry(&self.maps[epoch, 0], vector)
            epoch = self.ahead[epoch]
        if not self.unmoved:
            self.carry(self.now, vector)

    cdef inline void expect(self, Py_ssize_t unit) noexcept:
        """Begin to read a unit's vector from memory."""
        prefetch(&self.epoch_of[unit])
        prefetch(&self.stored[unit, 0])
        prefetch(&self.stored[unit, self.size - 1])

    cdef inline void load(self, Py_ssize_t unit, double* vector) noexcept:
        if self.epoch_of[unit] < self.first_epoch:
            memset(vector, 0, self.size * sizeof(double))
        else:
            memcpy(vector, &self.stored[unit, 0], self.size * sizeof(double))
            self.catch_up(self.epoch_of[unit], vector)

    cdef int store(self, Py_ssize_t unit, const double* vector) except -1:
        cdef Py_ssize_t i, j, n = self.occupied, size = self.size
        cdef double* rest = &self.work[1, 0]
        cdef double* kept = &self.stored[unit, 0]
        if not self.unmoved and not self.inverted:
            for i in range(n):
                for j in range(n):
                    self.spoilt[i * n + j] = self.now[(n + i) * size + n + j]
            if invert(&self.spoilt[0], &self.inverse[0], n):
                self.inverted = True
            else:
                self.begin_epoch()
        self.epoch_of[unit] = self.epoch
        if self.unmoved:
            memcpy(kept, vector, size * sizeof(double))
            return 0
        memcpy(rest, vector, size * sizeof(double))
        for i in range(n):
            kept[i] = vector[i]
            kept[n + i] = 0
            add_times(rest, -kept[i], self.now + i * size, size)
        for i in range(n):
            add_times(kept + n, rest[n + i], &self.inverse[i * n], n)
        for i in range(n, self.core):
            add_times(rest, -kept[i], self.now + i * size, size)
        for i in range(self.core, size):
            kept[i] = rest[i]
        for i in range(self.core, self.areas):
            kept[i + self.curves] -= self.now[self.core * size] * kept[i]
        return 0

    cdef inline void add_products(self, const double* a, const double* b) noexcept:
        """Add a b' + b a' to the sums."""
        cdef Py_ssize_t c, i, size = self.size, curves = self.curves
        cdef double* row = &self.products[0, 0]
        cdef double x, y
        for c in range(self.core):
            x = a[c]
            y = b[c]
            for i in range(size):
                row[i] += x * b[i] + y * a[i]
            row += size
        row = &self.variances[0, 0]
        a += self.occupied
        b += self.occupied
        for i in range(curves):
            row[i] += 2 * a[i] * b[i]
            row[curves + i] += 2 * a[curves + i] * b[curves + i]
            row[2 * curves + i] += a[i] * b[curves + i] + b[i] * a[curves + i]

    cdef inline void change(self, double* vector, const double* by) noexcept:
        """Add to a unit's present vector."""
        cdef Py_ssize_t i
        cdef double* middle = &self.work[1, 0]
        for i in range(self.size):
            middle[i] = vector[i] + 0.5 * by[i]
            vector[i] += by[i]
        self.add_products(middle, by)

    cdef inline void join(self, double* vector, Py_ssize_t state, double weight) noexcept:
        """`change`, for one that only adds to the weight at risk in an occupied state."""
        cdef Py_ssize_t c
        add_times(&self.products[state, 0], weight, vector, self.size)
        vector[state] += weight
        for c in range(self.core):
            self.products[c, state] += weight * vector[c]

    cdef inline void wait(self, double span) noexcept:
        """Let time pass, which adds to the areas."""
        cdef Py_ssize_t c, o, curves = self.curves
        cdef double* row
        for c in range(self.core):
            row = &self.products[c, self.occupied]
            add_times(row + curves, span, row, curves)
            row = self.now + c * self.size + self.occupied
            add_times(row + curves, span, row, curves)
        self.now[self.core * self.size] += span
        self.unmoved = False
        row = &self.variances[0, 0]
        for o in range(curves):
            row[curves + o] += span * (2 * row[2 * curves + o] + span * row[o])
            row[2 * curves + o] += span * row[o]

    cdef inline void flow(
        self, Py_ssize_t count, const Py_ssize_t* sources, const double* shares, const double* moves, double* spare
    ) noexcept:
        """Apply a step at which `count` states have events.

        Every vector gains, for each of these `sources`, its row of `moves` times a number: the unit's influence on that
        state, less its weight there times that state's `shares`. `spare` has room for count + 1 vectors.
        """
        cdef Py_ssize_t a, b, c, j, n = self.occupied, size = self.size
        cdef double* row
        cdef double* factors = spare + count * size
        for a in range(count):
            j = sources[a]
            row = spare + a * size
            for c in range(size):
                row[c] = self.products[n + j, c] - shares[j] * self.products[j, c]
            for b in range(count):
                factors[b] = 0.5 * (row[n + sources[b]] - shares[sources[b]] * row[sources[b]])
            for b in range(count):
                add_times(row, factors[b], moves + b * size, size)
        for a in range(count):
            self.add_products(spare + a * size, moves + a * size)
        for c in range(self.core):
            row = self.now + c * size
            for a in range(count):
                factors[a] = row[n + sources[a]] - shares[sources[a]] * row[sources[a]]
            for a in range(count):
                add_times(row, factors[a], moves + a * size, size)
        self.unmoved = False
        self.inverted = False


cdef object _occurs_again(const Py_ssize_t[::1] codes, Py_ssize_t count):
    cdef uint8_t[::1] seen = np.zeros(count, dtype=np.uint8), again = np.empty(codes.shape[0], dtype=np.uint8)
    cdef Py_ssize_t i
    for i in range(codes.shape[0] - 1, -1, -1):
        again[i] = seen[codes[i]]
        seen[codes[i]] = 1
    return np.asarray(again)


@cython.final
cdef class StateJackknife:
    """The variances of a `Chain`. Its rows are in order of their last step, and `entering` lists them by their first.

    `unit` has codes from 0. It is None if every row is a unit that is at risk from its group's first step.
    """

    cdef const Py_ssize_t[::1] first, last, entering, unit, source, target, starts, leaves, enters, slot
    cdef const uint8_t[::1] goes_on  # whether a row's unit has a later one
    cdef const double[::1] weights, opening, times
    cdef const double[:, ::1] events, at_risk, shares, initial
    cdef double[:, ::1] direction  # for each state, the change in a vector when a unit of probability is put there
    cdef Py_ssize_t n_units, n_occupied, n_curves, size
    cdef double origin

    def __init__(self, chain, first, last, entering, unit, source, target, weights, opening):
        self.first = first
        self.last = last
        self.entering = entering
        self.unit = unit
        self.source = source
        self.target = target
        self.weights = weights
        self.opening = opening
        self.times = chain.table.times
        self.starts = chain.table.starts
        self.leaves, self.enters = chain.pairs
        self.events = chain.events
        self.at_risk = chain.at_risk
        self.shares = chain.shares
        self.initial = chain.initial
        self.origin = chain.origin
        self.n_occupied = len(chain.occupied)
        self.n_curves = len(chain.curves)
        self.size = self.n_occupied + 2 * self.n_curves
        order = np.append(chain.occupied, np.setdiff1d(np.arange(self.n_curves), chain.occupied))
        self.slot = order.argsort()
        direction = np.zeros((chain.members.shape[1], self.size))
        direction[:, self.n_occupied : self.n_occupied + self.n_curves] = chain.members[order].T
        self.direction = direction
        if unit is not None:
            self.n_units = unit.max() + 1
            self.goes_on = _occurs_again(self.unit, self.n_units)

    cdef inline void entry_of(self, Py_ssize_t row, const double* mean, double* change) noexcept:
        """What a row's entry adds to its unit's vector. `mean` is the direction of the initial probabilities."""
        memset(change, 0, self.size * sizeof(double))
        change[self.slot[self.source[row]]] = self.weights[row]
        if self.opening is not None and self.opening[row] != 0:
            add_times(change, self.opening[row], &self.direction[self.source[row], 0], self.size)
            add_times(change, -self.opening[row], mean, self.size)

    cdef inline void exit_of(self, Py_ssize_t row, Py_ssize_t step, double* change) noexcept:
        cdef Py_ssize_t i, j = self.source[row], k = self.target[row]
        cdef double moved
        if k < 0:
            memset(change, 0, self.size * sizeof(double))
        else:
            moved = self.weights[row] * self.shares[self.slot[j], step]
            for i in range(self.size):
                change[i] = moved * (self.direction[k, i] - self.direction[j, i])
        change[self.slot[j]] = -self.weights[row]

    cdef inline Py_ssize_t moves_at(self, Py_ssize_t step, Py_ssize_t* sources, double* shares, double* moves) noexcept:
        """The arguments of `Vectors.flow`. A state's transitions must be listed together."""
        cdef Py_ssize_t t, i, j, count = 0
        cdef double hazard
        cdef double* row = moves
        for t in range(self.events.shape[0]):
            if self.events[t, step] == 0:
                continue
            j = self.slot[self.leaves[t]]
            if count == 0 or sources[count - 1] != j:
                sources[count] = j
                shares[j] = self.shares[j, step]
                row = moves + count * self.size
                memset(row, 0, self.size * sizeof(double))
                count += 1
            hazard = self.events[t, step] / self.at_risk[j, step]
            for i in range(self.size):
                row[i] += hazard * (self.direction[self.enters[t], i] - self.direction[self.leaves[t], i])
        return count

    def errors(self):
        """The variance of each curve, that of its area, and their covariance, as 3 x curves x steps; and the variance
        of each curve before its first step, as curves x groups."""
        cdef Py_ssize_t g, k, i, o, count, entered = 0, left = 0, n = self.last.shape[0], size = self.size
        cdef Py_ssize_t n_groups = self.starts.shape[0] - 1
        cdef bint alone = self.unit is None
        cdef Vectors vectors = Vectors(self.n_units, self.n_occupied, self.n_curves)
        cdef double[:, :, ::1] out = np.empty((3, self.n_curves, self.times.shape[0]))
        cdef double[:, ::1] at_first = np.empty((self.n_curves, n_groups))
        cdef double[:, ::1] moves = np.empty((self.n_occupied, size)), spare = np.empty((self.n_occupied + 1, size))
        cdef double[::1] vector = np.empty(size), change = np.empty(size), mean = np.empty(size)
        cdef double[::1] shares = np.empty(self.n_occupied)
        cdef Py_ssize_t[::1] sources = np.empty(self.n_occupied, dtype=np.intp)
        cdef double time
        for g in range(n_groups):
            vectors.begin_group()
            mean[:] = 0
            for o in range(self.initial.shape[0]):
                add_times(&mean[0], self.initial[o, g], &self.direction[o, 0], size)
            time = self.origin
            for k in range(self.starts[g], self.starts[g + 1]):
                while entered < n and self.first[self.entering[entered]] == k:
                    i = self.entering[entered]
                    entered += 1
                    if alone:
                        memset(&vector[0], 0, size * sizeof(double))
                    else:
                        vectors.expect(self.unit[self.entering[min(entered + LOOK_AHEAD, n - 1)]])
                        vectors.load(self.unit[i], &vector[0])
                    if self.opening is None:
                        vectors.join(&vector[0], self.slot[self.source[i]], self.weights[i])
                    else:
                        self.entry_of(i, &mean[0], &change[0])
                        vectors.change(&vector[0], &change[0])
                    if not alone:
                        vectors.store(self.unit[i], &vector[0])
                if k == self.starts[g]:
                    for o in range(self.n_curves):
                        at_first[o, g] = max(vectors.variances[0, self.slot[o]], 0)
                vectors.wait(self.times[k] - time)
                time = self.times[k]
                count = self.moves_at(k, &sources[0], &shares[0], &moves[0, 0])
                if count:
                    vectors.flow(count, &sources[0], &shares[0], &moves[0, 0], &spare[0, 0])
                while left < n and self.last[left] == k:
                    if alone:
                        self.entry_of(left, &mean[0], &vector[0])
                        vectors.catch_up(vectors.first_epoch, &vector[0])
                    else:
                        vectors.expect(self.unit[min(left + LOOK_AHEAD, n - 1)])
                        vectors.load(self.unit[left], &vector[0])
                    self.exit_of(left, k, &change[0])
                    vectors.change(&vector[0], &change[0])
                    if not alone and self.goes_on[left]:
                        vectors.store(self.unit[left], &vector[0])
                    left += 1
                for o in range(self.n_curves):
                    out[0, o, k] = max(vectors.variances[0, self.slot[o]], 0)
                    out[1, o, k] = max(vectors.variances[1, self.slot[o]], 0)
                    out[2, o, k] = vectors.variances[2, self.slot[o]]
        return np.asarray(out), np.asarray(at_first)
