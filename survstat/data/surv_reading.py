"""Reading the arguments of `Surv` into bounds, and refusing columns that cannot be times or a status."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.errors import InputError, warn
from survstat.data.columns import (
    CATEGORICAL,
    Vector,
    categorize,
    label,
    list_some,
    name_row,
    positions_in,
    true_zeros,
)
from survstat.data.status import MANY_CENSORED, StatusCoding, check_blanks, check_censoring_flag, code_levels
from survstat.data.text import guess_type

_TYPES = ("right", "left", "counting", "interval", "interval2", "mstate")
_FEW_EVENTS = 0.2  # the share that may lack a value too, by ordinary accident, when all the censored rows do


class Argument(NamedTuple):
    """An argument of Surv, and what messages call it."""

    name: str
    vector: Vector


class _Status(NamedTuple):
    """A status that has been read."""

    coding: StatusCoding
    codes: np.ndarray  # `censored` in a censored row, 1 more at an event, and NaN where it is unknown
    censored: int = 0
    cause: np.ndarray | None = None  # as in Surv


class MissingnessChecks:
    """Refuses patterns of missing values that would bias a fit. On a Dask partition, a subclass only counts them."""

    def require_the_censored(self, missing: np.ndarray, event: np.ndarray, complaint: str) -> None:
        if np.count_nonzero(missing) >= MANY_CENSORED and loses_the_censored(count_missing(missing, event)):
            raise InputError(complaint)

    def check_blanks(self, name: str, blank: int, censored: int, events: int) -> None:
        check_blanks(name, blank, censored, events)


def code_response(
    arguments: dict[str, Argument],
    type: object,
    coding: StatusCoding | None = None,
    index: pd.Index | None = None,
    unused: np.ndarray | None = None,
    checks: MissingnessChecks | None = None,
    censored: str | None = None,
    in_formula: bool = True,
) -> tuple[dict[str, Any], StatusCoding]:
    """Reduce the arguments of Surv to its fields, reading the status by `coding` if one is given.

    `index` labels the rows in messages. Rows marked `unused` help to decide the coding, as in R, but come back
    missing, so that a subset can leave out faulty rows. `censored` is the status's value that means censored.
    Unless they are `in_formula`, the arguments' names are only the labels of Series.
    """
    kind, times, status = _assign_roles(arguments, type)
    reader = _ResponseReader(arguments, index, unused, checks or MissingnessChecks(), in_formula)
    if censored is not None and (status is None or kind == "interval"):
        raise InputError("censored= names a value of the status, so it needs a status, and no interval censoring")
    start = times.pop(0) if kind == "counting" else arguments.get("entry")
    time_name = ", ".join(time.name for time in times)
    by_intervals = len(times) > 1

    cause = None
    if by_intervals:
        coding = StatusCoding()
        lower, upper = reader.intervals(times, status)
    else:
        time = reader.times(times[0])
        read = reader.status(status, kind, coding, censored)
        if status is not None:
            reader.check_missing(time, read, time_name, status.name, is_new=coding is None)
        coding = read.coding
        cause = read.cause
        if cause is not None:
            kind = "mcounting" if kind == "counting" else "mright"
        lower, upper = reader.bounds(time, read, times[0], left=kind == "left")
    missing = np.isnan(lower) | np.isnan(upper)

    entry = None
    if start is not None:
        entry = reader.times(start).copy()
        end = upper if kind == "left" else lower
        if by_intervals:
            end = np.where(missing, np.nan, np.where(upper == np.inf, lower, upper))
        missing |= np.isnan(entry) | reader.never_at_risk(entry, end, start.name, time_name)
    if np.count_nonzero(missing):
        for array, fill in ((lower, np.nan), (upper, np.nan), (entry, np.nan), (cause, -1)):
            if array is not None:
                array[missing] = fill
    fields = {
        "type": "interval" if kind == "interval2" else kind,
        "lower": lower,
        "upper": upper,
        "entry": entry,
        "cause": cause,
        "causes": coding.levels[1:],
        "censored": coding.censored_label,
        "time_name": time_name,
        "status_name": status.name if status else time_name if by_intervals else "status",
    }
    return fields, coding


def count_missing(missing: np.ndarray, event: np.ndarray) -> np.ndarray:
    """The censored rows that are `missing` and all of them, then the same for events."""
    censored = missing[event == 0]
    events = missing[event == 1]
    return np.array([censored.sum(), len(censored), events.sum(), len(events)])


def loses_the_censored(counts: np.ndarray) -> bool:
    """Whether the missing rows are all the censored ones and few others, as an empty date of death makes them."""
    lost, censored, lost_events, events = counts.tolist()
    return lost == censored >= MANY_CENSORED and lost_events < _FEW_EVENTS * events


def _assign_roles(arguments: dict[str, Argument], type: object) -> tuple[str, list[Argument], Argument | None]:
    """The censoring type, the time columns and the status column."""
    if "time" not in arguments:
        raise InputError("Surv needs a time")
    given = [arguments[role] for role in ("time", "time2", "event") if role in arguments]
    if type is None:
        kind = "counting" if len(given) == 3 else "right"
    else:
        matches = [t for t in _TYPES if isinstance(type, str) and t.startswith(type)]
        if not matches or (len(matches) > 1 and type not in matches):
            raise InputError(f"type={type!r} does not pick one of Surv's types: {', '.join(_TYPES)}")
        kind = matches[0]
    counts, usage = {
        "right": ((1, 2), "time, status"),
        "left": ((2,), "time, status"),
        "counting": ((3,), "start, stop, status"),
        "interval": ((3,), "time, time2, status"),
        "interval2": ((2,), "time, time2"),
        "mstate": ((2, 3), "time, status"),
    }[kind]
    if len(given) not in counts:
        hint = "; for two bounds and no status, use type='interval2'" if kind == "interval" else ""
        raise InputError(f"type='{kind}' needs Surv({usage}), but {len(given)} of them were given{hint}")
    if kind == "mstate" and len(given) == 3:
        name, vector = given[2]
        kind = "counting"
        given[2] = Argument(name, categorize(vector)._replace(kind="factor"))
    if kind == "counting" and "entry" in arguments:
        raise InputError("entry= cannot be added to Surv(start, stop, status): start is already the entry time")
    if kind == "interval2" or len(given) == 1:
        return kind, given, None
    return kind, given[:-1], given[-1]


class _ResponseReader:
    """Reads and checks the columns of one response. Times and status codes may be the caller's memory."""

    def __init__(
        self,
        arguments: dict[str, Argument],
        index: pd.Index | None,
        unused: np.ndarray | None,
        checks: MissingnessChecks,
        in_formula: bool,
    ) -> None:
        time = arguments["time"]
        self.n = time.vector.length
        self.index = index
        self.unused = unused
        self.checks = checks
        self.in_formula = in_formula
        for name, vector in arguments.values():
            if vector.kind == "matrix":
                raise InputError(f"{name} must be a single column")
            if vector.length != self.n and (vector.per_row or vector.length != 1):
                raise InputError(f"{name} has {vector.length:,} values, but {time.name} has {self.n:,}")
        self.origin: np.ndarray | None = None
        if "origin" in arguments:
            self.origin = self._numbers(arguments["origin"])
            if np.isinf(self.origin).any():
                raise InputError(f"the origin of Surv, {arguments['origin'].name}, must be finite")

    def _first(self, faulty: np.ndarray) -> tuple[int, str]:
        row = int(np.argmax(faulty))
        return row, name_row(row, self.index)

    def _column(self, values: np.ndarray, fill: float) -> np.ndarray:
        values = values if len(values) == self.n else values.repeat(self.n)
        return values if self.unused is None else np.where(self.unused, fill, values)

    def _numbers(self, time: Argument) -> np.ndarray:
        name, vector = time
        if vector.kind == "number":
            return self._column(vector.values, np.nan)
        if vector.missing().all():
            return np.full(self.n, np.nan)
        cure = "subtract the origin date, as in Surv(end - start, status)"
        if vector.kind != "date":
            cure = "convert it, for instance with pd.to_numeric"
        found = guess_type(vector.levels)
        if found:
            cure = f"it {found.advice}"
            if found.kind == "dates":
                cure += ", and write Surv(end - start, status)"
        raise InputError(f"{name} holds {vector.describe()}, but times must be numbers or timedeltas: {cure}")

    def times(self, time: Argument) -> np.ndarray:
        return self._numbers(time) if self.origin is None else self._numbers(time) - self.origin

    def require_finite(self, values: np.ndarray, time: Argument) -> None:
        infinite = np.isinf(values)
        if infinite.any():
            raise InputError(
                f"{time.name} is infinite in {self._first(infinite)[1]}; "
                "give a row without an event its last time of follow-up, and mark it as censored"
            )

    def status(self, status: Argument | None, kind: str, frozen: StatusCoding | None, censored: str | None) -> _Status:
        """The status of a response that has one time, read by the `frozen` coding if there is one."""
        if status is None:
            return _Status(StatusCoding(), np.ones(self.n))
        if frozen is None:
            check_censoring_flag(*status, censored, self.in_formula)
        competing = kind == "mstate" or (status.vector.kind in ("factor", "ordered") and censored is None)
        by_labels = (frozen.levels or frozen.values) if frozen else (competing or censored is not None)
        if not by_labels:
            return self._plain_status(status, frozen)
        if kind == "left" and competing:
            raise InputError(f"{status.name} is categorical, but competing risks cannot be left-censored")
        coding = frozen or code_levels(status.name, categorize(status.vector), censored, competing)
        positions = self._positions(status, coding.levels or coding.values)
        if kind == "left" and coding.levels:
            raise InputError(f"{status.name} has several causes, but competing risks cannot be left-censored")
        codes = np.where(positions < 0, np.nan, positions > 0)
        return _Status(coding, codes, cause=positions if coding.levels else None)

    def check_missing(self, time: np.ndarray, status: _Status, time_name: str, status_name: str, is_new: bool) -> None:
        """Catch a time or a status that was left blank for the censored. The status counts if its coding `is_new`."""
        untimed = np.isnan(time)
        if is_new and np.isnan(status.codes).any():
            codes = status.codes[~untimed]
            blank = int(np.isnan(codes).sum())
            censored = int((codes == status.censored).sum())
            self.checks.check_blanks(status_name, blank, censored, len(codes) - blank - censored)
        if untimed.any():
            self.checks.require_the_censored(
                untimed,
                status.codes - status.censored,
                f"{time_name} is missing in every row that is censored by {status_name}, so only events would be left: "
                "give those rows the time at which follow-up ended",
            )

    def bounds(self, time: np.ndarray, status: _Status, source: Argument, left: bool) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds under right or `left` censoring. A missing row has NaN in one at least."""
        known = time.copy()
        known[np.isnan(status.codes)] = np.nan
        self.require_finite(known, source)
        # A look-up is several times as fast as np.where on events that come at random.
        beyond = np.array([-0.0, -np.inf if left else np.inf]).take(status.codes == status.censored)
        beyond += known
        return (beyond, known) if left else (known, beyond)

    def _plain_status(self, status: Argument, frozen: StatusCoding | None) -> _Status:
        """A status that must be 0/1, 1/2 or TRUE/FALSE."""
        name, vector = status
        if vector.kind == "logical":
            return _Status(frozen or StatusCoding(), self._column(vector.values, np.nan))
        if vector.kind != "number":
            if vector.missing().all():
                return _Status(frozen or StatusCoding(), np.full(self.n, np.nan))
            cure = "it must be 0/1, 1/2 or TRUE/FALSE"
            if vector.kind == "text" and not frozen:
                cure = (
                    f"say which value is the event, as in {name} == 'value', or which one means censored, as in "
                    "Surv(..., censored='value'). With the second, several other values are competing risks"
                )
            values = f" ({list_some(vector.levels)})" if vector.levels else ""
            raise InputError(f"the status, {name}, holds {vector.describe()}{values}: {cure}")
        coding = frozen or StatusCoding(int(np.fmax.reduce(vector.values, initial=0) == 2))
        given = self._column(vector.values, np.nan)
        invalid = (given != coding.censored) & (given != coding.censored + 1) & ~np.isnan(given)
        if not invalid.any():
            return _Status(coding, given, coding.censored)
        zeroed = true_zeros(vector.values)
        if not np.array_equal(zeroed, vector.values, equal_nan=True):
            return self._plain_status(Argument(name, vector._replace(values=zeroed)), frozen)
        if frozen:
            row, where = self._first(invalid)
            raise InputError(
                f"the status, {name}, is {label(given[row])} in {where}, but the model was fitted "
                f"with {coding.censored} for censored and {coding.censored + 1} for an event"
            )
        found = list_some(categorize(vector).levels)
        raise InputError(
            f"the status, {name}, must be 0/1, 1/2 or TRUE/FALSE, but takes the values {found}. Say which value is "
            f"the event, as in {name} == value. For competing risks use factor({name}) if 0 means censored, or else "
            "Surv(..., censored=value); if it is the end of an interval, add type='interval2'"
        )

    def _positions(self, status: Argument, levels: tuple[str, ...]) -> np.ndarray:
        """Each row's position in `levels`, or -1 where the status is missing."""
        vector = categorize(status.vector)
        codes = self._column(vector.values, -1)
        cause = positions_in(vector.levels, levels)[codes]
        unseen = (cause < 0) & (codes >= 0)
        if unseen.any():
            row, where = self._first(unseen)
            raise InputError(
                f"the status, {status.name}, is {vector.levels[codes[row]]!r} in {where}, "
                f"but the model was fitted with {list_some(levels)}"
            )
        return cause

    def intervals(self, times: list[Argument], status: Argument | None) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds that two times give."""
        first = self.times(times[0])
        last = self.times(times[1])
        if status is None:
            lower = np.where(np.isfinite(first), first, -np.inf)
            upper = np.where(np.isfinite(last), last, np.inf)
        else:
            name, vector = status
            codes = self._column(vector.values, np.nan)
            meaning = "0 (right-censored), 1 (exact), 2 (left-censored) or 3 (interval)"
            if vector.kind != "number" and not vector.missing().all():
                raise InputError(f"the status, {name}, holds {vector.describe()}, but type='interval' needs {meaning}")
            if vector.kind in CATEGORICAL:
                codes = np.full(self.n, np.nan)
            invalid = ~np.isin(codes, (0, 1, 2, 3)) & ~np.isnan(codes)
            if invalid.any():
                row, where = self._first(invalid)
                raise InputError(f"the status, {name}, is {label(codes[row])} in {where}, but must be {meaning}")
            self.require_finite(np.where((codes < 3) | ((codes == 3) & (first > 0)), first, 0), times[0])
            lower = np.where(codes == 2, -np.inf, first)
            upper = np.select([codes == 0, codes < 3, codes == 3], [np.inf, first, last], np.nan)
            self.require_finite(np.minimum(upper, 0), times[1])
        self._require_order(lower, upper, times[0].name, times[1].name)
        lower[(lower == -np.inf) & (upper == np.inf)] = np.nan
        return lower, upper

    def _require_order(self, early: np.ndarray, late: np.ndarray, early_name: str, late_name: str) -> None:
        backwards = early > late
        if backwards.any():
            row, where = self._first(backwards)
            raise InputError(
                f"the times in {where} are reversed: {early_name} ({label(early[row])}) is after {late_name} "
                f"({label(late[row])}). Rows like this: {np.count_nonzero(backwards):,}"
            )

    def never_at_risk(self, entry: np.ndarray, end: np.ndarray, entry_name: str, end_name: str) -> np.ndarray:
        """The rows that end just as they enter. A row that ends earlier is an error."""
        self._require_order(entry, end, entry_name, end_name)
        empty = entry == end
        if empty.any():
            warn(
                f"{entry_name} equals {end_name} in {self._first(empty)[1]}. Such rows are never at risk, "
                f"and count as missing: {np.count_nonzero(empty):,} in all"
            )
        return empty
