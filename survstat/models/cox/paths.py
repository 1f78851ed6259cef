"""Survival curves along covariates that change."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.ordering import overlaps
from survstat.data.table import Table
from survstat.data.types import Data, PerRow
from survstat.models.cox.curves import PathCurves
from survstat.nonparametric.steps import Steps
from survstat.results.fit import Env

if TYPE_CHECKING:
    from survstat.models.cox.fit import CoxFit

MOST_PATH_STEPS = 20_000_000  # each takes about 100 bytes while the curves are made


def path_curves(fit: CoxFit, newdata: Data | None, id: PerRow, env: Env) -> PathCurves:
    """A curve for each subject. As in R, its rows are laid end to end, so the time between two of them is left out."""
    if newdata is None:
        raise InputError("id needs newdata, with the rows of each subject")
    rows = fit._rows_of(newdata, env)
    y = fit.design.response(newdata, env)
    if y.entry is None:
        raise InputError("id needs a model of Surv(start, stop, status), so that each row has a stretch of time")
    subject, labels = _subjects(id, newdata, len(y))
    strata = rows.stratum_codes()
    known = np.bincount(subject, (strata < 0) | y.isna(), len(labels)) == 0

    # The rows, in order of subject and time.
    order = np.lexsort((y.entry, subject))
    subject = subject[order]
    strata = np.maximum(strata, 0)[order]
    start = np.where(known[subject], y.entry[order], 0.0)
    stop = np.where(known[subject], y.time[order], 0.0)
    is_first = np.diff(subject, prepend=-1) != 0
    previous_stop = np.roll(stop, 1)
    overlap = ~is_first & overlaps(previous_stop, start)
    if overlap.any():
        raise InputError(f"the rows of id {labels[subject[overlap.argmax()]]} overlap in time")
    left_out = pd.Series(np.where(is_first, 0, start - previous_stop)).groupby(subject).cumsum().to_numpy()

    # The baseline's steps within each row, and a last, empty one that carries the curve to the row's end.
    baseline = fit._baseline
    steps = baseline.steps
    first_step = steps.search(steps.times, strata, start, "right")
    counts = steps.search(steps.times, strata, stop, "right") - first_step + 1
    if counts.sum() > MOST_PATH_STEPS:
        raise InputError(f"these paths have over {MOST_PATH_STEPS:,} steps in all: take the subjects in batches")
    row = np.repeat(np.arange(len(counts)), counts)
    ends = counts.cumsum()
    step = np.minimum(np.arange(len(row)) - (ends - counts - first_step)[row], len(steps.times) - 1)
    times = steps.times[step]
    after = step + 1
    before = np.where(step == steps.starts[strata][row], 0, step)
    times[ends - 1] = stop
    after[ends - 1] = 0
    before[ends - 1] = 0

    starts = np.append((ends - counts)[is_first], len(row))
    risk = baseline.risk(fit._scores(rows)[order], strata)
    matrix, own = fit._error_columns(rows.take(order))
    cumhaz, errors = fit._cumhaz_errors.along(matrix, risk, row, before, after, starts, own)
    return PathCurves(Steps(times - left_out[row], np.nan_to_num(cumhaz), starts), errors, known, labels)


def _subjects(id: PerRow, newdata: Data, n: int) -> tuple[np.ndarray, pd.Index]:
    """Each row's subject, as a code from 0, and the subjects' labels."""
    name = "id"
    if isinstance(id, str):
        table = Table(newdata, "newdata")
        if id not in table:
            raise table.not_found(id, "id is")
        name = id
        id = table.raw(name)
    values = np.asarray(id)
    if values.shape != (n,) or not n or pd.isna(values).any():
        raise InputError(f"id must name a subject for each of the {n:,} rows of newdata, with none missing")
    subject, labels = pd.factorize(values)
    return subject, pd.Index(labels, name=name)
