"""Passes over `columns` (columns x rows) that centre on the way, so that no centred copy is needed."""

import numpy as np

from libc.math cimport fabs
from libc.string cimport memcpy, memset

from survstat._util.task_queue cimport Task
from survstat.losses.kernel cimport ScoreKernel
from survstat.linear.centred cimport Columns, add_products, add_scores

cdef enum:
    BLOCK = 2048


cdef class Pass(Task):
    """Piece i is an equal share of the rows."""

    cdef const double[:, ::1] held
    cdef const double[::1] centre, vector
    cdef Columns columns
    cdef Py_ssize_t pieces
    cdef readonly object result

    def __init__(self, columns, centre, vector, Py_ssize_t pieces):
        self.held = columns
        self.centre = centre
        self.vector = vector
        self.pieces = pieces
        self.columns = Columns(&self.held[0, 0], &self.centre[0], self.held.shape[1], self.held.shape[0], 1)

    cdef void piece(self, Py_ssize_t piece, Py_ssize_t thread) noexcept nogil:
        cdef Py_ssize_t n = self.held.shape[1]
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
        cdef Py_ssize_t count
        while first < last:
            count = min(<Py_ssize_t>BLOCK, last - first)
            memset(&self.out[first], 0, count * sizeof(double))
            add_scores(&self.columns, &self.vector[0], first, count, &self.out[first])
            first += count


cdef class Products(Pass):
    """`result[i]` is piece i's (columns - centre) @ vector. Without a vector, it is the sums of squares."""

    cdef double[:, ::1] out

    def __init__(self, columns, centre, vector, pieces):
        Pass.__init__(self, columns, centre, vector, pieces)
        self.out = self.result = np.zeros((pieces, columns.shape[0]))

    cdef void rows(self, Py_ssize_t piece, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        cdef const double* values = NULL
        if self.vector is not None:
            values = &self.vector[first]
        add_products(&self.columns, values, first, last - first, &self.out[piece, 0])


cdef class Objective(Pass):
    """Scores, a loss and its products in one call, for so few rows that calls would take most of the time."""

    cdef ScoreKernel kernel
    cdef double[::1] work

    def __init__(self, columns, centre, offset, ScoreKernel kernel not None):
        Pass.__init__(self, columns, centre, np.zeros(kernel.n_rows) if offset is None else offset, 1)
        self.kernel = kernel
        self.work = np.empty(2 * kernel.n_rows + kernel.room)

    def __call__(self, const double[::1] beta):
        """The kernel's value, which may be NaN, and its gradient in `beta`."""
        cdef Py_ssize_t n = self.kernel.n_rows
        if beta.shape[0] != self.columns.size or not n == self.held.shape[1] == self.vector.shape[0]:
            raise ValueError("the arrays do not match the columns")
        result = np.zeros(self.columns.size)
        cdef double[::1] gradient = result
        cdef double* scores = &self.work[0]
        memcpy(scores, &self.vector[0], n * sizeof(double))
        add_scores(&self.columns, &beta[0], 0, n, scores)
        cdef double value = self.kernel.evaluate(scores, scores + n, scores + 2 * n)
        add_products(&self.columns, scores + n, 0, n, &gradient[0])
        return value, result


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
