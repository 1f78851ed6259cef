"""MTLR's time points. docs/methods/mtlr.md gives the rules."""

import math

import numpy as np

from survstat._util.errors import InputError
from survstat.data.surv import Surv
from survstat.formula import ModelFrame
from survstat.models.mtlr.options import MAX_TIME_POINTS, MTLROptions

_TAIL_POINTS = 4  # that cover the upper bounds past the last time point
_BINS_PER_ROOT_EVENT = 1.2  # balances the bias of wide bins against the noise of narrow ones
_MOST_EVENT_BINS = 34  # with the halvings below, 40. More hardly change the curves
_END_HALVINGS = 3  # of the first and the last bin, which can span a great part of the follow-up
_LEAST_END_EVENTS = 4  # in a bin that halving makes
_POSITION_DECIMALS = 7  # so that rounding in the weights cannot move a quantile off an observed time
_TIE_MARGIN = 1e-9  # keeps rounding in a sum of weights from moving a quantile to the next time


def _quantiles(times: np.ndarray, weights: np.ndarray | None, count: int, r_compatible: bool) -> np.ndarray:
    """R's default (type 7) quantiles at 1/(count + 1) ... count/(count + 1), extended to case weights."""
    steps = np.arange(1, count + 1)
    last = len(times) - 1
    if weights is not None:
        order = np.argsort(times, kind="stable")
        times = times[order]
        weights = weights[order]
        # Tied rows share their weight equally, so that the order of the rows does not matter.
        tie = np.r_[0, np.cumsum(times[1:] != times[:-1])]
        weights = (np.bincount(tie, weights) / np.bincount(tie))[tie]
        middles = np.cumsum(weights) - weights / 2
        position = np.interp(
            middles[0] + steps / (count + 1) * (middles[-1] - middles[0]), middles, np.arange(last + 1)
        )
        position = position.round(_POSITION_DECIMALS)
    else:
        times = np.sort(times)
        # A point that ought to equal an observed time decides that observation's bin. R's order of operations
        # lets rounding move it to either side; ours does not.
        position = (1 + last * (steps * (1 / (count + 1)))) - 1 if r_compatible else last * steps / (count + 1)
    below = position.astype(np.intp)
    low = times[below]
    high = times[np.minimum(below + 1, last)]
    part = position - below
    return np.where(low == high, low, (1 - part) * low + part * high)


def quantile_points(y: Surv, weights: np.ndarray | None, nintervals: int, r_compatible: bool) -> np.ndarray:
    """`nintervals` + 1 quantiles of the observed times, duplicates included."""
    times = y.time
    if y.type == "interval" and not r_compatible:
        lower = (y.lower > 0) & (y.lower < y.upper)
        upper = y.upper < np.inf
        times = np.concatenate([y.lower[lower], y.upper[upper]])
        weights = None if weights is None else np.concatenate([weights[lower], weights[upper]])
    if weights is not None and weights.min() == weights.max():
        weights = None
    return _quantiles(times, weights, nintervals + 1, r_compatible)


def default_grid(points: np.ndarray, y: Surv, weights: np.ndarray | None, most: int) -> np.ndarray:
    """Sorted distinct quantile `points`, mended where they would miss the shape of the curve."""
    points = points[points > 0]
    events = y.event.nonzero()[0]
    if 2 * len(points) < most:
        # Rare events and a common end of follow-up put nearly every quantile at that end.
        count = min(most, math.isqrt(len(events)) + 1)
        among = np.unique(quantile_points(y[events], None if weights is None else weights[events], count - 1, False))
        if np.count_nonzero(among) > 2 * len(points):
            points = np.union1d(points, among[among > 0])
    return with_first_entry(points, y)


def with_first_entry(points: np.ndarray, y: Surv) -> np.ndarray:
    """Nothing is known of the time before anyone entered. In a bin of its own it gets no probability."""
    if y.entry is None or y.entry.min() <= 0:
        return points
    return np.union1d(points, y.entry.min())


def complete_grid(points: np.ndarray, y: Surv) -> np.ndarray:
    """Sorted distinct `points`, with what the likelihood needs: 0 if an event is at 0, and a cover for upper bounds."""
    beyond = y.upper[(y.upper > points[-1]) & (y.upper < np.inf) & (y.lower < y.upper)]
    if len(beyond):
        shares = np.arange(1, _TAIL_POINTS + 1) / _TAIL_POINTS
        points = np.concatenate([points, np.unique(np.quantile(beyond, shares, method="inverted_cdf"))])
    if points[0] > 0 and y.upper.min() == 0:
        points = np.concatenate([[0.0], points])
    return points


def _event_times(y: Surv, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted times that bound events, and the share of all events up to each. An interval has half at each end."""
    event = y.event
    mass = np.ones(np.count_nonzero(event)) if weights is None else weights[event]
    times = y.upper[event]
    if y.type == "interval":
        lower = y.lower[event]
        times = np.concatenate([times, np.where(lower > 0, lower, times)])
        mass = np.tile(mass, 2)
    order = times.argsort()
    cumulative = mass[order].cumsum()
    return times[order], cumulative / cumulative[-1]


def _event_levels(events: int) -> np.ndarray:
    """The shares of the events that the default time points cut off."""
    count = min(math.ceil(_BINS_PER_ROOT_EVENT * math.sqrt(events)), _MOST_EVENT_BINS)
    ends = 0.5 ** np.arange(1, _END_HALVINGS + 1) / count
    ends = ends[ends * events >= _LEAST_END_EVENTS]
    return np.concatenate([ends[::-1], np.arange(1, count) / count, 1 - ends, [1]])


def event_points(y: Surv, weights: np.ndarray | None, events: int, nintervals: int | None) -> np.ndarray:
    """Quantiles of the event times, duplicates included, of which the last is moved to cover the follow-up."""
    times, shares = _event_times(y, weights)
    levels = _event_levels(events) if nintervals is None else np.arange(1, nintervals + 2) / (nintervals + 1)
    return times[shares.searchsorted(levels - _TIE_MARGIN * (levels < 1))]


def cover_follow_up(points: np.ndarray, y: Surv) -> np.ndarray:
    """Sorted distinct `points`, which end at the last event, extended to the last time at which anyone was seen."""
    end = y.lower.max()
    last = points[-1]
    if end <= last:
        return points
    width = last - (points[-2] if len(points) > 1 else 0)
    # Stretching the last bin would move its events, which matters if they are tied or the stretch is long.
    own_bin = end - last > width or np.count_nonzero(y.upper == last) > 1
    return np.append(points if own_bin else points[:-1], end)


def choose_grid(sample: ModelFrame, rows: int, events: int, options: MTLROptions) -> tuple[np.ndarray, np.ndarray]:
    """The time points asked for, as they come, and the grid that they lead to.

    `rows` and `events` count the whole data, for which `sample` stands.
    """
    y = sample.y
    weights = sample.weights
    if options.time_points is not None:
        asked = options.time_points
        points = np.unique(asked)
    elif options.self_tuned:
        asked = event_points(y, weights, events, options.nintervals)
        points = with_first_entry(cover_follow_up(np.unique(asked), y), y)
    else:
        default = min(math.isqrt(rows - 1) + 1, MAX_TIME_POINTS - 1)
        nintervals = default if options.nintervals is None else options.nintervals
        asked = quantile_points(y, weights, nintervals, options.r_compatible)
        points = np.unique(asked)
        if not options.r_compatible:
            points = default_grid(points, y, weights, len(asked))
    if not points.any():
        raise InputError(f"nearly all of {y.time_name} is 0, so its quantiles make no grid: give time_points")
    return asked, points if options.r_compatible else complete_grid(points, y)
