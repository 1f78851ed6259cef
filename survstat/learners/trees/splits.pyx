"""The best split of a node on one covariate. Bin 0 of a covariate holds its missing values.

See "Split statistics" and "The allowance for searching" in docs/methods/trees.md.
"""

from libc.math cimport INFINITY, log, sqrt
from libc.stdlib cimport qsort
from libc.string cimport memset

from survstat._util.simd cimport vectorised

cdef enum:
    RESTARTS = 3  # of k-means
    ROUNDS = 20  # of k-means, which mostly settles in a few
    ONE = 65536  # in the fixed point that maps bins to cells, which has 16 bits of fraction

cdef double PRIOR = 0.5  # events in each period, at the node's own rate, that smooth a level or a side
cdef double HALVING = 0.6366  # 2 / pi: the share of a normal sample's variance that its best cut in two explains
cdef double CUTTING = 0.8  # on noise, the best of k cuts beats a single one by about this times log(k)
cdef double LONG_TAIL = 0.6  # how much more many levels with few events each gain on noise: found by simulation
cdef double TINY = 1e-9  # events, or a share of a statistic, that are only rounding


cdef inline void add(double* into, const double* vector, int width) noexcept nogil:
    cdef int j, _block
    cdef double four[4]
    for _block in range(width >> 2):  # loading before storing lets the compiler use one vector
        for j in range(4):
            four[j] = into[j] + vector[j]
        for j in range(4):
            into[j] = four[j]
        into += 4
        vector += 4


cdef vectorised tally(Search* s) noexcept nogil:
    """Add each row's vector to the cell that `values` names."""
    cdef Py_ssize_t i, width = s.width
    cdef double* cells = s.cells
    cdef const double* vectors = s.vectors
    cdef const uint16_t* values = s.values
    if width == 8:
        for i in range(s.count):
            add(cells + values[i] * 8, vectors + i * 8, 8)
    else:
        for i in range(s.count):
            add(cells + values[i] * width, vectors + i * width, width)
    return 0


cdef inline double deviance(double observed, double expected) noexcept nogil:
    return 2 * observed * log(observed / expected) if observed > TINY and expected > TINY else 0


cdef inline double statistic(const Search* s, const double* left, double to_beat) noexcept nogil:
    """How far the two sides differ, on the scale of a chi-square. `left` is the sum of one side's vectors.

    A log-rank statistic is held to the likelihood ratio's: where a side expects next to no events, (O - E)^2 / E is
    huge however few its rows, and trees would be chains. That is skipped if it is below `to_beat` anyway.
    """
    cdef int j
    cdef double score, mine, other, ratio, gain = 0
    if left[0] < s.min_leaf or s.count - left[0] < s.min_leaf:
        return -INFINITY
    for j in range(s.terms):
        score = left[2 + 2 * j]
        mine = left[3 + 2 * j]
        other = s.total[3 + 2 * j] - mine
        if mine > TINY and other > TINY:
            if s.kl:  # less 1, which is what a period adds by chance
                gain += deviance(mine + score, mine) + deviance(other - score, other) - 1
            else:
                gain += s.emphasis[j] * score * score * (mine + other) / (mine * other)
    if s.kl or gain < to_beat:
        return gain
    for j in range(s.causes):
        score = left[2 + 2 * j * s.each]
        mine = left[3 + 2 * j * s.each]
        other = s.total[3 + 2 * j * s.each] - mine
        if mine > TINY and other > TINY:
            ratio = deviance(mine + score, mine) + deviance(other - score, other)
            gain -= max(score * score * (mine + other) / (mine * other) - ratio, 0)
    return gain


cdef inline bint improves(const Search* s, double gain) noexcept nogil:
    """Rounding must not decide between two ways to make the same split."""
    return gain - TINY * (1 + abs(gain)) > s.gain


cdef vectorised gather(Search* s, const uint16_t* column, int* span) noexcept nogil:
    """Copy the node's bins. `span` gets the least, the least that is not missing, and the greatest."""
    cdef int i, count = s.count
    cdef uint16_t value, below, least = 65535, low = 65535, high = 0
    cdef uint16_t* values = s.values
    cdef const int* rows = s.rows
    for i in range(count):
        values[i] = column[rows[i]]
    for i in range(count):
        value = values[i]
        below = value - 1  # a missing value wraps round
        least = min(least, value)
        low = min(low, below)
        high = max(high, value)
    span[0] = least
    span[1] = low + 1
    span[2] = high
    return 0


cdef vectorised coarsen(uint16_t* values, int count, int low, int scale, int phase) noexcept nogil:
    """Turn bins into cells, of which each holds the bins between two cuts. A missing value stays in cell 0."""
    cdef int i
    for i in range(count):
        values[i] = 1 + (((values[i] - low) * scale + phase) >> 16) if values[i] else 0
    return 0


cdef bint try_number(Search* s, int feature, const uint16_t* column) noexcept nogil:
    """Try `n_cuts` evenly spaced cuts, from a random start, or all if there are no more. False if it is constant."""
    cdef int span[3]
    cdef int k, cell, last, before, missing_left, width = s.width, scale = ONE, phase = 0, used = 0
    cdef double gain, chance
    cdef double* left = s.sums
    gather(s, column, span)
    if span[0] == span[2]:
        return False
    if span[2] - span[1] > s.n_cuts:
        scale = (s.n_cuts << 16) // (span[2] - span[1])
        phase = draw(&s.random, ONE)
    coarsen(s.values, s.count, span[1], scale, phase)
    tally(s)
    last = 1 + (((span[2] - span[1]) * scale + phase) >> 16)
    for cell in range(1, last + 1):  # a small node leaves most cells empty, in no pattern that a branch could guess
        s.ranked[used].level = cell
        used += s.cells[cell * width] > 0
    s.ranked[used].level = last + 1
    chance = CUTTING * log(max(used - (span[0] != 0), 1))
    for missing_left in range(1 + (span[0] == 0)):
        memset(left, 0, width * sizeof(double))
        if missing_left:
            add(left, s.cells, width)
        before = 0
        for k in range(used + 1):
            cell = s.ranked[k].level
            gain = statistic(s, left, s.gain + chance) - chance if before else -INFINITY
            if improves(s, gain):
                s.gain = gain
                s.feature = feature
                # Where the node has no missing values, new ones follow the larger side.
                s.low = 1 - missing_left if span[0] == 0 else <int> (2 * left[0] <= s.count)
                # The last bin before the cell halfway across the empty ones, or else every known bin
                s.high = span[1] + ((((before + cell - 1) >> 1) << 16) - 1 - phase) // scale if cell <= last else 65535
            if cell <= last:
                add(left, s.cells + cell * width, width)
            before = cell
    memset(s.cells, 0, (last + 1) * width * sizeof(double))
    return True


cdef int by_key(const void* a, const void* b) noexcept nogil:
    cdef const Ranked* first = <const Ranked*> a
    cdef const Ranked* second = <const Ranked*> b
    if first.key != second.key:
        return 1 if first.key > second.key else -1
    return first.level - second.level


cdef int by_level(const void* a, const void* b) noexcept nogil:
    return (<const uint16_t*> a)[0] - (<const uint16_t*> b)[0]


cdef inline double* cell_of(const Search* s, int k) noexcept nogil:
    return s.cells + <Py_ssize_t> s.ranked[k].level * s.width


cdef void pool(Search* s, int levels) noexcept nogil:
    """Sum the levels whose side is 1."""
    cdef int k
    memset(s.sums, 0, s.width * sizeof(double))
    for k in range(levels):
        if s.sides[k]:
            add(s.sums, cell_of(s, k), s.width)


cdef void offer(Search* s, int feature, int levels, double chance) noexcept nogil:
    """Keep the partition in `sides` if it is the best so far. The smaller side is listed, so others join the larger."""
    cdef int k
    pool(s, levels)
    cdef double gain = statistic(s, s.sums, s.gain + chance) - chance
    cdef bint smaller = 2 * s.sums[0] <= s.count
    if improves(s, gain):
        s.gain = gain
        s.feature = feature
        s.low = -1
        s.high = 0
        for k in range(levels):
            if s.sides[k] == smaller:
                s.listed[s.high] = s.ranked[k].level
                s.high += 1
        qsort(s.listed, s.high, sizeof(uint16_t), by_level)


cdef void cut_by_risk(Search* s, int levels, int cause) noexcept nogil:
    """Order the levels by their hazard of `cause`, shrunk to the node's, and put the best cut into `sides`."""
    cdef int j, k, best = levels // 2
    cdef double score, variance, gain, most = -INFINITY
    cdef const double* cell
    for k in range(levels):
        cell = cell_of(s, k) + 2 + 2 * cause * s.each
        score = 0
        variance = 1
        for j in range(s.each if s.kl else 1):
            score += cell[2 * j]
            variance += cell[2 * j + 1]
        s.ranked[k].key = <float> (1 + score / variance)  # rounded, so that equal levels tie
    qsort(s.ranked, levels, sizeof(Ranked), by_key)
    memset(s.sums, 0, s.width * sizeof(double))
    for k in range(1, levels):
        add(s.sums, cell_of(s, k - 1), s.width)
        gain = statistic(s, s.sums, most)
        if gain - TINY > most:
            most = gain
            best = k
    for k in range(levels):
        s.sides[k] = k < best


cdef void k_means(Search* s, int levels) noexcept nogil:
    """Move each level to the side from which it has the smaller KL divergence, until none moves.

    With hazard ratios r to the node, a level's divergence from a side is, but for a constant, the sum over periods
    of expected * r - observed * log(r).
    """
    cdef int j, k, _round
    cdef bint moved
    cdef double score, mine, other, size, nearer
    cdef double* contrast = s.sums + s.width
    cdef const double* cell
    for _round in range(ROUNDS):
        pool(s, levels)
        size = s.sums[0]
        moved = False
        for j in range(2, 2 + 2 * s.terms, 2):
            score = s.sums[j]
            mine = 1 + score / (s.sums[j + 1] + PRIOR)
            other = 1 - score / (s.total[j + 1] - s.sums[j + 1] + PRIOR)
            contrast[j] = log(mine / other)
            contrast[j + 1] = mine - other
        for k in range(levels):
            cell = cell_of(s, k)
            nearer = 0
            for j in range(2, 2 + 2 * s.terms, 2):
                nearer += (cell[j] + cell[j + 1] + PRIOR) * contrast[j] - (cell[j + 1] + PRIOR) * contrast[j + 1]
            if (nearer > 0) != s.sides[k] and (size if s.sides[k] else s.count - size) - cell[0] >= s.min_leaf:
                size += -cell[0] if s.sides[k] else cell[0]
                s.sides[k] = not s.sides[k]
                moved = True
        if not moved:
            break


cdef bint try_factor(Search* s, int feature, const uint16_t* column) noexcept nogil:
    """Try to part the levels in two. False if the node has only one."""
    cdef int i, k, _start, levels = 0
    cdef double chance, events = 0
    cdef double* cell
    for i in range(s.count):
        s.values[i] = column[s.rows[i]]
        cell = s.cells + <Py_ssize_t> s.values[i] * s.width
        if cell[0] == 0:
            cell[0] = 1
            s.ranked[levels].level = s.values[i]
            levels += 1
    for k in range(levels):
        cell_of(s, k)[0] = 0
    if levels == 1:
        return False
    tally(s)
    # What the freedom to group many levels gains on noise. Unless it is taken off, such factors win every split.
    chance = HALVING * (levels - 2 + (2 * sqrt(s.terms) * (sqrt(levels - 1) - 1) if s.kl else 0))
    if not s.kl:  # with few events to a level, the log-rank statistic has a longer tail than a chi-square
        for k in range(s.causes):
            events += s.total[3 + 2 * k * s.each]
        chance *= 1 + LONG_TAIL * (levels - 2) / (levels + events)
    for k in range(s.causes if levels > 2 else 1):
        cut_by_risk(s, levels, k)
        offer(s, feature, levels, chance)
    if s.kl and levels > 2:
        for _start in range(RESTARTS + 1):
            k_means(s, levels)
            offer(s, feature, levels, chance)
            for k in range(levels):
                s.sides[k] = draw(&s.random, 2)
    for k in range(levels):
        memset(cell_of(s, k), 0, s.width * sizeof(double))
    return True
