"""The Brier score of held-out training rows, by which a forest is judged."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from survstat.learners.trees.sample import TINY, BinnedSample, at_risk

_TIMES = 20  # at which rows are scored
_NUDGE = 1e-9  # so that rounding does not decide on which side of an event such a time falls
_END_QUANTILE = 0.9  # of follow-up. Later times have too few rows to judge by
_LEAST_STAYING = 0.1  # of those at risk in a slot who are not censored there, so that one slot cannot swamp the weights
_MOST_LOG_WEIGHT = 4  # of an inverse probability of censoring weight: about 55
_LEAST_SURVIVAL = 1e-12  # to a row's entry, on which its prediction is conditioned


class HeldOutBrier:
    """The mean squared error of survival, or the sum of those of the incidences, at evenly spaced times.

    They run to the 90th percentile of follow-up. Rows are weighted by the inverse chance of still being followed. A
    row that enters late is scored from then on, given survival to its entry.

    Attributes
    ----------
    rows : ndarray
        The rows scored: all that are `usable`, or `most` of them at even steps.
    """

    def __init__(self, sample: BinnedSample, most: int, usable: np.ndarray | None = None) -> None:
        n = len(sample)
        rows = np.arange(n) if usable is None else np.flatnonzero(usable)
        self.rows = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(np.intp)]
        first_event = sample.time[np.argmax(sample.cause > 0)]
        end = max(sample.time[int(_END_QUANTILE * (n - 1))], first_event)
        grid = first_event + (end - first_event) * ((np.arange(_TIMES) + 0.5 + _NUDGE) / _TIMES)
        self._columns = sample.times.searchsorted(grid, "right")
        self._causes = [0] if sample.n_causes == 1 else list(range(1, sample.n_causes + 1))

        # The Kaplan-Meier curve of censoring, in which events come first at a tie
        tally = sample.tally()
        leaving = np.bincount(sample.last + 1, sample.weight * (sample.cause == 0), len(tally) + 1)[1:]
        staying = 1 - leaving / np.maximum(at_risk(tally) - tally[:, 1:].sum(axis=1), np.maximum(leaving, TINY))
        log_followed = np.append(0, np.log(np.maximum(staying, _LEAST_STAYING)).cumsum())  # up to each slot

        self._first = sample.first[self.rows]
        self._cause = sample.cause[self.rows]
        last = sample.last[self.rows]
        slots = self._columns - 1
        self._failed = (self._cause > 0)[:, None] & (last[:, None] <= slots)
        known = (self._failed | (last[:, None] >= slots)) & (self._first[:, None] <= slots)
        log_weights = log_followed[self._first, None] - log_followed[np.maximum(np.minimum(last[:, None], slots), 0)]
        self._weights = known * np.exp(np.minimum(log_weights, _MOST_LOG_WEIGHT)) * sample.weight[self.rows, None]
        self._weights /= max(self._weights.sum(), TINY)

    def errors(self, part: slice, curves: Callable[[int], np.ndarray]) -> np.ndarray:
        """Causes x rows x times for `rows[part]`, weighted so that their squares add up to the score.

        `curves(cause)` is as `Ensemble.pool`.
        """
        failed = self._failed[part]
        survival = curves(0)
        entry = np.arange(len(survival))[:, None], self._first[part, None]
        errors = []
        for cause in self._causes:
            values = curves(cause) if cause else survival
            predicted = np.abs(values[:, self._columns] - values[entry]) / np.maximum(survival[entry], _LEAST_SURVIVAL)
            errors.append(predicted - (failed & (self._cause[part] == max(cause, 1))[:, None]))
        return np.array(errors) * np.sqrt(self._weights[part])
