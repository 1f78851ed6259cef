"""The likelihood of hazards that are constant within each cell of a grid. See docs/methods/recalibration.md."""

from libc.math cimport ceil, exp, expm1, fmax, fmin, log

cdef double LARGEST_SCORE = 50  # far past any hazard that leaves a survivor, and far from overflowing


cdef inline double overlap(double start, double stop, Py_ssize_t cell) noexcept nogil:
    return fmax(fmin(stop, cell + 1) - fmax(start, cell), 0)


def cell_loss(
    double[:, :, ::1] scores,
    const double[:, ::1] spans,
    const Py_ssize_t[::1] cause,
    const double[::1] weights,
    const double[::1] staying,
    const double[::1] uncensored,
):
    """The weighted negative log-likelihood. It overwrites `scores` with each row's own, unweighted, gradient.

    `scores` is causes x rows x cells: the log of each cause's hazard over a whole cell. `spans` is rows x 3, in units
    of cells: the row was at risk from the first to the second, and had its `cause`, unless that is -1, between the
    second and the third. After the second it is still at risk with the weight `staying` x the cell's `uncensored`.
    """
    cdef Py_ssize_t i, j, k, last
    cdef Py_ssize_t causes = scores.shape[0], n = scores.shape[1], cells = scores.shape[2]
    cdef double total = 0
    cdef double entry, lower, upper, loss, own, every, within, exposure, slope
    if not n == spans.shape[0] == cause.shape[0] == weights.shape[0] == staying.shape[0]:
        raise ValueError("the arrays must have one value a row")
    if spans.shape[1] != 3 or uncensored.shape[0] != cells:
        raise ValueError("the arrays do not match the grid")
    with nogil:
        for i in range(n):
            entry = spans[i, 0]
            lower = spans[i, 1]
            upper = spans[i, 2]
            last = cells if staying[i] else <Py_ssize_t>fmax(fmin(ceil(upper), cells), 0)
            own = 0
            every = 0
            for k in range(causes):
                within = 0
                for j in range(last):
                    scores[k, i, j] = exp(fmin(scores[k, i, j], LARGEST_SCORE))
                    within += scores[k, i, j] * overlap(lower, upper, j)
                every += within
                if k == cause[i]:
                    own = within
            loss = -log(-expm1(-every) / every * own) if cause[i] >= 0 else 0
            for k in range(causes):
                slope = 0  # of the loss, in this cause's hazard within the event's interval
                if cause[i] >= 0:
                    slope = 1 / every - 1 / expm1(every) - (1 / own if k == cause[i] else 0)
                for j in range(last):
                    exposure = overlap(entry, lower, j) + staying[i] * uncensored[j] * overlap(lower, cells, j)
                    loss += scores[k, i, j] * exposure
                    scores[k, i, j] *= exposure + slope * overlap(lower, upper, j)
                for j in range(last, cells):
                    scores[k, i, j] = 0
            total += weights[i] * loss
    return total
