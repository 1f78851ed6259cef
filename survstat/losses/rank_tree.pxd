"""Running sums of weights by rank: a Fenwick tree with eight children to a node, for sums over pairs of rows."""

from survstat._util.simd cimport prefetch

cdef extern from *:
    """
    static const double SURVSTAT_RAMP[16] = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};
    """
    const double* RAMP "SURVSTAT_RAMP"


cdef enum:
    BITS = 3  # of a rank, for each level
    FAN = 8  # 2 ** BITS doubles fill a cache line


cdef struct Tree:
    # Weights by rank, in nodes of FAN children. A node holds, for each child, the sum of the children before it. So
    # a query is a load for each level and an update is a vector addition, with no branch to mispredict.
    double* sums
    Py_ssize_t[16] offsets
    int levels
    double total


cdef inline void add(Tree* tree, Py_ssize_t rank, double weight) noexcept nogil:
    cdef double[FAN] changed
    cdef double* node
    cdef const double* ramp
    cdef int level, j
    tree.total += weight
    for level in range(tree.levels):
        node = tree.sums + tree.offsets[level] + (rank & -FAN)
        ramp = RAMP + FAN - 1 - (rank & (FAN - 1))
        for j in range(FAN):
            changed[j] = node[j] + weight * ramp[j]
        for j in range(FAN):
            node[j] = changed[j]
        rank >>= BITS


cdef inline void prefetch_rank(const Tree* tree, Py_ssize_t rank) noexcept nogil:
    """Fetch a rank's nodes early, in the two lowest levels, which are too large for the cache."""
    prefetch(tree.sums + rank)
    prefetch(tree.sums + tree.offsets[tree.levels > 1] + (rank >> BITS))


cdef inline double below(const Tree* tree, Py_ssize_t rank) noexcept nogil:
    """The total weight of the ranks below `rank`."""
    cdef double total = 0
    cdef int level
    for level in range(tree.levels):
        total += tree.sums[tree.offsets[level] + rank]
        rank >>= BITS
    return total


cdef inline object plant(Tree* tree, Py_ssize_t n_ranks):
    """Make an empty tree, to be read at ranks up to `n_ranks`. It lasts as long as the array that is returned."""
    import numpy as np

    cdef Py_ssize_t width = n_ranks + 1
    cdef Py_ssize_t size = 0
    tree.levels = 0
    tree.total = 0
    while width > 1:
        width = (width + FAN - 1) // FAN
        tree.offsets[tree.levels] = size
        tree.levels = tree.levels + 1
        size = size + width * FAN
    memory = np.zeros(size + FAN)
    cdef size_t address = memory.ctypes.data
    tree.sums = <double*>(address + -address % 64)  # a node to a cache line
    return memory
