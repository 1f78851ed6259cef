"""The profile likelihood with random effects. See docs/methods/random-effects.md."""

import numpy as np

from survstat.data.rows import Rows
from survstat.fitting.random import WithEffects, add_random_effects
from survstat.formula import ModelFrame
from survstat.losses.baseline_hessian import BaselineHessian
from survstat.models.transformation.problem import SOLVE_TOLERANCE, TransformationProblem
from survstat.optimize.levels import Curvature, Levels
from survstat.optimize.likelihood import PenalisedFit
from survstat.optimize.mixed import MixedLikelihood


def add_effects(frame: ModelFrame, odds: bool, plain: PenalisedFit, maxit: int) -> WithEffects:
    """`add_random_effects` for a frame that has random terms."""
    problem = _ShiftedProblem(frame, odds)
    model = _MixedTransformation(problem, frame)
    return add_random_effects(frame, plain, model, maxit, baseline=True, order=problem.order)


class _ShiftedProblem(TransformationProblem):
    """The problem with something added to the offset of each of its rows."""

    def __init__(self, rows: Rows, odds: bool) -> None:
        super().__init__(rows, odds)
        self._own_offset = self._offset

    def add(self, added: np.ndarray) -> None:
        offset = self._own_offset + added
        if not np.array_equal(offset, self._offset):
            self._offset = offset
            self._last_state = None

    def derivatives(self, beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, and its gradients in the coefficients and the scores."""
        return *self._objective(beta), self.at(beta).gradient

    def second_derivatives(self, beta: np.ndarray, levels: Levels) -> Curvature:
        """Those of the profile likelihood, in which the baseline follows the scores."""
        state = self.at(beta)
        second = state.terms.derivatives(True)
        second *= self.loss.weights[:, None]
        weights = second[:, 3].copy()

        def profile(hessian: BaselineHessian, place: np.ndarray) -> Curvature:
            by_node = self._by_node(second, place)

            def product(column: np.ndarray) -> np.ndarray:
                return weights * column - by_node @ hessian.solve(by_node.T @ column, SOLVE_TOLERANCE)

            product(weights)  # a Hessian that is not definite shows only when it is used
            fixed, cross = levels.products(self._matrix, product)
            among = levels.products(levels.matrix, product)[0] if levels.exact else None
            return Curvature(fixed=fixed, cross=cross, weights=weights, product=product, among=among)

        return self.loss.on_support(state, profile)


class _MixedTransformation(MixedLikelihood):
    def __init__(self, problem: _ShiftedProblem, rows: Rows) -> None:
        self._problem = problem
        self.symmetric = problem.loss.odds
        self.unit = float(problem.loss.weights.mean())
        self.events = float(problem.loss.weights @ rows.y.event[problem.order])

    def evaluate(self, parameters: np.ndarray, added: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        self._problem.add(added)
        return self._problem.derivatives(parameters)

    def curvature(self, parameters: np.ndarray, added: np.ndarray, levels: Levels) -> Curvature:
        self._problem.add(added)
        return self._problem.second_derivatives(parameters, levels)
