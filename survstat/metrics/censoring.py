"""Censoring weights: rows whose outcome is known stand in for those that were censored.

A metric sees the outcomes only as the weights of cases and controls: `outcome_weights` has them at many times, for the
compiled sums, and `Status` at one, with what a standard error needs.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survstat.metrics.sample import Sample


class WeightedOutcomes(NamedTuple):
    """What is needed to tell, at some times, who has had the event and who has not, and how much each counts."""

    time: np.ndarray
    failed: np.ndarray  # each row's weight from its time on, if it had the event
    competing: np.ndarray  # and if it had a competing one
    followed: np.ndarray  # its weight before its time, but for `scales`

    def take(self, rows: slice) -> WeightedOutcomes:
        return WeightedOutcomes(*(part[rows] for part in self))


class Batch(NamedTuple):
    """Some times at which the rows' weights differ only by `scales`, which is NaN if censoring had left nobody."""

    times: np.ndarray
    scales: np.ndarray
    outcomes: WeightedOutcomes


def weighted_outcomes(sample: Sample, metric: str) -> WeightedOutcomes:
    """The outcomes, with the censoring weights of the events."""
    sample.require_right_censoring(metric)
    y = sample.y
    before = sample.censoring.before(y.lower)
    failed = sample.case_weights * y.event / np.where(before > 0, before, np.inf)
    competing = np.zeros(len(y)) if sample.cause is None else failed * (y.cause != sample.cause)
    time = y.lower.copy()
    got_through = ~y.event & (time == sample.censoring.closing_times())
    time[got_through] = np.nextafter(time[got_through], np.inf)
    return WeightedOutcomes(time, failed - competing, competing, sample.case_weights)


def outcome_weights(sample: Sample, times: np.ndarray, metric: str) -> Iterator[Batch]:
    """`times` in order, as one batch if the rows start together and share a curve of censoring, or else one each."""
    outcomes = weighted_outcomes(sample, metric)
    censoring = sample.censoring
    if censoring.shared:
        uncensored = censoring.through(times)
        scales = 1 / np.where(uncensored > 0, uncensored, np.nan)
        if not censoring.late.any():
            yield Batch(times, scales, outcomes)
            return
        assert sample.y.entry is not None
        entry = np.where(censoring.late, sample.y.entry, -np.inf)
        for at, scale in zip(times[:, None], scales[:, None], strict=True):
            yield Batch(at, scale, outcomes._replace(followed=outcomes.followed * (entry <= at)))
        return
    for at in times[:, None]:
        uncensored = censoring.through(at)
        followed = outcomes.followed / np.where((outcomes.time > at) & (uncensored > 0), uncensored, np.inf)
        scale = np.where(at <= censoring.closing_times().min(), 1.0, np.nan)
        yield Batch(at, scale, outcomes._replace(followed=followed))


class Status(NamedTuple):
    """Who has had the event by one time. A row whose status is unknown has no weight as either."""

    sample: Sample
    time: float
    cases: np.ndarray  # the weights of those who have
    controls: np.ndarray  # and of those who have not. All are NaN if censoring had left nobody

    def influence(self, by_log_weight: np.ndarray) -> np.ndarray:
        """The rows' influences on a statistic, from its derivatives in the logs of their weights here.

        An influence is the derivative in the log of a case weight, which also moves the others' censoring weights.
        """
        return by_log_weight + self.sample.case_weights * self.sample.censoring.influence(by_log_weight, self.time)


def statuses(sample: Sample, times: np.ndarray, metric: str) -> Iterator[Status]:
    """The status at each of `times` in turn."""
    for some, scales, outcomes in outcome_weights(sample, times, metric):
        for time, scale in zip(some, scales, strict=True):
            ended = outcomes.time <= time
            controls = outcomes.competing * ended + outcomes.followed * scale * ~ended
            yield Status(sample, float(time), outcomes.failed * ended, controls)
