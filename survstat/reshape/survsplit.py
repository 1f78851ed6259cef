"""Cutting follow-up into episodes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survstat._util.arguments import number, numbers
from survstat._util.errors import InputError
from survstat._util.grouping import runs
from survstat.data.status import StatusCoding
from survstat.data.surv import Surv
from survstat.data.surv_ties import NearTies
from survstat.data.table import Table
from survstat.data.types import Data
from survstat.formula.left_side import read_response
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import Node, parse, unquoted, walk
from survstat.reshape.columns import MOST_ROWS, named_columns, take_columns


def survsplit(
    formula: str,
    data: Data,
    cut: ArrayLike,
    *,
    start: str | None = None,
    end: str | None = None,
    event: str | None = None,
    episode: str | None = None,
    id: str | None = None,
    zero: float = 0,
    env: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Split each row at the times in `cut`, into start-stop rows. A row with a missing response stays whole.

    Parameters
    ----------
    formula : str
        Such as "Surv(time, status) ~ ." or "Surv(start, stop, status) ~ age + sex". The columns that the right side
        names are kept.
    data : DataFrame
        A frame, a dict of columns or a list of records.
    cut : array-like
        The times to split at.
    start, end, event : str, optional
        The names of the new response's columns. By default they are the formula's, or else "tstart", "tstop" and
        "event". The status becomes 0/1, unless it is categorical or has `censored=`.
    episode : str, optional
        The name of a column for the stretch between cuts: 1 up to the first cut, then 2, and so on.
    id : str, optional
        The name of a column for the label of the original row.
    zero : float
        The start of rows that have none.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    pandas.DataFrame
        A row for each stretch of each row's follow-up. Only the last has the event.

    See Also
    --------
    coxph : Fits start-stop rows, and so effects that change with time.

    Notes
    -----
    The result may have 100 million rows.

    References
    ----------
    Therneau and Grambsch (2000). Modeling Survival Data: Extending the Cox Model. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"time": [5, 12], "status": [0, 1], "age": [60, 70]}
    >>> ss.survsplit("Surv(time, status) ~ age", data, cut=[10], episode="period")
       age  tstart  time  status  period
    0   60     0.0   5.0       0       1
    1   70     0.0  10.0       0       1
    2   70    10.0  12.0       1       2
    """
    left, right = parse(formula)
    table = Table(data)
    env = check_env(env)
    y, coding = read_response(left, Scope(table, env, Memory(), fitting=True))
    if y.type in ("left", "interval"):
        raise InputError(f"survsplit does not support {y.type} censoring")
    episodes = _Episodes.of(y, np.unique(numbers("cut", cut, durations=True)), zero)

    columns = take_columns(table, named_columns(formula, right, table, env), episodes.row)
    assert left is not None
    usual_start, usual_end, usual_event = _response_names(y, left, table)
    for argument, name, values in (
        ("id", id, table.index.take(episodes.row)),
        ("start", start or usual_start, episodes.start),
        ("end", end or usual_end, episodes.stop),
        ("event", event or usual_event, _status(y, coding, episodes)),
        ("episode", episode, episodes.stretch + 1),
    ):
        if name is not None:
            if not isinstance(name, str) or name in columns:
                raise InputError(f"{argument} must be the name of a new column, but {name!r} is not: give another")
            columns[name] = values
    return pd.DataFrame(columns, copy=False)


class _Episodes(NamedTuple):
    """The new rows."""

    row: np.ndarray  # the position of the row that each comes from
    stretch: np.ndarray  # the number of cuts before it
    start: np.ndarray
    stop: np.ndarray
    is_last: np.ndarray

    @classmethod
    def of(cls, y: Surv, cuts: np.ndarray, zero: float) -> "_Episodes":
        stop = y.time
        entry = np.full(len(y), number("zero", zero)) if y.entry is None else y.entry
        early = stop <= entry
        if early.any():
            raise InputError(
                f"zero must be below every time, but {y.time_name} is {stop[early][0]:g} in row {early.argmax()}"
            )
        # A cut that misses a row's end by rounding would leave a sliver, in which the subject is at risk twice.
        ties = NearTies.among([entry, stop, cuts])
        tied_cuts, distinct = np.unique(ties.moved(cuts), return_index=True)
        cuts = cuts[distinct]
        first = tied_cuts.searchsorted(ties.moved(entry), "right")
        last = np.maximum(tied_cuts.searchsorted(ties.moved(stop), "left"), first)
        counts = np.where(y.isna(), 1, last - first + 1)
        if counts.sum() > MOST_ROWS:
            raise InputError(f"cut would make {counts.sum():,} rows, above the limit of {MOST_ROWS:,}")
        row, within = runs(counts)
        stretch = first[row] + within
        is_last = within == counts[row] - 1
        edges = np.concatenate([[np.nan], cuts, [np.nan]])
        starts = np.where(within == 0, entry[row], edges[stretch])
        stops = np.where(is_last, stop[row], edges[stretch + 1])
        return cls(row, stretch, starts, stops, is_last)


def _status(y: Surv, coding: StatusCoding, episodes: _Episodes) -> Any:
    """The status of each episode, in values that the formula still reads in the same way."""
    if y.cause is not None:
        return pd.Categorical.from_codes(np.where(episodes.is_last, y.cause[episodes.row], 0), pd.Index(coding.levels))
    status = np.where(episodes.is_last, y.status[episodes.row], 0)
    if coding.values:
        return np.array([*coding.values, None], dtype=object)[np.nan_to_num(status, nan=-1).astype(np.intp)]
    return status if y.isna().any() else status.astype(int)


def _response_names(y: Surv, left: Node, table: Table) -> tuple[str, str, str]:
    """Names for the start, the end and the event. They are the formula's own where those are plain columns."""
    time = unquoted(y.time_name)
    status = unquoted(y.status_name)
    used = [node.value for node in walk(left) if node.kind == "name" and node.value in table]
    others = [name for name in used if name not in (time, status)]
    has_start = y.entry is not None and len(others) == 1 and time in table and status in table
    start = others[0] if has_start else "tstart"
    end = time if time in table else "tstop"
    event = status if status in table else "event"
    return start, end, event
