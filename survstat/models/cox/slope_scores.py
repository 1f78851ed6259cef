"""Scores of coefficients that vary with time, for the sandwich of `cox_zph`: see docs/methods/cox.md."""

import copy

import numpy as np

from survstat.losses.cox import CoxLoss, Evaluation
from survstat.losses.cox_residuals import ScoreResiduals
from survstat.models.cox.problem import CoxProblem
from survstat.models.cox.sandwich import Scores


class SlopeResiduals(ScoreResiduals):
    """The score residuals of a column times `factor`, a function of time given by cell, whose coefficient is 0."""

    def __init__(self, loss: CoxLoss, at: Evaluation, factor: np.ndarray) -> None:
        super().__init__(loss, at)
        by_slot = factor[loss.slot_cell]
        # Scaling the hazard scales all of a residual but the row's own event, which is then put right.
        scaled = copy.copy(loss)
        scaled.slot_events = loss.slot_events * by_slot
        self._scaled = scaled.score_residuals(at._replace(expected=loss.exposure(at, by_slot)))
        self._excess = factor[self._event_cells] - 1

    def __call__(self, column: np.ndarray, centre: float) -> np.ndarray:
        residuals = self._scaled(column, centre)
        residuals[self._events] += self._excess * self.schoenfeld(column, centre)
        return residuals

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        loss = self._loss
        own = self._excess * values[self._events]
        by_cell = np.bincount(self._event_cells, own, len(loss.times)) / np.maximum(np.diff(loss.slot_starts), 1)
        result = self._scaled.adjoint(values) - loss.means_adjoint(self._layers, by_cell[loss.slot_cell])
        result[self._events] += own
        return result


def slope_scores(problem: CoxProblem, beta: np.ndarray, factor: np.ndarray, cluster: np.ndarray | None) -> Scores:
    """The map from a column to the clusters' scores of its slope in `factor`, which is given by cell."""
    loss = problem.loss
    return Scores(SlopeResiduals(loss, problem.at(beta), factor), loss.sandwich_weights(cluster is not None), cluster)
