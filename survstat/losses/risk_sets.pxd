cdef class RiskSums:
    cdef const int[::1] first, last, tied_rows, tied_slots
    cdef const Py_ssize_t[::1] starts
    cdef const double[::1] shares
    cdef const unsigned char[::1] level
    cdef readonly Py_ssize_t n_rows, n_slots
    cdef Py_ssize_t blocks, levels, room
    cdef bint delayed

    cdef void _spread(self, const double* v, double centre, const double* by, double* out, double* work) noexcept nogil
    cdef void _spread_ranges(
        self, const double* v, double centre, const double* by, double* out, double* heads
    ) noexcept nogil
    cdef void _collect(self, const double* u, bint squared, double* out, double* work) noexcept nogil
    cdef void _collect_ranges(self, const double* u, double* out, double* heads) noexcept nogil
    cdef double _denominators(
        self, const double* scores, double shift, const double* weights, const double* events, double least,
        double* risk, double* inverse, double* expected, double* work,
    ) noexcept nogil
