"""One pass of a linear model over its rows: scores, loss and gradient, a cache-sized block at a time.

See "How MTLR is optimised" in docs/methods/mtlr.md.
"""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dgemm, dsyrk

from survstat.losses.base cimport BLOCK, RowLoss
from survstat._util.task_queue cimport Task


cdef inline double random_sign(uint64_t row) noexcept nogil:
    """+1 or -1, fixed for a row but unrelated to its neighbours'."""
    row *= 0x9E3779B97F4A7C15ULL
    row = (row ^ (row >> 31)) * 0xD6E8FEB86659FD93ULL
    return 1.0 if (row ^ (row >> 29)) * 0x9E3779B97F4A7C15ULL >> 63 else -1.0


cdef class LossAndGradient(Task):
    """The loss under scores = coefficients.T @ features, where `features` is features x rows.

    Piece i is an equal share of the rows. It leaves its loss in `values[i]`, and its gradient in `gradients[i]`.
    """

    cdef RowLoss loss
    cdef const double[:, ::1] features, coefficients
    cdef double[::1] _values
    cdef double[:, :, ::1] _gradients, outer
    cdef double[:, :, :, ::1] scratch
    cdef readonly object values, gradients
    cdef int sketch_rows

    def __init__(self, RowLoss loss not None, const double[:, ::1] features, Py_ssize_t pieces, Py_ssize_t threads):
        if features.shape[1] != loss.n_rows:
            raise ValueError("the features do not match the loss")
        self.loss = loss
        self.features = features
        self._values = self.values = np.empty(pieces)
        self._gradients = self.gradients = np.empty((pieces, features.shape[0], loss.n_scores))
        self.scratch = np.empty((min(threads, pieces), 3, loss.n_scores, BLOCK))

    def set_coefficients(self, const double[:, ::1] coefficients, outer=None, int sketch_rows=1):
        """Set the coefficients (features x scores) of the next run.

        `outer[i]`, if given, receives in its lower triangle piece i's weighted sum of g g', where g is a row's
        gradient in its scores. With `sketch_rows` above 1, that many rows are first added up with random signs:
        an unbiased estimate, at that fraction of the cost.
        """
        pieces, width, scores = self.gradients.shape
        if (coefficients.shape[0], coefficients.shape[1]) != (width, scores):
            raise ValueError("the coefficients do not match the loss")
        if outer is not None and outer.shape != (pieces, scores, scores):
            raise ValueError("outer does not match the loss")
        self.coefficients = coefficients
        self.outer = outer
        self.sketch_rows = 0 if outer is None else sketch_rows

    cdef void piece(self, Py_ssize_t piece, Py_ssize_t thread) noexcept nogil:
        cdef int width = self.features.shape[0]
        cdef int n = self.features.shape[1]
        cdef int scores = self.loss.n_scores
        cdef Py_ssize_t first = n * piece // self._values.shape[0]
        cdef Py_ssize_t last = n * (piece + 1) // self._values.shape[0]
        cdef double* block_scores = &self.scratch[thread, 0, 0, 0]
        cdef double* block_gradient = &self.scratch[thread, 1, 0, 0]
        cdef double* pooled = &self.scratch[thread, 2, 0, 0]
        cdef double* gradient = &self._gradients[piece, 0, 0]
        cdef double* outer = &self.outer[piece, 0, 0] if self.sketch_rows else NULL
        cdef double* x
        cdef double[BLOCK] factor
        cdef double one = 1
        cdef double zero = 0
        cdef double value = 0
        cdef int count
        cdef int stride = BLOCK
        cdef int waiting = 0
        cdef Py_ssize_t i, k

        memset(gradient, 0, sizeof(double) * width * scores)
        if self.sketch_rows:
            memset(outer, 0, sizeof(double) * scores * scores)
        while first < last:
            count = min(<Py_ssize_t>BLOCK, last - first)
            x = <double*>&self.features[0, first]
            # BLAS reads each of these C-ordered arrays as its transpose.
            dgemm("N", "T", &count, &scores, &width, &one, x, &n, <double*>&self.coefficients[0, 0], &scores,
                  &zero, block_scores, &stride)
            value += self.loss.block(first, count, block_scores, block_gradient, stride)
            dgemm("T", "N", &scores, &width, &count, &one, block_gradient, &stride, x, &n, &one, gradient, &scores)
            if self.sketch_rows:
                if waiting == 0:
                    memset(pooled, 0, sizeof(double) * scores * stride)
                for i in range(count):
                    factor[i] = random_sign(first + i) / sqrt(self.loss._weights[first + i])
                for k in range(scores):
                    for i in range(count):
                        pooled[k * stride + i] += factor[i] * block_gradient[k * stride + i]
                waiting += 1
                if waiting == self.sketch_rows or first + count == last:
                    dsyrk("U", "T", &scores, &stride, &one, pooled, &stride, &one, outer, &scores)
                    waiting = 0
            first += count
        self._values[piece] = value
