"""The standardised columns of coordinate descent, dense or partly sparse, with the working set at the front.

See "The working set" and "Sparse columns" in docs/methods/elastic-net.md.
"""

import numpy as np

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.math cimport fabs
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport daxpy, ddot, dgemv, dswap

from survstat._util.simd cimport vectorised
from survstat._util.task_queue cimport Task

cdef int ONE = 1

# A product is shared among threads in pieces that depend on the data alone, so the threads cannot change its rounding.
cdef Py_ssize_t PIECE_CELLS = 60_000  # a smaller piece takes longer to hand over than to do
cdef Py_ssize_t MOST_PIECES = 16
cdef Py_ssize_t LEAST_PIECE_ROWS = 500  # BLAS needs long rows, and takes four columns at a time
cdef Py_ssize_t LEAST_PIECE_COLUMNS = 4

# The Hessian is made for a block of columns at a time: enough for BLAS to be quick, but in at most 32 MB.
cdef Py_ssize_t LEAST_BLOCK = 8
cdef Py_ssize_t MOST_BLOCK = 128
cdef Py_ssize_t BLOCK_CELLS = 4_000_000

# Checking the columns outside the working set is bound by memory, so in wide data single precision clears most.
cdef Py_ssize_t SCREENED_CELLS = 250_000  # fewer stay in the cache
cdef Py_ssize_t SCREENED_ROWS_PER_COLUMN = 10  # in taller data the working set soon holds most columns
cdef double SINGLE_ERROR = 1e-4  # of sum(|v|). Rounding is about 1e-7 of that, as standardised values are about 1

# Nanoseconds for each stored value. Only their ratios to `coordinate_path`'s times matter.
cdef double DENSE_PRODUCT_TIME = 0.2
cdef double DENSE_GRAM_TIME = 0.03
cdef double SPARSE_TIME = 1.0


cdef double dot(int n, const double* a, const double* b) noexcept nogil:
    return ddot(&n, <double*>a, &ONE, <double*>b, &ONE)


cdef object view(const double* values, Py_ssize_t size):
    """A read-only array of this memory."""
    return np.frombuffer(PyMemoryView_FromMemory(<char*>values, size * sizeof(double), PyBUF_READ))


cdef int store(const double[::1] values, double* out) except -1:
    memcpy(out, &values[0], values.shape[0] * sizeof(double))
    return 0


cdef void add_gemv(
    bint transposed, int p, int n, const double* a, int stride, const double* v, double* out
) noexcept nogil:
    """Add a @ v to `out`, or if `transposed`, v @ a. `a` is p x n."""
    cdef double one = 1
    cdef char kind = b"N" if transposed else b"T"
    dgemv(&kind, &n, &p, &one, <double*>a, &stride, <double*>v, &ONE, &one, out, &ONE)


cdef vectorised add_product(double by, const double* a, const double* b, double* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += by * a[i] * b[i]
    return 0


cdef double sum_of_squares(const double* values, const double* weights, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += weights[i] * values[i] * values[i]
    return total


cdef class Columns:
    """The interface of the two kinds of storage. Every index is a column's present place, which `swap` changes.

    Attributes
    ----------
    order : ndarray
        The position in the design matrix of the column at each place.
    n_stored : int
        The number of values held.
    block_size : int
        How many columns to give `cross_products` at a time.
    """

    cdef void swap(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        self.positions[i], self.positions[j] = self.positions[j], self.positions[i]

    cdef double dot_column(self, Py_ssize_t j, const double* v) noexcept nogil:
        """sum(column j * v)."""
        return 0

    cdef void add_weighted(self, Py_ssize_t j, double by, const double* weights, double* out) noexcept nogil:
        """Add by * column j * weights to `out`."""

    cdef double weighted_squares(self, Py_ssize_t j, const double* weights) noexcept nogil:
        """sum(weights * column j ** 2)."""
        return 0

    cdef int matvec(self, Py_ssize_t stop, const double* beta, double* out) except -1 nogil:
        """Write X @ beta, for the columns up to `stop`."""
        return 0

    cdef int rmatvec(self, Py_ssize_t first, Py_ssize_t stop, const double* v, double* out) except -1 nogil:
        """Write v @ X, for the columns from `first` up to `stop`."""
        cdef Py_ssize_t j
        for j in range(first, stop):
            out[j - first] = self.dot_column(j, v)
        return 0

    cdef int screen(self, Py_ssize_t first, const double* v, const double* limits, double* out) except -1 nogil:
        """As `rmatvec` up to the last column, but a result may be rough if its size is surely below its limit."""
        return self.rmatvec(first, self.n_columns, v, out)

    cdef double product_time(self, Py_ssize_t stop) noexcept nogil:
        """The nanoseconds of `matvec` or `rmatvec` on the columns up to `stop`."""
        return 0

    cdef double gram_time(self, Py_ssize_t stop) noexcept nogil:
        """The nanoseconds of `cross_products` for each of its vectors."""
        return 0


cdef class Product(Task):
    """values @ vector, or if `transposed`, vector @ values. Each piece is a stretch of the result."""

    cdef const double[:, ::1] values
    cdef const double* vector
    cdef double* out
    cdef Py_ssize_t pieces
    cdef bint transposed

    cdef void piece(self, Py_ssize_t i, Py_ssize_t thread) noexcept nogil:
        cdef int p = self.values.shape[0]
        cdef int n = self.values.shape[1]
        cdef Py_ssize_t length = n if self.transposed else p
        cdef Py_ssize_t first = length * i // self.pieces
        cdef int count = length * (i + 1) // self.pieces - first
        if self.transposed:
            add_gemv(True, p, count, &self.values[0, first], n, self.vector, self.out + first)
        else:
            add_gemv(False, count, n, &self.values[first, 0], n, self.vector, self.out + first)


cdef class DenseColumns(Columns):
    """Columns x rows, which are rearranged in place so that BLAS can take the working set whole."""

    cdef double[:, ::1] values
    cdef readonly object array
    cdef object single  # a copy in single precision, in the first order, once `screen` has wanted it
    cdef object single_places
    cdef bint wide

    def __init__(self, values, thread_pool):
        self.array = values
        self.values = values
        self.n_columns, self.n_rows = values.shape
        self.n_stored = values.size
        self.block_size = min(max(BLOCK_CELLS // self.n_rows, LEAST_BLOCK), MOST_BLOCK)
        self.order = np.arange(self.n_columns, dtype=np.intp)
        self.positions = self.order
        self.thread_pool = thread_pool
        self.wide = self.n_stored > SCREENED_CELLS and self.n_columns > self.n_rows // SCREENED_ROWS_PER_COLUMN

    cdef void swap(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        if i != j:
            dswap(&self.n_rows, &self.values[i, 0], &ONE, &self.values[j, 0], &ONE)
            Columns.swap(self, i, j)

    cdef double dot_column(self, Py_ssize_t j, const double* v) noexcept nogil:
        return dot(self.n_rows, &self.values[j, 0], v)

    cdef void add_weighted(self, Py_ssize_t j, double by, const double* weights, double* out) noexcept nogil:
        add_product(by, &self.values[j, 0], weights, out, self.n_rows)

    cdef double weighted_squares(self, Py_ssize_t j, const double* weights) noexcept nogil:
        return sum_of_squares(&self.values[j, 0], weights, self.n_rows)

    cdef int matvec(self, Py_ssize_t stop, const double* beta, double* out) except -1 nogil:
        return self.product(True, 0, stop, beta, out)

    cdef int rmatvec(self, Py_ssize_t first, Py_ssize_t stop, const double* v, double* out) except -1 nogil:
        return self.product(False, first, stop, v, out)

    cdef int product(
        self, bint transposed, Py_ssize_t first, Py_ssize_t stop, const double* v, double* out
    ) except -1 nogil:
        cdef Py_ssize_t count = stop - first
        cdef Py_ssize_t most = self.n_rows // LEAST_PIECE_ROWS if transposed else count // LEAST_PIECE_COLUMNS
        cdef Py_ssize_t pieces = 1
        while 2 * pieces <= min(count * self.n_rows // PIECE_CELLS, most, MOST_PIECES):
            pieces *= 2
        memset(out, 0, (self.n_rows if transposed else count) * sizeof(double))
        if pieces == 1:
            add_gemv(transposed, count, self.n_rows, &self.values[first, 0], self.n_rows, v, out)
            return 0
        with gil:
            return self.share(transposed, self.values[first:stop], v, out, pieces)

    cdef int share(
        self, bint transposed, const double[:, ::1] values, const double* v, double* out, Py_ssize_t pieces
    ) except -1:
        cdef Product task = Product.__new__(Product)
        task.values = values
        task.vector = v
        task.out = out
        task.pieces = pieces
        task.transposed = transposed
        self.thread_pool.run(task, pieces)
        return 0

    cdef int screen(self, Py_ssize_t first, const double* v, const double* limits, double* out) except -1 nogil:
        cdef double error = 0
        cdef Py_ssize_t i, j
        if not self.wide or first == self.n_columns:
            return self.rmatvec(first, self.n_columns, v, out)
        with gil:
            store(self._rough_products(first, view(v, self.n_rows)), out)
        for i in range(self.n_rows):
            error += SINGLE_ERROR * fabs(v[i])
        for j in range(self.n_columns - first):
            if fabs(out[j]) + error > limits[j]:
                out[j] = self.dot_column(first + j, v)
        return 0

    cdef double product_time(self, Py_ssize_t stop) noexcept nogil:
        return DENSE_PRODUCT_TIME * stop * self.n_rows

    cdef double gram_time(self, Py_ssize_t stop) noexcept nogil:
        return DENSE_GRAM_TIME * stop * self.n_rows

    def _rough_products(self, first, vector):
        if self.single is None:
            self.single = self.array.astype(np.float32)
            self.single_places = self.order.argsort()
        products = self._by_halves(self.single, vector.astype(np.float32))
        return products[self.single_places[self.order[first:]]].astype(float)

    def _by_halves(self, values, other):
        """values @ other, on two threads if it is large."""
        if values.size <= 2 * PIECE_CELLS:
            return values @ other
        middle = len(values) // 2
        halves = values[:middle], values[middle:]
        return np.concatenate(self.thread_pool.map(lambda i: halves[i] @ other, 2))

    def block(self, first, stop):
        """These columns, as columns x rows."""
        return self.array[first:stop]

    def cross_products(self, vectors, stop):
        """vectors @ X, for the columns up to `stop`."""
        return self._by_halves(self.array[:stop], vectors.T).T


cdef class MixedColumns(Columns):
    """Some dense columns, and others of which only the non-zeros are held. No values move.

    Parameters
    ----------
    dense : ndarray
        Columns x rows.
    sparse : scipy.sparse.csc_array
        Rows x columns. They need not be centred, since a constant added to every score changes nothing.
    order : ndarray
        The position in the design matrix of each dense column, and then of each sparse one.
    """

    cdef const double[:, ::1] dense
    cdef const double[::1] values
    cdef const int[::1] rows
    cdef const Py_ssize_t[::1] starts
    cdef Py_ssize_t[::1] stored_at  # of each place: the dense columns count from 0, and the sparse ones follow
    cdef Py_ssize_t n_dense

    def __init__(self, dense, sparse, order):
        if dense.shape[1] != sparse.shape[0] or len(dense) + sparse.shape[1] != len(order):
            raise ValueError("the dense and the sparse columns do not match")
        self.dense = dense
        self.n_dense, self.n_rows = dense.shape
        self.values = sparse.data
        self.rows = sparse.indices.astype(np.intc, copy=False)
        self.starts = sparse.indptr.astype(np.intp, copy=False)
        self.n_columns = len(order)
        self.n_stored = dense.size + sparse.nnz
        self.block_size = LEAST_BLOCK
        self.order = np.array(order, dtype=np.intp)
        self.positions = self.order
        self.stored_at = np.arange(self.n_columns, dtype=np.intp)

    cdef void swap(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        self.stored_at[i], self.stored_at[j] = self.stored_at[j], self.stored_at[i]
        Columns.swap(self, i, j)

    cdef double dot_column(self, Py_ssize_t j, const double* v) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t k = self.stored_at[j] - self.n_dense
        cdef double total = 0
        if k < 0:
            return dot(self.n_rows, &self.dense[self.stored_at[j], 0], v)
        for i in range(self.starts[k], self.starts[k + 1]):
            total += self.values[i] * v[self.rows[i]]
        return total

    cdef void add_weighted(self, Py_ssize_t j, double by, const double* weights, double* out) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t k = self.stored_at[j] - self.n_dense
        if k < 0:
            add_product(by, &self.dense[self.stored_at[j], 0], weights, out, self.n_rows)
            return
        for i in range(self.starts[k], self.starts[k + 1]):
            out[self.rows[i]] += by * self.values[i] * weights[self.rows[i]]

    cdef double weighted_squares(self, Py_ssize_t j, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t k = self.stored_at[j] - self.n_dense
        cdef double total = 0
        if k < 0:
            return sum_of_squares(&self.dense[self.stored_at[j], 0], weights, self.n_rows)
        for i in range(self.starts[k], self.starts[k + 1]):
            total += weights[self.rows[i]] * self.values[i] * self.values[i]
        return total

    cdef void add_column(self, Py_ssize_t j, double by, double* out) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t k = self.stored_at[j] - self.n_dense
        if k < 0:
            daxpy(&self.n_rows, &by, <double*>&self.dense[self.stored_at[j], 0], &ONE, out, &ONE)
            return
        for i in range(self.starts[k], self.starts[k + 1]):
            out[self.rows[i]] += by * self.values[i]

    cdef int matvec(self, Py_ssize_t stop, const double* beta, double* out) except -1 nogil:
        cdef Py_ssize_t j
        memset(out, 0, self.n_rows * sizeof(double))
        for j in range(stop):
            if beta[j] != 0:
                self.add_column(j, beta[j], out)
        return 0

    cdef double product_time(self, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t j, k
        cdef double total = 0
        for j in range(stop):
            k = self.stored_at[j] - self.n_dense
            total += DENSE_PRODUCT_TIME * self.n_rows if k < 0 else SPARSE_TIME * (self.starts[k + 1] - self.starts[k])
        return total

    cdef double gram_time(self, Py_ssize_t stop) noexcept nogil:
        return self.product_time(stop) / 2  # of the symmetric matrix, only half is made

    def block(self, Py_ssize_t first, Py_ssize_t stop):
        """These columns, as columns x rows."""
        if not 0 <= first <= stop <= self.n_columns:
            raise IndexError("there are no such columns")
        result = np.zeros((stop - first, self.n_rows))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t j
        for j in range(first, stop):
            self.add_column(j, 1, &out[j - first, 0])
        return result

    def cross_products(self, const double[:, ::1] vectors, Py_ssize_t stop):
        """vectors @ X, for the columns up to `stop`."""
        if vectors.shape[1] != self.n_rows or not 0 <= stop <= self.n_columns:
            raise ValueError("the vectors do not match the columns")
        result = np.empty((vectors.shape[0], stop))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i, j
        with nogil:
            for j in range(stop):
                for i in range(vectors.shape[0]):
                    out[i, j] = self.dot_column(j, &vectors[i, 0])
        return result
