"""Sending rows down boosted trees.

A tree is a list of splits. All rows begin in leaf 0, and split s moves some rows of one leaf to the new leaf s + 1. So
each split is one pass, without branches, over a block of rows, and no list of splits can lead outside its own leaves.
"""

from survstat._util.simd cimport vectorised

cdef enum:
    BLOCK = 512  # rows, whose leaves and values stay in the first cache


cdef vectorised cut(
    const double* x, Py_ssize_t count, double threshold, bint missing_moves, long long old, long long new,
    long long* leaf,
) noexcept nogil:
    cdef Py_ssize_t i
    if missing_moves:
        for i in range(count):
            leaf[i] = new if (leaf[i] == old) & (not x[i] <= threshold) else leaf[i]
    else:
        for i in range(count):
            leaf[i] = new if (leaf[i] == old) & (x[i] > threshold) else leaf[i]
    return 0


cdef bint holds(const double* levels, Py_ssize_t count, double code) noexcept nogil:
    """Whether `code` is among `count` rising `levels`, of which there is at least one."""
    cdef Py_ssize_t half
    while count > 1:
        half = count >> 1
        levels += half if levels[half] <= code else 0
        count -= half
    return levels[0] == code


def add_trees(
    const double[::1, :] x, Py_ssize_t first, Py_ssize_t stop, const Py_ssize_t[:, ::1] trees,
    const Py_ssize_t[:, ::1] splits, const double[::1] thresholds, const double[::1] levels, const double[::1] leaves,
    double[:, ::1] out,
):
    """Add the values for rows `first` up to `stop` to `out`. The arrays are those of a checked `BoostedTrees`."""
    cdef long long[BLOCK] leaf
    cdef Py_ssize_t count, tree, i, k, s, level
    cdef const double* column
    cdef const double* values
    cdef double* sums
    with nogil:
        while first < stop:
            count = min(<Py_ssize_t>BLOCK, stop - first)
            s = 0
            level = 0
            for tree in range(trees.shape[0]):
                values = &leaves[s + tree]
                sums = &out[trees[tree, 0], first]
                for i in range(count):
                    leaf[i] = 0
                for k in range(1, trees[tree, 1] + 1):
                    column = &x[first, splits[s, 1]]
                    if splits[s, 3]:
                        for i in range(count):
                            if leaf[i] == splits[s, 0] and not holds(&levels[level], splits[s, 3], column[i]):
                                leaf[i] = k
                        level += splits[s, 3]
                    else:
                        cut(column, count, thresholds[s], splits[s, 2], splits[s, 0], k, leaf)
                    s += 1
                for i in range(count):
                    sums[i] += values[leaf[i]]
            first += count
