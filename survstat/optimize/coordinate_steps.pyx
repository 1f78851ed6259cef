"""Minimisers of a quadratic plus sum(l1 * |beta|), and the passes over columns that a sparse fit needs."""

import numpy as np

from libc.math cimport copysign, fabs, hypot, sqrt
from libc.string cimport memcpy, memmove, memset
from scipy.linalg.cython_blas cimport daxpy, ddot, dgemv, drot, dtrsv
from scipy.linalg.cython_lapack cimport dpotrf

from survstat._util.task_queue cimport Task
from survstat._util.simd cimport larger, vectorised

cdef double DAMPING = 1e-10  # of the diagonal: it shortens steps along aliased columns, and moves no optimum
cdef double FLOOR = 1e-18
cdef int ONE = 1


cdef double dot(int n, const double* a, const double* b) noexcept nogil:
    return ddot(&n, <double*>a, &ONE, <double*>b, &ONE)


cdef void add_gemv(bint across, int p, int n, const double* a, int stride, const double* v, double* out) noexcept nogil:
    """Add a @ v to `out`, or with `across`, v @ a. `a` is p x n."""
    cdef double one = 1
    cdef char kind = b"N" if across else b"T"
    dgemv(&kind, &n, &p, &one, <double*>a, &stride, <double*>v, &ONE, &one, out, &ONE)


cdef vectorised add_product(double by, const double* a, const double* b, double* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += by * a[i] * b[i]
    return 0


cdef class Product(Task):
    """columns @ vector, or with `across`, vector @ columns. Each piece is a stretch of the result."""

    cdef const double[:, ::1] columns
    cdef const double[::1] vector
    cdef double[::1] out
    cdef Py_ssize_t pieces
    cdef bint across
    cdef readonly object result

    def __init__(self, const double[:, ::1] columns, const double[::1] vector, bint across, Py_ssize_t pieces):
        if vector.shape[0] != columns.shape[1 - across]:
            raise ValueError("the vector does not match the columns")
        self.out = self.result = np.zeros(columns.shape[across])
        self.columns = columns
        self.vector = vector
        self.across = across
        self.pieces = pieces

    cdef void piece(self, Py_ssize_t i, Py_ssize_t thread) noexcept nogil:
        cdef Py_ssize_t first = self.out.shape[0] * i // self.pieces
        cdef int count = self.out.shape[0] * (i + 1) // self.pieces - first
        cdef int p = self.columns.shape[0], n = self.columns.shape[1]
        if self.across:
            add_gemv(True, p, count, &self.columns[0, first], n, &self.vector[0], &self.out[first])
        else:
            add_gemv(False, count, n, &self.columns[first, 0], n, &self.vector[0], &self.out[first])


cdef class Quadratic:
    """Coordinate descent chooses the columns that enter, and a Cholesky factor of the support then finishes exactly.

    Descent alone crawls on correlated columns. The factor lasts from call to call, and changes a column at a time.
    """

    def __init__(self):
        self.grow(24)

    cdef grow(self, int room):
        """Rows that are little longer than they need be stay in the cache."""
        gram, factor = np.empty((2, room, room))
        members = np.zeros(room, dtype=np.intp)
        inside = np.zeros(room, dtype=np.uint8)
        if self.size:
            gram[: self.size, : self.size] = self.gram[: self.size, : self.size]
            factor[: self.rank, : self.rank] = self.factor[: self.rank, : self.rank]
            members[: self.room], inside[: self.room] = self.members, self.inside
        self.gram = gram
        self.factor = factor
        self.members = members
        self.inside = inside
        self.room = room

    cdef void clear(self) noexcept nogil:
        self.size = self.rank = 0
        memset(&self.inside[0], 0, self.room)

    def extend(self, const double[:, ::1] rows, const double[::1] ridge):
        """Add columns, given their rows of the enlarged Hessian and what to add to their diagonal."""
        cdef Py_ssize_t i, j, k, size = self.size + rows.shape[0]
        if rows.shape[1] != size or ridge.shape[0] != rows.shape[0]:
            raise ValueError("the rows do not match the Hessian")
        if size > self.room:
            self.grow(size + size // 3 + 24)
        with nogil:
            for i in range(rows.shape[0]):
                k = self.size + i
                for j in range(k):
                    self.gram[k, j] = self.gram[j, k] = rows[i, j]
                self.gram[k, k] = (larger(rows[i, k], 0) + ridge[i]) * (1 + DAMPING) + FLOOR
        self.size = size

    cdef void append(self, Py_ssize_t j, double* work) noexcept nogil:
        cdef int i, m = self.rank
        for i in range(m):
            work[i] = self.gram[j, self.members[i]]
        dtrsv(b"L", b"N", b"N", &m, &self.factor[0, 0], &self.room, work, &ONE)
        for i in range(m):
            self.factor[i, m] = work[i]
        self.factor[m, m] = sqrt(larger(self.gram[j, j] - dot(m, work, work), DAMPING * self.gram[j, j]))
        self.members[m], self.inside[j], self.rank = j, 1, m + 1

    cdef void remove(self, int place) noexcept nogil:
        cdef int i, first, count, m = self.rank - 1
        cdef double c, s, length
        self.inside[self.members[place]], self.rank = 0, m
        for i in range(m + 1):
            first = max(place, i - 1)
            memmove(&self.factor[i, first], &self.factor[i, first] + 1, (m - first) * sizeof(double))
        for i in range(place, m):
            self.members[i], count = self.members[i + 1], m - i
            length = hypot(self.factor[i, i], self.factor[i + 1, i])
            c = self.factor[i, i] / length
            s = self.factor[i + 1, i] / length
            drot(&count, &self.factor[i, i], &ONE, &self.factor[i + 1, i], &ONE, &c, &s)

    cdef void follow(self, const double* beta, double* work) noexcept nogil:
        """Make the factor that of the columns in which `beta` is not zero."""
        cdef int i, j, failed, m = 0
        for i in range(self.rank - 1, -1, -1):
            if beta[self.members[i]] == 0:
                self.remove(i)
        if self.rank == 0:
            for j in range(self.size):
                if beta[j] != 0:
                    self.members[m] = j
                    m += 1
            for i in range(m):
                for j in range(i, m):
                    self.factor[i, j] = self.gram[self.members[i], self.members[j]]
            dpotrf(b"L", &m, &self.factor[0, 0], &self.room, &failed)
            self.rank = 0 if failed else m
            for i in range(self.rank):
                self.inside[self.members[i]] = 1
        for j in range(self.size):
            if beta[j] != 0 and not self.inside[j]:
                self.append(j, work)

    cdef void settle(self, double* beta, double* slope, const double* l1, double* step) noexcept nogil:
        """Go to the optimum of the support, less the columns that reach zero on the way. `slope` includes l1's."""
        cdef int i, leaving = 0
        cdef Py_ssize_t j
        cdef double share
        while leaving >= 0:
            for i in range(self.rank):
                step[i] = -slope[self.members[i]]
            dtrsv(b"L", b"N", b"N", &self.rank, &self.factor[0, 0], &self.room, step, &ONE)
            dtrsv(b"L", b"T", b"N", &self.rank, &self.factor[0, 0], &self.room, step, &ONE)
            share = 1
            leaving = -1
            for i in range(self.rank):
                j = self.members[i]
                if l1[j] > 0 and beta[j] * (beta[j] + share * step[i]) < 0:
                    share = -beta[j] / step[i]
                    leaving = i
            for i in range(self.rank):
                j = self.members[i]
                beta[j] += share * step[i]
                slope[j] *= 1 - share
            if leaving >= 0:
                beta[self.members[leaving]] = 0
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
        for _ in range(100):
            self.follow(beta, work)
            self.settle(beta, slope, l1, work)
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


def descend(
    const double[:, ::1] columns,
    const double[::1] curvature,
    const double[::1] diagonal,
    const double[::1] start,
    const double[::1] gradient,
    const double[::1] l1,
    const double[::1] l2,
    int sweeps,
):
    """Sweeps of coordinate descent, forwards and backwards in turn, with no matrix of cross-products.

    The Hessian is columns @ diag(curvature) @ columns.T + diag(l2), and `diagonal` is that of its first term.
    """
    cdef Py_ssize_t i, j, sweep, p = columns.shape[0], n = columns.shape[1]
    if curvature.shape[0] != n or not p == len(diagonal) == len(start) == len(gradient) == len(l1) == len(l2):
        raise ValueError("the arrays do not match the columns")
    result = np.array(start)
    cdef double[::1] beta = result, moved = np.zeros(n)
    cdef double bend, pull, new
    with nogil:
        for sweep in range(sweeps):
            for i in range(p):
                j = p - 1 - i if sweep & 1 else i
                bend = diagonal[j] + l2[j] + FLOOR
                pull = bend * beta[j] - gradient[j] - l2[j] * (beta[j] - start[j]) - dot(n, &columns[j, 0], &moved[0])
                new = copysign(fabs(pull) - l1[j], pull) / bend if fabs(pull) > l1[j] else 0
                if new != beta[j]:
                    add_product(new - beta[j], &columns[j, 0], &curvature[0], &moved[0], n)
                    beta[j] = new
    return result


def standardise(
    const double[:, ::1] source, const Py_ssize_t[::1] rows, const double[::1] shares, double[:, ::1] out
):
    """Write these `rows` of each column at mean 0 and variance 1, or as zeros if constant. Returns means and sds."""
    cdef Py_ssize_t i, j, p = source.shape[0], n = rows.shape[0]
    if out.shape[0] != p or out.shape[1] != n or shares.shape[0] != n:
        raise ValueError("the arrays do not match the columns")
    result = np.empty((2, p))
    cdef double[:, ::1] moments = result
    cdef double[::1] squares = np.empty(n)
    cdef double first, mean, sd, scale
    cdef double* column
    with nogil:
        for j in range(p):
            column, first = &out[j, 0], source[j, rows[0]]
            for i in range(n):
                column[i] = source[j, rows[i]] - first  # so that a constant column is exactly zero
            mean = dot(n, column, &shares[0])
            for i in range(n):
                column[i] -= mean
                squares[i] = column[i] * column[i]
            sd = sqrt(dot(n, &squares[0], &shares[0]))
            sd = 0 if sd <= 1e-15 * fabs(first) else sd
            scale = 1 / sd if sd > 0 else 0
            for i in range(n):
                column[i] *= scale
            moments[0, j] = first + mean
            moments[1, j] = sd
    return result


def combine(const double[:, ::1] columns, const double[::1] centre, const double[::1] beta):
    """beta @ (columns - centre), reading only the columns in use. Equal rows get equal scores."""
    cdef Py_ssize_t i, j, n = columns.shape[1]
    if not columns.shape[0] == centre.shape[0] == beta.shape[0]:
        raise ValueError("the arrays do not match the columns")
    result = np.zeros(n)
    cdef double[::1] scores = result
    cdef double by, middle
    with nogil:
        for j in range(beta.shape[0]):
            by = beta[j]
            middle = centre[j]
            if by != 0:
                for i in range(n):
                    scores[i] += by * (columns[j, i] - middle)
    return result
