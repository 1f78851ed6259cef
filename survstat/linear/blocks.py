"""The three ways in which a design matrix holds columns. A block's `positions` are those of its columns there."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

RowChoice = np.ndarray | slice  # positions, or a slice


class Dense(NamedTuple):
    """`values` is rows x columns, and each column is contiguous."""

    positions: np.ndarray
    values: np.ndarray

    @property
    def entries(self) -> int:
        return self.values.size

    def take(self, rows: RowChoice) -> "Dense":
        """A run of consecutive rows shares this block's memory."""
        if isinstance(rows, slice):
            return Dense(self.positions, contiguous_columns(self.values[rows]))
        return Dense(self.positions, self.values.T.take(rows, axis=1).T)

    def not_finite(self, among: np.ndarray) -> np.ndarray:
        """Which of the columns marked in `among` have a value that is infinite or NaN."""
        result = np.zeros_like(among)
        for j in np.flatnonzero(among):
            result[j] = not np.isfinite(self.values[:, j]).all()
        return result


class Coded(NamedTuple):
    """Columns of which each row is in one at most: a factor's indicators, or their products with a number.

    Row i has `values[i]`, or 1 if there are no `values`, in the block's column `codes[i]`. A code of -1 is a row of
    zeros, as the reference level has. `label` names the term in errors.
    """

    positions: np.ndarray
    codes: np.ndarray
    values: np.ndarray | None = None
    label: str = "a factor"

    @property
    def entries(self) -> int:
        return len(self.codes)

    def take(self, rows: RowChoice) -> "Coded":
        return self._replace(codes=self.codes[rows], values=None if self.values is None else self.values[rows])

    def not_finite(self, among: np.ndarray) -> np.ndarray:
        if self.values is None:
            return np.zeros_like(among)
        return among & np.isin(np.arange(len(among)), self.codes[~np.isfinite(self.values)])

    def by_row(self) -> sparse.csr_array:
        present = self.codes >= 0
        starts = np.zeros(len(present) + 1, dtype=np.int32 if len(present) < 2**31 else np.int64)
        np.cumsum(present, out=starts[1:])
        values = np.ones(starts[-1]) if self.values is None else self.values[present]
        columns = self.codes[present].astype(starts.dtype, copy=False)
        return sparse.csr_array((values, columns, starts), shape=(len(present), len(self.positions)))


class Sparse(NamedTuple):
    """`values` is rows x columns, of float64, with no entry stored twice. `label` names the columns in errors."""

    positions: np.ndarray
    values: sparse.csc_array
    label: str = "the sparse columns"

    @property
    def entries(self) -> int:
        return self.values.nnz

    def take(self, rows: RowChoice) -> "Sparse":
        return self._replace(values=self.values[rows])

    def not_finite(self, among: np.ndarray) -> np.ndarray:
        entries = np.flatnonzero(~np.isfinite(self.values.data))
        return among & np.isin(np.arange(len(among)), self.values.indptr.searchsorted(entries, side="right") - 1)

    def by_row(self) -> sparse.csr_array:
        return self.values.tocsr()


Block = Dense | Coded | Sparse


def contiguous_columns(values: np.ndarray) -> np.ndarray:
    """`values` as float64 with each column contiguous. They are copied only if they are not so already."""
    if values.dtype == np.float64 and values.strides[0] == values.itemsize and values.flags.aligned:
        return values
    return np.asfortranarray(values, dtype=np.float64)


def canonical(values: sparse.sparray | sparse.spmatrix) -> sparse.csc_array:
    """A copy of any SciPy sparse matrix, as a `Sparse` block holds it."""
    result = sparse.csc_array(values, dtype=np.float64, copy=True)
    result.sum_duplicates()
    return result
