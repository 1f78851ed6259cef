"""Buckley and James's imputation of censored log times, as a function of raw scores."""

import numpy as np

from survstat.nonparametric.estimate import from_table, influence
from survstat.nonparametric.risk import risk_table


class Imputation:
    """Residuals, with each censored one replaced by the mean beyond it under their Kaplan-Meier curve.

    What the curve has left at the largest residual is put there, as if that were an event.

    Attributes:
        residuals: The completed residuals. They are minus the gradient, by score, of the squared error.
    """

    def __init__(self, residuals: np.ndarray, event: np.ndarray, weights: np.ndarray | None = None) -> None:
        self._table, self._places = risk_table(residuals, event, weights)
        self._weights, survival = weights, from_table(self._table).survival
        self._pieces = survival * np.diff(self._table.times, append=self._table.times[-1])
        self._inverse = 1 / np.where(survival > 0, survival, np.inf)
        self._remaining = self._pieces[::-1].cumsum()[::-1] * self._inverse
        self.residuals = residuals + self._remaining.take(self._places.last) * ~event

    def through_curve(self, v: np.ndarray) -> np.ndarray:
        """Each row's influence, by way of the curve alone, on the weighted sum of `v` x the completed residuals."""
        table, places = self._table, self._places
        on_curve = influence(table, places, self._weights, None, 1, 1)
        censored = np.bincount(places.last, on_curve.weights * ~places.event * v, len(table.times))
        return on_curve.of_rows(censored * self._remaining - self._pieces * (censored * self._inverse).cumsum())


def impute(
    log_time: np.ndarray, event: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The log times, each censored one replaced by its expectation given `scores`. `event` is boolean."""
    return np.where(event, log_time, scores + Imputation(log_time - scores, event, weights).residuals)
