"""A row-wise loss as a function of linear coefficients."""

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.losses.base import RowLoss
from survstat.models.mtlr.linear_loss_kernel import LossAndGradient

_PIECE_WORK = 400_000  # multiply-adds that make a piece worth handing to another thread: about 50 microseconds
_LOSS_COST = 20  # the loss itself costs about as much as this many features
_LEAST_PIECE_ROWS = 250
_MOST_PIECES = 64
_MOST_CELLS = 16_000_000  # in the pieces' partial sums
_ROWS_PER_SCORE = 48  # the curvature pools rows down to about this many for each score
_FEW_SCORES = 128  # up to which it pools none: it is cheap, and a fit then takes one path however its rows are divided


class LinearLoss:
    """The mean loss of scores = coefficients.T @ features, where `features` is features x rows.

    The rows are cut into pieces that depend on the problem alone, and the pieces are summed in order, so results
    do not depend on the number of threads.
    """

    def __init__(self, loss: RowLoss, features: np.ndarray, thread_pool: ThreadPool) -> None:
        width, n = features.shape
        scores = loss.n_scores
        work = n * scores * (width + _LOSS_COST)
        most = min(_MOST_PIECES, _MOST_CELLS // (scores * (scores + width)), n // _LEAST_PIECE_ROWS)
        pieces = 1
        # Finer pieces balance the threads better, but each has partial sums to add up.
        while 2 * pieces <= most and work >= 2 * _PIECE_WORK * pieces**2:
            pieces *= 2
        self._task = LossAndGradient(loss, features, pieces, thread_pool.size)
        self._thread_pool = thread_pool
        self._shape = (pieces, scores, scores)
        self._total = float(loss.weights.sum())
        self._sketch_rows = 1 if scores <= _FEW_SCORES else max(1, n // (_ROWS_PER_SCORE * scores))

    def __call__(self, coefficients: np.ndarray, outer: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        """The value and its gradient (features x scores)."""
        task = self._task
        task.set_coefficients(coefficients, outer, self._sketch_rows)
        self._thread_pool.run(task, self._shape[0])
        return float(task.values.sum()) / self._total, task.gradients.sum(axis=0) / self._total

    def with_information(self, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Also an estimate of the mean curvature in the scores: the mean outer product of the rows' gradients."""
        outer = np.empty(self._shape)
        value, gradient = self(coefficients, outer)
        lower = outer.sum(axis=0) / self._total
        information = lower + lower.T
        information.flat[:: len(lower) + 1] /= 2
        return value, gradient, information
