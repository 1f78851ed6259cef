"""Heads whose one score multiplies a baseline hazard."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat.curves.step import StepCurves
from survstat.data.rows import Rows
from survstat.learners.heads.base import Curved, CurvedHead, Head
from survstat.learners.heads.outcomes import case_weights, outcomes_of
from survstat.learners.heads.specs import BoostingLossSpec, LossSpec, NetworkLossSpec
from survstat.losses.cox import TIES, CoxLoss
from survstat.losses.smooth_concordance import SmoothConcordanceLoss
from survstat.models.cox.baseline import Baseline, BaselineCodec
from survstat.models.cox.estimate import fit_cox
from survstat.nonparametric.censoring import MOST_WEIGHT, event_weights
from survstat.results.codecs import Number
from survstat.results.saving import saved

_RIGHT_CENSORED = frozenset({"entry", "censored at 0", "event at 0", "negative"})
_RIDGE = 0.01  # keeps the slope finite when the scores order the rows perfectly
_LABEL = "the Cox model of the scores"
_SMOOTHING = 0.1  # the width of the sigmoid that judges scores, in their standard deviations


@dataclass(frozen=True, eq=False, kw_only=True)
class _Proportional(Head):
    """A head whose curves are Cox's. It has a `baseline` once it is finished."""

    # With interval censoring, the hazard may end at infinity.
    baseline: Baseline | None = field(default=None, metadata=saved(BaselineCodec(finite=False)))

    def _with_baseline(self, baseline: Baseline) -> Self:
        return replace(self, baseline=replace(baseline, variance=None))  # which would ignore the scores' own errors

    def _log_risk(self, scores: np.ndarray) -> np.ndarray:
        return scores[0]

    def risk(self, scores: np.ndarray) -> np.ndarray:
        return scores[0]

    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> StepCurves:
        assert self.baseline is not None
        groups = np.where(np.isnan(scores[0]), -1, 0 if strata is None else strata)
        return self.baseline.curves(self._log_risk(scores), groups, index)


@dataclass(frozen=True, eq=False, kw_only=True)
class CoxHead(_Proportional, CurvedHead):
    """The score is a log hazard ratio, fitted by the partial likelihood."""

    kind: ClassVar[str] = "cox"
    takes: ClassVar[frozenset[str]] = _RIGHT_CENSORED | {"strata", "offset"}
    specs: ClassVar[tuple[LossSpec, ...]] = (
        BoostingLossSpec("cox", "Cox partial likelihood", "log hazard ratios"),
        NetworkLossSpec("cox", "Cox's partial likelihood", options=("ties",), regression=True, compares_rows=True),
    )
    has_level = False

    ties: str = "efron"

    def __post_init__(self) -> None:
        object.__setattr__(self, "ties", choice("ties", self.ties, TIES))

    def kernel(self, rows: Rows) -> CoxLoss:
        """The partial likelihood itself, which also has curvature. Some rows need not have every stratum."""
        strata = None if rows.strata is None else np.unique(rows.strata.codes, return_inverse=True)[1]
        return CoxLoss(rows.y, strata, rows.weights, self.ties)

    def curved(self, rows: Rows) -> Curved:
        """The curvature is a row's expected events, which bounds the Hessian."""
        kernel = self.kernel(rows)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            value, gradient, expected = kernel.evaluate(scores[0])[:3]
            return value, gradient[None], (expected if rows.weights is None else expected * rows.weights)[None]

        return evaluate

    def finish(self, scores: np.ndarray, rows: Rows) -> Self:
        kernel = self.kernel(rows)
        return self._with_baseline(Baseline.of(kernel, kernel.evaluate(scores[0])))


@dataclass(frozen=True, eq=False, kw_only=True)
class RankHead(_Proportional):
    """Only the order of the scores means anything; higher is earlier. A one-variable Cox model gives the curves.

    It also takes strata, though not together with left or interval censoring.
    """

    kind: ClassVar[str] = "rank"
    takes: ClassVar[frozenset[str]] = _RIGHT_CENSORED | {"left", "interval"}

    slope: float = field(default=0.0, metadata=saved(Number(least=0)))

    def _log_risk(self, scores: np.ndarray) -> np.ndarray:
        return self.slope * scores[0]

    def finish(self, scores: np.ndarray, rows: Rows) -> Self:
        outcomes = outcomes_of(rows)
        score = scores[0]
        if score.min() < score.max():
            ridge = _RIDGE * float(case_weights(rows).mean())
            estimate = fit_cox(outcomes.with_x(score[:, None]), ridge=ridge, label=_LABEL)
            if estimate.beta[0] > 0:  # a slope below 0 would turn the curves against the risks
                return replace(self, slope=float(estimate.beta[0]))._with_baseline(estimate.baseline)
        return replace(self, slope=0.0)._with_baseline(fit_cox(outcomes, label=_LABEL).baseline)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConcordanceHead(RankHead, CurvedHead):
    """The score is fitted by Uno's concordance, with a sigmoid in place of each pair's step."""

    kind: ClassVar[str] = "concordance"
    takes: ClassVar[frozenset[str]] = _RIGHT_CENSORED - {"entry"}
    specs: ClassVar[tuple[LossSpec, ...]] = (
        BoostingLossSpec("cindex", "smoothed concordance", "slopes of a ranking score"),
    )
    has_level = False

    def _kernel(self, rows: Rows) -> SmoothConcordanceLoss:
        y = rows.y
        weights = case_weights(rows)
        inverse = np.minimum(event_weights(y, rows.weights) / weights, MOST_WEIGHT)
        return SmoothConcordanceLoss(y.time, y.event, weights * inverse**2, weights)

    def curved(self, rows: Rows) -> Curved:
        kernel = self._kernel(rows)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            value, gradient, curvature = kernel.evaluate(scores[0])
            return value, gradient[None], curvature[None]

        return evaluate

    def criterion(self, rows: Rows) -> Callable[[np.ndarray], float]:
        """The loss at a fixed standard deviation, since merely stretching the scores lowers it."""
        kernel = self._kernel(rows)
        return lambda scores: kernel.value((scores[0] - scores.mean()) / (_SMOOTHING * scores.std() or 1))
