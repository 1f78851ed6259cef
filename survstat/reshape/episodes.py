"""Placing moments in subjects' spans of follow-up, and splitting the spans at them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.grouping import grouped_keys
from survstat._util.ordering import by_subject
from survstat.data.surv_ties import NearTies


class Moments(NamedTuple):
    """The times of an addition, in order of subject and time."""

    row: np.ndarray  # the position of each in its table
    subject: np.ndarray
    keys: np.ndarray
    is_within: np.ndarray  # whether it falls strictly inside a span, and so splits it
    counts: dict[str, int]


class Split(NamedTuple):
    """The new rows, in order of subject and time."""

    row: np.ndarray  # the position of the span that each is part of
    subject: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    is_last: np.ndarray  # of its span

    def latest_by_start(self, moments: Moments) -> np.ndarray:
        """For each row, the position of its subject's last moment at or before its start, or -1."""
        latest = moments.keys.searchsorted(grouped_keys(self.subject, self.start), "right") - 1
        return np.where(np.append(moments.subject, -1)[latest] == self.subject, latest, -1)

    def ending_at(self, moments: Moments) -> np.ndarray:
        """For each row, the position of its subject's last moment just at its end, or -1."""
        ends = grouped_keys(self.subject, self.stop)
        latest = moments.keys.searchsorted(ends, "right") - 1
        return np.where(np.append(moments.keys, -1)[latest] == ends, latest, -1)


class Episodes:
    """Spans (start, stop] of subjects (codes from 0, with none unused). `name` gives a subject's name in messages.

    `moments` has all the times that will be located, so that those which differ only by rounding can be made equal.
    """

    def __init__(
        self,
        subject: np.ndarray,
        start: np.ndarray,
        stop: np.ndarray,
        name: Callable[[int], str],
        moments: list[np.ndarray],
    ) -> None:
        for faulty, problem in (
            (np.isnan(start) | np.isnan(stop), "lacks the start or the end of its follow-up: fill it in"),
            (stop <= start, "has follow-up that does not end after it starts: give it some length, or drop it"),
        ):
            if faulty.any():
                raise InputError(f"{name(subject[faulty.argmax()])} {problem}")
        self._ties = NearTies.among([start, stop, *moments])
        if (self._ties.moved(start) == self._ties.moved(stop)).any():  # rounding must not close a span
            self._ties = NearTies(np.empty(0), np.empty(0))
        self._row = by_subject(subject, start)
        self._subject = subject[self._row]
        self._start = self._ties.moved(start[self._row])
        self._stop = self._ties.moved(stop[self._row])
        goes_on = np.diff(self._subject) == 0
        overlapping = goes_on & (self._start[1:] < self._stop[:-1])
        if overlapping.any():
            raise InputError(f"{name(self._subject[overlapping.argmax()])} has rows that overlap in time")
        self._is_last = np.append(~goes_on, True)
        self._entry = self._start[np.append(True, ~goes_on)]
        self._keys = grouped_keys(self._subject, self._start)

    def locate(self, subject: np.ndarray, times: np.ndarray, used: np.ndarray, delay: float) -> Moments:
        """The `used` times of known subjects. Those after the subject's entry are put off by `delay`."""
        unknown = int(np.count_nonzero(subject < 0))
        rows = np.flatnonzero(used & (subject >= 0))
        tied = self._ties.moved(times)
        rows = rows[by_subject(subject[rows], tied[rows])]
        subject = subject[rows]
        delayed = self._ties.moved(times[rows] + delay)
        times = np.where(tied[rows] > self._entry[subject], delayed, tied[rows])
        keys = grouped_keys(subject, times)
        span = self._keys.searchsorted(keys, "right") - 1
        early = times < self._entry[subject]
        at_start = ~early & (times == self._start[span])
        joins = at_start & (times > self._entry[subject]) & (times == self._stop[span - 1])
        beyond = ~early & (times > self._stop[span])
        within = ~early & ~at_start & (times < self._stop[span])
        places = {
            "early": early,
            "late": beyond & self._is_last[span],
            "gap": beyond & ~self._is_last[span],
            "within": within,
            "boundary": joins,
            "leading": at_start & ~joins,
            "trailing": ~early & (times == self._stop[span]),
            "tied": keys[1:] == keys[:-1],
        }
        counts = {place: int(np.count_nonzero(mask)) for place, mask in places.items()}
        return Moments(rows, subject, keys, within, counts | {"missid": unknown})

    def split(self, additions: Sequence[Moments]) -> Split:
        """The spans, cut at every moment that falls inside one."""
        keys = np.concatenate([self._keys, *(each.keys[each.is_within] for each in additions)])
        order = keys.argsort(kind="stable")  # which merges runs that are already in order
        keys = keys[order]
        distinct = np.append(True, keys[1:] != keys[:-1])
        start = keys.imag[distinct]
        opens = order[distinct] < len(self._keys)
        span = opens.cumsum() - 1
        is_last = np.append(opens[1:], True)
        stop = np.where(is_last, self._stop[span], np.roll(start, -1))
        return Split(self._row[span], self._subject[span], start, stop, is_last)
