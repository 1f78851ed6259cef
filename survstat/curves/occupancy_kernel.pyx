"""The chances of states under proportional hazards for each transition, p(t) = p(t-) exp(A), and their variances.

A holds the jumps of a row's cumulative hazards at t. A vector has an entry for each state, and then one for the time
spent so far in the chosen states. docs/methods/multi-state-regression.md has the formulas.
"""

import numpy as np

from libc.math cimport expm1, fabs, ldexp, sqrt

cdef double SMALL_JUMP = 1e-3  # below this, five terms of the series of expm1 are exact in doubles
cdef double LAST_TERM = 1e-17  # the bound on a term at which the series of a matrix exponential stops


cdef inline double chance_of(double hazard) noexcept nogil:
    """1 - exp(-hazard)."""
    if hazard > SMALL_JUMP:
        return -expm1(-hazard)
    return hazard * (1 - hazard * (1.0 / 2 - hazard * (1.0 / 6 - hazard * (1.0 / 24 - hazard * (1.0 / 120)))))


cdef class SparseMatrix:
    """A square matrix as a list of entries, with room to multiply vectors by it and by its exponential."""

    cdef Py_ssize_t[::1] rows, columns
    cdef double[::1] values, term, following
    cdef double[:, ::1] power, squared
    cdef Py_ssize_t count

    def __init__(self, Py_ssize_t size, Py_ssize_t entries):
        self.rows = np.empty(entries, dtype=np.intp)
        self.columns = np.empty(entries, dtype=np.intp)
        self.values = np.empty(entries)
        self.term = np.empty(size)
        self.following = np.empty(size)
        self.power = np.empty((size, size))
        self.squared = np.empty((size, size))

    cdef inline void put(self, Py_ssize_t row, Py_ssize_t column, double value) noexcept nogil:
        self.rows[self.count] = row
        self.columns[self.count] = column
        self.values[self.count] = value
        self.count += 1

    cdef inline void put_flow(self, Py_ssize_t row, Py_ssize_t source, Py_ssize_t target, double rate) noexcept nogil:
        self.put(row, source, -rate)
        self.put(row, target, rate)

    cdef inline void add_product(self, double* vector, Py_ssize_t stride, Py_ssize_t size) noexcept nogil:
        """vector += vector @ matrix."""
        cdef Py_ssize_t k
        for k in range(size):
            self.term[k] = vector[k * stride]
        for k in range(self.count):
            vector[self.columns[k] * stride] += self.term[self.rows[k]] * self.values[k]

    cdef void add_series(self, double* total, Py_ssize_t size, double scale, double norm) noexcept nogil:
        """total += term @ (exp(scale * matrix) - I), where `norm` is that of the scaled matrix, and at most 1."""
        cdef double* term = &self.term[0]
        cdef double* following = &self.following[0]
        cdef double bound = 1
        cdef double factor
        cdef Py_ssize_t k
        cdef Py_ssize_t order = 0
        while bound > LAST_TERM:
            bound *= norm / order if order else 1
            order += 1
            factor = scale / order
            for k in range(size):
                following[k] = 0
            for k in range(self.count):
                following[self.columns[k]] += term[self.rows[k]] * self.values[k]
            for k in range(size):
                term[k] = following[k] * factor
                total[k] += term[k]

    cdef void times_exponential(self, double* vector, Py_ssize_t size, double norm) noexcept nogil:
        """vector = vector @ exp(matrix). Past a `norm` of 1, exp - I is scaled and squared, which keeps small rates."""
        cdef Py_ssize_t i, j, k
        cdef int halvings = 0
        if norm <= 1:
            for k in range(size):
                self.term[k] = vector[k]
            self.add_series(vector, size, 1, norm)
            return
        while ldexp(norm, -halvings) > 1 and halvings < 1100:  # no finite double needs more
            halvings += 1
        for i in range(size):
            for k in range(size):
                self.term[k] = k == i
                self.power[i, k] = 0
            self.add_series(&self.power[i, 0], size, ldexp(1, -halvings), 1)
        while halvings:
            halvings -= 1
            for i in range(size):
                for j in range(size):
                    self.squared[i, j] = 2 * self.power[i, j]
                    for k in range(size):
                        self.squared[i, j] += self.power[i, k] * self.power[k, j]
            for i in range(size):
                for j in range(size):
                    self.power[i, j] = self.squared[i, j]
        for k in range(size):
            self.term[k] = vector[k]
        for i in range(size):
            for j in range(size):
                vector[j] += self.term[i] * self.power[i, j]


cdef class Walk:
    """Takes rows through the steps of `TransitionHazards`. It has working room, so threads must not share one.

    `chosen` is 1 for the states whose chances are summed. With `area`, the sum is integrated from `origin`.
    """

    cdef const double[::1] times, hazard, chosen
    cdef const Py_ssize_t[::1] jump_starts, transition, source, target
    cdef Py_ssize_t n_states
    cdef bint area
    cdef double origin
    cdef double[::1] p
    cdef SparseMatrix generator

    # For variances alone.
    cdef const double[::1] variance
    cdef const double[:, ::1] slopes
    cdef const Py_ssize_t[::1] baseline
    cdef double[:, ::1] covariance, tangents
    cdef double[::1] pair, noise, before
    cdef SparseMatrix change

    def __init__(self, hazards, chosen, area, origin):
        self.times = hazards.times
        self.jump_starts = hazards.jump_starts
        self.transition = hazards.transition
        self.baseline = hazards.baseline
        self.hazard = hazards.hazard
        self.source = np.ascontiguousarray(hazards.pairs[:, 0])
        self.target = np.ascontiguousarray(hazards.pairs[:, 1])
        self.chosen = chosen
        self.area = area
        self.origin = origin
        self.n_states = len(chosen)
        self.p = np.empty(self.n_states + 1)
        self.generator = SparseMatrix(2 * self.n_states, 4 * len(hazards.pairs) + 2)

    cdef inline double total(self, const double* vector, Py_ssize_t stride) noexcept nogil:
        """The sum over the chosen states."""
        cdef double result = 0
        cdef Py_ssize_t k
        for k in range(self.n_states):
            result += self.chosen[k] * vector[k * stride]
        return result

    cdef inline double answer(self, const double* vector, Py_ssize_t stride, double wait) noexcept nogil:
        """What was asked for, so long after the last step."""
        if self.area:
            return vector[self.n_states * stride] + wait * self.total(vector, stride)
        return self.total(vector, stride)

    cdef inline double load(self, Py_ssize_t step, const double* risk, Py_ssize_t shift) noexcept nogil:
        """Add a step's A to the generator, on the diagonal from `shift`. Returns a bound on its norm."""
        cdef double rate
        cdef double norm = 0
        cdef Py_ssize_t jump, source, j
        for jump in range(self.jump_starts[step], self.jump_starts[step + 1]):
            j = self.transition[jump]
            rate = risk[j] * self.hazard[jump]
            source = self.source[j] + shift
            self.generator.put_flow(source, source, self.target[j] + shift, rate)
            norm += 2 * rate
        return norm

    cdef inline void move(self, double* vector, Py_ssize_t step, const double* risk) noexcept nogil:
        """vector = vector @ exp(A)."""
        cdef Py_ssize_t jump = self.jump_starts[step]
        cdef Py_ssize_t j = self.transition[jump]
        cdef double moved
        if self.jump_starts[step + 1] == jump + 1:
            moved = vector[self.source[j]] * chance_of(risk[j] * self.hazard[jump])
            vector[self.source[j]] -= moved
            vector[self.target[j]] += moved
        else:
            self.generator.count = 0
            self.generator.times_exponential(vector, self.n_states, self.load(step, risk, 0))

    def values(
        self,
        const double[:, ::1] risks,
        const double[:, :] p0,
        const Py_ssize_t[::1] firsts,
        const Py_ssize_t[::1] stops,
        const double[:, :] at,
    ):
        """The sums at rising times, `at` (times x rows). A row starts from its `p0` and takes steps up to its stop."""
        cdef double[:, ::1] out = np.empty((at.shape[1], at.shape[0]))
        cdef double* p = &self.p[0]
        cdef double now
        cdef Py_ssize_t i, k, q, step
        with nogil:
            for i in range(at.shape[1]):
                for k in range(self.n_states):
                    p[k] = p0[i, k]
                p[self.n_states] = 0
                step = firsts[i]
                now = self.origin
                for q in range(at.shape[0]):
                    while step < stops[i] and self.times[step] <= at[q, i]:
                        if self.area:
                            p[self.n_states] = self.answer(p, 1, self.times[step] - now)
                            now = self.times[step]
                        self.move(p, step, &risks[i, 0])
                        step += 1
                    out[i, q] = self.answer(p, 1, at[q, i] - now)
        return np.asarray(out).T

    cdef void wait(self, double length) noexcept nogil:
        """Add to the time in the chosen states, and to its derivatives and covariances."""
        cdef Py_ssize_t k
        cdef Py_ssize_t last = self.n_states
        self.p[last] = self.answer(&self.p[0], 1, length)
        for k in range(self.tangents.shape[0]):
            self.tangents[k, last] = self.answer(&self.tangents[k, 0], 1, length)
        for k in range(last + 1):
            self.covariance[k, last] = self.answer(&self.covariance[k, 0], 1, length)
        for k in range(last + 1):
            self.covariance[last, k] = self.answer(&self.covariance[0, k], last + 1, length)

    cdef void carry(self, Py_ssize_t step, const double* risk) noexcept nogil:
        """Take p, its derivatives and its covariance through a step, as if the step's jumps were known."""
        cdef Py_ssize_t i, k
        cdef Py_ssize_t size = self.n_states
        cdef Py_ssize_t jump = self.jump_starts[step]
        cdef Py_ssize_t j = self.transition[jump]
        self.change.count = 0  # it becomes exp(A) - I
        if self.jump_starts[step + 1] == jump + 1:
            self.change.put_flow(self.source[j], self.source[j], self.target[j], chance_of(risk[j] * self.hazard[jump]))
        else:
            for i in range(size):
                for k in range(size):
                    self.pair[k] = k == i
                self.move(&self.pair[0], step, risk)
                self.pair[i] -= 1
                for k in range(size):
                    if self.pair[k] != 0:
                        self.change.put(i, k, self.pair[k])
        self.change.add_product(&self.p[0], 1, size)
        for k in range(self.tangents.shape[0]):
            self.change.add_product(&self.tangents[k, 0], 1, size)
        for k in range(size + 1):
            self.change.add_product(&self.covariance[k, 0], 1, size)
        for k in range(size + 1):
            self.change.add_product(&self.covariance[0, k], size + 1, size)

    cdef const double* derivative(self, Py_ssize_t step, Py_ssize_t j, const double* risk) noexcept nogil:
        """That of p after a step in transition j's jump: the second half of [before, 0] exp([[A, dA], [0, A]])."""
        cdef Py_ssize_t k
        cdef Py_ssize_t size = self.n_states
        cdef Py_ssize_t source = self.source[j]
        cdef double norm
        for k in range(size):
            self.pair[k] = self.before[k]
            self.pair[size + k] = 0
        if self.jump_starts[step + 1] == self.jump_starts[step] + 1:
            self.pair[size + source] = -self.p[source]
            self.pair[size + self.target[j]] = self.p[source]
        else:
            self.generator.count = 0
            self.load(step, risk, size)
            norm = self.load(step, risk, 0)
            self.generator.put_flow(source, size + source, size + self.target[j], 1)
            self.generator.times_exponential(&self.pair[0], 2 * size, norm)
        return &self.pair[size]

    cdef void take_step(self, Py_ssize_t step, const double* risk, const double* directions) noexcept nogil:
        """`carry`, and then add what is uncertain about the step's own jumps."""
        cdef Py_ssize_t jump, j, k, m, r
        cdef Py_ssize_t size = self.n_states
        cdef Py_ssize_t rank = self.tangents.shape[0]
        cdef Py_ssize_t stop = self.jump_starts[step + 1]
        cdef const double* derivative
        cdef double slope
        for k in range(size):
            self.before[k] = self.p[k]
        self.carry(step, risk)
        for jump in range(self.jump_starts[step], stop):
            j = self.transition[jump]
            derivative = self.derivative(step, j, risk)
            for r in range(rank):
                slope = risk[j] * (self.hazard[jump] * directions[j * rank + r] - self.slopes[jump, r])
                for k in range(size):
                    self.tangents[r, k] += slope * derivative[k]
            for k in range(size):
                self.noise[k] += risk[j] * derivative[k]
            if jump + 1 < stop and self.baseline[jump + 1] == self.baseline[jump]:
                continue  # one estimate serves the next transition too
            for k in range(size):
                for m in range(size):
                    self.covariance[k, m] += self.variance[jump] * self.noise[k] * self.noise[m]
            for k in range(size):
                self.noise[k] = 0

    cdef double error(self, double wait) noexcept nogil:
        """The standard error of the `answer`."""
        cdef Py_ssize_t k
        cdef double variance
        for k in range(self.n_states + 1):
            self.pair[k] = self.answer(&self.covariance[k, 0], 1, wait)
        variance = fabs(self.answer(&self.pair[0], 1, wait))
        for k in range(self.tangents.shape[0]):
            variance += self.answer(&self.tangents[k, 0], 1, wait) ** 2
        return sqrt(variance)

    def errors(
        self,
        const double[:, ::1] risks,
        const double[:, :] p0,
        const Py_ssize_t[::1] firsts,
        const Py_ssize_t[::1] stops,
        const double[:, :] at,
        const double[:, :, ::1] directions,
        variance,
        slopes,
    ):
        """The standard errors of `values`. The last three arguments are as in `HazardErrors`."""
        cdef double[:, ::1] out = np.empty((at.shape[1], at.shape[0]))
        cdef double now
        cdef Py_ssize_t i, k, q, step
        cdef Py_ssize_t size = self.n_states
        self.variance = variance
        self.slopes = slopes
        self.covariance = np.empty((size + 1, size + 1))
        self.tangents = np.empty((directions.shape[2], size + 1))
        self.pair = np.empty(2 * size)
        self.noise = np.zeros(size)
        self.before = np.empty(size)
        self.change = SparseMatrix(size, size * size + 2)
        with nogil:
            for i in range(at.shape[1]):
                for k in range(size):
                    self.p[k] = p0[i, k]
                self.p[size] = 0
                self.covariance[:, :] = 0
                self.tangents[:, :] = 0
                step = firsts[i]
                now = self.origin
                for q in range(at.shape[0]):
                    while step < stops[i] and self.times[step] <= at[q, i]:
                        if self.area:
                            self.wait(self.times[step] - now)
                            now = self.times[step]
                        self.take_step(step, &risks[i, 0], &directions[i, 0, 0])
                        step += 1
                    out[i, q] = self.error(at[q, i] - now)
        return np.asarray(out).T
