"""The training rows as the kernels take them: binned, on a grid of times, and in an order of their own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survstat.data.surv import Surv
from survstat.learners.trees.bins import Binning
from survstat.nonparametric.risk import rank_times

TINY = 1e-300  # the least divisor, so that 0 / 0 is 0
MOST_UNITS = 2000  # of a lattice, each of which is a slot of every node's curve
_MOST_PARTS = 10  # units in the smallest difference between its times
_OFF_LATTICE = 1e-6  # units, beyond which a time is not a whole count
_THINNED_EVENTS = 20  # a thinned sample keeps an event for this many of the rows wanted, if it can
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing


@dataclass(frozen=True, eq=False)
class BinnedSample:
    """The training rows, on a grid of `times` whose points are called slots.

    A row is at risk from slot `first` to slot `last`, and its `cause` is 0 if it is censored. A tally is a life table
    on the slots, in a form that adds up over rows.

    Rows are in order of time, events first, and then of their values, so nothing depends on the order of the data.
    """

    binning: Binning
    bins: np.ndarray
    entry: np.ndarray | None
    time: np.ndarray
    cause: np.ndarray
    n_causes: int
    weight: np.ndarray  # adds up to Kish's effective number of rows, so that unequal weights inflate no statistic
    unit: np.ndarray  # what is resampled: the row's cluster, or the row itself, from 0
    order: np.ndarray  # each row's position in the model frame
    times: np.ndarray

    @classmethod
    def of(
        cls, x: np.ndarray, binning: Binning, y: Surv, weights: np.ndarray | None, cluster: np.ndarray | None
    ) -> BinnedSample:
        """The slots are the distinct event times, and the last time."""
        n = len(y)
        bins = binning.apply(x)
        entry = None
        distinct, rank = rank_times(np.ascontiguousarray(y.time))
        if y.entry is not None:
            begun = np.isfinite(y.entry)
            for rounded in (True, False):  # rounding must not close a row's own interval
                distinct, rank = rank_times(np.concatenate([y.time, y.entry[begun]]), rounded)
                if (rank[n:] < rank[:n][begun]).all():
                    break
            entry = y.entry.copy()
            entry[begun] = distinct[rank[n:]]
            rank = rank[:n]
        cause = (y.event if y.cause is None else y.cause).astype(np.intc)
        weight = np.ones(n) if weights is None else weights / weights.max()
        if len(distinct) < n or entry is not None:
            hashed = np.zeros(n, np.uint64)
            for column in bins.T:
                hashed = hashed * _HASH_FACTOR + column
            order = np.lexsort([key for key in (cluster, weights, entry, hashed, -cause, rank) if key is not None])
        else:
            order = rank.argsort()
        time = distinct[rank[order]]
        cause = cause[order]
        weight = weight[order]
        return cls(
            binning=binning,
            bins=bins.T.take(order, axis=1).T,
            entry=None if entry is None else entry[order],
            time=time,
            cause=cause,
            n_causes=max(len(y.causes), 1),
            weight=weight * (weight.sum() / (weight**2).sum()),
            unit=np.arange(n) if cluster is None else _by_appearance(cluster[order]),
            order=order,
            times=np.unique(np.append(time[cause > 0], time[-1])),
        )

    def on(self, times: np.ndarray) -> BinnedSample:
        """The same rows with other slots, which must reach the last time. An event moves up to the next of them."""
        return replace(self, times=times)

    def coarsened(self, most: int) -> BinnedSample:
        """With at most `most` slots, at quantiles of the event times."""
        if len(self.times) <= most:
            return self
        events = self.time[self.cause > 0]
        picked = events[np.linspace(0, len(events) - 1, most - 1).astype(np.intp)]
        return self.on(np.unique(np.append(picked, self.time[-1])))

    def thinned(self, most: int) -> BinnedSample:
        """About `most` of the rows, evenly spread over the events and over the others, or more if events are rare."""
        event = self.cause > 0
        step = min(len(self) / most, np.count_nonzero(event) / (most / _THINNED_EVENTS))
        if step <= 1:
            return self
        kinds = np.flatnonzero(event), np.flatnonzero(~event)
        rows = np.sort(
            np.concatenate([k[np.linspace(0, len(k) - 1, round(len(k) / step)).astype(np.intp)] for k in kinds])
        )
        return replace(
            self,
            bins=self.bins.T.take(rows, axis=1).T,
            entry=None if self.entry is None else self.entry[rows],
            unit=_by_appearance(self.unit[rows]),
            time=self.time[rows],
            cause=self.cause[rows],
            weight=self.weight[rows],
            order=self.order[rows],
        )

    def lattice(self, end: float | None) -> np.ndarray | None:
        """If the times are counts of some unit, as prices are: every count from 0 to `end`, or the last time."""
        distinct = np.unique(self.time)
        differences = np.diff(np.union1d(distinct, [0]))
        if not len(differences) or distinct[0] < 0:
            return None
        for parts in range(1, _MOST_PARTS + 1):
            size = max(end or 0, distinct[-1]) / differences.min() * parts
            if size > MOST_UNITS + 0.5:
                break
            unit = distinct[-1] / np.rint(distinct[-1] / differences.min() * parts)
            counts = np.rint(distinct / unit)
            if np.abs(distinct / unit - counts).max() < _OFF_LATTICE:
                times = np.arange(np.floor(size + _OFF_LATTICE) + 1) * unit
                times[counts.astype(np.intp)] = distinct
                return times
        return None

    def __len__(self) -> int:
        return len(self.time)

    @property
    def delayed(self) -> bool:
        return self.entry is not None

    @property
    def is_factor(self) -> np.ndarray:
        return (self.binning.levels > 0).view(np.uint8)

    @cached_property
    def most_bins(self) -> int:
        return int(self.binning.sizes.max(initial=0))

    @cached_property
    def n_units(self) -> int:
        return int(self.unit.max()) + 1

    @cached_property
    def first(self) -> np.ndarray:
        if self.entry is None:
            return np.zeros(len(self), np.intc)
        return self.times.searchsorted(self.entry, "right").astype(np.intc)

    @cached_property
    def last(self) -> np.ndarray:
        after = self.times.searchsorted(self.time)
        return (after - ((self.cause == 0) & (self.times[after] > self.time))).astype(np.intc)

    def tally(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Slots x (1 + causes): the weight that leaves without an event, less that about to enter; then the events."""
        return self.tallies(rows, 0, 1)[0]

    def tallies(self, rows: np.ndarray | slice, group: np.ndarray | int, count: int) -> np.ndarray:
        """A tally for each of `count` groups."""
        weight = self.weight[rows]
        kinds = self.n_causes + 1
        slots = len(self.times) + 1
        size = count * slots * kinds
        start = group * np.intp(slots)
        table = np.bincount((start + self.last[rows] + 1) * kinds + self.cause[rows], weight, size)
        if self.delayed:
            table -= np.bincount((start + self.first[rows]) * kinds, weight, size)
        return table.reshape(count, slots, kinds)[:, 1:]

    @cached_property
    def expected(self) -> np.ndarray:
        """Rows x causes: each row's cumulative hazard under the Nelson-Aalen estimate for all rows."""
        cumulative = np.vstack([np.zeros(self.n_causes), hazards(self.tally()).cumsum(axis=0)])
        return cumulative[self.last + 1] - cumulative[self.first]

    @cached_property
    def observed(self) -> np.ndarray:
        """Rows x causes: 1 for a row's own event."""
        return (self.cause[:, None] == np.arange(1, self.n_causes + 1)).astype(float)


def at_risk(tally: np.ndarray) -> np.ndarray:
    """The weight at risk in each slot of a tally, or of several."""
    return np.maximum(tally.sum(axis=-1)[..., ::-1].cumsum(axis=-1)[..., ::-1], tally[..., 1:].sum(axis=-1))


def hazards(tally: np.ndarray) -> np.ndarray:
    """Slots x causes: the chance of each cause, given that a row is at risk."""
    return tally[..., 1:] / np.maximum(at_risk(tally), TINY)[..., None]


def _by_appearance(codes: np.ndarray) -> np.ndarray:
    """The same groups, numbered from 0 in the order of their first rows."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]
