"""A loss as boosting sees it: a function of a few scores for each row, and of a level that all rows share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survstat.data.rows import Rows
from survstat.learners.heads import BoostedScores, CurvedHead, case_weights

_CELLS = 32_768  # of the head's scores in a block of rows, which then stays in the cache
_LEAST_ROWS = 256  # in a block, which repay a call
_STEP = 1e-4  # in a score, for a forward difference of the gradient
_LEAST_CURVATURE = 0.02  # as a share of the mean, so that a flat loss gives no endless Newton step


class LossAtScores(NamedTuple):
    """A loss and its derivatives."""

    value: float
    gradient: np.ndarray  # boosted scores x rows
    level_gradient: np.ndarray
    curvature: np.ndarray | None = None  # like `gradient`, where it comes at no cost


class BoostObjective(ABC):
    """The loss of some rows.

    Attributes
    ----------
    weights : ndarray
        What each row counts for in a least-squares fit to the gradient.
    """

    def __init__(self, boosted: BoostedScores, outcomes: Rows) -> None:
        self.boosted = boosted
        self.squares = boosted.head.squares
        self.weights = boosted.head.weights(outcomes)

    @staticmethod
    def of(boosted: BoostedScores, outcomes: Rows) -> "BoostObjective":
        return (_OneScoreObjective if isinstance(boosted.head, CurvedHead) else _RowwiseObjective)(boosted, outcomes)

    @abstractmethod
    def __call__(self, f: np.ndarray, level: np.ndarray) -> LossAtScores: ...

    def curvature(self, f: np.ndarray, level: np.ndarray, at: LossAtScores) -> np.ndarray:
        """Each row's second derivative in each score, kept above 0.

        Without a formula it is found by differences. A score that changes with time is scaled as the steady one before
        it is, and learns more slowly, so it can borrow that one's.
        """
        if at.curvature is not None:
            return at.curvature
        curvature = np.empty_like(f)
        for k, direction in enumerate(self.boosted.basis.T):
            if self.boosted.orders[k]:
                curvature[k] = curvature[k - 1]
            else:
                curvature[k] = np.abs(self(f, level + _STEP * direction).gradient[k] - at.gradient[k]) / _STEP
        mean = curvature.sum(axis=1, keepdims=True) / self.weights.sum()
        return np.maximum(curvature, _LEAST_CURVATURE * mean * self.weights)


class _OneScoreObjective(BoostObjective):
    """A loss with one score, which may tie the rows together."""

    def __init__(self, boosted: BoostedScores, outcomes: Rows) -> None:
        super().__init__(boosted, outcomes)
        assert isinstance(boosted.head, CurvedHead)
        self._curved = boosted.head.curved(outcomes)

    def __call__(self, f: np.ndarray, level: np.ndarray) -> LossAtScores:
        value, gradient, curvature = self._curved(f + level[0])
        return LossAtScores(value, gradient, gradient.sum(axis=1), curvature)


class _RowwiseObjective(BoostObjective):
    """A sum over rows. The head's scores, which may be many, exist for one block of rows at a time."""

    def __init__(self, boosted: BoostedScores, outcomes: Rows) -> None:
        super().__init__(boosted, outcomes)
        size = max(_CELLS // boosted.head.size, _LEAST_ROWS)
        blocks = [slice(first, first + size) for first in range(0, len(outcomes), size)]
        positions = np.arange(len(outcomes))
        self._blocks = [(rows, boosted.head.loss(outcomes.take(positions[rows]))) for rows in blocks]

    def __call__(self, f: np.ndarray, level: np.ndarray) -> LossAtScores:
        boosted = self.boosted
        value = 0.0
        gradient = np.empty_like(f)
        total = np.zeros(len(level))
        for rows, loss in self._blocks:
            part, slopes = loss(boosted.scores(f[:, rows], level))
            value = value + part
            gradient[:, rows] = boosted.basis.T @ slopes
            total += slopes.sum(axis=1)
        return LossAtScores(value, gradient, total)


def held_out_loss(boosted: BoostedScores, outcomes: Rows, folds: list[np.ndarray]) -> Callable[[list, list], float]:
    """From each fold's scores and level to the mean loss of their rows.

    A loss that ties rows together is taken over all the folds at once, since a small fold has too few comparisons.
    """
    pooled = outcomes.take(np.concatenate(folds))
    total = float(case_weights(pooled).sum())
    if isinstance(boosted.head, CurvedHead):
        criterion = boosted.head.criterion(pooled)
        return lambda scores, levels: criterion(np.hstack(list(map(boosted.scores, scores, levels)))) / total
    parts = [_RowwiseObjective(boosted, outcomes.take(rows)) for rows in folds]
    return lambda scores, levels: sum(p(f, at).value for p, f, at in zip(parts, scores, levels, strict=True)) / total
