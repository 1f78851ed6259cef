"""The time bins that boosting uses by default."""

import math
from itertools import pairwise

import numpy as np

from survstat._util.errors import InputError
from survstat.data.surv import Surv
from survstat.learners.heads.periods import Periods
from survstat.models.survreg.settings import MOST_BREAKS, default_breaks

_MOST_PIECES = 16  # at quantiles. The work grows with them, and effects are smooth in time anyway
_MOST_ADDED = 128  # bins that narrowing adds
_BIN_HAZARD = 0.5  # the cumulative hazard of a narrowed bin, over which an even density is within 3% of an exponential
_BIN_EVENTS = 5  # the fewest events in such a bin
_NUDGE = 1e-9  # so that rounding does not decide on which side of an event a cut falls


def piecewise_breaks(y: Surv, weights: np.ndarray | None) -> np.ndarray:
    """The times between the pieces of a piecewise constant hazard."""
    return _with_first_entry(_coarse_breaks(y, Periods(y, weights)), y)


def mtlr_breaks(y: Surv, weights: np.ndarray | None, last_time: float) -> np.ndarray:
    """The ends of MTLR's closed bins. The last is the last event, or `last_time` if that is at 0."""
    periods = Periods(y, weights)
    breaks = np.union1d(_coarse_breaks(y, periods), y.upper[y.event].max() or last_time)
    return _with_first_entry(_narrowed(breaks, y), y)


def _with_first_entry(breaks: np.ndarray, y: Surv) -> np.ndarray:
    """Nothing is known of the time before the first entry, so it is a bin of its own."""
    return np.union1d(breaks, y.entry.min()) if y.entry is not None and y.entry.min() > 0 else breaks


def _coarse_breaks(y: Surv, periods: Periods) -> np.ndarray:
    """Quantiles of the events, and the bounds of any periods that need bins of their own."""
    pieces = int(np.clip(math.isqrt(np.count_nonzero(y.event)) // 2, 2, _MOST_PIECES))
    breaks = periods.added_to(default_breaks(y, pieces), MOST_BREAKS - 1)  # the first entry may add one
    return breaks[breaks < y.lower.max()]


def _narrowed(breaks: np.ndarray, y: Surv) -> np.ndarray:
    """More breaks, where a bin has a Nelson-Aalen cumulative hazard that its even density could not follow."""
    times = np.sort(y.upper[y.event])
    exits = np.sort(np.where(y.event, y.upper, y.lower))
    entered = len(y) if y.entry is None else np.sort(y.entry).searchsorted(times)
    jumps = 1 / np.maximum(entered - exits.searchsorted(times), 1)
    total = jumps.sum()
    if total > 2 * _MOST_ADDED:
        raise InputError(
            f"the cumulative hazard reaches {total:,.0f}, too far for the default bins of loss='mtlr': "
            "give breaks, measure time from each row's entry, or with one cause use loss='piecewise'"
        )
    # The number of narrow bins that would have passed by each event, and by each of `breaks`
    by_event = np.minimum(jumps / max(_BIN_HAZARD, total / _MOST_ADDED), 1 / _BIN_EVENTS).cumsum()
    by_break = np.r_[0, by_event][times.searchsorted(np.r_[0, breaks], "right")]
    cuts = [np.linspace(low, high, round(high - low) + 1)[1:-1] for low, high in pairwise(by_break)]
    return np.union1d(breaks, times[by_event.searchsorted(np.concatenate(cuts) - _NUDGE)])
