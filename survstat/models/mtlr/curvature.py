"""The exact second derivatives of MTLR's likelihood in a row's scores. docs/methods/mtlr.md has the formula."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from survstat._util.shards import add
from survstat._util.threads import ThreadPool
from survstat.models.mtlr.bins import Ranges

_CHUNK_CELLS = 40_000  # rows x cells at a time, which stay in the cache
_LEAST_CHUNK = 256  # rows
_MOST_PIECES = 8  # that threads share


class Curvature:
    """Of some rows, at their `scores` (cells x rows). A row's Hessian is Cov(cell | entry) - Cov(cell | outcome).

    Attributes
    ----------
    before : ndarray
        The chance of each cell given only that the row entered, as cells x rows.
    after : ndarray
        The same given its outcome too.
    gradient : ndarray
        Of each row's loss, without its weight.
    """

    def __init__(self, ranges: Ranges, weights: np.ndarray, scores: np.ndarray) -> None:
        # The loss's gradient is `before` - `after`, and `after` is known for a row that outlives the grid.
        last = np.full(len(weights), ranges.n_bins - 1.0)
        cause = None if ranges.cause is None else np.zeros_like(ranges.cause)
        self.before = replace(ranges, start=last, stop=last + 1, cause=cause).loss(None).evaluate(scores)[1]
        self.before[-1] += 1
        self.gradient = ranges.loss(None).evaluate(scores)[1]
        self.after = self.before - self.gradient
        self.weights = weights

    @cached_property
    def summed(self) -> np.ndarray:
        """The rows' summed Hessian."""
        root = np.sqrt(self.weights)
        before = self.before * root
        after = self.after * root
        return np.diag(self.gradient @ self.weights) - before @ before.T + after @ after.T

    def hessian(self, features: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The summed Hessian in the cells' biases, and then in each feature's coefficients for `basis` (terms x cells).

        `features` is features x rows.
        """
        terms, cells = basis.shape
        weighted = (features * self.weights).T
        result = np.empty((cells + len(features) * terms,) * 2)
        result[:cells, :cells] = self.summed
        diagonal = self.gradient @ weighted
        before = basis @ self.before
        after = basis @ self.after
        for j, term in enumerate(basis if len(features) else ()):
            own = slice(cells + j, None, terms)
            cross = diagonal * term[:, None]
            cross -= self.before @ (weighted * before[j, :, None])
            cross += self.after @ (weighted * after[j, :, None])
            result[:cells, own] = cross
            result[own, :cells] = cross.T
            pairs = basis[: j + 1] * term @ self.gradient - before[: j + 1] * before[j] + after[: j + 1] * after[j]
            for k, by_row in enumerate(pairs):
                other = slice(cells + k, None, terms)
                result[own, other] = result[other, own] = features * by_row @ weighted
        return result

    def moments(self, basis: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sums of the rows' Hessians H, with B the `basis` (terms x cells) and s a row's value.

        They are those of B H B', of s H B', and of s^2 B H B'.
        """
        factors = self.weights * np.array([np.ones(len(values)), values, values**2])
        total = (factors @ self.gradient.T)[:, None] * basis
        for sign, chances in ((-1, self.before), (1, self.after)):
            scaled = factors[:, None] * (basis @ chances)
            total += sign * (scaled.reshape(-1, len(values)) @ chances.T).reshape(total.shape)
        return total[0] @ basis.T, total[1].T, total[2] @ basis.T


def sum_over_chunks(
    task: Callable[[slice], Any], rows: int, cells: int, thread_pool: ThreadPool, least: int = 0
) -> Any:
    """The sum of task(chunk) over chunks of rows, in an order that does not depend on the number of threads.

    A task whose result is large should ask for at `least` so many rows that adding it up is cheap beside making it.
    """
    size = max(_CHUNK_CELLS // cells, _LEAST_CHUNK, least)
    chunks = [slice(first, first + size) for first in range(0, rows, size)]
    pieces = min(len(chunks), _MOST_PIECES)

    def piece(k: int) -> Any:
        total = task(chunks[k])
        for chunk in chunks[k + pieces :: pieces]:
            total = add([total, task(chunk)])
        return total

    return add(thread_pool.map(piece, pieces))
