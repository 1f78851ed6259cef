"""Passes over `columns` (columns x rows) that centre on the way, so that no centred copy is needed."""

import numpy as np

from libc.math cimport fabs

from survstat.crew cimport Job
from survstat.losses.simd cimport vectorised

cdef enum:
    LANES = 16  # separate partial sums, which vectorise without reordering
    BLOCK = 2048


cdef vectorised add_to(double* out, const double* x, double centre, double by, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += (x[i] - centre) * by
    return 0


cdef vectorised dot(
    const double* x, double a, const double* y, double b, Py_ssize_t n, double* out
) noexcept nogil:
    cdef double[LANES] sums
    cdef double total = 0
    cdef Py_ssize_t i, k
    for k in range(LANES):
        sums[k] = 0
    for i in range(n // LANES):
        for k in range(LANES):
            sums[k] += (x[i * LANES + k] - a) * (y[i * LANES + k] - b)
    for i in range(n - n % LANES, n):
        total += (x[i] - a) * (y[i] - b)
    for k in range(LANES):
        total += sums[k]
    out[0] += total
    return 0


cdef class Pass(Job):
    """Piece i is an equal share of the rows."""

    cdef const double[:, ::1] columns
    cdef const double[::1] centre, vector
    cdef Py_ssize_t pieces
    cdef readonly object result

    def __init__(self, columns, centre, vector, Py_ssize_t pieces):
        self.columns, self.centre, self.vector, self.pieces = columns, centre, vector, pieces

    cdef void piece(self, Py_ssize_t piece, Py_ssize_t thread) noexcept nogil:
        cdef Py_ssize_t n = self.columns.shape[1]
        self.rows(piece, n * piece // self.pieces, n * (piece + 1) // self.pieces)

    cdef void rows(self, Py_ssize_t piece, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        pass


cdef class Scores(Pass):
    """`result` is vector @ (columns - centre), for a value in `vector` for each column."""

    cdef double[::1] out

    def __init__(self, columns, centre, vector, pieces):
        Pass.__init__(self, columns, centre, vector, pieces)
        self.out = self.result = np.empty(columns.shape[1])

    cdef void rows(self, Py_ssize_t piece, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        cdef Py_ssize_t i, j, count
        while first < last:
            count = min(<Py_ssize_t>BLOCK, last - first)
            for i in range(first, first + count):
                self.out[i] = 0
            for j in range(self.columns.shape[0]):
                add_to(&self.out[first], &self.columns[j, first], self.centre[j], self.vector[j], count)
            first += count


cdef class Products(Pass):
    """`result[i]` is piece i's (columns - centre) @ vector. Without a vector, it is the sums of squares."""

    cdef double[:, ::1] out
    cdef bint squares

    def __init__(self, columns, centre, vector, pieces):
        Pass.__init__(self, columns, centre, vector, pieces)
        self.out = self.result = np.zeros((pieces, columns.shape[0]))
        self.squares = vector is None

    cdef void rows(self, Py_ssize_t piece, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        cdef Py_ssize_t j
        cdef const double* x
        for j in range(self.columns.shape[0]):
            x = &self.columns[j, first]
            if self.squares:
                dot(x, self.centre[j], x, self.centre[j], last - first, &self.out[piece, j])
            else:
                dot(x, self.centre[j], &self.vector[first], 0, last - first, &self.out[piece, j])


def indicators(const double[:, ::1] columns):
    """Which columns hold nothing but -1, 0 and 1."""
    cdef Py_ssize_t i, j
    result = np.ones(columns.shape[0], dtype=bool)
    for j in range(columns.shape[0]):
        for i in range(columns.shape[1]):
            if fabs(columns[j, i]) != columns[j, i] * columns[j, i]:
                result[j] = False
                break
    return result
