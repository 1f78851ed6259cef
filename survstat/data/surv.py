"""The response of every model: what is known about each row's event time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.data.columns import (
    as_vector,
    format_number,
    label,
    require_one_order,
)
from survstat.data.surv_reading import Argument, code_response

_MOST_PRINTED = 60


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Surv:
    """Censored event times, with the arguments of R's `Surv`.

    | call | meaning |
    |---|---|
    | `Surv(time, status)` | right-censored; status is 0/1, 1/2 or False/True, the second being the event |
    | `Surv(time, status, type="left")` | left-censored |
    | `Surv(start, stop, status)` | at risk over (start, stop] |
    | `Surv(t1, t2, type="interval2")` | the event lies in (t1, t2]; a missing or infinite end is open |
    | `Surv(t1, t2, status, type="interval")` | status 0 right-censored, 1 exact, 2 left-censored, 3 interval |

    A categorical status means competing risks. Its censoring level is the one that `censored` names, or else the first
    of an order that someone chose, or else one that plainly means no event, such as 0 or "censored". With `censored`,
    the status may also be text or any numbers, and several other values are competing risks.

    `entry` adds delayed entry to any type, and `origin` is subtracted from every time. Times are numbers, or
    timedeltas, which count in days.

    Whatever the type, a row says that T > `entry` and that T lies in (`lower`, `upper`]. The bounds are equal for an
    exact event, infinite on a censored side, and NaN in a missing row. `lower` is not raised to `entry`.
    """

    type: str  # right, left, counting, interval, mright or mcounting
    lower: np.ndarray
    upper: np.ndarray
    entry: np.ndarray | None
    cause: np.ndarray | None  # 0 if censored, k for causes[k - 1], -1 in a missing row
    causes: tuple[str, ...]
    time_name: str
    status_name: str
    censored: str | None = None  # the status's value that means censored, unless it is a plain 0 or FALSE

    def __init__(
        self,
        time: Any,
        time2: Any = None,
        event: Any = None,
        type: str | None = None,
        origin: Any = 0,
        entry: Any = None,
        censored: str | float | None = None,
    ) -> None:
        given = {"time": time, "time2": time2, "event": event, "origin": origin, "entry": entry}
        require_one_order(given.items())
        arguments = {}
        for role, values in given.items():
            if values is not None:
                is_status = role == "event" or (role == "time2" and event is None and type != "interval2")
                name = getattr(values, "name", None)
                name = name if isinstance(name, str) and name else "status" if is_status else role
                arguments[role] = Argument(name, as_vector(values, name))
        if not pd.api.types.is_scalar(censored):
            raise InputError("censored must be a single value of the status")
        self.__setstate__(code_response(arguments, type, censored=None if censored is None else label(censored))[0])

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)
        vars(self).update(state)

    @classmethod
    def _from_fields(cls, **fields: Any) -> "Surv":
        response = cls.__new__(cls)
        response.__setstate__(fields)
        return response

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, rows: Any) -> "Surv":
        """The rows chosen by a position, positions, a slice or a mask."""
        if isinstance(rows, tuple) and len(rows) == 2 and rows[1] is Ellipsis:
            rows = rows[0]
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
            if rows.ndim > 1:
                raise IndexError("a Surv is indexed by rows only")
            rows = rows if rows.size else rows.astype(np.intp)
        return self._from_fields(
            **{k: np.ascontiguousarray(v[rows]) if isinstance(v, np.ndarray) else v for k, v in vars(self).items()}
        )

    @property
    def shape(self) -> tuple[int, int]:
        """That of `to_frame`. With it, scikit-learn splits a Surv as it does an array."""
        return len(self), self[:0].to_frame().shape[1]

    @property
    def time(self) -> np.ndarray:
        """The main time column of R's Surv: the upper bound of a left-censored row, otherwise the lower."""
        if self.type not in ("left", "interval"):
            return self.lower
        return np.where(self.lower == -np.inf, self.upper, self.lower)

    @property
    def status(self) -> np.ndarray:
        """R's status codes, as floats so that a missing row can be NaN."""
        codes = self.lower == self.upper if self.cause is None else self.cause
        if self.type == "interval":
            codes = np.select([codes, self.upper == np.inf, self.lower == -np.inf], [1, 0, 2], 3)
        return np.where(self.isna(), np.nan, codes)

    @property
    def event(self) -> np.ndarray:
        """Whether the event is known to have happened, even if its time is only bounded."""
        return np.isfinite(self.upper)

    def isna(self) -> np.ndarray:
        return np.isnan(self.lower)

    def counts(self) -> dict[str, int]:
        """The numbers of exact, right-censored, left-censored and interval-censored rows."""
        right = int(np.count_nonzero(self.upper == np.inf))
        missing = int(np.count_nonzero(self.isna()))
        exact = len(self) - right - missing
        left = 0
        if self.type in ("left", "interval"):
            exact = int(np.count_nonzero(self.lower == self.upper))
            left = int(np.count_nonzero(self.lower == -np.inf))
        return {"exact": exact, "right": right, "left": left, "interval": len(self) - exact - right - left - missing}

    def to_frame(self) -> pd.DataFrame:
        """R's columns for this type, and `entry` if it was given. `time2` is NaN unless the row is an interval."""
        status = self.status
        if self.type.endswith("counting"):
            return pd.DataFrame({"start": self.entry, "stop": self.time, "status": status})
        columns = {} if self.entry is None else {"entry": self.entry}
        if self.type == "interval":
            columns.update(time1=self.time, time2=np.where(status == 3, self.upper, np.nan))
        else:
            columns.update(time=self.time)
        return pd.DataFrame({**columns, "status": status})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.to_frame().to_numpy(dtype=dtype, copy=True)

    def _format_row(self, row: int) -> str:
        lower, upper = (format_number(bound[row], 7) for bound in (self.lower, self.upper))
        if lower == "NA":
            return "NA"
        if upper == "Inf":
            text = f"{lower}+"
        elif lower == "-Inf":
            text = f"{upper}-"
        elif self.cause is not None:
            text = f"{lower}:{self.causes[self.cause[row] - 1]}"
        else:
            text = lower if self.lower[row] == self.upper[row] else f"[{lower}, {upper}]"
        if self.entry is None:
            return text
        entry = format_number(self.entry[row], 7)
        return f"{text} (entry {entry})" if self.type in ("left", "interval") else f"({entry},{text}]"

    def __str__(self) -> str:
        n = len(self)
        if n <= _MOST_PRINTED:
            return " ".join(map(self._format_row, range(n)))
        return " ".join([*map(self._format_row, range(10)), "...", *map(self._format_row, range(n - 5, n))])

    def __repr__(self) -> str:
        coding = "" if self.censored is None else f", censored={self.censored!r}"
        return f"Surv({self.type}, {len(self):,} row{'' if len(self) == 1 else 's'}{coding}): {self}".rstrip()
