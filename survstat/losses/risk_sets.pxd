cdef class RiskSums:
    cdef const int[::1] first, last, tied_rows, tied_slots
    cdef const Py_ssize_t[::1] starts
    cdef const double[::1] shares
    cdef const unsigned char[::1] top_bit
    cdef readonly Py_ssize_t n_rows, n_slots
    cdef Py_ssize_t blocks, depth, room
    cdef bint delayed

    cdef void _sum_rows(
        self, const double* v, double centre, const double* by, double* out, double* work
    ) noexcept nogil
    cdef void _sum_delayed_rows(
        self, const double* v, double centre, const double* by, double* out, double* heads
    ) noexcept nogil
    cdef void _sum_slots(self, const double* u, bint squared, double* out, double* work) noexcept nogil
    cdef void _sum_delayed_slots(self, const double* u, double* out, double* heads) noexcept nogil
    cdef double _denominators(
        self, const double* scores, double shift, const double* weights, const double* events, double least,
        double* risk, double* inverse, double* expected, double* work,
    ) noexcept nogil
