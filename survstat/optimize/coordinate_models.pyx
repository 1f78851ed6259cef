"""Two quadratic models of a loss, each of which finds the minimum of itself plus sum(l1 * |beta|).

See "The quadratic models" in docs/methods/elastic-net.md.
"""

import numpy as np

from libc.math cimport copysign, fabs, hypot, sqrt
from libc.string cimport memcpy, memmove, memset
from scipy.linalg.cython_blas cimport daxpy, drot, dtrsv
from scipy.linalg.cython_lapack cimport dpotrf

from survstat._util.simd cimport larger
from survstat.optimize.coordinate_columns cimport Columns, dot

cdef double DAMPING = 1e-10  # of the diagonal: it shortens steps along aliased columns, and moves no optimum
cdef double ALIASED = 1e-8  # of the diagonal: a squared pivot below this is little but the damping
cdef double ROUNDING = 1e-14  # of a slope
cdef double LEAST_CURVATURE = 1e-18  # so that a column of zeros divides nothing by zero
cdef int SPARE_COLUMNS = 24  # that a Gram matrix has room for, besides a third of its size
cdef int MOST_ROUNDS = 100  # of admitting columns to the active set. A few suffice, unless rounding makes a cycle
cdef int CYCLES = 2  # of coordinate descent: one forwards and one backwards, which makes the step symmetric
cdef int ONE = 1


cdef class GramModel:
    """Keeps the Hessian of the working set, and is minimised by an active-set method.

    Coordinate descent chooses the columns that enter, and a Cholesky factor of the active set then finishes exactly.
    Descent alone crawls on correlated columns. The factor lasts from call to call, and changes a column at a time.
    """

    def __init__(self):
        self.grow(SPARE_COLUMNS)

    cdef grow(self, int capacity):
        """Rows that are little longer than they need be stay in the cache."""
        gram, factor = np.empty((2, capacity, capacity))
        active = np.zeros(capacity, dtype=np.intp)
        is_active = np.zeros(capacity, dtype=np.uint8)
        if self.size:
            gram[: self.size, : self.size] = self.gram[: self.size, : self.size]
            factor[: self.n_active, : self.n_active] = self.factor[: self.n_active, : self.n_active]
            active[: self.capacity] = self.active
            is_active[: self.capacity] = self.is_active
        self.gram = gram
        self.factor = factor
        self.active = active
        self.is_active = is_active
        self.capacity = capacity

    cdef void clear(self) noexcept nogil:
        self.size = 0
        self.n_active = 0
        memset(&self.is_active[0], 0, self.capacity)

    def extend(self, const double[:, ::1] rows, const double[::1] ridge):
        """Add columns, given their rows of the enlarged Hessian and what to add to their diagonal."""
        cdef Py_ssize_t i, j, k, size = self.size + rows.shape[0]
        if rows.shape[1] != size or ridge.shape[0] != rows.shape[0]:
            raise ValueError("the rows do not match the Hessian")
        if size > self.capacity:
            self.grow(size + size // 3 + SPARE_COLUMNS)
        with nogil:
            for i in range(rows.shape[0]):
                k = self.size + i
                for j in range(k):
                    self.gram[k, j] = self.gram[j, k] = rows[i, j]
                self.gram[k, k] = (larger(rows[i, k], 0) + ridge[i]) * (1 + DAMPING) + LEAST_CURVATURE
        self.size = size

    cdef void append(self, Py_ssize_t j, double* work) noexcept nogil:
        """Add column j to the active set, and a column to the factor."""
        cdef int i, m = self.n_active
        for i in range(m):
            work[i] = self.gram[j, self.active[i]]
        dtrsv(b"L", b"N", b"N", &m, &self.factor[0, 0], &self.capacity, work, &ONE)
        for i in range(m):
            self.factor[i, m] = work[i]
        self.factor[m, m] = sqrt(larger(self.gram[j, j] - dot(m, work, work), DAMPING * self.gram[j, j]))
        self.active[m] = j
        self.is_active[j] = 1
        self.n_active = m + 1

    cdef void remove(self, int place) noexcept nogil:
        """Take a column out of the factor, and make that triangular again by Givens rotations."""
        cdef int i, first, count, m = self.n_active - 1
        cdef double c, s, length
        self.is_active[self.active[place]] = 0
        self.n_active = m
        for i in range(m + 1):
            first = max(place, i - 1)
            memmove(&self.factor[i, first], &self.factor[i, first] + 1, (m - first) * sizeof(double))
        for i in range(place, m):
            self.active[i] = self.active[i + 1]
            count = m - i
            length = hypot(self.factor[i, i], self.factor[i + 1, i])
            c = self.factor[i, i] / length
            s = self.factor[i + 1, i] / length
            drot(&count, &self.factor[i, i], &ONE, &self.factor[i + 1, i], &ONE, &c, &s)

    cdef void update_factor(self, const double* beta, double* work) noexcept nogil:
        """Make the factor that of the columns in which `beta` is not zero."""
        cdef int i, j, failed, m = 0
        for i in range(self.n_active - 1, -1, -1):
            if beta[self.active[i]] == 0:
                self.remove(i)
        if self.n_active == 0:
            for j in range(self.size):
                if beta[j] != 0:
                    self.active[m] = j
                    m += 1
            for i in range(m):
                for j in range(i, m):
                    self.factor[i, j] = self.gram[self.active[i], self.active[j]]
            dpotrf(b"L", &m, &self.factor[0, 0], &self.capacity, &failed)
            self.n_active = 0 if failed else m
            for i in range(self.n_active):
                self.is_active[self.active[i]] = 1
        for j in range(self.size):
            if beta[j] != 0 and not self.is_active[j]:
                self.append(j, work)

    cdef void drop_rounding(self, const double* l1, double* half_solved) noexcept nogil:
        """Give no step to a column that is aliased with those before it, if its slope differs from theirs by rounding.

        Divided by the damping, that rounding would make steps between equal columns that never fall below the
        tolerance. A column without a lasso penalty keeps its step, which may be heading for infinity.
        """
        cdef Py_ssize_t i, j
        cdef double pivot
        for i in range(self.n_active):
            j = self.active[i]
            pivot = self.factor[i, i]
            if l1[j] > 0 and pivot * pivot < ALIASED * self.gram[j, j] and fabs(half_solved[i]) * pivot < ROUNDING:
                half_solved[i] = 0

    cdef void solve_active(self, double* beta, double* slope, const double* l1, double* step) noexcept nogil:
        """Go to the active set's optimum, less the columns that reach zero on the way. `slope` includes l1's."""
        cdef int i, leaving = 0
        cdef Py_ssize_t j
        cdef double share
        while leaving >= 0:
            for i in range(self.n_active):
                step[i] = -slope[self.active[i]]
            dtrsv(b"L", b"N", b"N", &self.n_active, &self.factor[0, 0], &self.capacity, step, &ONE)
            self.drop_rounding(l1, step)
            dtrsv(b"L", b"T", b"N", &self.n_active, &self.factor[0, 0], &self.capacity, step, &ONE)
            share = 1
            leaving = -1
            for i in range(self.n_active):
                j = self.active[i]
                if l1[j] > 0 and beta[j] * (beta[j] + share * step[i]) < 0:
                    share = -beta[j] / step[i]
                    leaving = i
            for i in range(self.n_active):
                j = self.active[i]
                beta[j] += share * step[i]
                slope[j] *= 1 - share
            if leaving >= 0:
                beta[self.active[leaving]] = 0
                self.remove(leaving)

    cdef void minimise(
        self, const double* start, const double* gradient, const double* l1, double* beta, double* slope
    ) noexcept nogil:
        """Write to `beta` the minimum, given the `gradient` at `start`. `slope` is work space of twice the size."""
        cdef double* work = slope + self.size
        cdef double excess
        cdef int j, _
        cdef bint entered
        memcpy(beta, start, self.size * sizeof(double))
        for j in range(self.size):
            slope[j] = gradient[j] + (copysign(l1[j], beta[j]) if beta[j] != 0 else 0)
        for _ in range(MOST_ROUNDS):
            self.update_factor(beta, work)
            self.solve_active(beta, slope, l1, work)
            for j in range(self.size):
                work[j] = beta[j] - start[j]
            for j in range(self.size):
                if beta[j] == 0:
                    slope[j] = gradient[j] + dot(self.size, &self.gram[j, 0], work)
            entered = False
            for j in range(self.size):
                excess = (fabs(slope[j]) - l1[j]) / self.gram[j, j]
                if beta[j] == 0 and excess > DAMPING:
                    beta[j] = -copysign(excess, slope[j])
                    entered = True
                    daxpy(&self.size, &beta[j], &self.gram[j, 0], &ONE, slope, &ONE)
                    slope[j] = 0
            if not entered:
                break


cdef class DiagonalModel:
    """The Hessian is X' diag(weights) X + diag(l2), with the first `size` columns centred at their weighted means.

    No cross-products are kept, and the centring is implicit, so a cycle of coordinate descent reads only the values
    that are stored.
    """

    def __init__(self, Columns columns not None, Py_ssize_t size, weights):
        if len(weights) != columns.n_rows or not 0 <= size <= columns.n_columns:
            raise ValueError("the weights do not match the columns")
        self.columns = columns
        self.weights = weights
        self.total_weight = larger(weights.sum(), LEAST_CURVATURE)
        self.means = np.empty(size)
        self.variances = np.empty(size)
        self.change = np.empty(columns.n_rows)
        cdef Py_ssize_t j
        cdef double squares
        with nogil:
            for j in range(size):
                self.means[j] = columns.dot_column(j, &self.weights[0]) / self.total_weight
                squares = columns.weighted_squares(j, &self.weights[0])
                self.variances[j] = larger(squares - self.total_weight * self.means[j] ** 2, DAMPING * squares)

    cdef void minimise(
        self, const double* start, const double* gradient, const double* l1, const double* l2, double* beta
    ) noexcept nogil:
        """Write to `beta` where `CYCLES` of coordinate descent lead, given the `gradient` at `start`."""
        cdef Py_ssize_t i, j, cycle
        cdef Py_ssize_t size = self.means.shape[0]
        cdef double* change = &self.change[0]  # weights * (X @ (beta - start)), without the centring
        cdef double total_change = 0
        cdef double slope, curvature, unpenalised, new
        memcpy(beta, start, size * sizeof(double))
        memset(change, 0, self.change.shape[0] * sizeof(double))
        for cycle in range(CYCLES):
            for i in range(size):
                j = size - 1 - i if cycle % 2 else i
                slope = gradient[j] + l2[j] * (beta[j] - start[j])
                slope += self.columns.dot_column(j, change) - self.means[j] * total_change
                curvature = self.variances[j] + l2[j] + LEAST_CURVATURE
                unpenalised = curvature * beta[j] - slope
                new = copysign(fabs(unpenalised) - l1[j], unpenalised) / curvature if fabs(unpenalised) > l1[j] else 0
                if new != beta[j]:
                    self.columns.add_weighted(j, new - beta[j], &self.weights[0], change)
                    total_change += (new - beta[j]) * self.means[j] * self.total_weight
                    beta[j] = new
