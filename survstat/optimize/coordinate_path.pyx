"""The loops of `coordinate.ElasticNet`, without the GIL. They call its methods for the work on large arrays."""

import numpy as np

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.math cimport INFINITY, fabs, isfinite, isnan, log
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dasum, dswap

from survstat.losses.kernel cimport ScoreKernel
from survstat.optimize.coordinate_steps cimport Quadratic, add_gemv, dot
from survstat.optimize.extrapolation cimport KNOWN, MEMORY, Anderson, History, extend, mix, remember

cdef int MOST_STEPS = 1000
cdef double STALE = 4  # the fall in lambda that a model with a ridge may outlast
cdef double FEW = 1e5  # columns^2 x rows, up to which a model of all columns costs less than extending one
cdef int ONE = 1


cdef struct Point:
    double* beta  # of the working set
    double* scores
    double* gradient  # in the scores
    double value, objective


cdef object view(const double* values, Py_ssize_t size):
    return np.frombuffer(PyMemoryView_FromMemory(<char*>values, size * sizeof(double), PyBUF_READ))


cdef int store(const double[::1] values, double* out) except -1:
    memcpy(out, &values[0], values.shape[0] * sizeof(double))
    return 0


cdef class Path:
    """Goes from one lambda to the next. The working set is the first `_size` columns, which came from `_order`.

    Products of `shared` cells or more go to `_product`. A working set of over `room` columns goes to `_descend`.
    """

    cdef ScoreKernel kernel
    cdef readonly Quadratic _model
    cdef double[:, ::1] columns
    cdef const double[::1] offset, l1_shares, l2_shares
    cdef double[::1] pull, beta  # these and the shares are in the columns' first order
    cdef Py_ssize_t[::1] order
    cdef list memory
    cdef Point point, trial
    cdef Anderson steps
    cdef History history
    cdef (double*) l1, l2, slope, gradient, target, step, scratch, work
    cdef double total, tolerance, model_lam, lost
    cdef Py_ssize_t p, shared, room, modelled  # the columns that the model has; 0 if there is none
    cdef int n
    cdef bint screened, converged
    cdef object coefficients, diverging
    cdef readonly int _size
    cdef readonly object _order, _pull

    def __init__(self, ScoreKernel kernel not None, total, columns, offset, l1, l2, tolerance, shared, room, screened):
        self.p, self.n = p, n = columns.shape
        if not len(l1) == len(l2) == p or kernel.n_rows not in (0, n) or (offset is not None and len(offset) != n):
            raise ValueError("the arrays do not match the columns")
        self.kernel = kernel
        self.total = total
        self.columns = columns
        self.l1_shares = l1
        self.l2_shares = l2
        self.offset = offset
        self.tolerance = tolerance
        self.shared = shared
        self.room = room
        self.screened = screened
        self.order = self._order = np.arange(p, dtype=np.intp)
        self.pull = self._pull = np.zeros(p)
        self.beta = self.coefficients = np.zeros(p)
        self._model = Quadratic()
        self.memory = []
        cdef double* by_row = self.reserve(4 * n + kernel.room)
        cdef double* by_column = self.reserve((10 + KNOWN) * p)
        cdef Py_ssize_t i, k = p
        self.point = Point(by_column, by_row, by_row + self.n, 0, 0)
        self.trial = Point(by_column + k, by_row + 2 * <Py_ssize_t>self.n, by_row + 3 * <Py_ssize_t>self.n, 0, 0)
        self.work = self.trial.gradient + self.n
        self.l1 = by_column + 2 * k
        self.l2 = by_column + 3 * k
        self.slope = by_column + 4 * k
        self.gradient = by_column + 5 * k
        self.target = by_column + 6 * k
        self.step = by_column + 7 * k
        self.scratch = by_column + 8 * k
        for i in range(KNOWN):
            self.history.betas[i] = by_column + (10 + i) * k
        self.steps = Anderson(-1, self.reserve((MEMORY + 1) * p), self.reserve((MEMORY + 1) * p))

    cdef double* reserve(self, Py_ssize_t size) except NULL:
        cdef double[::1] cells = np.empty(size + 1)
        self.memory.append(cells)
        return &cells[0]

    def _start(self):
        """The solution with only the unpenalised columns, as the fields of a `Solution`."""
        cdef Py_ssize_t i
        for i in range(self.p):
            if self.l1_shares[self.order[i]] == 0 and self.l2_shares[self.order[i]] == 0:
                self.admit(i)
        value = self.minimise(0)
        self.pull_outside(0)
        return self.coefficients.copy(), value, self.converged, self.diverging

    def _advance(self, double lam, double before):
        """As `_start`, at `lam`. `before` is the last lambda, or if less, that at which the first column enters."""
        cdef double value
        self.diverging = None
        with nogil:
            if self.lost > self.model_cost():
                self.prune()
            if lam > 0 and self.converged:
                extend(&self.history, self.p, log(lam), &self.beta[0])
            # Tibshirani's strong rule guesses the columns that will enter. The optimality of the rest is then checked.
            self.admit_above(max(2 * lam - before, 0.8 * lam) if 1.0 * self.p * self.p * self.n > FEW else 0, 0)
            while True:
                value = self.minimise(lam)
                self.pull_outside(lam)
                if not self.admit_above(lam, 1e-14):
                    break
            if lam > 0:
                remember(&self.history, self.p, log(lam), &self.beta[0])
        return self.coefficients.copy(), value, self.converged, None if self.converged else self.diverging

    cdef void swap(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        if i != j:
            dswap(&self.n, &self.columns[i, 0], &ONE, &self.columns[j, 0], &ONE)
            self.order[i], self.order[j] = self.order[j], self.order[i]

    cdef void admit(self, Py_ssize_t place) noexcept nogil:
        self.swap(self._size, place)
        self._size += 1

    cdef bint admit_above(self, double level, double margin) noexcept nogil:
        cdef Py_ssize_t i, size = self._size
        for i in range(size, self.p):
            if self.pull[self.order[i]] > level * self.l1_shares[self.order[i]] + margin:
                self.admit(i)
        return self._size > size

    cdef void prune(self) noexcept nogil:
        """Send the columns that are at zero out of the working set, and forget the model."""
        cdef Py_ssize_t i
        for i in range(self._size - 1, -1, -1):
            if self.beta[self.order[i]] == 0 and self.l1_shares[self.order[i]] != 0:
                self._size -= 1
                self.swap(i, self._size)
        self.forget(0)

    cdef void forget(self, double lam) noexcept nogil:
        self._model.clear()
        self.modelled = 0
        self.lost = 0
        self.model_lam = lam
        self.steps.count = -1

    cdef double model_cost(self) noexcept nogil:
        """The time to make a model, in steps."""
        cdef double k = self._size, n = self.n
        if k > self.room:
            return 10
        return 0.5 + k * (n * (5 + 0.03 * k) + 3000) / (n * (15 + 0.4 * k) + 60_000)

    cdef int product(self, bint across, Py_ssize_t first, Py_ssize_t stop, double* v, double* out) except -1 nogil:
        """Write these columns @ v, or with `across`, v @ these columns."""
        cdef Py_ssize_t count = stop - first
        if count * self.n >= self.shared:
            with gil:
                return store(self._product(first, stop, view(v, count if across else self.n), across), out)
        memset(out, 0, (self.n if across else count) * sizeof(double))
        add_gemv(across, count, self.n, &self.columns[first, 0], self.n, v, out)
        return 0

    cdef int slopes(self, Py_ssize_t first, Py_ssize_t stop, double* out) except -1 nogil:
        cdef Py_ssize_t j
        self.product(False, first, stop, self.point.gradient, out)
        for j in range(stop - first):
            out[j] /= self.total
        return 0

    cdef int pull_outside(self, double lam) except -1 nogil:
        """Note the size of the gradient outside the working set. It is exact wherever it could reach lam * l1."""
        cdef Py_ssize_t j
        if self.screened and lam > 0:
            with gil:
                store(self._screened_pull(view(self.point.gradient, self.n), lam), self.scratch)
        else:
            self.slopes(self._size, self.p, self.scratch)
        for j in range(self._size, self.p):
            self.pull[self.order[j]] = fabs(self.scratch[j - self._size])
        return 0

    cdef int evaluate(self, Point* at) except -1 nogil:
        cdef Py_ssize_t i
        self.product(True, 0, self._size, at.beta, at.scores)
        if self.offset is not None:
            for i in range(self.n):
                at.scores[i] += self.offset[i]
        at.value = self.kernel.evaluate(at.scores, at.gradient, self.work)
        if isnan(at.value):
            with gil:
                result = self._loss.evaluate(view(at.scores, self.n))
                at.value = result.value
                store(result.gradient, at.gradient)
        cdef double penalty = 0
        for i in range(self._size):
            penalty += self.l1[i] * fabs(at.beta[i]) + self.l2[i] * at.beta[i] * at.beta[i] / 2
        at.objective = at.value / self.total + penalty
        return 0

    cdef double aim(self) except -1 nogil:
        """Find the model's minimum, `target`, and the `step` to it. Returns the length of that."""
        cdef Py_ssize_t j, k = self._size
        cdef double length = 0
        self.slopes(0, k, self.slope)
        for j in range(k):
            self.gradient[j] = self.slope[j] + self.l2[j] * self.point.beta[j]
        if self.modelled < k:
            with gil:
                self._extend_model(view(self.point.scores, self.n), view(self.l2, k), not self.modelled)
            self.modelled = k
        if k > self.room:
            with gil:
                arrays = view(self.point.beta, k), view(self.gradient, k), view(self.l1, k), view(self.l2, k)
                store(self._descend(*arrays), self.target)
        else:
            self._model.minimise(self.point.beta, self.gradient, self.l1, self.target, self.scratch)
        for j in range(k):
            self.step[j] = self.target[j] - self.point.beta[j]
            length = max(length, fabs(self.step[j])) if isfinite(self.step[j]) else INFINITY
        return length

    cdef bint runs_away(self, double length, double noise) except -1 nogil:
        """Whether the step goes far along a slope that has all but gone. It notes the columns that do."""
        cdef double gain = -dot(self._size, self.gradient, self.step)
        cdef Py_ssize_t j
        for j in range(self._size):
            gain -= self.l1[j] * (fabs(self.target[j]) - fabs(self.point.beta[j]))
        if not (length > 1e-2 and gain < noise):
            return False
        with gil:
            running = [
                self.order[j]
                for j in range(self._size)
                if fabs(self.step[j]) > 0.1 * length and self.l1[j] + self.l2[j] == 0
            ]
            self.diverging = np.array(running) if running else None
            return len(running) > 0

    cdef double search(self, double length, double limit) except -1 nogil:
        """Find a `trial` whose objective is within `limit`, if any. Returns the next share of the step to try."""
        cdef double share = min(1.0, 5 / length)
        cdef Py_ssize_t j
        self.trial.objective = INFINITY
        if mix(&self.steps, self._size, self.target, self.step, self.l1, self.trial.beta):
            self.evaluate(&self.trial)
        while not self.trial.objective <= limit and share > 1e-9:
            for j in range(self._size):
                self.trial.beta[j] = self.target[j] if share == 1 else self.point.beta[j] + share * self.step[j]
            self.evaluate(&self.trial)
            share /= 2
        return share

    cdef double minimise(self, double lam) except? -1 nogil:
        """Solve on the working set, from `beta` and into it. Returns the loss."""
        cdef int j, count, k = self._size
        cdef double length, noise, share, value, before = INFINITY
        cdef bint fresh, ridge = False
        for j in range(k):
            self.l1[j], self.l2[j] = lam * self.l1_shares[self.order[j]], lam * self.l2_shares[self.order[j]]
            self.point.beta[j] = self.beta[self.order[j]]
            self.slope[j] = 0
            ridge |= self.l2_shares[self.order[j]] != 0
        # A model that holds a much stronger ridge takes steps so short that they would pass for convergence.
        if ridge and self.model_lam > STALE * lam:
            self.forget(0)
        self.model_lam = max(self.model_lam, lam)
        self.steps.count = -1
        self.converged = k == 0
        fresh = False
        self.evaluate(&self.point)
        if not isfinite(self.point.objective):
            memset(self.point.beta, 0, k * sizeof(double))
            self.evaluate(&self.point)
        for count in range(MOST_STEPS if k and isfinite(self.point.objective) else 0):
            fresh |= not self.modelled
            length = self.aim()
            # Descent alone understates the way left to go along correlated columns.
            if length < self.tolerance / (1 if k <= self.room else 200):
                # With no penalty the curvature may have gone since the model was made, as a column heads for infinity.
                if lam == 0 and not fresh:
                    self.forget(lam)
                    continue
                self.converged = True
                break
            noise = 1e-14 * (fabs(self.point.objective) + dasum(&k, self.point.beta, &ONE))
            if self.runs_away(length, noise):
                break
            share = self.search(length, self.point.objective + noise)
            if self.trial.objective <= self.point.objective + noise:
                self.point, self.trial, fresh = self.trial, self.point, False
            elif fresh:
                break
            self.lost += count > 1 and length > 0.05 * before
            before = length
            if share < 0.5 or (self.lost > 2 * self.model_cost() and length > 30 * self.tolerance):
                self.forget(lam)
        cdef double* best = self.target if self.converged else self.point.beta
        memset(&self.beta[0], 0, self.p * sizeof(double))
        for j in range(k):
            self.beta[self.order[j]], self.pull[self.order[j]] = best[j], fabs(self.slope[j])
        value = self.point.value
        return value + self.total * dot(k, self.slope, self.step) if self.converged else value
