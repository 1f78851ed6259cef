"""Products with dense columns that are centred on the way, so that no centred copy is made."""

import numpy as np

from libc.math cimport fabs, sqrt
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dgemm, dsyrk

from survstat._util.simd cimport vectorised
from survstat._util.task_queue cimport Task

cdef enum:
    LANES = 16  # separate partial sums, which vectorise without reordering
    MATVEC_ROWS = 2048  # whose running totals stay in the first-level cache while each column is added
    CROSS_ROWS = 512  # that are centred, weighted and handed to BLAS at a time


cdef vectorised add_multiple(double* out, const double* x, double centre, double by, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += (x[i] - centre) * by
    return 0


cdef vectorised write_product(
    double* out, const double* x, double centre, const double* by, Py_ssize_t n
) noexcept nogil:
    """x - centre, times `by` unless that is NULL."""
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = (x[i] - centre) * (by[i] if by else 1)
    return 0


cdef vectorised add_dot(
    double* out, const double* x, double x_centre, const double* y, double y_centre, Py_ssize_t n
) noexcept nogil:
    cdef double[LANES] sums
    cdef double total = 0
    cdef Py_ssize_t i, k
    for k in range(LANES):
        sums[k] = 0
    for i in range(n // LANES):
        for k in range(LANES):
            sums[k] += (x[i * LANES + k] - x_centre) * (y[i * LANES + k] - y_centre)
    for i in range(n - n % LANES, n):
        total += (x[i] - x_centre) * (y[i] - y_centre)
    for k in range(LANES):
        total += sums[k]
    out[0] += total
    return 0


cdef class Columns:
    """`values` (rows x columns, each column contiguous) less `centre`. It never changes, so threads may share it."""

    cdef const double[:, :] values
    cdef const double[::1] centre
    cdef Py_ssize_t n, p

    def __init__(self, const double[:, :] values not None, const double[::1] centre not None):
        self.n = values.shape[0]
        self.p = values.shape[1]
        if centre.shape[0] != self.p or (self.n > 1 and self.p and values.strides[0] != sizeof(double)):
            raise ValueError("each column must be contiguous, and have a centre")
        self.values = values
        self.centre = centre

    def __reduce__(self):
        return Columns, (np.asfortranarray(self.values), np.asarray(self.centre))

    cdef void write(self, Py_ssize_t first, Py_ssize_t count, const double* by, double* out) noexcept nogil:
        """The `count` rows from `first` on, one column after another, times `by` unless that is NULL."""
        cdef Py_ssize_t j
        for j in range(self.p):
            write_product(out + j * count, &self.values[first, j], self.centre[j], by, count)

    def indicators(self):
        """Which columns hold nothing but -1, 0 and 1, before they are centred."""
        cdef Py_ssize_t i, j
        result = np.ones(self.p, dtype=bool)
        for j in range(self.p):
            for i in range(self.n):
                if self.values[i, j] != 0 and fabs(self.values[i, j]) != 1:
                    result[j] = False
                    break
        return result


cdef class Product(Task):
    """A product of the columns and a vector. Piece i is an equal share of the rows."""

    cdef Columns columns
    cdef const double[::1] vector
    cdef Py_ssize_t pieces
    cdef readonly object result

    def __init__(self, Columns columns not None, const double[::1] vector, Py_ssize_t length, Py_ssize_t pieces):
        if vector is not None and vector.shape[0] != length:
            raise ValueError("the vector does not match the columns")
        self.columns = columns
        self.vector = vector
        self.pieces = pieces

    cdef void piece(self, Py_ssize_t piece, Py_ssize_t thread) noexcept nogil:
        cdef Py_ssize_t n = self.columns.n
        self.rows(piece, n * piece // self.pieces, n * (piece + 1) // self.pieces)

    cdef void rows(self, Py_ssize_t piece, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        pass


cdef class Matvec(Product):
    """`result` is X @ coefficients."""

    cdef double[::1] out

    def __init__(self, Columns columns not None, coefficients not None, pieces):
        Product.__init__(self, columns, coefficients, columns.p, pieces)
        self.result = np.empty(columns.n)
        self.out = self.result

    cdef void rows(self, Py_ssize_t piece, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t j, count
        cdef double* out
        while first < stop:
            count = min(<Py_ssize_t>MATVEC_ROWS, stop - first)
            out = &self.out[first]
            memset(out, 0, count * sizeof(double))
            for j in range(self.columns.p):
                if self.vector[j] == 0:  # as most of a lasso's are
                    continue
                add_multiple(out, &self.columns.values[first, j], self.columns.centre[j], self.vector[j], count)
            first += count


cdef class Rmatvec(Product):
    """`result[i]` is piece i's share of X' @ values."""

    cdef double[:, ::1] out

    def __init__(self, Columns columns not None, values not None, pieces):
        Product.__init__(self, columns, values, columns.n, pieces)
        self.result = np.zeros((pieces, columns.p))
        self.out = self.result

    cdef void rows(self, Py_ssize_t piece, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t j
        cdef const double* x
        for j in range(self.columns.p):
            x = &self.columns.values[first, j]
            add_dot(&self.out[piece, j], x, self.columns.centre[j], &self.vector[first], 0, stop - first)


cdef class Squares(Product):
    """`result[i]` is piece i's share of each column's sum of squares, with `weights` unless they are None."""

    cdef double[:, ::1] out

    def __init__(self, Columns columns not None, weights, pieces):
        Product.__init__(self, columns, weights, columns.n, pieces)
        self.result = np.zeros((pieces, columns.p))
        self.out = self.result

    cdef void rows(self, Py_ssize_t piece, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef double[MATVEC_ROWS] weighted
        cdef Py_ssize_t j, count
        cdef const double* x
        cdef double centre
        while first < stop:
            count = min(<Py_ssize_t>MATVEC_ROWS, stop - first)
            for j in range(self.columns.p):
                x = &self.columns.values[first, j]
                centre = self.columns.centre[j]
                if self.vector is None:
                    add_dot(&self.out[piece, j], x, centre, x, centre, count)
                else:
                    write_product(weighted, x, centre, &self.vector[first], count)
                    add_dot(&self.out[piece, j], x, centre, weighted, 0, count)
            first += count


cdef bint write_roots(const double* weights, Py_ssize_t count, double* out) noexcept nogil:
    """Whether all the weights have square roots, which are written to `out`."""
    cdef Py_ssize_t i
    cdef bint real = True
    for i in range(count):
        real &= weights[i] >= 0
        out[i] = sqrt(weights[i])
    return real


def cross(Columns a not None, Columns b not None, const double[::1] weights, Py_ssize_t first, Py_ssize_t stop):
    """A' diag(weights) B, over the rows from `first` to `stop`. If `a` is `b`, it is exactly symmetric."""
    if weights is None or not 0 <= first <= stop <= a.n == b.n == weights.shape[0]:
        raise ValueError("the weights do not match the columns")
    result = np.zeros((a.p, b.p))
    if not result.size or first == stop:
        return result
    cdef double[:, ::1] out = result
    cdef double[:, ::1] work = np.empty((a.p + b.p, min(stop - first, <Py_ssize_t>CROSS_ROWS)))
    cdef double* left = &work[0, 0]
    cdef double* right = &work[a.p, 0]
    cdef int down = a.p, across = b.p, count
    cdef double one = 1
    cdef bint symmetric = a is b
    cdef Py_ssize_t i, j
    with nogil:
        while first < stop:
            count = min(stop - first, <Py_ssize_t>CROSS_ROWS)
            if symmetric and write_roots(&weights[first], count, right):  # half the work, for the upper triangle
                a.write(first, count, right, left)
                dsyrk("L", "T", &down, &count, &one, left, &count, &one, &out[0, 0], &across)
            else:
                a.write(first, count, &weights[first], left)
                b.write(first, count, NULL, right)
                dgemm("T", "N", &across, &down, &count, &one, right, &count, left, &count, &one, &out[0, 0], &across)
            first += count
        if symmetric:
            for i in range(down):
                for j in range(i):
                    out[i, j] = out[j, i]
    return result
