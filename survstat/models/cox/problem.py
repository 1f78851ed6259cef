"""The matrix layer: Cox's partial likelihood as a function of linear coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from survstat._util.threads import ThreadPool, thread_count
from survstat.data.rows import Rows, codes_of
from survstat.linear.matrix import DesignMatrix, count_pieces
from survstat.linear.penalty import Penalty
from survstat.linear.standardise import Moments
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.models.cox.baseline import cumhaz_derivative
from survstat.models.cox.columns import by_column
from survstat.models.cox.information import Information
from survstat.models.cox.sandwich import Scores, score_crossproduct
from survstat.optimize.likelihood import PenalisedFit, fit_penalised
from survstat.results.inference import Inference

# The preconditioner's correlations come from about this many rows, which puts them within 0.02 or so.
_SAMPLE_ROWS = 4000
_SAMPLE_ROWS_A_COLUMN = 20  # or more, so that the sample's matrix is well conditioned


def loss_of(rows: Rows, ties: str) -> CoxLoss:
    """That of the rows, with their strata and weights."""
    return CoxLoss(rows.y, codes_of(rows.strata), rows.weights, ties)


def thread_pool_for(matrix: DesignMatrix, n_jobs: int | None) -> ThreadPool:
    """Threads, if the matrix is large enough to gain from sharing out its columns."""
    size = thread_count(n_jobs)
    return ThreadPool(size if count_pieces(*matrix.shape) > 1 else 1)


class CoxLikelihood(ABC):
    """What a fit needs of the partial likelihood, whether the rows are in memory or on Dask.

    Attributes
    ----------
    centre : ndarray
        The columns' means. That of a constant column is exact.
    variances : ndarray
        The columns' variances.
    mean_weight : float
        The mean case weight.
    """

    centre: np.ndarray
    variances: np.ndarray
    mean_weight: float

    @abstractmethod
    def objective(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log partial likelihood, and its gradient."""

    def value(self, beta: np.ndarray) -> float:
        """Minus the log partial likelihood."""
        return self.objective(beta)[0]

    @abstractmethod
    def information(self, beta: np.ndarray) -> np.ndarray:
        """The exact Hessian of the objective."""

    @abstractmethod
    def rough_information(self) -> np.ndarray:
        """A cheap guess at the Hessian, for the search: the number of events times the columns' covariance."""

    @abstractmethod
    def score_crossproduct(self, beta: np.ndarray) -> np.ndarray:
        """The middle of the sandwich: the sum of the outer products of the clusters' scores, or else the rows'."""

    def with_ridge(self, penalty: Penalty, ridge: float) -> Penalty:
        """The terms' own `penalty`, and a ridge on the other columns, standardised."""
        return penalty.with_ridge(ridge, self.variances) if ridge else penalty

    def fit(self, start: np.ndarray, penalty: Penalty, maxit: int = 500) -> PenalisedFit:
        """The optimum under a `penalty`, with its log-likelihood and its degrees of freedom."""
        guess = self.rough_information()
        return fit_penalised(self.objective, self.information, start, guess, penalty, maxit, self.mean_weight)

    def score_tests(self, init: np.ndarray, inference: Inference, penalty: Penalty) -> np.ndarray:
        """The score statistic at `init`; then, if the `inference` is robust, that with the sandwich's variance.

        With smooths it is Gray's, whose variance has the `penalty` added, so that it has the effective df.
        """
        score = self.objective(init)[1]
        added_to = (penalty if penalty.smooths() else Penalty()).added_to
        variances = [self.information, self.score_crossproduct] if inference.robust else [self.information]
        return np.array([inference.score_test(score, added_to(variance(init))).chisq for variance in variances])


def sampled_information(cross: np.ndarray, rows: int, variances: np.ndarray, events: float) -> np.ndarray:
    """The events times a covariance, from the centred cross-products of a sample of so many `rows`.

    Only the correlations are the sample's, since it can miss a rare level. They are shrunk, so as to be invertible.
    """
    squares = np.maximum(cross.diagonal(), variances)
    scale = np.sqrt(np.divide(variances, squares, out=np.zeros(len(squares)), where=squares > 0))
    covariance = cross * (scale * scale[:, None])
    np.fill_diagonal(covariance, variances * (1 + 2 / rows))
    return covariance * events


class CoxProblem(CoxLikelihood):
    """The loss at scores = (matrix - centre) @ beta + offset less its mean, for rows in memory.

    The `centre` is by default the columns' means. `cluster` has codes from 0, and matters only to the sandwich.
    """

    def __init__(
        self,
        loss: CoxLoss,
        matrix: DesignMatrix,
        offset: np.ndarray | None,
        thread_pool: ThreadPool,
        centre: np.ndarray | None = None,
        cluster: np.ndarray | None = None,
    ) -> None:
        self.loss = loss
        self.thread_pool = thread_pool
        self._uncentred = matrix
        self.centre = self._moments.mean if centre is None else centre
        self.matrix = matrix.centred(self.centre)
        self.mean_weight = float(loss.weights.mean())
        self._offset = None if offset is None else offset - offset.mean()
        self._cluster = cluster
        self._last: tuple[bytes, Evaluation] | None = None

    @cached_property
    def _moments(self) -> Moments:
        return Moments.of(self._uncentred, pool=self.thread_pool)

    @property
    def variances(self) -> np.ndarray:  # type: ignore[override]
        return self._moments.sd**2

    def at(self, beta: np.ndarray) -> Evaluation:
        """The loss at `beta`. The last evaluation is kept."""
        if self._last is None or self._last[0] != beta.tobytes():
            self._last = None  # frees its arrays first
            scores = self.matrix.matvec(beta, self.thread_pool)
            if self._offset is not None:
                scores += self._offset
            self._last = beta.tobytes(), self.loss.evaluate(scores)
        return self._last[1]

    def value(self, beta: np.ndarray) -> float:
        return self.at(beta).value

    def objective(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        at = self.at(beta)
        return at.value, self.matrix.rmatvec(at.gradient, self.thread_pool)

    def information(self, beta: np.ndarray) -> np.ndarray:
        return Information(self.loss, self.at(beta), self.matrix, self.thread_pool).total()

    def rough_information(self) -> np.ndarray:
        n, p = self.matrix.shape
        events = float(self.loss.observed.sum())
        stride = max(n // max(_SAMPLE_ROWS, _SAMPLE_ROWS_A_COLUMN * p), 1)
        sample = self.matrix.take(slice(None, None, stride))
        cross = sample.gram(pool=self.thread_pool)
        if stride == 1:
            return cross * (events / n)
        return sampled_information(cross, len(sample), self.variances, events)

    def scores(self, beta: np.ndarray) -> Scores:
        """The clusters' scores at `beta`, which are worked out a column at a time."""
        residuals = self.loss.score_residuals(self.at(beta))
        return Scores(residuals, self.loss.sandwich_weights(self._cluster is not None), self._cluster)

    def score_crossproduct(self, beta: np.ndarray) -> np.ndarray:
        return score_crossproduct([self.scores(beta)], self.matrix, self.thread_pool)

    def by_column(self, compute: Callable[[np.ndarray, float], np.ndarray], length: int) -> np.ndarray:
        """compute(column, its centre) for each column, as columns x `length`."""
        return by_column(compute, self.matrix, range(self.matrix.shape[1]), length, self.thread_pool)

    def score_residuals(self, beta: np.ndarray) -> np.ndarray:
        """Each row's share of the score, before its weight, as columns x rows."""
        return self.by_column(self.loss.score_residuals(self.at(beta)), len(self.matrix))

    def dcumhaz_dbeta(self, beta: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Minus the derivative of the baseline's cumulative hazard in each coefficient, as columns x `cells`."""
        return self.by_column(cumhaz_derivative(self.loss, self.at(beta), cells), len(cells))
