"""Sums of a sigmoid over pairs of rows, in one pass: see "The smoothed concordance" in docs/methods/boosting.md.

Each score is shared between the two nearest points of a grid, and the sums are kept on that grid. A row then changes
only the points within the sigmoid's reach, so the work is linear in the rows. The sums are good to about 0.1%.
"""

import numpy as np

from survstat.losses.rank_tree cimport Tree, add, below, plant
from survstat._util.simd cimport vectorised

cdef enum:
    PER_UNIT = 8  # points of the grid in a unit of score
    REACH = 80  # points on either side, beyond which the sigmoid counts as 0 or 1
    WINDOW = 2 * REACH + 2
    FARTHEST = 20000  # scores are clipped to this, which bounds the size of the grid

_curve = 1 / (1 + np.exp(-np.arange(-REACH - 1, REACH + 2) / <double>PER_UNIT))
cdef const double[::1] SIGMOID = _curve
cdef const double[::1] SLOPE = _curve * (1 - _curve)


cdef vectorised deposit(double* field, const double* shape, double lower, double upper) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(WINDOW):
        field[k] += lower * shape[k + 1] + upper * shape[k]
    return 0


def sigmoid_sums(const double[::1] scores, const double[::1] weights, const Py_ssize_t[::1] counts):
    """For each row i, the sums over j < counts[i] of weights[j] times the sigmoid of scores[i] - scores[j], and times
    its slope. A row whose count is below an earlier row's gets 0. Scores must not be NaN."""
    cdef Py_ssize_t n = scores.shape[0], i, j = 0, k
    if weights.shape[0] != n or counts.shape[0] != n or np.max(counts) > n or np.isnan(scores).any():
        raise ValueError("the arrays do not describe pairs")
    positions = np.clip(scores, -FARTHEST, FARTHEST) * PER_UNIT
    positions -= np.floor(positions.min())
    cdef Py_ssize_t size = int(positions.max()) + WINDOW + 1
    cdef Tree passed  # the weight of the rows whose windows end before each point
    _memory = plant(&passed, size + 1)
    results = np.zeros(n), np.zeros(n)
    cdef const double[::1] at = positions
    cdef double[::1] values = results[0], slopes = results[1], near = np.zeros(size), steep = np.zeros(size)
    cdef double part
    with nogil:
        for i in range(n):
            if counts[i] < j:
                continue
            while j < counts[i]:
                if weights[j] != 0:
                    k = <Py_ssize_t>at[j]
                    part = (at[j] - k) * weights[j]
                    deposit(&near[k], &SIGMOID[0], weights[j] - part, part)
                    deposit(&steep[k], &SLOPE[0], weights[j] - part, part)
                    add(&passed, k + WINDOW - 1, weights[j])
                j += 1
            k = <Py_ssize_t>at[i]
            part = at[i] - k
            k = k + REACH
            values[i] = (1 - part) * (near[k] + below(&passed, k)) + part * (near[k + 1] + below(&passed, k + 1))
            slopes[i] = (1 - part) * steep[k] + part * steep[k + 1]
    return results
