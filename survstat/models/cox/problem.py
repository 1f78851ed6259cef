"""The matrix layer: Cox's likelihood as a function of linear coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from survstat._util.shards import add
from survstat._util.threads import ThreadPool, thread_count
from survstat.linear.centred import gram
from survstat.linear.products import Products, Scores
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.models.cox.residuals import quadratic
from survstat.optimize.likelihood import Optimum, fit_likelihood

_PIECE_CELLS = 100_000
_MOST_PIECES = 32
_PARTIAL_CELLS = 4_000_000  # in the pieces' partial cross-products
_HELD_CELLS = 200_000
_BLOCK_CELLS = 50_000
_SAMPLE_ROWS = 4000


def thread_pool_for(x: np.ndarray, n_jobs: int | None) -> ThreadPool:
    """Threads, if the matrix is large enough to gain from them."""
    size = thread_count(n_jobs)
    return ThreadPool(size if x.size >= 2 * _PIECE_CELLS else 1)


def _pieces(columns: np.ndarray) -> int:
    """A power of two that depends on the data alone, so that results do not depend on the threads."""
    return 1 << (max(min(columns.size // _PIECE_CELLS, columns.shape[1] // 500, _MOST_PIECES), 1).bit_length() - 1)


class CoxSums(ABC):
    """The sums over rows that a fit needs, wherever the rows are, and the fit that is made of them.

    Attributes:
        centre: The columns' means. That of a constant column is exact.
        variances: The columns' variances.
    """

    centre: np.ndarray
    variances: np.ndarray

    @abstractmethod
    def objective(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient."""

    def value(self, beta: np.ndarray) -> float:
        return self.objective(beta)[0]

    @abstractmethod
    def information(self, beta: np.ndarray) -> np.ndarray:
        """The exact Hessian."""

    @abstractmethod
    def rough_information(self) -> np.ndarray:
        """Events x covariance."""

    @abstractmethod
    def score_spread(self, beta: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """The cross-products of the clusters' scores, or else the rows': the middle of the sandwich."""

    @property
    @abstractmethod
    def unit(self) -> float:
        """The mean case weight."""

    def fit(self, start: np.ndarray, ridge: float = 0, maxit: int = 500) -> tuple[Optimum, float, float]:
        """The optimum under a ridge on standardised columns, its log-likelihood, and its degrees of freedom."""
        penalty = ridge * self.variances if ridge else None
        optimum = self.solve(start, penalty, maxit)
        loglik = -optimum.value
        df = float(np.count_nonzero(~optimum.aliased))
        if penalty is not None:
            loglik += float(penalty @ optimum.parameters**2) / 2
            df -= float(penalty @ optimum.covariance.diagonal())
        return optimum, loglik, df

    def solve(self, start: np.ndarray, penalty: np.ndarray | None = None, maxit: int = 500) -> Optimum:
        """Minimise the loss plus sum(penalty * beta^2) / 2."""
        if penalty is None:
            return fit_likelihood(self.objective, self.information, start, self.rough_information(), maxit, self.unit)
        ridge = np.diag(penalty)

        def objective(beta: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.objective(beta)
            return value + float(penalty @ beta**2) / 2, gradient + penalty * beta

        guess = self.rough_information() + ridge
        return fit_likelihood(objective, lambda beta: self.information(beta) + ridge, start, guess, maxit, self.unit)

    def score_tests(self, init: np.ndarray, kept: np.ndarray, robust: bool, cluster: np.ndarray | None) -> np.ndarray:
        """The score test of the `kept` coefficients, and then if `robust` that with the sandwich variance."""
        score = self.objective(init)[1][kept]
        spreads = [self.information(init)]
        if robust:
            spreads.append(self.score_spread(init, cluster))
        return np.array([quadratic(score, spread[np.ix_(kept, kept)]) for spread in spreads])


def rough_information(cross: np.ndarray, rows: int, variances: np.ndarray, events: float) -> np.ndarray:
    """Events x covariance. The correlations come from a sample, but not the variances: it can miss a rare level."""
    scale = np.sqrt(variances / np.maximum(cross.diagonal(), 1e-300 + variances))
    cross = cross * (scale * scale[:, None])
    np.fill_diagonal(cross, variances * (1 + 2 / rows))
    return cross * events


class CoxProblem(CoxSums):
    """The loss at scores = (x - centre) @ beta + offset. `x` is rows x columns, and not copied if in Fortran order."""

    def __init__(
        self,
        loss: CoxLoss,
        x: np.ndarray,
        offset: np.ndarray | None,
        thread_pool: ThreadPool,
        centre: np.ndarray | None = None,
    ) -> None:
        self.loss = loss
        self.columns = np.ascontiguousarray(x.T, dtype=float)
        self._thread_pool = thread_pool
        self._offset = None if offset is None else offset - offset.mean()
        self._pieces = _pieces(self.columns)
        self._last: tuple[bytes, Evaluation] | None = None
        if centre is None:
            self.centre = self.columns[:, 0].copy()
            centre = self.centre + self.products(np.ones(len(x))) / len(x)
        self.centre = centre

    def products(self, vector: np.ndarray | None) -> np.ndarray:
        """Each centred column's product with `vector`, or else with itself."""
        self._thread_pool.run(job := Products(self.columns, self.centre, vector, self._pieces), self._pieces)
        return job.result.sum(axis=0) if self._pieces > 1 else job.result[0]

    @cached_property
    def variances(self) -> np.ndarray:  # type: ignore[override]
        return self.products(None) / max(self.columns.shape[1] - 1, 1)

    def at(self, beta: np.ndarray) -> Evaluation:
        if self._last is None or self._last[0] != beta.tobytes():
            self._last = None  # frees its arrays first
            self._thread_pool.run(job := Scores(self.columns, self.centre, beta, self._pieces), self._pieces)
            scores = job.result
            if self._offset is not None:
                scores += self._offset
            self._last = beta.tobytes(), self.loss.evaluate(scores)
        return self._last[1]

    def _gram(self, columns: np.ndarray, centre: np.ndarray | None, weights: np.ndarray) -> np.ndarray:
        """The weighted cross-products of centred columns."""
        p, n = columns.shape
        centre = np.zeros(len(columns)) if centre is None else centre
        pieces = max(min(_pieces(columns), _PARTIAL_CELLS // (p * p + 1)), 1)
        if pieces == 1:
            return gram(columns, centre, weights, 0, n)
        return add(
            self._thread_pool.map(
                lambda i: gram(columns, centre, weights, n * i // pieces, n * (i + 1) // pieces), pieces
            )
        )

    def slot_means(self, at: Evaluation) -> np.ndarray:
        """The risk-weighted mean of each centred column in each slot, as columns x slots."""
        means = np.empty((len(self.columns), self.loss.sums.n_slots))
        layers = self.loss.weighted(at)
        self._thread_pool.map(lambda j: self.loss.means(layers, self.columns[j], self.centre[j], means[j]), len(means))
        return means

    def weighted_information(self, at: Evaluation, means: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """The sum over the slots of their information times a `factor` that is not negative."""
        loss = self.loss
        squares = self._gram(self.columns, self.centre, loss.exposure(at, factor) * loss.weights)
        return squares - self._gram(means, None, loss.slot_events * factor)

    def information(self, beta: np.ndarray) -> np.ndarray:
        loss = self.loss
        at = self.at(beta)
        result = self._gram(self.columns, self.centre, at.expected * loss.weights)
        result -= self._gram(self.slot_means(at), None, loss.slot_events)
        if loss.ties == "exact" and len(result):
            terms = self._thread_pool.map(lambda j: loss.exact_terms(at, self.columns[j] - self.centre[j]), len(result))
            cross = np.array([self.products(c) for c, _ in terms])
            totals = np.array([t for _, t in terms])
            result += cross + cross.T - totals @ totals.T
        return result

    def rough_information(self) -> np.ndarray:
        p, n = self.columns.shape
        stride = max(n // max(_SAMPLE_ROWS, 20 * p), 1)
        sample = np.ascontiguousarray(self.columns[:, ::stride])
        events = float(self.loss.observed.sum())
        cross = self._gram(sample, self.centre, np.ones(sample.shape[1]))
        if stride == 1:
            return cross * (events / n)
        return rough_information(cross, sample.shape[1], self.variances, events)

    def objective(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        at = self.at(beta)
        return at.value, self.products(at.gradient)

    def value(self, beta: np.ndarray) -> float:
        return self.at(beta).value

    @property
    def unit(self) -> float:
        return float(np.add.reduce(self.loss.weights)) / len(self.loss.weights)

    def event_means(self, means: np.ndarray) -> np.ndarray:
        """One column's `slot_means`, averaged over the slots of each event's time. Events are in row order."""
        cells = self._event_cells
        starts = self.loss.slot_starts
        if self.loss.ties != "efron" or len(means) == np.count_nonzero(self.loss.deaths):
            return means[starts[cells]]
        return np.bincount(self.loss.slot_cell, means)[cells] / self.loss.deaths[cells]

    @cached_property
    def events(self) -> np.ndarray:
        """The rows that have events."""
        return np.flatnonzero(self.loss.event)

    @cached_property
    def _event_cells(self) -> np.ndarray:
        return self.loss.cell[self.events].astype(np.intp)

    def schoenfeld(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events' rows in order of stratum and time, and their residuals (columns x events), from `slot_means`."""
        order = self._event_cells.argsort(kind="stable")
        out = np.empty((len(means), len(order)))

        def column(j: int) -> None:
            out[j] = (self.columns[j, self.events] - self.centre[j] - self.event_means(means[j]))[order]

        self._thread_pool.map(column, len(out))
        return self.events[order], out

    def _score_columns(self, beta: np.ndarray, use: Callable[[int, np.ndarray], None], which: range) -> None:
        """Call use(j, residuals) for each column in `which`, on any thread."""
        loss = self.loss
        at = self.at(beta)
        layers = loss.weighted(at)

        def column(j: int) -> None:
            loss.means(layers, self.columns[j], self.centre[j], means := np.empty(loss.sums.n_slots))
            shares = loss.exposure(at, means)
            np.subtract.at(shares, self.events, self.event_means(means))
            del means
            for first in range(0, len(shares), _BLOCK_CELLS // 4):
                rows = slice(first, first + _BLOCK_CELLS // 4)
                shares[rows] += (self.columns[j, rows] - self.centre[j]) * (loss.event[rows] - at.expected[rows])
            use(j, shares)

        self._thread_pool.map(lambda i: column(which[i]), len(which))

    def score_residuals(self, beta: np.ndarray) -> np.ndarray:
        """Each row's share of the score, before its weight, as columns x rows."""
        out = np.empty(self.columns.shape)
        self._score_columns(beta, out.__setitem__, range(len(out)))
        return out

    def score_totals(self, beta: np.ndarray, cluster: np.ndarray | None, which: range | None = None) -> np.ndarray:
        """The weighted score of each cluster (codes from 0), or else of each row, as columns x clusters."""
        which = range(len(self.columns)) if which is None else which
        out = np.empty((len(which), self.columns.shape[1] if cluster is None else cluster.max() + 1))

        def add_up(j: int, shares: np.ndarray) -> None:
            shares *= self.loss.weights
            out[which.index(j)] = shares if cluster is None else np.bincount(cluster, shares)

        self._score_columns(beta, add_up, which)
        return out

    def score_spread(self, beta: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        p, n = self.columns.shape
        if p < 3 or p * n < _HELD_CELLS or (cluster is not None and cluster.max() < n // 2):
            totals = self.score_totals(beta, cluster)
            return totals @ totals.T
        # The totals would be as large as the design, so only two thirds of them are held at a time.
        thirds = [range(k, p, 3) for k in range(3)]
        spread = np.empty((p, p))
        held = self.score_totals(beta, cluster, thirds[0])
        for a, b in zip(thirds, thirds[1:] + thirds[:1], strict=True):
            following = self.score_totals(beta, cluster, b)
            spread[np.ix_(a, a)] = held @ held.T
            spread[np.ix_(a, b)] = held @ following.T
            spread[np.ix_(b, a)] = spread[np.ix_(a, b)].T
            held = following
        return spread
