"""MTLR's objective, and what its two optimisation stages share. docs/methods.md has the derivations."""

from typing import NamedTuple

import numpy as np

from survstat.optimize.linear import LinearLoss

ROUNDING = 1e-13  # a gap that can no longer be told from rounding in the objective


class Stage(NamedTuple):
    """Where a stage of the optimisation ended."""

    weights: np.ndarray  # (1 + features) x time points, biases first
    value: float  # of the penalised objective
    converged: bool
    iterations: int


def to_bins(weights: np.ndarray) -> np.ndarray:
    """Weights by time point, summed from each one on: the bins' coefficients, with 0 for the open bin."""
    coefficients = np.zeros((*weights.shape[:-1], weights.shape[-1] + 1))
    np.cumsum(weights[..., ::-1], axis=-1, out=coefficients[..., -2::-1])
    return coefficients


def from_bins(coefficients: np.ndarray) -> np.ndarray:
    """The inverse of `to_bins`. A constant added to every bin makes no difference."""
    return coefficients[..., :-1] - coefficients[..., 1:]


def penalty(weights: np.ndarray, C1: float) -> float:
    return C1 / 2 * float(np.vdot(weights, weights))


def value_at(loss: LinearLoss, weights: np.ndarray, C1: float) -> float:
    return loss(to_bins(weights))[0] + penalty(weights[1:], C1)


def time_axes(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the information over time points, given that over bins."""
    values, vectors = np.linalg.eigh(information[:-1, :-1].cumsum(axis=0).cumsum(axis=1))
    return np.maximum(values, 1e-8 * values[-1] + 1e-12), vectors
