"""The partial likelihood with random effects. See docs/methods/random-effects.md."""

from functools import cache

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.fitting.random import WithEffects, add_random_effects
from survstat.formula import ModelFrame
from survstat.linear.matrix import DesignMatrix
from survstat.linear.penalty import Penalty
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.losses.cox_groups import GroupRiskSets
from survstat.models.cox.information import Information
from survstat.models.cox.problem import CoxProblem
from survstat.optimize.levels import Curvature, Levels
from survstat.optimize.likelihood import PenalisedFit
from survstat.optimize.mixed import MixedLikelihood


class MixedCoxProblem(CoxProblem):
    """The problem of a `frame` with random terms. Its `fit` has their effects, which it leaves in `found`."""

    found: WithEffects

    def __init__(self, loss: CoxLoss, frame: ModelFrame, thread_pool: ThreadPool) -> None:
        super().__init__(loss, frame.matrix, frame.offset, thread_pool)
        self._frame = frame

    def fit(self, start: np.ndarray, penalty: Penalty, maxit: int = 500) -> PenalisedFit:
        plain = super().fit(start, penalty, maxit)
        offset = self._frame.offset
        self.found = add_random_effects(self._frame, plain, _MixedCox(self, offset), maxit, baseline=True)
        return self.found.fit

    def score_crossproduct(self, beta: np.ndarray) -> np.ndarray:
        """That of the scores with the effects profiled out, and the variance which the effects themselves add."""
        mixed = self.found.mixed
        levels = self.found.levels
        if mixed is None or levels is None:
            return super().score_crossproduct(beta)
        explained = levels.by_row(mixed.regression)
        offset = mixed.added + explained @ beta
        if self._frame.offset is not None:
            offset += self._frame.offset
        profiled = CoxProblem(self.loss, DesignMatrix.of(self.matrix.to_dense() - explained), offset, self.thread_pool)
        return profiled.score_crossproduct(beta) + (mixed.regression.T * mixed.prior) @ mixed.regression


class _MixedCox(MixedLikelihood):
    def __init__(self, problem: CoxProblem, offset: np.ndarray | None) -> None:
        self._loss = problem.loss
        self._matrix = problem.matrix
        self._pool = problem.thread_pool
        self._offset = offset
        self.unit = problem.mean_weight
        self.events = float(problem.loss.observed.sum())
        self.is_true = type(problem.loss) is CoxLoss  # rather than Fine and Gray's
        self._last: Evaluation | None = None
        self._risk_sets: list[GroupRiskSets] = []

    def _at(self, parameters: np.ndarray, added: np.ndarray) -> Evaluation:
        """The loss there. The last evaluation is kept."""
        scores = self._matrix.matvec(parameters, self._pool)
        scores += added
        if self._offset is not None:
            scores += self._offset
        if self._last is None or not np.array_equal(scores, self._last.scores):
            self._last = None  # frees its arrays first
            self._last = self._loss.evaluate(scores)
        return self._last

    def evaluate(self, parameters: np.ndarray, added: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        at = self._at(parameters, added)
        return at.value, self._matrix.rmatvec(at.gradient, self._pool), at.gradient

    def curvature(self, parameters: np.ndarray, added: np.ndarray, levels: Levels) -> Curvature:
        loss = self._loss
        at = self._at(parameters, added)
        layers = loss.weighted(at)
        weights = at.expected * loss.weights

        def product(column: np.ndarray) -> np.ndarray:
            means = np.empty(loss.sums.n_slots)
            loss.means(layers, column, 0.0, means)
            means *= loss.slot_events
            return weights * column - loss.means_adjoint(layers, means)

        fixed, cross = levels.products(self._matrix, product)
        among = Information(loss, at, levels.matrix, self._pool).total() if levels.exact else None

        @cache
        def diagonal() -> np.ndarray:
            self._risk_sets = self._risk_sets or [GroupRiskSets(loss, codes) for codes in levels.codes]
            lost = np.concatenate([each.squared_shares(layers) for each in self._risk_sets])
            return np.maximum(levels.by_level(weights) - lost, 0)

        known = diagonal if self.is_true else None  # in Fine and Gray's risk sets, rows stay with a changing share
        return Curvature(fixed=fixed, cross=cross, weights=weights, product=product, among=among, diagonal=known)
