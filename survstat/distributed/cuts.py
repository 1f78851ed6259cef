"""Sorting rows by group and time into partitions, and thinning the steps of the curves that those make."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from survstat._util.ties import rounding_of, slack
from survstat.formula import ModelFrame
from survstat.losses.cox import cells_of

PARTITION_BYTES = 64_000_000  # a worker holds several at once, and a task on less is mostly overhead
MOST_STEPS = 100_000  # of all curves together, up to which every step comes to the client
_LEAST_PARTITIONS = 16  # to keep the workers busy, unless the data has fewer
_LEAST_STEPS = 200  # of one curve
# A curve's bands change fastest at its ends, so one kept step in ten is in each tail, ever closer to the end.
_TAIL_SHARES = (1e-9, 0.05)
_STEPS_PER_TAIL_STEP = 10


def sorted_partition_count(partitions: int, size: int) -> int:
    """How many to sort rows into, which now take up `size` bytes in so many `partitions`."""
    return max(min(partitions, _LEAST_PARTITIONS), -(-size // PARTITION_BYTES))


def tie_ranks(rows: np.ndarray, last_row: int) -> np.ndarray:
    """Numbers above 0 and below 1/2 that rise with the `rows`' positions, so that a cut can fall among equal times.

    Rows that must stay together, as tied events must, are given the rank 0 in place of this.
    """
    return (rows + 1) / (2 * last_row + 4)


def rounding_in(sample: ModelFrame) -> float:
    """The `rounding_of` its times and entries."""
    y = sample.y
    times = np.unique(y.lower if y.entry is None else np.concatenate([y.lower, y.entry[np.isfinite(y.entry)]]))
    return rounding_of(times)


class Cuts(NamedTuple):
    """Where each sorted partition but the last ends. Rows are sorted by group, then time, then `tie_ranks`."""

    groups: np.ndarray  # of each cut
    times: np.ndarray  # the distinct times of the cuts, then infinity
    keys: np.ndarray  # of each cut: one number that sorts as its group, time and rank do
    rounding: float

    @classmethod
    def of(cls, groups: np.ndarray, times: np.ndarray, ranks: np.ndarray, count: int, rounding: float) -> Self:
        """Those that divide a sample of rows into about `count` equal parts."""
        cells, distinct, _ = cells_of(times, None, rounding)
        order = np.lexsort((ranks, cells, groups))
        at = order[np.arange(1, count) * len(order) // count]
        used, places = np.unique(cells[at], return_inverse=True)
        # Within a group, the cuts' times have the odd numbers, and the times between them the even ones.
        keys, first = np.unique(groups[at] * (2.0 * len(used) + 1) + (2 * places + 1) + ranks[at], return_index=True)
        return cls(groups[at][first], np.append(distinct[used], np.inf), keys, rounding)

    @property
    def n_partitions(self) -> int:
        return len(self.keys) + 1

    def place(
        self, groups: np.ndarray | int, times: np.ndarray, ranks: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The partition of each row, and its time: that of a cut, if it is that but for rounding."""
        margins = np.append(slack(self.times[:-1], self.rounding), 0)
        following = (self.times + margins).searchsorted(times)
        nearest = self.times.take(following)
        tied = times >= (self.times - margins).take(following)
        keys = groups * (2.0 * len(self.times) - 1) + (2 * following + tied) + ranks
        return self.keys.searchsorted(keys), np.where(tied, nearest, times)


def deal(partition: np.ndarray, count: int, *arrays: np.ndarray | None, rows: np.ndarray | None = None) -> list[list]:
    """For each of `count` partitions, its items of each array.

    An array's last axis is the items. With `rows`, that of a matrix is not, and item i has its column `rows[i]`.
    """
    order = partition.astype(np.min_scalar_type(count)).argsort(kind="stable")
    edges = np.bincount(partition, minlength=count).cumsum()[:-1]
    items = np.split(order, edges)
    pieces = [list[np.ndarray | None]() for _ in range(count)]
    for array in arrays:
        if array is None or array.ndim == 1:
            parts = [None if array is None else array.take(own) for own in items]
        else:
            picks = items if rows is None else np.split(rows[order], edges)
            parts = [np.empty((len(array), len(own))) for own in picks]
            for j, column in enumerate(array):  # a column stays in the cache while every partition takes from it
                for own, part in zip(picks, parts, strict=True):
                    column.take(own, out=part[j], mode="clip")  # type: ignore[index]
        for piece, part in zip(pieces, parts, strict=True):
            piece.append(part)
    return pieces


class Thinning(NamedTuple):
    """Which steps of a partition come to the client. Each array is measures x groups: a measure is, say, the events."""

    before: np.ndarray  # in earlier partitions
    totals: np.ndarray
    steps: np.ndarray | None  # how many each measure may pick in each group, or None to keep all

    @classmethod
    def plan(cls, amounts: list[np.ndarray], steps: int, most: int) -> list[Self]:
        """One for each partition, from each one's `amounts` of every measure and the number of `steps` in all."""
        reach = np.cumsum([0 * amounts[0], *amounts], axis=0)
        totals = reach[-1]
        shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        allowed = None if steps <= most else np.maximum(most * shares, _LEAST_STEPS) / len(totals)
        return [cls(before, totals, allowed) for before in reach[:-1]]

    def keep(self, groups: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """The positions to keep of steps with these `groups` and `amounts`: evenly in each measure, and its tails."""
        if self.steps is None or not len(groups):
            return np.arange(len(groups))
        starts = starts_of(groups)
        kept = [starts[:-1], starts[1:] - 1]
        for own, before, totals, steps in zip(amounts, self.before, self.totals, self.steps, strict=True):
            reach = own.cumsum()
            for first, stop in pairwise(starts.tolist()):
                group = groups[first]
                base = reach[first] - own[first]
                targets = _shares(int(steps[group])) * totals[group] - before[group] + base
                kept.append(reach.searchsorted(targets[(targets > base) & (targets <= reach[stop - 1])]))
        return np.unique(np.concatenate(kept))


@lru_cache(maxsize=8)
def _shares(count: int) -> np.ndarray:
    """Shares of a total: most evenly spaced, and the rest ever closer towards 0 and 1."""
    near = np.geomspace(*_TAIL_SHARES, count // _STEPS_PER_TAIL_STEP)
    return np.sort(np.concatenate([near, 1 - near, np.linspace(0, 1, count - 2 * len(near))]))


def starts_of(groups: np.ndarray) -> np.ndarray:
    """Where each run of one group starts, then their length."""
    changes = np.flatnonzero(groups[1:] != groups[:-1]) + 1
    return np.concatenate([[0], changes, [len(groups)]] if len(groups) else [[0]]).astype(np.intp)


def last_of_each(groups: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Which steps are not followed by another of their group and time, as where a tie spans two partitions."""
    return np.append((groups[1:] != groups[:-1]) | (times[1:] != times[:-1]), True)
