"""The likelihood of proportional hazards or odds, row by row, given the baseline.

A row enters at node e and is last known to be free of the event at node a. It has had the event by node b, or else
b is a. Its likelihood is (S(a) - S(b)) / S(e), or S(a) / S(e). With h the cumulative hazard at a node for a row whose
risk is 1, S is exp(-risk * h) under proportional hazards, and 1 / (1 + risk * (exp(h) - 1)) under proportional odds.
See "The likelihood" in docs/methods/transformation.md.
"""

import numpy as np

from libc.math cimport expm1, log

from survstat._util.compensated cimport Sum, add, value_of

cdef double CERTAIN = 700  # a cumulative hazard whose exponential is about to overflow

cdef enum:
    ENTRY = 0
    LOWER = 1
    UPPER = 2


cdef struct Row:
    double value  # minus the log-likelihood
    double gradient, curvature  # its derivatives in the log risk
    double span_score, span_curvature  # minus its first derivative in the span h[b] - h[a], and its second
    # The rest of its derivatives, at e, a and b: in h, twice in h, and in h and the log risk.
    double[3] node_gradient, node_curvature, cross


cdef inline void hazards(Row* row, double risk, double exposed, double span, bint event) noexcept nogil:
    """The loss is risk * exposed, and for an event also -log(1 - exp(-risk * span))."""
    cdef double u = risk * span
    cdef double span_cross = 0
    cdef double q
    row.value = row.gradient = row.curvature = risk * exposed
    row.span_score = row.span_curvature = 0
    if event and u < CERTAIN:
        q = 1 / expm1(u)
        row.value += log(1 + q)
        row.span_score = risk * q
        row.span_curvature = row.span_score * (risk + row.span_score)
        row.gradient -= u * q
        row.curvature += u * q * (u * (1 + q) - 1)
        span_cross = row.span_score * (u * (1 + q) - 1)
    row.node_gradient[ENTRY] = -risk
    row.node_gradient[LOWER] = risk
    row.node_gradient[UPPER] = 0
    row.node_curvature[ENTRY] = row.node_curvature[LOWER] = row.node_curvature[UPPER] = 0
    row.cross[ENTRY] = -risk
    row.cross[LOWER] = risk - span_cross
    row.cross[UPPER] = span_cross


cdef inline double odds_at(Row* row, int k, double sign, double risk, double baseline) noexcept nogil:
    """Add the derivatives of sign * log(1 + risk * baseline), and return S."""
    cdef double s = 1 / (1 + risk * baseline)
    cdef double failed = risk * baseline * s
    cdef double rate = failed + risk * s
    row.gradient += sign * failed
    row.curvature += sign * failed * s
    row.node_gradient[k] = sign * rate
    row.node_curvature[k] = sign * rate * (1 - risk) * s
    row.cross[k] = sign * rate * s
    return s


cdef inline void odds(Row* row, double risk, double e, double a, double b, double span, bint event) noexcept nogil:
    """`e`, `a` and `b` are the baseline odds at the row's nodes."""
    cdef double chance, s
    row.gradient = row.curvature = row.span_score = row.span_curvature = 0
    chance = odds_at(row, LOWER, 1, risk, a) / odds_at(row, ENTRY, -1, risk, e)
    s = odds_at(row, UPPER, event, risk, b)
    if event:
        row.span_score = 1 / expm1(span)
        row.span_curvature = row.span_score * (1 + row.span_score)
        chance *= row.node_gradient[UPPER] / (1 + row.span_score)
        row.gradient -= 1
        row.node_gradient[UPPER] = (risk - 1) * s
    row.value = -log(chance)


cdef class RowTerms:
    """Rows with their nodes e, a and b, as the three rows of `nodes`. `jumps[j]` is h[j] - h[j - 1]."""

    cdef const Py_ssize_t[:, ::1] nodes
    cdef const double[::1] weights, risk, jumps, h, baseline
    cdef bint is_odds

    def __init__(self, const Py_ssize_t[:, ::1] nodes, const double[::1] weights, bint is_odds, risk, jumps, h):
        self.nodes = nodes
        self.weights = weights
        self.is_odds = is_odds
        self.risk = risk
        self.jumps = jumps
        self.h = h
        self.baseline = np.expm1(h) if is_odds else h
        if not nodes.shape[1] == weights.shape[0] == self.risk.shape[0]:
            raise ValueError("there must be one score and one weight a row")

    cdef inline void fill(self, Row* row, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t e = self.nodes[0, i]
        cdef Py_ssize_t a = self.nodes[1, i]
        cdef Py_ssize_t b = self.nodes[2, i]
        cdef double span = self.jumps[b] if b == a + 1 else self.h[b] - self.h[a]
        if self.is_odds:
            odds(row, self.risk[i], self.baseline[e], self.baseline[a], self.baseline[b], span, b > a)
        else:
            hazards(row, self.risk[i], self.h[a] - self.h[e], span, b > a)

    def sums(self, Py_ssize_t n_wide):
        """The weighted loss and its derivatives, as the fields of `transformation.Derivatives`.

        The span's derivatives are summed by node for rows that span one jump, and listed for the `n_wide` others.
        """
        cdef Py_ssize_t n = self.weights.shape[0]
        cdef Py_ssize_t wide = 0
        cdef Py_ssize_t i, k, b
        by_row = np.empty(n)
        by_node = np.zeros((4, self.h.shape[0]))
        by_wide_row = np.empty((2, n_wide))
        cdef double[::1] gradient = by_row
        cdef double[:, ::1] node = by_node
        cdef double[:, ::1] listed = by_wide_row
        cdef Sum total = Sum(0, 0)
        cdef double w
        cdef Row row
        with nogil:
            for i in range(n):
                self.fill(&row, i)
                w = self.weights[i]
                b = self.nodes[2, i]
                add(&total, w * row.value)
                gradient[i] = w * row.gradient
                for k in range(3):
                    node[0, self.nodes[k, i]] += w * row.node_gradient[k]
                    node[1, self.nodes[k, i]] += w * row.node_curvature[k]
                if b == self.nodes[1, i] + 1:
                    node[2, b] += w * row.span_score
                    node[3, b] += w * row.span_curvature
                elif b > self.nodes[1, i] and wide < n_wide:
                    listed[0, wide] = w * row.span_score
                    listed[1, wide] = w * row.span_curvature
                    wide += 1
        return value_of(total), by_row, *by_node, *by_wide_row

    def derivatives(self, bint second):
        """Rows x 4, unweighted: the derivatives in h at e, a and b, and in the log risk.

        They are those of the loss, or if `second`, those of its derivative in the log risk.
        """
        cdef Py_ssize_t i, k
        result = np.empty((self.weights.shape[0], 4))
        cdef double[:, ::1] out = result
        cdef Row row
        with nogil:
            for i in range(out.shape[0]):
                self.fill(&row, i)
                if second:
                    for k in range(3):
                        out[i, k] = row.cross[k]
                    out[i, 3] = row.curvature
                else:
                    out[i, 0] = row.node_gradient[ENTRY]
                    out[i, 1] = row.node_gradient[LOWER] + row.span_score
                    out[i, 2] = row.node_gradient[UPPER] - row.span_score
                    out[i, 3] = row.gradient
        return result
