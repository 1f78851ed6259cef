"""Cox's partial likelihood where some columns take a new value in each risk set: see docs/methods/time-varying.md.

A *member* is one row in one risk set. The events of a set are its first members. Each varying column is measured from
the set's first member, which changes no result and keeps a column such as x + t from cancelling.
"""

import numpy as np

from libc.math cimport log
from libc.stdlib cimport qsort

from survstat._util.simd cimport exp_nonpositive, larger, prefetch, vectorised

cdef enum:
    LANES = 16  # running sums, which the compiler keeps in vector registers
    RUN = 2 * LANES  # exponentials between requests to memory
    LINE = 8  # doubles that one request brings

# The columns of `by_set`. With s a slot's share of the tied events and D its denominator, the last five are sums over
# the slots of their weight of events times 1 / D, s / D, 1 / D^2, s / D^2 and s^2 / D^2.
cdef enum:
    SHIFT, HAZARD, EVENT_HAZARD, SQUARE, CROSS, EVENT_SQUARE


cdef struct Event:
    double score
    Py_ssize_t place


cdef int by_score(const void* a, const void* b) noexcept nogil:
    return ((<Event*>a).score > (<Event*>b).score) - ((<Event*>a).score < (<Event*>b).score)


cdef vectorised dot(const double* a, const double* b, double centre, Py_ssize_t n, double* out) noexcept nogil:
    """The sum of a * (b - centre)."""
    cdef double lanes[LANES]
    cdef Py_ssize_t i, k, whole = n - n % LANES
    cdef double total = 0
    for k in range(LANES):
        lanes[k] = 0
    for i in range(whole // LANES):
        for k in range(LANES):
            lanes[k] += a[i * LANES + k] * (b[i * LANES + k] - centre)
    for i in range(whole, n):
        total += a[i] * (b[i] - centre)
    for k in range(LANES):
        total += lanes[k]
    out[0] = total
    return 0


cdef vectorised add_multiple(
    const double* base, double factor, const double* values, double centre, Py_ssize_t n, double* out
) noexcept nogil:
    """base + factor * (values - centre)."""
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = base[i] + factor * (values[i] - centre)
    return 0


cdef vectorised multiply(const double* a, const double* b, double centre, Py_ssize_t n, double* out) noexcept nogil:
    """a * (b - centre)."""
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = a[i] * (b[i] - centre)
    return 0


cdef vectorised greatest(const double* values, Py_ssize_t n, double* out) noexcept nogil:
    cdef double lanes[LANES]
    cdef Py_ssize_t i, k, whole = n - n % LANES
    cdef double top = values[0]
    for k in range(LANES):
        lanes[k] = top
    for i in range(whole // LANES):
        for k in range(LANES):
            lanes[k] = larger(values[i * LANES + k], lanes[k])
    for i in range(whole, n):
        top = larger(values[i], top)
    for k in range(LANES):
        top = larger(lanes[k], top)
    out[0] = top
    return 0


cdef vectorised exponentiate(
    double* scores, const double* w, double top, Py_ssize_t n, const double* upcoming, double* out
) noexcept nogil:
    """Turn scores into w * exp(score - top), and sum those. As many `upcoming` values are fetched meanwhile."""
    cdef double lanes[LANES]
    cdef double run[RUN]
    cdef Py_ssize_t i, k, first, whole = n - n % RUN
    cdef double total = 0
    for k in range(LANES):
        lanes[k] = 0
    for i in range(whole // RUN):
        first = i * RUN
        for k in range(RUN // LINE):
            prefetch(upcoming + first + k * LINE)
        for k in range(RUN):
            run[k] = w[first + k] * exp_nonpositive(scores[first + k] - top)
        for k in range(RUN):
            scores[first + k] = run[k]
        for k in range(LANES):
            lanes[k] += run[k] + run[LANES + k]
    for i in range(whole, n):
        scores[i] = w[i] * exp_nonpositive(scores[i] - top)
    for i in range(whole, n):
        total += scores[i]
    for k in range(LANES):
        total += lanes[k]
    out[0] = total
    return 0


cdef class RiskSets:
    """Some risk sets, laid end to end.

    Parameters
    ----------
    starts : ndarray
        The first member of each set, then the number of members.
    deaths : ndarray
        The number of events in each set.
    firsts : ndarray
        The row of each set's first member.
    rows : ndarray or None
        The row of each member, or None if the rows of each set are consecutive.
    weights : ndarray
        The case weight of each row.
    """

    cdef const Py_ssize_t[::1] starts, deaths, firsts, rows
    cdef const double[::1] weights
    cdef bint consecutive
    cdef Py_ssize_t largest

    def __init__(self, starts, deaths, firsts, rows, weights):
        self.starts = starts
        self.deaths = deaths
        self.firsts = firsts
        self.consecutive = rows is None
        self.rows = firsts if rows is None else rows
        self.weights = weights
        self.largest = np.diff(starts).max()

    cdef const double* gather(self, const double* by_row, Py_ssize_t k, double* room) noexcept nogil:
        """The values of the members of set k."""
        cdef Py_ssize_t i, start = self.starts[k]
        if self.consecutive:
            return by_row + self.firsts[k]
        for i in range(self.starts[k + 1] - start):
            room[i] = by_row[self.rows[start + i]]
        return room

    cdef void scatter(
        self, const double* values, double of_events, double of_others, Py_ssize_t k, double* by_row
    ) noexcept nogil:
        """Add a multiple of the members' `values` to their rows."""
        cdef Py_ssize_t i, start = self.starts[k], n = self.starts[k + 1] - start, d = self.deaths[k]
        if self.consecutive:
            by_row += self.firsts[k]
            add_multiple(by_row, of_events, values, 0, d, by_row)
            add_multiple(by_row + d, of_others, values + d, 0, n - d, by_row + d)
        else:
            for i in range(n):
                by_row[self.rows[start + i]] += values[i] * (of_events if i < d else of_others)

    cdef void score(
        self, const double* scores, const double[:, ::1] varying, const double[::1] slopes, Py_ssize_t k, double* out
    ) noexcept nogil:
        """The scores of the members of set k. There must be a varying column."""
        cdef Py_ssize_t j, start = self.starts[k], n = self.starts[k + 1] - start
        cdef const double* base = self.gather(scores, k, out)
        for j in range(slopes.shape[0]):
            add_multiple(base, slopes[j], &varying[j, start], varying[j, start], n, out)
            base = out

    def evaluate(
        self,
        const double[::1] scores,
        const double[:, ::1] varying,
        const double[::1] slopes,
        bint efron,
        double[:, ::1] by_set,
        double[:, ::1] by_row,
        double[::1] gradient,
        const double[:, ::1] fixed=None,
        double[:, :, ::1] sums=None,
        double[:, ::1] squares=None,
        double[:, ::1] exposed=None,
    ):
        """Minus the log partial likelihood at scores (by row) + slopes @ varying (columns x members).

        It fills `by_set`, adds the rows' weighted expected events to `by_row[0]`, and adds to the slopes' `gradient`.

        Given the `fixed` columns (columns x rows), it does more. `sums` (sets x 2 x the fixed, then varying columns)
        gets the risk-weighted sums over the other members and over the events. Each further line of `by_row` gains the
        expected events times a varying column, and `squares` those times each pair. `exposed` (columns x rows), if
        given, gains the expected events times the risk sets' means.
        """
        cdef double[:, ::1] room = np.empty((4, self.largest))
        cdef double* risk = &room[0, 0]
        cdef double* product = &room[1, 0]
        cdef const double* w
        cdef const double* column
        cdef double* own
        cdef bint full = fixed is not None, robust = exposed is not None
        cdef Py_ssize_t p = fixed.shape[0] if full else 0, q = slopes.shape[0]
        cdef Py_ssize_t i, j, k, n, d, start
        cdef double value = 0, top, dying, others, total, share, inverse, centre, observed, at_events, at_others
        with nogil:
            for k in range(self.deaths.shape[0]):
                start = self.starts[k]
                n = self.starts[k + 1] - start
                d = self.deaths[k]
                w = self.gather(&self.weights[0], k, &room[2, 0])
                self.score(&scores[0], varying, slopes, k, risk)
                greatest(risk, n, &top)
                total = 0
                for i in range(d):
                    total += w[i]
                    value += w[i] * (top - risk[i])
                exponentiate(risk, w, top, d, &varying[0, start], &dying)
                exponentiate(risk + d, w + d, top, n - d, &varying[0, start] + n, &others)

                own = &by_set[k, 0]
                own[SHIFT] = top
                for i in range(HAZARD, EVENT_SQUARE + 1):
                    own[i] = 0
                total /= d if efron else 1
                for i in range(d if efron else 1):
                    share = 1 - <double>i / d
                    inverse = 1 / (others + share * dying)
                    value -= total * log(inverse)
                    own[HAZARD] += total * inverse
                    own[EVENT_HAZARD] += total * inverse * share
                    own[SQUARE] += total * inverse * inverse
                    own[CROSS] += total * inverse * inverse * share
                    own[EVENT_SQUARE] += total * inverse * inverse * share * share
                self.scatter(risk, own[EVENT_HAZARD], own[HAZARD], k, &by_row[0, 0])

                for j in range(p + q):
                    column = self.gather(&fixed[j, 0], k, &room[3, 0]) if j < p else &varying[j - p, start]
                    centre = 0 if j < p else column[0]
                    dot(risk, column, centre, d, &dying)
                    dot(risk + d, column + d, centre, n - d, &others)
                    if full:
                        sums[k, 0, j] = others
                        sums[k, 1, j] = dying
                    if robust:
                        at_events = own[CROSS] * others + own[EVENT_SQUARE] * dying
                        self.scatter(risk, at_events, own[SQUARE] * others + own[CROSS] * dying, k, &exposed[j, 0])
                    if j < p:
                        continue
                    dot(w, column, centre, d, &observed)
                    gradient[j - p] += own[HAZARD] * others + own[EVENT_HAZARD] * dying - observed
                    if not full:
                        continue
                    multiply(risk, column, centre, n, product)
                    self.scatter(product, own[EVENT_HAZARD], own[HAZARD], k, &by_row[1 + j - p, 0])
                    for i in range(q):
                        dot(product, &varying[i, start], varying[i, start], d, &at_events)
                        dot(product + d, &varying[i, start] + d, varying[i, start], n - d, &at_others)
                        squares[j - p, i] += own[EVENT_HAZARD] * at_events + own[HAZARD] * at_others
        return value

    def count_pairs(
        self,
        const double[::1] scores,
        const double[:, ::1] varying,
        const double[::1] slopes,
        double[::1] lead,
        double[::1] pairs,
    ):
        """The weights of the concordant, discordant and tied pairs of an event and another member of its set.

        By member, `pairs` gets the weight of its own pairs, and `lead` that of the concordant less the discordant.
        """
        cdef double[:, ::1] room = np.empty((5, self.largest + 1))
        cdef unsigned char[::1] event_room = np.empty(self.largest * sizeof(Event), dtype=np.uint8)
        cdef Event* events = <Event*>&event_room[0]
        cdef double* score = &room[0, 0]
        cdef double* before = &room[1, 0]  # the weight of the events before each, in order of score
        cdef double* by_low = &room[2, 0]  # the weight of the others, by the number of events with a lower score
        cdef double* by_high = &room[3, 0]  # and by the number with no higher a score
        cdef const double* w
        cdef Py_ssize_t i, k, n, d, start, low, high, size, place
        cdef double concordant = 0, discordant = 0, tied = 0, others, below, not_above
        with nogil:
            for k in range(self.deaths.shape[0]):
                start = self.starts[k]
                n = self.starts[k + 1] - start
                d = self.deaths[k]
                w = self.gather(&self.weights[0], k, &room[4, 0])
                self.score(&scores[0], varying, slopes, k, score)
                for i in range(d):
                    events[i].score = score[i]
                    events[i].place = i
                qsort(events, d, sizeof(Event), by_score)
                before[0] = by_low[d] = by_high[d] = 0
                for i in range(d):
                    before[i + 1] = before[i] + w[events[i].place]
                    by_low[i] = by_high[i] = 0

                others = 0
                for i in range(d, n):
                    low = high = 0
                    size = d
                    while size > 1:
                        low += size // 2 * (events[low + size // 2 - 1].score < score[i])
                        high += size // 2 * (events[high + size // 2 - 1].score <= score[i])
                        size -= size // 2
                    low += events[low].score < score[i]
                    high += events[high].score <= score[i]
                    by_low[low] += w[i]
                    by_high[high] += w[i]
                    others += w[i]
                    lead[start + i] = w[i] * (before[d] - before[high] - before[low])
                    pairs[start + i] = w[i] * before[d]

                below = not_above = 0
                for i in range(d):
                    below += by_high[i]
                    not_above += by_low[i]
                    place = events[i].place
                    concordant += w[place] * below
                    discordant += w[place] * (others - not_above)
                    tied += w[place] * (not_above - below)
                    lead[start + place] = w[place] * (below - (others - not_above))
                    pairs[start + place] = w[place] * others
        return concordant, discordant, tied
