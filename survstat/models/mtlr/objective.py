"""MTLR's objective, and what its two optimisation stages share. docs/methods/mtlr.md has the derivations."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from survstat._util.shards import Shards
from survstat._util.threads import ThreadPool
from survstat.models.mtlr.bins import Ranges
from survstat.models.mtlr.curvature import Curvature, sum_over_chunks
from survstat.models.mtlr.linear_loss import LinearLoss

ROUNDING = 1e-13  # a gap that can no longer be told from rounding in the objective
STALLED = 1e-15  # a run that lowers the objective by less than this share of it has made no progress


class Stage(NamedTuple):
    """Where a stage of the optimisation ended."""

    weights: np.ndarray  # (1 + features) x time points, biases first
    value: float  # of the penalised objective
    converged: bool
    iterations: int


class Block:
    """Rows as the loss reads them. `features` is features x rows, and `share` is their part of all the weight."""

    def __init__(
        self, features: np.ndarray, ranges: Ranges, weights: np.ndarray, total: float, thread_pool: ThreadPool
    ) -> None:
        self._parts = (features, ranges, weights, thread_pool)
        self.share = float(weights.sum()) / total

    def __getstate__(self) -> dict[str, Any]:
        return {"_parts": self._parts, "share": self.share}

    @cached_property
    def _loss(self) -> LinearLoss:
        features, ranges, weights, thread_pool = self._parts
        return LinearLoss(ranges.loss(weights), features, thread_pool)

    def sums(self, coefficients: np.ndarray, information: bool) -> tuple[Any, ...]:
        means = self._loss.with_information(coefficients) if information else self._loss(coefficients)
        return means if self.share == 1 else tuple(mean * self.share for mean in means)

    def curvature(self, coefficients: np.ndarray, basis: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, ...]:
        """`Curvature.moments` as means over all the rows, where a row's value is `direction` times its features."""
        features, ranges, weights, thread_pool = self._parts

        def task(rows: slice) -> tuple[np.ndarray, ...]:
            curvature = Curvature(ranges.take(rows), weights[rows], coefficients.T @ features[:, rows])
            return curvature.moments(basis, direction @ features[:, rows])

        sums = sum_over_chunks(task, len(weights), ranges.n_cells, thread_pool)
        return tuple(part * (self.share / weights.sum()) for part in sums)


class Placed(NamedTuple):
    """A response on a grid, with like rows side by side, and the threads to evaluate it on."""

    ranges: Shards[Ranges]
    weights: Shards[np.ndarray]
    total: float  # of `weights`
    causes: int
    thread_pool: ThreadPool

    def shares(self) -> Shards[np.ndarray]:
        return self.weights.map(np.divide, self.total)


class CellLoss:
    """MTLR's mean loss in the coefficients of its cells. With several `causes`, each has its own run of time points."""

    def __init__(self, rows: Placed, features: Shards[np.ndarray]) -> None:
        self.causes = rows.causes
        self.blocks = features.map(Block, rows.ranges, rows.weights, rows.total, rows.thread_pool).keep()

    def _sums(self, coefficients: np.ndarray, information: bool) -> tuple[Any, ...]:
        return self.blocks.sum(Block.sums, coefficients, information)

    def __call__(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and its gradient (features x cells)."""
        return self._sums(coefficients, False)

    def with_information(self, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Also the curvature, as `LinearLoss` estimates it."""
        return self._sums(coefficients, True)


def _by_cause(values: np.ndarray, causes: int) -> np.ndarray:
    return values.reshape(*values.shape[:-1], causes, values.shape[-1] // causes)


def to_bins(weights: np.ndarray, causes: int) -> np.ndarray:
    """Weights by time point, summed from each one on: the cells' coefficients, with 0 for the open bin."""
    coefficients = np.zeros((*weights.shape[:-1], weights.shape[-1] + 1))
    coefficients[..., :-1] = _by_cause(weights, causes)[..., ::-1].cumsum(axis=-1)[..., ::-1].reshape(weights.shape)
    return coefficients


def from_bins(scores: np.ndarray, causes: int) -> np.ndarray:
    """The inverse of `to_bins`, for one row. A constant added to every cell makes no difference."""
    following = scores[1:].copy()
    m = (len(scores) - 1) // causes
    following[m - 1 :: m] = scores[-1]
    return scores[:-1] - following


def to_points(gradient: np.ndarray, causes: int) -> np.ndarray:
    """A gradient in the cells' coefficients as one in the weights."""
    return _by_cause(gradient[..., :-1], causes).cumsum(axis=-1).reshape(*gradient.shape[:-1], -1)


def information_over_points(information: np.ndarray, causes: int) -> np.ndarray:
    """A Hessian in the cells' coefficients as one in the weights."""
    return to_points(to_points(information, causes).T, causes)
