"""Outer products of sums of sparse columns over nested risk sets: see "The information" in docs/methods/cox.md."""

import numpy as np

from libc.string cimport memset

from survstat._util.simd cimport vectorised


cdef vectorised add_multiple(double* out, const double* x, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += factor * x[i]
    return 0


def half_outer_products(
    const Py_ssize_t[::1] indptr, const Py_ssize_t[::1] indices, const double[::1] data, Py_ssize_t n_columns,
    const Py_ssize_t[::1] starts, const double[::1] between, const double[::1] within, Py_ssize_t first,
    Py_ssize_t stop,
):
    """The columns from `first` up to `stop` of the sum over groups g of t (between[g] v + within[g] t / 2)'.

    t is row g of a CSR matrix, and v is the sum of its later rows in the same stratum. `starts` has the first group
    of each stratum, then the number of groups.
    """
    cdef Py_ssize_t n_groups = indptr.shape[0] - 1
    if not n_groups == between.shape[0] == within.shape[0] == starts[starts.shape[0] - 1]:
        raise ValueError("there must be one value a group")
    cdef Py_ssize_t width = stop - first
    cdef Py_ssize_t s, g, a, b
    cdef double factor
    result = np.zeros((n_columns, width))
    cdef double[:, ::1] out = result
    cdef double[::1] later = np.empty(width)
    with nogil:
        for s in range(starts.shape[0] - 1):
            memset(&later[0], 0, width * sizeof(double))
            for g in range(starts[s + 1] - 1, starts[s] - 1, -1):
                for a in range(indptr[g], indptr[g + 1]):
                    add_multiple(&out[indices[a], 0], &later[0], between[g] * data[a], width)
                for b in range(indptr[g], indptr[g + 1]):
                    if first <= indices[b] < stop:
                        later[indices[b] - first] += data[b]
                        factor = within[g] * data[b] / 2
                        for a in range(indptr[g], indptr[g + 1]):
                            out[indices[a], indices[b] - first] += factor * data[a]
    return result
