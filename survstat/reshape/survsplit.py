"""Cutting follow-up into episodes."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from survstat._util.arguments import number, numbers
from survstat._util.errors import InputError
from survstat.data.table import Table
from survstat.formula.left_side import read_response
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import parse, unquoted, walk
from survstat.formula.terms import dot_columns

MOST_ROWS = 100_000_000


def survsplit(
    formula: str,
    data: Any,
    cut: Any,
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

    Args:
        formula: Such as "Surv(time, status) ~ ." or "Surv(start, stop, status) ~ age + sex". The columns that the
            right side names are kept.
        data: A frame, a dict of columns or a list of records. The result is a pandas frame.
        cut: The times to split at.
        start, end, event: The names of the new response's columns. By default they are the formula's, or else
            "tstart", "tstop" and "event". The status becomes 0/1, unless it is categorical or has `censored=`.
        episode: The name of a column for the stretch between cuts: 1 up to the first cut, then 2, and so on.
        id: The name of a column for the label of the original row.
        zero: The start of rows that have none.
        env: Outside variables and functions that the formula names.
    """
    left, right = parse(formula)
    table = Table(data)
    env = check_env(env)
    y, coding = read_response(left, Scope(table, env, Memory(), fitting=True))
    if y.type in ("left", "interval"):
        raise InputError(f"survsplit does not support {y.type} censoring")
    cuts = np.unique(numbers("cut", cut, durations=True))
    stop = y.time
    entry = np.full(len(y), number("zero", zero)) if y.entry is None else y.entry
    if (early := stop <= entry).any():
        raise InputError(
            f"zero must be below every time, but {y.time_name} is {stop[early][0]:g} in row {early.argmax()}"
        )

    first = cuts.searchsorted(entry, "right")
    counts = np.where(y.isna(), 1, cuts.searchsorted(stop, "left") - first + 1)
    if counts.sum() > MOST_ROWS:
        raise InputError(f"cut would make {counts.sum():,} rows, above the limit of {MOST_ROWS:,}")
    row = np.repeat(np.arange(len(y)), counts)
    within = np.arange(len(row)) - (counts.cumsum() - counts)[row]
    piece = first[row] + within
    final = within == counts[row] - 1
    edges = np.concatenate([[np.nan], cuts, [np.nan]])
    status: Any = np.where(final, y.status[row], 0)
    if y.cause is not None:
        status = pd.Categorical.from_codes(np.where(final, y.cause[row], 0), pd.Index(coding.levels))
    elif coding.values:  # so that the formula's censored= still fits
        status = np.array([*coding.values, None], dtype=object)[np.nan_to_num(status, nan=-1).astype(np.intp)]
    elif not y.isna().any():
        status = status.astype(int)

    assert left is not None
    time_name = unquoted(y.time_name)
    status_name = unquoted(y.status_name)
    used = [node.value for node in walk(left) if node.kind == "name" and node.value in table]
    entered = y.entry is not None and [name for name in used if name not in (time_name, status_name)]
    plain_start = entered and len(entered) == 1 and time_name in table and status_name in table
    added = [
        ("id", id, table.index.take(row)),
        (
            "start",
            start or (entered[0] if entered and plain_start else "tstart"),
            np.where(within, edges[piece], entry[row]),
        ),
        (
            "end",
            end or (time_name if time_name in table else "tstop"),
            np.where(final, stop[row], edges[piece + 1]),
        ),
        ("event", event or (status_name if status_name in table else "event"), status),
        ("episode", episode, piece + 1),
    ]
    names = [node.value for node in walk(right) if node.kind == "name" and node.value not in env]
    if absent := [name for name in names if name not in table]:
        raise table.not_found(absent[0])
    kept = dict.fromkeys([*dot_columns(formula, table.positions), *names])
    columns = {name: pd.Series(_as_pandas(table, name)).array.take(row) for name in kept}
    for argument, name, values in added:
        if name is not None:
            if not isinstance(name, str) or name in columns:
                raise InputError(f"{argument} must be the name of a new column, but {name!r} is not: give another")
            columns[name] = values
    return pd.DataFrame(columns, copy=False)


def _as_pandas(table: Table, name: str) -> Any:
    column = table.raw(name)
    if not isinstance(column, nw.Series):
        return column
    if column.dtype in (nw.Enum, nw.Categorical):  # polars' own conversion needs pyarrow
        vector = table.column(name)
        return pd.Categorical.from_codes(vector.values, pd.Index(vector.levels), ordered=vector.kind == "ordered")
    if column.dtype in (nw.Int128, nw.UInt128) or (column.dtype.is_integer() and column.null_count()):
        return pd.array(column.to_list())
    return column.to_numpy()
