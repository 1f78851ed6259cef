"""Who is at risk, and who leaves, at each time in each group."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survstat._util.ordering import new_times, order_of
from survstat._util.ordering_kernels import rank_ordered, rank_small
from survstat.nonparametric.counting import few_values, pack, tally, tally_few, tally_sorted, unpack
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.steps import Steps

_MOST_HASHED = 1 << 16  # distinct times: a table of more would leave the cache
_MOST_CELLS = 1 << 20  # of times x groups
_SHORT = 2000  # rows, up to which the plainest way is the quickest


def rank_times(times: np.ndarray, rounded: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times in order, and each row's position among them. `rounded` ties as `new_times` does."""
    hashed = few_values(times, min(len(times) // 4, _MOST_HASHED)) if len(times) > _SHORT else None
    order, ordered = order_of(times if hashed is None else hashed[0])
    distinct, ranks = rank_ordered(order, ordered, new_times(ordered, None if rounded else 0.0))
    return distinct, ranks if hashed is None else ranks.take(hashed[1], out=hashed[1], mode="clip")


def rank_keys(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """As `rank_times`, for whole numbers from 0 up to `size`."""
    if size > 4 * len(keys) + 1000:
        distinct, ranks = rank_times(keys.astype(float), rounded=False)
        return distinct.astype(np.intp), ranks
    return rank_small(keys.astype(np.intp, copy=False), size)


@dataclass(frozen=True, eq=False)
class RiskTable:
    """A step for each time at which a row leaves a group. Group g has the steps `starts[g]` up to `starts[g + 1]`."""

    times: np.ndarray
    starts: np.ndarray
    n_risk: np.ndarray  # weighted, as are the next two
    n_censor: np.ndarray
    n_event: np.ndarray  # of any cause
    n_tied: np.ndarray  # the rows with an event
    entered: Steps | None  # with delayed entry: in place of `cumhaz`, the weight that has entered by each time

    @property
    def n_groups(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def groups(self) -> np.ndarray:
        """The group of each step."""
        return np.arange(self.n_groups).repeat(self.starts[1:] - self.starts[:-1])

    @property
    def last_times(self) -> np.ndarray:
        return self.times[self.starts[1:] - 1]

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over each group's steps."""
        return np.add.reduceat(values, self.starts[:-1])

    def before(self, values: np.ndarray, initial: float) -> np.ndarray:
        """The value at the group's step before each."""
        shifted = np.empty_like(values)
        shifted[1:] = values[:-1]
        shifted[self.starts[:-1]] = initial
        return shifted

    def search(self, times: np.ndarray, side: str) -> np.ndarray:
        """Groups x times: the first step after each time, or with "left" at or after it."""
        groups = np.arange(self.n_groups)
        return Steps(self.times, self.times, self.starts).search(self.times, groups, times[:, None], side).T

    def at_risk(self, times: np.ndarray) -> np.ndarray:
        """Groups x times: the weight at risk. Up to the time of a group's first entry, those who enter then count."""
        following = self.search(times, "left")
        inside = following < self.starts[1:, None]
        step = np.minimum(following, len(self.times) - 1)
        if self.entered is None:
            return np.where(inside, self.n_risk[step], 0.0)
        entered = self.entered
        groups = np.arange(self.n_groups)
        opening = entered.times[entered.starts[:-1]]
        now = np.where(times[:, None] == opening, np.nextafter(opening, np.inf), times[:, None])
        by_now, by_step = (entered.at(entered.cumhaz, groups, t, "left").T for t in (now, self.times[step].T))
        return np.where(inside, np.maximum(self.n_risk[step] - (by_step - by_now), 0), 0.0)


class Places(NamedTuple):
    """Each row's place in a risk table, from which any other count by step, such as by cause, is a `bincount`."""

    first: np.ndarray | None  # the first step at which it is at risk; None if that is its group's first
    last: np.ndarray
    event: np.ndarray


def risk_table(
    time: np.ndarray,
    event: np.ndarray,
    weights: np.ndarray | None = None,
    group: np.ndarray | None = None,
    entry: np.ndarray | None = None,
    *,
    rounded: bool = True,
) -> tuple[RiskTable, Places]:
    """Tabulate rows that are at risk over (entry, time]. `event` is boolean; every code of `group` from 0 occurs."""
    n = len(time)
    n_groups = 1 if group is None else int(group.max()) + 1
    if entry is not None and entry.min() == -np.inf:
        first_exit = time.min()
        before_all = 0.0 if first_exit > 0 else first_exit - max(abs(first_exit), 1)
        entry = np.where(entry == -np.inf, entry[entry > -np.inf].min(initial=before_all), entry)
    times, cell = rank_times(np.ascontiguousarray(time) if entry is None else np.concatenate([time, entry]), rounded)
    if entry is not None and (cell[n:] == cell[:n]).any():  # rounding must not close a row's own interval
        return risk_table(time, event, weights, group, entry, rounded=False)
    starts = np.array([0, len(times)])
    if group is not None and n_groups > 1:
        by_row = cell.reshape(-1, n)
        by_row += group * len(times)
        keys, cell = rank_keys(cell, n_groups * len(times))
        starts = keys.searchsorted(np.arange(n_groups + 1) * len(times))
        times = times[keys % len(times)]
    first = None
    last = cell
    entered = None
    if entry is not None:
        arriving = np.bincount(cell[n:], weights, len(times)).astype(float, copy=False)
        kept = np.flatnonzero(arriving)
        entered = Steps(times[kept], running_sum(arriving, starts)[kept], kept.searchsorted(starts))
        exits = np.zeros(len(times), dtype=bool)
        exits[cell[:n]] = True
        passed = exits.cumsum()
        first = passed[cell[n:]]
        last = passed[cell[:n]] - 1
        times = times[exits]
        starts = np.append(0, passed[starts[1:] - 1])
    event = np.ascontiguousarray(event)
    counts = tally(
        last, first, event.view(np.uint8), None if weights is None else np.ascontiguousarray(weights), starts
    )
    return RiskTable(times, starts, *counts, entered), Places(first, last, event)


def counts_only(
    time: np.ndarray,
    event: np.ndarray,
    weights: np.ndarray | None = None,
    group: np.ndarray | None = None,
    entry: np.ndarray | None = None,
    *,
    rounded: bool = True,
) -> RiskTable:
    """The table of `risk_table` alone. That can be much quicker, since no row's place need be kept."""
    if entry is None and len(time) > _SHORT:
        time = np.ascontiguousarray(time)
        flags = np.ascontiguousarray(event).view(np.uint8)
        weights, group = (None if values is None else np.ascontiguousarray(values) for values in (weights, group))
        n_groups = 1 if group is None else int(group.max()) + 1
        most = min(len(time) // 4, _MOST_HASHED, _MOST_CELLS // n_groups)
        if most and (few := tally_few(time, flags, weights, group, n_groups, most)):
            times, sums = few
            which, groups, events = np.nonzero(sums[..., 0])
            sums = sums[which, groups, events]
            table, places = risk_table(times[which], events == 1, sums[:, -1], groups, rounded=rounded)
            return replace(table, n_tied=np.bincount(places.last, sums[:, 0] * events))
        if weights is None and n_groups == 1 and (keys := pack(time, flags)) is not None:
            keys.sort()  # several times faster than any argsort
            time, flags = unpack(keys)
            new = new_times(time, None if rounded else 0.0)
            times, (n_risk, n_censor, n_event) = tally_sorted(time, flags, new.view(np.uint8))
            return RiskTable(times, np.array([0, len(times)]), n_risk, n_censor, n_event, n_event, None)
    return risk_table(time, event, weights, group, entry, rounded=rounded)[0]
