"""What every loss that is a sum over rows has in common."""

import numpy as np


cdef class RowLoss:
    """A negative log-likelihood, summed over rows with case weights, as a function of `n_scores` scores a row.

    Scores and gradients are laid out scores x rows, so that the inner loops run along rows: they then need no
    reduction, and vectorise without reordering any sum.
    """

    def __init__(self, Py_ssize_t n_rows, Py_ssize_t n_scores, weights):
        self.n_rows = n_rows
        self.n_scores = n_scores
        self.weights = np.ones(n_rows) if weights is None else np.ascontiguousarray(weights, dtype=np.float64)
        if self.weights.shape != (n_rows,):
            raise ValueError("there must be one weight a row")
        self._weights = self.weights

    cdef double block(
        self, Py_ssize_t first, Py_ssize_t count, const double* scores, double* gradient, Py_ssize_t stride
    ) noexcept nogil:
        """The loss of rows first .. first + count. Score k of the i-th of them is scores[k * stride + i]."""
        return 0

    def evaluate(self, const double[:, ::1] scores):
        """The loss of all rows, and its gradient in the shape of `scores` (scores x rows)."""
        if scores.shape[0] != self.n_scores or scores.shape[1] != self.n_rows:
            raise ValueError(f"scores must have the shape {(self.n_scores, self.n_rows)}")
        result = np.empty((self.n_scores, self.n_rows))
        cdef double[:, ::1] gradient = result
        cdef double value = 0
        cdef Py_ssize_t first = 0, n = self.n_rows
        with nogil:
            while first < n:
                value += self.block(first, min(<Py_ssize_t>BLOCK, n - first), &scores[0, first], &gradient[0, first], n)
                first += BLOCK
        return value, result
