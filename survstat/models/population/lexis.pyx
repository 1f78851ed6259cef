"""Following rows through a table whose axes, such as age and calendar year, advance with time: a Lexis diagram.

The axes' breaks are laid end to end, each axis's closed by infinity. A row's *place* on an axis is the position there
of the next break that it will reach. Each place adds a step to the row's cell, and one to its position in the rates.
"""

import numpy as np

from libc.math cimport INFINITY, exp, expm1, fabs

cdef enum:
    MOST_AXES = 16

MOST_MOVING_AXES = MOST_AXES
cdef double ROUNDING = 1e-13  # the share of an axis's value within which a row counts as being at a break


cdef struct Walker:
    Py_ssize_t[MOST_AXES] place
    double[MOST_AXES] reached  # the follow-up time at which the row gets to that break
    Py_ssize_t cell
    double rate
    double change  # the first of those times
    double slack


cdef class Lexis:
    """`values` is rows x axes, at time 0. Axis j has the breaks from `starts[j]` up to `starts[j + 1]`.

    `cells` and `positions` are each row's own parts of its cell and of its position in `rates`. A cell below 0 is off
    the table.
    """

    cdef const double[:, ::1] values
    cdef const double[::1] breaks, rates
    cdef const Py_ssize_t[::1] starts, cell_steps, rate_steps, cells, positions
    cdef Py_ssize_t axes

    def __init__(self, values, breaks, starts, cell_steps, rate_steps, cells, positions, rates):
        self.values = values
        self.breaks = breaks
        self.starts = starts
        self.cell_steps = cell_steps
        self.rate_steps = rate_steps
        self.cells = cells
        self.positions = positions
        self.rates = rates
        self.axes = len(starts) - 1
        if self.axes > MOST_AXES:
            raise ValueError("too many axes")

    cdef inline void enter(self, Walker* walker, Py_ssize_t i, double start, double stop) noexcept nogil:
        cdef Py_ssize_t j, low, high, middle
        cdef double size = 0
        for j in range(self.axes):
            size = max(size, fabs(self.values[i, j]))
            low = self.starts[j]
            high = self.starts[j + 1] - 1
            while low < high:
                middle = (low + high) // 2
                if self.breaks[middle] - self.values[i, j] <= start:
                    low = middle + 1
                else:
                    high = middle
            walker.place[j] = low
            walker.reached[j] = self.breaks[low] - self.values[i, j]
        walker.slack = ROUNDING * (size + fabs(stop))
        self.advance(walker, i, start)

    cdef inline void advance(self, Walker* walker, Py_ssize_t i, double time) noexcept nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t position = self.positions[i]
        walker.cell = self.cells[i]
        walker.change = INFINITY
        for j in range(self.axes):
            while walker.reached[j] <= time + walker.slack:
                walker.place[j] += 1
                walker.reached[j] = self.breaks[walker.place[j]] - self.values[i, j]
            walker.change = min(walker.change, walker.reached[j])
            walker.cell += self.cell_steps[walker.place[j]]
            position += self.rate_steps[walker.place[j]]
        walker.rate = self.rates[position]

    def tabulate(
        self, const double[::1] start, const double[::1] stop, const double[::1] event, const double[::1] weights,
        Py_ssize_t n_cells, bint expected_time,
    ):
        """(Cells + 1) x 4: the time, rows, events and expected events (or time) in each cell, then off the table."""
        result = np.zeros((n_cells + 1, 4))
        cdef double[:, ::1] out = result
        cdef Walker walker
        cdef Py_ssize_t i, cell, previous
        cdef double time, until, hazard, cumhaz, span
        with nogil:
            for i in range(start.shape[0]):
                time = start[i]
                self.enter(&walker, i, time, stop[i])
                previous = -1
                cumhaz = 0
                while True:
                    until = walker.change if walker.change < stop[i] - walker.slack else stop[i]
                    span = until - time
                    cell = walker.cell if walker.cell >= 0 else n_cells
                    out[cell, 0] += weights[i] * span
                    out[cell, 1] += cell != previous and span > 0
                    hazard = walker.rate * span
                    if not expected_time:
                        out[cell, 3] += weights[i] * hazard
                    else:
                        out[cell, 3] += weights[i] * exp(-cumhaz) * (-expm1(-hazard) / walker.rate if hazard else span)
                        cumhaz += hazard
                    if until == stop[i]:
                        break
                    previous = cell
                    time = until
                    self.advance(&walker, i, time)
                out[cell, 2] += weights[i] * event[i]
        return result

    def follow(
        self, const double[::1] times, const Py_ssize_t[::1] reach, const double[::1] weights, Py_ssize_t n_cells,
        bint by_survival,
    ):
        """Cells x times x 2: sums over the rows that are followed to each time, which are the first `reach` for each.

        `by_survival`, they are of the weighted survival at that time and at the one before. Otherwise they are of the
        weighted hazard between the two, and of the weight.
        """
        result = np.zeros((n_cells, times.shape[0], 2))
        cdef double[:, :, ::1] out = result
        cdef double* sums
        cdef Walker walker
        cdef Py_ssize_t i, k
        cdef double time, hazard, alive
        with nogil:
            for i in range(reach.shape[0]):
                time = 0
                alive = weights[i]
                self.enter(&walker, i, 0, 0)
                sums = &out[walker.cell, 0, 0]
                for k in range(reach[i]):
                    hazard = 0
                    while walker.change < times[k]:
                        hazard += walker.rate * (walker.change - time)
                        time = walker.change
                        self.advance(&walker, i, time)
                    hazard += walker.rate * (times[k] - time)
                    time = times[k]
                    sums[2 * k + 1] += alive
                    if by_survival:
                        alive *= survival_of(hazard)
                        sums[2 * k] += alive
                    else:
                        sums[2 * k] += alive * hazard
        return result


cdef double SMALL_HAZARD = 1e-3  # below which five terms of the series give every digit of exp


cdef inline double survival_of(double hazard) noexcept nogil:
    if hazard < SMALL_HAZARD:
        return 1 - hazard * (1 - hazard * (0.5 - hazard * (1.0 / 6 - hazard * (1.0 / 24))))
    return exp(-hazard)
