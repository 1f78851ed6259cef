"""Heads whose score is a log time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat.curves.accelerated import AcceleratedCurves, check_residual_curve, residual_curve
from survstat.data.rows import Rows
from survstat.learners.heads.base import LEAST_TIME, Curved, CurvedHead, Head
from survstat.learners.heads.outcomes import case_weights
from survstat.learners.heads.specs import BoostingLossSpec, LossSpec
from survstat.losses.buckley_james import Imputation
from survstat.losses.gehan import GehanLoss
from survstat.nonparametric.censoring import MOST_WEIGHT, event_weights
from survstat.results.codecs import Number
from survstat.results.saving import Reader, saved


@dataclass(frozen=True, eq=False, kw_only=True)
class LogTimeHead(Head):
    """A row's curve is the Kaplan-Meier curve of the residuals, moved to its score."""

    kind: ClassVar[str] = "log-time"
    takes: ClassVar[frozenset[str]] = frozenset({"offset"})

    residuals: np.ndarray = field(default_factory=lambda: np.zeros(0))
    survival: np.ndarray = field(default_factory=lambda: np.zeros(0))
    last_time: float = field(default=1.0, metadata=saved(Number(least=LEAST_TIME)))

    def finish(self, scores: np.ndarray, rows: Rows) -> Self:
        y = rows.y
        residuals, survival = residual_curve(np.log(y.time) - scores[0], y.event, rows.weights)
        return replace(self, residuals=residuals, survival=survival, last_time=float(y.time.max()))

    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> AcceleratedCurves:
        return AcceleratedCurves(self.residuals, self.survival, scores[0], index, self.last_time)

    def risk(self, scores: np.ndarray) -> np.ndarray:
        return -scores[0]

    def _check_saved(self, file: Reader) -> None:
        check_residual_curve(self.residuals, self.survival)


@dataclass(frozen=True, eq=False, kw_only=True)
class IPCWHead(LogTimeHead, CurvedHead):
    """Least squares on the events' log times, each weighted by the inverse of its chance of not being censored."""

    kind: ClassVar[str] = "ipcw"
    specs: ClassVar[tuple[LossSpec, ...]] = (
        BoostingLossSpec("ipcw", "least squares with censoring weights", "log time ratios"),
    )
    squares = True

    def weights(self, rows: Rows) -> np.ndarray:
        return np.minimum(event_weights(rows.y, rows.weights), MOST_WEIGHT * case_weights(rows))

    def curved(self, rows: Rows) -> Curved:
        log_time = np.log(rows.y.time)
        weights = self.weights(rows)[None]

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            errors = scores - log_time
            gradient = weights * errors
            return float(gradient[0] @ errors[0]) / 2, gradient, weights

        return evaluate

    def start(self, rows: Rows) -> np.ndarray:
        return np.array([np.average(np.log(rows.y.time), weights=self.weights(rows))])


@dataclass(frozen=True, eq=False, kw_only=True)
class BuckleyJamesHead(LogTimeHead, CurvedHead):
    """Least squares on log times, the censored ones imputed from the scores. The gradient holds the imputation fixed.

    The level of the scores is left to the residuals' curve.
    """

    kind: ClassVar[str] = "buckley-james"
    specs: ClassVar[tuple[LossSpec, ...]] = (
        BoostingLossSpec("buckley-james", "Buckley-James least squares", "log time ratios"),
    )
    has_level = False
    squares = True

    def curved(self, rows: Rows) -> Curved:
        log_time = np.log(rows.y.time)
        weights = case_weights(rows)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            residuals = Imputation(log_time - scores[0], rows.y.event, rows.weights).residuals
            errors = weights @ residuals / weights.sum() - residuals
            gradient = weights * errors
            return float(gradient @ errors) / 2, gradient[None], weights[None]

        return evaluate

    def criterion(self, rows: Rows) -> Callable[[np.ndarray], float]:
        """Gehan's loss. Under heavy censoring the squares of imputed residuals can grow as the scores get better."""
        loss = GehanLoss(np.log(rows.y.time), rows.y.event, rows.weights)
        return lambda scores: loss.at(scores[0]).evaluate()[0] * float(case_weights(rows).sum())

    def start(self, rows: Rows) -> np.ndarray:
        return np.array([np.average(np.log(rows.y.time), weights=rows.weights)])
