"""Each event's place in its risk set, for the details of a concordance: docs/methods/metrics.md, "Concordance"."""

import numpy as np

from libc.stdint cimport int32_t, uint8_t

from survstat.losses.pairs import Boundary, Mark

from survstat.losses.rank_tree cimport Tree, add, below, plant


def risk_set_ranks(
    const uint8_t[::1] kinds, const uint8_t[::1] boundaries, const int32_t[::1] ranks, const double[::1] weights,
    Py_ssize_t n_ranks,
):
    """Five rows of figures, each with a value for each mark of a timeline, which is 0 unless it is an exact event.

    They are the weight at risk; that of lower rank less that of higher; the weighted sum of squares of that difference
    over the risk set; and the weight of the other events at the same time, of another rank and of the same.
    """
    cdef uint8_t exact = Mark.EXACT
    cdef uint8_t entry = Mark.ENTRY
    cdef uint8_t bound = Mark.BOUND
    cdef uint8_t tied = Boundary.TIED
    cdef uint8_t new_stratum = Boundary.NEW_STRATUM
    cdef Py_ssize_t i, first, rank
    cdef Py_ssize_t last = len(kinds)
    cdef Py_ssize_t stratum_end = last
    cdef double change, events
    cdef double cubes = 0
    if not 0 < last == len(boundaries) == len(ranks) == len(weights) or boundaries[0] != new_stratum:
        raise ValueError("the marks do not make a timeline")
    cdef Tree tree
    _memory = plant(&tree, n_ranks)
    cdef double[::1] held = np.zeros(n_ranks)
    cdef double[::1] ending = np.zeros(n_ranks)
    result = np.zeros((5, last))
    cdef double[:, ::1] out = result
    with nogil:
        while last > 0:
            first = last - 1
            while boundaries[first] == tied:
                first -= 1
            events = 0
            for i in range(first, last):
                if kinds[i] == bound:
                    continue
                rank = ranks[i]
                change = -weights[i] if kinds[i] == entry else weights[i]
                cubes += change * (3 * held[rank] * (held[rank] + change) + change * change)
                held[rank] += change
                add(&tree, rank, change)
                if kinds[i] == exact:
                    ending[rank] += change
                    events += change
            for i in range(first, last):
                if kinds[i] == exact:
                    rank = ranks[i]
                    out[0, i] = tree.total
                    out[1, i] = 2 * below(&tree, rank) + held[rank] - tree.total
                    out[2, i] = (tree.total * tree.total * tree.total - cubes) / 3
                    out[3, i] = events - ending[rank]
                    out[4, i] = ending[rank] - weights[i]
            for i in range(first, last):
                ending[ranks[i]] = 0
            if boundaries[first] == new_stratum and first:
                for i in range(first, stratum_end):
                    add(&tree, ranks[i], -held[ranks[i]])
                    held[ranks[i]] = 0
                cubes = 0
                stratum_end = first
            last = first
    return result
