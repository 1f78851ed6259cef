"""From an event log to sessions, each with the gap that follows it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from survstat._util.arguments import number, numbers
from survstat._util.errors import InputError
from survstat.data.columns import CATEGORICAL, Vector, as_vector, categorize
from survstat.data.row_arguments import read_subset
from survstat.data.surv import Surv
from survstat.data.table import Table, take_rows

Moment = float | str | date | np.datetime64  # a point on the log's clock
Length = float | timedelta | np.timedelta64

TIMING = ("gap before", "time since first session", "duration", "first session", "earlier sessions", "rows")
_MILLISECONDS = 86_400_000  # in a day


class LogColumns(NamedTuple):
    """The names of the columns that make a table a log."""

    user: str
    time: str
    duration: str | None

    def read(self, table: Table, role: str) -> Vector:
        name = getattr(self, role)
        if not isinstance(name, str):
            raise InputError(f"{role} must be the name of a column, not {type(name).__name__}")
        if name not in table:
            raise table.not_found(name, f"{role} is")
        return table.column(name)


class Clock(NamedTuple):
    """Times are held as numbers; dates, as days since 1970. A date without a zone is read in the log's."""

    dates: bool
    zone: Any = None

    def read(self, name: str, moment: Any) -> float:
        if not self.dates:
            return number(name, numbers(name, moment, durations=True)[()])
        try:
            stamp = pd.NaT if isinstance(moment, int | float | np.number) else pd.Timestamp(moment)
        except (TypeError, ValueError):
            stamp = pd.NaT
        if stamp is pd.NaT:
            raise InputError(f"{name} must be a date, as the log's times are, not {moment!r}")
        if stamp.tzinfo is None:  # of an hour that the clocks repeat, the first; of one that they skip, its end
            stamp = stamp.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")
        return float(as_vector(pd.Series([stamp]), name).values[0])

    def show(self, times: Any) -> Any:
        if not self.dates:
            return times
        return pd.to_datetime(np.round(times * _MILLISECONDS), unit="ms", utc=True).tz_convert(self.zone)

    def text(self, time: float) -> str:
        return str(self.show(time)).removesuffix(" 00:00:00") if self.dates else f"{time:.10g}"


def _read_times(table: Table, columns: LogColumns) -> tuple[np.ndarray, Clock]:
    x = columns.read(table, "time")
    if x.kind in CATEGORICAL:
        try:
            levels = as_vector(pd.to_datetime(list(x.levels), format="ISO8601", utc=True), columns.time).values
        except ValueError:
            raise InputError(f"{columns.time} is text that is not all ISO dates: use pd.to_datetime on it") from None
        return np.append(levels, np.nan)[x.values], Clock(True)
    if x.kind not in ("number", "date") or np.isinf(x.values).any():
        raise InputError(f"{columns.time} must hold dates or finite numbers")
    dtype = getattr(table.raw(columns.time), "dtype", None)
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    return x.values, Clock(x.kind == "date", getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None))


@dataclass(frozen=True, eq=False)
class Sessions:
    """A log up to `end`, sorted by user and time. A user's rows with the same time are one session.

    Attributes
    ----------
    rows : ndarray
        The positions in the table of the rows up to `end` that have a user and a time.
    firsts : ndarray
        Where in `rows` each session begins.
    user : ndarray
        For each session, a position in `users`.
    start, stop : ndarray
        When each session began and ended.
    n_missing : int
        The rows without a user or a time.
    """

    table: Table
    clock: Clock
    end: float
    users: pd.Index
    rows: np.ndarray
    firsts: np.ndarray
    user: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    n_missing: int

    @classmethod
    def of(
        cls,
        table: Table,
        columns: LogColumns,
        end: Any = None,
        end_name: str = "end",
        subset: Any = None,
        may_be_empty: bool = False,
    ) -> Self:
        """The sessions in all the rows of `table`, or in its `subset`."""
        users = categorize(columns.read(table, "user")).values
        times, clock = _read_times(table, columns)
        chosen = np.ones(table.n, dtype=bool)
        if subset is not None:
            chosen = np.isin(np.arange(table.n), read_subset(subset, table))
        known = chosen & (users >= 0) & ~np.isnan(times)
        if not (known.any() or may_be_empty):
            raise InputError(f"{table.argument} has no row with both {columns.user} and {columns.time}")
        stops = times
        if columns.duration is not None:
            lengths = columns.read(table, "duration")
            if lengths.kind != "number" or not ((lengths.values >= 0) & (lengths.values < np.inf))[known].all():
                raise InputError(f"{columns.duration} must hold timedeltas or numbers from 0, with none missing")
            stops = times + lengths.values
        last = float(stops[known].max(initial=-np.inf)) if end is None else clock.read(end_name, end)
        rows = np.flatnonzero(known & (times <= last))
        if known.any() and not len(rows):
            raise InputError(f"{end_name} is before the first {columns.time}, {clock.text(times[known].min())}")
        rows = rows[np.lexsort((times[rows], users[rows]))]
        new_user = np.diff(users[rows], prepend=-1) != 0
        firsts = np.flatnonzero(new_user | (np.diff(times[rows], prepend=0) != 0))
        labels = take_rows(table.raw(columns.user), rows[new_user])
        labels = pd.Index(labels.to_list() if hasattr(labels, "to_list") else labels, name=columns.user)
        user = np.cumsum(new_user[firsts]) - 1
        start = times[rows[firsts]]
        # A session ends at the latest when the next begins, or the log does.
        limit = np.where(np.diff(user, append=-1) == 0, np.append(start[1:], 0), last)
        stop = np.minimum(np.maximum.reduceat(stops[rows], firsts), limit)
        return cls(table, clock, last, labels, rows, firsts, user, start, stop, int((chosen & ~known).sum()))

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows in each session."""
        return np.diff(self.firsts, append=len(self.rows))

    @cached_property
    def latest(self) -> np.ndarray:
        """Each user's last session."""
        return np.flatnonzero(np.diff(self.user, append=-1))

    @cached_property
    def turn(self) -> np.ndarray:
        """How many of the user's sessions came before each."""
        return np.arange(len(self)) - np.append(0, self.latest + 1)[self.user]

    @cached_property
    def gaps(self) -> Surv:
        """From each session to the user's next, or censored at the end of the log."""
        returned = np.diff(self.user, append=-1) == 0
        gaps = np.where(returned, np.append(self.start[1:], 0), self.end) - self.stop
        return Surv(pd.Series(gaps, name="gap"), pd.Series(returned, name="returned"))

    @property
    def absence(self) -> np.ndarray:
        """For each user, the time from their last session to the end."""
        return self.gaps.time[self.latest]

    @property
    def index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self.users[self.user], self.clock.show(self.start)], names=["user", "time"])

    def by_row(self, values: np.ndarray, once: bool = False) -> np.ndarray:
        """Sessions' values in their rows of the table, or with `once` in their first rows. NaN in the others."""
        result = np.full((self.table.n, *values.shape[1:]), np.nan)
        if once:
            result[self.rows[self.firsts]] = values
        else:
            result[self.rows] = values.repeat(self.sizes, axis=0)
        return result

    def mean(self, x: np.ndarray) -> np.ndarray:
        """For columns on `rows`, each session's mean of those known; NaN if none is."""
        known = ~np.isnan(x)
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(np.where(known, x, 0), self.firsts) / np.add.reduceat(known, self.firsts, dtype=int)

    def timing(self, unit: float) -> np.ndarray:
        """What was known of the timing as each session ended, as the columns of `TIMING`."""
        before = np.where(self.turn > 0, np.roll(self.gaps.time, 1), 0)
        age = self.stop - self.start[np.arange(len(self)) - self.turn]
        spans = np.log1p(np.c_[before, age, self.stop - self.start] / unit)
        return np.c_[spans, self.turn == 0, np.log1p(self.turn), np.log(self.sizes)]
