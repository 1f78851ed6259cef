"""A row-wise loss as a function of linear coefficients."""

import numpy as np

from survstat.losses.base import RowLoss
from survstat.optimize.sweep import sweep
from survstat.optimize.threads import Team

_PIECE_WORK = 1_500_000  # multiply-adds that make a piece worth handing to another thread: about 0.2 ms
_MOST_PIECES = 64
_MOST_CELLS = 16_000_000  # in the pieces' partial sums
_ROWS_PER_SCORE = 48  # the curvature pools rows down to about this many for each score


class LinearLoss:
    """The mean loss of scores = coefficients.T @ features, where `features` is features x rows.

    The rows are cut into pieces that depend on the problem alone, and the pieces are summed in order, so results
    do not depend on the number of threads.
    """

    def __init__(self, loss: RowLoss, features: np.ndarray, team: Team) -> None:
        self._loss, self._features, self._team = loss, features, team
        self._total = float(loss.weights.sum())
        width, n = features.shape
        scores = loss.n_scores
        work = n * scores * (width + 20)  # the loss itself costs about as much as 20 features
        most = min(_MOST_PIECES, _MOST_CELLS // (scores * (scores + width)), n // 256)
        pieces = 1
        # Two pieces pay off early; finer ones only once handing them out is a small share of their time.
        while 2 * pieces <= most and work >= 2 * _PIECE_WORK * pieces**2:
            pieces *= 2
        self._edges = [n * i // pieces for i in range(pieces + 1)]
        self._gradients = np.empty((pieces, width, scores))
        self.evaluations = 0

    def __call__(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and its gradient (features x scores)."""
        return self._sweep(coefficients, None)

    def with_information(self, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Also an estimate of the mean curvature in the scores: the mean outer product of the rows' gradients."""
        scores = self._loss.n_scores
        outer = np.empty((len(self._gradients), scores, scores))
        value, gradient = self._sweep(coefficients, outer)
        lower = outer.sum(axis=0) / self._total
        information = lower + lower.T
        information.flat[:: scores + 1] /= 2
        return value, gradient, information

    def _sweep(self, coefficients: np.ndarray, outer: np.ndarray | None) -> tuple[float, np.ndarray]:
        loss, edges, gradients = self._loss, self._edges, self._gradients
        pool = max(1, loss.n_rows // (_ROWS_PER_SCORE * max(loss.n_scores, 100)))

        def piece(i: int) -> float:
            part = None if outer is None else outer[i]
            return sweep(loss, self._features, coefficients, edges[i], edges[i + 1], gradients[i], part, pool)

        self.evaluations += 1
        value = sum(self._team.map(piece, len(gradients)))
        gradient = gradients[0] if len(gradients) == 1 else gradients.sum(axis=0)
        return value / self._total, gradient / self._total
