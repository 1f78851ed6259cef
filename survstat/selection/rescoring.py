"""Scoring many refits on the same rows, each under several sets of counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from survstat._util.errors import UnsuitedError, holding_warnings
from survstat.losses.concordance import timeline
from survstat.losses.cox import CoxLoss
from survstat.losses.fine_gray import FineGrayLoss
from survstat.metrics.calibration_curve import calibration_slope, log_cumhaz
from survstat.metrics.discrimination import harrell_by_weights
from survstat.metrics.sample import Sample, any_event, predicted_by, predictions_of
from survstat.metrics.scorecard import Plan, score_all
from survstat.results.fit import Fit
from survstat.selection.refitter import Refitter, without_unseen

SLOPE = "slope"
_SLOPE_TOLERANCE = 1e-4  # far below the noise of the resamples
_LARGEST_SLOPE = 1000  # beyond which it is taken to be infinite
_ROWS_CHECKED = 200  # for proportional hazards
_PROPORTIONAL = 1e-6  # the most by which a log cumulative hazard may stray from the score


class Rescorer:
    """The rows of a `refitter`, with all that their scores owe to the response alone. Threads may share it.

    Attributes
    ----------
    is_proportional : bool
        Whether `fit` has proportional hazards, and the rows have risk sets in which to judge their ratios.
    """

    def __init__(self, refitter: Refitter, fit: Fit, plan: Plan, cause: object) -> None:
        self._refitter = refitter
        self._plan = plan
        self._rows = np.arange(len(refitter.rows))
        self._data = refitter.data(self._rows)
        self._env = refitter.env(self._rows)
        sample = predictions_of(fit, self._data, env=self._env, cause=cause)
        self._usable = sample.usable()
        self._outcomes = replace(sample, weights=refitter.rows.weights, curves=None, risk=None)
        whole = replace(sample, weights=refitter.rows.weights).only(self._usable)
        y = whole.y
        quartiles = np.quantile(y.time[y.event], [0.25, 0.5, 0.75])
        self.is_proportional, self._risk_is_log_ratio = _proportionality(whole, quartiles)
        self.is_proportional &= not whole.has_intervals
        self._slope_time = quartiles[1:2] if self.is_proportional else plan.times[-1:]
        self._line = timeline(whole.y, whole.strata)
        self._loss = _loss_of(whole) if self.is_proportional else None

    def __getstate__(self) -> dict[str, Any]:
        """A compiled loss does not pickle, so another process makes its own."""
        return vars(self) | {"_loss": None}

    def scores(self, fit: Fit, names: Sequence[str], counts: Sequence[np.ndarray]) -> tuple[np.ndarray, dict[str, str]]:
        """The metrics as counts x names, where each of `counts` multiplies the case weights; and why any is NaN."""
        by_risk = {"concordance", *([SLOPE] if self.is_proportional and self._risk_is_log_ratio else [])}
        sample, is_whole = self._predict(fit, with_curves=not by_risk.issuperset(names))
        quick = {}
        if "concordance" in names and sample.cause is None:
            assert sample.risk is not None
            line = self._line if is_whole else timeline(sample.y, sample.strata)
            quick["concordance"] = harrell_by_weights(line, sample.risk)
        others = [name for name in names if name not in quick and name != SLOPE]
        results = []
        unsuited: dict[str, str] = {}
        for each in counts:
            each = each if sample.kept is None else each[sample.kept]
            weights = sample.case_weights * each
            found = {name: score(weights) for name, score in quick.items()}
            is_as_given = (each == 1).all()
            if weights.any() and len(found) < len(names):
                rows = sample if is_as_given else sample.reweighted(weights)
                more, reasons = score_all(rows, self._plan, others)
                found |= more
                unsuited |= reasons
                try:
                    if SLOPE in names:
                        found[SLOPE] = self._slope(rows, self._loss if is_as_given and is_whole else None)
                except UnsuitedError as error:
                    unsuited[SLOPE] = str(error)
            results.append([found.get(name, np.nan) for name in names])
        return np.array(results), unsuited

    def _predict(self, fit: Fit, with_curves: bool) -> tuple[Sample, bool]:
        """The rows that the fit can predict, and whether those are all that the first fit could."""
        refitter = self._refitter

        def predict(rows: np.ndarray) -> Sample:
            if len(rows) == len(self._rows):
                return predicted_by(fit, fit._rows_of(self._data, self._env), self._outcomes, with_curves)
            some = replace(self._outcomes.take(rows), kept=rows)
            return predicted_by(fit, fit._rows_of(refitter.data(rows), refitter.env(rows)), some, with_curves)

        with holding_warnings():  # that rows lie beyond a resample's knots is no news
            sample, _ = without_unseen(predict, self._rows)
        usable = sample.usable()
        if sample.kept is None:
            return sample.only(usable), np.array_equal(usable, self._usable)
        return replace(sample.only(usable), kept=sample.kept[usable]), False

    def _slope(self, sample: Sample, loss: CoxLoss | None) -> float:
        if not sample.cases.any():
            return np.nan
        if self.is_proportional and self._risk_is_log_ratio:  # which saves making the curves
            assert sample.risk is not None
            return _cox_slope(loss or _loss_of(sample), sample.risk)
        assert sample.curves is not None
        predicted = 1 - sample.curves.survival(self._slope_time)[:, 0]
        if self.is_proportional:
            return _cox_slope(loss or _loss_of(sample), log_cumhaz(predicted))
        return calibration_slope(sample, float(self._slope_time[0]), predicted)


def _cox_slope(loss: CoxLoss, scores: np.ndarray) -> float:
    """The coefficient of `scores`, or NaN if it has none that is finite.

    It is near 1, and the derivative rises with it, so bracketing the root is several times quicker than a whole fit.
    """
    centred = scores - scores.mean()
    rough_information = loss.observed.sum() * (centred @ centred) / len(centred)

    @cache
    def derivative(slope: float) -> float:
        return float(loss(slope * centred)[1] @ centred)

    if not np.ptp(scores):
        return np.nan
    step = -2 * derivative(1.0) / rough_information
    if abs(step) < _SLOPE_TOLERANCE:
        return 1.0
    while abs(step) < _LARGEST_SLOPE:
        if derivative(1 + step) * derivative(1.0) < 0:
            return optimize.brentq(derivative, 1.0, 1 + step, xtol=_SLOPE_TOLERANCE)
        step *= 4
    return np.nan


def _loss_of(sample: Sample) -> CoxLoss:
    strata = None if sample.strata is None else np.unique(sample.strata, return_inverse=True)[1]
    if sample.cause is None:
        return CoxLoss(any_event(sample.y), strata, sample.weights)
    return FineGrayLoss(sample.y, sample.cause, strata, sample.weights)


def _proportionality(sample: Sample, times: np.ndarray) -> tuple[bool, bool]:
    """Whether within strata the rows' log cumulative hazards differ by the same at all `times`; and by their risks."""
    some = sample.take(np.linspace(0, len(sample.y) - 1, _ROWS_CHECKED).astype(np.intp))
    assert some.curves is not None and some.risk is not None
    survival = some.curves.survival(times)
    known = (survival > _PROPORTIONAL) & (survival < 1 - _PROPORTIONAL)  # where log H has its digits
    hazards = np.log(-np.log(np.where(known, survival, np.nan)))
    strata = np.zeros(len(some.y)) if some.strata is None else some.strata

    def is_parallel_to(scores: np.ndarray) -> bool:
        gaps = pd.DataFrame(hazards - scores[:, None]).groupby(strata)
        return bool((gaps.max() - gaps.min()).max(axis=None) < _PROPORTIONAL)

    return is_parallel_to(hazards[:, len(times) // 2]), is_parallel_to(some.risk)
