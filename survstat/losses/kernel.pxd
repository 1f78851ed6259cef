cdef class ScoreKernel:
    cdef readonly Py_ssize_t n_rows, room

    cdef double evaluate(self, const double* scores, double* gradient, double* work) noexcept nogil
