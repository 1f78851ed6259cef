"""Events and censorings by time. Each partition tallies its rows, and the workers merge and sort the tallies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from survstat._util.ordering import new_times
from survstat._util.ties import rounding_of, slack
from survstat.data.rows import Rows
from survstat.distributed.cuts import Cuts, rounding_in, sorted_partition_count
from survstat.distributed.shards import DaskShards, on_dask
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame
from survstat.losses.cox import cells_of
from survstat.nonparametric.counting import pack, tally_sorted, unpack
from survstat.nonparametric.risk import counts_only, rank_keys

_FEW_STEPS = 200_000  # up to this many, one task merges all the tallies
_BYTES_PER_ROW = 64  # the most that a row takes in a tally: its group, its time and its sums
_ROWS_PER_TIME = 2  # with fewer rows for each distinct time, a tally is hardly shorter than its rows


class Tally(NamedTuple):
    """Values at some steps, which are times of some groups, in order of group and time.

    The `columns` have the weights that are "censored" and that have "events", and the number of rows "tied" in an
    event. Delayed entry adds the weight "entering". A robust variance adds "censored_squares" and "event_squares", the
    sums of the squared weights.
    """

    groups: np.ndarray
    times: np.ndarray
    columns: dict[str, np.ndarray]

    def take(self, steps: np.ndarray | slice) -> Tally:
        return Tally(self.groups[steps], self.times[steps], {name: own[steps] for name, own in self.columns.items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Tally]) -> Tally:
        groups = np.concatenate([part.groups for part in parts])
        times = np.concatenate([part.times for part in parts])
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(groups, times, columns)


def sorted_tallies(frames: Frames, robust: bool) -> DaskShards[Tally]:
    """The tally of all the rows, in blocks that follow each other in order of group and time."""
    parts = on_dask(frames.parts)
    count = sorted_partition_count(parts.count, _BYTES_PER_ROW * frames.counts.used)
    if frames.counts.used > _FEW_STEPS and not robust:
        packed = frames.ask(_packed_cuts, count)
        if packed is not None:
            return parts.map(_split_packed, packed.ends).exchange(count, _merge_packed, packed.rounding)
    tallies = parts.map(_tally, robust).keep()
    n_steps = tallies.sum(lambda tally: len(tally.times))
    cuts = frames.ask(_cuts, 1 if n_steps <= _FEW_STEPS else count)
    return tallies.map(_split, cuts).exchange(cuts.n_partitions, _merge, cuts.rounding)


def _tally(rows: Rows, robust: bool) -> Tally:
    """Only equal times are tied here, since a partition cannot tell what is rounding in all the data."""
    y = rows.y
    event = y.event
    present = np.zeros(1, dtype=np.intp)  # the groups that this partition has
    codes = None
    if rows.strata is not None:
        present, codes = rank_keys(rows.strata.codes, len(rows.strata.levels))
    table = counts_only(y.lower, event, rows.weights, codes, y.entry, rounded=False)
    columns = {"censored": table.n_censor, "events": table.n_event, "tied": table.n_tied}
    if robust:
        squared = table if rows.weights is None else counts_only(y.lower, event, rows.weights**2, codes, rounded=False)
        columns |= {"censored_squares": squared.n_censor, "event_squares": squared.n_event}
    exits = Tally(present[table.groups], table.times, columns)
    entered = table.entered
    if entered is None:
        return exits

    entry_columns = {name: np.zeros(len(entered.times)) for name in columns} | {"entering": entered.increments()}
    entries = Tally(np.repeat(present, np.diff(entered.starts)), entered.times, entry_columns)
    exits.columns["entering"] = np.zeros(len(exits.times))
    both = Tally.concatenate([exits, entries])
    return both.take(np.lexsort((both.times, both.groups)))


def _cuts(sample: ModelFrame, count: int) -> Cuts:
    """Those that divide the sample's exits and entries into `count` blocks."""
    y = sample.y
    groups = sample.stratum_codes()
    times = y.lower
    if y.entry is not None:
        late = np.isfinite(y.entry)
        groups = np.append(groups, groups[late])
        times = np.append(times, y.entry[late])
    return Cuts.of(groups, times, np.zeros(len(times)), count, rounding_in(sample))


def _split(tally: Tally, cuts: Cuts) -> list[Tally]:
    """A tally is in order, so each block's piece is a run of it."""
    cut_times = cuts.times[(cuts.keys % (2 * len(cuts.times) - 1)).astype(np.intp) // 2]  # `Cuts.of` makes the keys
    last_times = cut_times + slack(cut_times, cuts.rounding)
    group_starts = tally.groups.searchsorted(cuts.groups, "left")
    group_stops = tally.groups.searchsorted(cuts.groups, "right")
    ends = [
        start + tally.times[start:stop].searchsorted(time, "right")
        for start, stop, time in zip(group_starts, group_stops, last_times, strict=True)
    ]
    return [tally.take(slice(start, stop)) for start, stop in pairwise([0, *ends, len(tally.times)])]


def _merge(pieces: list[Tally], _: int, rounding: float) -> Tally:
    """One step for each time of each group, where times that differ by `rounding` are one."""
    tally = Tally.concatenate(pieces)
    groups = tally.groups
    if not len(groups):
        return tally
    present = groups[:1]
    codes = None
    if groups.min() < groups.max():
        present, codes = rank_keys(groups, int(groups.max()) + 1)
    steps, times, starts = cells_of(tally.times, codes, rounding)
    steps = steps.astype(np.intp)
    columns = {name: np.bincount(steps, own) for name, own in tally.columns.items()}
    return Tally(np.repeat(present, np.diff(starts)), times, columns)


class _PackedCuts(NamedTuple):
    """Cuts for rows that are just a time and an event, which travel packed into one integer each."""

    ends: np.ndarray  # the last key of each block but the last
    rounding: float


def _packed_cuts(sample: Rows, count: int) -> _PackedCuts | None:
    """None unless the rows can be packed, and so few are tied that it pays."""
    y = sample.y
    times = np.unique(y.lower)
    if any(part is not None for part in (sample.weights, sample.strata, y.entry)):
        return None
    if _ROWS_PER_TIME * len(times) < len(y):
        return None
    rounding = rounding_of(times)
    cut_times = times[np.arange(count) * len(times) // count]
    keys = pack(cut_times + slack(cut_times, rounding), np.ones(count, np.uint8))
    return None if keys is None or times[0] < 0 else _PackedCuts(keys[1:], rounding)


def _split_packed(rows: Rows, ends: np.ndarray) -> list[np.ndarray]:
    keys = pack(np.ascontiguousarray(rows.y.lower), rows.y.event.view(np.uint8))
    assert keys is not None
    keys.sort()
    return np.split(keys, keys.searchsorted(ends, "right"))


def _merge_packed(pieces: list[np.ndarray], _: int, rounding: float) -> Tally:
    keys = np.concatenate(pieces)
    keys.sort()
    times, flags = unpack(keys)
    times, counts = tally_sorted(times, flags, new_times(times, rounding).view(np.uint8))
    censored, events = counts[1:]
    return Tally(np.zeros(len(times), np.intp), times, {"censored": censored, "events": events, "tied": events})
