"""Comparisons of risks over pairs of rows, in O(n log n)."""

import numpy as np

from libc.stdint cimport int64_t


cdef inline double prefix(const double* tree, int64_t end) noexcept nogil:
    cdef double total = 0
    while end > 0:
        total += tree[end]
        end &= end - 1
    return total


def weights_by_rank(
    const double[::1] keys, const int64_t[::1] ranks, const double[::1] weights,
    const double[::1] cuts, const int64_t[::1] cut_ranks, int64_t n_ranks,
):
    """For each cut, the weight of the items with a key at or above it: below the cut's rank, at it, and in all.

    `keys` and `cuts` ascend, and ranks lie in 0 .. n_ranks - 1. The result is 3 x cuts.
    """
    result = np.empty((3, len(cuts)))
    cdef double[:, ::1] out = result
    cdef double[::1] tree = np.zeros(n_ranks + 1), level = np.zeros(n_ranks)  # a Fenwick tree, and its leaves
    cdef Py_ssize_t cut, item = len(keys) - 1
    cdef int64_t node
    cdef double total = 0
    with nogil:
        for cut in range(cuts.shape[0] - 1, -1, -1):
            while item >= 0 and keys[item] >= cuts[cut]:
                total += weights[item]
                level[ranks[item]] += weights[item]
                node = ranks[item] + 1
                while node <= n_ranks:
                    tree[node] += weights[item]
                    node += node & -node
                item -= 1
            out[0, cut], out[1, cut], out[2, cut] = prefix(&tree[0], cut_ranks[cut]), level[cut_ranks[cut]], total
    return result
