cdef enum:
    CHUNK = 512  # the most rows that `add_cross` is given at once


cdef struct Columns:
    # Column j is sign * (x[j * stride + row] - centre[j]). If x is NULL there is one column, of ones.
    const double* x
    const double* centre
    Py_ssize_t stride, size
    double sign


cdef void write_column(
    const Columns* a, Py_ssize_t j, Py_ssize_t first, Py_ssize_t count, const double* by, double* out
) noexcept nogil
cdef void add_scores(
    const Columns* a, const double* coefficients, Py_ssize_t first, Py_ssize_t count, double* out
) noexcept nogil
cdef void add_products(
    const Columns* a, const double* values, Py_ssize_t first, Py_ssize_t count, double* out
) noexcept nogil
cdef void add_cross(
    const Columns* a, const Columns* b, const double* weights, Py_ssize_t first, Py_ssize_t count, double* out,
    int stride, double* work,
) noexcept nogil
cdef void mirror(double* square, Py_ssize_t size) noexcept nogil
