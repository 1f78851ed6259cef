"""A loss as boosting sees it: a function of a few scores for each row, and of a level that all rows share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survstat.learners.heads import BoostedScores, CurvedHead, Targets

_CELLS = 32_768  # of the head's scores in a block of rows, which then stays in the cache
_STEP = 1e-4
_LEAST_CURVATURE = 0.02  # as a share of the mean


class Point(NamedTuple):
    value: float
    gradient: np.ndarray  # boosted scores x rows
    level_gradient: np.ndarray
    curvature: np.ndarray | None = None  # like `gradient`, where it comes at no cost


class Objective(ABC):
    """The loss of some rows.

    Attributes:
        weights: What each row counts for in a least-squares fit to the gradient.
    """

    def __init__(self, boosted: BoostedScores, targets: Targets) -> None:
        self.boosted = boosted
        self.squares = boosted.head.squares
        self.weights = boosted.head.weights(targets)

    @staticmethod
    def of(boosted: BoostedScores, targets: Targets) -> "Objective":
        return (_Whole if isinstance(boosted.head, CurvedHead) else _ByRow)(boosted, targets)

    @abstractmethod
    def __call__(self, f: np.ndarray, level: np.ndarray) -> Point: ...

    def curvature(self, f: np.ndarray, level: np.ndarray, at: Point) -> np.ndarray:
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


class _Whole(Objective):
    """A loss with one score, which may tie the rows together."""

    def __init__(self, boosted: BoostedScores, targets: Targets) -> None:
        super().__init__(boosted, targets)
        assert isinstance(boosted.head, CurvedHead)
        self._curved = boosted.head.curved(targets)

    def __call__(self, f: np.ndarray, level: np.ndarray) -> Point:
        value, gradient, curvature = self._curved(f + level[0] if level[0] else f)
        return Point(value, gradient, gradient.sum(axis=1) if self.boosted.free.size else np.zeros(1), curvature)


class _ByRow(Objective):
    """A sum over rows. The head's scores, which may be many, exist for one block of rows at a time."""

    def __init__(self, boosted: BoostedScores, targets: Targets) -> None:
        super().__init__(boosted, targets)
        size = max(_CELLS // boosted.head.size, 256)
        blocks = [slice(first, first + size) for first in range(0, len(targets.y), size)]
        self._blocks = [(rows, boosted.head.loss(targets.take(rows))) for rows in blocks]

    def __call__(self, f: np.ndarray, level: np.ndarray) -> Point:
        boosted = self.boosted
        value = 0.0
        gradient = np.empty_like(f)
        total = np.zeros(len(level))
        for rows, loss in self._blocks:
            part, slopes = loss(boosted.scores(f[:, rows], level))
            value = value + part
            gradient[:, rows] = boosted.basis.T @ slopes
            total += slopes.sum(axis=1)
        return Point(value, gradient, total)


def held_out_loss(boosted: BoostedScores, targets: Targets, folds: list[np.ndarray]) -> Callable[[list, list], float]:
    """From each fold's scores and level to the mean loss of their rows.

    A loss that ties rows together is taken over all the folds at once, since a small fold has too few comparisons.
    """
    pooled = targets.take(np.concatenate(folds))
    total = float(pooled.case_weights.sum())
    if isinstance(boosted.head, CurvedHead):
        criterion = boosted.head.criterion(pooled)
        return lambda scores, levels: criterion(np.hstack(list(map(boosted.scores, scores, levels)))) / total
    parts = [_ByRow(boosted, targets.take(rows)) for rows in folds]
    return lambda scores, levels: sum(p(f, at).value for p, f, at in zip(parts, scores, levels, strict=True)) / total
