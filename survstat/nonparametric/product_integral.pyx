"""The product of a multi-state model's transition matrices over the steps of a risk table, forwards and backwards.

Transition t leads from state `leaves[t]` to state `enters[t]`. `events` is transitions x steps. `at_risk` and `leaving`
have a row for each of the `occupied` states, and `row_of` is a state's position among those.
"""

import numpy as np


cdef object rows_of(occupied, Py_ssize_t n_states):
    positions = np.zeros(n_states, dtype=np.intp)
    positions[occupied] = np.arange(len(occupied))
    return positions


def forwards(
    const double[:, ::1] initial,
    const Py_ssize_t[::1] occupied,
    const Py_ssize_t[::1] leaves,
    const Py_ssize_t[::1] enters,
    const double[:, ::1] events,
    const double[:, ::1] at_risk,
    const double[:, ::1] leaving,
    const Py_ssize_t[::1] starts,
):
    """Each state's probability after each step, from the `initial` ones (states x groups).

    The second result has, for the occupied states, the probability just before the step over the weight at risk.
    """
    cdef Py_ssize_t g, k, j, t, n_states = initial.shape[0]
    cdef const Py_ssize_t[::1] row_of = rows_of(occupied, n_states)
    cdef double[:, ::1] out = np.empty((n_states, at_risk.shape[1]))
    cdef double[:, ::1] shares = np.zeros((at_risk.shape[0], at_risk.shape[1]))
    cdef double[::1] p = np.empty(n_states)
    cdef double n
    with nogil:
        for g in range(starts.shape[0] - 1):
            for j in range(n_states):
                p[j] = initial[j, g]
            for k in range(starts[g], starts[g + 1]):
                for j in range(occupied.shape[0]):
                    n = at_risk[j, k]
                    if n > 0:
                        shares[j, k] = p[occupied[j]] / n
                        p[occupied[j]] *= (n - leaving[j, k]) / n
                for t in range(events.shape[0]):
                    p[enters[t]] += shares[row_of[leaves[t]], k] * events[t, k]
                for j in range(n_states):
                    out[j, k] = p[j]
    return np.asarray(out), np.asarray(shares)


def backwards(
    const double[::1] slopes,
    const double[::1] members,
    const Py_ssize_t[::1] occupied,
    const Py_ssize_t[::1] leaves,
    const Py_ssize_t[::1] enters,
    const double[:, ::1] events,
    const double[:, ::1] at_risk,
    const Py_ssize_t[::1] starts,
):
    """Derivatives of the sum over steps of `slopes` times the probability of being in one of the `members`.

    They are by each state's probability after each step (states x steps); by what each step's transitions add to that
    by an occupied state's probability before it (occupied x steps); and by the initial ones (states x groups).
    """
    cdef Py_ssize_t g, k, j, t, n_states = members.shape[0]
    cdef const Py_ssize_t[::1] row_of = rows_of(occupied, n_states)
    cdef double[:, ::1] worth = np.empty((n_states, at_risk.shape[1]))
    cdef double[:, ::1] drift = np.zeros((at_risk.shape[0], at_risk.shape[1]))
    cdef double[:, ::1] at_first = np.zeros((n_states, starts.shape[0] - 1))
    with nogil:
        for g in range(starts.shape[0] - 1):
            for k in range(starts[g + 1] - 1, starts[g] - 1, -1):
                for j in range(n_states):
                    at_first[j, g] += slopes[k] * members[j]
                    worth[j, k] = at_first[j, g]
                for t in range(events.shape[0]):
                    if events[t, k] > 0:
                        j = row_of[leaves[t]]
                        drift[j, k] += events[t, k] / at_risk[j, k] * (worth[enters[t], k] - worth[leaves[t], k])
                for j in range(occupied.shape[0]):
                    at_first[occupied[j], g] += drift[j, k]
    return np.asarray(worth), np.asarray(drift), np.asarray(at_first)
