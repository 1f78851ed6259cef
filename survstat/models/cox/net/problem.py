"""The matrix layer: an elastic-net path of Cox's likelihood, on glmnet's scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import group_order, order_of
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows
from survstat.linear.matrix import DesignMatrix
from survstat.linear.standardise import Moments
from survstat.models.cox.net.likelihood import PartialLikelihood
from survstat.optimize.coordinate import TOLERANCE, ElasticNet
from survstat.optimize.coordinate_columns import DenseColumns, MixedColumns
from survstat.optimize.wide_ridge import WideRidge

SATURATED = 0.99  # of the null deviance, as in glmnet
LEAST_ALPHA = 1e-3  # ridge has no lambda that zeroes everything, so its path starts where this alpha's would
_ROUNDING = 1e-13  # of a standardised column's gradient
_LEAST_DEVIANCE = 2e-12  # for each unit of weight. With a smaller null deviance there is nothing to explain


@dataclass(frozen=True)
class NetModel:
    """All that defines the objective, but for lambda.

    Attributes
    ----------
    alpha : float
        The lasso's share of the penalty.
    factors : ndarray
        Each column's penalty factor, rescaled, or infinity if it is excluded.
    standardize : bool
        Whether the penalty is on the coefficients of standardised columns.
    ties : str
    """

    alpha: float
    factors: np.ndarray
    standardize: bool
    ties: str


class PathPoint(NamedTuple):
    """The fit at one lambda."""

    beta: np.ndarray  # in the data's units
    loglik: float
    explained: float  # the share of the null deviance
    converged: bool
    diverging: np.ndarray | None  # the columns that head for infinity

    @property
    def failed(self) -> bool:
        """Whether it stopped short for no known reason, so that the path cannot go on from it."""
        return not self.converged and self.diverging is None


class NetProblem:
    """The path of the `rows` at some `positions`. Nothing is learnt from the other rows.

    Attributes
    ----------
    positions : ndarray
        Those given, in the order that the loss has them.
    moments : Moments
        Each column's weighted mean and standard deviation, with divisor n.
    lambda_max : float
        The least lambda at which every penalised coefficient is zero.
    """

    def __init__(
        self,
        rows: Rows,
        positions: np.ndarray,
        model: NetModel,
        thread_pool: ThreadPool,
        tolerance: float = TOLERANCE,
    ) -> None:
        # In order of time, the loss reads its memory in sequence.
        positions = positions[order_of(rows.y.lower[positions])[0]]
        if rows.strata is not None:
            positions = positions[group_order(positions, rows.strata.codes)]
        self.positions = positions
        self.loss = PartialLikelihood(rows, positions, model.ties)
        offset = None if rows.offset is None else rows.offset[positions] - rows.offset.mean()
        self.null_loglik = -self.loss.evaluate(np.zeros(len(positions)) if offset is None else offset).value
        if not np.isfinite(self.null_loglik):
            raise InputError("the likelihood cannot be evaluated: the offset is too extreme")

        matrix = rows.matrix.take(positions)
        with np.errstate(over="ignore", invalid="ignore"):
            self.moments = Moments.of(matrix, self.loss.cox.weights, sample=False, pool=thread_pool)
        used = (self.moments.sd > 0) & (self.moments.sd < np.inf) & (model.factors < np.inf)
        self._multiplier = np.where(used, self.moments.multiplier(True), 0)
        columns = _standardised(matrix, np.where(used, self.moments.mean, 0), self._multiplier, thread_pool)

        # The solver's columns are always standardised. A penalty in the data's units is a factor for each of them.
        scale = np.ones(len(used)) if model.standardize else np.where(used, self._multiplier, 1)
        factors = np.where(used, model.factors, 1) * scale
        l1 = model.alpha * factors
        l2 = (1 - model.alpha) * factors * scale
        self._solver: ElasticNet | WideRidge
        if isinstance(columns, DenseColumns) and not model.alpha and np.count_nonzero(l2) > len(positions):
            self._solver = WideRidge(self.loss, columns, offset, l2, thread_pool, tolerance)
        else:
            self._solver = ElasticNet(self.loss, columns, offset, l1, l2, thread_pool, tolerance)

        gradient = self._solver.null_gradient
        can_enter = (factors > 0) & (gradient > _ROUNDING)
        lasso_max = float((gradient[can_enter] / factors[can_enter]).max(initial=0))
        self.lambda_max = lasso_max / max(model.alpha, LEAST_ALPHA)

    def path(self, lambdas: np.ndarray) -> Iterator[PathPoint]:
        """The fit at each of the falling `lambdas`."""
        null_deviance = self.loss.deviance(-self.null_loglik)
        is_explicable = null_deviance > _LEAST_DEVIANCE * self.loss.total
        for lam in lambdas.tolist():
            beta, value, converged, diverging = self._solver.solve(lam)
            explained = 2 * (-self.null_loglik - value) / null_deviance if is_explicable else 0.0
            yield PathPoint(beta * self._multiplier, -value, explained, converged, diverging)


def _standardised(
    matrix: DesignMatrix, centre: np.ndarray, multiplier: np.ndarray, thread_pool: ThreadPool
) -> DenseColumns | MixedColumns:
    """The columns of `matrix`, which is overwritten, less their `centre` and times their `multiplier`.

    Sparse columns are not centred, which Cox's likelihood does not notice. A few of them among many dense ones are
    held dense too, which at most doubles the memory, and lets BLAS take all the columns at once.
    """
    dense, sparse = matrix.split
    positions = dense.positions
    values = dense.values
    if sparse is not None and 2 * len(positions) >= matrix.shape[1]:
        positions = np.arange(matrix.shape[1])
        values = matrix.columns(positions)
        sparse = None
    values = np.ascontiguousarray(values.T)
    values -= centre[positions, None]
    values *= multiplier[positions, None]
    if sparse is None:
        return DenseColumns(values, thread_pool)
    others = np.setdiff1d(np.arange(matrix.shape[1]), positions)
    by_column = sparse.tocsc()[:, others]
    by_column.data *= np.repeat(multiplier[others], np.diff(by_column.indptr))
    return MixedColumns(values, by_column, np.concatenate([positions, others]))
