"""MTLR's objective, and what its two optimisation stages share. docs/methods.md has the derivations."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from survstat.models.mtlr.bins import Ranges
from survstat.optimize.linear import LinearLoss
from survstat.shards import Shards
from survstat.threads import Team

ROUNDING = 1e-13  # a gap that can no longer be told from rounding in the objective


class Stage(NamedTuple):
    """Where a stage of the optimisation ended."""

    weights: np.ndarray  # (1 + features) x time points, biases first
    value: float  # of the penalised objective
    converged: bool
    iterations: int


class Block:
    """Rows as the loss reads them. `features` is features x rows, and `share` is their part of all the weight."""

    def __init__(self, features: np.ndarray, ranges: Ranges, weights: np.ndarray, total: float, team: Team) -> None:
        self._parts, self.share = (features, ranges, weights, team), float(weights.sum()) / total

    def __getstate__(self) -> dict[str, Any]:
        return {"_parts": self._parts, "share": self.share}

    @cached_property
    def _loss(self) -> LinearLoss:
        features, ranges, weights, team = self._parts
        return LinearLoss(ranges.loss(weights), features, team)

    def sums(self, coefficients: np.ndarray, information: bool) -> tuple[Any, ...]:
        means = self._loss.with_information(coefficients) if information else self._loss(coefficients)
        return means if self.share == 1 else tuple(mean * self.share for mean in means)


class Placed(NamedTuple):
    """A response on a grid, with like rows side by side, and the threads to evaluate it on."""

    ranges: Shards[Ranges]
    weights: Shards[np.ndarray]
    total: float  # of `weights`
    causes: int
    team: Team

    def shares(self) -> Shards[np.ndarray]:
        return self.weights.map(np.divide, self.total)


class CellLoss:
    """MTLR's mean loss in the coefficients of its cells. With several `causes`, each has its own run of time points."""

    def __init__(self, rows: Placed, features: Shards[np.ndarray]) -> None:
        self.causes = rows.causes
        self._blocks = features.map(Block, rows.ranges, rows.weights, rows.total, rows.team).keep()

    def __call__(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and its gradient (features x cells)."""
        return self._blocks.sum(Block.sums, coefficients, False)

    def with_information(self, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Also the curvature, as `LinearLoss` estimates it."""
        return self._blocks.sum(Block.sums, coefficients, True)


def _by_cause(values: np.ndarray, causes: int) -> np.ndarray:
    return values.reshape(*values.shape[:-1], causes, values.shape[-1] // causes)


def to_bins(weights: np.ndarray, causes: int) -> np.ndarray:
    """Weights by time point, summed from each one on: the cells' coefficients, with 0 for the open bin."""
    coefficients = np.zeros((*weights.shape[:-1], weights.shape[-1] + 1))
    coefficients[..., :-1] = _by_cause(weights, causes)[..., ::-1].cumsum(axis=-1)[..., ::-1].reshape(weights.shape)
    return coefficients


def from_bins(scores: np.ndarray, causes: int) -> np.ndarray:
    """The inverse of `to_bins`, for one row. A constant added to every cell makes no difference."""
    following, m = scores[1:].copy(), (len(scores) - 1) // causes
    following[m - 1 :: m] = scores[-1]
    return scores[:-1] - following


def to_points(gradient: np.ndarray, causes: int) -> np.ndarray:
    """A gradient in the cells' coefficients as one in the weights."""
    return _by_cause(gradient[..., :-1], causes).cumsum(axis=-1).reshape(*gradient.shape[:-1], -1)


def penalty(weights: np.ndarray, C1: float) -> float:
    return C1 / 2 * float(np.vdot(weights, weights))


def value_at(loss: CellLoss, weights: np.ndarray, C1: float) -> float:
    return loss(to_bins(weights, loss.causes))[0] + penalty(weights[1:], C1)


def time_axes(information: np.ndarray, causes: int) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the information over time points, given that over cells."""
    values, vectors = np.linalg.eigh(to_points(to_points(information, causes).T, causes))
    return np.maximum(values, 1e-8 * values[-1] + 1e-12), vectors
