"""Ridge with more columns than rows."""

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.optimize.coordinate import ElasticNet, ScoreLoss, Solution


class WideRidge:
    """As `ElasticNet` without `l1`, but on the principal axes of the penalised columns, of which there are few.

    The optimum is a combination of the rows, so nothing is lost.
    """

    def __init__(
        self,
        loss: ScoreLoss,
        columns: np.ndarray,
        offset: np.ndarray | None,
        l1: np.ndarray,
        l2: np.ndarray,
        thread_pool: ThreadPool,
        tolerance: float,
    ) -> None:
        self._free = np.flatnonzero(l2 == 0)
        n = columns.shape[1]
        self._root = (l2 > 0) / np.sqrt(np.where(l2 > 0, l2, 1))
        free = columns[self._free]
        columns *= self._root[:, None]  # now the penalty is the same for all
        values, vectors = np.linalg.eigh(columns.T @ columns)
        kept = values > 1e-13 * values[-1]
        values = values[kept]
        axes = vectors.T[kept] * np.sqrt(n)
        self._columns = columns
        self._to_rows = axes / values[:, None]
        reduced = np.vstack([free, axes])
        penalties = np.concatenate([np.zeros(len(free)), n / values])
        self._inner = ElasticNet(loss, reduced.copy(), offset, 0 * penalties, penalties, thread_pool, tolerance)
        self.null = self._expand(self._inner.null)
        at = loss.evaluate(self._inner.null.beta @ reduced + (0 if offset is None else offset))
        self.pull = np.abs(columns @ at.gradient) * np.sqrt(l2) / loss.total

    def _expand(self, solution: Solution) -> Solution:
        count = len(self._free)
        beta = self._columns @ (solution.beta[count:] @ self._to_rows) * self._root
        beta[self._free] = solution.beta[:count]
        running = solution.diverging
        return solution._replace(beta=beta, diverging=None if running is None else self._free[running[running < count]])

    def solve(self, lam: float) -> Solution:
        return self._expand(self._inner.solve(lam))
