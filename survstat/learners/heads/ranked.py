"""Heads that add a ranking term to a likelihood. The term is a mean over pairs, and counts once for each row."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from survstat._util.arguments import number
from survstat.data.rows import Rows
from survstat.learners.heads.base import Loss
from survstat.learners.heads.binned import BinnedHead
from survstat.learners.heads.hazard import CoxHead
from survstat.learners.heads.logistic import LogisticHead
from survstat.learners.heads.outcomes import case_weights
from survstat.learners.heads.specs import LossSpec, NetworkLossSpec
from survstat.losses.ranking import deephit_ranking, separation
from survstat.models.mtlr.grid import complete_grid
from survstat.results.codecs import Array
from survstat.results.saving import saved

_LEAST_SIGMA = 0.01  # the ranking term reaches exp(1 / sigma), which must be finite when summed over pairs


@dataclass(frozen=True, eq=False, kw_only=True)
class DeepHitHead(BinnedHead):
    """MTLR's scores. An event's incidence at its own time should exceed that of each row known to last longer.

    Both rows must have entered by the start of the event's bin, since a later entrant was selected for lasting.
    """

    kind: ClassVar[str] = "deephit"
    specs: ClassVar[tuple[LossSpec, ...]] = (
        NetworkLossSpec(
            "deephit", "DeepHit", options=("breaks", "ranking", "sigma"), closed=True, shared_shape=False, by_cause=True
        ),
    )

    ranking: float = 0.01
    sigma: float = 0.1

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranking", number("ranking", self.ranking, least=0))
        object.__setattr__(self, "sigma", number("sigma", self.sigma, least=_LEAST_SIGMA))

    def loss(self, rows: Rows) -> Loss:
        likelihood = super().loss(rows)
        y = rows.y
        m = len(self.points)
        if not self.ranking:
            return likelihood
        order = y.lower.argsort(kind="stable")
        upper = y.upper[order]
        weights = case_weights(rows)[order]
        back = order.argsort()
        bins = self.points.searchsorted(upper)
        later = y.lower[order].searchsorted(upper, "right")
        first_cell = 0 if y.cause is None else m * (y.cause[order] - 1).astype(np.intp)  # of the row's cause
        cells = np.where(bins < m, first_cell + bins, -1)
        entered = np.zeros(len(y), dtype=np.intp)  # the first bin that a row is followed from the start of
        if y.entry is not None:
            entered = np.append(0, self.points).searchsorted(y.entry[order])
            cells[entered > bins] = -1
        factor = self.ranking * float(weights.sum())

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = likelihood(scores)
            term, slopes = deephit_ranking(scores.take(order, axis=1), m, cells, later, entered, weights, self.sigma)
            slopes *= factor
            gradient += slopes.take(back, axis=1)
            return value + factor * term, gradient

        return evaluate


@dataclass(frozen=True, eq=False, kw_only=True)
class LuckHead(CoxHead):
    """Cox's score, which gives the curves, then a logit at each of `points` for telling the living from the dead."""

    kind: ClassVar[str] = "luck"
    takes: ClassVar[frozenset[str]] = frozenset({"censored at 0", "event at 0"})
    specs: ClassVar[tuple[LossSpec, ...]] = (
        NetworkLossSpec(
            "luck",
            "Cox's partial likelihood and a ranking term",
            options=("breaks", "ranking", "ties"),
            closed=True,
            most_breaks=10,
            shared_shape=False,
            compares_rows=True,
            has_optimum=False,
        ),
    )

    points: np.ndarray = field(metadata=saved(Array(None, order="rising")))
    ranking: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "ranking", number("ranking", self.ranking, least=0))

    @classmethod
    def make(cls, name: str, rows: Rows, **options: Any) -> Self:
        return cls(points=complete_grid(options.pop("breaks"), rows.y), **options)

    @property
    def breaks(self) -> np.ndarray:
        return self.points.copy()

    @property
    def runs(self) -> np.ndarray:
        return np.arange(1, self.size)[None]

    @property
    def size(self) -> int:
        return 1 + len(self.points)

    def loss(self, rows: Rows) -> Loss:
        cox = self.kernel(rows)
        y = rows.y
        weights = np.ascontiguousarray(case_weights(rows))
        event = y.event
        factor = self.ranking * float(weights.sum())
        passed = np.where(event, self.points.searchsorted(y.lower), self.points.searchsorted(y.lower, "right"))

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = cox(scores[0])
            term, slopes = separation(scores[1:], passed, event.view(np.uint8), weights)
            return value + factor * term, np.concatenate([gradient[None], factor * slopes])

        return evaluate

    def start(self, rows: Rows) -> np.ndarray:
        return np.append(0, LogisticHead(points=self.points, causes=[]).start(rows))
