"""What the regression losses aim at: bounds on log time, and the cost of missing each."""

import numpy as np

from survstat._util.errors import warn
from survstat.data.surv import Surv
from survstat.learners.svm.options import LEAST_TAU, SVMOptions
from survstat.losses.hinge import BoundHinge
from survstat.nonparametric.estimate import from_table
from survstat.nonparametric.risk import risk_table

_ROUNDING = 1e-9  # shares, or log times, that are closer than this are equal


def log_bounds(y: Surv, weights: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The lower and upper bounds on log time less their centre; that centre; and their standard deviation."""
    with np.errstate(divide="ignore"):
        bounds = np.log(np.maximum([y.lower, y.upper], 0))
    known = np.isfinite(bounds)
    shares = (weights * known / np.maximum(known.sum(axis=0), 1))[known]
    centre = float(np.average(bounds[known], weights=shares))
    bounds -= centre
    sd = float(np.sqrt(np.average(bounds[known] ** 2, weights=shares)))
    return bounds, centre, sd if sd > _ROUNDING else 1.0


def kaplan_meier_weights(y: Surv, weights: np.ndarray) -> np.ndarray:
    """Each row's part in the Kaplan-Meier distribution. For an event it is its weight over G, the censoring curve.

    What is left after the last event goes to the rows that outlast it. Without that, every quantile would be one of
    those who fail during follow-up, which is too early.
    """
    table = risk_table(y.lower, y.event, weights, entry=y.entry, rounded=False)[0]
    survival = from_table(table).survival
    step = table.times.searchsorted(y.lower[y.event])
    shares = np.zeros(len(y))
    shares[y.event] = -np.diff(survival, prepend=1)[step] * weights[y.event] / table.n_event[step]
    beyond = ~y.event & (y.lower >= y.lower[y.event].max())
    if beyond.any():
        shares[beyond] = survival[-1] * weights[beyond] / weights[beyond].sum()
    return shares * weights.sum()


def _half_of(share: float) -> float:
    """As a `tau`, with two digits."""
    return max(float(f"{share / 2:.2g}"), LEAST_TAU)


def reachable_tau(tau: float | None, y: Surv, weights: np.ndarray) -> float:
    """`tau`, or its default. A quantile that lies past the end of follow-up is not identified."""
    reached = float(kaplan_meier_weights(y, weights)[y.event].sum() / weights.sum())
    if tau is None:
        return 0.5 if reached > 0.5 + _ROUNDING else _half_of(reached)
    if tau > reached:
        warn(
            f"tau is {tau:g}, but only {reached:.1%} fail during follow-up, so most predictions mean nothing: lower it"
        )
    return tau


def informative_tau(options: SVMOptions, y: Surv, weights: np.ndarray) -> float:
    """The default `tau` of "svcr" and "svrc": 0.5, unless a crowd of rows censored at one time would hold every
    prediction there. Then it aims at the middle of the events before that time.
    """
    late = 1.0 if options.costs is None else options.costs[1] / options.costs[2]
    step = np.unique(y.lower, return_inverse=True)[1]
    failed = np.bincount(step, weights * y.event).cumsum()
    censored = np.bincount(step, weights * ~y.event)
    k = np.argmax(late * failed >= weights.sum() * (1 - _ROUNDING) - failed - censored.cumsum())  # the best constant
    if not 0 < late * failed[k] < censored[k] * (1 - _ROUNDING):
        return 0.5
    return _half_of(late * failed[k] / (weights.sum() + (late - 1) * failed[k]))


def bound_hinge(options: SVMOptions, y: Surv, bounds: np.ndarray, weights: np.ndarray) -> BoundHinge:
    """The loss of "svcr", "svrc" or "quantile", times C. `bounds` are standardised."""
    lower, upper = bounds
    tau = options.tau or 0.5
    if options.loss == "quantile":
        costs = options.C * kaplan_meier_weights(y, weights)
        return BoundHinge(np.minimum(lower, lower[y.event].max()), upper, tau * costs, (1 - tau) * costs)
    margins = np.array(options.epsilon)
    under = 2 * tau * options.C * weights
    over = 2 * (1 - tau) * options.C * weights
    if options.costs is None:
        return BoundHinge(lower - margins, upper + margins, under, over)
    early = np.where(y.event, 0, 2)  # where a row's pair of costs, and of margins, begins
    upper = np.where(y.event, upper, np.where(np.isfinite(lower), lower, np.inf))
    slopes = np.array(options.costs)
    return BoundHinge(
        lower - margins[early], upper + margins[early + 1], under * slopes[early], over * slopes[early + 1]
    )
