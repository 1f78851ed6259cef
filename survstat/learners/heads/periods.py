"""Events that are recorded by period, such as whole months, and the time bins that they need."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from survstat.data.surv import Surv
from survstat.nonparametric.risk import rank_times

_MOST_PERIODS = 64  # with bins of their own, since the work grows with the bins. Five years of months fit
_LEAST_TIED = 5  # rows at one time, for it to be a period and no coincidence
_LEAST_TIED_WEIGHTED = 2  # the same, on average, if the weights differ: a row may then stand for many
_HEAVY_HAZARD = 0.1  # a discrete hazard that a continuous one would understate by 5% of itself
_HEAVY_SHARE = 0.05  # of all events, for one time with such a hazard to matter
_STEADY_HAZARD = 0.05  # a lower one matters too if most events have it, since its error adds up over the periods
_NEIGHBOURS = 7  # times whose median hazard is the usual one at the middle of them
_SPIKE_RATIO = 1.5  # of a spike's hazard to the usual one
_SPIKE_Z = 4.0  # and the excess of its events in standard deviations, which chance gives once in 30,000 times
_LULL = 1.5  # periods since the last event, beyond which one has passed without any


class Periods:
    """The distinct times of events, and how the events are heaped on them.

    Events in intervals that do not overlap count at their upper bounds. Other censored events are left out.

    Attributes
    ----------
    discrete : bool
        Whether exact events come in lumps, which a hazard that is spread over time would understate.
    """

    def __init__(self, y: Surv, weights: np.ndarray | None = None) -> None:
        self._y = y
        self._times = np.zeros(0)
        self._chosen = np.zeros(0, dtype=np.intp)  # the times that need a bin, from that with the most events
        self.discrete = False
        grouped = _is_grouped(y)
        timed = y.event if grouped else y.lower == y.upper
        if not timed.any():
            return
        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        earliest, ranks = rank_times(y.upper[timed])
        n_tied = np.bincount(ranks)
        events = np.bincount(ranks, weights[timed])
        exits = np.where(timed, y.upper, y.lower) if grouped else y.time
        at_risk = _weight_from(exits, weights, earliest)
        if y.entry is not None:
            at_risk -= _weight_from(y.entry, weights, earliest)
        hazards = events / np.maximum(at_risk, np.maximum(events, np.finfo(float).tiny))

        tied = n_tied >= _LEAST_TIED
        spikes = _spikes(hazards, events, np.bincount(ranks, weights[timed] ** 2))
        heavy = (hazards > _HEAVY_HAZARD) & (spikes | (tied & (events >= _HEAVY_SHARE * events.sum())))
        steady = events[tied & (hazards > _STEADY_HAZARD)].sum() > events.sum() / 2
        least_mean = _LEAST_TIED if weights.min() == 1 else _LEAST_TIED_WEIGHTED
        few = len(events) <= _MOST_PERIODS and n_tied.mean() >= least_mean and (timed == y.event).all()

        self._times = earliest.copy()
        np.maximum.at(self._times, ranks, y.upper[timed])  # a bin must hold all the times that rounding has parted
        chosen = np.flatnonzero(few | spikes | heavy | (steady & tied))
        self._chosen = chosen[np.argsort(-events[chosen], kind="stable")][:_MOST_PERIODS]
        self.discrete = bool(few or steady or heavy.any()) and not grouped

    def added_to(self, breaks: np.ndarray, most: int) -> np.ndarray:
        """`breaks`, with a bin for each period if they are few, and else for those that stand out, as a renewal does.

        The periods with the fewest events go without, if there would be more than `most` breaks.
        """
        if not len(self._chosen):
            return breaks
        ends = self._times
        length = self._length()
        previous = np.append(0, ends[:-1])
        starts = np.where(ends - previous > _LULL * length, ends - length, previous)
        for k in self._chosen:
            more = np.union1d(breaks, [time for time in (starts[k], ends[k]) if time > 0])
            if len(more) <= most:
                breaks = more
        return breaks

    def _length(self) -> float:
        """The usual length of a period. Heaps of entries and censorings show it where events are only at renewals."""
        y = self._y
        bounds = y.lower if y.entry is None else np.append(y.lower, y.entry)
        times = np.append(self._times, bounds[np.isfinite(bounds)])
        distinct, ranks = rank_times(times)
        is_mark = np.bincount(ranks) >= _LEAST_TIED
        is_mark[ranks[: len(self._times)]] = True
        marks = distinct[is_mark]
        return float(np.median(np.diff(marks)) if len(marks) > 1 else marks[0])


def _is_grouped(y: Surv) -> bool:
    """Whether every event is in an interval, and any two of those are the same or do not overlap."""
    lower = np.maximum(y.lower[y.event], 0)
    upper = y.upper[y.event]
    if not len(lower) or (lower >= upper).any():
        return False
    ranks = rank_times(np.append(lower, upper))[1]
    return bool((ranks[len(lower) :] - ranks[: len(lower)] == 1).all())


def _weight_from(times: np.ndarray, weights: np.ndarray, at: np.ndarray) -> np.ndarray:
    """For each of the rising times `at`, the weight of the rows whose `times` are not before it."""
    reached = np.bincount(at.searchsorted(times, "right"), weights, len(at) + 1)
    return reached[:0:-1].cumsum()[::-1]


def _running_median(values: np.ndarray) -> np.ndarray:
    """Over `_NEIGHBOURS`, mirrored at the ends. SciPy 1.15's `median_filter` can corrupt memory in one dimension."""
    return np.median(sliding_window_view(np.pad(values, _NEIGHBOURS // 2, "reflect"), _NEIGHBOURS), axis=1)


def _spikes(hazards: np.ndarray, events: np.ndarray, squared_weights: np.ndarray) -> np.ndarray:
    """Whether each hazard is clearly above its neighbours'. The root of a Poisson count has a deviation of 1/2."""
    tiny = np.finfo(float).tiny
    usual_share = _running_median(hazards) / np.maximum(hazards, tiny)
    effective_events = events**2 / np.maximum(squared_weights, tiny)  # Kish's
    z = 2 * np.sqrt(effective_events) * (1 - np.sqrt(usual_share))
    return (usual_share < 1 / _SPIKE_RATIO) & (z > _SPIKE_Z)
