"""Ranking terms on curves. Each is a mean over pairs of rows, found without listing the pairs.

Scores are laid out scores x rows, and a pair weighs the product of its rows' weights. See "Ranking terms" in
docs/methods/boosting.md.
"""

import numpy as np

from survstat._util.simd cimport exp_nonpositive, larger, smaller, vectorised

cdef double LARGEST_LOGIT = 600  # whose exponential is finite


cdef vectorised softmax(const double* scores, Py_ssize_t cells, Py_ssize_t n, double* out, double* work) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double* total = work + n
    for i in range(n):
        work[i] = scores[i]
        total[i] = 0
    for k in range(1, cells):
        for i in range(n):
            work[i] = larger(work[i], scores[k * n + i])
    for k in range(cells):
        for i in range(n):
            out[k * n + i] = exp_nonpositive(scores[k * n + i] - work[i])
        for i in range(n):
            total[i] += out[k * n + i]
    for k in range(cells):
        for i in range(n):
            out[k * n + i] /= total[i]
    return 0


cdef vectorised raise_powers(
    const double* mass, const double* weights, Py_ssize_t n, double sharpness, double* incidence, double* powers
) noexcept nogil:
    """Add a bin's mass to the incidence F, and write weight * exp(sharpness * (F - 1))."""
    cdef Py_ssize_t i
    for i in range(n):
        incidence[i] += mass[i]
        powers[i] = weights[i] * exp_nonpositive(sharpness * (incidence[i] - 1))
    return 0


def deephit_ranking(
    const double[:, ::1] scores,
    Py_ssize_t closed,
    const Py_ssize_t[::1] cells,
    const Py_ssize_t[::1] later,
    const Py_ssize_t[::1] entered,
    const double[::1] weights,
    double sigma,
):
    """The mean of exp(-(F_i - F_j) / sigma), and its gradient, where F is the incidence up to the cell of i's event.

    The scores are MTLR's, with `closed` cells for each cause. Row i has its event in `cells[i]`, or -1 for none, and
    is paired with each row j from `later[i]` on, if the event's bin is at least `entered[j]`.
    """
    cdef Py_ssize_t size = scores.shape[0], n = scores.shape[1], i, j, k, at, reached
    if closed < 1 or (size - 1) % closed or not 0 < n == len(cells) == len(later) == len(entered) == len(weights):
        raise ValueError("the scores do not match the rows")
    result = np.zeros((size, n))
    cdef double[:, ::1] gradient = result, mass = np.empty((size, n)), work = np.zeros((5, n + 1))
    cdef Py_ssize_t[::1] head = np.full(size, -1, dtype=np.intp), following = np.empty(n, dtype=np.intp)
    cdef double* incidence = &work[0, 0]
    cdef double* powers = &work[1, 0]
    cdef double* tail = &work[2, 0]
    cdef double* slope = &work[3, 0]
    cdef double* partners = &work[4, 0]
    cdef double pairs = 0, value = 0, own, running, share
    cdef bint present
    with nogil:
        for i in range(n):
            if 0 <= cells[i] < size - 1 and 0 <= later[i] < n:  # each cell keeps a list of its events
                following[i] = head[cells[i]]
                head[cells[i]] = i
        softmax(&scores[0, 0], size, n, &mass[0, 0], incidence)

        for k in range(size - 1):  # the gradient is first that in F
            reached = k % closed
            if reached == 0:
                for j in range(n):
                    incidence[j] = 0
            raise_powers(&mass[k, 0], &weights[0], n, 1 / sigma, incidence, powers)
            i = head[k]
            at = n
            while i >= 0:
                at = min(at, later[i])
                i = following[i]
            for j in range(n - 1, at - 1, -1):
                present = entered[j] <= reached
                tail[j] = tail[j + 1] + present * powers[j]
                slope[j] = 0
                partners[j] = partners[j + 1] + present * weights[j]
            i = head[k]
            running = 0
            while i >= 0:
                own = weights[i] * (weights[i] / powers[i])
                pairs += weights[i] * partners[later[i]]
                value += own * tail[later[i]]
                gradient[k, i] -= own * tail[later[i]] / sigma
                slope[later[i]] += own / sigma
                i = following[i]
            for j in range(at, n):
                running += slope[j]
                gradient[k, j] += (entered[j] <= reached) * running * powers[j]

        share = 1 / pairs if pairs else 0
        for j in range(n):
            slope[j] = 0
        for k in range(size - 2, -1, -1):  # then that in each cell's mass
            if (k + 1) % closed:
                for j in range(n):
                    gradient[k, j] += gradient[k + 1, j]
            for j in range(n):
                slope[j] += gradient[k, j] * mass[k, j]
        for k in range(size):
            for j in range(n):
                gradient[k, j] = share * mass[k, j] * (gradient[k, j] - slope[j])
    return share * value, result


cdef vectorised survive(const double* logits, Py_ssize_t n, double* hazard, double* survival) noexcept nogil:
    cdef Py_ssize_t i
    cdef double odds
    for i in range(n):
        odds = exp_nonpositive(smaller(logits[i], LARGEST_LOGIT))
        hazard[i] = odds / (1 + odds)
        survival[i] /= 1 + odds
    return 0


def separation(
    const double[:, ::1] logits, const Py_ssize_t[::1] passed, const unsigned char[::1] event, const double[::1] weights
):
    """Luck's term and its gradient: the mean over times, and over pairs, of (S of the living - S of the dead - 1)^2.

    S is the running product of 1 - sigmoid(logit). Row i is alive at the first `passed[i]` times, and after them it is
    dead if it had an event. A time that lacks either kind adds nothing.
    """
    cdef Py_ssize_t size = logits.shape[0], n = logits.shape[1], i, k, c
    if n < 1 or not passed.shape[0] == event.shape[0] == weights.shape[0] == n:
        raise ValueError("the scores do not match the rows")
    result = np.zeros((size, n))
    cdef double[:, ::1] gradient = result, hazard = np.empty((size, n))
    cdef double[::1] survival = np.ones(n)
    cdef double[3] total, mean  # of the living, the dead and the unknown
    cdef double value = 0, shortfall, off
    with nogil:
        for k in range(size):
            survive(&logits[k, 0], n, &hazard[k, 0], &survival[0])
            for c in range(3):
                total[c] = mean[c] = 0
            for i in range(n):
                c = 0 if k < passed[i] else 2 - (event[i] != 0)
                total[c] += weights[i]
                mean[c] += weights[i] * survival[i]
            if total[0] == 0 or total[1] == 0:
                continue
            mean[0] /= total[0]
            mean[1] /= total[1]
            shortfall = mean[0] - mean[1] - 1
            value += shortfall * shortfall / size
            for i in range(n):
                c = 0 if k < passed[i] else 2 - (event[i] != 0)
                if c < 2:
                    off = survival[i] - mean[c]
                    value += weights[i] / total[c] * off * off / size
                    gradient[k, i] = 2 * weights[i] / total[c] * (off + (1 - 2 * c) * shortfall) * survival[i] / size
        for i in range(n):
            survival[i] = 0
        for k in range(size - 1, -1, -1):
            for i in range(n):
                survival[i] += gradient[k, i]
                gradient[k, i] = -hazard[k, i] * survival[i]
    return value, result
