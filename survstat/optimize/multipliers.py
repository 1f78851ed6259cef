"""The exact minimum of |w|^2 / 2 plus a two-sided hinge in each score, by the method of multipliers.

Each round minimises the loss with its corners rounded, takes minus its gradient there as the next multipliers, and
narrows the corners. Only rows on a corner have curvature, so Newton's equations are as small as their number or the
features', whichever is less. The multipliers are the dual variables, and the duality gap says when to stop.
See "The method of multipliers" in docs/methods/svm.md.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from survstat.losses.hinge import BoundHinge
from survstat.optimize.ridge import FeatureBlocks, RidgeHessian, root_with_ridge

_TOLERANCE = 1e-10  # of the duality gap, as a share of the objective
_PATIENCE = 200  # steps, after which a looser tolerance will do: degenerate problems only creep
_LATE_TOLERANCE = 1e-7
_ZERO_GAP = 1e-14  # of the total cost, for an objective of 0
# The width of a corner, for scores whose deviation is about 1: at first, its factor in each round, and at least
_FIRST_WIDTH = 0.3
_NARROWING = 0.2
_LEAST_WIDTH = 1e-6
_ROUNDING = 1e-13  # a change in such scores
_INNER = 0.05  # a round ends when its own error is this share of what the multipliers still lack
# A line search ends when the slope has fallen to this share, or the length is known to this share of itself.
_SLOPE_SHARE = 0.01
_LENGTH_TOLERANCE = 1e-6
_LONGEST = 1e12  # of Newton's step. It is too short by about the ratio of the widths, when rows leave their corners


class RidgeOptimum(NamedTuple):
    """Where a solver ended. `dual` is minus the loss's gradient in the scores, so that w = X' dual."""

    w: np.ndarray
    intercept: float
    scores: np.ndarray
    dual: np.ndarray
    curvature: np.ndarray  # of the loss in each score, or of a smooth loss like it
    value: float
    iterations: int
    converged: bool


def _newton_step(
    features: FeatureBlocks, curvature: np.ndarray, gradient: np.ndarray, imbalance: float, least: float
) -> tuple[np.ndarray, float]:
    """The change in w and in the intercept. `least` stands in for the intercept's curvature if no row has any."""
    on_corner = np.flatnonzero(curvature)
    if not len(on_corner):
        return -gradient, imbalance / least
    own_curvature = curvature[on_corner]
    if len(on_corner) >= features.width:
        hessian = RidgeHessian(features, curvature, features.width)
        centre = hessian.centre
        step = hessian.unwhiten(hessian.whiten(-gradient - imbalance * centre))
    else:  # Woodbury's identity
        block = features.matrix[on_corner]
        centre = own_curvature @ block / own_curvature.sum()
        block -= centre
        block *= np.sqrt(own_curvature[:, None])
        step = -gradient - imbalance * centre
        step -= linalg.cho_solve((root_with_ridge(block @ block.T), False), block @ step, check_finite=False) @ block
    return step, imbalance / own_curvature.sum() - centre @ step


def _slope_along(
    smoothed: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    w: np.ndarray,
    step: np.ndarray,
    scores: np.ndarray,
    change: np.ndarray,
    length: float,
) -> float:
    """The derivative of a round's objective at this `length` of a `step` in w, which makes `change` in the scores."""
    dual = smoothed(scores + length * change)[0]
    return float((w + length * step) @ step - dual @ change)


def _line_minimum(slope: Callable[[float], float], at_zero: float) -> float:
    """About where the rising function `slope` crosses 0."""
    if not at_zero < 0:
        return 0.0
    known = {0.0: at_zero}
    low = 0.0
    high = 1.0

    def level(t: float) -> float:
        if t not in known:
            known[t] = slope(t)
        return 0.0 if abs(known[t]) < -_SLOPE_SHARE * at_zero else known[t]

    while level(high) < 0 and high < _LONGEST:
        low = high
        high = 4 * high
    return (
        high if level(high) <= 0 else optimize.brentq(level, low, high, xtol=1e-300, rtol=_LENGTH_TOLERANCE, disp=False)
    )


def minimise_hinges(features: FeatureBlocks, loss: BoundHinge, maxit: int, advance: Callable[[], None]) -> RidgeOptimum:
    """Minimise over w and a free intercept, in at most `maxit` of Newton's steps. `advance` is called after each."""
    w = np.zeros(features.width)
    intercept = 0.0
    scores = np.zeros(features.n)
    multipliers = np.zeros(features.n)
    width = _FIRST_WIDTH
    total = float(loss.cost.sum())
    iterations = 0
    moved = True
    settled = False
    while True:
        dual, curvature = loss.smoothed_hinge(scores, multipliers, width)
        gradient = w - features.rmatvec(dual)
        imbalance = float(dual.sum())
        hinges = loss(scores)
        value = float(w @ w) / 2 + hinges
        # The gap has two parts: this round's own error, and how far the duals are from subgradients of the hinges.
        own = float(gradient @ gradient) / 2 + abs(imbalance)
        lacking = hinges - loss.lower_bound(scores, dual)
        own = 0.0 if settled else own
        tolerance = _TOLERANCE if iterations < _PATIENCE else _LATE_TOLERANCE
        converged = own + lacking <= tolerance * value + _ZERO_GAP * total
        if converged or iterations >= maxit:
            blurred = loss.mean_curvature(scores, _FIRST_WIDTH)
            return RidgeOptimum(w, intercept, scores, dual, blurred, value, iterations, converged)
        if moved and own <= _INNER * lacking:
            multipliers = dual
            width = max(width * _NARROWING, _LEAST_WIDTH)
            moved = False
            settled = False
            continue

        step, shift = _newton_step(features, curvature, gradient, imbalance, total)
        change = features.matvec(step) + shift
        slope = partial(
            _slope_along, partial(loss.smoothed_hinge, multipliers=multipliers, width=width), w, step, scores, change
        )
        length = _line_minimum(slope, float(gradient @ step - imbalance * shift))
        w = w + length * step
        intercept = intercept + length * shift
        scores = scores + length * change
        iterations += 1
        moved = True
        # Narrow corners magnify the scores' rounding in the duals, so a round also ends when its step is rounding.
        settled = bool(np.abs(change).max() < _ROUNDING)
        advance()
