from libc.stdint cimport uint16_t, uint64_t


cdef struct Ranked:
    double key
    int level


cdef struct Search:
    # The node. Each row has a vector of `width` numbers: 1, its weight, then a score and a variance for each term.
    const int* rows
    int count, terms, width, causes, each  # `each` is the terms of one cause
    double* vectors
    double* total
    double* emphasis  # of each term in a log-rank statistic
    # The rule
    bint kl
    int min_leaf, n_cuts
    uint64_t random
    # Scratch. `cells` is all zero between calls.
    uint16_t* values
    double* cells
    double* sums
    Ranked* ranked
    unsigned char* sides
    # The best split so far: bins `low` to `high` go left, or for a factor, the first `high` of `listed` do.
    double gain
    int feature, low, high
    uint16_t* listed


cdef inline uint64_t draw(uint64_t* state, uint64_t below) noexcept nogil:
    """A whole number under `below`, which is at most 2^32, by SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return ((z ^ (z >> 31)) >> 32) * below >> 32


cdef inline bint is_listed(const uint16_t* levels, int count, int level) noexcept nogil:
    """Whether `level` is among `count` rising `levels`, of which there is at least one."""
    cdef int half
    while count > 1:
        half = count >> 1
        levels += half * (levels[half] <= level)
        count -= half
    return levels[0] == level


cdef bint try_number(Search* s, int feature, const uint16_t* column) noexcept nogil
cdef bint try_factor(Search* s, int feature, const uint16_t* column) noexcept nogil
