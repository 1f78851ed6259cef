"""Whose each row of `tmerge`'s tables is, and the spans over which each subject is followed."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.errors import InputError, warn
from survstat.data.columns import CATEGORICAL, Vector, categorize, label, positions_in
from survstat.data.table import Table
from survstat.reshape.additions import OUTCOMES, Addition, read_times

_MICROSECONDS_A_DAY = 86_400e6


class Subjects(NamedTuple):
    """The subject of each row of either table, numbered as they first appear in data1. Others are -1."""

    in_base: np.ndarray
    in_source: np.ndarray
    ids: Vector

    @classmethod
    def of(cls, base: Table, source: Table, id: str) -> "Subjects":
        if not isinstance(id, str):
            raise InputError("id must be the name of a column that data1 and data2 both have")
        for table in (base, source):
            if id not in table:
                raise table.not_found(id, "id is")
        own, other = base.column(id), source.column(id)
        for table, x in ((base, own), (source, other)):
            if x.missing().any():
                raise InputError(f"{id} is missing in row {x.missing().argmax()} of {table.argument}")
        if not base.n:
            raise InputError("data1 has no rows")
        if own.kind in CATEGORICAL or other.kind in CATEGORICAL:
            own, other = categorize(own), categorize(other)
            keys = own.values, positions_in(other.levels, own.levels)[other.values]
        elif own.exact is not None and other.exact is not None:
            keys = own.exact, other.exact
        else:
            keys = own.values, other.values
        codes, distinct = pd.factorize(keys[0])
        found = pd.Index(distinct).get_indexer(pd.Index(keys[1]))
        if source.n and (found < 0).all():
            warn(f"no {id} of data2 is in data1, so nothing is added. Check that both write it in the same way")
        return cls(codes, found, own)

    def name(self, subject: int) -> str:
        row = int(np.argmax(self.in_base == subject))
        x = self.ids
        value = x.levels[x.values[row]] if x.levels else (x.values if x.exact is None else x.exact)[row]
        return f"id {label(value)}"


class Spans(NamedTuple):
    """The stretches of follow-up before any is split, with the row of data1 that each belongs to."""

    row: np.ndarray
    subject: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    is_date: bool
    zone: Any

    def as_given(self, times: np.ndarray) -> Any:
        if not self.is_date:
            return times
        # Days since 1970 hold a moment to within a microsecond, so those are rounded away.
        dates = pd.DatetimeIndex(np.round(times * _MICROSECONDS_A_DAY, -1).astype(np.int64).view("datetime64[us]"))
        return dates if self.zone is None else dates.tz_localize("UTC").tz_convert(self.zone)


def require_same_scale(x: Vector, name: str, is_date: bool) -> None:
    if (x.kind == "date") != is_date and not x.missing().all():
        raise InputError(
            f"{name} holds {x.describe()}, but follow-up is in {'dates' if is_date else 'numbers'}: give every time "
            "as a date, or every one as the time since the subject's start"
        )


def _zone(value: Any, table: Table) -> Any:
    column = table.raw(value) if isinstance(value, str) else value
    return getattr(getattr(column, "dtype", column), "tz", None)


def own_spans(base: Table, subjects: Subjects) -> Spans:
    start, stop = (read_times(name, name, base) for name in ("tstart", "tstop"))
    require_same_scale(start, "tstart", stop.kind == "date")
    rows = np.arange(base.n)
    return Spans(rows, subjects.in_base, start.values, stop.values, stop.kind == "date", _zone("tstop", base))


def first_spans(source: Table, subjects: Subjects, tstart: Any, tstop: Any, additions: list[Addition]) -> Spans:
    counts = np.bincount(subjects.in_base)
    if counts.max() > 1:
        raise InputError(
            f"{subjects.name(int(counts.argmax()))} has several rows in data1, but the first call needs one for each "
            "subject. Later calls take an earlier result, and no tstart or tstop"
        )
    rows = np.flatnonzero(subjects.in_source >= 0)
    subject = subjects.in_source[rows]
    absent = np.bincount(subject, minlength=len(counts)) == 0
    if absent.any():
        raise InputError(f"{subjects.name(int(absent.argmax()))} of data1 is not in data2, so it has no follow-up")
    from_event = tstop is None
    if from_event:
        if not additions or additions[0].kind not in OUTCOMES:
            raise InputError("the first call must say when follow-up ends: give tstop, or an event")
        tstop = additions[0].time_name
    stop = read_times(tstop, "tstop", source)
    is_date = stop.kind == "date"
    if tstart is None and is_date:
        raise InputError("follow-up is in dates, so it needs tstart: the date on which each subject enters")
    start = read_times(0 if tstart is None else tstart, "tstart", source)
    require_same_scale(start, "tstart", is_date)
    starts, stops = start.values[rows], stop.values[rows]
    if from_event and len(rows) > len(counts):  # follow-up lasts until the last of several events
        by_subject = pd.DataFrame({"start": starts, "stop": stops}).groupby(subject)
        starts, stops = by_subject["start"].min().to_numpy(), by_subject["stop"].max().to_numpy()
        subject = np.arange(len(counts))
    return Spans(subject, subject, starts, stops, is_date, _zone(tstop, source))
