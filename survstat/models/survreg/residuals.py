"""Residuals of a parametric fit, with R's names and meanings."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.curves.arguments import check_cells
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.survreg.predictions import typical_time
from survstat.models.survreg.problem import BACKGROUND, loss_of
from survstat.models.survreg.start import typical_times

if TYPE_CHECKING:
    from survstat.data.rows import Rows
    from survstat.models.survreg.fit import SurvregFit

RESIDUALS = (
    "response",
    "deviance",
    "dfbeta",
    "dfbetas",
    "working",
    "ldcase",
    "ldresp",
    "ldshape",
    "matrix",
    "coxsnell",
)
_OF_ANY_LIKELIHOOD = ("dfbeta", "dfbetas", "working", "ldcase")

_ROWS_AT_ONCE = 20_000  # each has a covariance matrix of its own
_MOST_STEPS = 60  # of Newton's method for one row. The trust region doubles or halves at each, so this is ample
_NO_GAIN = 1e-16  # a step that promises less than this in log-likelihood is rounding
_NO_LOSS = 1e-14  # and so is a fall of less than this


def residuals(fit: SurvregFit, rows: Rows, kind: str, weighted: bool) -> pd.Series | pd.DataFrame:
    values, columns = _residuals(fit, rows, kind)
    if weighted and rows.weights is not None:
        values = values * rows.weights
    if columns is None:
        return pd.Series(values, rows.index, name=kind, copy=False)
    return pd.DataFrame(values.T, rows.index, columns, copy=False)


def _check_defined(fit: SurvregFit, kind: str) -> None:
    if kind in ("ldresp", "ldshape", "matrix") and not fit._entry.classic:
        raise InputError(f"type={kind!r} is defined by a location and a scale, which dist={fit.dist!r} does not have")
    if fit._excess and kind not in _OF_ANY_LIKELIHOOD:
        raise InputError(
            f"type={kind!r} is not defined with bhazard, since any death may be the background's: "
            f"use one of {_OF_ANY_LIKELIHOOD}"
        )
    if fit._entry.uncured is not None and kind not in (*_OF_ANY_LIKELIHOOD, "coxsnell"):
        raise InputError(
            f"type={kind!r} is not defined with cure, since a censored row may have no time to event: "
            f"use 'coxsnell', or one of {_OF_ANY_LIKELIHOOD}"
        )


def _residuals(fit: SurvregFit, rows: Rows, kind: str) -> tuple[np.ndarray, list[str] | None]:
    """The values, as columns x rows if the columns have names."""
    _check_defined(fit, kind)
    y = rows.y
    if kind == "coxsnell":
        curves = fit._curves(rows)
        at_entry = 0 if y.entry is None else curves._cumhaz(y.entry[None])[0]
        return curves._cumhaz(y.time[None])[0] - at_entry, None
    theta = fit._theta(rows)
    if kind == "response":
        return _observed(fit, rows, theta) - typical_time(fit, theta), None

    loss = loss_of(fit._entry, y, None, rows.numbers(BACKGROUND))
    losses, gradients = loss.rows(theta)
    loglik = -losses
    slopes = -gradients
    if kind == "deviance":
        gain = np.maximum(_saturated_loglik(fit, rows, theta) - loglik, 0)
        return -fit._entry.direction * np.sign(slopes[0]) * np.sqrt(2 * gain), None
    if kind == "working":
        with np.errstate(all="ignore"):
            return slopes[0] / loss.curvature(theta, leading=1)[0, 0], None
    if kind in ("dfbeta", "dfbetas"):
        return _dfbeta(fit, rows, slopes, standardised=kind == "dfbetas"), list(fit._names)
    if kind == "ldcase":
        return _displacement(fit, rows, slopes), None

    second = -loss.curvature(theta, leading=2)
    if kind == "ldresp":
        return _displacement(fit, rows, second[0] * np.exp(theta[1])), None
    if kind == "ldshape":
        return _displacement(fit, rows, second[1]), None
    if fit._entry.distribution.kernel.logarithmic:  # R's is the likelihood of the log time
        loglik += np.log(np.where(y.lower == y.upper, y.upper, 1))
    derivatives = [loglik, slopes[0], second[0, 0], slopes[1], second[1, 1], second[0, 1]]
    return np.array(derivatives), ["g", "dg", "ddg", "ds", "dds", "dsg"]


def _dfbeta(fit: SurvregFit, rows: Rows, slopes: np.ndarray, standardised: bool) -> np.ndarray:
    """Each row's score times the inverse information, as coefficients x rows."""
    layout = fit._layout(rows)
    check_cells(layout.n, layout.size)
    inverse = fit.inference.inverse_information
    if standardised:
        errors = fit.inference.naive_se
        inverse = inverse / np.where(errors > 0, errors, np.nan)
    result = np.zeros((layout.n, layout.size))
    for component, span in layout.spans:
        result += slopes[component.parameter, :, None] * component.matmul(inverse[span])
    return result.T


def _displacement(fit: SurvregFit, rows: Rows, slopes: np.ndarray) -> np.ndarray:
    """Cook's local influence u' V u, for each row's `slopes` u in its parameters, which have the covariance V."""
    layout = fit._layout(rows)
    result = np.empty(layout.n)
    for first in range(0, layout.n, _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        covariance = layout.covariance(fit.inference.inverse_information, some)
        result[some] = np.einsum("ji,jki,ki->i", slopes[:, some], covariance, slopes[:, some])
    return result


def _observed(fit: SurvregFit, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """Each row's time. For an interval it is the middle, or in R's families the location that suits it best."""
    y = rows.y
    entry = fit._entry
    distribution = entry.distribution
    bounded = y.event & (y.lower > (0 if distribution.positive else -np.inf))
    observed = np.where(y.event & ~bounded, y.upper, y.lower)
    inside = np.flatnonzero(bounded & (y.lower < y.upper))
    observed[inside] = (y.lower[inside] + y.upper[inside]) / 2
    if entry.classic and len(inside):
        loss = ParametricLoss(distribution.kernel, distribution.positive, y.lower[inside], y.upper[inside])
        start = np.array([distribution.inner(observed[inside]), theta[1, inside]])
        observed[inside] = distribution.outer(_saturate(loss, start, np.exp(start[1]))[0])
    return observed


def _saturated_loglik(fit: SurvregFit, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """Each row's log-likelihood if it had a first parameter of its own. An open end allows a probability of 1."""
    entry = fit._entry
    y = rows.y
    floor = (0 if entry.distribution.positive else -np.inf) if y.entry is None else y.entry
    closed = np.flatnonzero((y.lower == y.upper) | (y.event & (y.lower > floor)))
    start = theta.take(closed, axis=1)
    unit = np.ones(len(closed))
    best = np.zeros(len(y))
    if entry.direction < 0:
        start[0] = entry.distribution.inner(typical_times(y[closed], False))
        unit = np.exp(start[1])
    best[closed] = _saturate(loss_of(entry, y[closed], None), start, unit)[1]
    return best


def _saturate(loss: ParametricLoss, theta: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best first parameter of each row, and its log-likelihood, by Newton's steps within a trust region."""
    value, slopes = loss.rows(theta)
    reach = unit.copy()
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            step = np.nan_to_num(-slopes[0] / np.abs(loss.curvature(theta, leading=1)[0, 0])).clip(-reach, reach)
            if not (np.abs(step * slopes[0]) > _NO_GAIN).any():
                break
            trial = theta.copy()
            trial[0] += step
            tried, tried_slopes = loss.rows(trial)
            better = tried <= value + _NO_LOSS
            theta = np.where(better, trial, theta)
            value = np.where(better, tried, value)
            slopes = np.where(better, tried_slopes, slopes)
            reach = np.where(better, 2 * reach, np.abs(step) / 2)
    return theta[0], -value
