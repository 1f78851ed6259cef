"""What the data say without a model."""

import numpy as np

from survstat.curves import SurvivalCurves
from survstat.curves.estimated import curves_of
from survstat.data.surv import Surv
from survstat.metrics.sample import Sample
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


def is_followed(curves: SurvivalCurves, at: np.ndarray) -> np.ndarray:
    """Whether each of some `observed_curves` is known at the one time in `at`."""
    return (curves._end()[0] >= at[0]) | (curves.survival(at)[:, 0] == 0)


def observed_risk(sample: Sample, at: np.ndarray) -> float:
    """The chance of the event that is scored by the one time in `at`, or NaN if follow-up ends sooner."""
    curves = observed_curves(sample.y, sample.weights, None, sample.cause is not None)
    cause = None if sample.cause is None else sample.y.causes[sample.cause - 1]
    return float(curves.incidence(at, cause).item()) if is_followed(curves, at).item() else np.nan
