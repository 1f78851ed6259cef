"""Residuals of a parametric fit, with R's names and meanings."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.curves.base import check_cells
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.survreg.problem import loss_of, typical_times
from survstat.models.survreg.products import Passes

if TYPE_CHECKING:
    from survstat.models.survreg.fit import SurvregFit
    from survstat.results.rows import Training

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


def residuals(fit: SurvregFit, rows: Training, kind: str, weighted: bool) -> pd.Series | pd.DataFrame:
    values, columns = _residuals(fit, rows, kind)
    if weighted and rows.weights is not None:
        values = values * rows.weights
    if columns is None:
        return pd.Series(values, rows.index, name=kind, copy=False)
    return pd.DataFrame(values.T, rows.index, columns, copy=False)


def _residuals(fit: SurvregFit, rows: Training, kind: str) -> tuple[np.ndarray, list[str] | None]:
    entry = fit._entry
    y = rows.y
    layout = fit._layout(rows)
    if kind in ("ldresp", "ldshape", "matrix") and not entry.classic:
        raise InputError(f"type={kind!r} is defined by a location and a scale, which dist={fit.dist!r} does not have")
    theta = fit._theta(rows)
    loss = loss_of(entry, y, None)
    distribution = entry.distribution
    if kind == "coxsnell":
        curves = fit._curves(rows)
        return curves._cumhaz(y.time[None])[0] - (0 if y.entry is None else curves._cumhaz(y.entry[None])[0]), None
    if kind == "response":
        return _observed(fit, rows, theta) - fit._response(theta), None

    value, slopes = (-array for array in loss.rows(theta))
    if kind == "deviance":
        return np.sign(slopes[0]) * -entry.direction * np.sqrt(2 * (_best(fit, rows, theta) - value).clip(0)), None
    covariance = fit._inverse_information
    if kind in ("working", "matrix", "ldresp", "ldshape"):
        second = -loss.curvature(theta, leading=1 if kind == "working" else 2)
        if kind == "working":
            with np.errstate(all="ignore"):
                return -slopes[0] / second[0, 0], None
        if kind == "matrix":
            if distribution.kernel.logarithmic:  # R's is the likelihood of the log time
                value = value + np.log(np.where(y.lower == y.upper, y.upper, 1))
            parts = [value, slopes[0], second[0, 0], slopes[1], second[1, 1], second[0, 1]]
            return np.array(parts), ["g", "dg", "ddg", "ds", "dds", "dsg"]
        slopes = second[0] * np.exp(theta[1]) if kind == "ldresp" else second[1]
    if kind.startswith("ld"):
        influence = np.empty(layout.n)
        step = 20_000
        for some in (slice(first, first + step) for first in range(0, layout.n, step)):
            spread = layout.take(some).covariance(covariance)
            influence[some] = np.einsum("ji,jki,ki->i", slopes[:, some], spread, slopes[:, some])
        return influence, None
    check_cells(layout.n, layout.size)
    if kind == "dfbetas":
        errors = fit._errors(covariance)
        covariance = covariance / np.where(errors > 0, errors, np.nan)[:, None]
    return covariance @ Passes(layout).by_row(slopes), list(fit._names)


def _observed(fit: SurvregFit, rows: Training, theta: np.ndarray) -> np.ndarray:
    """Each row's time. For an interval it is the middle, or in R's families the location that suits it best."""
    y = rows.y
    entry = fit._entry
    distribution = fit._entry.distribution
    bounded = y.event & (y.lower > (0 if distribution.positive else -np.inf))
    observed = np.where(y.event & ~bounded, y.upper, y.lower)
    inside = np.flatnonzero(bounded & (y.lower < y.upper))
    observed[inside] = (y.lower[inside] + y.upper[inside]) / 2
    if entry.classic and len(inside):
        loss = ParametricLoss(distribution.kernel, distribution.positive, y.lower[inside], y.upper[inside])
        start = np.array([distribution.inner(observed[inside]), theta[1, inside]])
        observed[inside] = distribution.outer(_saturate(loss, start, np.exp(start[1]))[0])
    return observed


def _best(fit: SurvregFit, rows: Training, theta: np.ndarray) -> np.ndarray:
    """Each row's log-likelihood if it had a first parameter of its own. An open end allows a probability of 1."""
    entry = fit._entry
    y = rows.y
    floor = (0 if entry.distribution.positive else -np.inf) if y.entry is None else y.entry
    closed = np.flatnonzero((y.lower == y.upper) | (y.event & (y.lower > floor)))
    start = theta.take(closed, axis=1)
    unit = np.ones(len(closed))
    best = np.zeros(len(y))
    if entry.direction < 0:
        start[0], unit = entry.distribution.inner(typical_times(y[closed], False)), np.exp(start[1])
    best[closed] = _saturate(loss_of(entry, y[closed], None), start, unit)[1]
    return best


def _saturate(loss: ParametricLoss, theta: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best first parameter of each row, and its log-likelihood, by Newton's steps within a trust region."""
    value, slopes = loss.rows(theta)
    reach = unit.copy()
    with np.errstate(all="ignore"):
        for _ in range(60):
            step = np.nan_to_num(-slopes[0] / np.abs(loss.curvature(theta, leading=1)[0, 0])).clip(-reach, reach)
            if not (np.abs(step * slopes[0]) > 1e-16).any():
                break
            trial = theta.copy()
            trial[0] += step
            tried, tried_slopes = loss.rows(trial)
            better = tried <= value + 1e-14
            theta = np.where(better, trial, theta)
            value = np.where(better, tried, value)
            slopes = np.where(better, tried_slopes, slopes)
            reach = np.where(better, 2 * reach, np.abs(step) / 2)
    return theta[0], -value
