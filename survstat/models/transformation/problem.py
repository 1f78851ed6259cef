"""The matrix layer: the profile likelihood as a function of linear coefficients."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from survstat._util.ordering import group_order, order_of
from survstat.data.surv import Surv
from survstat.linear.centred import gram
from survstat.losses.baseline_hessian import Network
from survstat.losses.transformation import State, TransformationLoss
from survstat.optimize.likelihood import Optimum, fit_likelihood

_MOST_FAILURES = 6  # of the search for the baseline
_PERFECT = 1e-3  # a loss at which every row's outcome is as good as certain
_ABSURD = 5.0  # a coefficient times its column's standard deviation


class _Hopeless(Exception):
    """The coefficients are leaving the range in which the baseline can follow them."""


class Curvature(NamedTuple):
    information: np.ndarray  # of the coefficients, with the baseline profiled out
    drift: np.ndarray  # the derivative of the best baseline in each coefficient, as columns x nodes of the support
    network: Network  # the curvature in the baseline
    place: np.ndarray  # of each node in the support


class TransformationProblem:
    """The loss at scores = (x - centres) @ beta + offset. It keeps its rows in order of stratum and time.

    Attributes:
        order: The position in the data of each of its rows.
        centres: For each stratum, the means of the columns and then of the offset.
    """

    def __init__(
        self,
        x: np.ndarray,
        y: Surv,
        weights: np.ndarray | None,
        offset: np.ndarray | None,
        strata: np.ndarray | None,
        odds: bool,
    ) -> None:
        order = order_of(y.time)[0]
        self.order = order = order if strata is None else order[group_order(order, strata)]
        strata = None if strata is None else strata[order].astype(np.intp)
        self.loss = TransformationLoss(y[order], strata, None if weights is None else weights[order], odds)

        sizes = np.array([len(y)]) if strata is None else np.bincount(strata)
        firsts = sizes.cumsum() - sizes
        matters = self.loss.nodes[2] > self.loss.nodes[0]
        # A column that is constant where it matters must become exactly 0, to be seen as aliased with the baseline.
        anchors = np.maximum(np.maximum.reduceat(np.arange(len(y)) * matters, firsts), firsts)
        counts = np.maximum(np.add.reduceat(matters.astype(float), firsts), 1)
        idle = np.flatnonzero(~matters)
        columns = np.empty((x.shape[1] + 1, len(y)))
        self.centres = np.zeros((len(sizes), x.shape[1] + 1))
        sources = [*x.T, np.zeros(len(y)) if offset is None else offset]
        for column, source, centre in zip(columns, sources, self.centres.T, strict=True):
            source.take(order, out=column, mode="clip")
            centre += column[anchors]
            column -= centre if strata is None else centre[strata]
            column[idle] = 0
            means = np.add.reduceat(column, firsts) / counts
            column -= means if strata is None else means[strata]
            column[idle] = 0
            centre += means
        self.columns = columns[:-1]
        self._offset = columns[-1]
        self._evaluations = 0
        self._last: tuple[bytes, State] | None = None
        self._curved: tuple[bytes, Curvature] | None = None

    def at(self, beta: np.ndarray) -> State:
        """The state under the first `len(beta)` columns."""
        if self._last is None or self._last[0] != beta.tobytes():
            self._evaluations += 1
            self._last = beta.tobytes(), self.loss.evaluate(beta @ self.columns[: len(beta)] + self._offset)
        return self._last[1]

    def _moments(self, state: State, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The gradient in the coefficients, and the columns' means over the rows that are not yet fitted perfectly.

        The baseline absorbs any shift of a column, but only to within the error of its search. Shifting to these
        means keeps that error from drowning the little information that is left as a coefficient diverges.
        """
        size = np.abs(state.gradient)
        shift = self.columns[:count] @ size / max(size.sum(), 1e-300)
        return self.columns[:count] @ state.gradient - shift * state.gradient.sum(), shift

    def _gram(self, shift: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return gram(self.columns[: len(shift)], shift, weights, 0, len(weights))

    def _by_node(self, values: np.ndarray, place: np.ndarray) -> sparse.csr_array:
        """Rows x nodes of the support, from the rows' values at their three nodes."""
        layout = values[:, :3].ravel(), place[self.loss.nodes.T].ravel(), 3 * np.arange(len(values) + 1)
        return sparse.csr_array(layout, shape=(len(values), place[-1] + 1))

    def curvature(self, beta: np.ndarray) -> Curvature:
        """The exact Hessian of the profile likelihood, which is the Schur complement of the baseline's."""
        if self._curved is not None and self._curved[0] == beta.tobytes():
            return self._curved[1]
        state = self.at(beta)
        count = len(beta)
        second = state.terms.derivatives(True)
        second *= self.loss.weights[:, None]
        shift = self._moments(state, count)[1]

        def profile(network: Network, place: np.ndarray) -> Curvature:
            gather = self._by_node(second, place).T
            cross, drift = np.empty((2, count, place[-1] + 1))
            for j in range(count):
                cross[j] = gather @ (self.columns[j] - shift[j])
                drift[j] = network.solve(-cross[j], 1e-7)
                if len(network.a):  # this leaves only the square of an iterative solution's error
                    cross[j] += cross[j] + network.times(drift[j])
            information = self._gram(shift, np.ascontiguousarray(second[:, 3])) + cross @ drift.T
            absorbed = 1 / self.loss.baseline(state)[1][self.loss.support(state)]
            for j in range(count):
                drift[j] -= shift[j] * absorbed
            return Curvature((information + information.T) / 2, drift, network, place)

        self._curved = None  # frees its arrays first
        self._curved = beta.tobytes(), self.loss.on_support(state, profile)
        return self._curved[1]

    @cached_property
    def _rough_information(self) -> np.ndarray:
        """Events x covariance. An event tells less about an odds ratio than about a hazard ratio."""
        weights = self.loss.weights
        _, a, b = self.loss.nodes
        events = max(float(weights @ (b > a)), float(weights.mean()))
        return self._gram(
            np.zeros(len(self.columns)), weights * (events / weights.sum() / (2.5 if self.loss.odds else 1))
        )

    def fit(self, start: np.ndarray, penalty: np.ndarray, maxit: int = 500) -> tuple[Optimum, float, float]:
        """The optimum of the loss plus sum(penalty * beta^2) / 2, its log-likelihood, and its degrees of freedom."""
        count = len(start)
        ridge = np.diag(penalty)
        unit = float(self.loss.weights.mean())
        best = start
        lowest = np.inf
        failures = 0

        def objective(beta: np.ndarray) -> tuple[float, np.ndarray]:
            state = self.at(beta)
            return state.value + float(penalty @ beta**2) / 2, self._moments(state, count)[0] + penalty * beta

        def watched(beta: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best, lowest, failures
            value, gradient = objective(beta)
            failures = failures + (np.isfinite(value) and not self.at(beta).converged)
            was_lowest = lowest
            if value < lowest:
                best = beta
                lowest = value
            if failures > _MOST_FAILURES or value < _PERFECT * unit < was_lowest < np.inf:
                raise _Hopeless
            return value, gradient

        def hessian(beta: np.ndarray) -> np.ndarray:
            return self.curvature(beta).information + ridge

        guess = self._rough_information[:count, :count] + ridge
        try:
            optimum = fit_likelihood(watched, hessian, start, guess, maxit, unit)
        except _Hopeless:
            optimum = fit_likelihood(objective, hessian, best, guess, 0, unit)
            optimum = optimum._replace(converged=False, iterations=self._evaluations)
        if maxit and not optimum.converged:
            optimum = optimum._replace(
                diverging=np.abs(optimum.parameters) * self.columns[:count].std(axis=1) > _ABSURD
            )
        df = np.count_nonzero(~optimum.aliased) - float(penalty @ optimum.covariance.diagonal())
        state = self.at(optimum.parameters)
        return optimum._replace(converged=optimum.converged and state.converged), -state.value, df

    def last_curvature(self, beta: np.ndarray) -> Curvature:
        """The curvature at the fit. The optimiser's last one serves, if only its final small step lies between."""
        if self._curved is not None:
            step = np.frombuffer(self._curved[0]) - beta
            curvature = self._curved[1]
            near = step @ self._rough_information @ step < 1e-8 * self.loss.weights.mean()
            if near and np.array_equal(curvature.place, self.loss.support(self.at(beta)).cumsum() - 1):
                return curvature
        return self.curvature(beta)

    def score_residuals(self, beta: np.ndarray) -> np.ndarray:
        """Each row's share of the profile score, before its weight, as columns x rows in the order of the data."""
        first = -self.at(beta).terms.derivatives(False)
        curvature = self.last_curvature(beta)
        spread = self._by_node(first, curvature.place)
        out = np.empty(self.columns.shape)
        for j, drift in enumerate(curvature.drift):
            out[j, self.order] = self.columns[j] * first[:, 3] + spread @ drift
        return out
