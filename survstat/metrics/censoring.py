"""Censoring weights: rows whose outcome is known stand in for those that were censored."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.errors import UnsuitedError, warn
from survstat._util.report import listing

if TYPE_CHECKING:
    from survstat.metrics.sample import Sample


class WeightedOutcomes(NamedTuple):
    """What is needed to tell, at some times, who has had the event and who has not, and how much each counts."""

    time: np.ndarray
    failed: np.ndarray  # each row's weight from its time on, if it had the event
    competing: np.ndarray  # and if it had a competing one
    followed: np.ndarray  # its weight before its time, but for `scales`

    def take(self, rows: slice) -> WeightedOutcomes:
        return WeightedOutcomes(*(part[rows] for part in self))


def outcome_weights(sample: Sample, times: np.ndarray, metric: str) -> tuple[WeightedOutcomes, np.ndarray]:
    """The outcomes, and their `scales` at each of `times`: 1 / G, or NaN if censoring had by then left nobody."""
    sample.require_right_censoring(metric)
    y = sample.y
    censoring = sample.censoring
    uncensored = censoring.at(times)
    time = y.lower
    events = y.event.nonzero()[0]
    # A study that ends for everyone on one day still knows who got through that day.
    closing = (uncensored == 0) & (times == censoring.end)
    if closing.any():
        uncensored = np.where(closing, censoring.before(times), uncensored)
        time = np.where(~y.event & (time == censoring.end), np.nextafter(time, np.inf), time)
    failed = np.zeros(len(y))
    before = censoring.before(time[events])
    failed[events] = sample.case_weights[events] / np.where(before > 0, before, np.inf)
    competing = np.zeros(len(y)) if sample.cause is None else failed * (y.cause != sample.cause)
    scales = 1 / np.where(uncensored > 0, uncensored, np.nan)
    return WeightedOutcomes(time, failed - competing, competing, sample.case_weights), scales


def by_time_series(name: str, times: np.ndarray, values: np.ndarray, need: str) -> pd.Series:
    """`values` by time. NaN at some times gets a warning, and at all of them an error, that says what was lacking."""
    lacking = np.isnan(values)
    if lacking.any():
        where = listing([f"{time:g}" for time in times[lacking]])
        message = f"{name} cannot be computed at time {where}: it needs {need} (in train too, if that is given)"
        if lacking.all():
            raise UnsuitedError(message)
        warn(message)
    return pd.Series(values, pd.Index(times, name="time"), name=name)
