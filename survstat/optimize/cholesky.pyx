"""Cholesky factors of curvatures, scaled first so that the parameters' units do not matter."""

import numpy as np

from libc.math cimport fabs, sqrt
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri


cdef bint factorise(
    const double[:, :] matrix, const Py_ssize_t* chosen, int size, const double* units, double damping, double* out
) noexcept nogil:
    """Whether the chosen rows and columns, over their `units`, are U'U for the upper triangular U written to `out`."""
    cdef Py_ssize_t i, j
    cdef int failed = 0
    for i in range(size):
        for j in range(i, size):
            out[i * size + j] = matrix[chosen[i] if chosen else i, chosen[j] if chosen else j] / units[j] / units[i]
        out[i * size + i] += damping
    if size:
        dpotrf("L", &size, out, &size, &failed)
    return not failed


def inverse_root(const double[:, :] curvature, const Py_ssize_t[::1] free, double damping):
    """R, with a column for each `free` parameter, such that R R' inverts their curvature; None unless it is definite.

    `damping` is added in proportion to the diagonal.
    """
    cdef int size = free.shape[0], failed
    cdef Py_ssize_t i, j
    result = np.zeros((curvature.shape[0], size))
    cdef double[:, ::1] root = result, work = np.empty((size + 1, size))
    cdef double* units = &work[size, 0]
    for i in range(size):
        units[i] = sqrt(fabs(curvature[free[i], free[i]])) or 1
    if not factorise(curvature, &free[0], size, units, damping, &work[0, 0]):
        return None
    if size:
        dtrtri("L", "N", &size, &work[0, 0], &size, &failed)
    for i in range(size):
        for j in range(i, size):
            root[free[i], j] = work[i, j] / units[i]
    return result


def has_full_rank(const double[:, :] information, const double[:] scale, double least):
    """Whether every column has more than the share `least` of its information, or of `scale`, to itself."""
    cdef Py_ssize_t i, size = information.shape[0]
    cdef double[:, ::1] work = np.empty((size + 1, size))
    for i in range(size):
        work[size, i] = sqrt(max(information[i, i], scale[i], 1e-300))
    if not factorise(information, NULL, size, &work[size, 0], 0, &work[0, 0]):
        return False
    for i in range(size):
        if work[i, i] * work[i, i] <= least:
            return False
    return True
