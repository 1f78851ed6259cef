"""Fitting a support vector machine to features and a response."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survstat._util.arguments import has_fractions
from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows, codes_of
from survstat.learners.heads import case_weights
from survstat.learners.svm.options import SVMOptions
from survstat.learners.svm.ranking import MixedLoss, minimise_mixed
from survstat.learners.svm.regression import bound_hinge, log_bounds
from survstat.losses.hinge import PairHinge
from survstat.optimize.multipliers import RidgeOptimum, minimise_hinges
from survstat.optimize.ridge import FeatureBlocks, RidgeHessian

_LEAST_LEFT = 1e-3  # the share of the Hessian that is taken to remain when rows are left out
_NO_PAIRS = 1e-9  # of the lightest pair's weight, below which the total is rounding
# A fit is flat if its standardised scores span less than this, and its penalty is under this share of its objective.
_FLAT_RANGE = 1e-6
_FLAT_PENALTY = 1e-9


class SVMSolution(NamedTuple):
    """Scores are features @ w + intercept. They are log times, or else ranks with a mean of 0."""

    w: np.ndarray
    intercept: float
    left_out: np.ndarray  # each row's score from a fit without it, approximately
    objective: float
    iterations: int
    converged: bool
    flat: bool = False  # whether a regression loss gives every row the same score


def _mixed_loss(options: SVMOptions, outcomes: Rows, bounds: np.ndarray | None, thread_pool: ThreadPool) -> MixedLoss:
    y = outcomes.y
    weights = case_weights(outcomes)
    ratio = options.rank_ratio or 0.0
    pairs = None
    per_pair = 0.0
    if ratio:
        pairs = PairHinge(y, weights, codes_of(outcomes.strata), thread_pool)
        if not pairs.pairs > _NO_PAIRS * weights.min() ** 2:
            raise InputError("survsvm has no pairs to rank: no row is known to outlast the event of another")
        per_pair = options.C * ratio * weights[y.event].sum() / pairs.pairs
    return MixedLoss(pairs, per_pair, bounds, options.C * (1 - ratio) * weights)


def _left_out(best: RidgeOptimum, hessian: RidgeHessian, weights: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """The scores after one of Newton's steps towards the fit without each row or cluster.

    Without clusters, whole weights count as several rows. See "Leaving rows out" in docs/methods/svm.md.
    """
    if cluster is not None:
        return best.scores - hessian.group_moves(best.dual, best.curvature, cluster, _LEAST_LEFT)
    share = 1.0 if has_fractions(weights) else 1 / weights
    leverage = hessian.leverages() * share
    return best.scores - best.dual * leverage / np.maximum(1 - best.curvature * leverage, _LEAST_LEFT)


def solve(
    matrix: np.ndarray,
    outcomes: Rows,
    cluster: np.ndarray | None,
    options: SVMOptions,
    maxit: int,
    advance: Callable[[], None],
    thread_pool: ThreadPool,
) -> SVMSolution:
    """Fit the rows of `matrix`, which has their features. `advance` is called after each step."""
    features = FeatureBlocks(matrix, thread_pool)
    weights = case_weights(outcomes)
    bounds, level, sd = log_bounds(outcomes.y, weights) if options.predicts_time else (None, 0.0, 1.0)
    if options.loss == "rank" or bounds is None:
        best, hessian = minimise_mixed(features, _mixed_loss(options, outcomes, bounds, thread_pool), maxit, advance)
        sd = 1.0
    else:
        hessian = None
        best = minimise_hinges(features, bound_hinge(options, outcomes.y, bounds / sd, weights), maxit, advance)
        if np.ptp(best.scores) < _FLAT_RANGE and best.w @ best.w <= _FLAT_PENALTY * best.value:
            level += sd * float(best.scores.mean())
            same = np.full(len(weights), level)
            return SVMSolution(0 * best.w, level, same, float(best.value), best.iterations, best.converged, flat=True)
    if bounds is None:
        level = -float(np.average(best.scores, weights=weights))
    hessian = hessian or RidgeHessian(features, best.curvature, features.width)
    left_out = level + sd * _left_out(best, hessian, weights, cluster)
    intercept = level + sd * best.intercept
    return SVMSolution(sd * best.w, intercept, left_out, float(best.value), best.iterations, best.converged)
