"""Sums with twice a double's digits, on any platform. A long double has none to spare on Windows or Apple silicon."""


cdef struct Sum:
    double rounded
    double lost  # what rounding has taken from it


cdef inline void add(Sum* total, double term) noexcept nogil:
    """Knuth's two-sum."""
    cdef double rounded = total.rounded + term
    cdef double taken = rounded - total.rounded
    total.lost += (total.rounded - (rounded - taken)) + (term - taken)
    total.rounded = rounded


cdef inline double value_of(Sum total) noexcept nogil:
    """Once a sum is infinite, what it has lost is NaN."""
    return total.rounded + total.lost if total.lost == total.lost else total.rounded
