"""Fitting a support vector machine to features and a response."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survstat._util.arguments import has_fractions
from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.learners.heads import Targets
from survstat.learners.svm.options import Options
from survstat.learners.svm.ranking import MixedLoss, minimise_mixed
from survstat.learners.svm.targets import bound_hinge, log_bounds
from survstat.losses.hinge import PairHinge
from survstat.optimize.multipliers import Optimum, minimise_hinges
from survstat.optimize.ridge import Features, Preconditioner

_LEAST_LEFT = 1e-3  # the share of the Hessian that is taken to remain when rows are left out


class Solution(NamedTuple):
    """Scores are features @ w + intercept. They are log times, or else ranks with a mean of 0."""

    w: np.ndarray
    intercept: float
    left_out: np.ndarray  # each row's score from a fit without it, approximately
    objective: float
    iterations: int
    converged: bool
    flat: bool = False  # whether a regression loss gives every row the same score


def _mixed_loss(options: Options, targets: Targets, bounds: np.ndarray | None, thread_pool: ThreadPool) -> MixedLoss:
    y = targets.y
    weights = targets.case_weights
    ratio = options.rank_ratio or 0.0
    pairs = None
    per_pair = 0.0
    if ratio:
        pairs = PairHinge(y, weights, targets.strata, thread_pool)
        if not pairs.pairs > 1e-9 * weights.min() ** 2:
            raise InputError("survsvm has no pairs to rank: no row is known to outlast the event of another")
        per_pair = options.C * ratio * weights[y.event].sum() / pairs.pairs
    return MixedLoss(pairs, per_pair, bounds, options.C * (1 - ratio) * weights)


def _left_out(best: Optimum, hessian: Preconditioner, weights: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """The scores after one of Newton's steps towards the fit without each row or cluster.

    Without clusters, whole weights count as several rows.
    """
    if cluster is not None:
        return best.scores - hessian.group_moves(best.force, best.curvature, cluster, _LEAST_LEFT)
    share = 1.0 if has_fractions(weights) else 1 / weights
    leverage = hessian.leverages() * share
    return best.scores - best.force * leverage / np.maximum(1 - best.curvature * leverage, _LEAST_LEFT)


def solve(
    matrix: np.ndarray,
    targets: Targets,
    cluster: np.ndarray | None,
    options: Options,
    maxit: int,
    advance: Callable[[], None],
    thread_pool: ThreadPool,
) -> Solution:
    features = Features(matrix, thread_pool)
    weights = targets.case_weights
    bounds, level, spread = log_bounds(targets.y, weights) if options.predicts_time else (None, 0.0, 1.0)
    if options.loss == "rank" or bounds is None:
        best, hessian = minimise_mixed(features, _mixed_loss(options, targets, bounds, thread_pool), maxit, advance)
        spread = 1.0
    else:
        hessian = None
        best = minimise_hinges(features, bound_hinge(options, targets.y, bounds / spread, weights), maxit, advance)
        if np.ptp(best.scores) < 1e-6 and best.w @ best.w <= 1e-9 * best.value:  # what is left of w is rounding
            level += spread * float(best.scores.mean())
            same = np.full(len(weights), level)
            return Solution(0 * best.w, level, same, float(best.value), best.iterations, best.converged, flat=True)
    if bounds is None:
        level = -float(np.average(best.scores, weights=weights))
    hessian = hessian or Preconditioner(features, best.curvature, features.width)
    left_out = level + spread * _left_out(best, hessian, weights, cluster)
    intercept = level + spread * best.intercept
    return Solution(spread * best.w, intercept, left_out, float(best.value), best.iterations, best.converged)
