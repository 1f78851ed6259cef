"""Minimises MTLR's objective without bounds, in variables where its Hessian is near the identity.

The likelihood may give some bins no probability at all, which a logarithm reaches only at infinity. So a bin
that no observation is confined to ("optional") is moved through the square root of its probability, in which zero
is an ordinary minimum. docs/methods.md has the derivations.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from survstat.models.mtlr.objective import ROUNDING, Stage, from_bins, penalty, time_axes, to_bins
from survstat.optimize.lbfgs import descend
from survstat.optimize.linear import LinearLoss

_DAMPING = 1e-4  # keeps steps finite between bins that the data cannot tell apart
_EMPTY = 100  # a bin this far below the top score is empty, yet its gradient still has digits


class _Round:
    """One run of L-BFGS-B's view of the objective: z holds the bins' scores, then the weights, as steps from here."""

    def __init__(
        self, loss: LinearLoss, variances: np.ndarray, optional: np.ndarray, C1: float, weights: np.ndarray
    ) -> None:
        self.loss, self.C1, self.optional = loss, C1, optional.nonzero()[0]
        self.coefficients = to_bins(weights)
        self.scores = self.coefficients[0].copy()
        value, gradient, information = loss.with_information(self.coefficients)
        self.value = value + penalty(weights[1:], C1)
        self.slope, self.diagonal = gradient[0], information.diagonal()

        # The second term is the curvature that the logarithm or the square root adds away from the optimum.
        curvature = self.diagonal + np.where(optional, np.abs(self.slope) / 2, np.maximum(self.slope, 0)) + 1e-18
        root = np.sqrt(curvature)
        shift = root / np.sqrt(curvature.sum())  # moving all scores alike changes nothing: pin that direction
        hessian = information / root / root[:, None] + shift * shift[:, None]
        hessian.flat[:: len(root) + 1] = 1 + _DAMPING + shift**2
        self.to_scores = lapack.dtrtri(lapack.dpotrf(hessian)[0])[0] / root[:, None]

        over_time, self.axes = time_axes(information)
        self.axes_to_bins = to_bins(self.axes.T)
        self.step = 1 / np.sqrt(variances[:, None] * over_time + C1)
        self.turned = weights[1:] @ self.axes
        self.gradient = self._gradient_in_z(gradient, self.turned, 1.0)

    def _point(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """The scores, the weights on the time axes, and the derivative of the scores in their steps."""
        bins = len(self.scores)
        move = self.to_scores @ z[:bins]
        turned = self.turned + self.step * z[bins:].reshape(self.step.shape)
        if not len(self.optional):
            return self.scores + move, turned, 1.0
        root = 1 + move[self.optional] / 2
        ratio = root * root + 1e-20
        rate = np.ones(bins)
        move[self.optional], rate[self.optional] = np.log(ratio), root / ratio
        return self.scores + move, turned, rate

    def _gradient_in_z(self, gradient: np.ndarray, turned: np.ndarray, rate: np.ndarray | float) -> np.ndarray:
        of_weights = self.step * (gradient[1:] @ self.axes_to_bins.T + self.C1 * turned)
        return np.concatenate([(gradient[0] * rate) @ self.to_scores, of_weights.ravel()])

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        self.coefficients[0], turned, rate = self._point(z)
        np.matmul(turned, self.axes_to_bins, out=self.coefficients[1:])
        value, gradient = self.loss(self.coefficients)
        self.slope = gradient[0]
        return value + penalty(turned, self.C1), self._gradient_in_z(gradient, turned, rate)

    def weights(self, z: np.ndarray, boost: np.ndarray | float) -> np.ndarray:
        scores, turned, _ = self._point(z)
        scores += boost
        scores[self.optional] = np.maximum(scores[self.optional], scores.max() - _EMPTY)
        return np.vstack([from_bins(scores), turned @ self.axes.T])

    def boost(self, tolerance: float) -> np.ndarray:
        """What to add to the scores last tried to revive nearly empty bins that the likelihood wants back.

        Their gradient vanishes with their probability, so L-BFGS-B cannot see them. This is a Newton step in the
        probability itself, shared among the bins that take it.
        """
        boost, k = np.zeros(len(self.scores)), self.optional
        if len(k):
            moved = np.minimum(self.coefficients[0, k] - self.scores[k], _EMPTY)
            pull, stiffness = -self.slope[k], self.diagonal[k] * np.exp(2 * moved) + 1e-300
            starved = (pull > 2 * stiffness) & (pull**2 > 0.02 * max(tolerance, ROUNDING) * stiffness)
            boost[k[starved]] = np.log1p(pull[starved] / stiffness[starved] / np.sqrt(starved.sum()))
        return boost


def rounds(
    loss: LinearLoss,
    variances: np.ndarray,
    optional: np.ndarray,
    C1: float,
    weights: np.ndarray,
    tolerance: float,
    maxit: int,
) -> Iterator[Stage]:
    """Run L-BFGS-B from `weights`, and again with fresh curvature until it is done, yielding after each run.

    The features of `loss` are centred and uncorrelated, with these `variances`.
    """
    iterations, length = 0, 12 if optional.any() else 25  # the curvature changes fast while bins are emptying
    while True:
        view = _Round(loss, variances, optional, C1, weights)
        run = descend(view, view.value, view.gradient, tolerance, min(length, maxit - iterations))
        iterations += max(run.iterations, 1)
        stalled = view.value - run.value <= 1e-15 * view.value
        boost = view.boost(tolerance)
        settled = not boost.any()
        converged = settled and run.gap <= (max(tolerance, ROUNDING) if stalled else tolerance)
        finished = converged or (stalled and settled) or iterations >= maxit
        weights = view.weights(run.z, 0.0 if finished else boost)
        yield Stage(weights, run.value, converged, min(iterations, maxit))
        if finished:
            return
        length = min(length + 3, 40)
