"""`tmerge`: start-stop rows from a table of subjects and tables of what happened to them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import flag, numbers
from survstat._util.errors import InputError, warn
from survstat.data.columns import CATEGORICAL, Vector, categorize, label, positions_in
from survstat.data.row_arguments import RowArgument
from survstat.data.status import means_no_event
from survstat.data.table import Table, length_of
from survstat.data.types import Data, PerRow
from survstat.reshape.columns import as_array, take_columns
from survstat.reshape.episodes import Episodes, Moments

Additions = Mapping[str, str | tuple[Any, ...]]

_OUTCOMES = ("event", "cumevent")
_NO_EVENT = "censor"  # the level that is added to a status of text, if none of its own means that
_MICROSECONDS_A_DAY = 86_400e6


def tmerge(
    data1: Data,
    data2: Data,
    id: str,
    *,
    tstart: PerRow | float | None = None,
    tstop: PerRow | float | None = None,
    event: Additions | None = None,
    cumevent: Additions | None = None,
    tdc: Additions | None = None,
    cumtdc: Additions | None = None,
    delay: float = 0,
    na_rm: bool = True,
) -> pd.DataFrame:
    """Add events and covariates that change with time to each subject's follow-up, splitting its rows where they fall.

    The first call sets the follow-up, from `tstart` and `tstop`, or else from 0 to the time of the first `event`. Each
    later call takes the last one's result as `data1`. Times may be numbers or dates.

    Parameters
    ----------
    data1 : DataFrame
        A row for each subject, or the result of an earlier call. All its columns are kept.
    data2 : DataFrame
        The table in which every time and value is found.
    id : str
        The column, in both, that names the subject. Rows of `data2` for other subjects are passed over.
    tstart, tstop : str, array-like or one time, optional
        In the first call, when follow-up starts and ends. A subject with several rows in `data2` gets several spans.
        Follow-up starts by default at any column `tstart` of `data1`, or else at 0.
    event : mapping, optional
        Each new column's name, to ``(time column, value column)``, or to a time column alone for a value of 1. The row
        that ends at that time gets the value. Other rows get 0, False or the level that means censored.
    cumevent : mapping, optional
        As `event`, but the value is the subject's running total.
    tdc : mapping, optional
        Likewise, for a covariate that takes the value from that time on. Before the first it is missing, or else a
        third item, as in ``("day", "dose", 0)``. With a time column alone, it goes from 0 to 1.
    cumtdc : mapping, optional
        As `tdc`, but the value is the running total, with any third item added. A time column alone gives a count.
    delay : float or timedelta
        How long after its time a covariate's new value takes effect, unless it is known when follow-up starts.
    na_rm : bool
        Whether a missing value of a `tdc` is passed over, so that the one before it is carried on.

    Returns
    -------
    pandas.DataFrame
        The columns of `data1`, `tstart`, `tstop` and the new ones, in order of subject and time. Its ``attrs`` list the
        columns that are "events" and "tdc", for later calls, and "tcount" says where each addition's times fell.

    See Also
    --------
    survsplit : Splits every subject at the same times.
    coxph : Fits the rows, as ``Surv(tstart, tstop, status)``.

    Notes
    -----
    For each new column, "tcount" counts the times that were `early`, `late`, in a `gap`, `within` a row, on a
    `boundary` between two, on a `leading` or `trailing` edge, `tied` with another, or of an unknown subject (`missid`).
    Of tied values the last in the table wins, and totals add them all.

    Dates need `tstart` in the first call, and the result then has dates. Subtract each subject's entry, or birth, to
    choose the scale of time for a fit.

    An `event` of text or categories makes a categorical status, and a later call with the same name adds to it. The
    level for censored is one called "censor", "alive", "none" or the like; or else the first, if you chose the order;
    or else a new one, "censor".

    Events must not be copied when a row is split, so a later call needs the ``attrs``. A file or a `merge` loses them,
    and `tmerge` then asks for them: ``rows.attrs["events"] = ["death"]``.

    References
    ----------
    Therneau, T. M. and Grambsch, P. M. (2000). Modeling Survival Data: Extending the Cox Model. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> people = {"id": [1, 2], "time": [10, 8], "status": [1, 0]}
    >>> labs = {"id": [1, 1, 2], "day": [0, 4, 0], "value": [1.5, 2.5, 1.0]}
    >>> rows = ss.tmerge({"id": [1, 2]}, people, "id", event={"death": ("time", "status")})
    >>> ss.tmerge(rows, labs, "id", tdc={"lab": ("day", "value")})
       id  tstart  tstop  death  lab
    0   1     0.0    4.0      0  1.5
    1   1     4.0   10.0      1  2.5
    2   2     0.0    8.0      0  1.0
    """
    base = Table(data1, "data1")
    source = Table(data2, "data2")
    lag = numbers(
        "delay", pd.to_timedelta([delay]) if hasattr(delay, "days") else [delay], least=0, durations=True
    ).item()
    na_rm = flag("na_rm", na_rm)
    kinds = {"event": event, "cumevent": cumevent, "tdc": tdc, "cumtdc": cumtdc}
    additions = [each for kind, given in kinds.items() for each in _read_additions(kind, given, source)]
    subjects = _Subjects.of(base, source, id)
    if tstart is None and "tstart" in base and (tstop is not None or "tstop" not in base):
        tstart = as_array(base, "tstart").take(subjects.in_source)  # a first call has one row for each subject
    is_later = tstart is None and tstop is None and "tstart" in base and "tstop" in base
    events, covariates = _roles(base) if is_later else ([], [])
    _check_names(additions, id, events, covariates)
    spans = _own_spans(base, subjects) if is_later else _first_spans(source, subjects, tstart, tstop, additions)
    for addition in additions:
        _require_same_scale(addition.time, f"the time of {addition.name}", spans.is_date)

    times = list({each.time_name: each.time.values for each in additions}.values())
    delayed = [values + lag for values in times] if lag else []
    episodes = Episodes(spans.subject, spans.start, spans.stop, subjects.name, times + delayed)
    moments = {}
    shared: dict[tuple[str, bool, bytes], Moments] = {}  # additions often have the same times
    for each in additions:
        used = ~each.time.missing()
        if each.value is not None and (na_rm or each.kind != "tdc"):
            used &= ~each.value.missing()
        is_outcome = each.kind in _OUTCOMES
        key = (each.time_name, is_outcome and lag > 0, np.packbits(used).tobytes())
        if key not in shared:
            shared[key] = episodes.locate(subjects.in_source, each.time.values, used, 0 if is_outcome else lag)
        moments[each.name] = shared[key]
    split = episodes.split(list(shared.values()))

    columns = take_columns(base, base.positions, spans.row[split.row])
    for name in events:
        columns[name][~split.is_last] = _censored_value(columns[name])
    columns["tstart"] = spans.as_given(split.start)
    columns["tstop"] = spans.as_given(split.stop)
    for each in additions:
        earlier = columns[each.name] if each.name in (*events, *covariates) else None
        if earlier is None and each.name in columns and each.kind not in _OUTCOMES:
            warn(f"{each.name} in data1 is replaced. To keep it as the first value, add it as a tdc at the start")
        found = moments[each.name]
        latest = split.ending_at(found) if each.kind in _OUTCOMES else split.latest_by_start(found)
        columns[each.name] = each.column(source, found, latest, earlier)
    result = pd.DataFrame(columns, copy=False)
    result.attrs = {
        "events": list(dict.fromkeys(events + [each.name for each in additions if each.kind in _OUTCOMES])),
        "tdc": list(dict.fromkeys(covariates + [each.name for each in additions if each.kind not in _OUTCOMES])),
        "tcount": {name: found.counts for name, found in moments.items()},
    }
    return result


class _Subjects(NamedTuple):
    """The subject of each row of either table, numbered as they first appear in data1. Others are -1."""

    in_base: np.ndarray
    in_source: np.ndarray
    ids: Vector

    @classmethod
    def of(cls, base: Table, source: Table, id: str) -> "_Subjects":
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


class _Addition(NamedTuple):
    """One new column."""

    name: str
    kind: str
    time_name: str
    time: Vector
    value_name: str | None
    value: Vector | None
    initial: Any

    def column(self, source: Table, moments: Moments, latest: np.ndarray, earlier: Any) -> Any:
        """Its values in the new rows. `latest` is the position among the `moments` of the one that applies, or -1."""
        is_outcome = self.kind in _OUTCOMES
        default = self.initial
        if self.kind in ("cumevent", "cumtdc"):
            steps = np.ones(len(moments.row)) if self.value is None else self.value.values[moments.row]
            totals = pd.Series(steps).groupby(moments.subject, sort=False).cumsum().to_numpy()
            totals = totals if (totals % 1).any() else totals.astype(int)
            if earlier is not None and not is_outcome:
                before = pd.Series(earlier).to_numpy(float, na_value=np.nan)
                return np.where(latest < 0, before, np.nan_to_num(before) + np.append(totals, 0)[latest])
            if default is None and (is_outcome or self.value is None):
                default = 0
            values = pd.Series(totals + (default or 0)).array
            if is_outcome:
                latest = np.where(np.append(steps, 0)[latest] != 0, latest, -1)
        elif self.value_name is None:
            values = pd.Series(np.ones(len(moments.row), dtype=int)).array
            default = default or 0
        else:
            values = as_array(source, self.value_name).take(moments.row)
            if is_outcome:
                assert self.value is not None
                values = _as_status(values, self.value, moments.row, is_new=earlier is None)
                default = _censored_value(values)
        if earlier is not None:
            pool = _joined(earlier, values, self.name)
            return pool.take(np.where(latest < 0, np.arange(len(latest)), len(latest) + latest))
        if default is not None:
            return _joined(values, pd.Series([default]).array, self.name).take(latest)
        is_logical = pd.api.types.is_bool_dtype(values.dtype) and (latest < 0).any()
        return pd.Series(values, dtype="boolean" if is_logical else None).reindex(latest).array


def _read_additions(kind: str, given: Additions | None, source: Table) -> list[_Addition]:
    if given is None:
        return []
    usage = f"{kind} must map each new column's name to (time column, value column), as in {{'x': ('day', 'value')}}"
    if not isinstance(given, Mapping):
        raise InputError(usage)
    additions = []
    for name, entry in given.items():
        items = (entry,) if isinstance(entry, str) else entry
        most = 2 if kind in _OUTCOMES else 3
        if not isinstance(name, str) or not isinstance(items, tuple | list) or not 1 <= len(items) <= most:
            raise InputError(usage)
        time_name, value_name, initial = (*items, None, None)[:3]
        if not isinstance(time_name, str) or not isinstance(value_name, str | None):
            raise InputError(usage)
        time = _read_times(time_name, f"the time of {name}", source)
        value = None if value_name is None else RowArgument(value=value_name).read(f"the value of {name}", source)
        if kind.startswith("cum"):
            if value is not None and value.kind not in ("number", "logical"):
                raise InputError(f"{kind} adds up numbers, but {value_name} holds {value.describe()}")
            if not isinstance(initial, int | float | None):
                raise InputError(f"the first value of {name} must be a number")
        additions.append(_Addition(name, kind, time_name, time, value_name, value, initial))
    return additions


def _read_times(value: Any, name: str, table: Table) -> Vector:
    is_single = not isinstance(value, str) and length_of(value) is None
    x = RowArgument(value=pd.Series([value]).repeat(table.n).array if is_single else value).read(name, table)
    if x.kind not in ("number", "date") and not x.missing().all():
        raise InputError(f"{name} must be numbers or dates, not {x.describe()}: use pd.to_numeric or pd.to_datetime")
    return x if x.kind in ("number", "date") else Vector("number", np.full(table.n, np.nan))


def _require_same_scale(x: Vector, name: str, is_date: bool) -> None:
    if (x.kind == "date") != is_date and not x.missing().all():
        raise InputError(
            f"{name} holds {x.describe()}, but follow-up is in {'dates' if is_date else 'numbers'}: give every time "
            "as a date, or every one as the time since the subject's start"
        )


def _roles(base: Table) -> tuple[list[str], list[str]]:
    """The columns of an earlier result that are events, and those that change with time."""
    attrs = base.data.attrs if base.is_pandas else {}
    if "events" not in attrs:
        raise InputError(
            "data1 has tstart and tstop, but has lost tmerge's record of which columns are events, which must not be "
            "copied when a row is split. Name them, as in data1.attrs['events'] = ['death'], on a pandas DataFrame"
        )
    gone = [name for name in attrs["events"] if name not in base]
    if gone:
        raise InputError(
            f"data1 no longer has the event column {gone[0]!r}. If it was renamed, it must not be copied when a row "
            "is split: list the columns that are events now, as in data1.attrs['events'] = ['death']"
        )
    return list(attrs["events"]), [name for name in attrs.get("tdc", ()) if name in base]


def _check_names(additions: list[_Addition], id: str, events: list[str], covariates: list[str]) -> None:
    taken = {id, "tstart", "tstop"}
    for each in additions:
        if each.name in taken:
            raise InputError(f"{each.name!r} cannot be the name of a new column, since it has another use in this call")
        if each.name in (covariates if each.kind in _OUTCOMES else events):
            raise InputError(f"{each.name} cannot be both an event and a covariate: give the {each.kind} another name")
        taken.add(each.name)


class _Spans(NamedTuple):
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


def _zone(value: Any, table: Table) -> Any:
    column = table.raw(value) if isinstance(value, str) else value
    return getattr(getattr(column, "dtype", column), "tz", None)


def _own_spans(base: Table, subjects: _Subjects) -> _Spans:
    start, stop = (_read_times(name, name, base) for name in ("tstart", "tstop"))
    _require_same_scale(start, "tstart", stop.kind == "date")
    rows = np.arange(base.n)
    return _Spans(rows, subjects.in_base, start.values, stop.values, stop.kind == "date", _zone("tstop", base))


def _first_spans(source: Table, subjects: _Subjects, tstart: Any, tstop: Any, additions: list[_Addition]) -> _Spans:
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
        if not additions or additions[0].kind not in _OUTCOMES:
            raise InputError("the first call must say when follow-up ends: give tstop, or an event")
        tstop = additions[0].time_name
    stop = _read_times(tstop, "tstop", source)
    is_date = stop.kind == "date"
    if tstart is None and is_date:
        raise InputError("follow-up is in dates, so it needs tstart: the date on which each subject enters")
    start = _read_times(0 if tstart is None else tstart, "tstart", source)
    _require_same_scale(start, "tstart", is_date)
    starts, stops = start.values[rows], stop.values[rows]
    if from_event and len(rows) > len(counts):  # follow-up lasts until the last of several events
        by_subject = pd.DataFrame({"start": starts, "stop": stops}).groupby(subject)
        starts, stops = by_subject["start"].min().to_numpy(), by_subject["stop"].max().to_numpy()
        subject = np.arange(len(counts))
    return _Spans(subject, subject, starts, stops, is_date, _zone(tstop, source))


def _as_status(values: Any, vector: Vector, rows: np.ndarray, is_new: bool) -> Any:
    """The values of an event. Text becomes categories, of which in a new column the first means censored."""
    if vector.kind == "date":
        raise InputError("the value of an event must be a number, TRUE/FALSE, text or a category, not a date")
    if vector.kind not in CATEGORICAL:
        return vector.values[rows].astype(bool) if vector.kind == "logical" else values
    first = next(filter(means_no_event, vector.levels), vector.levels[0] if vector.chosen or not is_new else _NO_EVENT)
    levels = [first, *(level for level in vector.levels if level != first)]
    return pd.Categorical.from_codes(positions_in(vector.levels, levels)[vector.values[rows]], pd.Index(levels))


def _censored_value(values: Any) -> Any:
    if isinstance(values, pd.Categorical):
        return next((level for level in values.categories if means_no_event(label(level))), values.categories[0])
    if pd.api.types.is_bool_dtype(values.dtype):
        return False
    if pd.api.types.is_numeric_dtype(values.dtype):
        return 0
    return next((level for level in pd.unique(values) if means_no_event(label(level))), _NO_EVENT)


def _joined(first: Any, second: Any, name: str) -> Any:
    """One array after the other, in a type that holds both. Categories keep their order."""
    if isinstance(first, pd.Categorical):
        more = second.categories if isinstance(second, pd.Categorical) else pd.Index(second).dropna().unique()
        first = first.add_categories([level for level in more if level not in first.categories])
        second = pd.Categorical(np.asarray(second, dtype=object), dtype=first.dtype)
    parts = [pd.Series(first), pd.Series(second)]
    is_numeric = [pd.api.types.is_numeric_dtype(part) for part in parts]
    if is_numeric[0] != is_numeric[1] and all(part.notna().any() for part in parts):
        raise InputError(f"{name} would mix {parts[0].dtype} values with {parts[1].dtype}: give both one type")
    if all(is_numeric) and pd.api.types.is_bool_dtype(parts[0]) != pd.api.types.is_bool_dtype(parts[1]):
        parts = [part.astype(float) for part in parts]
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True).array
