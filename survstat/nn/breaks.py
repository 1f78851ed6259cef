"""Where a network cuts time: at quantiles, by the density of events, or where the hazard changes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from survstat._util.arguments import choice, numbers, whole
from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.learners.heads import (
    LossHead,
    NetworkLossSpec,
    case_weights,
    time_span,
    with_unit_weights,
)
from survstat.learners.heads.periods import Periods
from survstat.models.survreg.settings import MOST_BREAKS
from survstat.models.survreg.start import typical_times

PLACEMENTS = ("quantile", "density", "learn")
_FEWEST_BREAKS = 3  # by default
_MOST_POINTS = 1000  # of a binned model
_MOST_SCORES = 2000  # causes x bins
_ROUNDING = 1e-9  # keeps a quantile or a break that falls exactly on a step from landing on either side by chance

# At quantiles
_EVENT_WEIGHT = 3  # the events' weight, beside 1 for all the rows
_LAST_BIN_SHARE = 0.99  # of the rows, which have ended by the end of the last bin

# By density
_GRID = 512  # the points at which the kernel estimate is computed

# Learnt
_CANDIDATES = 1500  # event times: the search takes time in their square
_LULLS = 300  # the longest waits between events, whose ends are candidates too
_SHORTEST_LULL = 1.51  # steps of the data's resolution: at least two, allowing for rounding
_NARROWEST_PIECE = 0.49  # steps: half of one, allowing for rounding
_LEAST_PRICE = 4.0  # of a piece, in log-likelihood, where log(events) is too little to keep out chance
_LEAST_EXPOSURE = 1e-12  # as a share of all: below the rounding of the differences that give it


def make_head(
    spec: NetworkLossSpec, options: Mapping[str, Any], outcomes: Rows, risk: np.ndarray | None = None
) -> LossHead:
    """The head for these rows, with any breaks placed. `risk`, their hazard ratios, sharpens breaks that are learnt."""
    if "breaks" in spec.options:
        count = min(max(math.isqrt(int(outcomes.y.event.sum())), _FEWEST_BREAKS), spec.most_breaks)
        options = {**options, "breaks": _place(options.get("breaks"), outcomes, spec.closed, count, risk)}
    head = spec.head.make(spec.name, outcomes, **options)
    if head.runs.size > _MOST_SCORES:
        raise InputError(f"causes x bins is {head.runs.size:,}, above the limit of {_MOST_SCORES:,}: lower breaks")
    return head


def placement(breaks: Any) -> str | None:
    """The rule that the argument `breaks` names, if it is text."""
    return choice("breaks", breaks, PLACEMENTS) if isinstance(breaks, str) else None


def _place(breaks: Any, outcomes: Rows, binned: bool, count: int, risk: np.ndarray | None) -> np.ndarray:
    """The argument `breaks` as rising times. `count` is the default number, and `risk` each row's hazard ratio.

    A `binned` model says nothing past its last time, so one is placed near the end of follow-up.
    """
    most = _MOST_POINTS if binned else MOST_BREAKS
    rule = placement(breaks)
    if rule is None and np.iterable(breaks):
        given = numbers("breaks", breaks, least=0, durations=True)
        if given.ndim != 1 or len(given) > most or (np.diff(given) <= 0).any() or (binned and not given.any()):
            proviso = ", one above 0" if binned else ""
            raise InputError(f"breaks must be a rising list of at most {most:,} times{proviso}")
        return given[given > 0]
    if rule is None and breaks is not None:
        count = whole("breaks", breaks, least=int(binned), most=most)
    times = typical_times(outcomes.y, positive=True)
    event = outcomes.y.event
    weights = case_weights(outcomes)
    if rule == "learn":
        points = learnt_breaks(outcomes, risk)
    elif rule == "density":
        points = _by_density(times[event], weights[event])
    else:
        # Events say where detail is needed. The censored rows' small share keeps the later pieces from being vast.
        shares = weights * np.where(event, _EVENT_WEIGHT / weights[event].sum(), 0) + weights / weights.sum()
        pieces = count if binned else count + 1
        levels = np.arange(1, pieces) / pieces
        points = np.quantile(times, levels + _ROUNDING, weights=shares, method="inverted_cdf")
    if binned:
        last = np.quantile(times, _LAST_BIN_SHARE + _ROUNDING, weights=weights, method="inverted_cdf")
        points = np.append(points, max(last, points.max(initial=0)) or time_span(outcomes)[1])
    if breaks is None:
        points = Periods(outcomes.y, outcomes.weights).added_to(np.unique(points), most)
    if outcomes.y.type in ("left", "interval"):  # the data say nothing of the middle of an interval
        visits = np.append(outcomes.y.lower, outcomes.y.upper)
        visits = np.unique(visits[np.isfinite(visits)])
        points = visits[visits[:-1].searchsorted(points * (1 - _ROUNDING))]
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


def check_learnable(outcomes: Rows) -> None:
    if (outcomes.y.event & (outcomes.y.lower < outcomes.y.upper)).any():
        raise InputError("breaks='learn' needs exact event times, but some rows are left- or interval-censored")


def learnt_breaks(outcomes: Rows, risk: np.ndarray | None = None) -> np.ndarray:
    """The pieces that maximise the likelihood of hazards baseline(t) * risk, less log(events) for each piece.

    The likelihood jumps whenever a break passes an event, which misleads gradients. But it is a sum over pieces, so
    dynamic programming finds the best of all partitions.
    """
    check_learnable(outcomes)
    y = outcomes.y
    weights = case_weights(with_unit_weights(outcomes))
    distinct = np.unique(np.append(y.lower, 0))
    events = np.sort(y.lower[y.event])
    if len(distinct) < 3:
        return np.zeros(0)
    step = float(np.median(np.diff(distinct)))  # the data's resolution: no piece is much narrower
    picked = np.unique(events[np.linspace(0, len(events) - 1, min(len(events), _CANDIDATES)).astype(np.intp)])
    # A piece may also begin just before an event that follows a lull, and end at the event before the lull.
    before = np.append(0, events)[events.searchsorted(picked)]
    waits = np.diff(np.append(0, events))
    lulls = np.sort(waits.argsort(kind="stable")[-_LULLS:])
    lulls = lulls[waits[lulls] > _SHORTEST_LULL * step]
    starts = np.concatenate([picked[picked - before > _SHORTEST_LULL * step], events[lulls]]) - step
    edges = np.unique(np.concatenate([[0, distinct[-1]], picked, starts, events[lulls[lulls > 0] - 1]]))

    rates = weights if risk is None else weights * risk
    exposure = _time_before(edges, y.lower, rates)
    if y.entry is not None:
        exposure -= _time_before(edges, y.entry.clip(0), rates)
    deaths = np.bincount(edges.searchsorted(y.lower).clip(1), weights * y.event, len(edges)).cumsum()
    price = max(math.log(len(events)), _LEAST_PRICE)
    while True:
        cuts = _partition(edges, deaths, exposure / exposure[-1], price, _NARROWEST_PIECE * step)
        if len(cuts) <= MOST_BREAKS:
            return edges[cuts]
        price *= 2


def _time_before(edges: np.ndarray, times: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The sum of rate * min(time, edge), at each edge."""
    places = edges.searchsorted(times)
    ended = np.bincount(places, rates, len(edges)).cumsum()
    spent = np.bincount(places, rates * times, len(edges)).cumsum()
    return spent + edges * (ended[-1] - ended)


def _partition(edges: np.ndarray, deaths: np.ndarray, exposure: np.ndarray, price: float, least: float) -> list[int]:
    """The positions of the best inner edges, from the deaths and the exposure up to each edge."""
    best = np.full(len(edges), -np.inf)
    previous = np.zeros(len(edges), dtype=np.intp)
    best[0] = 0
    for stop, reach in enumerate(edges.searchsorted(edges - least)):
        if reach:
            count = deaths[stop] - deaths[:reach]
            time = np.maximum(exposure[stop] - exposure[:reach], _LEAST_EXPOSURE)
            totals = best[:reach] + special.xlogy(count, count / time)
            previous[stop] = totals.argmax()
            best[stop] = totals[previous[stop]] - price
    cuts = [int(previous[-1])]
    while cuts[-1]:
        cuts.append(int(previous[cuts[-1]]))
    return cuts[-2::-1]
