"""The elastic net along a path of penalties, for any loss of one score a row.

Each step minimises a quadratic model of the loss, plus the penalty, over a working set of columns. The gradient is
always exact, so the model may be old or rough: that costs steps, but does not move the optimum. Anderson's
extrapolation makes up for most of its error, and it is made anew once the steps lost would have paid for that.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.losses.kernel import ScoreKernel
from survstat.optimize.coordinate_path import Path
from survstat.optimize.coordinate_steps import Product, descend

TOLERANCE = 1e-6  # the longest last step of a standardised coefficient
# Up to this many columns in the working set, the model keeps their cross-products. Ridge needs them less.
MOST_GRAM = 4000
MOST_RIDGE_GRAM = 1000
_PIECE_CELLS = 60_000
_BLOCK_CELLS = 4_000_000
_SCREENED_CELLS = 250_000
_WIDEST_STRIDE = 0.25  # in log lambda: past it, the path is followed through values in between


class ScoreLoss(ABC):
    """What the solver needs of a loss. `total` is what its value is divided by."""

    total: float
    kernel = ScoreKernel()  # the quick way to the value and gradient, if there is one

    @abstractmethod
    def evaluate(self, scores: np.ndarray) -> Any:
        """Anything with the `value`, which may be infinite, and its `gradient` in the scores."""

    @abstractmethod
    def curvature(self, at: Any) -> np.ndarray:
        """The diagonal of the Hessian in the scores."""

    def hessian_times(self, at: Any, columns: np.ndarray) -> np.ndarray:
        """Each of `columns` times the Hessian in the scores. A loss that is no sum over rows gains by being exact."""
        return columns * self.curvature(at)


class Solution(NamedTuple):
    beta: np.ndarray
    value: float  # the loss, without the penalty, and not divided by its total
    converged: bool
    diverging: np.ndarray | None  # the columns along which the objective falls for ever


class ElasticNet(Path):
    """Minimises loss(beta @ columns + offset) / total + lam * sum(l1 * |beta| + l2 * beta^2 / 2).

    Args:
        columns: Columns x rows, standardised. They are rearranged in place, to keep the working set at the front.
        l1, l2: Each column's share of the two penalties. A column of zeros stays at zero.

    Attributes:
        null: The solution with only the unpenalised columns.
        pull: The size of each column's gradient there.
    """

    def __init__(
        self,
        loss: ScoreLoss,
        columns: np.ndarray,
        offset: np.ndarray | None,
        l1: np.ndarray,
        l2: np.ndarray,
        thread_pool: ThreadPool,
        tolerance: float = TOLERANCE,
    ) -> None:
        self._loss = loss
        self._columns = columns
        self._l1 = l1
        self._thread_pool = thread_pool
        # Checking the columns outside the working set is bound by memory, and single precision can clear most.
        wide = bool(l1.any()) and columns.size > _SCREENED_CELLS and len(columns) > columns.shape[1] // 10
        self._rough = (columns if wide else columns[:0]).astype(np.float32)
        self._room = room = min(len(columns), MOST_GRAM if l1.any() else MOST_RIDGE_GRAM)
        super().__init__(loss.kernel, loss.total, columns, offset, l1, l2, tolerance, 2 * _PIECE_CELLS, room, wide)
        self.null = Solution(*self._start())
        self.pull = self._pull.copy()
        self._entry = self._lam = float((self.pull[l1 > 0] / l1[l1 > 0]).max(initial=0))
        self._lasso_only = not ((l1 == 0) & (l2 > 0)).any()

    def solve(self, lam: float) -> Solution:
        """The optimum at `lam`, which must be below that of the call before."""
        if self._lasso_only and lam >= self._entry * (1 - 1e-12):
            return self.null
        top = self._lam
        if self._lasso_only and len(self._columns) > 50:  # a leap would let in far too many columns
            span = np.log(top / max(lam, top * 1e-3))
            for between in top * np.exp(-np.arange(_WIDEST_STRIDE, span - 0.1, _WIDEST_STRIDE)):
                self._advance(between, self._lam)
                self._lam = float(between)
        before = self._lam
        self._lam = min(lam, self._entry)
        return Solution(*self._advance(lam, before))

    def _product(self, first: int, stop: int, vector: np.ndarray, across: bool) -> np.ndarray:
        columns = self._columns[first:stop]
        length = columns.shape[across]  # the pieces depend on the data alone, not on the threads
        count = 1 << (max(min(columns.size // _PIECE_CELLS, length // (500 if across else 4), 16), 1).bit_length() - 1)
        self._thread_pool.run(job := Product(columns, vector, across, count), count)
        return job.result

    def _screened_pull(self, gradient: np.ndarray, lam: float) -> np.ndarray:
        slopes = gradient / self._loss.total
        outside = self._order[self._size :]
        parts = np.array_split(self._rough, 2 if self._rough.size > 1_000_000 else 1)
        single = slopes.astype(np.float32)
        pull = np.abs(
            np.concatenate(self._thread_pool.map(lambda i: parts[i] @ single, len(parts)))[outside], dtype=float
        )
        # Rounding is about 1e-7 of the sum of the products' sizes, and standardised columns are about 1.
        near = np.flatnonzero(pull + 1e-4 * np.abs(slopes).sum() > lam * self._l1[outside])
        pull[near] = np.abs(self._columns[self._size + near] @ slopes)
        return pull

    def _extend_model(self, scores: np.ndarray, l2: np.ndarray, anew: bool) -> None:
        """Give the model the columns that it lacks, of which there are some. If `anew`, it is made at these scores."""
        loss = self._loss
        size = self._size
        columns = self._columns[: self._size]
        if anew or size > self._room:
            self._model_at = loss.evaluate(scores.copy())
        if size > self._room:
            curvature = loss.curvature(self._model_at) / loss.total
            self._diagonal = curvature, np.einsum("ij,ij,j->i", columns, columns, curvature)
            return
        while (first := self._model.size) < size:
            stop = min(size, first + max(min(_BLOCK_CELLS // columns.shape[1], 128), 8))
            self._model.extend(np.ascontiguousarray(self._cross_products(first, stop)) / loss.total, l2[first:stop])

    def _cross_products(self, first: int, stop: int) -> np.ndarray:
        """The loss's Hessian between these columns and all up to `stop`."""
        new = self._columns[first:stop]
        old = self._columns[:stop]
        if old.shape[1] > 10_000:  # on fewer rows, the threads would only wait for the GIL
            parts = np.array_split(new, min(len(new), 8))
            bent = np.vstack(
                self._thread_pool.map(lambda i: self._loss.hessian_times(self._model_at, parts[i]), len(parts))
            )
        else:
            bent = self._loss.hessian_times(self._model_at, new)
        if old.size <= 2 * _PIECE_CELLS:
            return bent.dot(old.T)
        halves = np.array_split(old, 2)
        return np.hstack(self._thread_pool.map(lambda i: bent @ halves[i].T, 2))

    def _descend(self, beta: np.ndarray, gradient: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> np.ndarray:
        return descend(self._columns[: self._size], *self._diagonal, beta, gradient, l1, l2, 2)
