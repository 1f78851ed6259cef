"""The elastic net along a path of penalties, for a loss of one score a row. See docs/methods/elastic-net.md.

Each step minimises a quadratic model of the loss, plus the penalty, over a working set of columns. The gradient is
always exact, so the model may be old or rough: that costs steps, but does not move the optimum. Anderson's
extrapolation makes up for most of its error, and it is made anew once the steps lost would have paid for that.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.losses.kernel import ScoreKernel
from survstat.optimize.coordinate_columns import DenseColumns, MixedColumns
from survstat.optimize.coordinate_models import DiagonalModel
from survstat.optimize.coordinate_path import Path

TOLERANCE = 1e-6  # the longest last step of a standardised coefficient

# Up to this many columns in the working set, the model keeps their cross-products.
MOST_GRAM = 4000  # with their Cholesky factor, 256 MB
MOST_RIDGE_GRAM = 1000  # a ridge makes the problem well conditioned, so it needs them less
MOST_SPARSE_GRAM = 200  # unless descent proves slow: each costs a pass over the rows, however few its non-zeros

# A leap in lambda would let far too many columns into the working set, so the path goes through values in between.
_WIDEST_STRIDE = 0.25  # in log lambda
_LEAST_STRIDE = 0.1
_LONGEST_LEAP = np.log(1000)  # by which nearly every column has entered
_FEW_COLUMNS = 50  # which may as well all enter at once

_ROUNDING = 1e-12  # of the lambda at which the first column enters
_THREADED_ROWS = 10_000  # on fewer, threads that multiply by the Hessian would only wait for the GIL
_HESSIAN_PIECES = 8


class ScoreLoss(ABC):
    """What the solver needs of a loss. Adding a constant to every score must leave it unchanged.

    Attributes
    ----------
    total : float
        What its value is divided by.
    kernel : ScoreKernel
        The compiled way to the value and gradient, if there is one.
    """

    total: float
    kernel = ScoreKernel()

    @abstractmethod
    def evaluate(self, scores: np.ndarray) -> Any:
        """Anything with the `value`, which may be infinite, and its `gradient` in the scores."""

    @abstractmethod
    def curvature(self, at: Any) -> np.ndarray:
        """The diagonal of the Hessian in the scores."""

    @abstractmethod
    def hessian_times(self, at: Any, columns: np.ndarray) -> np.ndarray:
        """Each of `columns` (columns x rows) times the Hessian in the scores."""


class Solution(NamedTuple):
    """The optimum at one lambda."""

    beta: np.ndarray
    value: float  # the loss, without the penalty, and not divided by its total
    converged: bool
    diverging: np.ndarray | None  # the columns along which the objective falls for ever


class ElasticNet(Path):
    """Minimises loss(X @ beta + offset) / total + lam * sum(l1 * |beta| + l2 * beta^2 / 2).

    Parameters
    ----------
    columns : DenseColumns or MixedColumns
        X, standardised. The solver rearranges it, to keep the working set at the front.
    l1, l2 : ndarray
        Each column's factor in the two penalties. A column of zeros stays at zero.

    Attributes
    ----------
    null : Solution
        That with only the unpenalised columns.
    null_gradient : ndarray
        The size of each column's gradient there.
    """

    def __init__(
        self,
        loss: ScoreLoss,
        columns: DenseColumns | MixedColumns,
        offset: np.ndarray | None,
        l1: np.ndarray,
        l2: np.ndarray,
        thread_pool: ThreadPool,
        tolerance: float = TOLERANCE,
    ) -> None:
        self._loss = loss
        self._columns = columns
        self._thread_pool = thread_pool
        ceiling = MOST_GRAM if l1.any() else MOST_RIDGE_GRAM
        most_gram = ceiling
        if isinstance(columns, MixedColumns):
            most_gram = min(ceiling, max(MOST_SPARSE_GRAM, columns.n_stored // columns.n_rows))
        super().__init__(loss.kernel, loss.total, columns, offset, l1, l2, tolerance, (most_gram, ceiling))
        self.null = Solution(*self._start())
        self.null_gradient = self._gradient_size.copy()
        self._first_entry = float((self.null_gradient[l1 > 0] / l1[l1 > 0]).max(initial=0))
        self._lam = self._first_entry
        self._selects = not ((l1 == 0) & (l2 > 0)).any()  # whether every penalised column can be held at zero

    def solve(self, lam: float) -> Solution:
        """The optimum at `lam`, which must be below that of the call before."""
        if self._selects and lam >= self._first_entry * (1 - _ROUNDING):
            return self.null
        if self._selects and self._columns.n_columns > _FEW_COLUMNS:
            self._approach(lam)
        before = self._lam
        self._lam = min(lam, self._first_entry)
        return Solution(*self._advance(lam, before))

    def _approach(self, lam: float) -> None:
        """Follow the path down to within a stride of `lam`."""
        leap = min(np.log(self._lam / lam), _LONGEST_LEAP) if lam > 0 else _LONGEST_LEAP
        for between in self._lam * np.exp(-np.arange(_WIDEST_STRIDE, leap - _LEAST_STRIDE, _WIDEST_STRIDE)):
            self._advance(between, self._lam)
            self._lam = float(between)

    def _extend_model(self, scores: np.ndarray, l2: np.ndarray, anew: bool) -> None:
        """Give the model the columns that it lacks, of which there are some. If `anew`, it is made at these scores."""
        loss = self._loss
        if self._size > self._most_gram:
            curvature = loss.curvature(loss.evaluate(scores.copy()))
            self._diagonal_model = DiagonalModel(self._columns, self._size, curvature / loss.total)
            return
        if anew:
            self._model_at = loss.evaluate(scores.copy())
        block_size = self._columns.block_size
        for first in range(self._gram_model.size, self._size, block_size):
            stop = min(first + block_size, self._size)
            rows = self._columns.cross_products(self._hessian_times(self._columns.block(first, stop)), stop)
            self._gram_model.extend(np.ascontiguousarray(rows) / loss.total, l2[first:stop])

    def _hessian_times(self, block: np.ndarray) -> np.ndarray:
        if block.shape[1] <= _THREADED_ROWS:
            return self._loss.hessian_times(self._model_at, block)
        parts = np.array_split(block, min(len(block), _HESSIAN_PIECES))
        products = self._thread_pool.map(lambda i: self._loss.hessian_times(self._model_at, parts[i]), len(parts))
        return np.vstack(products)
