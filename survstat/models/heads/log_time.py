"""The head whose score is a log time."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat.arguments import number
from survstat.curves.accelerated import AcceleratedCurves, check_residual_curve, residual_curve
from survstat.models.heads.base import Head, Targets


@dataclass(frozen=True, eq=False, kw_only=True)
class LogTimeHead(Head):
    """A row's curve is the Kaplan-Meier curve of the residuals, moved to its score."""

    kind: ClassVar[str] = "log-time"
    takes: ClassVar[frozenset[str]] = frozenset({"offset"})

    residuals: np.ndarray = field(default_factory=lambda: np.zeros(0))
    survival: np.ndarray = field(default_factory=lambda: np.zeros(0))
    last_time: float = 1.0

    def finish(self, scores: np.ndarray, targets: Targets) -> Self:
        y = targets.y
        residuals, survival = residual_curve(np.log(y.time) - scores[0], y.event, targets.weights)
        return replace(self, residuals=residuals, survival=survival, last_time=float(y.time.max()))

    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> AcceleratedCurves:
        return AcceleratedCurves(self.residuals, self.survival, scores[0], index, self.last_time)

    def risk(self, scores: np.ndarray) -> np.ndarray:
        return -scores[0]

    def check(self, n_strata: int) -> None:
        check_residual_curve(self.residuals, self.survival)
        number("last_time", self.last_time, least=1e-100)
