"""A parametric fit's own types of prediction, with their standard errors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import expit

from survstat._util.arguments import probabilities
from survstat._util.errors import InputError
from survstat.curves.arguments import check_cells
from survstat.curves.bands import normal_quantile

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.data.rows import Rows
    from survstat.models.survreg.fit import SurvregFit

_MEAN_STEP = 1e-3  # of a standard error, for the slopes of a mean, whose quadrature is too rough for a shorter one


def own_prediction(
    fit: SurvregFit, rows: Rows, type: str, p: ArrayLike | None, se_fit: bool
) -> pd.DataFrame | pd.Series:
    columns = None
    if type == "terms":
        columns = fit.terms
        results = _terms(fit, rows, se_fit)
    elif "quantile" in type:
        shares = probabilities("p", (0.1, 0.9) if p is None else p)
        results = _quantiles(fit, rows, shares, se_fit, outer=type == "quantile")
        if p is None or np.ndim(p):
            columns = shares.tolist()
        else:
            results = [array[0] for array in results]
    else:
        results = _located(fit, rows, type == "response", se_fit)
    shaped = [
        pd.Series(array, rows.index, name=type) if columns is None else pd.DataFrame(array.T, rows.index, columns)
        for array in results
    ]
    return pd.concat(shaped, axis=1, keys=["fit", "se_fit"]) if se_fit else shaped[0]


def quantile_table(fit: SurvregFit, rows: Rows, p: ArrayLike, level: float) -> pd.DataFrame:
    shares = probabilities("p", p)
    z = normal_quantile("level", level)
    time, error = (array.T.ravel() for array in _quantiles(fit, rows, shares, errors=True, outer=True))
    with np.errstate(all="ignore"):
        reach = np.outer([-z, z], error)
        lower, upper = time * np.exp(reach / time) if fit._entry.distribution.positive else time + reach
    table = {"p": np.tile(shares, len(rows)), "time": time, "se": error, "lower": lower, "upper": upper}
    return pd.DataFrame(table, rows.index.repeat(len(shares)))


def cured_table(fit: SurvregFit, rows: Rows, level: float) -> pd.DataFrame:
    if fit._entry.uncured is None:
        raise InputError("the fit has no cured fraction: give survreg a formula for it, as in cure='~ 1'")
    z = normal_quantile("level", level)
    log_odds = fit._theta(rows)[-1]
    error = np.sqrt(fit._row_covariance(rows, fit._covariance)(slice(None))[-1, -1])
    table = {
        "estimate": expit(log_odds),
        "se": expit(log_odds) * expit(-log_odds) * error,
        "lower": expit(log_odds - z * error),
        "upper": expit(log_odds + z * error),
    }
    return pd.DataFrame(table, rows.index)


def typical_time(fit: SurvregFit, theta: np.ndarray) -> np.ndarray:
    """For R's families the location on the scale of time, and for the others the mean: both, of the uncured."""
    distribution = (fit._entry.uncured or fit._entry).distribution
    theta = theta[: distribution.kernel.size]
    if fit._entry.classic:
        return distribution.outer(theta[0])
    return distribution.area(np.zeros(theta.shape[1]), np.full(theta.shape[1], np.inf), theta)


def _located(fit: SurvregFit, rows: Rows, response: bool, errors: bool) -> list[np.ndarray]:
    """The `response` or else the linear predictor, and with `errors` its standard error."""
    theta = fit._theta(rows)
    entry = fit._entry
    values = typical_time(fit, theta) if response else theta[0]
    if not errors:
        return [values]
    covariance = fit._row_covariance(rows, fit._covariance)(slice(None))
    slopes = np.zeros(theta.shape)
    with np.errstate(all="ignore"):
        if response and not entry.classic:
            for k, step in enumerate(_MEAN_STEP * np.sqrt(covariance.diagonal().T)):
                shift = np.outer(np.arange(len(theta)) == k, step)
                change = typical_time(fit, theta + shift) - typical_time(fit, theta - shift)
                slopes[k] = np.where(step == 0, 0, change / (2 * step))
        elif response and entry.distribution.kernel.logarithmic:
            slopes[0] = values
        else:
            slopes[0] = np.where(np.isnan(values), np.nan, 1)
        return [values, np.sqrt(np.einsum("ji,jki,ki->i", slopes, covariance, slopes))]


def _terms(fit: SurvregFit, rows: Rows, errors: bool) -> list[np.ndarray]:
    columns = fit._columns
    assign = fit.design.assign
    coefficients = np.nan_to_num(fit._parameters[columns])
    covariance = fit._covariance[columns, columns]
    check_cells(len(rows), len(fit.terms))
    matrix = rows.matrix.centred(fit._means) if fit.design.intercept else rows.matrix
    results = np.empty((2 if errors else 1, len(fit.terms), len(rows)))
    for term in range(len(fit.terms)):
        own = np.flatnonzero(assign == term)
        x = matrix.select(own)
        results[0, term] = x.matvec(coefficients[own])
        if errors:
            results[1, term] = np.sqrt(np.maximum(x.quadratic_forms(covariance[np.ix_(own, own)]), 0))
    return list(results)


def _quantiles(fit: SurvregFit, rows: Rows, shares: np.ndarray, errors: bool, outer: bool) -> list[np.ndarray]:
    """Shares x rows, and with `errors` their standard errors: as times if `outer`, else on the kernel's scale."""
    check_cells(len(rows), len(shares))
    curves = fit._curves(rows)
    distribution = curves._distribution
    with np.errstate(divide="ignore"):
        inner = distribution.quantile(np.log1p(-shares)[:, None], curves._theta)
    results = [inner, curves._quantile_error(inner)] if errors else [inner]
    if outer and distribution.kernel.logarithmic:
        times = distribution.outer(inner)
        return [times, *(times * error for error in results[1:])]
    return results
