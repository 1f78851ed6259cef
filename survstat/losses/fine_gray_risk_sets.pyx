"""Cox's risk sets, in which a row that has had a competing event stays on with a fading share.

See "Fine and Gray's model" in docs/methods/cox.md.
"""

from libc.string cimport memset

from survstat.losses.risk_sets cimport RiskSums


cdef class FineGraySums(RiskSums):
    """Row rows[j] is also in its stratum's slots from slots[j] on, with the share factors[j] * fading[g, slot].

    Group g has the j from ends[g] up to ends[g + 1]. The shares are products, so one running sum a group serves.
    """

    cdef const Py_ssize_t[::1] rows, slots, ends
    cdef const double[::1] factors
    cdef const double[:, ::1] fading

    def __init__(self, RiskSums plain, rows, slots, factors, ends, fading):
        first = plain.first if plain.delayed else None
        RiskSums.__init__(self, first, plain.last, plain.starts, plain.tied_rows, plain.tied_slots, None)
        self.rows = rows
        self.slots = slots
        self.factors = factors
        self.ends = ends
        self.fading = fading

    cdef void _sum_rows(
        self, const double* v, double centre, const double* by, double* out, double* work
    ) noexcept nogil:
        cdef Py_ssize_t g, i, j, k, s
        cdef double total
        RiskSums._sum_rows(self, v, centre, by, out, work)
        for g in range(self.fading.shape[0]):
            memset(work, 0, self.n_slots * sizeof(double))
            for j in range(self.ends[g], self.ends[g + 1]):
                i = self.rows[j]
                work[self.slots[j]] += (v[i] - centre) * by[i] * self.factors[j]
            for s in range(self.starts.shape[0] - 1):
                total = 0
                for k in range(self.starts[s], self.starts[s + 1]):
                    total += work[k]
                    out[k] += total * self.fading[g, k]

    cdef void _sum_slots(self, const double* u, bint squared, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t g, j, k, s
        cdef double total
        RiskSums._sum_slots(self, u, squared, out, work)
        for g in range(self.fading.shape[0]):
            for s in range(self.starts.shape[0] - 1):
                total = 0
                for k in range(self.starts[s + 1] - 1, self.starts[s] - 1, -1):
                    total += u[k] * self.fading[g, k] * (self.fading[g, k] if squared else 1)
                    work[k] = total
            for j in range(self.ends[g], self.ends[g + 1]):
                out[self.rows[j]] += work[self.slots[j]] * self.factors[j] * (self.factors[j] if squared else 1)
