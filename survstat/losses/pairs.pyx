"""Comparisons of risks over pairs of rows, in O(n log n): docs/methods/metrics.md, "Concordance".

The rows are laid out as marks on a timeline, by stratum and then by time. `from_the_end` keeps the rows known to be
still free of the event, and compares each event with them. `from_the_start` keeps the events, and compares each row
with those. Sums are doubles, which count exactly up to 2^53 pairs.
"""

import numpy as np

from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from survstat.losses.rank_tree cimport BITS, FAN, Tree, add, below, prefetch_rank, plant
from survstat._util.simd cimport vectorised


cpdef enum Mark:
    CENSORED = 0  # the row's event comes after this time
    EXACT = 1  # it comes at this time
    BOUND = 2  # it has come by this time
    ENTRY = 3  # the row was not observed until after this time


cpdef enum Boundary:
    TIED = 0  # with the mark before
    NEW_TIME = 1
    NEW_STRATUM = 2


cdef enum:
    AHEAD = 12  # marks: how far ahead the tree is prefetched, to hide the wait for memory


cdef void clear(Tree* tree, const int32_t* ranks, Py_ssize_t count) noexcept nogil:
    """Empty the tree, in which only these ranks have weight."""
    cdef Py_ssize_t i
    cdef int level
    tree.total = 0
    for i in range(count):
        for level in range(tree.levels):
            memset(tree.sums + tree.offsets[level] + ((ranks[i] >> (BITS * level)) & -FAN), 0, FAN * sizeof(double))


cdef inline void compare(const Tree* tree, Py_ssize_t rank, double sign, double* out) noexcept nogil:
    """The weight below `rank`, above it, and in all."""
    out[0] = sign * below(tree, rank)
    out[1] = sign * (tree.total - below(tree, rank + 1))
    out[2] = sign * tree.total


cdef vectorised from_the_end(
    Tree* tree, const uint8_t* kinds, const uint8_t* boundaries, const int32_t* ranks, const double* weights,
    Py_ssize_t n, double* out,
) noexcept nogil:
    cdef Py_ssize_t i, first
    cdef Py_ssize_t last = n
    cdef Py_ssize_t stratum_end = n
    while last > 0:
        first = last - 1
        prefetch_rank(tree, ranks[max(first - AHEAD, 0)])
        while boundaries[first] == TIED:
            first -= 1
        if last - first > 1:  # censored rows outlast the events that they are tied with, but other events do not
            for i in range(first, last):
                if kinds[i] == CENSORED or kinds[i] == ENTRY:
                    add(tree, ranks[i], weights[i] if kinds[i] == CENSORED else -weights[i])
            for i in range(first, last):
                compare(tree, ranks[i], (kinds[i] == EXACT) | (kinds[i] == BOUND), out + 3 * i)
            for i in range(first, last):
                if kinds[i] == EXACT:
                    add(tree, ranks[i], weights[i])
        else:
            compare(tree, ranks[first], (kinds[first] == EXACT) | (kinds[first] == BOUND), out + 3 * first)
            add(tree, ranks[first], weights[first] * ((kinds[first] <= EXACT) - (kinds[first] == ENTRY)))
        if boundaries[first] == NEW_STRATUM and first:
            clear(tree, ranks + first, stratum_end - first)
            stratum_end = first
        last = first
    return 0


cdef vectorised from_the_start(
    Tree* tree, const uint8_t* kinds, const uint8_t* boundaries, const int32_t* ranks, const double* weights,
    Py_ssize_t n, double* out,
) noexcept nogil:
    cdef Py_ssize_t i, last
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t stratum_start = 0
    while first < n:
        if boundaries[first] == NEW_STRATUM:
            clear(tree, ranks + stratum_start, first - stratum_start)
            stratum_start = first
        last = first + 1
        prefetch_rank(tree, ranks[min(first + AHEAD, n - 1)])
        while last < n and boundaries[last] == TIED:
            last += 1
        if last - first > 1:
            for i in range(first, last):
                if kinds[i] == EXACT or kinds[i] == BOUND:
                    compare(tree, ranks[i], kinds[i] == EXACT, out + 3 * i)
            for i in range(first, last):
                if kinds[i] == EXACT or kinds[i] == BOUND:
                    add(tree, ranks[i], weights[i])
            for i in range(first, last):
                if kinds[i] == CENSORED or kinds[i] == ENTRY:
                    compare(tree, ranks[i], 1 if kinds[i] == CENSORED else -1, out + 3 * i)
        else:
            compare(tree, ranks[first], (kinds[first] <= EXACT) - (kinds[first] == ENTRY), out + 3 * first)
            add(tree, ranks[first], weights[first] * ((kinds[first] == EXACT) | (kinds[first] == BOUND)))
        first = last
    return 0


def partners(
    const uint8_t[::1] kinds, const uint8_t[::1] boundaries, const int32_t[::1] ranks, const double[::1] weights,
    Py_ssize_t n_ranks, bint later,
):
    """For each mark, the weight of its `later` (or else earlier) partners: of lower rank, of higher rank, and all.

    The result is marks x 3. A row's partners are the sum over its marks. Ranks lie in 0 .. n_ranks - 1.
    """
    cdef Py_ssize_t n = len(kinds)
    if not 0 < n == len(boundaries) == len(ranks) == len(weights) or boundaries[0] != NEW_STRATUM:
        raise ValueError("the marks do not make a timeline")
    cdef Tree tree
    _memory = plant(&tree, n_ranks)
    result = np.empty((n, 3))
    cdef double[:, ::1] out = result
    with nogil:
        if later:
            from_the_end(&tree, &kinds[0], &boundaries[0], &ranks[0], &weights[0], n, &out[0, 0])
        else:
            from_the_start(&tree, &kinds[0], &boundaries[0], &ranks[0], &weights[0], n, &out[0, 0])
    return result
