"""Events that are recorded by period, such as whole months, and the time bins that they need."""

import numpy as np
from scipy.ndimage import median_filter

from survstat.data.surv import Surv
from survstat.nonparametric.risk import rank_times

_MOST_PERIODS = 64  # with bins of their own, since the work grows with the bins. Five years of months fit
_LEAST_TIED = 5  # events at one time, for it to be a period and no coincidence
_HEAVY = 0.1  # a discrete hazard that a continuous one would understate by 5% of itself
_HEAVY_SHARE = 0.05  # of all events, for such a time to matter
_NEIGHBOURS = 7  # times whose median hazard is the usual one at the middle of them
_SPIKE_RATIO = 1.5  # of a spike's events to the usual number
_SPIKE_Z = 4.0  # and their excess in standard deviations, which chance gives once in 30,000 times


class Periods:
    """The distinct times of exact events, and how the events are heaped on them.

    Attributes:
        discrete: Whether events come in lumps, which a hazard that is spread over time would understate.
    """

    def __init__(self, y: Surv) -> None:
        exact = y.lower == y.upper
        if not exact.any():
            self._times = np.zeros(0)
            self._counts: np.ndarray = np.zeros(0)
            self._own_bin = np.zeros(0, dtype=bool)
            self.discrete = False
            return
        firsts, ranks = rank_times(y.lower[exact])
        counts = np.bincount(ranks)
        entered = np.sort(np.full(len(y), -np.inf) if y.entry is None else y.entry).searchsorted(firsts)
        at_risk = np.maximum(entered - np.sort(y.time).searchsorted(firsts), counts)
        hazards = counts / at_risk
        usual = at_risk * median_filter(hazards, _NEIGHBOURS, mode="mirror")
        spikes = (counts > _SPIKE_RATIO * usual) & (2 * (np.sqrt(counts) - np.sqrt(usual)) > _SPIKE_Z)
        heavy = (hazards > _HEAVY) & (counts >= max(_HEAVY_SHARE * counts.sum(), _LEAST_TIED))
        few = len(counts) <= _MOST_PERIODS and counts.mean() >= _LEAST_TIED and (exact == y.event).all()
        self._times = firsts.copy()
        np.maximum.at(self._times, ranks, y.lower[exact])  # a bin must hold all the times that rounding has parted
        self._counts = counts
        self._own_bin = few | spikes | heavy
        self.discrete = bool(few or heavy.any())

    def added_to(self, breaks: np.ndarray, most: int) -> np.ndarray:
        """`breaks`, with a bin for each period if they are few, and else for those that stand out, as a renewal does.

        The periods with the fewest events go without, if there would be more than `most` breaks.
        """
        chosen = np.flatnonzero(self._own_bin)
        chosen = chosen[np.argsort(-self._counts[chosen], kind="stable")][:_MOST_PERIODS]
        if not len(chosen):
            return breaks
        times = self._times
        gaps = np.diff(times)
        length = np.median(gaps) if len(gaps) else times[0]
        before = np.append(0, times[:-1])
        starts = np.where(times - before > 1.5 * length, times - length, before)  # after a period without events
        for k in chosen:
            more = np.union1d(breaks, [time for time in (starts[k], times[k]) if time > 0])
            if len(more) <= most:
                breaks = more
        return breaks
