"""A correction to MTLR's preconditioner for strong effects.

The Kronecker Hessian takes every row's curvature as the same. It really varies with the row's risk, which ties the
biases to the weights along that one direction of the features. Taking this out halves the iterations.
"""

from typing import NamedTuple

import numpy as np

from survstat.models.mtlr.penalty import TimeAxes
from survstat.optimize.lbfgs import Objective

_LEAST_CURVATURE = 0.4  # as a share of the Kronecker's. The two are estimated differently, and so may conflict


class Coupling(NamedTuple):
    """How the rows' Hessians vary with s, a combination of the features that has unit variance."""

    covariances: np.ndarray  # of each feature with s
    with_biases: np.ndarray  # cells x time points: the mean of s times the Hessian
    with_itself: np.ndarray  # time points x time points: the mean of s squared times the Hessian


class Decoupled:
    """An `objective` of z, the biases' steps and then the weights', in variables where the coupling is gone.

    A bias step moves the scores by `to_scores`, and each weight's moves its coordinate on `axes` by its `step`.
    """

    def __init__(
        self, objective: Objective, coupling: Coupling, to_scores: np.ndarray, step: np.ndarray, axes: TimeAxes
    ) -> None:
        self._objective = objective
        directions = step * coupling.covariances[:, None]
        lengths = np.linalg.norm(directions, axis=0)
        self._directions = directions / np.maximum(lengths, np.finfo(float).tiny)
        to_weights = axes.to_weights * lengths[:, None]
        self._cross = to_scores.T @ coupling.with_biases @ to_weights.T
        own = to_weights @ coupling.with_itself @ to_weights.T + np.diag(1 - lengths**2 * axes.curvature)
        values, vectors = np.linalg.eigh(own - self._cross.T @ self._cross)
        self._whiten = vectors / np.sqrt(np.maximum(values, _LEAST_CURVATURE)) @ vectors.T

    def _split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The biases' part, the weights', and the latter's components along s."""
        biases = z[: len(self._cross)]
        weights = z[len(self._cross) :].reshape(self._directions.shape)
        return biases, weights, np.einsum("fj,fj->j", weights, self._directions)

    def point(self, z: np.ndarray) -> np.ndarray:
        """The objective's own variables."""
        biases, weights, along = self._split(z)
        moved = self._whiten @ along
        return np.concatenate([biases - self._cross @ moved, (weights + self._directions * (moved - along)).ravel()])

    def gradient(self, own: np.ndarray) -> np.ndarray:
        """From the objective's own gradient."""
        biases, weights, along = self._split(own)
        moved = self._whiten @ (along - biases @ self._cross)
        return np.concatenate([biases, (weights + self._directions * (moved - along)).ravel()])

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._objective(self.point(z))
        return value, self.gradient(gradient)
