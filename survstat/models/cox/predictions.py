"""R's types of prediction, and curves along covariates that change."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat._util.errors import InputError
from survstat._util.ordering import overlaps
from survstat.data.table import Table
from survstat.models.cox.baseline import PathCurves
from survstat.nonparametric.steps import Steps
from survstat.results.fit import Env
from survstat.results.rows import Rows, strata_of
from survstat.results.variance import linear_errors

if TYPE_CHECKING:
    from survstat.models.cox.fit import CoxFit

TYPES = ("lp", "risk", "expected", "terms", "survival")
MOST_PATH_STEPS = 20_000_000
Predicted = tuple[np.ndarray, np.ndarray | None]


def predict(
    fit: CoxFit, newdata: Any, type: str, se_fit: bool, reference: str | None, env: Env
) -> pd.Series | pd.DataFrame:
    default = "sample" if type == "terms" else "strata"
    reference = default if reference is None else choice("reference", reference, ("strata", "sample", "zero"))
    if type in ("lp", "risk", "terms") and reference != "strata":
        rows = fit._unstratified_rows_of(newdata, env)
    else:
        rows = fit._rows_of(newdata, env)
    if type == "terms":
        parts = [pd.DataFrame(a, rows.index, fit.terms) for a in terms(fit, rows, reference, se_fit) if a is not None]
        return pd.concat(parts, axis=1, keys=["fit", "se_fit"]) if se_fit else parts[0]
    if type in ("lp", "risk"):
        values, errors = linear(fit, rows, type, reference, se_fit)
    else:
        values, errors = _expected(fit, rows, newdata, env, se_fit)
        if type == "survival":
            values = np.exp(-values)
            errors = None if errors is None else errors * values
    if errors is None:
        return pd.Series(values, rows.index, name=type)
    return pd.DataFrame({"fit": values, "se_fit": errors}, rows.index)


def _origin(fit: CoxFit, rows: Rows, reference: str) -> tuple[np.ndarray, np.ndarray | int]:
    """The covariates that predictions are relative to, as a table and each row's line in it."""
    if reference == "strata" and rows.strata is not None:
        return fit._centres.strata, rows.strata.codes
    return fit._centres.sample[None, :] * (reference != "zero"), 0


def linear(fit: CoxFit, rows: Rows, type: str, reference: str, se_fit: bool) -> Predicted:
    table, line = _origin(fit, rows, reference)
    values = fit._scores(rows) + (np.ascontiguousarray(fit._centre - table) @ fit._beta)[line]
    if reference == "sample" or (reference == "strata" and rows.strata is None):
        values += fit._centres.offset[0]  # as in R, these are the fit's linear predictors, whose offset is not centred
    values[strata_of(rows) < 0] = np.nan
    errors = linear_errors(rows.x - table[line], fit._covariance) + 0 * values if se_fit else None
    if type == "risk":
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.exp(values)
            errors = None if errors is None else errors * values
    return values, errors


def terms(fit: CoxFit, rows: Rows, reference: str, se_fit: bool) -> Predicted:
    table, line = _origin(fit, rows, reference)
    shape = (len(rows.x), len(fit.terms))
    values = np.empty(shape, order="F")
    errors = np.empty(shape, order="F") if se_fit else None
    starts = fit.design.layout.starts
    for term, part in enumerate(map(slice, starts, starts[1:])):
        x = rows.x[:, part] - table[line, part]
        values[:, term] = x @ fit._beta[part]
        if errors is not None:
            errors[:, term] = linear_errors(x, fit._covariance[part, part])
    return values, errors


def _expected(fit: CoxFit, rows: Rows, newdata: Any, env: Env, se_fit: bool) -> Predicted:
    values = errors = None
    if newdata is None:  # under Efron's rule, tied events take only a share of their own time's hazard
        with fit._problem("expected events") as problem:
            values = problem.at(fit._beta).expected
    if values is None or se_fit:
        y = fit._response_of(newdata, env)
        baseline = fit._baseline
        strata = strata_of(rows)
        risk = np.where(y.isna() | (strata < 0), np.nan, baseline.risk(fit._scores(rows), strata))
        strata = np.maximum(strata, 0)
        stop = baseline.positions(strata, y.time[None, :])[0]
        start = 0 if y.entry is None else baseline.positions(strata, y.entry[None, :])[0]
        if values is None:
            cumhaz = np.append(0, baseline.steps.cumhaz)
            values = (cumhaz[stop] - cumhaz[start]) * risk
        errors = fit._uncertainty().error(rows.x, stop, start) * risk if se_fit else None
    return values, errors


def paths(fit: CoxFit, newdata: Any, id: Any, env: Env) -> PathCurves:
    """A curve for each subject. As in R, its rows are laid end to end, so a gap between them takes no time."""
    if newdata is None:
        raise InputError("id needs newdata, with the rows of each subject")
    rows = fit.design.apply(newdata, env)
    y = fit.design.response(newdata, env)
    if y.entry is None:
        raise InputError("id needs a model of Surv(start, stop, status), so that each row has a stretch of time")
    subject, labels = _subjects(id, newdata, len(y))
    strata = strata_of(rows)
    known = np.bincount(subject, (strata < 0) | y.isna(), len(labels)) == 0
    order = np.lexsort((y.entry, subject))
    subject = subject[order]
    x = rows.x[order]
    strata = np.maximum(strata, 0)[order]
    start, stop = (np.where(known[subject], times[order], 0.0) for times in (y.entry, y.time))
    opens = np.diff(subject, prepend=-1) != 0
    gaps = np.where(opens, 0, start - np.roll(stop, 1))
    if (overlap := ~opens & overlaps(np.roll(stop, 1), start)).any():
        raise InputError(f"the rows of id {labels[subject[overlap.argmax()]]} overlap in time")
    shift = pd.Series(gaps).groupby(subject).cumsum().to_numpy()

    baseline = fit._baseline
    steps = baseline.steps
    low, high = (steps.search(steps.times, strata, times, "right") for times in (start, stop))
    counts = high - low + 1  # a last, empty step carries the curve to the row's end
    if counts.sum() > MOST_PATH_STEPS:
        raise InputError(f"these paths have over {MOST_PATH_STEPS:,} steps in all: take the subjects in batches")
    row = np.repeat(np.arange(len(counts)), counts)
    ends = counts.cumsum()
    step = np.minimum(np.arange(len(row)) - (ends - counts - low)[row], len(steps.times) - 1)
    times = steps.times[step]
    after = step + 1
    before = np.where(step == steps.starts[strata][row], 0, step)
    times[ends - 1] = stop
    after[ends - 1] = 0
    before[ends - 1] = 0
    starts = np.append((ends - counts)[opens], len(row))
    risk = baseline.risk(fit._scores(rows)[order], strata)
    cumhaz, errors = fit._uncertainty().along(x, risk, row, before, after, starts)
    return PathCurves(Steps(times - shift[row], np.nan_to_num(cumhaz), starts), errors, known, labels)


def _subjects(id: Any, newdata: Any, n: int) -> tuple[np.ndarray, pd.Index]:
    if isinstance(id, str) and id not in (table := Table(newdata, "newdata")):
        raise table.not_found(id, "id is")
    values = np.asarray(newdata[id] if isinstance(id, str) else id)
    if values.shape != (n,) or not n or pd.isna(values).any():
        raise InputError(f"id must name a subject for each of the {n:,} rows of newdata, with none missing")
    subject, labels = pd.factorize(values)
    return subject, pd.Index(labels, name=id if isinstance(id, str) else "id")
