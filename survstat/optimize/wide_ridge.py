"""Ridge with more dense columns than rows. See "Wide ridge" in docs/methods/elastic-net.md."""

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.optimize.coordinate import ElasticNet, ScoreLoss, Solution
from survstat.optimize.coordinate_columns import DenseColumns

_LEAST_EIGENVALUE = 1e-13  # as a share of the largest. Smaller ones are rounding


class WideRidge:
    """As `ElasticNet` without `l1`, but on the principal axes of the penalised columns, of which there are few.

    The optimum is a combination of the rows, so nothing is lost. It overwrites `columns`.
    """

    def __init__(
        self,
        loss: ScoreLoss,
        columns: DenseColumns,
        offset: np.ndarray | None,
        l2: np.ndarray,
        thread_pool: ThreadPool,
        tolerance: float,
    ) -> None:
        n = columns.n_rows
        self._unpenalised = np.flatnonzero(l2 == 0)
        unpenalised = columns.array[self._unpenalised]
        self._scale = (l2 > 0) / np.sqrt(np.where(l2 > 0, l2, 1))  # which makes the penalty the same for all
        self._scaled = columns.array
        self._scaled *= self._scale[:, None]

        values, vectors = np.linalg.eigh(self._scaled.T @ self._scaled)
        kept = values > _LEAST_EIGENVALUE * values[-1]
        values = values[kept]
        axes = vectors.T[kept] * np.sqrt(n)
        self._to_rows = axes / values[:, None]

        reduced = np.vstack([unpenalised, axes])
        penalties = np.concatenate([np.zeros(len(unpenalised)), n / values])
        inner_columns = DenseColumns(reduced.copy(), thread_pool)
        self._inner = ElasticNet(loss, inner_columns, offset, 0 * penalties, penalties, thread_pool, tolerance)
        self.null = self._expand(self._inner.null)
        at = loss.evaluate(self._inner.null.beta @ reduced + (0 if offset is None else offset))
        self.null_gradient = np.abs(self._scaled @ at.gradient) * np.sqrt(l2) / loss.total

    def _expand(self, solution: Solution) -> Solution:
        """A solution on the axes, as one on the columns."""
        count = len(self._unpenalised)
        beta = self._scaled @ (solution.beta[count:] @ self._to_rows) * self._scale
        beta[self._unpenalised] = solution.beta[:count]
        diverging = solution.diverging
        if diverging is not None:
            diverging = self._unpenalised[diverging[diverging < count]]
        return solution._replace(beta=beta, diverging=diverging)

    def solve(self, lam: float) -> Solution:
        """The optimum at `lam`, which must be below that of the call before."""
        return self._expand(self._inner.solve(lam))
