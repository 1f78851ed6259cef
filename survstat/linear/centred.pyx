"""Products with columns that are centred on the way, so that no centred copy is kept.

Each function takes the `count` rows from `first` on. Its other arrays with a value a row begin at that row.
"""

import numpy as np

from libc.math cimport sqrt
from scipy.linalg.cython_blas cimport dgemm, dsyrk

from survstat._util.simd cimport vectorised

cdef enum:
    LANES = 16  # separate partial sums, which vectorise without reordering


cdef vectorised add_to(double* out, const double* x, double centre, double by, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += (x[i] - centre) * by
    return 0


cdef vectorised dot(
    const double* x, double a, const double* y, double b, Py_ssize_t n, double* out
) noexcept nogil:
    cdef double[LANES] sums
    cdef Py_ssize_t i, k
    for k in range(LANES):
        sums[k] = 0
    for i in range(n // LANES):
        for k in range(LANES):
            sums[k] += (x[i * LANES + k] - a) * (y[i * LANES + k] - b)
    out[0] = 0
    for i in range(n - n % LANES, n):
        out[0] += (x[i] - a) * (y[i] - b)
    for k in range(LANES):
        out[0] += sums[k]
    return 0


cdef void write_column(
    const Columns* a, Py_ssize_t j, Py_ssize_t first, Py_ssize_t count, const double* by, double* out
) noexcept nogil:
    """Column j, times `by` unless that is NULL."""
    cdef Py_ssize_t i
    cdef const double* x = a.x + j * a.stride + first if a.x else NULL
    cdef double centre = a.centre[j] if x else 0, sign = a.sign
    for i in range(count):
        out[i] = (sign * (x[i] - centre) if x else 1) * (by[i] if by else 1)


cdef void add_scores(
    const Columns* a, const double* coefficients, Py_ssize_t first, Py_ssize_t count, double* out
) noexcept nogil:
    """Add the columns times `coefficients` to `out`."""
    cdef Py_ssize_t i, j
    if a.x == NULL:
        for i in range(count):
            out[i] += coefficients[0]
        return
    for j in range(a.size):
        add_to(out, a.x + j * a.stride + first, a.centre[j], a.sign * coefficients[j], count)


cdef void add_products(
    const Columns* a, const double* values, Py_ssize_t first, Py_ssize_t count, double* out
) noexcept nogil:
    """Add each column's inner product with `values`, or if that is NULL with itself, to `out`."""
    cdef Py_ssize_t i, j
    cdef const double* x
    cdef double total = 0
    if a.x == NULL:
        for i in range(count):
            total += values[i]
        out[0] += total
        return
    for j in range(a.size):
        x = a.x + j * a.stride + first
        dot(x, a.centre[j], values if values else x, 0 if values else a.centre[j], count, &total)
        out[j] += a.sign * total if values else total


cdef void add_cross(
    const Columns* a, const Columns* b, const double* weights, Py_ssize_t first, Py_ssize_t count, double* out,
    int stride, double* work,
) noexcept nogil:
    """Add A' diag(weights) B to `out`; if `a` is `b`, perhaps only its upper triangle.

    `work` has room for a.size + b.size columns of the rows.
    """
    cdef int rows = count, across = b.size, down = a.size
    cdef double one = 1
    cdef double* other = work + a.size * count
    cdef Py_ssize_t i, j
    cdef bint symmetric = a == b  # a symmetric product is half the work
    if not (across and down):
        return
    for i in range(count if symmetric else 0):
        symmetric &= weights[i] >= 0
        other[i] = sqrt(weights[i])
    if symmetric:
        weights = other
    for j in range(a.size):
        write_column(a, j, first, count, weights, work + j * count)
    if symmetric:
        dsyrk("L", "T", &down, &rows, &one, work, &rows, &one, out, &stride)
        return
    for j in range(b.size):
        write_column(b, j, first, count, NULL, other + j * count)
    dgemm("T", "N", &across, &down, &rows, &one, other, &rows, work, &rows, &one, out, &stride)


cdef void mirror(double* square, Py_ssize_t size) noexcept nogil:
    """Copy the upper triangle to the lower."""
    cdef Py_ssize_t i, j
    for i in range(size):
        for j in range(i):
            square[i * size + j] = square[j * size + i]


def gram(
    const double[:, ::1] columns, const double[::1] centre, const double[::1] weights, Py_ssize_t first, Py_ssize_t stop
):
    """The weighted cross-products of `columns` (columns x rows) less `centre`, over the rows from `first` to `stop`."""
    cdef Py_ssize_t p = columns.shape[0], n = columns.shape[1]
    if not (0 <= first <= stop <= n == weights.shape[0] and centre.shape[0] == p):
        raise ValueError("the arrays do not match the columns")
    result = np.zeros((p, p))
    cdef double[:, ::1] out = result
    cdef double[::1] work = np.empty(2 * p * min(n, <Py_ssize_t>CHUNK))
    cdef Columns a = Columns(&columns[0, 0], &centre[0], n, p, 1)
    with nogil:
        while first < stop:
            add_cross(&a, &a, &weights[first], first, min(stop - first, <Py_ssize_t>CHUNK), &out[0, 0], p, &work[0])
            first += CHUNK
        mirror(&out[0, 0], p)
    return result
