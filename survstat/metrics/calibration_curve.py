"""Smooth calibration: a regression of the outcomes on the log of the predicted cumulative hazard.

See "Smooth calibration" in docs/methods/metrics.md.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.errors import ConvergenceWarning, Note, UnsuitedError, holding_warnings, warn
from survstat.curves.bands import normal_quantile
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.formula.functions.spline import distinct_quantiles, natural_splines
from survstat.linear.matrix import DesignMatrix
from survstat.metrics.by_time import StandardErrors
from survstat.metrics.censoring import statuses
from survstat.metrics.sample import Sample, any_event
from survstat.models.cox.fine_gray import crr
from survstat.models.cox.fitter import coxph
from survstat.models.survreg.fitter import survreg
from survstat.results.variance import linear_errors

METHODS = ("weights", "hazard")
LEVEL = 0.95
_MARGINS = normal_quantile("level", LEVEL) * np.array([0, -1, 1])  # to an estimate and its limits, in standard errors
_KNOTS = np.array([0.1, 0.5, 0.9])  # quantiles, as Austin, Harrell and van Klaveren (2020) advise
_MORE_KNOTS = np.array([0.05, 0.275, 0.5, 0.725, 0.95])
_MANY_EVENTS = 1000  # from which five knots are steady enough
_POINTS = 200  # along the curve, which is then smooth on the page
_DIGITS = 10  # log cumulative hazards that agree to so many decimals differ only by rounding
_EXTREME = 1e-4  # stands for a prediction of 0, as 1 less this does for one of 1, if no other prediction is nearer


def log_cumhaz(predicted: np.ndarray) -> np.ndarray:
    """The complementary log-log of some probabilities, with 0 and 1 moved in to where it is finite."""
    least = predicted[predicted > 0].min(initial=_EXTREME)
    greatest = predicted[predicted < 1].max(initial=1 - _EXTREME)
    return np.log(-np.log1p(-predicted.clip(least, greatest))).round(_DIGITS)


def _probability(log_hazard: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return -np.expm1(-np.exp(log_hazard))


class _Weighted:
    """Binomial regression of the status at one time, with censoring weights that may depend on the prediction, `x`."""

    def __init__(self, sample: Sample, time: float, x: np.ndarray) -> None:
        covariates = Rows(DesignMatrix.of(x[:, None]), pd.RangeIndex(len(x)))
        sample = replace(sample, censoring_from=None, censoring_on=covariates)
        self._status = status = next(statuses(sample, np.array([time]), "method='weights'"))
        if not (status.cases.sum() > 0 and status.controls.sum() > 0):
            raise UnsuitedError(f"smooth calibration needs an event by time {time:g}, and a row followed past it")
        self._errors = StandardErrors(sample)
        self._x = x

    def _fit(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, from the intercept, and their covariance.

        With this link it is the exponential model of rows that were all inspected at time 1, with the signs reversed.
        """
        status = self._status
        weights = status.cases + status.controls
        case = status.cases > 0
        y = Surv(np.where(case, np.nan, 1), np.where(case, 1, np.nan), type="interval2")
        fit = survreg("y ~ x", {"x": columns}, "exponential", weights=weights, robust=False, env={"y": y})
        by_log_weight = np.zeros((len(fit.coef), len(y)))
        by_log_weight[:, weights > 0] = fit.residuals("dfbeta", weighted=True).to_numpy().T
        return -fit.coef.to_numpy(), self._errors.covariance(np.array([*map(status.influence, by_log_weight)]))

    def slope(self) -> np.ndarray:
        coefficients, covariance = self._fit(self._x)
        return coefficients[1] + _MARGINS * np.sqrt(covariance[1, 1])

    def observed(self, columns: np.ndarray, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fitted risks of the rows, whose spline is `columns`; and at those `along` a curve, with their limits."""
        coefficients, covariance = self._fit(columns)
        along = np.c_[np.ones(len(along)), along]
        curve = along @ coefficients + np.outer(_MARGINS, linear_errors(along, covariance))
        return _probability(coefficients[0] + columns @ coefficients[1:]), _probability(curve)

    def ratio(self, predicted: np.ndarray) -> np.ndarray:
        status = self._status
        observed = status.cases.sum()
        expected = status.sample.case_weights * predicted
        if not expected.any():
            return np.array([np.inf, np.nan, np.nan])
        influence = status.influence(status.cases / observed) - expected / expected.sum()
        return observed / expected.sum() * np.exp(_MARGINS * self._errors(influence))


class _Hazard:
    """Cox's regression, or for one cause Fine and Gray's, on the follow-up to one time. It acts as `_Weighted`."""

    def __init__(self, sample: Sample, time: float, x: np.ndarray) -> None:
        y = sample.y
        if not sample.has_intervals:  # an interval that spans the time cannot be cut off there
            over = y.lower > time
            cut = {"lower": np.minimum(y.lower, time), "upper": np.where(over, np.inf, y.upper)}
            y = Surv._from_fields(**vars(y) | cut | {"cause": None if y.cause is None else y.cause * ~over})
        self._rows = np.arange(len(y)) if y.entry is None else np.flatnonzero(y.entry < np.minimum(y.upper, time))
        rows = replace(sample, y=any_event(y) if sample.cause is None else y).take(self._rows)
        if not rows.cases.any():
            raise UnsuitedError(f"smooth calibration needs an event by time {time:g}")
        options: dict[str, Any] = {"weights": rows.weights, "cluster": rows.cluster, "env": {"y": rows.y}}
        self._fitter: Callable[..., Any]
        if sample.cause is None:
            self._fitter = partial(coxph, robust=None if sample.weights is None else True, **options)
        else:
            self._fitter = partial(crr, cause=y.causes[sample.cause - 1], **options)
        self._time = time
        self._x = x
        self._weights = sample.case_weights

    def _risks(self, fit: Any, columns: np.ndarray) -> np.ndarray:
        curves = fit.curves({"x": columns})
        lower, upper = curves.bands(self._time, LEVEL, "log-log")
        return 1 - np.c_[curves.survival(self._time), upper, lower].T

    def slope(self) -> np.ndarray:
        fit = self._fitter("y ~ x", {"x": self._x[self._rows]})
        return fit.coef.iloc[0] + _MARGINS * fit.se.iloc[0]

    def observed(self, columns: np.ndarray, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fit = self._fitter("y ~ x", {"x": columns[self._rows]})
        return 1 - fit.curves({"x": columns}).survival(self._time)[:, 0], self._risks(fit, along)

    def ratio(self, predicted: np.ndarray) -> np.ndarray:
        """From the one factor on all the predicted hazards that fits best, which holds under delayed entry too."""
        x = self._x - self._x.mean()
        fit = self._fitter("y ~ offset(x)", {"x": x[self._rows]})
        with np.errstate(divide="ignore"):
            shifts = np.log(-np.log1p(-self._risks(fit, np.zeros(1))))
            return _probability(x + shifts) @ self._weights / (predicted @ self._weights)


def _regression(sample: Sample, time: float, x: np.ndarray, method: str) -> _Weighted | _Hazard:
    return _Weighted(sample, time, x) if method == "weights" else _Hazard(sample, time, x)


def usual_method(sample: Sample) -> str:
    """That which assumes nothing of the hazards, if the response has censoring weights."""
    return "weights" if sample.has_censoring_weights else "hazard"


def calibration_slope(sample: Sample, time: float, predicted: np.ndarray) -> float:
    """The slope alone, or NaN if the predictions are all the same or it is infinite."""
    x = log_cumhaz(predicted)
    if not np.ptp(x):
        return np.nan
    with holding_warnings() as notes:
        slope = _regression(sample, time, x, usual_method(sample)).slope()[0]
    return np.nan if _has_failed(notes) else float(slope)


def _has_failed(notes: list[Note]) -> bool:
    return any(category is ConvergenceWarning for _, category in notes)


class SmoothCalibration(NamedTuple):
    """As the attributes of `Calibration`."""

    curve: pd.DataFrame
    measures: pd.DataFrame


def smooth_calibration(sample: Sample, time: float, predicted: np.ndarray, method: str) -> SmoothCalibration:
    """The curve of the observed risk against the `predicted` one, and how far it is from the diagonal."""
    x = log_cumhaz(predicted)
    regression = _regression(sample, time, x, method)
    weights = sample.case_weights
    grid = np.unique(np.linspace(predicted.min(), predicted.max(), _POINTS) if np.ptp(x) else predicted[0])
    with holding_warnings() as notes:
        ratio = regression.ratio(predicted)
        if np.ptp(x):
            knots = _knots(x, int(np.count_nonzero(sample.cases & (sample.y.upper <= time))))
            spline = partial(natural_splines, knots, np.eye(len(knots))[:, 1:])
            slope = regression.slope()
            observed, curve = regression.observed(spline(x), spline(log_cumhaz(grid).clip(x.min(), x.max())))
        else:
            slope = np.full(3, np.nan)
            curve = np.minimum(ratio[:, None] * grid, 1)
            observed = curve[0]
    if _has_failed(notes):
        warn(
            "the smooth calibration is unreliable: in some range of the predictions, all rows or none had the event",
            ConvergenceWarning,
        )
    gaps = np.abs(observed - predicted)
    median, ninetieth = np.quantile(gaps, [0.5, 0.9], weights=weights, method="inverted_cdf")
    distances = {"ICI": np.average(gaps, weights=weights), "E50": median, "E90": ninetieth, "Emax": gaps.max()}
    rows = {"O/E": ratio, "slope": slope} | {name: [value, np.nan, np.nan] for name, value in distances.items()}
    return SmoothCalibration(
        pd.DataFrame(curve.T, pd.Index(grid, name="predicted"), ["observed", "lower", "upper"]),
        pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="measure"), ["estimate", "lower", "upper"]),
    )


def _knots(x: np.ndarray, events: int) -> np.ndarray:
    """Knots at quantiles. If `x` has no more values than that they are the knots, so that each gets its own risk."""
    shares = _MORE_KNOTS if events >= _MANY_EVENTS else _KNOTS
    distinct = np.unique(x)
    if len(distinct) <= len(shares):
        return distinct
    knots = np.quantile(x, shares)
    return knots if np.diff(knots).all() else distinct_quantiles(x, shares)
