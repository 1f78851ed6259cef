"""The head whose scores are MTLR's: a softmax over time bins, for each cause."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat.arguments import numbers
from survstat.curves.binned import BinnedCurves
from survstat.models.heads.base import Loss, LossHead, Targets
from survstat.models.mtlr.bins import complete_grid, default_grid, encode, quantile_points
from survstat.models.mtlr.start import starting_scores
from survstat.models.restoring import require_rising
from survstat.models.support import KINDS

_LEAST_MASS = 0.1  # rows' worth, in a cell at the start


@dataclass(frozen=True, eq=False, kw_only=True)
class BinnedHead(LossHead):
    """Each cause in turn has a score for every closed bin, and the open bin's is last."""

    kind: ClassVar[str] = "binned"
    takes: ClassVar[frozenset[str]] = KINDS - {"negative", "any unit"}

    points: np.ndarray  # the upper ends of the closed bins
    causes: list[str]

    @classmethod
    def of(cls, targets: Targets, points: np.ndarray | int) -> Self:
        """`points` are rising times, or else how many to place at quantiles. Some may be added, as in `mtlr`."""
        y, weights = targets.y, targets.weights
        if isinstance(points, int):
            points = default_grid(np.unique(quantile_points(y, weights, points - 1, False)), y, weights, points)
        return cls(
            points=complete_grid(points if points.any() else np.array([targets.span()[1]]), y), causes=[*y.causes]
        )

    @property
    def size(self) -> int:
        return len(self.points) * max(len(self.causes), 1) + 1

    def loss(self, targets: Targets) -> Loss:
        return encode(targets.y, self.points, False).loss(targets.weights).evaluate

    def start(self, targets: Targets) -> np.ndarray:
        mass = np.exp(starting_scores(encode(targets.y, self.points, False), targets.case_weights, True, True))
        mass, least = mass / mass.sum(), np.full(len(mass), _LEAST_MASS / len(targets.y))
        if targets.y.entry is not None:  # late entrants can show what happens where next to no probability is left
            closed = mass[:-1].reshape(-1, len(self.points))
            left = closed.sum(axis=0)[::-1].cumsum()[::-1] + mass[-1]
            least *= np.append(np.tile(left, len(closed)), left[-1]).clip(1e-200)
        return np.log(np.maximum(mass, least))

    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> BinnedCurves:
        return BinnedCurves(self.points, _transposed, scores.T, index, tuple(self.causes))

    def risk(self, scores: np.ndarray) -> np.ndarray:
        """The time lost before the last time point."""
        return self.points[-1] - self.curves(scores, pd.RangeIndex(scores.shape[1])).rmst(self.points[-1])

    def check(self, n_strata: int) -> None:
        require_rising("time points", numbers("points", self.points, least=0))
        if not self.points.any() or not all(isinstance(cause, str) for cause in self.causes):
            raise ValueError("its time points or causes are not valid")


def _transposed(scores: np.ndarray) -> np.ndarray:
    return np.array(scores.T, order="C")
