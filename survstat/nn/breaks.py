"""Where a network cuts time: at quantiles, by the density of events, or where the hazard changes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from survstat._util.arguments import choice, numbers, whole
from survstat._util.errors import InputError
from survstat.learners.heads import LossHead, Network, Targets
from survstat.learners.heads.periods import Periods
from survstat.models.survreg.problem import typical_times
from survstat.models.survreg.settings import MOST_BREAKS

PLACEMENTS = ("quantile", "density", "learn")
_MOST_POINTS = 1000
_MOST_SCORES = 2000
_CANDIDATES = 1500
_GRID = 512


def make_head(use: Network, options: Mapping[str, Any], targets: Targets, risk: np.ndarray | None = None) -> LossHead:
    """The head for these rows, with any breaks placed. `risk`, their hazard ratios, sharpens breaks that are learnt."""
    if "breaks" in use.options:
        count = min(max(math.isqrt(int(targets.y.event.sum())), 3), use.most_breaks)
        options = {**options, "breaks": _place(options.get("breaks"), targets, use.closed, count, risk)}
    head = use.head.make(use.name, targets, **options)
    if head.runs.size > _MOST_SCORES:
        raise InputError(f"causes x bins is {head.runs.size:,}, above the limit of {_MOST_SCORES:,}: lower breaks")
    return head


def placement(breaks: Any) -> str | None:
    """The rule that the argument `breaks` names, if it is text."""
    return choice("breaks", breaks, PLACEMENTS) if isinstance(breaks, str) else None


def _place(breaks: Any, targets: Targets, binned: bool, count: int, risk: np.ndarray | None) -> np.ndarray:
    """The argument `breaks` as rising times. `count` is the default number, and `risk` each row's hazard ratio.

    A `binned` model says nothing past its last time, so one is placed near the end of follow-up.
    """
    most = _MOST_POINTS if binned else MOST_BREAKS
    rule = placement(breaks)
    if rule is None and np.iterable(breaks):
        given = numbers("breaks", breaks, least=0, durations=True)
        if given.ndim != 1 or len(given) > most or (np.diff(given) <= 0).any() or (binned and not given.any()):
            raise InputError(f"breaks must be a rising list of at most {most:,} times{', one above 0' * binned}")
        return given[given > 0]
    if rule is None and breaks is not None:
        count = whole("breaks", breaks, least=int(binned), most=most)
    times = typical_times(targets.y, positive=True)
    event = targets.y.event
    weights = targets.case_weights
    if rule == "learn":
        points = learnt_breaks(targets, risk)
    elif rule == "density":
        points = _by_density(times[event], weights[event])
    else:
        # Events say where detail is needed. The censored rows' small share keeps the later pieces from being vast.
        shares = weights * np.where(event, 3 / weights[event].sum(), 0) + weights / weights.sum()
        levels = np.arange(1, count + 1 - binned) / (count + 1 - binned)
        points = np.quantile(times, levels + 1e-9, weights=shares, method="inverted_cdf")
    if binned:
        last = np.quantile(times, 0.99 + 1e-9, weights=weights, method="inverted_cdf")
        points = np.append(points, max(last, points.max(initial=0)) or targets.span()[1])
    if breaks is None:
        points = Periods(targets.y).added_to(np.unique(points), most)
    if targets.y.type in ("left", "interval"):  # the data say nothing of the middle of an interval
        visits = np.append(targets.y.lower, targets.y.upper)
        visits = np.unique(visits[np.isfinite(visits)])
        points = visits[visits[:-1].searchsorted(points * (1 - 1e-9))]
    return np.unique(points[(points > 0) & (binned | (points < times.max()))])


def _by_density(times: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Even steps in the integral of a Gaussian kernel estimate, with Scott's bandwidth, from 0 to the last event."""
    count = min(math.isqrt(len(times)) // 2, len(np.unique(times)) - 1, MOST_BREAKS)
    if not count:
        return np.zeros(0)
    grid = np.linspace(0, times.max(), _GRID + 1)
    mass = np.bincount(np.rint(times / grid[1]).astype(np.intp), weights, len(grid))
    bandwidth = np.sqrt(np.cov(times, aweights=weights, ddof=0)) * len(times) ** -0.2
    below = special.ndtr((grid[:, None] - grid) / bandwidth) @ mass
    return np.interp(np.linspace(below[0], below[-1], count + 2)[1:-1], below, grid)


def check_learnable(targets: Targets) -> None:
    if (targets.y.event & (targets.y.lower < targets.y.upper)).any():
        raise InputError("breaks='learn' needs exact event times, but some rows are left- or interval-censored")


def learnt_breaks(targets: Targets, risk: np.ndarray | None = None) -> np.ndarray:
    """The pieces that maximise the likelihood of hazards baseline(t) * risk, less log(events) for each piece.

    The likelihood jumps whenever a break passes an event, which misleads gradients. But it is a sum over pieces, so
    dynamic programming finds the best of all partitions.
    """
    check_learnable(targets)
    y = targets.y
    weights = targets.case_weights / targets.case_weights.mean()
    distinct = np.unique(np.append(y.lower, 0))
    events = np.sort(y.lower[y.event])
    if len(distinct) < 3:
        return np.zeros(0)
    step = float(np.median(np.diff(distinct)))  # the data's resolution: no piece is much narrower
    picked = np.unique(events[np.linspace(0, len(events) - 1, min(len(events), _CANDIDATES)).astype(np.intp)])
    # A piece may also begin just before an event that follows a lull, and end at the event before the lull.
    before = np.append(0, events)[events.searchsorted(picked)]
    gaps = np.diff(np.append(0, events))
    lulls = np.sort(gaps.argsort(kind="stable")[-_CANDIDATES // 5 :])
    lulls = lulls[gaps[lulls] > 1.51 * step]
    starts = np.concatenate([picked[picked - before > 1.51 * step], events[lulls]]) - step
    edges = np.unique(np.concatenate([[0, distinct[-1]], picked, starts, events[lulls[lulls > 0] - 1]]))

    rates = weights if risk is None else weights * risk
    exposure = _time_before(edges, y.lower, rates)
    if y.entry is not None:
        exposure -= _time_before(edges, y.entry.clip(0), rates)
    deaths = np.bincount(edges.searchsorted(y.lower).clip(1), weights * y.event, len(edges)).cumsum()
    price = max(math.log(len(events)), 4.0)
    while len(cuts := _partition(edges, deaths, exposure / exposure[-1], price, 0.49 * step)) > MOST_BREAKS:
        price *= 2
    return edges[cuts]


def _time_before(edges: np.ndarray, times: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The sum of rate * min(time, edge), at each edge."""
    places = edges.searchsorted(times)
    ended, spent = (np.bincount(places, values, len(edges)).cumsum() for values in (rates, rates * times))
    return spent + edges * (ended[-1] - ended)


def _partition(edges: np.ndarray, deaths: np.ndarray, exposure: np.ndarray, price: float, least: float) -> list[int]:
    """The positions of the best inner edges, from the deaths and the exposure up to each edge."""
    best = np.full(len(edges), -np.inf)
    previous = np.zeros(len(edges), dtype=np.intp)
    best[0] = 0
    for stop, reach in enumerate(edges.searchsorted(edges - least)):
        if reach:
            count = deaths[stop] - deaths[:reach]
            time = np.maximum(exposure[stop] - exposure[:reach], 1e-12)
            totals = best[:reach] + count * np.log(np.maximum(count, 1e-200) / time)
            previous[stop] = totals.argmax()
            best[stop] = totals[previous[stop]] - price
    cuts = [int(previous[-1])]
    while cuts[-1]:
        cuts.append(int(previous[cuts[-1]]))
    return cuts[-2::-1]
