"""The middle of the robust covariance: see "Residuals and the sandwich" in docs/methods/cox.md."""

from collections.abc import Sequence

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.linear.matrix import DesignMatrix
from survstat.losses.cox_residuals import ScoreResiduals
from survstat.models.cox.columns import by_column, column_and_centre, sparse_positions

_HELD_CELLS = 200_000  # scores of up to 1.6 MB are not worth computing twice to save memory


class Scores:
    """The linear map from a column to the weighted score of each cluster (codes from 0), or else of each row."""

    def __init__(self, residuals: ScoreResiduals, weights: np.ndarray, cluster: np.ndarray | None) -> None:
        self._residuals = residuals
        self._weights = weights
        self._cluster = cluster
        self.count = len(weights) if cluster is None else int(cluster.max()) + 1

    def __call__(self, column: np.ndarray, centre: float) -> np.ndarray:
        scores = self._residuals(column, centre)
        scores *= self._weights
        return scores if self._cluster is None else np.bincount(self._cluster, scores)

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        """The transposed map: u such that u @ column is `values` @ the column's scores, for any column."""
        return self._residuals.adjoint(self._weights * (values if self._cluster is None else values[self._cluster]))


def score_crossproduct(causes: Sequence[Scores], matrix: DesignMatrix, pool: ThreadPool) -> np.ndarray:
    """The cross-products of the scores of every column under each cause's model, with the causes one after another."""
    p = matrix.shape[1]
    result = np.empty((len(causes) * p, len(causes) * p))
    dense = np.add.outer(np.arange(len(causes)) * p, matrix.split.dense.positions).ravel()
    result[np.ix_(dense, dense)] = _of_dense_columns(causes, matrix, pool)
    others = np.add.outer(np.arange(len(causes)) * p, sparse_positions(matrix)).ravel()

    def fill(i: int) -> None:
        cause, j = divmod(others[i], p)
        scores = causes[cause](*column_and_centre(matrix, j))
        result[others[i]] = np.concatenate([matrix.rmatvec(each.adjoint(scores)) for each in causes])

    pool.map(fill, len(others))
    result[np.ix_(dense, others)] = result[np.ix_(others, dense)].T
    return result


def _of_dense_columns(causes: Sequence[Scores], matrix: DesignMatrix, pool: ThreadPool) -> np.ndarray:
    positions = matrix.split.dense.positions
    p = len(positions)
    count = causes[0].count
    if len(causes) > 1 or p < 3 or p * count < _HELD_CELLS or count <= len(matrix) // 2:
        scores = [by_column(each, matrix, positions, count, pool) for each in causes]
        return np.block([[left @ right.T for right in scores] for left in scores])
    # The scores would be as large as the design, so only two thirds of them are held at a time.
    thirds = [np.arange(k, p, 3) for k in range(3)]
    result = np.empty((p, p))
    held = by_column(causes[0], matrix, positions[thirds[0]], count, pool)
    for a, b in zip(thirds, thirds[1:] + thirds[:1], strict=True):
        following = by_column(causes[0], matrix, positions[b], count, pool)
        result[np.ix_(a, a)] = held @ held.T
        result[np.ix_(a, b)] = held @ following.T
        result[np.ix_(b, a)] = result[np.ix_(a, b)].T
        held = following
    return result
