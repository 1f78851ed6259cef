"""Buckley and James's imputation of censored log times, as a function of raw scores."""

from functools import cached_property

import numpy as np

from survstat.losses.buckley_james_sums import remaining
from survstat.nonparametric.estimate import Influence, from_table, influence
from survstat.nonparametric.risk import risk_table
from survstat.ordering import new_times, order_of


class Imputation:
    """Residuals, with each censored one replaced by the mean beyond it under their Kaplan-Meier curve.

    What the curve has left at the largest residual is put there, as if that were an event.

    Attributes:
        residuals: The completed residuals. They are minus the gradient, by score, of the squared error.
    """

    def __init__(self, residuals: np.ndarray, event: np.ndarray, weights: np.ndarray | None = None) -> None:
        order, ordered = order_of(residuals)
        self._rows = residuals, event, weights
        self._added = remaining(order, np.asarray(ordered, dtype=float), new_times(ordered), event, weights)
        self.residuals = residuals + self._added

    @cached_property
    def _curve(self) -> tuple[Influence, np.ndarray, np.ndarray]:
        """The rows' influence on the curve, the area under each of its steps, and each row's weight over its height."""
        table, places = risk_table(*self._rows)
        on_curve, survival = influence(table, places, self._rows[2], 1, 1), from_table(table).survival
        inverse = 1 / np.where(survival > 0, survival, np.inf)
        pieces = survival * np.diff(table.times, append=table.times[-1])
        return on_curve, pieces, on_curve.weights * ~places.event * inverse[places.last]

    def through_curve(self, v: np.ndarray) -> np.ndarray:
        """Each row's influence, by way of the curve alone, on the weighted sum of `v` x the completed residuals."""
        on_curve, pieces, raised = self._curve
        last, size = on_curve.places.last, len(pieces)
        own = np.bincount(last, on_curve.weights * self._added * v, size)
        return on_curve.of_rows(own - pieces * np.bincount(last, raised * v, size).cumsum())


def impute(
    log_time: np.ndarray, event: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The log times, each censored one replaced by its expectation given `scores`. `event` is boolean."""
    return np.where(event, log_time, scores + Imputation(log_time - scores, event, weights).residuals)
