"""Passes over the columns of a design matrix, of which each thread has only one in full at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.linear.matrix import DesignMatrix

ColumnMap = Callable[[np.ndarray, float], np.ndarray]  # of a column, and of what is to be subtracted from it


def column_and_centre(matrix: DesignMatrix, j: int) -> tuple[np.ndarray, float]:
    """An array and a number whose difference is column j. A dense column is not copied."""
    dense = matrix.split.dense
    k = dense.positions.searchsorted(j)
    if k < len(dense.positions) and dense.positions[k] == j:
        return dense.values[:, k], matrix.centre[j]
    return matrix.column(j), 0.0


def sparse_positions(matrix: DesignMatrix) -> np.ndarray:
    """The columns that are coded or sparse."""
    return np.delete(np.arange(matrix.shape[1]), matrix.split.dense.positions)


def by_column(
    compute: ColumnMap, matrix: DesignMatrix, positions: Sequence[int] | np.ndarray, length: int, pool: ThreadPool
) -> np.ndarray:
    """The results of `compute` for the columns at `positions`, as those columns x `length`."""
    out = np.empty((len(positions), length))

    def fill(i: int) -> None:
        out[i] = compute(*column_and_centre(matrix, positions[i]))

    pool.map(fill, len(out))
    return out
