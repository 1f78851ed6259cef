"""The likelihood of proportional hazards or odds, row by row, given the baseline.

A row enters at node e and is last known to be free of the event at node a. It has had the event by node b, or else
b is a. Its likelihood is (S(a) - S(b)) / S(e), or S(a) / S(e). With h the cumulative hazard at a node for a row whose
risk is 1, S is exp(-risk * h) under proportional hazards, and 1 / (1 + risk * (exp(h) - 1)) under proportional odds.
"""

import numpy as np

from libc.math cimport expm1, log

from survstat._util.compensated cimport Sum, add, value_of


cdef struct Row:
    double value  # minus the log-likelihood
    double slope, bend  # its derivatives in the log risk
    double force, stiffness  # minus its first derivative in h[b] - h[a], and its second
    # The rest of its derivatives, at e, a and b: in h, twice in h, and in h and the log risk.
    double[3] push, ground, cross


cdef inline void hazards(Row* row, double risk, double exposed, double span, bint event) noexcept nogil:
    cdef double u, q, shared = 0
    row.value = row.slope = row.bend = risk * exposed
    row.force = row.stiffness = 0
    u = risk * span
    if event and u < 700:  # beyond this the event is certain
        q = 1 / expm1(u)
        row.value += log(1 + q)
        row.force = risk * q
        row.stiffness = row.force * (risk + row.force)
        row.slope -= u * q
        row.bend += u * q * (u * (1 + q) - 1)
        shared = row.force * (u * (1 + q) - 1)
    row.push[0] = -risk
    row.push[1] = risk
    row.push[2] = 0
    row.ground[0] = row.ground[1] = row.ground[2] = 0
    row.cross[0] = -risk
    row.cross[1] = risk - shared
    row.cross[2] = shared


cdef inline double odds_at(Row* row, int k, double sign, double risk, double baseline) noexcept nogil:
    """Add the derivatives of sign * log(1 + risk * baseline), and return S."""
    cdef double s = 1 / (1 + risk * baseline), failed = risk * baseline * s, rate = failed + risk * s
    row.slope += sign * failed
    row.bend += sign * failed * s
    row.push[k], row.ground[k], row.cross[k] = sign * rate, sign * rate * (1 - risk) * s, sign * rate * s
    return s


cdef inline void odds(Row* row, double risk, double e, double a, double b, double span, bint event) noexcept nogil:
    cdef double chance, s
    row.slope = row.bend = row.force = row.stiffness = 0
    chance = odds_at(row, 1, 1, risk, a) / odds_at(row, 0, -1, risk, e)
    s = odds_at(row, 2, event, risk, b)
    if event:
        row.force = 1 / expm1(span)
        row.stiffness = row.force * (1 + row.force)
        chance *= row.push[2] / (1 + row.force)
        row.slope -= 1
        row.push[2] = (risk - 1) * s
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
        cdef Py_ssize_t e = self.nodes[0, i], a = self.nodes[1, i], b = self.nodes[2, i]
        cdef double span = self.jumps[b] if b == a + 1 else self.h[b] - self.h[a]
        if self.is_odds:
            odds(row, self.risk[i], self.baseline[e], self.baseline[a], self.baseline[b], span, b > a)
        else:
            hazards(row, self.risk[i], self.h[a] - self.h[e], span, b > a)

    def sums(self, Py_ssize_t n_wide):
        """The weighted loss; each row's slope; each node's push and ground; and forces and stiffnesses.

        Those of rows that span one jump are summed by node. Those of the `n_wide` rows that span more are listed.
        """
        cdef Py_ssize_t i, k, b, wide = 0, n = self.weights.shape[0]
        by_node = np.zeros((4, self.h.shape[0]))
        by_row = np.empty((2, n_wide))
        slopes = np.empty(n)
        cdef double[:, ::1] node = by_node, listed = by_row
        cdef double[::1] slope = slopes
        cdef Sum total = Sum(0, 0)
        cdef double w
        cdef Row row
        with nogil:
            for i in range(n):
                self.fill(&row, i)
                w = self.weights[i]
                b = self.nodes[2, i]
                add(&total, w * row.value)
                slope[i] = w * row.slope
                for k in range(3):
                    node[0, self.nodes[k, i]] += w * row.push[k]
                    node[1, self.nodes[k, i]] += w * row.ground[k]
                if b == self.nodes[1, i] + 1:
                    node[2, b] += w * row.force
                    node[3, b] += w * row.stiffness
                elif b > self.nodes[1, i] and wide < n_wide:
                    listed[0, wide], listed[1, wide] = w * row.force, w * row.stiffness
                    wide += 1
        return value_of(total), slopes, by_node, by_row

    def derivatives(self, bint second):
        """Rows x 4, unweighted: the derivatives in h at e, a and b and in the log risk, of the loss or of its slope."""
        cdef Py_ssize_t i
        result = np.empty((self.weights.shape[0], 4))
        cdef double[:, ::1] out = result
        cdef Row row
        with nogil:
            for i in range(out.shape[0]):
                self.fill(&row, i)
                if second:
                    out[i, 0], out[i, 1], out[i, 2], out[i, 3] = row.cross[0], row.cross[1], row.cross[2], row.bend
                else:
                    out[i, 0] = row.push[0]
                    out[i, 3] = row.slope
                    out[i, 1], out[i, 2] = row.push[1] + row.force, row.push[2] - row.force
        return result
