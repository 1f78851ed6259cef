"""The MTLR likelihood: a softmax over time bins, of which each row is known to lie in a range.

Ranges are positions on an axis where bin k spans k to k + 1. A range covers a share
a_k = clip(min(stop, k + 1) - max(start, k), 0, 1) of bin k, and the row's likelihood is
sum_k a_k exp(score_k), divided by the same sum over the range from its entry to the end.

With competing risks each cause has a score, or cell, for every closed bin, and the cells run cause by cause, with the
open bin last. An event covers the cells of its own cause alone. See docs/methods/mtlr.md, "The likelihood".
"""

from libc.math cimport INFINITY, exp, fabs, log

from survstat.losses.base cimport BLOCK, RowLoss
from survstat._util.simd cimport exp_nonpositive, larger, smaller, vectorised

# Below this a sum of exp(score - top) may consist of clamped terms, and is taken again around its own top.
cdef double UNDERFLOW = 1e-200


cdef inline double share(double start, double stop, double k) noexcept nogil:
    return larger(smaller(stop, k + 1) - larger(start, k), 0)


cdef inline Py_ssize_t cause_of(Py_ssize_t cell, Py_ssize_t cells, Py_ssize_t closed) noexcept nogil:
    """From 0. The open bin follows the last cause's cells."""
    return min(cell, cells - 2) // closed


cdef vectorised top_scores(
    const double* scores, Py_ssize_t stride, Py_ssize_t bins, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(count):
        out[i] = scores[i]
    for k in range(1, bins):
        for i in range(count):
            out[i] = larger(out[i], scores[k * stride + i])
    return 0


cdef double log_mass(
    const double* scores, double* gradient, Py_ssize_t stride, Py_ssize_t cells, Py_ssize_t closed, double start,
    double stop, double cause, double factor,
) noexcept nogil:
    """log sum_k a_k exp(score_k) for one row, for any scores. Adds `factor` times its gradient to `gradient`."""
    cdef Py_ssize_t step, k, own
    cdef double a, top = -INFINITY, total = 0
    for step in range(3):
        for k in range(cells):
            own = cause_of(k, cells, closed)
            a = share(start, stop, k - own * closed) if cause == 0 or cause == own + 1 else 0
            if a == 0:
                continue
            if step == 0:
                top = larger(top, scores[k * stride])
            elif step == 1:
                total += a * exp(scores[k * stride] - top)
            else:
                gradient[k * stride] += factor * a * exp(scores[k * stride] - top) / total
    return top + log(total)


cdef inline void stops_for(
    double cause, const double* causes, const double* stops, Py_ssize_t count, double* out
) noexcept nogil:
    """Empty the ranges of the events of other causes."""
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = stops[i] if causes[i] == 0 or causes[i] == cause else 0


cdef vectorised softmax_loss(
    const double* scores, double* gradient, Py_ssize_t stride, Py_ssize_t cells, Py_ssize_t closed, Py_ssize_t count,
    const double* starts, const double* stops, const double* entries, const double* causes, const double* weights,
    double* value,
) noexcept nogil:
    # Local copies cannot alias the output, which lets the compiler vectorise.
    cdef double[BLOCK] top, start, stop, entry, seen, possible, per_seen, per_possible
    cdef Py_ssize_t i, k, own, bins = closed + 1
    cdef double edge, total = 0, first_start = bins, last_stop = 0, last_entry = 0
    cdef double* row

    top_scores(scores, stride, cells, count, per_seen)
    for i in range(count):
        top[i], start[i], stop[i] = per_seen[i], starts[i], stops[i]
        entry[i] = entries[i] if entries != NULL else 0
        seen[i] = possible[i] = 0
    # Bins that no row of the block is seen in, or enters after, need no shares. Sorted rows leave many such bins.
    for i in range(count):
        first_start = smaller(first_start, start[i])
        last_stop = larger(last_stop, stop[i])
        last_entry = larger(last_entry, entry[i])

    for k in range(cells):
        own = cause_of(k, cells, closed)
        edge = k - own * closed
        row = gradient + k * stride
        if causes != NULL and edge == 0:
            stops_for(own + 1, causes, stops, count, stop)
        for i in range(count):
            row[i] = exp_nonpositive(scores[k * stride + i] - top[i])
        if first_start - 1 < edge < last_stop:
            for i in range(count):
                seen[i] += row[i] * share(start[i], stop[i], edge)
        if edge < last_entry:
            for i in range(count):
                possible[i] += row[i] * share(entry[i], bins, edge)
        else:
            for i in range(count):
                possible[i] += row[i]

    for i in range(count):
        if seen[i] < UNDERFLOW or possible[i] < UNDERFLOW:
            per_seen[i] = per_possible[i] = seen[i] = 0
        else:
            per_seen[i], per_possible[i] = weights[i] / seen[i], weights[i] / possible[i]
            total += weights[i] * log(possible[i] / seen[i])

    for k in range(cells):
        own = cause_of(k, cells, closed)
        edge = k - own * closed
        row = gradient + k * stride
        if causes != NULL and edge == 0:
            stops_for(own + 1, causes, stops, count, stop)
        if edge < last_entry:
            for i in range(count):
                row[i] *= per_possible[i] * share(entry[i], bins, edge) - per_seen[i] * share(start[i], stop[i], edge)
        elif first_start - 1 < edge < last_stop:
            for i in range(count):
                row[i] *= per_possible[i] - per_seen[i] * share(start[i], stop[i], edge)
        else:
            for i in range(count):
                row[i] *= per_possible[i]

    for i in range(count):
        if seen[i] == 0:
            total += weights[i] * log_mass(
                scores + i, gradient + i, stride, cells, closed, entry[i], bins, 0, weights[i]
            )
            total -= weights[i] * log_mass(
                scores + i, gradient + i, stride, cells, closed, start[i], stops[i], causes[i] if causes else 0,
                -weights[i],
            )
    value[0] = total
    return 0


cdef class MTLRLoss(RowLoss):
    """The loss of rows that lie from `start` to `stop`, given that they lie after `entry` (or None).

    With several causes, `cause` is each row's from 1, or 0 if it may be any, as it must be in the open bin.
    """

    cdef const double[::1] start, stop, entry, cause
    cdef bint delayed
    cdef Py_ssize_t closed
    cdef readonly Py_ssize_t n_causes

    def __init__(self, Py_ssize_t n_bins, start, stop, entry=None, weights=None, cause=None, Py_ssize_t n_causes=1):
        if n_bins < 2 or n_causes < 1:
            raise ValueError("there must be a closed bin and a cause")
        super().__init__(len(start), (n_bins - 1) * n_causes + 1, weights)
        self.delayed = entry is not None
        self.closed = n_bins - 1
        self.n_causes = n_causes
        if len(stop) != len(start) or not ((start >= 0) & (start < stop) & (stop <= n_bins)).all():
            raise ValueError("every range must be a non-empty part of the bins")
        if self.delayed and (len(entry) != len(start) or not ((entry >= 0) & (entry < n_bins)).all()):
            raise ValueError("every entry must lie within the bins")
        if n_causes > 1:
            if len(cause) != len(start) or not ((cause == 0) | ((cause <= n_causes) & (stop < n_bins))).all():
                raise ValueError("every cause must be known, and lie in a closed bin")
            self.cause = cause.astype(float)
        self.start = start
        self.stop = stop
        self.entry = entry

    cdef double block(
        self, Py_ssize_t first, Py_ssize_t count, const double* scores, double* gradient, Py_ssize_t stride
    ) noexcept nogil:
        cdef double value = 0
        softmax_loss(
            scores, gradient, stride, self.n_scores, self.closed, count, &self.start[first], &self.stop[first],
            &self.entry[first] if self.delayed else NULL, &self.cause[first] if self.n_causes > 1 else NULL,
            &self._weights[first], &value,
        )
        return value


cdef vectorised tail_sums(double* scores, Py_ssize_t stride, Py_ssize_t bins, Py_ssize_t count) noexcept nogil:
    cdef double[BLOCK] top, total
    cdef Py_ssize_t i, k
    top_scores(scores, stride, bins, count, total)
    for i in range(count):
        top[i] = total[i]
        total[i] = 0
    # Summed from the last bin, so that small survival probabilities keep their digits.
    for k in range(bins - 1, -1, -1):
        for i in range(count):
            total[i] += exp_nonpositive(scores[k * stride + i] - top[i])
            scores[k * stride + i] = total[i]
    for k in range(bins):
        for i in range(count):
            scores[k * stride + i] /= total[i]
    return 0


def scores_to_survival(double[:, ::1] scores):
    """Overwrite scores (bins x rows) with the probability of lying in each bin or a later one."""
    cdef Py_ssize_t first = 0, n = scores.shape[1]
    with nogil:
        while first < n:
            tail_sums(&scores[0, first], n, scores.shape[0], min(<Py_ssize_t>BLOCK, n - first))
            first += BLOCK


cdef vectorised hazard_sums(
    double* cells, Py_ssize_t stride, Py_ssize_t causes, Py_ssize_t bins, Py_ssize_t count
) noexcept nogil:
    cdef double[BLOCK] alive, total
    cdef double* cell
    cdef double small
    cdef Py_ssize_t i, k, c
    for i in range(count):
        alive[i] = 1
    for k in range(bins):
        for i in range(count):
            total[i] = 1
        for c in range(causes):
            cell = cells + (c * bins + k) * stride
            for i in range(count):
                small = exp_nonpositive(-fabs(cell[i]))
                cell[i] = 1 / small if cell[i] > 0 else small
                total[i] += cell[i]
        for i in range(count):
            alive[i] /= total[i]
        for c in range(causes):
            cell = cells + (c * bins + k) * stride
            for i in range(count):
                cell[i] *= alive[i]
    for i in range(count):
        cells[causes * bins * stride + i] = alive[i]
    for k in range(causes * bins - 1, -1, -1):
        for i in range(count):
            alive[i] += cells[k * stride + i]
            cells[k * stride + i] = alive[i]
    for k in range(causes * bins + 1):
        for i in range(count):
            cells[k * stride + i] /= alive[i]
    return 0


def logits_to_survival(double[:, ::1] logits, Py_ssize_t causes):
    """As `scores_to_survival`, from the log odds of each cell given survival to its bin. The open bin's are ignored."""
    cdef Py_ssize_t first = 0, n = logits.shape[1], bins = (logits.shape[0] - 1) // max(causes, 1)
    if causes < 1 or logits.shape[0] != causes * bins + 1:
        raise ValueError("each cause must have a cell for every closed bin")
    with nogil:
        while first < n:
            hazard_sums(&logits[0, first], n, causes, bins, min(<Py_ssize_t>BLOCK, n - first))
            first += BLOCK
