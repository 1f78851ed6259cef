cdef enum:
    BLOCK = 128  # the most rows that `RowLoss.block` is given at once


cdef class RowLoss:
    cdef readonly Py_ssize_t n_rows, n_scores
    cdef readonly object weights
    cdef const double[::1] _weights

    cdef double block(
        self, Py_ssize_t first, Py_ssize_t count, const double* scores, double* gradient, Py_ssize_t stride
    ) noexcept nogil
