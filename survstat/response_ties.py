"""Making a response's times equal where they differ by rounding, for whatever bins them or compares them."""

from typing import NamedTuple, Self

import numpy as np

from survstat.response import Surv
from survstat.ties import mark_gaps, rounding_of, slack


class NearTies(NamedTuple):
    """The times of a response that come in several roundings: the least of each, and how far others may be from it."""

    firsts: np.ndarray
    margins: np.ndarray

    @classmethod
    def of(cls, y: Surv) -> Self:
        columns = [y.lower]
        if y.type in ("left", "interval"):
            columns.append(y.upper)
        if y.entry is not None:
            columns.append(y.entry)
        times = np.concatenate(columns)
        times.sort()
        times = times[times.searchsorted(-np.inf, "right") : times.searchsorted(np.inf)]
        rounding = rounding_of(times)
        new = mark_gaps(times, rounding)
        moved = np.flatnonzero(~new[1:] & (times[1:] != times[:-1]))
        if not len(moved):
            return cls(np.empty(0), np.empty(0))
        firsts = times[new][np.unique(new.cumsum()[moved]) - 1]
        return cls(firsts, slack(firsts, rounding))

    def _moved(self, times: np.ndarray) -> np.ndarray:
        nearest = (self.firsts + self.margins)[:-1].searchsorted(times)
        firsts = self.firsts.take(nearest)
        return np.where(np.abs(times - firsts) <= self.margins.take(nearest), firsts, times)

    def merge(self, y: Surv) -> Surv:
        """`y` with each of these ties at one value. A row whose own interval would close is left as it is."""
        if not len(self.firsts):
            return y
        given = {name: times for name in ("entry", "lower", "upper") if (times := getattr(y, name)) is not None}
        tied = {name: self._moved(times) for name, times in given.items()}
        closed = (tied["lower"] == tied["upper"]) & (y.lower < y.upper)
        if y.entry is not None:
            closed |= tied["entry"] >= np.where(y.upper == np.inf, tied["lower"], tied["upper"])
        fields = {name: np.where(closed, given[name], tied[name]) for name in given}
        return Surv._from_fields(**vars(y) | fields)


def with_ties(y: Surv) -> Surv:
    """`y` with the times that are equal but for rounding made equal."""
    return NearTies.of(y).merge(y)
