"""The types of prediction that are read from any fit's curves, with their standard errors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import flag, numbers
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause, cause_position
from survstat.data.rows import Rows

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.results.fit import Fit

TABLES = ("survivalcurve", "prob_times", "incidence")  # the types of prediction that take times


def predict_table(
    fit: Fit, rows: Rows, type: str, times: ArrayLike | None, cause: Cause, add_zero: bool | None, se_fit: bool
) -> pd.DataFrame:
    """One of the `TABLES`, which have a row for each time."""
    curves = fit._curves(rows)
    from_zero = times is None if add_zero is None else flag("add_zero", add_zero)
    if times is None:
        usual = np.unique(fit._rows(type, ": give times").y.time) if type == "prob_times" else curves.times
        times = usual[usual != 0]
    at = np.atleast_1d(numbers("times", times, finite=False, durations=True))
    if from_zero and 0 not in at:
        at = np.insert(at, np.count_nonzero(at < 0), 0)
    if type == "incidence":
        table = pd.DataFrame(curves.incidence(at, cause).T, pd.Index(at, name="time"), rows.index, copy=False)
        name = fit._own_cause(rows) if cause is None else curves.causes[cause_position(cause, curves.causes)]
        table.attrs.update(steps=curves.steps, incidence=True, cause=name)
    else:
        table = curves.to_frame(at)
    if not se_fit:
        return table
    errors = pd.DataFrame(curves.incidence_std_err(at, cause).T, table.index, table.columns, copy=False)
    errors.attrs.update(table.attrs)
    return pd.concat([table, errors], axis=1, keys=["fit", "se_fit"])


def predict_at(curves: SurvivalCurves, times: np.ndarray, se_fit: bool) -> pd.DataFrame | pd.Series:
    """The type "prob_event": S at each row's own time."""
    values = curves.survival_at(times)
    if not se_fit:
        return pd.Series(values, curves.index, name="prob_event", copy=False)
    return pd.DataFrame({"fit": values, "se_fit": curves._std_err(times[None])[0]}, curves.index)


def predict_time(curves: SurvivalCurves, type: str, se_fit: bool) -> pd.DataFrame | pd.Series:
    """The type "mean_time" or "median_time"."""
    is_mean = type == "mean_time"
    if not se_fit:
        return pd.Series(curves.mean() if is_mean else curves.median(), curves.index, name=type, copy=False)
    table = curves.mean_interval() if is_mean else curves.quantile_interval()
    return table[["estimate", "se"]].set_axis(["fit", "se_fit"], axis=1)
