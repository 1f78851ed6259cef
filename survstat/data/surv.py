"""The response of every model: what is known about each row's event time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survstat._util.errors import InputError
from survstat.data.columns import (
    as_vector,
    format_number,
    label,
    require_one_order,
)
from survstat.data.surv_reading import Argument, code_response

_MOST_PRINTED = 60
_FIRST_PRINTED = 10  # rows of a longer response
_LAST_PRINTED = 5


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Surv:
    """Censored event times, with the arguments of R's `Surv`. It works on arrays and in a formula.

    | call | meaning |
    |---|---|
    | `Surv(time, status)` | right-censored; status is 0/1, 1/2 or False/True, the second being the event |
    | `Surv(time, status, type="left")` | left-censored |
    | `Surv(start, stop, status)` | at risk over (start, stop] |
    | `Surv(t1, t2, type="interval2")` | the event lies in (t1, t2]; a missing or infinite end is open |
    | `Surv(t1, t2, status, type="interval")` | status 0 right-censored, 1 exact, 2 left-censored, 3 interval |

    Whatever the type, a row says that T > `entry` and that T lies in (`lower`, `upper`]. `y[rows]` is the `Surv` of
    the rows chosen by a position, positions, a slice or a mask.

    Parameters
    ----------
    time : array-like
        The time of the event or of censoring, or the first of two times. Timedeltas count in days.
    time2 : array-like, optional
        The second of two times, or the status if there is one time. With no status, every row is an event.
    event : array-like, optional
        The status. A categorical one means competing risks. Its censoring level is the one that `censored` names, or
        else the first of an order that someone chose, or else one that plainly means no event, such as 0 or "censored".
    type : {"right", "left", "counting", "interval", "interval2", "mstate"}, optional
        By default "right", or with three columns "counting". "mstate" takes any status as categorical.
    origin : float or array-like
        It is subtracted from every time.
    entry : array-like, optional
        The times of delayed entry, for any type but "counting".
    censored : str or float, optional
        The value of the status that means censored. The status may then be text or any numbers, and several other
        values are competing risks.

    Attributes
    ----------
    type : str
        "right", "left", "counting", "interval", or with competing risks "mright" or "mcounting".
    lower, upper : ndarray
        The bounds. They are equal for an exact event, infinite on a censored side, and NaN in a missing row. `lower` is
        not raised to `entry`.
    entry : ndarray or None
        The times of entry.
    cause : ndarray of int or None
        With competing risks: 0 if censored, k for `causes[k - 1]`, and -1 in a missing row.
    causes : tuple of str
        The names of the causes.
    censored : str or None
        The value of the status that means censored, unless it is a plain 0 or FALSE.
    time_name, status_name : str
        What messages call the columns.

    See Also
    --------
    survsplit : Cut follow-up into start-stop rows.
    survfit : Estimate a curve from a response.

    Notes
    -----
    The status coding is decided once, on all the rows of a fit, and new data is read by it. A missing status drops its
    row. If no row is censored and ten or more are blank, that is an error, since the blanks may be the censored. Fewer,
    or a fifth of the rows in any status, get a warning. A row that ends just as it enters becomes missing, with a
    warning.

    An Arrow dictionary that lists its levels as they appear is not a chosen order. A pandas categorical that does so
    gets a warning, since it may have come from one. A blank level, or one level in two spellings, is an error.

    References
    ----------
    Therneau and Grambsch (2000). Modeling Survival Data: Extending the Cox Model. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> y = ss.Surv([3, 5, 8], [1, 0, 1])
    >>> print(y, y[1:], sep="; ")
    3 5+ 8; 5+ 8
    >>> y.time, y.status, y.event, y.shape
    (array([3., 5., 8.]), array([1., 0., 1.]), array([ True, False,  True]), (3, 2))
    >>> y.lower, y.upper
    (array([3., 5., 8.]), array([ 3., inf,  8.]))
    >>> print(ss.Surv([3, 5, 8], ["Moved", "Retained", "Churned"], censored="Retained"))
    3:Moved 5+ 8:Churned
    """

    type: str
    lower: np.ndarray
    upper: np.ndarray
    entry: np.ndarray | None
    cause: np.ndarray | None
    causes: tuple[str, ...]
    time_name: str
    status_name: str
    censored: str | None = None

    def __init__(
        self,
        time: ArrayLike,
        time2: ArrayLike | None = None,
        event: ArrayLike | None = None,
        type: str | None = None,
        origin: ArrayLike = 0,
        entry: ArrayLike | None = None,
        censored: str | float | None = None,
    ) -> None:
        given = {"time": time, "time2": time2, "event": event, "origin": origin, "entry": entry}
        require_one_order(given.items())
        arguments = {}
        for role, values in given.items():
            if values is not None:
                is_status = role == "event" or (role == "time2" and event is None and type != "interval2")
                name = getattr(values, "name", None)
                if not isinstance(name, str) or not name:
                    name = "status" if is_status else role
                arguments[role] = Argument(name, as_vector(values, name))
        if not pd.api.types.is_scalar(censored):
            raise InputError("censored must be a single value of the status")
        level = None if censored is None else label(censored)
        self.__setstate__(code_response(arguments, type, censored=level, in_formula=False)[0])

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
        """Mark the rows that lack a time or a status.

        Returns
        -------
        ndarray of bool

        Examples
        --------
        >>> import survstat as ss
        >>> ss.Surv([3, None, 8], [1, 0, 0]).isna()
        array([False,  True, False])
        """
        return np.isnan(self.lower)

    def counts(self) -> dict[str, int]:
        """Count the rows by their kind of censoring. Missing rows are left out.

        Returns
        -------
        dict of str to int
            The numbers of "exact" events, and of "right"-, "left"- and "interval"-censored rows.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.Surv([4, 10, None, 3], [4, None, 5, 7], type="interval2").counts()
        {'exact': 1, 'right': 1, 'left': 1, 'interval': 1}
        """
        right = int(np.count_nonzero(self.upper == np.inf))
        missing = int(np.count_nonzero(self.isna()))
        exact = len(self) - right - missing
        left = 0
        if self.type in ("left", "interval"):
            exact = int(np.count_nonzero(self.lower == self.upper))
            left = int(np.count_nonzero(self.lower == -np.inf))
        return {"exact": exact, "right": right, "left": left, "interval": len(self) - exact - right - left - missing}

    def to_frame(self) -> pd.DataFrame:
        """Give R's columns for this type.

        Returns
        -------
        DataFrame
            `time`, or `start` and `stop`, or `time1` and `time2`, which is NaN unless the row is an interval; then
            `status`. They follow `entry`, if that was given.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.Surv([0, 2], [2, 5], [0, 1]).to_frame()
           start  stop  status
        0    0.0   2.0     0.0
        1    2.0   5.0     1.0
        """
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
        first = map(self._format_row, range(_FIRST_PRINTED))
        last = map(self._format_row, range(n - _LAST_PRINTED, n))
        return " ".join([*first, "...", *last])

    def __repr__(self) -> str:
        coding = "" if self.censored is None else f", censored={self.censored!r}"
        return f"Surv({self.type}, {len(self):,} row{'' if len(self) == 1 else 's'}{coding}): {self}".rstrip()
