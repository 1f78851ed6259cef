cdef double dot(int n, const double* a, const double* b) noexcept nogil
cdef void add_gemv(bint across, int p, int n, const double* a, int stride, const double* v, double* out) noexcept nogil


cdef class Quadratic:
    cdef double[:, ::1] gram, factor  # the factor is upper triangular
    cdef Py_ssize_t[::1] members
    cdef unsigned char[::1] inside
    cdef int room, rank
    cdef readonly int size

    cdef grow(self, int room)
    cdef void clear(self) noexcept nogil
    cdef void append(self, Py_ssize_t j, double* work) noexcept nogil
    cdef void remove(self, int place) noexcept nogil
    cdef void follow(self, const double* beta, double* work) noexcept nogil
    cdef void settle(self, double* beta, double* slope, const double* l1, double* step) noexcept nogil
    cdef void minimise(
        self, const double* start, const double* gradient, const double* l1, double* beta, double* slope
    ) noexcept nogil
