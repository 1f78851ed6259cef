"""Pölsterl's objective, a mix of ranking and regression, and its minimum: see "Ranking" in docs/methods/svm.md."""

from collections.abc import Callable

import numpy as np

from survstat.losses.hinge import HingeDerivatives, PairHinge
from survstat.optimize.lbfgs import descend
from survstat.optimize.multipliers import RidgeOptimum
from survstat.optimize.ridge import FeatureBlocks, RidgeHessian

_TOLERANCE = 1e-13  # of the objective's remaining fall, as a share of its value
_ACCEPTED = 10 * _TOLERANCE  # the same, at which a round is accepted: a little looser, since it is an estimate
_ROUNDING = 1e-9  # the same, where rounding stops the descent first
_LEADING = 600  # features whose Hessian the first round uses: a kernel's first few carry most of it
_HIGH_CURVATURE = 20  # a row's mean curvature, from which the other features matter too
_ROUND = 60  # iterations on one estimate of the Hessian
_MEMORY = 10  # pairs of L-BFGS-B, which are enough after preconditioning
# The share of the objective that must be left after a round for its Hessian to judge convergence, and to give leverages
_CURRENT = 0.1
_REUSABLE = 0.99


class MixedLoss:
    """`per_pair` times the pairs' loss, plus half of each row's cost times its squared distance from its bounds."""

    def __init__(self, pairs: PairHinge | None, per_pair: float, bounds: np.ndarray | None, costs: np.ndarray) -> None:
        self._pairs = pairs
        self._per_pair = per_pair
        self._bounds = bounds
        self.costs = costs

    def __call__(self, scores: np.ndarray) -> HingeDerivatives:
        value = 0.0
        gradient = np.zeros(len(scores))
        curvature = np.zeros(len(scores))
        if self._pairs is not None:
            of_pairs = self._pairs(scores)
            value = self._per_pair * of_pairs.value
            gradient = self._per_pair * of_pairs.gradient
            curvature = self._per_pair * of_pairs.curvature
        if self._bounds is not None:
            lower, upper = self._bounds
            excess = scores - np.clip(scores, lower, upper)
            value += float(self.costs @ excess**2) / 2
            gradient += self.costs * excess
            curvature += self.costs * ((scores <= lower) | (scores >= upper))
        return HingeDerivatives(value, gradient, curvature)


def _round(
    features: FeatureBlocks,
    loss: MixedLoss,
    at: RidgeOptimum,
    hessian: RidgeHessian,
    maxit: int,
    advance: Callable[[], None],
) -> tuple[RidgeOptimum, float]:
    """A run of L-BFGS-B in the coordinates of `hessian`, and the share of the objective that may still fall."""
    unit = np.sqrt(at.value)
    root_curvature = np.sqrt(loss.costs.sum())  # in the intercept
    level = unit / root_curvature if root_curvature else 0.0  # pairs alone do not see the intercept
    last: tuple[np.ndarray | None, RidgeOptimum] = None, at

    def point(z: np.ndarray) -> RidgeOptimum:
        step = unit * hessian.unwhiten(z[1:])
        w = at.w + step
        intercept = at.intercept + level * z[0] - hessian.centre @ step
        scores = features.matvec(w) + intercept
        value, gradient, curvature = loss(scores)
        return at._replace(
            w=w, intercept=intercept, scores=scores, dual=-gradient, curvature=curvature, value=value + w @ w / 2
        )

    def slope(here: RidgeOptimum) -> np.ndarray:
        imbalance = here.dual.sum()
        gradient = here.w - features.rmatvec(here.dual) + imbalance * hessian.centre
        return np.append(-level * imbalance, unit * hessian.whiten(gradient)) / at.value

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal last
        last = z, point(z)
        advance()
        return last[1].value / at.value, slope(last[1])

    best = descend(objective, 1.0, slope(at), _TOLERANCE, maxit, memory=_MEMORY)
    end = last[1] if last[0] is best.z else point(best.z)
    return end._replace(iterations=at.iterations + best.iterations), best.gap * at.value / (end.value or 1.0)


def minimise_mixed(
    features: FeatureBlocks, loss: MixedLoss, maxit: int, advance: Callable[[], None]
) -> tuple[RidgeOptimum, RidgeHessian | None]:
    """Minimise |w|^2 / 2 plus the loss, from scores of 0. `advance` is called after each evaluation.

    With the optimum comes the last Hessian, if it is whole and was taken close by.
    """
    value, gradient, curvature = loss(np.zeros(features.n))
    at = RidgeOptimum(np.zeros(features.width), 0.0, np.zeros(features.n), -gradient, curvature, value, 0, True)
    while at.value:
        easy = not at.iterations and at.curvature.mean() < _HIGH_CURVATURE
        hessian = RidgeHessian(features, at.curvature, _LEADING if easy else features.width)
        before = at
        at, gap = _round(features, loss, at, hessian, min(_ROUND, maxit - at.iterations), advance)
        # If the loss has fallen far, so has its curvature, and the gap was judged by a Hessian that is too large.
        current = at.value > _CURRENT * before.value
        stalled = at.value >= before.value * (1 - _TOLERANCE)
        converged = current and gap <= (_ROUNDING if stalled else _ACCEPTED)
        if converged or stalled or at.iterations >= maxit:
            reusable = not easy and at.value > _REUSABLE * before.value
            return at._replace(converged=bool(converged)), hessian if reusable else None
    return at, None
