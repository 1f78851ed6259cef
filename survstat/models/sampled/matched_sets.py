"""Predictions for matched sets that a conditional logistic regression did not see: each row against its own set."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat.data.rows import Factor, Rows
from survstat.data.surv import Surv
from survstat.data.table import Table
from survstat.data.types import Data
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.functions.factors import cross
from survstat.formula.scope import Memory, Scope, check_env
from survstat.models.cox import predictions
from survstat.results.fit import Env

if TYPE_CHECKING:
    from survstat.models.sampled.clogit import ClogitFit


def in_own_sets(fit: ClogitFit, newdata: Data, env: Env) -> Rows:
    """The rows, whose strata are the sets that `newdata` itself has."""
    rows = fit._unstratified_rows_of(newdata, env)
    scope = Scope(Table(newdata, "newdata"), check_env(env), Memory(), fitting=True)
    sets = cross([evaluate_variable(node, scope) for node in fit.design.expanded.specials["strata"]], ", ")
    codes = np.where(rows.complete, sets.values, -1)
    return replace(rows, strata=Factor(codes, sets.levels), complete=codes >= 0)


def against_set(fit: ClogitFit, rows: Rows, type: str, se_fit: bool) -> pd.Series | pd.DataFrame:
    """One of the `LINEAR_TYPES`, relative to the mean covariates of each row's set."""
    centred = _centred(rows, _shares(rows.stratum_codes(), rows.complete.astype(float)))
    return predictions.linear_table(fit, centred, type, "zero", se_fit)


def expected(fit: ClogitFit, rows: Rows, y: Surv, se_fit: bool) -> pd.Series | pd.DataFrame:
    """Each row's share of its set's cases. Its error is that of the coefficients, by the delta method."""
    sets = np.where(y.isna(), -1, rows.stratum_codes())
    scores = np.where(sets < 0, -np.inf, fit._scores(rows))
    highest = pd.Series(scores).groupby(sets).transform("max").to_numpy()
    shares = _shares(sets, np.exp(scores - np.where(sets < 0, 0, highest)))
    values = np.where(sets < 0, np.nan, shares * _totals(sets, y.event))
    errors = predictions.linear(fit, _centred(rows, shares), "lp", "zero", True).errors if se_fit else None
    return predictions.Predicted(values, None if errors is None else values * errors).labelled(rows.index, "expected")


def _totals(sets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum of `values` over its set."""
    return np.bincount(sets + 1, values)[sets + 1]


def _shares(sets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's part of its set's weight, or 0 if it is in none."""
    return np.divide(weights, _totals(sets, weights), out=np.zeros(len(sets)), where=sets >= 0)


def _centred(rows: Rows, shares: np.ndarray) -> Rows:
    """The rows less the mean of their set, in which each has its share."""
    sets = rows.stratum_codes()
    x = rows.x.copy(order="F")
    for column in x.T:
        column -= _totals(sets, shares * np.nan_to_num(column))
    return rows.with_x(x)
