"""The rows at risk at each event time, in blocks, so that only one block at a time need be laid out."""

from functools import cached_property

import numpy as np

from survstat._util.errors import InputError
from survstat._util.grouping import runs
from survstat.data.rows import Rows, codes_of
from survstat.losses.cox import cells_of
from survstat.losses.cox_varying import RiskSets

MOST_MEMBERS = 10_000_000_000  # rows at risk, summed over the event times: a fit then takes minutes
_BLOCK_MEMBERS = 65_536  # the few arrays that a transform makes of a block stay in the cache
_BLOCK_SETS = 256  # so that a table of sets x rows, which finds those who have entered, is not much larger


class EventTimes:
    """A risk set for each time of a stratum that has events. Its rows are sorted by stratum and time, events first.

    Attributes
    ----------
    order : ndarray
        The position in the data of each sorted row.
    event, weights : ndarray
        Of the sorted rows.
    times, deaths, sizes : ndarray
        Each set's time, and its numbers of events and of rows.
    firsts, stops : ndarray
        The sorted rows between which a set's members lie.
    starts : ndarray
        The first set of each stratum, then the number of sets.
    last_time : float
        The end of follow-up.
    """

    def __init__(self, rows: Rows) -> None:
        y = rows.y
        n = len(y)
        strata = codes_of(rows.strata)
        bounds = y.lower if y.entry is None else np.concatenate([y.lower, y.entry])
        cells, times, cell_starts = cells_of(bounds, None if strata is None else np.tile(strata, len(bounds) // n))
        self.order = np.lexsort((~y.event, cells[:n]))
        self.event = y.event[self.order]
        self.weights = np.ones(n) if rows.weights is None else rows.weights[self.order].astype(float)
        exits = cells[:n][self.order]
        self._cells, self.deaths = np.unique(exits[self.event], return_counts=True)
        self.times = times[self._cells]
        self.last_time = float(times[exits].max())
        self.starts = self._cells.searchsorted(cell_starts)
        self.firsts = exits.searchsorted(self._cells)
        self.stops = exits.searchsorted(cell_starts[1:]).repeat(np.diff(self.starts))
        self.sizes = self.stops - self.firsts
        self._entries = None
        if y.entry is not None:
            entries = np.minimum(cells[n:][self.order], exits - 1)  # rounding must not close a row's own interval
            sizes = np.sort(entries).searchsorted(self._cells) - self.firsts
            if (sizes < self.sizes).any():
                self.sizes = sizes
                self._entries = entries
        if self.sizes.sum() > MOST_MEMBERS:
            raise InputError(
                f"tt() would need {self.sizes.sum():,} rows at risk, summed over the event times, above the limit of "
                f"{MOST_MEMBERS:,}: round the times, or cut the follow-up into periods with survsplit"
            )

    def blocks(self) -> list[slice]:
        """Runs of sets of about equal work."""
        position = np.arange(len(self.sizes))
        block = (self.sizes.cumsum() - self.sizes) // _BLOCK_MEMBERS + position // _BLOCK_SETS
        edges = [*np.flatnonzero(np.diff(block, prepend=-1)).tolist(), len(block)]
        return list(map(slice, edges[:-1], edges[1:]))

    def entered(self, sets: slice) -> np.ndarray | None:
        """The row of each member of some sets, or None if no row enters late."""
        if self._entries is None:
            return None
        cells = self._cells[sets]
        firsts = self.firsts[sets]
        rows = firsts[0] + np.flatnonzero(self._entries[firsts[0] : self.stops[sets][-1]] < cells[-1])
        at_risk = (self._entries[rows] < cells[:, None]) & (rows >= firsts[:, None])
        return np.broadcast_to(rows, at_risk.shape)[at_risk]


class Block:
    """The members of some risk sets, laid end to end."""

    def __init__(self, whole: EventTimes, sets: slice) -> None:
        self._whole = whole
        self.sets = sets
        self._sizes = whole.sizes[sets]
        self.starts = np.append(0, self._sizes.cumsum())
        self._rows = whole.entered(sets)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def kernel(self) -> RiskSets:
        """The compiled sums over these sets."""
        whole = self._whole
        deaths = np.ascontiguousarray(whole.deaths[self.sets])
        return RiskSets(self.starts, deaths, np.ascontiguousarray(whole.firsts[self.sets]), self._rows, whole.weights)

    @cached_property
    def _spans(self) -> list[slice]:
        return list(map(slice, self._whole.firsts[self.sets].tolist(), self._whole.stops[self.sets].tolist()))

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """For each member, its row's value."""
        return np.concatenate([values[span] for span in self._spans]) if self._rows is None else values[self._rows]

    def by_time(self, values: np.ndarray) -> np.ndarray:
        """For each member, its set's value."""
        return values[self.sets].repeat(self._sizes)

    def events(self) -> tuple[np.ndarray, np.ndarray]:
        """The members that are events, and their rows."""
        deaths = self._whole.deaths[self.sets]
        own, place = runs(deaths)
        return self.starts[own] + place, self._whole.firsts[self.sets][own] + place
