"""The head whose scores are MTLR's: a softmax over time bins, for each cause."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.ordering import middles
from survstat.curves.binned import BinnedCurves, transposed
from survstat.curves.tail import ContinuedCurves
from survstat.data.rows import Rows
from survstat.fitting.checks import KINDS
from survstat.learners.heads.base import Loss, LossHead
from survstat.learners.heads.boosted_scores import BIN_PRIOR, DEGREE, BoostedScores, polynomials
from survstat.learners.heads.outcomes import case_weights, time_span
from survstat.learners.heads.specs import BoostingLossSpec, LossSpec, NetworkLossSpec
from survstat.learners.heads.time_bins import mtlr_breaks
from survstat.models.mtlr.bins import encode
from survstat.models.mtlr.grid import complete_grid
from survstat.models.mtlr.start import starting_scores
from survstat.results.codecs import Array, ListOf, Text
from survstat.results.saving import Reader, require, saved

_LEAST_MASS = 0.1  # rows' worth, in a cell at the start
_LEAST_SURVIVAL = 1e-200  # by which that is scaled, so that its log stays finite


@dataclass(frozen=True, eq=False, kw_only=True)
class BinnedHead(LossHead):
    """Each cause in turn has a score for every closed bin, and the open bin's is last."""

    kind: ClassVar[str] = "binned"
    takes: ClassVar[frozenset[str]] = KINDS - {"negative", "any unit"}
    specs: ClassVar[tuple[LossSpec, ...]] = (
        BoostingLossSpec(
            "mtlr", "MTLR likelihood", "log odds of the bin against the open one", options=("breaks", "time_degree")
        ),
        NetworkLossSpec("mtlr", "multi-task logistic regression", options=("breaks",), closed=True, shared_shape=False),
    )

    points: np.ndarray = field(metadata=saved(Array(None, least=0, order="rising")))  # the closed bins' upper ends
    causes: list[str] = field(metadata=saved(ListOf(Text(), into=list)))

    @classmethod
    def make(cls, name: str, rows: Rows, **options: Any) -> Self:
        """The option `breaks` has rising times. Some may be added, as in `mtlr`."""
        y = rows.y
        points = options.pop("breaks")
        points = complete_grid(points if points.any() else np.array([time_span(rows)[1]]), y)
        return cls(points=points, causes=[*y.causes], **options)

    @classmethod
    def boosted_scores(
        cls, name: str, rows: Rows, breaks: np.ndarray | None = None, time_degree: int = DEGREE, **options: Any
    ) -> BoostedScores:
        """Each score moves the cells as a polynomial added to the log odds of one cause's hazard would, at first."""
        y = rows.y
        if breaks is None:
            breaks = mtlr_breaks(y, rows.weights, time_span(rows)[1])
        elif not len(breaks):
            raise InputError(f"breaks must have a time above 0 for loss={name!r}")
        head = cls.make(name, rows, breaks=breaks, **options)
        start = head.start(rows)
        bins = len(head.points)
        mass = np.exp(start[:-1]).reshape(-1, bins)
        hazards = mass / (mass.sum(axis=0)[::-1].cumsum()[::-1] + np.exp(start[-1]))
        place = head.points.searchsorted(middles(np.maximum(y.lower, 0), y.upper)).clip(max=bins)
        columns = []
        orders = list[int]()
        for k, hazard in enumerate(hazards):
            own = y.event if y.cause is None else y.cause == k + 1
            shapes = polynomials(np.bincount(place[own], case_weights(rows)[own], bins + 1)[:bins], time_degree)
            lost = -(shapes * hazard[:, None]).cumsum(axis=0)
            cells = np.tile(lost, (len(hazards), 1))
            cells[k * bins : (k + 1) * bins] += shapes
            columns.append(np.vstack([cells - lost[-1], np.zeros(shapes.shape[1])]))
            orders += range(shapes.shape[1])
        return BoostedScores(head, start, np.hstack(columns), np.array(orders), np.eye(head.size), prior=BIN_PRIOR)

    @property
    def breaks(self) -> np.ndarray:
        return self.points.copy()

    @property
    def runs(self) -> np.ndarray:
        return np.arange(len(self.points) * max(len(self.causes), 1)).reshape(-1, len(self.points))

    @property
    def size(self) -> int:
        return len(self.points) * max(len(self.causes), 1) + 1

    def loss(self, rows: Rows) -> Loss:
        return encode(rows.y, self.points, False).loss(rows.weights).evaluate

    def start(self, rows: Rows) -> np.ndarray:
        mass = np.exp(starting_scores(encode(rows.y, self.points, False), case_weights(rows), True, True))
        mass /= mass.sum()
        least = np.full(len(mass), _LEAST_MASS / len(rows.y))
        if rows.y.entry is not None:  # late entrants can show what happens where next to no probability is left
            closed = mass[:-1].reshape(-1, len(self.points))
            left = closed.sum(axis=0)[::-1].cumsum()[::-1] + mass[-1]
            least *= np.append(np.tile(left, len(closed)), left[-1]).clip(_LEAST_SURVIVAL)
        return np.log(np.maximum(mass, least))

    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> ContinuedCurves:
        return ContinuedCurves(BinnedCurves(self.points, transposed, scores.T, index, tuple(self.causes)))

    def risk(self, scores: np.ndarray) -> np.ndarray:
        """The time lost before the last time point."""
        return self.points[-1] - self.curves(scores, pd.RangeIndex(scores.shape[1])).rmst(self.points[-1])

    def _check_saved(self, file: Reader) -> None:
        require(self.points.any(), "it has no time point above 0")
