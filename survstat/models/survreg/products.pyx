"""Passes over the rows of a `Layout`."""

import numpy as np

from cpython.mem cimport PyMem_Free, PyMem_Malloc

from survstat._util.compensated cimport Sum, add, value_of
from survstat.losses.base cimport BLOCK, RowLoss
from survstat.linear.centred cimport CHUNK, Columns, add_cross, add_products, add_scores, mirror, write_column


cdef struct Part:
    Columns columns
    const Py_ssize_t* codes  # if not NULL, they stand for the columns. A row with -1 gets any value
    Py_ssize_t parameter, first  # the one that it adds to, and its first coefficient


cdef class Passes:
    """A layout's columns, less the `centres` that each part may have. It does not change, so threads may share it.

    The methods take the rows from `first` on. Arrays with a value a row begin at that row, and say how many there are.
    """

    cdef Part* parts
    cdef Py_ssize_t count, size, widest, n
    cdef const double[::1] base, offset
    cdef list held  # the arrays that `parts` points into

    def __init__(self, layout, centres=None):
        cdef const double[:, :] x
        cdef const double[::1] centre
        cdef const Py_ssize_t[::1] codes
        cdef Part* own
        self.n = layout.n
        self.base = layout.base
        self.held = []
        self.offset = None if layout.offset is None else np.ascontiguousarray(layout.offset)
        self.parts = <Part*>PyMem_Malloc((len(layout.parts) + 1) * sizeof(Part))
        if self.parts == NULL:
            raise MemoryError
        for parameter, size, values, groups, sign in layout.parts:
            own = &self.parts[self.count]
            own.columns = Columns(NULL, NULL, 0, size, sign)
            own.codes = NULL
            own.parameter = parameter
            own.first = self.size
            if values is not None:
                x = values if values.strides[0] == sizeof(double) else np.asfortranarray(values)
                centre = np.zeros(size) if centres is None or centres[self.count] is None else centres[self.count]
                if x.shape[0] != self.n or x.shape[1] != size:
                    raise ValueError("the columns do not match the layout")
                own.columns = Columns(&x[0, 0], &centre[0], x.strides[1] // <Py_ssize_t>sizeof(double), size, sign)
                self.held += [x, centre]
                self.widest = max(self.widest, size)
            elif groups is not None:
                codes = np.clip(groups, 0, size - 1).astype(np.intp, copy=False)
                own.codes = &codes[0]
                self.held.append(codes)
            self.count = self.count + 1
            self.size = self.size + size

    def __dealloc__(self):
        PyMem_Free(self.parts)

    cdef check(self, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t parameters, Py_ssize_t size):
        if not 0 <= first <= first + rows <= self.n or parameters != self.base.shape[0] or size != self.size:
            raise ValueError("the arrays do not match the layout")

    cdef void write_scores(
        self, const double* coefficients, Py_ssize_t first, Py_ssize_t count, double* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef Part* part
        for k in range(self.base.shape[0]):
            for i in range(count):
                out[k * stride + i] = self.base[k]
        for i in range(0 if self.offset is None else count):
            out[i] += self.offset[first + i]
        for k in range(self.count):
            part = &self.parts[k]
            if part.codes == NULL:
                add_scores(&part.columns, coefficients + part.first, first, count, out + part.parameter * stride)
                continue
            for i in range(count):
                out[part.parameter * stride + i] += coefficients[part.first + part.codes[first + i]]

    def scores(self, const double[::1] coefficients, Py_ssize_t first, Py_ssize_t stop):
        """Parameters x rows."""
        self.check(first, stop - first, self.base.shape[0], coefficients.shape[0])
        result = np.empty((self.base.shape[0], stop - first))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t at = 0, n = stop - first
        with nogil:
            while at < n:
                self.write_scores(&coefficients[0], first + at, min(n - at, <Py_ssize_t>CHUNK), &out[0, at], n)
                at += CHUNK
        return result

    def objective(self, RowLoss loss not None, const double[::1] coefficients, Py_ssize_t first, Py_ssize_t stop):
        """The loss and its gradient in the coefficients."""
        self.check(first, stop - first, loss.n_scores if loss.n_rows == self.n else -1, coefficients.shape[0])
        result = np.zeros(self.size)
        cdef double[::1] gradient = result
        cdef double[:, ::1] work = np.empty((2 * loss.n_scores, CHUNK))  # scores, then slopes
        cdef double* slopes
        cdef Sum value = Sum(0, 0)
        cdef double term
        cdef Py_ssize_t i, k, count, at
        cdef Part* part
        with nogil:
            while first < stop:
                count, at = min(stop - first, <Py_ssize_t>CHUNK), 0
                self.write_scores(&coefficients[0], first, count, &work[0, 0], CHUNK)
                while at < count:
                    slopes = &work[loss.n_scores, at]
                    term = loss.block(first + at, min(count - at, <Py_ssize_t>BLOCK), &work[0, at], slopes, CHUNK)
                    add(&value, term)
                    at += BLOCK
                for k in range(self.count):
                    part = &self.parts[k]
                    slopes = &work[loss.n_scores + part.parameter, 0]
                    if part.codes == NULL:
                        add_products(&part.columns, slopes, first, count, &gradient[part.first])
                        continue
                    for i in range(count):
                        gradient[part.first + part.codes[first + i]] += slopes[i]
                first += CHUNK
        return value_of(value), result

    def by_row(self, const double[:, ::1] slopes, Py_ssize_t first=0):
        """Each row's share of the gradient, as coefficients x rows, from its `slopes` in the parameters."""
        cdef Py_ssize_t i, j, k, n = slopes.shape[1]
        self.check(first, n, slopes.shape[0], self.size)
        result = np.zeros((self.size, n))
        cdef double[:, ::1] out = result
        cdef Part* part
        with nogil:
            for k in range(self.count):
                part = &self.parts[k]
                for j in range(0 if part.codes else part.columns.size):
                    write_column(&part.columns, j, first, n, &slopes[part.parameter, 0], &out[part.first + j, 0])
                for i in range(n if part.codes else 0):
                    out[part.first + part.codes[first + i], i] = slopes[part.parameter, i]
        return result

    cdef void cross(
        self, Part* a, Part* b, const double* weights, Py_ssize_t first, Py_ssize_t count, double* out, double* work
    ) noexcept nogil:
        """Add the weighted products of two parts' columns to their block of `out`."""
        cdef Py_ssize_t i, j, down = self.size, across = 1
        out += a.first * self.size + b.first
        if a.codes == NULL and b.codes == NULL:
            add_cross(&a.columns, &b.columns, weights, first, count, out, self.size, work)
            return
        if a.codes == NULL:
            a, b, down, across = b, a, across, down
        for i in range(count if b.codes else 0):
            out[a.codes[first + i] * down + b.codes[first + i]] += weights[i]
        for j in range(0 if b.codes else b.columns.size):
            write_column(&b.columns, j, first, count, weights, work)
            for i in range(count):
                out[a.codes[first + i] * down + j * across] += work[i]

    cdef products(self, const double* weights, Py_ssize_t down, Py_ssize_t across, Py_ssize_t first, Py_ssize_t n):
        """Those of all the columns. The weights for parameters j and k begin at weights[j * down + k * across]."""
        result = np.zeros((self.size, self.size))
        cdef double[:, ::1] out = result
        cdef double[::1] work = np.empty(2 * max(self.widest, 1) * min(n, <Py_ssize_t>CHUNK))
        cdef Py_ssize_t j, k, count, at = 0
        cdef const double* own
        cdef Part* parts = self.parts
        with nogil:
            while at < n:
                for j in range(self.count):
                    for k in range(j, self.count):
                        own = weights + parts[j].parameter * down + parts[k].parameter * across + at
                        count = min(n - at, <Py_ssize_t>CHUNK)
                        self.cross(parts + j, parts + k, own, first + at, count, &out[0, 0], &work[0])
                at += CHUNK
            mirror(&out[0, 0], self.size)
        return result

    def hessian(self, const double[:, :, ::1] curvature, Py_ssize_t first=0):
        """The curvature in the coefficients, from that in the parameters (parameters x parameters x rows)."""
        cdef Py_ssize_t size = curvature.shape[1], n = curvature.shape[2]
        self.check(first, n, size if curvature.shape[0] == size else -1, self.size)
        return self.products(&curvature[0, 0, 0], size * n, n, first, n)

    def gram(self, const double[::1] weights, Py_ssize_t first=0):
        """The weighted inner products of all the columns."""
        self.check(first, weights.shape[0], self.base.shape[0], self.size)
        return self.products(&weights[0], 0, 0, first, weights.shape[0])
