"""Loops of Turnbull's estimator. Cell j lies between nodes j and j + 1; a row covers the cells from a up to b.

See "Turnbull's estimator" in docs/methods/nonparametric.md.
"""

import numpy as np

from libc.math cimport exp

from survstat._util.compensated cimport Sum, add, value_of

cdef Py_ssize_t MOST_ITERATIONS = 500  # of conjugate gradients; a solution cut short is still a direction of ascent


def stab(const Py_ssize_t[::1] a, const Py_ssize_t[::1] b, Py_ssize_t m):
    """The fewest cells such that every row covers one, as a mask."""
    cdef Py_ssize_t i, j, newest = -1
    cdef Py_ssize_t[::1] latest = np.full(m, -1, dtype=np.intp)  # start of the rows that end with each cell
    cdef unsigned char[::1] chosen = np.zeros(m, dtype=np.uint8)
    with nogil:
        for i in range(a.shape[0]):
            latest[b[i] - 1] = max(latest[b[i] - 1], a[i])
        for j in range(m):
            if latest[j] > newest:
                chosen[j] = 1
                newest = j
    return np.asarray(chosen).view(bool)


def cover(const Py_ssize_t[::1] a, const Py_ssize_t[::1] b, const double[::1] values, Py_ssize_t m):
    """For each cell, the sum of `values` over the rows that cover it."""
    cdef Py_ssize_t i, j
    cdef double[::1] change = np.zeros(m + 1), out = np.zeros(m)
    cdef Sum total = Sum(0, 0)
    with nogil:
        for i in range(a.shape[0]):
            if b[i] == a[i] + 1:  # these can be large, and would leave their rounding in every other cell
                out[a[i]] += values[i]
            else:
                change[b[i]] += values[i]
                change[a[i]] -= values[i]
        for j in range(m - 1, -1, -1):
            add(&total, change[j + 1])
            out[j] += value_of(total)
    return np.asarray(out)


def spans(const Py_ssize_t[::1] a, const Py_ssize_t[::1] b, const double[::1] values):
    """For each row, the sum of `values` over the cells that it covers."""
    cdef Py_ssize_t i, j
    cdef double[::1] nodes = np.zeros(values.shape[0] + 1), out = np.empty(a.shape[0])
    with nogil:
        for j in range(values.shape[0]):
            nodes[j + 1] = nodes[j] + values[j]
        for i in range(a.shape[0]):
            out[i] = values[a[i]] if b[i] == a[i] + 1 else nodes[b[i]] - nodes[a[i]]
    return np.asarray(out)


def expected_events(const double[::1] hazard, const double[::1] arriving):
    """The events in each cell, where `arriving` is the net weight that joins those who may have theirs there."""
    cdef Py_ssize_t j
    cdef double[::1] out = np.empty(hazard.shape[0])
    cdef double waiting = 0, staying
    with nogil:
        for j in range(hazard.shape[0]):
            waiting += arriving[j]
            staying = waiting * exp(-hazard[j])
            out[j] = waiting - staying
            waiting = staying
    return np.asarray(out)


def solve(
    const Py_ssize_t[::1] a,
    const Py_ssize_t[::1] b,
    const double[::1] curvature,
    const double[::1] ridge,
    const double[::1] target,
    double tolerance,
):
    """The x for which cover(curvature * spans(x)) + ridge * x is `target`.

    In the sums of x up to each node, the matrix is the Laplacian of a graph with an edge for each row, and node 0 is
    held at 0. Conjugate gradients solve that. The preconditioner adds two parts: the three middle diagonals, which
    suit rough changes, and a chain that has each edge shared out along its length, which suits smooth ones.
    """
    cdef Py_ssize_t i, j, _, edges = 0, m = target.shape[0]
    cdef Py_ssize_t[:, ::1] ends = np.empty((a.shape[0], 2), dtype=np.intp)
    cdef double[::1] strength = np.empty(a.shape[0])
    cdef double[:, ::1] work = np.zeros((10, m + 2))
    cdef double[::1] chain = work[0]  # the strength of the edges between neighbouring nodes
    cdef double[::1] pivot = work[1], ratio = work[2]  # the factors of the three middle diagonals
    cdef double[::1] resistance = work[8]  # 1 / the strength of each link of the preconditioner's chain
    cdef double[::1] later = work[9]  # the sum of the residuals from each node on
    cdef double[::1] x = work[3], r = work[4], z = work[5]  # the solution, its residual, and that preconditioned
    cdef double[::1] p = work[6], q = work[7]  # the direction, and the matrix times it
    cdef double flow, r_dot_z, previous = 1, goal = 0, p_dot_q, grounded, total = 0
    with nogil:
        for j in range(m):
            chain[j] = ridge[j]
            r[j + 1] = target[j] - (target[j + 1] if j + 1 < m else 0)
        for i in range(a.shape[0]):
            if b[i] == a[i] + 1:
                chain[a[i]] += curvature[i]
            elif b[i] > a[i]:
                ends[edges, 0] = a[i]
                ends[edges, 1] = b[i]
                strength[edges] = curvature[i]
                pivot[a[i]] += curvature[i]
                pivot[b[i]] += curvature[i]
                resistance[a[i] + 1] += curvature[i] * (b[i] - a[i])
                resistance[b[i] + 1] -= curvature[i] * (b[i] - a[i])
                edges += 1
        for j in range(1, m + 1):
            total += resistance[j]
            resistance[j] = 1 / (max(total, 0) + chain[j - 1])
        grounded = chain[0]
        for j in range(1, m + 1):  # elimination with no subtraction, since the chain can dwarf the rest
            grounded += pivot[j]
            pivot[j] = 1 / (grounded + chain[j])
            ratio[j] = chain[j] * pivot[j]
            grounded *= ratio[j]
        for _ in range(MOST_ITERATIONS):
            for j in range(1, m + 1):  # z is the preconditioner's solution for r
                z[j] = r[j] + ratio[j - 1] * z[j - 1]
            r_dot_z = 0
            for j in range(m, 0, -1):
                z[j] = z[j] * pivot[j] + ratio[j] * z[j + 1]
                later[j] = later[j + 1] + r[j]
            total = 0
            for j in range(1, m + 1):
                total += later[j] * resistance[j]
                z[j] += total
                r_dot_z += z[j] * r[j]
            goal = goal if goal else r_dot_z * tolerance * tolerance
            if r_dot_z <= goal:
                break
            for j in range(1, m + 1):
                p[j] = z[j] + r_dot_z / previous * p[j]
            p_dot_q = 0  # p' q
            q[0] = 0
            for j in range(m):
                flow = chain[j] * (p[j + 1] - p[j])
                p_dot_q += flow * (p[j + 1] - p[j])
                q[j] -= flow
                q[j + 1] = flow
            for i in range(edges):
                flow = strength[i] * (p[ends[i, 1]] - p[ends[i, 0]])
                p_dot_q += flow * (p[ends[i, 1]] - p[ends[i, 0]])
                q[ends[i, 0]] -= flow
                q[ends[i, 1]] += flow
            for j in range(1, m + 1):
                x[j] += r_dot_z / p_dot_q * p[j]
                r[j] -= r_dot_z / p_dot_q * q[j]
            previous = r_dot_z
    return np.asarray(x[1:m + 1]) - np.asarray(x[:m])
