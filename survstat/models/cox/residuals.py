"""Residuals of a Cox model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from survstat._util.arguments import choice, flag
from survstat._util.errors import InputError
from survstat.models.cox.predictions import terms
from survstat.results.rows import Training

if TYPE_CHECKING:
    from survstat.models.cox.fit import CoxFit

TYPES = ("martingale", "deviance", "score", "schoenfeld", "dfbeta", "dfbetas", "scaledsch", "partial")


def quadratic(score: np.ndarray, spread: np.ndarray) -> float:
    """score' spread^-1 score, leaving out directions in which there is no spread."""
    root = np.sqrt(np.maximum(spread.diagonal(), 1e-300))
    return float(score / root @ np.linalg.lstsq(spread / root / root[:, None], score / root, rcond=1e-13)[0])


def residuals(fit: CoxFit, type: str, weighted: bool | None, collapse: Any) -> pd.Series | pd.DataFrame:
    type = choice("type", type, TYPES)
    rows = fit._rows("residuals")
    names = list(fit._names)
    weighted = type.startswith("dfbeta") if weighted is None else flag("weighted", weighted)
    weights = rows.weights if weighted else None
    groups = _groups(collapse, rows)
    if fit.ties == "exact" and type not in ("martingale", "deviance", "partial"):
        raise InputError(f"{type} residuals are not available with ties='exact'")
    covariance = fit._inverse_information

    with fit._problem("residuals") as problem:
        loss = problem.loss
        at = problem.at(fit._beta)
        if type in ("schoenfeld", "scaledsch"):
            if groups is not None:
                raise InputError(f"collapse has no meaning for {type} residuals, which belong to events")
            events, values = problem.schoenfeld(problem.slot_means(at))
            if weights is not None:
                values *= weights[events]
            if type == "scaledsch":
                values = len(events) * covariance @ values
                values += fit._beta[:, None]
            return pd.DataFrame(values.T, pd.Index(loss.times[loss.cell[events]], name="time"), names, copy=False)
        if type in ("martingale", "deviance", "partial"):
            values = (loss.event - at.expected)[None, :]
        else:
            values = problem.score_residuals(fit._beta)
            if type == "dfbetas":
                covariance = covariance / fit._errors(covariance)[:, None]
            values = values if type == "score" else covariance @ values

    if weights is not None and type != "deviance":
        values *= weights
    if type == "partial":
        values = values + terms(fit, rows, "sample", False)[0].T
        names = fit.terms
    if type == "deviance":
        values = np.array([loss.event, at.expected]) * (1 if weights is None else weights)
    table = pd.DataFrame(values.T, rows.index, copy=False)
    if groups is not None:
        table = table.groupby(groups, observed=True).sum(min_count=1)
    if type == "deviance":
        seen, expected = table.to_numpy().T
        squared = 2 * (expected - seen + xlogy(seen, seen) - xlogy(seen, expected))
        return pd.Series(np.sign(seen - expected) * np.sqrt(np.maximum(squared, 0)), table.index, name=type)
    if type == "martingale":
        return table[0].rename(type)
    table.columns = pd.Index(names)
    return table


def _groups(collapse: Any, rows: Training) -> Any:
    if collapse is None or collapse is False:
        return None
    if collapse is True:
        if rows.cluster is None:
            raise InputError("collapse=True needs cluster() in the formula; or give a label for each row")
        return pd.Categorical.from_codes(rows.cluster.codes, pd.Index(rows.cluster.levels))
    if isinstance(collapse, pd.Series) and collapse.index.is_unique and rows.index.isin(collapse.index).all():
        collapse = collapse.loc[rows.index]
    labels = np.asarray(collapse)
    if labels.shape != rows.index.shape or pd.isna(labels).any():
        raise InputError(
            f"collapse must have a label for each of the {len(rows.index):,} rows used, with none missing; "
            'a column such as data["id"] is matched by its index'
        )
    return labels
