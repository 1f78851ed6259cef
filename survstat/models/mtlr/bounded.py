"""Minimises MTLR's objective within bounds.

A change of variables does not keep a box. So the biases, and the weights of each feature that reaches a bound, are
only rescaled, and L-BFGS-B holds them in. All other weights are preconditioned, and follow the bounded ones to
where the quadratic model puts their optimum. docs/methods/mtlr.md has the derivations.
"""

from operator import getitem

import numpy as np

from survstat._util.shards import Shards
from survstat.linear.standardise import principal_axes
from survstat.models.mtlr.objective import ROUNDING, STALLED, CellLoss, Placed, Stage, to_bins, to_points
from survstat.models.mtlr.penalty import Ridge
from survstat.optimize.lbfgs import descend

# Rescaling alone leaves the Hessian far from the identity, so the gradient understates the gap.
_CAUTION = 1e-3
_ROUND_LENGTH = 200  # iterations, after which the curvature is taken afresh
_MEMORY = 20  # of L-BFGS-B, which has more of the Hessian to learn here than without bounds
_STALLED_GAP = 10 * ROUNDING  # that passes for convergence once no progress is possible
_LEAST_NET_CURVATURE = 1e-12  # as a share of a weight's own, for one that the free weights can wholly stand in for
_BOUND_ROUNDING = 1e-12
_TINY = 1e-300


def _moments(features: np.ndarray, shares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean squares of the first `count` features, and their mean products with the others."""
    return features[:count] ** 2 @ shares, features[count:] @ (features[:count] * shares).T


class _Split:
    """The features as bounded ones (`held`, the bias among them) and the principal axes of the rest."""

    def __init__(self, rows: Placed, features: Shards[np.ndarray], held: np.ndarray) -> None:
        self.held = held
        self.count = int(held.sum())
        shares = rows.shares()
        turned, axes = principal_axes(features.map(getitem, np.r_[True, ~held[1:]]), shares)
        self.axes, self.variances = axes
        joined = features.map(lambda block, turned: np.concatenate([block[held], turned[1:]]), turned).keep()
        self.squares, self.products = joined.sum(_moments, shares, self.count)
        self.loss = CellLoss(rows, joined)

    def inward(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([weights[self.held], self.axes.T @ weights[~self.held]])

    def outward(self, weights: np.ndarray) -> np.ndarray:
        result = np.empty((len(self.held), weights.shape[1]))
        result[self.held] = weights[: self.count]
        result[~self.held] = self.axes @ weights[self.count :]
        return result


class _BoundedRun:
    """One run of L-BFGS-B's view of the objective, with curvature taken at `weights` and moved inside the box."""

    def __init__(self, split: _Split, penalty: Ridge, weights: np.ndarray, bounds: np.ndarray) -> None:
        self.split = split
        self.penalty = penalty
        count = split.count
        causes = split.loss.causes
        self.causes = causes
        self.axes = penalty.axes(split.loss.with_information(to_bins(weights, causes))[2], causes)
        over_time = self.axes.curvature
        stiffness = split.variances[:, None] * over_time + penalty.strength
        self.free_step = stiffness**-0.5
        self.follow = over_time / stiffness
        own = split.squares[:, None] * over_time
        net = np.maximum(own - over_time * (split.products.T**2 @ self.follow), _LEAST_NET_CURVATURE * own)
        net[1:] += penalty.strength
        self.held_step = (net @ self.axes.from_weights.T**2 + _TINY) ** -0.5

        self.origin = weights
        lower, upper = bounds[:, split.held]
        z = np.zeros(weights.shape)
        z[:count] = (np.clip(weights[:count], lower, upper) - weights[:count]) / self.held_step
        self.origin = self.weights(z.ravel())
        self.origin[:count] = np.clip(self.origin[:count], lower, upper)
        low = np.full(weights.shape, -np.inf)
        high = np.full(weights.shape, np.inf)
        low[:count], high[:count] = ((bound - self.origin[:count]) / self.held_step for bound in (lower, upper))
        self.box = low.ravel(), high.ravel()

    def weights(self, z: np.ndarray) -> np.ndarray:
        z = z.reshape(self.origin.shape)
        count = self.split.count
        held = self.held_step * z[:count]
        free = self.free_step * z[count:] - self.follow * (self.split.products @ held @ self.axes.from_weights)
        return self.origin + np.concatenate([held, free @ self.axes.to_weights])

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        weights = self.weights(z)
        count = self.split.count
        value, gradient = self.split.loss(to_bins(weights, self.causes))
        gradient = to_points(gradient, self.causes)
        gradient[1:] += self.penalty.gradient(weights[1:])
        free = gradient[count:] @ self.axes.to_weights.T
        held = gradient[:count] - self.split.products.T @ (self.follow * free) @ self.axes.from_weights.T
        gradient = np.concatenate([self.held_step * held, self.free_step * free])
        return value + self.penalty(weights[1:]), gradient.ravel()


def solve_bounded(
    rows: Placed,
    features: Shards[np.ndarray],
    penalty: Ridge,
    starts: list[np.ndarray],
    bounds: np.ndarray,
    tolerance: float,
    maxit: int,
) -> Stage:
    """The optimum within the bounds, from the best of `starts`.

    `features` is (1 + features) x rows, and `bounds` has the lower and the upper bounds, each as (1 + features) x 1.
    """
    lower, upper = bounds

    def outside(weights: np.ndarray) -> np.ndarray:
        return ((weights < lower - _BOUND_ROUNDING) | (weights > upper + _BOUND_ROUNDING)).any(axis=1)

    held = outside(starts[0])
    held[0] = True
    split = _Split(rows, features, held)
    iterations = 0
    views = [_BoundedRun(split, penalty, split.inward(start), bounds) for start in starts]
    view = min(views, key=lambda view: penalty.objective(split.loss, view.origin))
    while True:
        value, gradient = view(np.zeros(view.origin.size))
        length = min(_ROUND_LENGTH, maxit - iterations)
        run = descend(view, value, gradient, _CAUTION * tolerance, length, view.box, memory=_MEMORY)
        iterations += max(run.iterations, 1)
        weights = split.outward(view.weights(run.z))
        strays = outside(weights) & ~split.held
        stalled = value - run.value <= STALLED * value
        converged = run.gap <= (max(tolerance, _STALLED_GAP) if stalled else _CAUTION * tolerance)
        if iterations >= maxit or ((converged or stalled) and not strays.any()):
            weights = np.clip(weights, lower, upper)
            value = penalty.objective(CellLoss(rows, features), weights) if strays.any() else run.value
            return Stage(weights, value, converged and not strays.any(), min(iterations, maxit))
        if strays.any():
            split = _Split(rows, features, split.held | strays)
        view = _BoundedRun(split, penalty, split.inward(weights), bounds)
