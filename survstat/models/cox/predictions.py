"""R's types of prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.types import Data
from survstat.linear.matrix import DesignMatrix
from survstat.results.fit import Env

if TYPE_CHECKING:
    from survstat.models.cox.base import PartialLikelihoodFit
    from survstat.models.cox.fit import CoxFit

LINEAR_TYPES = ("lp", "risk", "terms")
_BLOCK_CELLS = 1_000_000  # of the design, made dense at a time: 8 MB


class Predicted(NamedTuple):
    """Predictions, and their standard errors if they were asked for."""

    values: np.ndarray
    errors: np.ndarray | None

    def labelled(self, index: pd.Index, type: str) -> pd.Series | pd.DataFrame:
        if self.errors is None:
            return pd.Series(self.values, index, name=type)
        return pd.DataFrame({"fit": self.values, "se_fit": self.errors}, index)

    def tabled(self, index: pd.Index, columns: pd.Index | list[str]) -> pd.DataFrame:
        """For matrices. Any errors go beside the values."""
        tables = [pd.DataFrame(matrix, index, columns) for matrix in self if matrix is not None]
        return tables[0] if self.errors is None else pd.concat(tables, axis=1, keys=["fit", "se_fit"])


def checked_reference(reference: str | None, type: str) -> str:
    """The `reference` in full, or the default for this type of prediction."""
    if reference is None:
        return "sample" if type == "terms" else "strata"
    if type not in LINEAR_TYPES:
        raise InputError(f"reference has no meaning for type={type!r}")
    return choice("reference", reference, ("strata", "sample", "zero"))


def predict_linear(
    fit: PartialLikelihoodFit, newdata: Data | None, type: str, se_fit: bool, reference: str, env: Env
) -> pd.Series | pd.DataFrame:
    """One of the `LINEAR_TYPES`."""
    rows = fit._rows_of(newdata, env) if reference == "strata" else fit._unstratified_rows_of(newdata, env)
    return linear_table(fit, rows, type, reference, se_fit)


def linear_table(
    fit: PartialLikelihoodFit, rows: Rows, type: str, reference: str, se_fit: bool
) -> pd.Series | pd.DataFrame:
    """`predict_linear`, for rows that have been read."""
    if type != "terms":
        return linear(fit, rows, type, reference, se_fit).labelled(rows.index, type)
    return terms(fit, rows, reference, se_fit).tabled(rows.index, fit.terms)


def _origins(fit: PartialLikelihoodFit, rows: Rows, reference: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The covariates that predictions are relative to: a table and each row's line in it, or one line and None."""
    if reference == "strata" and rows.strata is not None:
        return fit._centres.strata, rows.strata.codes
    sample = fit._centres.sample[None, :]
    return np.zeros_like(sample) if reference == "zero" else sample, None


def _errors(matrix: DesignMatrix, origins: np.ndarray, line: np.ndarray | None, covariance: np.ndarray) -> np.ndarray:
    """The standard errors of (x - its origin) @ coefficients."""
    if line is None:
        return np.sqrt(np.maximum(matrix.centred(origins[0]).quadratic_forms(covariance), 0))
    centre = origins.mean(axis=0)
    matrix = matrix.centred(centre)
    shifts = origins - centre
    shifted_products = shifts @ covariance
    variances = np.empty(len(matrix))
    size = max(_BLOCK_CELLS // max(len(centre), 1), 1)
    for first in range(0, len(matrix), size):
        rows = slice(first, first + size)
        block = matrix.take(rows)
        products = block.matmul(covariance) - shifted_products[line[rows]]
        variances[rows] = np.einsum("ij,ij->i", products, block.to_dense() - shifts[line[rows]])
    return np.sqrt(np.maximum(variances, 0))


def linear(fit: PartialLikelihoodFit, rows: Rows, type: str, reference: str, se_fit: bool) -> Predicted:
    """The linear predictor, or for the type "risk" its exponential."""
    origins, line = _origins(fit, rows, reference)
    shifts = np.ascontiguousarray(fit._centre - origins) @ fit._beta
    values = fit._scores(rows) + (shifts[0] if line is None else shifts[line])
    if reference != "zero" and line is None:
        values += fit._centres.offset[0]  # as in R, these are the fit's linear predictors, whose offset is not centred
    values[rows.stratum_codes() < 0] = np.nan
    errors = None
    if se_fit:
        matrix, own = fit._error_columns(rows)
        errors = np.where(np.isnan(values), np.nan, _errors(matrix, origins, line, fit._covariance))
        if own is not None:
            errors = np.sqrt(errors**2 + own)
    if type == "risk":
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.exp(values)
            errors = None if errors is None else errors * values
    return Predicted(values, errors)


def terms(fit: PartialLikelihoodFit, rows: Rows, reference: str, se_fit: bool) -> Predicted:
    """Each term's part of the linear predictor, as rows x terms."""
    origins, line = _origins(fit, rows, reference)
    shape = (len(rows), len(fit.terms))
    values = np.empty(shape, order="F")
    errors = np.empty(shape, order="F") if se_fit else None
    starts = fit.design.layout.starts
    for term, part in enumerate(map(slice, starts, starts[1:])):
        matrix = rows.matrix.select(np.arange(part.start, part.stop))
        beta = fit._beta[part]
        own_origins = origins[:, part]
        values[:, term] = matrix.centred(own_origins[0]).matvec(beta)
        if line is not None:
            values[:, term] -= ((own_origins - own_origins[0]) @ beta)[line]
        if errors is not None:
            errors[:, term] = _errors(matrix, own_origins, line, fit._covariance[part, part])
    return Predicted(values, errors)


def predict_expected(fit: CoxFit, newdata: Data | None, type: str, se_fit: bool, env: Env) -> pd.Series | pd.DataFrame:
    """The expected events in each row's own follow-up, or for the type "survival" the chance of none."""
    rows = fit._rows_of(newdata, env)
    errors = None
    if newdata is not None or se_fit:
        values, errors = expected(fit, rows, fit._response_of(newdata, env), se_fit)
    if newdata is None:  # under Efron's rule, tied events take only a share of their own time's hazard
        with fit._problem("expected events") as problem:
            values = problem.at(fit._beta).expected
    if type == "survival":
        values = np.exp(-values)
        errors = None if errors is None else errors * values
    return Predicted(values, errors).labelled(rows.index, type)


def expected(fit: CoxFit, rows: Rows, y: Surv, se_fit: bool) -> Predicted:
    """The cumulative hazard of each row over its follow-up in `y`."""
    baseline = fit._baseline
    strata = rows.stratum_codes()
    risk = np.where(y.isna() | (strata < 0), np.nan, baseline.risk(fit._scores(rows), strata))
    strata = np.maximum(strata, 0)
    stop = baseline.positions(strata, y.time[None, :])[0]
    start = 0 if y.entry is None else baseline.positions(strata, y.entry[None, :])[0]
    cumhaz = np.append(0, baseline.steps.cumhaz)
    errors = None
    if se_fit:
        matrix, own = fit._error_columns(rows)
        errors = fit._cumhaz_errors.between(matrix, stop, start, own) * risk
    return Predicted((cumhaz[stop] - cumhaz[start]) * risk, errors)
