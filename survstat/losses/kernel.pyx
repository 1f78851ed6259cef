"""How compiled code calls a loss of one score a row, which need not be a sum over rows."""

from libc.math cimport NAN


cdef class ScoreKernel:
    """This one leaves all scores to Python."""

    cdef double evaluate(self, const double* scores, double* gradient, double* work) noexcept nogil:
        """The value, or NaN to leave these scores to the loss in Python. `work` has `room` cells."""
        return NAN
