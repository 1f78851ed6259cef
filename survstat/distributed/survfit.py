"""Kaplan-Meier from partitions: each tallies its rows, slabs merge the tallies, and the client chains their curves."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import new_times
from survstat._util.ties import rounding_of, slack
from survstat.distributed import cuts as limits
from survstat.distributed.cuts import Cuts, Thinning, rounding_in, slab_count, starts_of, strata_of
from survstat.distributed.frames import end_to_end
from survstat.distributed.shards import DaskShards, on_dask
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame
from survstat.losses.cox import cells_of
from survstat.nonparametric.counting import pack, tally_sorted, unpack
from survstat.nonparametric.estimate import Estimate, from_table, jackknifed
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import Places, RiskTable, counts_only, rank_keys
from survstat.nonparametric.steps import Steps

_FEW_MARKS = 200_000  # which one slab takes
_CENSORED, _EVENTS, _TIED, _ENTERING = range(4)  # the rows of `Tally.sums`; squared weights are the last two


class Tally(NamedTuple):
    """Sums at some times of some groups, in order of group and time."""

    groups: np.ndarray
    times: np.ndarray
    sums: np.ndarray


def refuse(asked: dict[str, bool]) -> None:
    """Refuse whichever of these features is asked for."""
    for feature, wanted in asked.items():
        if wanted:
            raise InputError(f"survfit does not support {feature} with a Dask DataFrame: it needs the data in memory")


def check_supported(frames: Frames, robust: bool) -> None:
    design = frames.design
    delayed = robust and frames.ask(lambda sample: sample.y.entry is not None)
    refuse(
        {
            "cluster()": "cluster" in design.expanded.specials,
            "left- or interval-censored rows": bool(frames.counts.left or frames.counts.interval),
            "competing risks (a categorical status)": bool(design.status_coding.levels),
            "delayed entry together with the robust variance (the default for fractional weights)": delayed,
        }
    )


def _tally(frame: ModelFrame, robust: bool) -> Tally:
    """Only equal times are tied here, since a partition cannot tell what is rounding in all the data."""
    y = frame.y
    event = frame.y.event
    weights = frame.weights
    levels = np.zeros(1, dtype=np.intp)
    codes = None
    if frame.strata is not None:
        levels, codes = rank_keys(frame.strata.codes, len(frame.strata.levels))
    table = counts_only(y.lower, event, weights, codes, y.entry, rounded=False)
    groups = levels[table.groups]
    times = table.times
    sums = [table.n_censor, table.n_event, table.n_tied]
    if robust:
        squared = table if weights is None else counts_only(y.lower, event, weights**2, codes, rounded=False)
        sums += [squared.n_censor, squared.n_event]
    if (entered := table.entered) is None:
        return Tally(groups, times, np.array(sums))
    own = np.repeat(levels, np.diff(entered.starts))
    both = np.zeros((4, len(times) + len(own)))
    both[:_ENTERING, : len(times)], both[_ENTERING, len(times) :] = sums, _rises(entered.cumhaz, own)
    groups = np.append(groups, own)
    times = np.append(times, entered.times)
    order = np.lexsort((times, groups))
    return Tally(groups[order], times[order], both.take(order, axis=1))


def _rises(totals: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.where(np.diff(groups, prepend=-1) == 0, np.diff(totals, prepend=0), totals)


def _cuts(sample: ModelFrame, count: int) -> Cuts:
    y = sample.y
    groups = strata_of(sample)
    late = np.zeros(0, dtype=np.intp) if y.entry is None else np.flatnonzero(np.isfinite(y.entry))
    times = y.lower if y.entry is None else np.append(y.lower, y.entry[late])
    return Cuts.of(np.append(groups, groups[late]), times, np.zeros(len(times)), count, rounding_in(sample))


def _split(tally: Tally, cuts: Cuts) -> list[list]:
    """A tally is in order, so each slab's piece is a run of it."""
    groups, times, sums = tally
    cut_times = cuts.times[(cuts.keys % (2 * len(cuts.times) - 1)).astype(np.intp) // 2]
    low, high = (groups.searchsorted(cuts.groups, side) for side in ("left", "right"))
    last_times = cut_times + slack(cut_times, cuts.rounding)
    ends = [a + times[a:b].searchsorted(t, "right") for a, b, t in zip(low, high, last_times, strict=True)]
    return [[groups[a:b], times[a:b], sums[:, a:b]] for a, b in pairwise([0, *ends, len(times)])]


def _merge(pieces: list[list], _: int, rounding: float) -> Tally:
    groups, times, sums = map(end_to_end, zip(*pieces, strict=True))
    if not len(groups):
        return Tally(groups, times, sums)
    levels, codes = (groups[:1], None) if groups.min() == groups.max() else rank_keys(groups, int(groups.max()) + 1)
    cells, times, starts = cells_of(times, codes, rounding)
    cells = cells.astype(np.intp)
    return Tally(np.repeat(levels, np.diff(starts)), times, np.array([np.bincount(cells, own) for own in sums]))


def _packed_cuts(sample: ModelFrame, count: int) -> tuple[np.ndarray, float] | None:
    """The last key of each slab but the last, and the rounding; if a row is just its time and event, and few tie."""
    y = sample.y
    times = np.unique(sample.y.lower)
    if any(part is not None for part in (sample.weights, sample.strata, y.entry)) or 2 * len(times) < len(y):
        return None
    rounding = rounding_of(times)
    cut_times = times[np.arange(count) * len(times) // count]
    keys = pack(cut_times + slack(cut_times, rounding), np.ones(count, np.uint8))
    return None if keys is None or times[0] < 0 else (keys[1:], rounding)


def _split_packed(frame: ModelFrame, ends: np.ndarray) -> list[np.ndarray]:
    keys = pack(np.ascontiguousarray(frame.y.lower), frame.y.event.view(np.uint8))
    assert keys is not None
    keys.sort()
    return np.split(keys, keys.searchsorted(ends, "right"))


def _merge_packed(pieces: list[np.ndarray], _: int, rounding: float) -> Tally:
    keys = np.concatenate(pieces)
    keys.sort()
    times, events = unpack(keys)
    times, counts = tally_sorted(times, events, new_times(times, rounding).view(np.uint8))
    return Tally(np.zeros(len(times), np.intp), times, counts[[1, 2, 2]])


def _slabs(frames: Frames, robust: bool) -> tuple[DaskShards[Tally], bool]:
    """The merged tallies, and whether they have entries. Where a tally would be no shorter, the rows go as they are."""
    parts = on_dask(frames.parts)
    count = slab_count(parts.count, 64 * frames.counts.used)
    if frames.counts.used > _FEW_MARKS and not robust and (packed := frames.ask(_packed_cuts, count)):
        return parts.map(_split_packed, packed[0]).exchange(count, _merge_packed, packed[1]), False
    tallies = parts.map(_tally, robust).keep()
    marks, delayed = tallies.sum(lambda tally: (len(tally.times), len(tally.sums) == 4))
    cuts = frames.ask(_cuts, 1 if marks <= _FEW_MARKS else count)
    return tallies.map(_split, cuts).exchange(cuts.slabs, _merge, cuts.rounding), bool(delayed)


def _measures(sums: np.ndarray, delayed: bool) -> np.ndarray:
    """The weight that leaves, that which has an event, and any that enters."""
    measures = sums[[_CENSORED, _EVENTS, _ENTERING][: 2 + delayed]]
    measures[0] += measures[1]
    return measures


def _amounts(tally: Tally, delayed: bool, n_groups: int) -> tuple[np.ndarray, int]:
    amounts = np.zeros((2 + delayed, n_groups))
    firsts = starts_of(tally.groups)[:-1]
    amounts[:, tally.groups[firsts]] = _measures(np.add.reduceat(tally.sums, firsts, axis=1), delayed)
    return amounts, len(tally.times)


def _stretch(tally: Tally, thinning: Thinning, later: np.ndarray, stype: int, ctype: int) -> tuple[Tally, Tally]:
    """A slab's kept steps, with their sums and then the weight at risk and the slab's own curves; and its entries.

    A kept step has the sums of the steps since the one before, and the weight at risk at the first of those.
    """
    groups, times, sums = tally
    delayed = len(later) > 2
    measures = _measures(sums, delayed)
    starts = starts_of(groups)
    leaving = measures[0]
    entries = Tally(groups[:0], times[:0], np.zeros((1, 0)))
    n_risk = running_sum(leaving, starts, True)
    n_risk += later[0, groups[starts[:-1]]].repeat(np.diff(starts))
    if delayed:
        n_risk -= running_sum(measures[2], starts, True) + later[2, groups]
        n_risk = np.where(n_risk - leaving > 1e-12 * thinning.totals[0, groups], n_risk, leaving)  # rounding
        steps = np.flatnonzero(measures[2])
        kept = thinning.keep(groups[steps], measures[:, steps] * [[0], [0], [1]])
        entering = np.add.reduceat(measures[2, steps], np.append(0, kept + 1)[:-1])
        entries = Tally(groups[steps[kept]], times[steps[kept]], entering[None])
        steps = np.flatnonzero(leaving)
        groups, times, n_risk, starts = groups[steps], times[steps], n_risk[steps], starts_of(groups[steps])
        sums = sums[:_ENTERING].take(steps, axis=1)
        measures = measures[:, steps] * [[1], [1], [0]]
    own = from_table(RiskTable(times, starts, n_risk, *sums[:_ENTERING], None), stype, ctype)  # type: ignore[call-arg]
    kept = thinning.keep(groups, measures)
    opening = np.append(0, kept + 1)[:-1]
    curves = [curve[kept] for curve in (own.survival, own.variance, own.cumhaz, own.cumhaz_variance)]
    rows = np.array([*np.add.reduceat(sums, opening, axis=1), n_risk[opening], *curves])
    return Tally(groups[kept], times[kept], rows), entries


def kaplan_meier_on_dask(frames: Frames, stype: int, ctype: int, robust: bool) -> tuple[Estimate, bool]:
    """The curves, and whether their steps are thinned."""
    n_groups = max(len(frames.design.strata_levels), 1)
    slabs, delayed = _slabs(frames, robust)
    amounts, counts = zip(*slabs.gather(_amounts, delayed, n_groups), strict=True)
    plans = slabs.each(Thinning.plan(list(amounts), sum(counts), limits.MOST_STEPS))
    later = slabs.each(np.cumsum([0 * amounts[0], *amounts[:0:-1]], axis=0)[::-1])
    stretches, entries = zip(*slabs.gather(_stretch, plans, later, stype, ctype), strict=True)

    reached = np.array([[1.0], [0], [0], [0]]).repeat(n_groups, axis=1)  # each group's curves, by the slabs so far
    for groups, _, sums in stretches:
        sums[-4] *= reached[0, groups]
        sums[-3:] += reached[1:, groups]
        ends = starts_of(groups)[1:] - 1
        reached[:, groups[ends]] = sums[-4:, ends]
    groups, times, sums = map(end_to_end, zip(*stretches, strict=True))
    entered = None
    if delayed:
        own, when, entering = map(end_to_end, zip(*entries, strict=True))
        entered = Steps(when, running_sum(entering[0], starts_of(own)), starts_of(own))
    sums = np.ascontiguousarray(sums)
    estimate = Estimate(RiskTable(times, starts_of(groups), sums[-5], *sums[:_ENTERING], entered), *sums[-4:])  # type: ignore[call-arg]
    thinned = sum(counts) > limits.MOST_STEPS
    if not robust:
        return estimate, thinned
    # Rows that end alike have one influence, so they stand as one row with the root of their squared weights.
    event, last = np.nonzero(squares := sums[_ENTERING : _ENTERING + 2])
    places = Places(None, last, event == 1)
    weights = np.sqrt(squares[event, last])
    return jackknifed(estimate, places, weights, None, stype, ctype), thinned
