"""Making a response's times equal where they differ by rounding, for whatever bins them or compares them."""

from typing import NamedTuple, Self

import numpy as np

from survstat._util.ties import mark_gaps, moved_to, rounding_of, slack
from survstat.data.surv import Surv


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
        return cls.among(columns)

    @classmethod
    def among(cls, columns: list[np.ndarray]) -> Self:
        """Those of any times, which may be missing."""
        times = np.concatenate(columns)
        times.sort()
        times = times[times.searchsorted(-np.inf, "right") : times.searchsorted(np.inf)]
        rounding = rounding_of(times)
        new = mark_gaps(times, rounding)
        moved = np.flatnonzero(~new[1:] & (times[1:] != times[:-1]))
        if not len(moved):
            return cls(np.empty(0), np.empty(0))
        starts = np.flatnonzero(new)
        firsts = times[starts[np.unique(starts.searchsorted(moved, "right")) - 1]]
        return cls(firsts, slack(firsts, rounding))

    def moved(self, times: np.ndarray) -> np.ndarray:
        """A copy of the `times`, with each of these ties at one value."""
        return moved_to(times, self.firsts, self.margins)

    def merge(self, y: Surv) -> Surv:
        """`y` with each of these ties at one value. A row whose own interval would close is left as it is."""
        if not len(self.firsts):
            return y
        given = {name: times for name in ("entry", "lower", "upper") if (times := getattr(y, name)) is not None}
        tied = {name: self.moved(times) for name, times in given.items()}
        closed = (tied["lower"] == tied["upper"]) & (y.lower < y.upper)
        if y.entry is not None:
            closed |= tied["entry"] >= np.where(y.upper == np.inf, tied["lower"], tied["upper"])
        for name, times in tied.items():
            times[closed] = given[name][closed]
        return Surv._from_fields(**vars(y) | tied)


def with_ties(y: Surv) -> Surv:
    """`y` with the times that are equal but for rounding made equal."""
    return NearTies.of(y).merge(y)
