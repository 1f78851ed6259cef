"""The delta method for any smooth function of any curves: see "Standard errors" in docs/methods/curves.md.

Curves with a covariance give *deviations*: copies of themselves, each moved a little along one of a set of independent
directions. A function's covariance is the sum of the outer products of its slopes along them. A baseline hazard has a
direction for each step, which is too many. So the function is first run to see which times it asks about, and the steps
between those are moved together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from survstat._util.errors import InputError, holding_warnings

if TYPE_CHECKING:
    from survstat.curves.base import SurvivalCurves

STEP = 1e-4  # in standard errors: a forward difference over it is right to about five digits
AREA_PARTS = 40  # of the steps between two times, for an area: its standard error is then right to about 0.1%
INCIDENCE_PARTS = 5  # likewise for an incidence, on which all steps bear much alike
_WHOLE_INTERVALS = (
    4  # between times: more than so many share their parts, since each is then a smaller part of the whole
)
_MOST_STRETCHES = 400  # of one baseline that are moved in turn: each costs a call of the function

Units = np.ndarray | None  # a code for each row, if rows with different codes are moved by independent errors


class NoCovarianceError(InputError):
    """The curves lack what the delta method needs."""

    def __init__(self, message: str = "these curves have no standard errors for that: bootstrap_curves gives them"):
        super().__init__(message)


class Deviation(NamedTuple):
    """Curves that have been moved by `STEP` standard errors. One may stand for a direction in each of many `units`."""

    curves: SurvivalCurves
    units: Units = None


class Move(NamedTuple):
    """What a deviation adds to some part of the curves."""

    shift: np.ndarray
    units: Units = None


@dataclass
class Query:
    """What a function asks of step curves.

    Attributes
    ----------
    apart : bool
        Whether it mixes rows in unknown ways, so that each deviation must be a single direction, with no `units`.
    times : list of ndarray
    parts : int
        Into how many parts to cut the steps between two of those times. Only an integral needs more than one.
    """

    apart: bool = False
    times: list[np.ndarray] = field(default_factory=list)
    parts: int = 1


_QUERY: ContextVar[Query | None] = ContextVar("query", default=None)


def note(times: np.ndarray, parts: int = 1, side: str = "right") -> None:
    """Step curves call this with the times that they are read at (or with "left", just before) or integrated to."""
    query = _QUERY.get()
    if query is not None:
        query.times.append(np.unique(times if side == "right" else np.nextafter(times, -np.inf)))
        query.parts = max(query.parts, parts)


def note_quantile() -> None:
    """Step curves call this when asked for a quantile, which has no slope."""
    if _QUERY.get() is not None:
        raise InputError("a quantile of a step curve is not smooth: use quantile_interval, or bootstrap_curves")


def slopes_of(
    curves: SurvivalCurves, function: Callable[[SurvivalCurves], np.ndarray], apart: bool = False
) -> tuple[np.ndarray, Iterator[tuple[np.ndarray, Units]]]:
    """A function's value, and for each deviation its change per standard error. `apart` is as in `Query`."""
    query = Query(apart)
    token = _QUERY.set(query)
    try:
        value = function(curves._take(slice(None)))  # a copy, which has cached nothing
    finally:
        _QUERY.reset(token)

    def slopes() -> Iterator[tuple[np.ndarray, Units]]:
        for moved, units in curves._deviations(query):
            with holding_warnings(), np.errstate(invalid="ignore"):  # the value has given them once
                slope = (function(moved) - value) / STEP
            yield slope, units

    return value, slopes()


def error_of(
    curves: SurvivalCurves, function: Callable[[SurvivalCurves], np.ndarray], apart: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """A function's value and its standard error. Unless `apart`, each value must rest on a single row."""
    value, slopes = slopes_of(curves, function, apart)
    variance = np.where(np.isfinite(value), 0.0, np.nan)
    for slope, _ in slopes:
        variance += slope**2
    return value, np.sqrt(variance)


def damped(shift: np.ndarray) -> np.ndarray:
    """A move on the scale of a log hazard, which is left as it is unless it is large.

    A coefficient that heads for infinity has so large an error that a whole `STEP` would bring its rows' hazard back
    from 0. Moves that cancel still do, since the function is odd.
    """
    return np.arcsinh(shift)


def moved_hazard(hazard: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """A hazard after a `damped` step along these slopes."""
    return hazard * np.exp(damped(STEP * np.divide(slopes, hazard, out=np.zeros(len(hazard)), where=hazard > 0)))


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """R such that R'R is the covariance, with a row for each direction in which it is not 0."""
    if not len(covariance):
        return covariance
    scale = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    factor, pivots, rank, _ = dpstrf(covariance / scale / scale[:, None])
    return np.triu(factor[:rank])[:, pivots.argsort()] * scale


def by_unit(shift: np.ndarray, owners: np.ndarray, units: np.ndarray, query: Query) -> Iterator[Move]:
    """A `shift` whose parts have independent `owners`: as one move with the rows' `units`, or else owner by owner."""
    if not query.apart:
        yield Move(shift, units)
        return
    for owner in np.unique(owners[shift != 0]):
        yield Move(np.where(owners == owner, shift, 0))


@dataclass(frozen=True, eq=False)
class GroupErrors:
    """The errors that rows' scores share within groups, as of random effects. Both arrays are rows x terms."""

    groups: np.ndarray
    variances: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> GroupErrors:
        return GroupErrors(self.groups[rows], self.variances[rows])

    @property
    def total(self) -> np.ndarray | None:
        """Each row's variance, or None if there are no terms."""
        return self.variances.sum(axis=1) if self.variances.shape[1] else None

    def moves(self, query: Query) -> Iterator[Move]:
        """Of the rows' scores."""
        for groups, variances in zip(self.groups.T, self.variances.T, strict=True):
            yield from by_unit(STEP * np.sqrt(variances), groups, groups, query)


def hazard_moves(
    times: np.ndarray, baselines: np.ndarray, variances: np.ndarray, units: np.ndarray, query: Query
) -> Iterator[Move]:
    """Moves of the independent jumps of some `baselines`, in order of baseline and time. `units` are the rows' own.

    Each jump of a stretch moves in proportion to its variance, which is its regression on the stretch's total.
    """
    moving = np.flatnonzero((variances > 0) & np.isin(baselines, units))
    stretch = stretches(times[moving], baselines[moving], variances[moving], query)
    for k in range(stretch.max(initial=-1) + 1):
        jumps = moving[stretch == k]
        totals = np.bincount(baselines[jumps], variances[jumps])
        shift = np.zeros(len(times))
        shift[jumps] = STEP * variances[jumps] / np.sqrt(totals[baselines[jumps]])
        yield from by_unit(shift, baselines, units, query)


def stretches(times: np.ndarray, baselines: np.ndarray, variances: np.ndarray, query: Query) -> np.ndarray:
    """For each jump, the number of its stretch within its baseline, or -1 if it is later than any time asked about."""
    asked = np.unique(np.concatenate([np.empty(0), *query.times]))
    asked = asked[~np.isnan(asked)]
    interval = asked.searchsorted(times)
    wanted = np.flatnonzero(interval < len(asked))
    result = np.full(len(times), -1)
    if not len(wanted):
        return result
    interval = _thinned(interval[wanted])
    opens_baseline = np.diff(baselines[wanted], prepend=-1) != 0
    opens = opens_baseline | (np.diff(interval, prepend=-1) != 0)
    if query.parts > 1:
        fewer = np.clip(_WHOLE_INTERVALS * query.parts // (interval.max() + 1), 1, query.parts)
        parts = np.where(interval == 0, query.parts, fewer)
        opens |= np.diff(_part(times[wanted], variances[wanted], opens, parts), prepend=-1) != 0
    count = opens.cumsum()
    result[wanted] = count - np.maximum.accumulate(np.where(opens_baseline, count, 0))
    return result


def _thinned(interval: np.ndarray) -> np.ndarray:
    """Intervals numbered from 0. Too many are merged, least near the start, where little variance has built up."""
    rank = (np.bincount(interval) > 0).cumsum() - 1
    count = rank[-1] + 1
    if count > _MOST_STRETCHES:
        half = _MOST_STRETCHES // 2
        firsts = np.union1d(np.geomspace(1, count, half).astype(int), np.linspace(1, count, half).astype(int))
        rank = firsts.searchsorted(rank, "right")
    return rank[interval]


def _part(times: np.ndarray, variances: np.ndarray, opens: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Each jump's part of its interval. The parts are even in a blend of count, variance and time, or single jumps."""
    firsts = np.flatnonzero(opens)
    interval = opens.cumsum() - 1
    sizes = np.diff(firsts, append=len(times))[interval]
    position = np.arange(len(times)) - firsts[interval]
    gaps = np.where(opens, 0, np.diff(times, prepend=0))
    share = position / sizes
    for amounts in variances, gaps:
        totals = np.add.reduceat(amounts, firsts)[interval]
        reached = np.divide(amounts, totals, out=np.zeros(len(times)), where=totals > 0).cumsum()
        share += reached - reached[firsts][interval]
    return np.where(sizes <= parts, position, (share / 3 * parts).astype(np.intp))
