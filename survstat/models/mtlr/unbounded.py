"""Minimises MTLR's objective without bounds, in variables where its Hessian is near the identity.

The likelihood may give some bins no probability at all, which a logarithm reaches only at infinity. So a bin
that no observation is confined to ("optional") is moved through the square root of its probability, in which zero
is an ordinary minimum. docs/methods/mtlr.md has the derivations.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from survstat.models.mtlr.coupling import Coupling, Decoupled
from survstat.models.mtlr.objective import ROUNDING, STALLED, CellLoss, Stage, from_bins, to_bins
from survstat.models.mtlr.penalty import Ridge
from survstat.optimize.lbfgs import Descent, descend

_DAMPING = 1e-4  # keeps steps finite between bins that the data cannot tell apart
_EMPTY = 100  # a bin this far below the top score is empty, yet its gradient still has digits
_LEAST_CURVATURE = 1e-18  # of an empty bin, so that its step is finite
_LEAST_RATIO = 1e-20  # by which one run may multiply a bin's probability, so that its logarithm is finite
_TINY = 1e-300
_LEAST_GROWTH = 2.0  # a bin is revived if Newton's step would multiply its probability by more than 1 plus this
_LEAST_GAIN = 0.02  # and if that would gain half this share of the tolerance
_STEP_SHARES = (1, 1e-1, 1e-2, 1e-4)  # of that step, which are tried in turn
# Iterations before the curvature is taken afresh. It changes fast at first, and most of all while bins are emptying.
_FIRST_RUN = 25
_FIRST_RUN_WITH_EMPTY_BINS = 12
_RUN_GROWTH = 3
_LONGEST_RUN = 40


class _UnboundedRun:
    """One run of L-BFGS-B's view of the objective: z holds the bins' scores, then the weights, as steps from here."""

    def __init__(
        self, loss: CellLoss, variances: np.ndarray, optional: np.ndarray, penalty: Ridge, weights: np.ndarray
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.optional = optional.nonzero()[0]
        self.coefficients = to_bins(weights, loss.causes)
        self.scores = self.coefficients[0].copy()
        value, gradient, information = loss.with_information(self.coefficients)
        self.value = value + penalty(weights[1:])
        self.slope = gradient[0]
        self.diagonal = information.diagonal()

        # The second term is the curvature that the logarithm or the square root adds away from the optimum.
        curvature = (
            self.diagonal + np.where(optional, np.abs(self.slope) / 2, np.maximum(self.slope, 0)) + _LEAST_CURVATURE
        )
        root = np.sqrt(curvature)
        shift = root / np.sqrt(curvature.sum())  # moving all scores alike changes nothing: pin that direction
        hessian = information / root / root[:, None] + shift * shift[:, None]
        hessian.flat[:: len(root) + 1] = 1 + _DAMPING + shift**2
        self.to_scores = lapack.dtrtri(lapack.dpotrf(hessian)[0])[0] / root[:, None]

        self.axes = penalty.axes(information, loss.causes)
        self.axes_to_bins = to_bins(self.axes.to_weights, loss.causes)
        self.step = 1 / np.sqrt(variances[:, None] * self.axes.curvature + penalty.strength)
        self.turned = weights[1:] @ self.axes.from_weights
        self.gradient = self._gradient_in_z(gradient, self.turned, 1.0)

    def _point(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """The scores, the weights on the time axes, and the derivative of the scores in their steps."""
        bins = len(self.scores)
        move = self.to_scores @ z[:bins]
        turned = self.turned + self.step * z[bins:].reshape(self.step.shape)
        if not len(self.optional):
            return self.scores + move, turned, 1.0
        root = 1 + move[self.optional] / 2
        ratio = root * root + _LEAST_RATIO
        rate = np.ones(bins)
        move[self.optional] = np.log(ratio)
        rate[self.optional] = root / ratio
        return self.scores + move, turned, rate

    def _gradient_in_z(self, gradient: np.ndarray, turned: np.ndarray, rate: np.ndarray | float) -> np.ndarray:
        of_weights = self.step * (gradient[1:] @ self.axes_to_bins.T + self.penalty.strength * turned)
        return np.concatenate([(gradient[0] * rate) @ self.to_scores, of_weights.ravel()])

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        self.coefficients[0], turned, rate = self._point(z)
        np.matmul(turned, self.axes_to_bins, out=self.coefficients[1:])
        value, gradient = self.loss(self.coefficients)
        self.slope = gradient[0]
        return value + self.penalty.of_coordinates(turned), self._gradient_in_z(gradient, turned, rate)

    def minimise(self, tolerance: float, maxit: int, coupling: Coupling | None) -> Descent:
        if coupling is None:
            return descend(self, self.value, self.gradient, tolerance, maxit)
        decoupled = Decoupled(self, coupling, self.to_scores, self.step, self.axes)
        run = descend(decoupled, self.value, decoupled.gradient(self.gradient), tolerance, maxit)
        return run._replace(z=decoupled.point(run.z))

    def weights(self, z: np.ndarray) -> np.ndarray:
        scores, turned, _ = self._point(z)
        scores[self.optional] = np.maximum(scores[self.optional], scores.max() - _EMPTY)
        return np.vstack([from_bins(scores, self.loss.causes), turned @ self.axes.to_weights])

    def revive(self, weights: np.ndarray, value: float, tolerance: float) -> np.ndarray | None:
        """Better weights, in which nearly empty bins that the likelihood wants back have more probability, or None.

        Their gradient vanishes with their probability, so L-BFGS-B cannot see them. This is a Newton step in the
        probability itself, shared among the bins that take it, and shortened until the objective falls.
        """
        k = self.optional
        if not len(k):
            return None
        moved = np.minimum(self.coefficients[0, k] - self.scores[k], _EMPTY)
        pull = -self.slope[k]
        stiffness = self.diagonal[k] * np.exp(2 * moved) + _TINY
        starved = (pull > _LEAST_GROWTH * stiffness) & (pull**2 > _LEAST_GAIN * max(tolerance, ROUNDING) * stiffness)
        if starved.any():
            growth = np.zeros(len(self.scores))
            growth[k[starved]] = pull[starved] / stiffness[starved] / np.sqrt(starved.sum())
            for share in _STEP_SHARES:
                revived = np.vstack([weights[0] + from_bins(np.log1p(share * growth), self.loss.causes), weights[1:]])
                if self.penalty.objective(self.loss, revived) < value * (1 - STALLED):
                    return revived
        return None


def rounds(
    loss: CellLoss,
    variances: np.ndarray,
    optional: np.ndarray,
    penalty: Ridge,
    weights: np.ndarray,
    tolerance: float,
    maxit: int,
    coupling: Coupling | None = None,
) -> Iterator[Stage]:
    """Run L-BFGS-B from `weights`, and again with fresh curvature until it is done, yielding after each run.

    The features of `loss` are centred and uncorrelated, with these `variances`. `weights` must be ones that the
    penalty allows.
    """
    iterations = 0
    length = _FIRST_RUN_WITH_EMPTY_BINS if optional.any() else _FIRST_RUN
    while True:
        view = _UnboundedRun(loss, variances, optional, penalty, weights)
        run = view.minimise(tolerance, min(length, maxit - iterations), coupling)
        iterations += max(run.iterations, 1)
        stalled = view.value - run.value <= STALLED * view.value
        weights = view.weights(run.z)
        revived = view.revive(weights, run.value, tolerance)
        converged = revived is None and run.gap <= (max(tolerance, ROUNDING) if stalled else tolerance)
        yield Stage(weights, run.value, converged, min(iterations, maxit))
        if converged or (stalled and revived is None) or iterations >= maxit:
            return
        weights = weights if revived is None else revived
        length = min(length + _RUN_GROWTH, _LONGEST_RUN)
