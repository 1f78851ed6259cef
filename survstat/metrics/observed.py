"""What the data say without a model."""

import numpy as np

from survstat.curves import SurvivalCurves
from survstat.curves.estimated import curves_of
from survstat.data.surv import Surv
from survstat.nonparametric.aalen_johansen import aalen_johansen
from survstat.nonparametric.estimate import kaplan_meier
from survstat.nonparametric.turnbull import turnbull


def observed_curves(
    y: Surv, weights: np.ndarray | None, group: np.ndarray | None, by_cause: bool = False
) -> SurvivalCurves:
    """Each group's Kaplan-Meier, Turnbull or Aalen-Johansen curves, with variances that ignore the weights' scale."""
    counts = y.counts()
    estimator = turnbull if counts["left"] or counts["interval"] else kaplan_meier
    estimate = (
        aalen_johansen(y, weights, group) if by_cause else estimator(y, weights, group, robust=weights is not None)
    )
    return curves_of(estimate, np.arange(estimate.table.n_groups))
