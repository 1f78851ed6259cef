"""Heads whose one score multiplies a baseline hazard."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, number
from survstat._util.errors import DataWarning, holding_warnings, warn
from survstat.curves.step import StepCurves
from survstat.learners.heads.base import Curved, CurvedHead, Head, Targets
from survstat.learners.heads.specs import BoostingLossSpec, LossSpec, NetworkLossSpec
from survstat.losses.cox import TIES, CoxLoss
from survstat.losses.smooth_concordance import SmoothConcordanceLoss
from survstat.models.cox.baseline import Baseline
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.fitter import coxph
from survstat.models.transformation.fit import IntervalCoxFit
from survstat.nonparametric.censoring import MOST_WEIGHT, event_weights
from survstat.nonparametric.steps import Steps
from survstat.results.restoring import require_rising

_RIGHT_CENSORED = frozenset({"entry", "censored at 0", "event at 0", "negative"})
_RIDGE = 0.01  # keeps the slope finite when the scores order the rows perfectly
_SMOOTHING = 0.1  # the width of the sigmoid that judges scores, in their standard deviations


def _empty() -> np.ndarray:
    return np.zeros(0)


def _refit(formula: str, data: dict[str, Any], **options: Any) -> CoxFit | IntervalCoxFit:
    """A Cox fit to the scores, without the remarks on the response that the learner has already made."""
    with holding_warnings() as notes:
        fit = coxph(formula, data, **options)
    for message, category in notes:
        if category is not DataWarning:
            warn(message, category)
    assert isinstance(fit, CoxFit | IntervalCoxFit)
    return fit


@dataclass(frozen=True, eq=False, kw_only=True)
class _Proportional(Head):
    """Stratum s has the steps from `starts[s]` up to `starts[s + 1]`, for a row whose risk is `levels[s]`."""

    times: np.ndarray = field(default_factory=_empty)
    cumhaz: np.ndarray = field(default_factory=_empty)
    starts: np.ndarray = field(default_factory=_empty)
    levels: np.ndarray = field(default_factory=_empty)

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self.times, self.cumhaz, self.starts.astype(np.intp))

    def _with_baseline(self, loss: CoxLoss, log_risk: np.ndarray) -> Self:
        baseline = Baseline.of(loss, loss.evaluate(log_risk))
        steps = baseline.steps
        return replace(self, times=steps.times, cumhaz=steps.cumhaz, starts=steps.starts, levels=baseline.levels)

    def _log_risk(self, scores: np.ndarray) -> np.ndarray:
        return scores[0]

    def risk(self, scores: np.ndarray) -> np.ndarray:
        return scores[0]

    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> StepCurves:
        groups = np.where(np.isnan(scores[0]), -1, 0 if strata is None else strata)
        risk = np.exp(np.clip(self._log_risk(scores) - self.levels[groups], -690, 300))
        return StepCurves(self._steps, groups, risk, index)

    def check(self, n_strata: int) -> None:
        starts = self.starts
        groups = max(n_strata, 1)
        require_rising("strata", starts)
        if (len(starts), len(self.levels), len(self.cumhaz)) != (groups + 1, groups, len(self.times)):
            raise ValueError("its baseline hazard does not match its strata")
        if (starts % 1).any() or (starts[0], starts[-1]) != (0, len(self.times)) or not np.isfinite(self.levels).all():
            raise ValueError("its strata do not match its baseline hazard")
        for first, stop in pairwise(starts.astype(int)):
            require_rising("times", self.times[first:stop], strictly=False)
            require_rising("hazards", np.append(0, np.minimum(self.cumhaz[first:stop], 1e300)), strictly=False)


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
        vars(self)["ties"] = choice("ties", self.ties, TIES)

    def kernel(self, targets: Targets) -> CoxLoss:
        """The partial likelihood itself, which also has curvature. Some rows need not have every stratum."""
        strata = None if targets.strata is None else np.unique(targets.strata, return_inverse=True)[1]
        return CoxLoss(targets.y, strata, targets.weights, self.ties)

    def curved(self, targets: Targets) -> Curved:
        """The curvature is a row's expected events, which bounds the Hessian."""
        kernel = self.kernel(targets)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            value, gradient, expected = kernel.evaluate(scores[0])[:3]
            return value, gradient[None], (expected if targets.weights is None else expected * targets.weights)[None]

        return evaluate

    def finish(self, scores: np.ndarray, targets: Targets) -> Self:
        return self._with_baseline(self.kernel(targets), scores[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class RankHead(_Proportional):
    """Only the order of the scores means anything; higher is earlier. A one-variable Cox model gives the curves.

    It also takes strata, though not together with left or interval censoring.
    """

    kind: ClassVar[str] = "rank"
    takes: ClassVar[frozenset[str]] = _RIGHT_CENSORED | {"left", "interval"}

    slope: float = 0.0

    def _log_risk(self, scores: np.ndarray) -> np.ndarray:
        return self.slope * scores[0]

    def finish(self, scores: np.ndarray, targets: Targets) -> Self:
        y = targets.y
        weights = targets.weights
        score = scores[0]
        data = {"lower": y.lower, "upper": y.upper, "score": score} | ({} if y.entry is None else {"entry": y.entry})
        bounded = bool((y.event & (y.lower < y.upper)).any())
        response = "lower, upper, type='interval2'" if bounded else "lower, upper < Inf"
        left = f"Surv({response}{'' if y.entry is None else ', entry=entry'}) ~ "
        slope = 0.0
        right = "score"
        if targets.strata is not None:
            data["stratum"] = targets.strata
            right = "score + strata(stratum)"
        if score.min() < score.max():
            ridge = _RIDGE * float(targets.case_weights.mean())
            slope = _refit(left + right, data, weights=weights, robust=False, ridge=ridge).coef.iloc[0]
        # A slope below 0 would turn the curves against the risks.
        head = replace(self, slope=float(np.fmax(slope, 0)))
        if not bounded:
            return head._with_baseline(CoxLoss(y, targets.strata, weights), head._log_risk(scores))
        level = head.slope * score.mean()
        fit = _refit(
            left + "offset(score)", data | {"score": head.slope * score - level}, weights=weights, robust=False
        )
        curve = fit.curves({"score": [0.0]})
        times = curve.times
        return replace(
            head, times=times, cumhaz=curve.cumhaz(times)[0], starts=np.array([0, len(times)]), levels=np.array([level])
        )

    def check(self, n_strata: int) -> None:
        number("slope", self.slope, least=0)
        super().check(n_strata)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConcordanceHead(RankHead, CurvedHead):
    """The score is fitted by Uno's concordance, with a sigmoid in place of each pair's step."""

    kind: ClassVar[str] = "concordance"
    takes: ClassVar[frozenset[str]] = _RIGHT_CENSORED - {"entry"}
    specs: ClassVar[tuple[LossSpec, ...]] = (
        BoostingLossSpec("cindex", "smoothed concordance", "slopes of a ranking score"),
    )
    has_level = False

    def _kernel(self, targets: Targets) -> SmoothConcordanceLoss:
        y = targets.y
        weights = targets.case_weights
        inverse = np.minimum(event_weights(y, targets.weights) / weights, MOST_WEIGHT)
        return SmoothConcordanceLoss(y.time, y.event, weights * inverse**2, weights)

    def curved(self, targets: Targets) -> Curved:
        kernel = self._kernel(targets)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            value, gradient, curvature = kernel.evaluate(scores[0])
            return value, gradient[None], curvature[None]

        return evaluate

    def criterion(self, targets: Targets) -> Callable[[np.ndarray], float]:
        """The loss at a fixed spread, since merely stretching the scores lowers it."""
        kernel = self._kernel(targets)
        return lambda scores: kernel.value((scores[0] - scores.mean()) / (_SMOOTHING * scores.std() or 1))
