"""Residuals of a Cox model, as tables. `losses/cox_residuals.py` computes those of each column."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import xlogy

from survstat._util.arguments import choice, flag
from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.losses.cox import CoxLoss
from survstat.losses.cox_residuals import ScoreResiduals
from survstat.models.cox.predictions import terms
from survstat.results.inference import Inference

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.models.cox.base import PartialLikelihoodFit

Groups: TypeAlias = np.ndarray | pd.Categorical | None

TYPES = ("martingale", "deviance", "score", "schoenfeld", "dfbeta", "dfbetas", "scaledsch", "partial")
SCHOENFELD_TYPES = ("schoenfeld", "scaledsch")  # with a row for each event
SCORE_TYPES = ("score", "dfbeta", "dfbetas")  # with a row for each row, and a column for each coefficient


def residuals(
    fit: PartialLikelihoodFit, type: str, weighted: bool | None, collapse: ArrayLike | bool | None
) -> pd.Series | pd.DataFrame:
    """As `CoxFit.residuals`."""
    type = choice("type", type, TYPES)
    rows = fit._rows("residuals")
    weights, groups = read_options(rows, type, weighted, collapse)
    if fit.ties == "exact" and type in SCHOENFELD_TYPES + SCORE_TYPES:
        raise InputError(f"{type} residuals are not available with ties='exact'")
    if type in SCHOENFELD_TYPES:
        return _schoenfeld(fit, weights, scaled=type == "scaledsch")
    values = _score(fit, type) if type in SCORE_TYPES else _observed_and_expected(fit)
    if weights is not None:
        values *= weights
    if type == "partial":
        values = values[:1] - values[1:] + terms(fit, rows, "sample", False).values.T
    return tabulate(values, type, rows, groups, fit.terms if type == "partial" else fit._names)


def read_options(
    rows: Rows, type: str, weighted: bool | None, collapse: ArrayLike | bool | None
) -> tuple[np.ndarray | None, Groups]:
    """The weights by which residuals are multiplied, and the groups within which they are summed."""
    weighted = type.startswith("dfbeta") if weighted is None else flag("weighted", weighted)
    groups = collapsing_groups(collapse, rows)
    if groups is not None and type in SCHOENFELD_TYPES:
        raise InputError(f"collapse has no meaning for {type} residuals, which belong to events")
    return rows.weights if weighted else None, groups


def tabulate(
    values: np.ndarray, type: str, rows: Rows, groups: Groups, names: Sequence[str]
) -> pd.Series | pd.DataFrame:
    """Residuals from `values`, as `names` x rows; for "martingale" and "deviance", the observed and expected events."""
    if type == "martingale":
        values = values[:1] - values[1:]
    table = pd.DataFrame(values.T, rows.index, copy=False)
    if groups is not None:
        table = table.groupby(groups, observed=True).sum(min_count=1)
    if type == "martingale":
        return table[0].rename(type)
    if type == "deviance":
        observed, expected = table.to_numpy().T
        squared = 2 * (expected - observed + xlogy(observed, observed) - xlogy(observed, expected))
        return pd.Series(np.sign(observed - expected) * np.sqrt(np.maximum(squared, 0)), table.index, name=type)
    table.columns = pd.Index(names)
    return table


def from_scores(values: np.ndarray, type: str, inference: Inference) -> np.ndarray:
    """One of the `SCORE_TYPES`, from the score residuals, as columns x rows."""
    if type == "score":
        return values
    covariance = inference.inverse_information
    if type == "dfbetas":
        covariance = covariance / inference.naive_se[:, None]
    return covariance @ values


def event_order(loss: CoxLoss) -> np.ndarray:
    """What puts `loss.events` in order of stratum and time."""
    return loss.cell[loss.events].argsort(kind="stable")


def _observed_and_expected(fit: PartialLikelihoodFit) -> np.ndarray:
    with fit._problem("residuals") as problem:
        return np.array([problem.loss.event, problem.at(fit._beta).expected])


def _score(fit: PartialLikelihoodFit, type: str) -> np.ndarray:
    """One of the `SCORE_TYPES`, as columns x rows."""
    with fit._problem("residuals") as problem:
        return from_scores(problem.score_residuals(fit._beta), type, fit.inference)


def _schoenfeld(fit: PartialLikelihoodFit, weights: np.ndarray | None, scaled: bool) -> pd.DataFrame:
    with fit._problem("residuals") as problem:
        loss = problem.loss
        order = event_order(loss)
        events = loss.events[order]
        schoenfeld = ScoreResiduals(loss, problem.at(fit._beta)).schoenfeld
        values = problem.by_column(lambda column, centre: schoenfeld(column, centre)[order], len(events))
        if weights is not None:
            values *= weights[events]
        if scaled:
            values = len(events) * fit.inference.inverse_information @ values
            values += fit._beta[:, None]
    return pd.DataFrame(values.T, pd.Index(loss.times[loss.cell[events]], name="time"), list(fit._names), copy=False)


def collapsing_groups(collapse: ArrayLike | bool | None, rows: Rows) -> Groups:
    """The label of each row used, by which residuals are summed."""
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
