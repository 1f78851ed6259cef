"""Cox's partial likelihood, as coordinate descent and cross-validation need it."""

import numpy as np

from survstat.data.rows import Rows
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.optimize.coordinate import ScoreLoss


def strata_in(rows: Rows, positions: np.ndarray) -> np.ndarray | None:
    """The strata of the rows at these positions, as codes from 0 with none unused."""
    if rows.strata is None:
        return None
    codes = rows.strata.codes[positions]
    return ((np.bincount(codes) > 0).cumsum() - 1)[codes]


def weights_in(rows: Rows, positions: np.ndarray) -> np.ndarray | None:
    """The weights of the rows at these positions."""
    return None if rows.weights is None else rows.weights[positions]


class PartialLikelihood(ScoreLoss):
    """Minus the log partial likelihood of the rows at some positions, in that order.

    Attributes
    ----------
    saturated : float
        The lowest that the loss can go: that of a model which predicts the order of events without fail.
    """

    def __init__(self, rows: Rows, positions: np.ndarray, ties: str) -> None:
        cox = CoxLoss(rows.y[positions], strata_in(rows, positions), weights_in(rows, positions), ties)
        self.cox = cox
        self.total = float(cox.weights.sum())
        self.kernel = cox.kernel
        # In that model only the events of its own time are at risk in a slot, and under Efron's rule those still left.
        slots_left = cox.slot_starts[1:][cox.slot_cell] - np.arange(len(cox.slot_events))
        self.saturated = float(cox.slot_events @ np.log(cox.slot_events * slots_left))

    def evaluate(self, scores: np.ndarray) -> Evaluation:
        return self.cox.evaluate(scores)

    def deviance(self, value: float) -> float:
        """That of a model whose loss is `value`."""
        return 2 * (value - self.saturated)

    def curvature(self, at: Evaluation) -> np.ndarray:
        return self.cox.curvature(at)

    def hessian_times(self, at: Evaluation, columns: np.ndarray) -> np.ndarray:
        cox = self.cox
        result = columns * at.expected
        for layer, weighted in zip(at.layers, cox.weighted(at), strict=True):
            per_slot = cox.slot_events * layer.inverse * layer.inverse
            cox.sums.subtract_means(columns, weighted.risk, per_slot, layer.risk, result)
        result *= cox.weights
        return result
