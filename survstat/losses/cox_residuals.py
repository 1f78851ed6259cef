"""Score and Schoenfeld residuals, one column at a time: see "Residuals and the sandwich" in docs/methods/cox.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from survstat.losses.cox import CoxLoss, Evaluation

_BLOCK_ROWS = 12_500  # taken at a time, so that each thread holds one vector of all the rows rather than three


class ScoreResiduals:
    """The linear map from a column to each row's share of its score, before the row's weight. Threads may share it."""

    def __init__(self, loss: CoxLoss, at: Evaluation) -> None:
        self._loss = loss
        self._at = at
        self._layers = loss.weighted(at)
        self._events = loss.events
        self._event_cells = loss.cell[loss.events].astype(np.intp)
        self._one_slot_a_cell = loss.sums.n_slots == np.count_nonzero(loss.deaths)

    def __call__(self, column: np.ndarray, centre: float) -> np.ndarray:
        """The residuals of a column, which do not depend on its `centre` but for rounding."""
        return self._from_means(column, centre, self._means(column, centre))

    def plus_martingale(self, column: np.ndarray, by_slot: np.ndarray) -> np.ndarray:
        """The residuals of a centred column, plus the integral of `by_slot` against each row's martingale."""
        return self._from_means(column, 0.0, self._means(column, 0.0) - by_slot)

    def _means(self, column: np.ndarray, centre: float) -> np.ndarray:
        means = np.empty(self._loss.sums.n_slots)
        self._loss.means(self._layers, column, centre, means)
        return means

    def _from_means(self, column: np.ndarray, centre: float, means: np.ndarray) -> np.ndarray:
        residuals = self._loss.exposure(self._at, means)
        np.subtract.at(residuals, self._events, self._event_means(means))
        for first in range(0, len(residuals), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            residuals[rows] += (column[rows] - centre) * (self._loss.event[rows] - self._at.expected[rows])
        return residuals

    def _event_means(self, means: np.ndarray) -> np.ndarray:
        """For each event, the average of the risk-set `means` over the slots of its time."""
        loss = self._loss
        cells = self._event_cells
        if self._one_slot_a_cell:
            return means[loss.slot_starts[cells]]
        return np.bincount(loss.slot_cell, means)[cells] / loss.deaths[cells]

    def schoenfeld(self, column: np.ndarray, centre: float) -> np.ndarray:
        """Each event's value less the mean of those at risk, in the order of the rows."""
        return column[self._events] - centre - self._event_means(self._means(column, centre))

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        """The transposed map: u such that u @ column is `values` @ the column's residuals, for any column."""
        loss = self._loss
        by_cell = np.bincount(self._event_cells, values[self._events], len(loss.times))
        by_slot = loss.exposure_adjoint(self._at, values)
        by_slot -= (by_cell / np.maximum(np.diff(loss.slot_starts), 1))[loss.slot_cell]
        return values * (loss.event - self._at.expected) + loss.means_adjoint(self._layers, by_slot)
