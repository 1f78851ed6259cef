cdef double dot(int n, const double* a, const double* b) noexcept nogil


cdef class Columns:
    cdef readonly int n_rows
    cdef readonly Py_ssize_t n_columns, n_stored, block_size
    cdef readonly object order
    cdef Py_ssize_t[::1] positions  # a view of `order`
    cdef object thread_pool

    cdef void swap(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil
    cdef double dot_column(self, Py_ssize_t j, const double* v) noexcept nogil
    cdef void add_weighted(self, Py_ssize_t j, double by, const double* weights, double* out) noexcept nogil
    cdef double weighted_squares(self, Py_ssize_t j, const double* weights) noexcept nogil
    cdef int matvec(self, Py_ssize_t stop, const double* beta, double* out) except -1 nogil
    cdef int rmatvec(self, Py_ssize_t first, Py_ssize_t stop, const double* v, double* out) except -1 nogil
    cdef int screen(self, Py_ssize_t first, const double* v, const double* limits, double* out) except -1 nogil
    cdef double product_time(self, Py_ssize_t stop) noexcept nogil
    cdef double gram_time(self, Py_ssize_t stop) noexcept nogil


cdef object view(const double* values, Py_ssize_t size)
cdef int store(const double[::1] values, double* out) except -1
