"""One pass of a linear model over its rows: scores, loss and gradient, a cache-sized block at a time."""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dgemm, dsyrk

from survstat.losses.base cimport BLOCK, RowLoss


cdef inline double random_sign(uint64_t row) noexcept nogil:
    """+1 or -1, fixed for a row but unrelated to its neighbours'."""
    row *= 0x9E3779B97F4A7C15ULL
    row = (row ^ (row >> 31)) * 0xD6E8FEB86659FD93ULL
    return 1.0 if (row ^ (row >> 29)) * 0x9E3779B97F4A7C15ULL >> 63 else -1.0


def sweep(
    RowLoss loss, const double[:, ::1] features, const double[:, ::1] coefficients, Py_ssize_t first, Py_ssize_t last,
    double[:, ::1] gradient, double[:, ::1] outer=None, int pool=1,
):
    """The loss of rows first .. last under scores = coefficients.T @ features, with its gradient put in `gradient`.

    `features` is features x rows; `coefficients` and `gradient` are features x scores. `outer`, if given, receives
    in its lower triangle the weighted sum over rows of g g', where g is a row's gradient in its scores. With
    `pool` above 1, that many rows are first added up with random signs: an unbiased estimate at 1 / pool of the cost.
    """
    cdef int width = features.shape[0], n = features.shape[1], scores = loss.n_scores, stride = BLOCK
    if (
        n != loss.n_rows or not 0 <= first <= last <= n
        or (coefficients.shape[0], coefficients.shape[1]) != (width, scores)
        or (gradient.shape[0], gradient.shape[1]) != (width, scores)
        or (outer is not None and (outer.shape[0], outer.shape[1]) != (scores, scores))
    ):
        raise ValueError("the arrays do not match the loss")

    cdef bint curvature = outer is not None
    cdef double[:, :, ::1] work = np.empty((3 if curvature else 2, scores, stride))
    cdef double* block_scores = &work[0, 0, 0]
    cdef double* block_gradient = &work[1, 0, 0]
    cdef double* pooled = &work[2, 0, 0] if curvature else NULL
    cdef double* x
    cdef double[BLOCK] factor
    cdef double one = 1, zero = 0, value = 0
    cdef int count, waiting = 0
    cdef Py_ssize_t i, k

    with nogil:
        memset(&gradient[0, 0], 0, sizeof(double) * width * scores)
        if curvature:
            memset(&outer[0, 0], 0, sizeof(double) * scores * scores)
        while first < last:
            count = min(<Py_ssize_t>BLOCK, last - first)
            x = <double*>&features[0, first]
            # BLAS reads each of these C-ordered arrays as its transpose.
            dgemm("N", "T", &count, &scores, &width, &one, x, &n, <double*>&coefficients[0, 0], &scores,
                  &zero, block_scores, &stride)
            value += loss.block(first, count, block_scores, block_gradient, stride)
            dgemm("T", "N", &scores, &width, &count, &one, block_gradient, &stride, x, &n,
                  &one, &gradient[0, 0], &scores)
            if curvature:
                if waiting == 0:
                    memset(pooled, 0, sizeof(double) * scores * stride)
                for i in range(count):
                    factor[i] = random_sign(first + i) / sqrt(loss._weights[first + i])
                for k in range(scores):
                    for i in range(count):
                        pooled[k * stride + i] += factor[i] * block_gradient[k * stride + i]
                waiting += 1
                if waiting == pool or first + count == last:
                    dsyrk("U", "T", &scores, &stride, &one, pooled, &stride, &one, &outer[0, 0], &scores)
                    waiting = 0
            first += count
    return value
