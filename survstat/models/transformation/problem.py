"""The matrix layer: the profile likelihood as a function of linear coefficients.

See "The profile likelihood" in docs/methods/transformation.md.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from survstat._util.ordering import group_order, order_of
from survstat._util.threads import serial_blas
from survstat.data.rows import Rows
from survstat.linear.matrix import DesignMatrix
from survstat.linear.penalty import Penalty
from survstat.linear.standardise import Moments
from survstat.losses.baseline_hessian import BaselineHessian
from survstat.losses.transformation import State, TransformationLoss
from survstat.optimize.likelihood import PenalisedFit, fit_penalised
from survstat.optimize.profile import Likelihood

MAXIT = 500

_MOST_FAILURES = 6  # of the search for the baseline, after which the coefficients are taken to be diverging
_PERFECT = 1e-3  # a loss at which every row's outcome is as good as certain
_ABSURD = 5.0  # a coefficient times its column's standard deviation: a ratio of 150
SOLVE_TOLERANCE = 1e-7  # of the baseline's derivative. The information's error is its square
_ODDS_INFORMATION = 0.4  # roughly what an event tells about a log odds ratio, against 1 for a log hazard ratio
_NEAR = 1e-8  # a squared distance, in standard errors, over which the curvature does not change


class _Diverging(Exception):
    """The coefficients are leaving the range in which the baseline can follow them."""


class ProfileCurvature(NamedTuple):
    """The second derivatives at some coefficients and their best baseline."""

    information: np.ndarray  # of the coefficients, with the baseline profiled out
    dcumhaz_dbeta: np.ndarray  # the derivative of the best baseline, as columns x nodes of the support
    place: np.ndarray  # of each node in the support


def with_ridge(penalty: Penalty, ridge: float, rows: Rows) -> Penalty:
    """The terms' own `penalty`, and a ridge on the other columns of `rows`, standardised."""
    return penalty.with_ridge(ridge, Moments.of(rows.matrix).sd ** 2) if ridge else penalty


@contextmanager
def problem_of(rows: Rows, odds: bool) -> Iterator["TransformationProblem"]:
    """The problem of these rows, for a `with` block in which it may overflow without a warning."""
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        yield TransformationProblem(rows, odds)


class TransformationProblem:
    """The loss at scores = (x - centres) @ beta + offset. It keeps its rows in order of stratum and time.

    Attributes
    ----------
    order : ndarray
        The position in the data of each of its rows.
    centres : ndarray
        For each stratum, the means of the columns and then of the offset.
    last_times : ndarray
        The end of each stratum's follow-up.
    """

    def __init__(self, rows: Rows, odds: bool) -> None:
        order = order_of(rows.y.time)[0]
        self.order = order if rows.strata is None else order[group_order(order, rows.strata.codes)]
        y = rows.y[self.order]
        strata = rows.stratum_codes()[self.order]
        weights = None if rows.weights is None else rows.weights[self.order]
        self.loss = TransformationLoss(y, None if rows.strata is None else strata, weights, odds)

        sizes = np.bincount(strata)
        self.last_times = np.maximum.reduceat(np.where(y.event, y.upper, y.lower), sizes.cumsum() - sizes)
        columns = np.zeros((rows.matrix.shape[1] + 1, len(y)))  # and then the offset
        for which, chunk in rows.matrix.column_chunks():
            chunk.T.take(self.order, axis=1, out=columns[which], mode="clip")  # the default mode would use a buffer
        if rows.offset is not None:
            columns[-1] = rows.offset[self.order]
        self.centres = _centre_within(columns, sizes, informative=self.loss.nodes[2] > self.loss.nodes[0])
        self._columns = columns[:-1]
        self._matrix = DesignMatrix.of(self._columns.T)
        self._offset = columns[-1]

        self._evaluations = 0
        self._last_state: tuple[bytes, State] | None = None
        self._last_curvature: tuple[bytes, ProfileCurvature] | None = None

    def at(self, beta: np.ndarray) -> State:
        """The loss at the best baseline for these coefficients."""
        if self._last_state is None or self._last_state[0] != beta.tobytes():
            self._evaluations += 1
            self._last_state = beta.tobytes(), self.loss.evaluate(self._matrix.matvec(beta) + self._offset)
        return self._last_state[1]

    def _shift(self, state: State) -> np.ndarray:
        """The columns' means over the rows that are not yet fitted perfectly.

        The baseline absorbs any shift of a column, but only to within the error of its search. Shifting to these
        means keeps that error from drowning the little information that is left as a coefficient diverges.
        """
        size = np.abs(state.gradient)
        return self._matrix.rmatvec(size) / max(size.sum(), np.finfo(float).tiny)

    def _objective(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        state = self.at(beta)
        return state.value, self._matrix.rmatvec(state.gradient) - self._shift(state) * state.gradient.sum()

    def _by_node(self, values: np.ndarray, place: np.ndarray) -> sparse.csr_array:
        """Rows x nodes of the support, from the rows' values at their three nodes."""
        layout = values[:, :3].ravel(), place[self.loss.nodes.T].ravel(), 3 * np.arange(len(values) + 1)
        return sparse.csr_array(layout, shape=(len(values), place[-1] + 1))

    def curvature(self, beta: np.ndarray) -> ProfileCurvature:
        """The exact Hessian of the profile likelihood, which is the Schur complement of the baseline's."""
        if self._last_curvature is not None and self._last_curvature[0] == beta.tobytes():
            return self._last_curvature[1]
        state = self.at(beta)
        second = state.terms.derivatives(True)
        second *= self.loss.weights[:, None]
        shift = self._shift(state)

        def profile(hessian: BaselineHessian, place: np.ndarray) -> ProfileCurvature:
            to_nodes = self._by_node(second, place).T
            cross = np.empty((len(beta), hessian.size))
            derivative = np.empty_like(cross)
            for j, column in enumerate(self._columns):
                cross[j] = to_nodes @ (column - shift[j])
                derivative[j] = hessian.solve(-cross[j], SOLVE_TOLERANCE)
                if not hessian.is_tridiagonal:  # this leaves only the square of an iterative solution's error
                    cross[j] += cross[j] + hessian.matvec(derivative[j])
            information = self._matrix.centred(shift).gram(second[:, 3]) + cross @ derivative.T
            absorbed = 1 / self.loss.baseline(state)[1][self.loss.support(state)]
            for j, row in enumerate(derivative):
                row -= shift[j] * absorbed
            return ProfileCurvature((information + information.T) / 2, derivative, place)

        self._last_curvature = None  # frees its arrays first
        self._last_curvature = beta.tobytes(), self.loss.on_support(state, profile)
        return self._last_curvature[1]

    def _information(self, beta: np.ndarray) -> np.ndarray:
        return self.curvature(beta).information

    @cached_property
    def _rough_information(self) -> np.ndarray:
        """The columns' covariance times the number of events, which is about the information where beta is 0."""
        weights = self.loss.weights
        _, lower, upper = self.loss.nodes
        events = max(float(weights @ (upper > lower)), float(weights.mean()))
        if self.loss.odds:
            events *= _ODDS_INFORMATION
        return self._matrix.gram(weights * (events / weights.sum()))

    def likelihood(self) -> Likelihood:
        """That of the coefficients, with the baseline profiled out."""
        return Likelihood(self._objective, self._information, self._rough_information, float(self.loss.weights.mean()))

    def fit(self, start: np.ndarray, penalty: Penalty, maxit: int = MAXIT) -> PenalisedFit:
        """The maximum of the profile likelihood less the `penalty`."""
        unit = float(self.loss.weights.mean())
        best = start
        lowest = np.inf
        failures = 0

        def watched_objective(beta: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best, lowest, failures
            value, gradient = self._objective(beta)
            if np.isfinite(value) and not self.at(beta).converged:
                failures += 1
            penalised = value + penalty.value(beta)
            became_perfect = penalised < _PERFECT * unit < lowest < np.inf
            if penalised < lowest:
                best = beta
                lowest = penalised
            if failures > _MOST_FAILURES or became_perfect:
                raise _Diverging
            return value, gradient

        guess = self._rough_information
        try:
            result = fit_penalised(watched_objective, self._information, start, guess, penalty, maxit, unit)
            optimum = result.optimum
        except _Diverging:
            result = fit_penalised(self._objective, self._information, best, guess, penalty, 0, unit)
            optimum = result.optimum._replace(converged=False, iterations=self._evaluations)
        if maxit and not optimum.converged:
            optimum = optimum._replace(diverging=np.abs(optimum.parameters) * self._columns.std(axis=1) > _ABSURD)
        state = self.at(optimum.parameters)
        optimum = optimum._replace(converged=optimum.converged and state.converged)
        return result._replace(optimum=optimum, loglik=-state.value)

    def curvature_at_fit(self, beta: np.ndarray) -> ProfileCurvature:
        """As `curvature`, but the optimiser's last one serves, if only its final small step lies between."""
        if self._last_curvature is not None:
            step = np.frombuffer(self._last_curvature[0]) - beta
            curvature = self._last_curvature[1]
            near = step @ self._rough_information @ step < _NEAR * self.loss.weights.mean()
            if near and np.array_equal(curvature.place, self.loss.support(self.at(beta)).cumsum() - 1):
                return curvature
        return self.curvature(beta)

    def score_residuals(self, beta: np.ndarray) -> np.ndarray:
        """Each row's share of the profile score, before its weight, as columns x rows in the order of the data."""
        first = -self.at(beta).terms.derivatives(False)
        curvature = self.curvature_at_fit(beta)
        by_node = self._by_node(first, curvature.place)
        out = np.empty(self._columns.shape)
        for j, derivative in enumerate(curvature.dcumhaz_dbeta):
            out[j, self.order] = self._columns[j] * first[:, 3] + by_node @ derivative
        return out


def _centre_within(columns: np.ndarray, sizes: np.ndarray, informative: np.ndarray) -> np.ndarray:
    """Centre `columns` in place within strata of these `sizes`, and return the centres as strata x columns.

    Only the `informative` rows count, and the others become 0. A column that is constant among those of a stratum
    becomes exactly 0, so that it is seen to be aliased with the baseline.
    """
    firsts = sizes.cumsum() - sizes
    anchors = np.maximum(np.maximum.reduceat(np.arange(len(informative)) * informative, firsts), firsts)
    counts = np.maximum(np.add.reduceat(informative.astype(float), firsts), 1)
    others = np.flatnonzero(~informative)
    centres = columns.T[anchors]
    for column, centre in zip(columns, centres.T, strict=True):
        column -= centre.repeat(sizes)
        column[others] = 0
        means = np.add.reduceat(column, firsts) / counts
        column -= means.repeat(sizes)
        column[others] = 0
        centre += means
    return centres
