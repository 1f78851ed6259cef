"""What the data say without a model."""

import numpy as np

from survstat.curves.step import StepCurves
from survstat.nonparametric.estimate import kaplan_meier
from survstat.nonparametric.turnbull import turnbull
from survstat.response import Surv


def observed_curves(y: Surv, weights: np.ndarray | None, group: np.ndarray | None) -> StepCurves:
    """Kaplan-Meier's or Turnbull's curve for each group. With weights, the variance does not depend on their scale."""
    counts = y.counts()
    estimator = turnbull if counts["left"] or counts["interval"] else kaplan_meier
    estimate = estimator(y, weights, group, robust=weights is not None)
    return estimate.curves(np.arange(estimate.table.n_groups))
