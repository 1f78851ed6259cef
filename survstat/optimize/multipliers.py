"""The exact minimum of |w|^2 / 2 plus a two-sided hinge in each score, by the method of multipliers.

Each round minimises the loss with its corners rounded, takes the rows' forces there as the next multipliers, and
narrows the corners. Only rows on a corner have curvature, so Newton's equations are as small as their number or the
features', whichever is less. The multipliers are the dual variables, and the duality gap says when to stop.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from survstat.losses.hinge import BoundHinge
from survstat.optimize.ridge import Features, Preconditioner, root_with_ridge

_TOLERANCE = 1e-10  # of the duality gap, as a share of the objective
# steps, after which less will do: degenerate problems only creep
_PATIENCE = 200
_LATE_TOLERANCE = 1e-7
# For scores with a spread of about 1
_FIRST_WIDTH = 0.3
_NARROWING = 0.2
_LEAST_WIDTH = 1e-6
_ROUNDING = 1e-13
_INNER = 0.05  # a round ends when its own error is this share of what the multipliers still lack


class Optimum(NamedTuple):
    """Where a solver ended. `force` is minus the loss's gradient in the scores, so that w = X' force."""

    w: np.ndarray
    intercept: float
    scores: np.ndarray
    force: np.ndarray
    curvature: np.ndarray  # of the loss in each score, or of a smooth loss like it
    value: float
    iterations: int
    converged: bool


def _newton_step(
    features: Features, curvature: np.ndarray, gradient: np.ndarray, imbalance: float, least: float
) -> tuple[np.ndarray, float]:
    """The change in w and in the intercept. `least` stands in for the intercept's curvature if no row has any."""
    on_corner = np.flatnonzero(curvature)
    if not len(on_corner):
        return -gradient, imbalance / least
    stiffness = curvature[on_corner]
    if len(on_corner) >= features.width:
        hessian = Preconditioner(features, curvature, features.width)
        centre = hessian.centre
        step = hessian.colour(hessian.whiten(-gradient - imbalance * centre))
    else:  # Woodbury's identity
        block = features.matrix[on_corner]
        centre = stiffness @ block / stiffness.sum()
        block -= centre
        block *= np.sqrt(stiffness[:, None])
        step = -gradient - imbalance * centre
        step -= linalg.cho_solve((root_with_ridge(block @ block.T), False), block @ step, check_finite=False) @ block
    return step, imbalance / stiffness.sum() - centre @ step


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
        return 0.0 if abs(known[t]) < -0.01 * at_zero else known[t]

    while level(high) < 0 and high < 1e12:
        low = high
        high = 4 * high
    return high if level(high) <= 0 else optimize.brentq(level, low, high, xtol=1e-300, rtol=1e-6, disp=False)


def minimise_hinges(features: Features, loss: BoundHinge, maxit: int, advance: Callable[[], None]) -> Optimum:
    """Minimise over w and a free intercept, in at most `maxit` of Newton's steps. `advance` is called after each."""
    w = np.zeros(features.width)
    intercept = 0.0
    scores = np.zeros(features.n)
    before = np.zeros(features.n)
    width = _FIRST_WIDTH
    total = float(loss.cost.sum())
    iterations = 0
    moved = True
    settled = False
    while True:
        force, curvature = loss.pulls(scores, before, width)
        gradient = w - features.sums(force)
        imbalance = float(force.sum())
        hinges = loss(scores)
        value = float(w @ w) / 2 + hinges
        # The gap has two parts: this round's own error, and how far the forces are from subgradients of the hinges.
        own = float(gradient @ gradient) / 2 + abs(imbalance)
        lacking = hinges - loss.floor(scores, force)
        own = 0.0 if settled else own
        converged = own + lacking <= (_TOLERANCE if iterations < _PATIENCE else _LATE_TOLERANCE) * value + 1e-14 * total
        if converged or iterations >= maxit:
            spread = loss.mean_curvature(scores, _FIRST_WIDTH)
            return Optimum(w, intercept, scores, force, spread, value, iterations, converged)
        if moved and own <= _INNER * lacking:
            before = force
            width = max(width * _NARROWING, _LEAST_WIDTH)
            moved = False
            settled = False
            continue

        step, shift = _newton_step(features, curvature, gradient, imbalance, total)
        change = features.scores(step) + shift

        def slope(t: float) -> float:
            return float((w + t * step) @ step - loss.pulls(scores + t * change, before, width)[0] @ change)  # noqa: B023

        length = _line_minimum(slope, float(gradient @ step - imbalance * shift))
        w = w + length * step
        intercept = intercept + length * shift
        scores = scores + length * change
        # Stiff corners magnify the scores' rounding in the forces, so a round also ends when its step is rounding.
        iterations = iterations + 1
        moved = True
        settled = bool(np.abs(change).max() < _ROUNDING)
        advance()
