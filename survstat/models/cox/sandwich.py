"""The middle of the robust covariance: see "Residuals and the sandwich" in docs/methods/cox.md."""

from collections.abc import Sequence

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.linear.matrix import DesignMatrix
from survstat.losses.cox_residuals import ScoreResiduals
from survstat.models.cox.columns import by_column, column_and_centre

_HELD_CELLS = 200_000  # scores of up to 1.6 MB are not worth computing twice to save memory


class Scores:
    """The linear map from a column to the weighted score of each cluster (codes from 0), or else of each row.

    `count` is the number of clusters, if some have no rows here.
    """

    def __init__(
        self, residuals: ScoreResiduals, weights: np.ndarray, cluster: np.ndarray | None, count: int | None = None
    ) -> None:
        self._residuals = residuals
        self._weights = weights
        self._cluster = cluster
        self.count = count or (len(weights) if cluster is None else int(cluster.max()) + 1)

    def __call__(self, column: np.ndarray, centre: float) -> np.ndarray:
        scores = self._residuals(column, centre)
        scores *= self._weights
        return scores if self._cluster is None else np.bincount(self._cluster, scores, self.count)

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        """The transposed map: u such that u @ column is `values` @ the column's scores, for any column."""
        return self._residuals.adjoint(self._weights * (values if self._cluster is None else values[self._cluster]))


def score_crossproduct(
    models: Sequence[Scores], matrix: DesignMatrix | Sequence[DesignMatrix], pool: ThreadPool
) -> np.ndarray:
    """The cross-products of the scores of every column of each model in turn. They have one `matrix`, or one each."""
    matrices = [matrix] * len(models) if isinstance(matrix, DesignMatrix) else matrix
    starts = np.cumsum([0, *(each.shape[1] for each in matrices)])
    result = np.empty((starts[-1], starts[-1]))
    dense = np.concatenate([start + each.split.dense.positions for start, each in zip(starts, matrices, strict=False)])
    result[np.ix_(dense, dense)] = _of_dense_columns(models, matrices, pool)
    others = np.delete(np.arange(starts[-1]), dense)

    def fill(i: int) -> None:
        k = starts.searchsorted(others[i], "right") - 1
        scores = models[k](*column_and_centre(matrices[k], others[i] - starts[k]))
        products = [own.rmatvec(model.adjoint(scores)) for model, own in zip(models, matrices, strict=True)]
        result[others[i]] = np.concatenate(products)

    pool.map(fill, len(others))
    result[np.ix_(dense, others)] = result[np.ix_(others, dense)].T
    return result


def _of_dense_columns(models: Sequence[Scores], matrices: Sequence[DesignMatrix], pool: ThreadPool) -> np.ndarray:
    matrix = matrices[0]
    positions = matrix.split.dense.positions
    p = len(positions)
    count = models[0].count
    if len(models) > 1 or p < 3 or p * count < _HELD_CELLS or count <= len(matrix) // 2:
        pairs = zip(models, matrices, strict=True)
        scores = [by_column(model, own, own.split.dense.positions, count, pool) for model, own in pairs]
        return np.block([[left @ right.T for right in scores] for left in scores])
    # The scores would be as large as the design, so only two thirds of them are held at a time.
    thirds = [np.arange(k, p, 3) for k in range(3)]
    result = np.empty((p, p))
    held = by_column(models[0], matrix, positions[thirds[0]], count, pool)
    for a, b in zip(thirds, thirds[1:] + thirds[:1], strict=True):
        following = by_column(models[0], matrix, positions[b], count, pool)
        result[np.ix_(a, a)] = held @ held.T
        result[np.ix_(a, b)] = held @ following.T
        result[np.ix_(b, a)] = result[np.ix_(a, b)].T
        held = following
    return result
