"""Kaplan-Meier on Dask. Each block of the sorted tally makes a stretch of the curves, and the client chains them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from survstat._util.errors import InputError
from survstat.distributed import cuts
from survstat.distributed.cuts import Thinning, starts_of
from survstat.distributed.tallies import Tally, sorted_tallies
from survstat.fitting.frames import Frames
from survstat.nonparametric.estimate import Estimate, from_table, jackknifed
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import Places, RiskTable
from survstat.nonparametric.steps import Steps

_ROUNDING = 1e-12  # of a group's weight: if less than this would stay at risk, that is the rounding of a subtraction
_LEAVING, _EVENTS, _ENTERING = range(3)  # the rows of `_measures`
_SUMMED_CURVES = ("variance", "cumhaz", "cumhaz_variance")  # sums over steps, where survival is a product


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


def kaplan_meier_on_dask(frames: Frames, stype: int, ctype: int, robust: bool) -> tuple[Estimate, bool]:
    """The curves, and whether their steps are thinned."""
    n_groups = max(len(frames.design.strata_levels), 1)
    blocks = sorted_tallies(frames, robust)
    totals, sizes = zip(*blocks.gather(_totals, n_groups), strict=True)
    thinnings = blocks.each(Thinning.plan(list(totals), sum(sizes), cuts.MOST_STEPS))
    in_later_blocks = blocks.each(np.cumsum([np.zeros_like(totals[0]), *totals[:0:-1]], axis=0)[::-1])
    stretches, entries = zip(*blocks.gather(_stretch, thinnings, in_later_blocks, stype, ctype), strict=True)

    steps = _chained(stretches, n_groups)
    columns = steps.columns
    entered = None if entries[0] is None else _entered(Tally.concatenate(entries))
    table = _risk_table(steps, columns["at_risk"], entered)
    estimate = Estimate(table, columns["survival"], columns["variance"], columns["cumhaz"], columns["cumhaz_variance"])
    if robust:
        # Rows that end alike have one influence, so they stand as one row with the root of their squared weights.
        squares = np.array([columns["censored_squares"], columns["event_squares"]])
        event, last = np.nonzero(squares)
        estimate = jackknifed(
            estimate, Places(None, last, event == 1), np.sqrt(squares[event, last]), None, stype, ctype
        )
    return estimate, sum(sizes) > cuts.MOST_STEPS


def _measures(columns: dict[str, np.ndarray]) -> np.ndarray:
    """As measures x steps: the weight that leaves, that which has an event, and any that enters late."""
    measures = [columns["censored"] + columns["events"], columns["events"]]
    if "entering" in columns:
        measures.append(columns["entering"])
    return np.array(measures)


def _totals(tally: Tally, n_groups: int) -> tuple[np.ndarray, int]:
    """A block's `_measures` in each group, and its number of steps."""
    firsts = starts_of(tally.groups)[:-1]
    by_group = _measures({name: np.add.reduceat(own, firsts) for name, own in tally.columns.items()})
    totals = np.zeros((len(by_group), n_groups))
    totals[:, tally.groups[firsts]] = by_group
    return totals, len(tally.times)


def _risk_table(tally: Tally, at_risk: np.ndarray, entered: Steps | None = None) -> RiskTable:
    columns = tally.columns
    starts = starts_of(tally.groups)
    return RiskTable(tally.times, starts, at_risk, columns["censored"], columns["events"], columns["tied"], entered)


def _pooled(tally: Tally, kept: np.ndarray) -> tuple[Tally, np.ndarray]:
    """The `kept` steps, each with the sums of the steps since the one before; and the first of those steps."""
    firsts = np.append(0, kept + 1)[:-1]
    columns = {name: np.add.reduceat(own, firsts) for name, own in tally.columns.items()}
    return Tally(tally.groups[kept], tally.times[kept], columns), firsts


def _stretch(tally: Tally, thinning: Thinning, later: np.ndarray, stype: int, ctype: int) -> tuple[Tally, Tally | None]:
    """A block's kept steps, with the weight "at_risk" and the curves as if they began in this block; and its entries.

    `later` has the `_totals` of the blocks after it.
    """
    groups = tally.groups
    starts = starts_of(groups)
    measures = _measures(tally.columns)
    leaving = measures[_LEAVING]
    at_risk = running_sum(leaving, starts, True)
    at_risk += later[_LEAVING, groups[starts[:-1]]].repeat(np.diff(starts))
    entries = None
    if "entering" in tally.columns:
        at_risk -= running_sum(measures[_ENTERING], starts, True) + later[_ENTERING, groups]
        at_risk = np.where(at_risk - leaving > _ROUNDING * thinning.totals[_LEAVING, groups], at_risk, leaving)
        entries = _kept_entries(tally, thinning)
        exits = np.flatnonzero(leaving)  # the times at which rows only enter are not steps of the curves
        tally = tally.take(exits)
        at_risk = at_risk[exits]
        measures = measures[:, exits]
        measures[_ENTERING] = 0
    own = from_table(_risk_table(tally, at_risk), stype, ctype)
    kept = thinning.keep(tally.groups, measures)
    stretch, firsts = _pooled(tally, kept)
    stretch.columns["at_risk"] = at_risk[firsts]
    for name in ("survival", *_SUMMED_CURVES):
        stretch.columns[name] = getattr(own, name)[kept]
    return stretch, entries


def _kept_entries(tally: Tally, thinning: Thinning) -> Tally:
    entries = tally.take(np.flatnonzero(tally.columns["entering"]))
    measures = _measures(entries.columns)
    measures[[_LEAVING, _EVENTS]] = 0
    entries = entries._replace(columns={"entering": entries.columns["entering"]})
    return _pooled(entries, thinning.keep(entries.groups, measures))[0]


def _chained(stretches: Sequence[Tally], n_groups: int) -> Tally:
    """The stretches end to end, with each one's curves going on from where its groups' had reached."""
    reached = {"survival": np.ones(n_groups)} | {name: np.zeros(n_groups) for name in _SUMMED_CURVES}
    for groups, _, columns in stretches:
        columns["survival"] *= reached["survival"][groups]
        for name in _SUMMED_CURVES:
            columns[name] += reached[name][groups]
        lasts = starts_of(groups)[1:] - 1
        for name, values in reached.items():
            values[groups[lasts]] = columns[name][lasts]
    return Tally.concatenate(stretches)


def _entered(entries: Tally) -> Steps:
    starts = starts_of(entries.groups)
    return Steps(entries.times, running_sum(entries.columns["entering"], starts), starts)
