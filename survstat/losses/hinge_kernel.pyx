"""The losses of support vector machines: the squared hinge over pairs in O(n log n), and a row's two-sided hinge.

See "Ranking" and "The method of multipliers" in docs/methods/svm.md.
"""

import numpy as np

from libc.stdint cimport int32_t

from survstat.losses.rank_tree cimport Tree, add, below, plant
from survstat._util.simd cimport larger, smaller, vectorised

# Each loop takes the rows in order of score, with two trees over the times of events: one of the weights of the
# rows that break the margin, and one of those weights times the scores. Arrays are in order of score.


cdef vectorised as_later(
    Tree* count, Tree* total, const double* f, const double* w, const int32_t* spans, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Py_ssize_t i, first, stop, j = n - 1
    cdef double partners, scores
    for i in range(n - 1, -1, -1):
        while j >= 0 and f[i] - f[j] < 1:
            if spans[3 * j] >= 0:
                add(count, spans[3 * j], w[j])
                add(total, spans[3 * j], w[j] * f[j])
            j -= 1
        first = spans[3 * i + 1]
        stop = spans[3 * i + 2]
        partners = below(count, stop)
        scores = below(total, stop)
        if first:
            partners -= below(count, first)
            scores -= below(total, first)
        out[2 * i] = w[i] * ((1 - f[i]) * partners + scores)
        out[2 * i + 1] = w[i] * partners
    return 0


cdef vectorised as_earlier(
    Tree* count, Tree* total, const double* f, const double* w, const int32_t* spans, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Py_ssize_t j, first, stop, i = 0
    cdef double partners, scores
    for j in range(n):
        while i < n and f[i] - f[j] < 1:
            first = spans[3 * i + 1]
            stop = spans[3 * i + 2]
            add(count, stop, w[i])
            add(total, stop, w[i] * f[i])
            if first:
                add(count, first, -w[i])
                add(total, first, -w[i] * f[i])
            i += 1
        if spans[3 * j] >= 0:
            partners = count.total - below(count, spans[3 * j] + 1)
            scores = total.total - below(total, spans[3 * j] + 1)
            out[2 * j] = w[j] * ((1 + f[j]) * partners - scores)
            out[2 * j + 1] = w[j] * partners
    return 0


def margin_violations(
    const double[::1] f, const double[::1] weights, const int32_t[:, ::1] spans, Py_ssize_t n_times, bint later
):
    """For each row as the `later` (or else earlier) of a pair: the weighted sums of 1 - f[later] + f[earlier], and
    of 1, over the pairs in which that is positive. The result is rows x 2.

    `f` rises. A row of `spans` is the rank of the row's event among `n_times` (-1 if it has none), then the first
    rank that it outlasts and the one after the last.
    """
    cdef Py_ssize_t n = len(f)
    if not (0 < n == len(weights) == spans.shape[0] and spans.shape[1] == 3 and n_times > 0):
        raise ValueError("there must be rows and times, and a weight and a span for each row")
    cdef Tree count, total
    _memory = plant(&count, n_times), plant(&total, n_times)
    result = np.zeros((n, 2))
    cdef double[:, ::1] out = result
    with nogil:
        if later:
            as_later(&count, &total, &f[0], &weights[0], &spans[0, 0], n, &out[0, 0])
        else:
            as_earlier(&count, &total, &f[0], &weights[0], &spans[0, 0], n, &out[0, 0])
    return result


cdef vectorised smooth_rows(
    const double* f, const double* lower, const double* upper, const double* under, const double* over,
    const double* penalty, const double* multiplier, Py_ssize_t n, double* dual, double* curvature,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double up, down
    for i in range(n):
        up = multiplier[i] + penalty[i] * (lower[i] - f[i])
        down = multiplier[i] + penalty[i] * (upper[i] - f[i])
        dual[i] = smaller(larger(up, 0), under[i]) + larger(smaller(down, 0), -over[i])
        curvature[i] = penalty[i] if ((up >= 0) & (up < under[i])) | ((down < 0) & (down > -over[i])) else 0
    return 0


def smoothed_hinge(
    const double[::1] f, const double[:, ::1] rows, const double[::1] penalty, const double[::1] multiplier
):
    """Minus the gradient, and the curvature, of under * (lower - f)+ + over * (f - upper)+ with its corners rounded.

    `rows` is lower, upper, under and over. As in an augmented Lagrangian, a corner is replaced by a parabola whose
    curvature is `penalty`, and whose slope on the corner is minus the row's multiplier.
    """
    cdef Py_ssize_t n = len(f)
    if not (0 < n == rows.shape[1] == len(penalty) == len(multiplier) and rows.shape[0] == 4):
        raise ValueError("there must be rows, and two bounds, two costs, a penalty and a multiplier for each")
    result = np.empty((2, n))
    cdef double[:, ::1] out = result
    with nogil:
        smooth_rows(
            &f[0], &rows[0, 0], &rows[1, 0], &rows[2, 0], &rows[3, 0], &penalty[0], &multiplier[0], n, &out[0, 0],
            &out[1, 0],
        )
    return result[0], result[1]
