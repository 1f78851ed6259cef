"""`landmark`: what was known of those at risk at some times, and what became of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survstat._util.arguments import numbers, some_times
from survstat._util.errors import InputError
from survstat._util.grouping import runs
from survstat.data.subject_rows import SubjectRows, read_subjects
from survstat.data.surv import Surv
from survstat.data.table import Table
from survstat.data.types import Data, PerRow
from survstat.formula.left_side import read_response
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import parse
from survstat.nonparametric.risk import rank_times
from survstat.reshape.columns import MOST_ROWS, named_columns, take_columns


def landmark(
    formula: str,
    data: Data,
    *,
    id: PerRow | None = None,
    at: ArrayLike,
    horizon: Any = None,
    env: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """For each landmark time, those then at risk: their covariates as they stood, and the time until their event.

    Any model of ``Surv(time, event)`` on these rows forecasts from the present, with no need of future covariates.

    Parameters
    ----------
    formula : str
        Such as "Surv(start, stop, status) ~ x + z". The columns that the right side names are kept, missing values and
        all. A row's covariates must have been known at its start.
    data : DataFrame
        A frame, a dict of columns or a list of records. A row that lacks its response is a gap in follow-up.
    id : str or array-like, optional
        Each row's subject. Start-stop rows need it; otherwise it is by default the data's index.
    at : array-like
        The landmarks, on the clock of the response. A subject is at risk if a row has start <= landmark < stop.
    horizon : float or timedelta, optional
        How far to look ahead: follow-up is censored this long after each landmark. By default it is not.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    pandas.DataFrame
        A row for each landmark and subject, in that order: the id, `landmark`, `time` since it, `event`, and the
        covariates. `event` is 0/1, or with competing risks categorical. Follow-up runs to the subject's next event,
        and is censored at any gap before that.

    See Also
    --------
    tmerge : Builds start-stop rows.
    cross_validate : Its `folds` can train on earlier landmarks and test on later ones.

    References
    ----------
    van Houwelingen, H. C. (2007). Dynamic prediction by landmarking in event history analysis. Scandinavian Journal of
    Statistics, 34, 70-85.

    Examples
    --------
    >>> import survstat as ss
    >>> rows = {"id": [1, 1, 2], "start": [0, 2, 0], "stop": [2, 7, 3], "died": [0, 1, 1], "x": [10, 20, 30]}
    >>> ss.landmark("Surv(start, stop, died) ~ x", rows, id="id", at=[0, 4], horizon=5)
       id  landmark  time  event   x
    0   1       0.0   5.0      0  10
    1   2       0.0   3.0      1  30
    2   1       4.0   3.0      1  20
    """
    left, right = parse(formula)
    table = Table(data)
    env = check_env(env)
    y, coding = read_response(left, Scope(table, env, Memory(), fitting=True))
    if y.type in ("left", "interval"):
        raise InputError(f"landmark does not support {y.type} censoring, under which it is unknown who is at risk")
    if id is None and y.type.endswith("counting"):
        raise InputError("landmark needs id=, to tell which start-stop rows are one subject's")
    subject, labels = (np.arange(table.n), table.index) if id is None else read_subjects(id, table)
    windows = _windows(y, subject, labels, np.unique(some_times("at", at)), _read_horizon(horizon))

    status = np.where(windows.is_seen, y.status[windows.last], 0).astype(int)
    outcomes = {
        "landmark": windows.landmark,
        "time": windows.time,
        "event": status if y.cause is None else pd.Categorical.from_codes(status, pd.Index(coding.levels)),
    }
    if isinstance(id, str):
        covariates = take_columns(table, [id, *named_columns(formula, right, table, env)], windows.row)
        ids = {id: covariates.pop(id)}
    else:
        covariates = take_columns(table, named_columns(formula, right, table, env), windows.row)
        ids = {"id": labels.to_flat_index().take(subject[windows.row])}
    names = pd.Index([*ids, *outcomes, *covariates])
    if names.has_duplicates:
        raise InputError(f"landmark makes a column {names[names.duplicated()][0]!r} of its own: rename the one in data")
    return pd.DataFrame(ids | outcomes | covariates, copy=False)


def _read_horizon(horizon: Any) -> float:
    value = numbers("horizon", np.inf if horizon is None else horizon, finite=False, durations=True)
    if value.size != 1 or not value.item() > 0:
        raise InputError(f"horizon must be one length of time, above 0, not {horizon!r}")
    return float(value.item())


class _Windows(NamedTuple):
    """The new rows."""

    row: np.ndarray  # the position of the row that is in force at the landmark
    last: np.ndarray  # and of the one that ends its follow-up
    landmark: np.ndarray
    time: np.ndarray
    is_seen: np.ndarray  # whether that end is within the horizon


def _windows(y: Surv, subject: np.ndarray, labels: pd.Index, at: np.ndarray, horizon: float) -> _Windows:
    known = np.flatnonzero(~y.isna())
    if not len(known):
        raise InputError("no row of data has a whole response")
    entry = np.full(len(y), -np.inf) if y.entry is None else y.entry
    earliest = min(at[0], y.time[known].min()) - 1
    rows = SubjectRows.of(subject[known], np.where(entry == -np.inf, earliest, entry)[known], y.time[known])
    rows.refuse_overlaps(labels)
    position = known[rows.row]

    # Follow-up goes on from row to row until an event, a gap or the subject's last row.
    ends = np.flatnonzero(y.event[position] | np.append(~rows.without_gap()[1:], True))
    last = np.repeat(ends, np.diff(ends, prepend=-1))

    # Times are compared by rank, so that a landmark such as 0.1 * 3 is on the boundary at 0.3.
    beyond = np.abs(rows.stop).max() * 2 + 1  # stands for a horizon that nobody reaches
    times = [rows.start, rows.stop, at, np.minimum(at + horizon, beyond)]
    start, stop, opens, closes = np.split(rank_times(np.concatenate(times))[1], np.cumsum([*map(len, times[:-1])]))
    first = opens.searchsorted(start)
    counts = opens.searchsorted(stop) - first
    if counts.sum() > MOST_ROWS:
        raise InputError(f"at would make {counts.sum():,} rows, above the limit of {MOST_ROWS:,}")
    if not counts.any():
        raise InputError(f"nobody is at risk at any landmark in at: follow-up ends at {rows.stop.max():g}")
    row, within = runs(counts)
    k = first[row] + within
    order = k.astype(np.min_scalar_type(len(at))).argsort(kind="stable")
    row = row[order]
    k = k[order]
    last = last[row]
    time = np.where(stop[last] >= closes[k], horizon, rows.stop[last] - at[k])
    return _Windows(position[row], position[last], at[k], time, stop[last] <= closes[k])
