"""The quadratic penalties on MTLR's weights. Every feature has the same one, and the biases have none."""

from typing import NamedTuple

import numpy as np

from survstat.models.mtlr.objective import CellLoss, information_over_points, to_bins

_LEAST_CURVATURE = 1e-8  # of the greatest: flatter directions would get steps that rounding decides
_NO_CURVATURE = 1e-12  # stands in where there is none at all
_RANK_TOLERANCE = 1e-7  # below this share of the largest singular value, a basis does not span a direction
_OFF_BASIS_VARIANCE = 0.01  # of the prior's mean variance: enough for the bounded solver to stay well conditioned


class TimeAxes(NamedTuple):
    """Coordinates for a feature's weights in which the penalty is a plain ridge, and the loss's Hessian is diagonal."""

    curvature: np.ndarray  # of the loss, along each axis
    to_weights: np.ndarray  # weights = coordinates @ to_weights
    from_weights: np.ndarray  # coordinates = weights @ from_weights


def _eigen(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(information)
    return np.maximum(values, _LEAST_CURVATURE * values[-1] + _NO_CURVATURE), vectors


class Ridge:
    """R's penalty: `strength` / 2 times the sum of the squared weights, beside the mean loss."""

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def coordinates(self, weights: np.ndarray) -> np.ndarray:
        """What is squared and summed."""
        return weights

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return self.strength * weights

    def axes(self, information: np.ndarray, causes: int) -> TimeAxes:
        """For a loss with this `information` over the cells."""
        values, vectors = _eigen(information_over_points(information, causes))
        return TimeAxes(values, vectors.T, vectors)

    def full_rank(self) -> "Ridge":
        """A penalty like this one that allows any weights."""
        return self

    def of_coordinates(self, coordinates: np.ndarray) -> float:
        """The penalty, from `coordinates` or from those on any `TimeAxes`."""
        return self.strength / 2 * float(np.vdot(coordinates, coordinates))

    def __call__(self, weights: np.ndarray) -> float:
        return self.of_coordinates(self.coordinates(weights))

    def objective(self, loss: CellLoss, weights: np.ndarray) -> float:
        """The penalised loss at `weights`, whose first row is the biases."""
        return loss(to_bins(weights, loss.causes))[0] + self(weights[1:])


class BasisRidge(Ridge):
    """A ridge on coordinates in a `basis` (terms x time points), which a feature's weights cannot leave."""

    def __init__(self, strength: float, basis: np.ndarray) -> None:
        super().__init__(strength)
        self._basis = basis
        self._inverse = np.linalg.pinv(basis, rtol=_RANK_TOLERANCE)

    def coordinates(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self._inverse

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return self.strength * self.coordinates(weights) @ self._inverse.T

    def nearest(self, weights: np.ndarray) -> np.ndarray:
        """The closest weights that the basis spans."""
        return self.coordinates(weights) @ self._basis

    def axes(self, information: np.ndarray, causes: int) -> TimeAxes:
        over_cells = to_bins(self._basis, causes)
        values, vectors = _eigen(over_cells @ information @ over_cells.T)
        return TimeAxes(values, vectors.T @ self._basis, self._inverse @ vectors)

    def full_rank(self) -> "BasisRidge":
        covariance = self._basis.T @ self._basis
        covariance += _OFF_BASIS_VARIANCE * covariance.diagonal().mean() * np.eye(len(covariance))
        return BasisRidge(self.strength, np.linalg.cholesky(covariance).T)
