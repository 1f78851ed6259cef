from survstat.optimize.coordinate_columns cimport Columns


cdef class GramModel:
    cdef double[:, ::1] gram
    cdef double[:, ::1] factor  # upper triangular: the Cholesky factor of the active set's part of `gram`
    cdef Py_ssize_t[::1] active  # the columns of the factor
    cdef unsigned char[::1] is_active
    cdef int capacity, n_active
    cdef readonly int size

    cdef grow(self, int capacity)
    cdef void clear(self) noexcept nogil
    cdef void append(self, Py_ssize_t j, double* work) noexcept nogil
    cdef void remove(self, int place) noexcept nogil
    cdef void update_factor(self, const double* beta, double* work) noexcept nogil
    cdef void drop_rounding(self, const double* l1, double* half_solved) noexcept nogil
    cdef void solve_active(self, double* beta, double* slope, const double* l1, double* step) noexcept nogil
    cdef void minimise(
        self, const double* start, const double* gradient, const double* l1, double* beta, double* slope
    ) noexcept nogil


cdef class DiagonalModel:
    cdef Columns columns
    cdef const double[::1] weights
    cdef double[::1] means, variances, change
    cdef double total_weight

    cdef void minimise(
        self, const double* start, const double* gradient, const double* l1, const double* l2, double* beta
    ) noexcept nogil
