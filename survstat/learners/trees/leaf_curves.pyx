"""Using grown trees: sending rows to their leaves, and pooling those leaves into curves.

See "Pruning" and "A forest's curves" in docs/methods/trees.md.
"""

import numpy as np

from libc.stdint cimport int64_t, uint16_t

from survstat._util.simd cimport prefetch
from survstat.learners.trees.splits cimport is_listed

cdef enum:
    LARGE_LEAF = 80  # rows, above which a leaf may round its times, to about half as many
    AHEAD = 6  # leaves that are fetched from memory before they are needed


def link(const int[:, ::1] splits):
    """From nodes in preorder: each tree's root, and each node's right child (a leaf's is itself). The left is next."""
    cdef int node, top = 0, trees = 0, n = splits.shape[0]
    roots = np.empty(n, np.intc)
    rights = np.arange(n, dtype=np.intc)
    cdef int[::1] root = roots, right = rights, waiting = np.empty(n, np.intc)
    for node in range(n):
        if node == 0 or splits[node - 1, 0] < 0:
            if top:
                top -= 1
                right[waiting[top]] = node
            else:
                root[trees] = node
                trees += 1
        if splits[node, 0] >= 0:
            waiting[top] = node
            top += 1
    if top or not n:
        raise ValueError("a tree is unfinished")
    return roots[:trees].copy(), rights


def add_children(const int[:] right, double[:, :] values):
    """Set each inner node's row of `values` to the sum of its leaves'. `right` is as `link` gives it."""
    cdef Py_ssize_t node, k
    with nogil:
        for node in range(right.shape[0] - 1, -1, -1):
            for k in range(values.shape[1] if right[node] != node else 0):
                values[node, k] = values[node + 1, k] + values[right[node], k]


def prune(const int[:] right, const double[::1] gains, const double[::1] penalties):
    """Nodes x penalties: what the best subtree under each node earns, or 0 if that node's split is not kept."""
    cdef Py_ssize_t node, k
    result = np.zeros((right.shape[0], penalties.shape[0]))
    cdef double[:, ::1] worth = result
    for node in range(right.shape[0] - 1, -1, -1):
        for k in range(penalties.shape[0] if right[node] != node else 0):
            worth[node, k] = max(gains[node] - penalties[k] + worth[node + 1, k] + worth[right[node], k], 0)
    for node in range(right.shape[0]):
        for k in range(penalties.shape[0] if right[node] != node else 0):
            if not worth[node, k]:
                worth[node + 1, k] = worth[right[node], k] = 0
    return result


def route(
    const int[:, ::1] nodes,
    const int[::1] roots,
    const uint16_t[::1] listed,
    bins,
    const uint16_t[:, ::1] index,
    const unsigned char[:, ::1] skip,
):
    """Trees x rows: the node at which each row ends, or -1 where `skip` is set. `index` is trees x rows too.

    A node is its covariate, `low`, `high` and right child. With a factor, -1 - `low` is where its levels are listed.
    A leaf sends every row right, to itself.
    """
    cdef Py_ssize_t tree, n = bins.shape[0], width = bins.shape[1] + 2
    cdef int i, k, at, value, left, active, still, _step
    cdef bint skipping = skip is not None, indexed = index is not None
    cdef const int* node
    found = np.empty((roots.shape[0], n), np.intc)
    padded = np.zeros((n, width), np.uint16)
    padded[:, 1:width - 1] = bins  # covariate -1 of a leaf comes first, and the tree's index last
    cdef int[:, ::1] out = found
    cdef uint16_t[:, ::1] values = padded
    cdef int[::1] rows = np.empty(n + 1, np.intc), places = np.empty(n + 1, np.intc)
    with nogil:
        for tree in range(roots.shape[0]):
            active = 0
            for i in range(n):
                out[tree, i] = -1
                rows[active] = i
                places[active] = roots[tree]
                active += not (skipping and skip[tree, i])
                if indexed:
                    values[i, width - 1] = index[tree, i]
            while active:  # all rows take a step together, so that none waits for its own last one
                for _step in range(3):
                    for k in range(active):
                        at = places[k]
                        node = &nodes[at, 0]
                        value = values[rows[k], node[0] + 1]
                        if node[1] < 0:
                            left = is_listed(&listed[-1 - node[1]], node[2], value)
                        else:
                            left = (node[1] <= value) & (value <= node[2])
                        places[k] = node[3] + ((at + 1 - node[3]) & -left)  # either child, without a branch
                still = 0
                for k in range(active):
                    i = rows[k]
                    at = places[k]
                    out[tree, i] = at
                    rows[still] = i
                    places[still] = at
                    still += nodes[at, 0] >= 0
                active = still
    return found


def tabulate(sample, const int[::1] rows, const int[::1] sizes, const double[::1] expected, const int[::1] moved):
    """Each leaf's outcomes, as shares of its weight: their number by node, their codes and the shares; and by
    node, its observed and `expected` events.

    A code is slot * (causes + 1) + cause. Cause 0 is a departure after that slot, or if negative, an arrival.
    In a large leaf, each slot is `moved` to another, so that there are few codes.
    """
    cdef const int[::1] first = sample.first, last = sample.last, cause = sample.cause
    cdef const double[::1] weight = sample.weight
    cdef int node, i, row, slot, code, side, start = 0, used = 0, opened, kinds = sample.n_causes + 1
    cdef double total, seen, due
    rates = np.zeros((sizes.shape[0], 2), np.float32)
    cdef float[:, ::1] rate = rates
    counts = np.zeros(sizes.shape[0], np.intc)
    codes = np.empty(rows.shape[0] * (1 + sample.delayed) + 1, np.intc)
    cdef int[::1] count = counts, coded = codes, place = np.full(len(sample.times) * kinds, -1, np.intc)
    cdef double[::1] shares = np.empty(len(codes))
    with nogil:
        for node in range(sizes.shape[0]):
            total = 0
            seen = 0
            due = 0
            opened = used
            for i in range(start, start + sizes[node]):
                row = rows[i]
                total += weight[row]
                seen += weight[row] * (cause[row] > 0)
                due += weight[row] * expected[row]
                if last[row] < first[row]:
                    continue
                for side in range(1 + (first[row] > 0)):
                    slot = first[row] - 1 if side else last[row]
                    code = (moved[slot] if sizes[node] > LARGE_LEAF else slot) * kinds + (0 if side else cause[row])
                    if place[code] < opened:
                        place[code] = used
                        coded[used] = code
                        shares[used] = 0
                        used += 1
                    shares[place[code]] += -weight[row] if side else weight[row]
            for i in range(opened, used):
                shares[i] /= total
            if total:
                count[node] = used - opened
                rate[node, 0] = seen / total
                rate[node, 1] = due / total
            start += sizes[node]
    return counts, codes[:used].copy(), np.asarray(shares)[:used].astype(np.float32), rates


cdef void smooth(
    double* table, const double* at_risk, const double[:, ::1] hazards, const int[::1] starts
) noexcept nogil:
    """In each period, spread each cause's events over the slots as the overall `hazards` would.

    `table` is slots x (1 + causes), and has the events of all causes in its first column.
    """
    cdef Py_ssize_t period, k, c, causes = hazards.shape[1], kinds = causes + 1
    cdef double observed, expected, total
    for period in range(starts.shape[0] - 1):
        if starts[period + 1] - starts[period] < 2:
            continue
        for c in range(causes):
            observed = 0
            expected = 0
            for k in range(starts[period], starts[period + 1]):
                observed += table[k * kinds + c + 1]
                expected += at_risk[k] * hazards[k, c]
            if expected > 0:
                for k in range(starts[period], starts[period + 1]):
                    table[k * kinds + c + 1] = at_risk[k] * hazards[k, c] / expected * observed
        for k in range(starts[period], starts[period + 1]):
            total = 0
            for c in range(causes):
                total += table[k * kinds + c + 1]
            if total > at_risk[k]:
                for c in range(causes):
                    table[k * kinds + c + 1] *= at_risk[k] / total
            table[k * kinds] = min(total, at_risk[k])


def pool(
    const int[:, ::1] leaves,
    const int64_t[::1] starts,
    const int[::1] codes,
    const float[::1] shares,
    const double[:, ::1] prior,
    const double[:, ::1] hazards,
    const int[::1] periods,
    int cause,
):
    """Rows x (1 + slots): the product-limit curve of each row's `leaves` (rows x trees), pooled with `prior`.

    It is survival for `cause` 0, or else that cause's incidence. Column 0 is before the first slot. Within each of
    `periods`, which has their first slots and then the total, a row's hazards are in proportion to `hazards`.
    """
    cdef Py_ssize_t i, k, tree, trees = leaves.shape[1], slots = prior.shape[0], kinds = prior.shape[1]
    cdef int c, leaf, used
    cdef double at_risk, events, alive, incidence
    curves = np.empty((leaves.shape[0], slots + 1))
    cdef double[:, ::1] out = curves
    cdef double[::1] scratch = np.empty(slots * kinds)
    cdef int64_t[::1] begins = np.empty(trees + 1, np.int64), ends = np.empty(trees + 1, np.int64)
    cdef double* table = &scratch[0]
    cdef const double* base = &prior[0, 0]
    cdef double* curve
    with nogil:
        for i in range(leaves.shape[0]):
            used = 0
            curve = &out[i, 0]
            for tree in range(trees):
                leaf = leaves[i, tree]
                if leaf >= 0:
                    begins[used] = starts[leaf]
                    ends[used] = starts[leaf + 1]
                    used += 1
            for k in range(slots * kinds):
                table[k] = base[k] * max(used, 1)
            for tree in range(-<int> AHEAD, used):
                if tree + AHEAD < used:
                    for k in range(begins[tree + AHEAD], ends[tree + AHEAD], 16):
                        prefetch(&codes[k])
                        prefetch(&shares[k])
                if tree >= 0:
                    for k in range(begins[tree], ends[tree]):
                        table[codes[k]] += shares[k]
            at_risk = 0
            for k in range(slots - 1, -1, -1):
                events = table[k * kinds + 1]
                for c in range(2, kinds):
                    events += table[k * kinds + c]
                at_risk += events + table[k * kinds]
                table[k * kinds] = events
                curve[k + 1] = max(at_risk, events, 1e-300)
            smooth(table, curve + 1, hazards, periods)
            alive = 1
            incidence = 0
            curve[0] = cause == 0
            for k in range(slots):
                at_risk = curve[k + 1]
                incidence += alive * table[k * kinds + cause] / at_risk if cause else 0
                alive *= (at_risk - table[k * kinds]) / at_risk  # exactly 0 if all have the event
                curve[k + 1] = min(incidence, 1) if cause else alive
    return curves
