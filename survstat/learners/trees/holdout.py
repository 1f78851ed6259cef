"""The Brier score of held-out training rows, by which a forest is judged."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from survstat.learners.trees.sample import Sample, at_risk

_TIMES = 20


class Brier:
    """The mean squared error of survival, or the sum of those of the incidences, at evenly spaced times.

    They run to the 90th percentile of follow-up. Rows are weighted by the inverse chance of still being followed. A
    row that enters late is scored from then on, given survival to its entry.

    Attributes:
        rows: The rows scored: all that are `usable`, or `most` of them spread evenly.
    """

    def __init__(self, sample: Sample, most: int, usable: np.ndarray | None = None) -> None:
        n = len(sample)
        rows = np.arange(n) if usable is None else np.flatnonzero(usable)
        self.rows = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(np.intp)]
        first_event = sample.time[np.argmax(sample.cause > 0)]
        end = max(sample.time[int(0.9 * (n - 1))], first_event)
        grid = first_event + (end - first_event) * ((np.arange(_TIMES) + 0.5 + 1e-9) / _TIMES)
        self._columns = sample.times.searchsorted(grid, "right")
        self._causes = [0] if sample.n_causes == 1 else list(range(1, sample.n_causes + 1))
        tally = sample.tally()
        leaving = np.bincount(sample.last + 1, sample.weight * (sample.cause == 0), len(tally) + 1)[1:]
        staying = 1 - leaving / np.maximum(at_risk(tally) - tally[:, 1:].sum(axis=1), np.maximum(leaving, 1e-300))
        log_followed = np.append(0, np.log(np.maximum(staying, 0.1)).cumsum())  # up to each slot
        self._first = sample.first[self.rows]
        self._cause = sample.cause[self.rows]
        last = sample.last[self.rows]
        slots = self._columns - 1
        self._over = (self._cause > 0)[:, None] & (last[:, None] <= slots)
        known = (self._over | (last[:, None] >= slots)) & (self._first[:, None] <= slots)
        surprise = log_followed[self._first, None] - log_followed[np.maximum(np.minimum(last[:, None], slots), 0)]
        self._weights = known * np.exp(np.minimum(surprise, 4)) * sample.weight[self.rows, None]
        self._weights /= max(self._weights.sum(), 1e-300)

    def errors(self, part: slice, curves: Callable[[int], np.ndarray]) -> np.ndarray:
        """Causes x rows x times for `rows[part]`, weighted so that their squares add up to the score.

        `curves(cause)` is as `Ensemble.pool`.
        """
        over = self._over[part]
        survival = curves(0)
        entry = np.arange(len(survival))[:, None], self._first[part, None]
        errors = []
        for cause in self._causes:
            values = curves(cause) if cause else survival
            predicted = np.abs(values[:, self._columns] - values[entry]) / np.maximum(survival[entry], 1e-12)
            errors.append(predicted - (over & (self._cause[part] == max(cause, 1))[:, None]))
        return np.array(errors) * np.sqrt(self._weights[part])
