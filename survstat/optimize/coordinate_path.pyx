"""The loops of `coordinate.ElasticNet`, without the GIL: proximal Newton steps on a working set of columns.

See "Proximal Newton steps" and "The working set" in docs/methods/elastic-net.md.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, isfinite, isnan, log
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dasum

from survstat.losses.kernel cimport ScoreKernel
from survstat.optimize.coordinate_columns cimport Columns, dot, store, view
from survstat.optimize.coordinate_models cimport DiagonalModel, GramModel
from survstat.optimize.extrapolation cimport KNOWN, MEMORY, Anderson, History, anderson_mixture, extrapolate, remember

cdef int ONE = 1

# Convergence. Steps are measured by their largest change in a standardised coefficient.
cdef int MOST_STEPS = 1000
cdef double DESCENT_CAUTION = 200  # descent alone understates the way left along correlated columns, up to this often
cdef double ROUNDING = 1e-14  # of the objective and of the gradient
cdef double DIVERGING_STEP = 1e-2  # a step this long that gains nothing is heading for infinity
cdef double DIVERGING_SHARE = 0.1  # of that step, which an unpenalised column must take to be named

# The line search
cdef double LONGEST_STEP = 5  # a hazard ratio of 150 for each standard deviation: no model is to be trusted further
cdef double LEAST_SHARE = 1e-9

# The working set
cdef double LEAST_STRONG_SHARE = 0.8  # of lambda. After a long stride the strong rule would admit every column
cdef double ADMIT_ALL = 1e5  # columns^2 x rows, up to which a model of all columns costs less than extending one

# When the quadratic model is made anew. These change the time taken, but not the optimum.
cdef double SLOW_PROGRESS = 0.05  # a step above this share of the last is one that a new model would have saved
cdef double NEARLY_DONE = 30  # tolerances, within which the old model may as well finish
cdef double STALE_RIDGE = 4  # the fall in lambda that a model with a ridge may outlast
cdef double DIAGONAL_MODEL_STEPS = 10  # what a `DiagonalModel` is taken to cost, with the extrapolation that it resets
cdef int SLOW_DESCENT = 100  # steps at one lambda. Columns that are not nearly collinear take a few dozen
cdef double LOSS_TIME = 15  # nanoseconds for each row, to evaluate the loss
cdef double STEP_TIME = 60_000  # for the rest of a step
cdef double HESSIAN_TIME = 5  # for each row, to multiply a column by the loss's Hessian
cdef double COLUMN_TIME = 3000  # for the rest of adding a column to a `GramModel`


cdef struct Point:
    double* beta  # of the working set
    double* scores
    double* gradient  # in the scores
    double value  # the loss
    double objective  # the loss over its total, plus the penalty


cdef class Path:
    """Goes from one lambda to the next. The working set is the first `_size` of the columns.

    A subclass has the loss in Python, as `_loss`, and makes the quadratic model, in `_extend_model`. That is
    `_gram_model` for a working set of up to `_most_gram` columns, and `_diagonal_model` for a larger one. `_most_gram`
    starts at the first of `gram_limits`, and rises to the second if coordinate descent proves slow.
    """

    cdef ScoreKernel kernel
    cdef Columns columns
    cdef const double[::1] offset
    cdef double total, tolerance
    cdef int n
    cdef Py_ssize_t p, gram_ceiling
    cdef readonly Py_ssize_t _most_gram
    cdef readonly int _size

    # By position in the design matrix
    cdef const double[::1] l1_factors, l2_factors
    cdef double[::1] beta, gradient_size
    cdef object coefficients
    cdef readonly object _gradient_size
    cdef History history

    # By place in the working set
    cdef Point point, trial
    cdef (double*) l1, l2
    cdef double* slope  # the gradient of the loss over its total
    cdef double* gradient  # that, plus the ridge's
    cdef double* target  # the minimum of the quadratic model plus the penalty
    cdef double* step
    cdef Anderson anderson

    cdef readonly GramModel _gram_model
    cdef public DiagonalModel _diagonal_model
    cdef Py_ssize_t modelled  # the columns that the model has; 0 if there is none
    cdef double model_lam  # the largest lambda whose ridge the model holds
    cdef double wasted_steps  # since it was made

    cdef bint converged
    cdef object diverging
    cdef list memory
    cdef (double*) scratch, kernel_work

    def __init__(
        self, ScoreKernel kernel not None, total, Columns columns not None, offset, l1, l2, tolerance, gram_limits
    ):
        n = columns.n_rows
        p = columns.n_columns
        if not len(l1) == len(l2) == p or kernel.n_rows not in (0, n) or (offset is not None and len(offset) != n):
            raise ValueError("the arrays do not match the columns")
        self.n = n
        self.p = p
        self.kernel = kernel
        self.total = total
        self.columns = columns
        self.offset = offset
        self.l1_factors = l1
        self.l2_factors = l2
        self.tolerance = tolerance
        self._most_gram, self.gram_ceiling = gram_limits
        self._gradient_size = np.zeros(p)
        self.gradient_size = self._gradient_size
        self.coefficients = np.zeros(p)
        self.beta = self.coefficients
        self._gram_model = GramModel()

        self.memory = []
        self.point = Point(self.reserve(p), self.reserve(n), self.reserve(n), 0, 0)
        self.trial = Point(self.reserve(p), self.reserve(n), self.reserve(n), 0, 0)
        self.l1 = self.reserve(p)
        self.l2 = self.reserve(p)
        self.slope = self.reserve(p)
        self.gradient = self.reserve(p)
        self.target = self.reserve(p)
        self.step = self.reserve(p)
        self.scratch = self.reserve(2 * p)
        self.kernel_work = self.reserve(kernel.room)
        self.anderson = Anderson(-1, self.reserve((MEMORY + 1) * p), self.reserve((MEMORY + 1) * p))
        for i in range(KNOWN):
            self.history.betas[i] = self.reserve(p)

    cdef double* reserve(self, Py_ssize_t size) except NULL:
        cdef double[::1] cells = np.empty(size + 1)
        self.memory.append(cells)
        return &cells[0]

    def _start(self):
        """The solution with only the unpenalised columns, as the fields of a `Solution`."""
        cdef Py_ssize_t i, j
        for i in range(self.p):
            j = self.columns.positions[i]
            if self.l1_factors[j] == 0 and self.l2_factors[j] == 0:
                self.admit(i)
        value = self.minimise(0)
        self.check_outside(0)
        return self.coefficients.copy(), value, self.converged, self.diverging

    def _advance(self, double lam, double before):
        """As `_start`, at `lam`. `before` is the last lambda, or if less, that at which the first column enters."""
        cdef double value
        self.diverging = None
        with nogil:
            if self.wasted_steps > self.model_cost():
                self.prune()
            if lam > 0 and self.converged:
                extrapolate(&self.history, self.p, log(lam), &self.beta[0])
            if <double>self.p * self.p * self.n <= ADMIT_ALL:
                self.admit_above(0, 0)
            else:  # the strong rule guesses the columns that will enter
                self.admit_above(max(2 * lam - before, LEAST_STRONG_SHARE * lam), 0)
            while True:
                value = self.minimise(lam)
                self.check_outside(lam)
                if not self.admit_above(lam, ROUNDING):  # no other column breaks the optimality conditions
                    break
            if lam > 0:
                remember(&self.history, self.p, log(lam), &self.beta[0])
        return self.coefficients.copy(), value, self.converged, None if self.converged else self.diverging

    cdef void admit(self, Py_ssize_t place) noexcept nogil:
        self.columns.swap(self._size, place)
        self._size += 1

    cdef bint admit_above(self, double level, double margin) noexcept nogil:
        """Admit the columns whose gradient is above `level` times their factor. Returns whether there were any."""
        cdef Py_ssize_t i, j
        cdef Py_ssize_t size = self._size
        for i in range(size, self.p):
            j = self.columns.positions[i]
            if self.gradient_size[j] > level * self.l1_factors[j] + margin:
                self.admit(i)
        return self._size > size

    cdef void prune(self) noexcept nogil:
        """Send the columns that are at zero out of the working set, and forget the model."""
        cdef Py_ssize_t i, j
        for i in range(self._size - 1, -1, -1):
            j = self.columns.positions[i]
            if self.beta[j] == 0 and self.l1_factors[j] != 0:
                self._size -= 1
                self.columns.swap(i, self._size)
        self.forget_model(0)

    cdef int check_outside(self, double lam) except -1 nogil:
        """Note the size of the gradient outside the working set. It is exact wherever it could reach lam * l1."""
        cdef Py_ssize_t j
        cdef Py_ssize_t count = self.p - self._size
        cdef const Py_ssize_t* outside = &self.columns.positions[0] + self._size
        cdef double* limits = self.scratch + self.p
        if lam > 0:
            for j in range(count):
                limits[j] = lam * self.l1_factors[outside[j]] * self.total
            self.columns.screen(self._size, self.point.gradient, limits, self.scratch)
        else:
            self.columns.rmatvec(self._size, self.p, self.point.gradient, self.scratch)
        for j in range(count):
            self.gradient_size[outside[j]] = fabs(self.scratch[j] / self.total)
        return 0

    cdef void forget_model(self, double lam) noexcept nogil:
        self._gram_model.clear()
        self.modelled = 0
        self.wasted_steps = 0
        self.model_lam = lam
        self.anderson.count = -1

    cdef double model_cost(self) noexcept nogil:
        """The time to make a model, in steps. Half a step goes on evaluating the loss for it."""
        if self._size > self._most_gram:
            return DIAGONAL_MODEL_STEPS
        cdef double column = HESSIAN_TIME * self.n + self.columns.gram_time(self._size) + COLUMN_TIME
        cdef double step = LOSS_TIME * self.n + 2 * self.columns.product_time(self._size) + STEP_TIME
        return 0.5 + self._size * column / step

    cdef int evaluate(self, Point* at) except -1 nogil:
        """Fill in a point from its `beta`."""
        cdef Py_ssize_t i
        cdef double penalty = 0
        self.columns.matvec(self._size, at.beta, at.scores)
        if self.offset is not None:
            for i in range(self.n):
                at.scores[i] += self.offset[i]
        at.value = self.kernel.evaluate(at.scores, at.gradient, self.kernel_work)
        if isnan(at.value):  # the kernel leaves these scores to Python
            with gil:
                result = self._loss.evaluate(view(at.scores, self.n))
                at.value = result.value
                store(result.gradient, at.gradient)
        for i in range(self._size):
            penalty += self.l1[i] * fabs(at.beta[i]) + self.l2[i] * at.beta[i] * at.beta[i] / 2
        at.objective = at.value / self.total + penalty
        return 0

    cdef double newton_step(self) except -1 nogil:
        """Find `target`, and the `step` to it. Returns the length of that."""
        cdef Py_ssize_t j
        cdef Py_ssize_t k = self._size
        cdef double length = 0
        self.columns.rmatvec(0, k, self.point.gradient, self.slope)
        for j in range(k):
            self.slope[j] /= self.total
            self.gradient[j] = self.slope[j] + self.l2[j] * self.point.beta[j]
        if self.modelled < k:
            with gil:
                self._extend_model(view(self.point.scores, self.n), view(self.l2, k), not self.modelled)
            self.modelled = k
        if k > self._most_gram:
            self._diagonal_model.minimise(self.point.beta, self.gradient, self.l1, self.l2, self.target)
        else:
            self._gram_model.minimise(self.point.beta, self.gradient, self.l1, self.target, self.scratch)
        for j in range(k):
            self.step[j] = self.target[j] - self.point.beta[j]
            length = max(length, fabs(self.step[j])) if isfinite(self.step[j]) else INFINITY
        return length

    cdef double first_order_gain(self) noexcept nogil:
        """What the objective would fall by over the step, if the loss were linear."""
        cdef double gain = -dot(self._size, self.gradient, self.step)
        cdef Py_ssize_t j
        for j in range(self._size):
            gain -= self.l1[j] * (fabs(self.target[j]) - fabs(self.point.beta[j]))
        return gain

    cdef bint note_diverging(self, double length) except -1 nogil:
        """Note the unpenalised columns that take much of the step. Returns whether there are any."""
        with gil:
            running = [
                self.columns.positions[j]
                for j in range(self._size)
                if fabs(self.step[j]) > DIVERGING_SHARE * length and self.l1[j] + self.l2[j] == 0
            ]
            self.diverging = np.array(running) if running else None
            return len(running) > 0

    cdef bint line_search(self, double length, double limit) except -1 nogil:
        """Find a `trial` whose objective is within `limit`, if any. Returns whether the step had to be shortened."""
        cdef double share = min(1.0, LONGEST_STEP / length)
        cdef Py_ssize_t j
        self.trial.objective = INFINITY
        if anderson_mixture(&self.anderson, self._size, self.target, self.step, self.l1, self.trial.beta):
            self.evaluate(&self.trial)
        while not self.trial.objective <= limit and share > LEAST_SHARE:
            for j in range(self._size):
                self.trial.beta[j] = self.target[j] if share == 1 else self.point.beta[j] + share * self.step[j]
            self.evaluate(&self.trial)
            share /= 2
        return share < 0.5  # it has been halved once more than the step that was taken

    cdef int begin(self, double lam) except -1 nogil:
        """Set the working set's penalties for `lam`, and the point to `beta`."""
        cdef Py_ssize_t i, j
        cdef bint has_ridge = False
        for i in range(self._size):
            j = self.columns.positions[i]
            self.l1[i] = lam * self.l1_factors[j]
            self.l2[i] = lam * self.l2_factors[j]
            self.point.beta[i] = self.beta[j]
            self.slope[i] = 0
            has_ridge |= self.l2_factors[j] != 0
        # A model that holds a much stronger ridge takes steps so short that they would pass for convergence.
        if has_ridge and self.model_lam > STALE_RIDGE * lam:
            self.forget_model(0)
        self.model_lam = max(self.model_lam, lam)
        self.anderson.count = -1
        self.evaluate(&self.point)
        if not isfinite(self.point.objective):
            memset(self.point.beta, 0, self._size * sizeof(double))
            self.evaluate(&self.point)
        return 0

    cdef bint iterate(self, double lam) except -1 nogil:
        """Take steps from `point` until they are shorter than the tolerance. Returns whether they became so."""
        cdef double previous_length = INFINITY
        cdef double length, noise
        cdef bint model_is_new = False  # whether it was made at the present point
        cdef bint shortened, too_slow
        cdef int count
        for count in range(MOST_STEPS):
            if count == SLOW_DESCENT and self._most_gram < self._size <= self.gram_ceiling:
                self._most_gram = self.gram_ceiling
                self.forget_model(lam)
            model_is_new |= not self.modelled
            length = self.newton_step()
            if length < (self.tolerance if self._size <= self._most_gram else self.tolerance / DESCENT_CAUTION):
                if lam > 0 or model_is_new:
                    return True
                # With no penalty the curvature may have gone since the model was made, as a column heads for infinity.
                self.forget_model(lam)
                continue
            noise = ROUNDING * (fabs(self.point.objective) + dasum(&self._size, self.point.beta, &ONE))
            if length > DIVERGING_STEP and self.first_order_gain() < noise and self.note_diverging(length):
                return False
            shortened = self.line_search(length, self.point.objective + noise)
            if self.trial.objective <= self.point.objective + noise:
                self.point, self.trial = self.trial, self.point
                model_is_new = False
            elif model_is_new:
                return False
            if count > 1 and length > SLOW_PROGRESS * previous_length:
                self.wasted_steps += 1
            previous_length = length
            # Between lambdas a model is dropped once it has wasted its cost. Within one, that loses the extrapolation.
            too_slow = length > NEARLY_DONE * self.tolerance and self.wasted_steps > 2 * self.model_cost()
            if shortened or too_slow:
                self.forget_model(lam)
        return False

    cdef double minimise(self, double lam) except? -1 nogil:
        """Solve on the working set, from `beta` and into it. Returns the loss."""
        cdef Py_ssize_t i, j
        self.begin(lam)
        self.converged = self._size == 0 or (isfinite(self.point.objective) and self.iterate(lam))
        cdef const double* best = self.target if self.converged else self.point.beta
        memset(&self.beta[0], 0, self.p * sizeof(double))
        for i in range(self._size):
            j = self.columns.positions[i]
            self.beta[j] = best[i]
            self.gradient_size[j] = fabs(self.slope[i])
        if not self.converged:
            return self.point.value
        return self.point.value + self.total * dot(self._size, self.slope, self.step)  # the last step is not evaluated
