"""Buckley and James's imputation of censored log times, as a function of raw scores."""

from functools import cached_property

import numpy as np

from survstat._util.ordering import order_of
from survstat.losses.residual_life import remaining
from survstat.nonparametric.estimate import Influence, from_table, influence
from survstat.nonparametric.risk import risk_table

_TIED = 1e-8  # residuals this close are equal but for rounding: they are logarithms, so they have no unit


class Imputation:
    """Residuals, with each censored one replaced by the mean beyond it under their Kaplan-Meier curve.

    What the curve has left at the largest residual is put there, as if that were an event.

    Attributes
    ----------
    residuals : ndarray
        The completed residuals. They are minus the gradient, by score, of the squared error.
    """

    def __init__(self, residuals: np.ndarray, event: np.ndarray, weights: np.ndarray | None = None) -> None:
        order, ordered = order_of(residuals)
        new = np.diff(ordered, prepend=-np.inf) > _TIED
        self._sorted = order, ordered, new
        self._event = event
        self._weights = weights
        self._added = remaining(order, ordered, new, event, weights)
        self.residuals = residuals + self._added

    @cached_property
    def _curve(self) -> tuple[Influence, np.ndarray, np.ndarray]:
        """The rows' influence on the curve, the area under each of its steps, and each row's weight over its height."""
        order, ordered, new = self._sorted
        tied = np.empty(len(order))
        tied[order] = ordered[new][new.cumsum() - 1]
        table, places = risk_table(tied, self._event, self._weights, rounded=False)
        on_curve = influence(table, places, self._weights, 1, 1)
        survival = from_table(table).survival
        inverse = 1 / np.where(survival > 0, survival, np.inf)
        pieces = survival * np.diff(table.times, append=table.times[-1])
        return on_curve, pieces, on_curve.weights * ~places.event * inverse[places.last]

    def through_curve(self, v: np.ndarray) -> np.ndarray:
        """Each row's influence, by way of the curve alone, on the weighted sum of `v` x the completed residuals."""
        on_curve, pieces, raised = self._curve
        last = on_curve.places.last
        size = len(pieces)
        own = np.bincount(last, on_curve.weights * self._added * v, size)
        return on_curve.of_rows(own - pieces * np.bincount(last, raised * v, size).cumsum())
