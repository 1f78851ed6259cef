"""Reading the arguments of curves: times, shares and causes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import numbers
from survstat._util.errors import InputError
from survstat.data.columns import as_vector, categorize, list_some

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_CELLS = 500_000_000  # rows x times in one result: 4 GB
Cause = object  # a level of a categorical status, such as a str or a number, or None for any event


def pick_rows(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """Some rows' part of an argument that has one column for all rows, or one for each."""
    return values if values.shape[1] == 1 else values[:, rows]


def check_cells(rows: int, times: int) -> None:
    """Refuse a rows x times matrix of more than 4 GB."""
    if rows * times > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows at {times:,} times pass the limit of {MAX_CELLS:,} values: "
            "ask for fewer times, or take the rows in batches"
        )


def cause_position(cause: Cause, causes: tuple[str, ...]) -> int:
    """Where `cause`, a level of the status, is among `causes`."""
    if not causes:
        raise InputError(f"cause={cause!r} was given, but there is only one kind of event")
    is_one_value = cause is not None and np.ndim(cause) == 0  # type: ignore[arg-type]
    levels = categorize(as_vector([cause], "cause")).levels if is_one_value else ()
    if not levels or levels[0] not in causes:
        raise InputError(f"cause must be one of {list_some(causes)}, not {cause!r}")
    return causes.index(levels[0])


def shared_values(name: str, values: ArrayLike, rows: int, durations: bool = True) -> np.ndarray:
    """Values at which every row is evaluated, as one column."""
    array = numbers(name, values, finite=False, durations=durations)
    if array.ndim > 1 or np.isnan(array).any():
        raise InputError(f"{name} must be one value or a flat list of them, with none missing")
    check_cells(rows, array.size)
    return array.reshape(-1, 1)


def time_for_each(name: str, values: ArrayLike, rows: int) -> np.ndarray:
    """One time for all the rows, or one for each, as one row."""
    array = numbers(name, values, finite=False, durations=True)
    if array.ndim > 1 or array.size not in (1, rows):
        raise InputError(f"{name} must be one time, or one for each of the {rows:,} rows, not {array.size:,}")
    return array.reshape(1, -1)


def survival_levels(q: ArrayLike, rows: int) -> np.ndarray:
    """The values of S at the quantiles `q`, as one column."""
    shares = shared_values("q", q, rows, durations=False)
    if ((shares < 0) | (shares > 1)).any():
        raise InputError("q must lie between 0 and 1")
    return 1 - shares


def horizons(tau: ArrayLike, rows: int) -> np.ndarray:
    """The limits of a restricted mean, as one row."""
    stop = time_for_each("tau", tau, rows)
    if (stop < 0).any():
        raise InputError("tau must not be negative")
    return stop
