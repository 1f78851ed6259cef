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

_MOST_HASHED = 1 << 16  # distinct times: a hash table of more would leave the cache
_MOST_CELLS = 1 << 20  # of times x groups, for the same reason
_ROWS_PER_TIME = 4  # with fewer rows for each distinct time, hashing them saves little of the sort
_SLOTS_PER_KEY = 4  # with more possible values for each key, a sort is quicker than a table of them all


def _most_hashed(n_rows: int, n_groups: int = 1) -> int:
    """The number of distinct times up to which rows are counted by hashing rather than by sorting."""
    return max(min(n_rows // _ROWS_PER_TIME, _MOST_HASHED, _MOST_CELLS // n_groups), 1)


def _contiguous(values: np.ndarray | None) -> np.ndarray | None:
    return None if values is None else np.ascontiguousarray(values)


def rank_times(times: np.ndarray, rounded: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times in order, and each row's position among them. `rounded` ties as `new_times` does."""
    times = np.ascontiguousarray(times, dtype=float)
    hashed = few_values(times, _most_hashed(len(times)))
    order, ordered = order_of(times if hashed is None else hashed[0])
    distinct, ranks = rank_ordered(order, ordered, new_times(ordered, None if rounded else 0.0))
    if hashed is None:
        return distinct, ranks
    codes = hashed[1]
    return distinct, ranks.take(codes, out=codes, mode="clip")


def rank_keys(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """As `rank_times`, for whole numbers from 0 up to `size`."""
    if size > _SLOTS_PER_KEY * len(keys):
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

    def before(self, values: np.ndarray, initial: float | np.ndarray) -> np.ndarray:
        """The value at the group's step before each."""
        shifted = np.empty_like(values)
        shifted[1:] = values[:-1]
        shifted[self.starts[:-1]] = initial
        return shifted

    def _search(self, groups: np.ndarray, times: np.ndarray, side: str) -> np.ndarray:
        return Steps(self.times, self.times, self.starts).search(self.times, groups, times, side)

    def search(self, times: np.ndarray, side: str) -> np.ndarray:
        """Groups x times: the first step after each time, or with "left" at or after it."""
        return self._search(np.arange(self.n_groups), times[:, None], side).T

    def place(self, groups: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step in force at each time in its group, and whether there is one."""
        step = self._search(groups, times, "right") - 1
        return step, step >= self.starts[groups]

    def at_risk(self, times: np.ndarray) -> np.ndarray:
        """Groups x times: the weight at risk. Up to the time of a group's first entry, those who enter then count."""
        groups = np.arange(self.n_groups)
        at = np.broadcast_to(times[:, None], (len(times), self.n_groups))
        if self.entered is not None:
            opening = self.entered.times[self.entered.starts[:-1]]
            at = np.where(at == opening, np.nextafter(opening, np.inf), at)
        return self.at_risk_in(groups, at).T

    def at_risk_in(self, groups: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The weight that has entered before each time, and not yet left. `times` has a column for each of `groups`."""
        following = self._search(groups, times, "left")
        step = np.minimum(following, len(self.times) - 1)
        at_risk = self.n_risk[step]
        entered = self.entered
        if entered is not None:
            by_now, by_step = (entered.at(entered.cumhaz, groups, t, "left") for t in (times, self.times[step]))
            at_risk = np.maximum(at_risk - (by_step - by_now), 0)
        return np.where(following < self.starts[groups + 1], at_risk, 0.0)


class Places(NamedTuple):
    """Each row's place in a risk table, from which any other count by step, such as by cause, is a `bincount`."""

    first: np.ndarray | None  # the first step at which it is at risk; None if that is its group's first
    last: np.ndarray
    event: np.ndarray

    def while_at_risk(self, table: RiskTable, by_step: np.ndarray) -> np.ndarray:
        """For each row, the sum over the steps at which it is at risk."""
        sums = running_sum(by_step, table.starts)
        return sums[self.last] if self.first is None else sums[self.last] - table.before(sums, 0)[self.first]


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
    if entry is not None and entry.min() == -np.inf:  # such rows enter with the first, or before any row leaves
        first_exit = time.min()
        before_all = 0.0 if first_exit > 0 else first_exit - max(abs(first_exit), 1)
        entry = np.where(entry == -np.inf, entry[entry > -np.inf].min(initial=before_all), entry)
    times, cell = rank_times(time if entry is None else np.concatenate([time, entry]), rounded)
    if entry is not None and (cell[n:] == cell[:n]).any():  # rounding must not close a row's own interval
        return risk_table(time, event, weights, group, entry, rounded=False)
    starts = np.array([0, len(times)])
    if group is not None and n_groups > 1:  # each group gets a time axis of its own, after the one before
        by_row = cell.reshape(-1, n)
        by_row += group * len(times)
        keys, cell = rank_keys(cell, n_groups * len(times))
        starts = keys.searchsorted(np.arange(n_groups + 1) * len(times))
        times = times[keys % len(times)]
    first = None
    last = cell
    entered = None
    if entry is not None:  # the times at which rows only enter are not steps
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
    counts = tally(last, first, event.view(np.uint8), _contiguous(weights), starts)
    return RiskTable(times, starts, *counts, entered), Places(first, last, event)


class PooledRows(NamedTuple):
    """One row for all those that have the same time, event and group."""

    time: np.ndarray
    event: np.ndarray
    weights: np.ndarray
    group: np.ndarray
    n_rows: np.ndarray  # that it stands for


def pooled_rows(
    time: np.ndarray, event: np.ndarray, weights: np.ndarray | None, group: np.ndarray | None
) -> PooledRows | None:
    """The rows pooled, or None if too few times are tied for that to pay."""
    n_groups = 1 if group is None else int(group.max()) + 1
    flags = np.ascontiguousarray(event).view(np.uint8)
    codes = None if group is None else np.ascontiguousarray(group, dtype=np.intp)
    most = _most_hashed(len(time), n_groups)
    found = tally_few(np.ascontiguousarray(time), flags, _contiguous(weights), codes, n_groups, most)
    if found is None:
        return None
    times, sums = found
    which, groups, events = np.nonzero(sums[..., 0])
    sums = sums[which, groups, events]
    return PooledRows(times[which], events == 1, sums[:, -1], groups, sums[:, 0])


def _sorted_counts(time: np.ndarray, event: np.ndarray, rounded: bool) -> RiskTable | None:
    """The table of one group of unweighted rows, or None if a time is negative."""
    keys = pack(np.ascontiguousarray(time), np.ascontiguousarray(event).view(np.uint8))
    if keys is None:
        return None
    keys.sort()  # several times faster than any argsort
    time, flags = unpack(keys)
    new = new_times(time, None if rounded else 0.0)
    times, (n_risk, n_censor, n_event) = tally_sorted(time, flags, new.view(np.uint8))
    return RiskTable(times, np.array([0, len(times)]), n_risk, n_censor, n_event, n_event, None)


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
    if entry is None:
        pooled = pooled_rows(time, event, weights, group)
        if pooled is not None:
            table, places = risk_table(pooled.time, pooled.event, pooled.weights, pooled.group, rounded=rounded)
            return replace(table, n_tied=np.bincount(places.last, pooled.n_rows * pooled.event))
        if weights is None and (group is None or not group.any()):
            counted = _sorted_counts(time, event, rounded)
            if counted is not None:
                return counted
    return risk_table(time, event, weights, group, entry, rounded=rounded)[0]
