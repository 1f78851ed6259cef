"""What losses read of some rows: their response, weights and strata."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survstat.data.rows import Factor, Rows
from survstat.data.surv import Surv
from survstat.linear.matrix import DesignMatrix
from survstat.models.survreg.start import typical_times

_HORIZON = 0.9  # of the rows have ended by the time up to which risks are judged. Later curves are poorly known


def outcome_rows(y: Surv, weights: np.ndarray | None = None, strata: Factor | None = None) -> Rows:
    """Rows that have no covariates. Their index is no RangeIndex, which would be slow to take a batch from."""
    return Rows(DesignMatrix([], len(y)), pd.Index(np.arange(len(y))), y, weights, strata=strata)


def outcomes_of(rows: Rows) -> Rows:
    """The rows with only what a loss reads, so that taking some of them copies no covariates."""
    return outcome_rows(rows.y, rows.weights, rows.strata)


def case_weights(rows: Rows) -> np.ndarray:
    """The weights, which are 1 if none were given."""
    return np.ones(len(rows.y)) if rows.weights is None else rows.weights


def with_unit_weights(rows: Rows) -> Rows:
    """The rows with their weights at a mean of 1."""
    return rows if rows.weights is None else replace(rows, weights=rows.weights / rows.weights.mean())


def time_span(rows: Rows) -> tuple[float, float]:
    """The time by which nine in ten rows have ended, and the last time. Both are above 0."""
    times = typical_times(rows.y, positive=True)
    last = max(float(times.max()), float(rows.y.upper[rows.y.event].max(initial=0))) or 1.0
    return max(float(np.quantile(times, _HORIZON)), 0) or last, last
