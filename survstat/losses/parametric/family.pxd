from libc.math cimport exp, expm1, log, log1p


cpdef enum Kind:
    DENSITY
    SURVIVAL
    CDF
    HAZARD


cdef class Family:
    cdef readonly Py_ssize_t size
    cdef readonly bint logarithmic

    cdef void logs(
        self, Kind kind, Py_ssize_t count, const double* time, const double* theta, double* out
    ) noexcept nogil
    cdef void between(
        self, Py_ssize_t count, const double* start, const double* width, const double* theta, double* out, double* work
    ) noexcept nogil
    cdef void narrow(self, double start, double width, const double* theta, double* out, double* work) noexcept nogil
    cdef void negative_density(self, const double* time, const double* theta, double* out) noexcept nogil
    cdef double unit(self, Py_ssize_t k, double time, const double* theta) noexcept nogil


cdef inline double log_complement(double x) noexcept nogil:
    """log(1 - exp(x)) for x <= 0. Each form is exact on its side of -log(2) (Maechler 2012)."""
    return log(-expm1(x)) if x > -0.693 else log1p(-exp(x))


cdef inline double exp_remainder(double x, double* slope) noexcept nogil:
    """(exp(x) - 1 - x) / x^2, and its derivative in `slope`. Both are smooth through 0."""
    cdef double value
    if not -0.25 < x < 0.25:  # within, the difference cancels, and the twelve terms of Taylor's series below are exact
        value = (exp(x) - 1 - x) / (x * x)
        slope[0] = (1 + (x - 2) * value) / x
        return value
    cdef double y = x * x
    cdef double even = 1. / 24 + y * (1. / 720 + y * (1. / 40320 + y * (1. / 3628800 + y * (1. / 479001600))))
    cdef double odd = 1. / 120 + y * (1. / 5040 + y * (1. / 362880 + y * (1. / 39916800 + y * (1. / 6227020800.))))
    cdef double rest = even + x * odd
    value = 0.5 + x * (1. / 6 + x * rest)
    slope[0] = 1. / 6 + x * (1. / 6 + (x - 2) * rest)
    return value
