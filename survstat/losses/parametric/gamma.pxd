cdef enum:
    NODES = 24  # of the Gauss-Legendre rule, which is then exact over a fall of FALL in the log density
    FALL = 36  # in the log density, beyond which a tail adds less than the rounding error

cdef double[NODES] NODE, WEIGHT  # on (0, 1)


cdef struct Shape:
    double q
    double constant, slope  # the log density at 0, and its derivative in Q
    double log_less_digamma  # log(a) - digamma(a)


cdef Shape shape_of(double q) noexcept nogil
