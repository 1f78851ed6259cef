"""The minimiser of Gehan's loss. See "Gehan's estimator" in docs/methods/rank-regression.md.

The loss is piecewise linear, so its corners are rounded, and the minimiser is followed as their width goes to 0.
Once only the pairs that tie at the solution are within the width, that path is a straight line, whose end is exact.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from survstat.losses.gehan import GehanLoss, Ranking
from survstat.models.aftrank.problem import CLOSE_ENOUGH, RankProblem, RankSolution
from survstat.optimize.lbfgs import descend

# Widths, in residual standard deviations
_FIRST_WIDTH = 0.25  # which holds enough pairs to make the loss smooth
_SHRINK = 8.0  # from one width to the next. It is multiplied by itself after a stage that took at most one step
_MOST_SHRINK = 512.0
_LAST_WIDTH = 1e-3  # over rows^2, which is the spacing of the corners: it leaves only the pairs that tie
_LAST_WIDTH_RANGE = (1e-10, 1e-7)  # a narrower one is lost in the rounding of the residuals

# Convergence
_START_TOLERANCE = 1e-3  # over rows: the fall in the loss that L-BFGS-B may leave
_MOST_START_ITERATIONS = 50
_FIRST_TOLERANCE = 1e-11  # of Newton's step at the first width, whose solution decides among flat minima
_TOLERANCE = 1e-3  # at later ones, as a share of the width
_ROUNDING = 1e-14  # of the loss and its gradient
# Where the minimum is flat, a slight ridge about the first, widely rounded, solution picks the nearest point of it.
_RIDGE = 1e-7

# The line search
_FIRST_REACH = 4  # widths of the stage before: the minimiser seldom moves further
_GROWTH = 8  # of a step along which the loss still falls
_LEVEL = (0.1, -0.01)  # it ends where the slope is between these multiples of the first one, which is negative


class _Hessian(NamedTuple):
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        """Along a flat direction, mere rounding in the gradient would make a step, so it is dropped."""
        parts = gradient @ self.eigenvectors
        return -self.eigenvectors @ np.where(np.abs(parts) > _ROUNDING, parts / self.eigenvalues, 0)


class _RoundedLoss:
    """Gehan's loss in z, with its corners rounded to any width, plus the ridge about `anchor`."""

    def __init__(self, problem: RankProblem) -> None:
        self.x = problem.x
        self.loss = GehanLoss(problem.y, problem.event, problem.shares)
        self.event_share = float(problem.shares @ problem.event)  # the loss and its slopes go with it
        self.anchor = np.zeros(problem.rank)
        self._last: tuple[bytes, Ranking] | None = None

    def _ranking(self, z: np.ndarray) -> Ranking:
        if self._last is None or z.tobytes() != self._last[0]:
            self._last = z.tobytes(), self.loss.at(self.x @ z)
        return self._last[1]

    def evaluate(self, z: np.ndarray, width: float) -> tuple[float, np.ndarray]:
        value, by_row = self._ranking(z).evaluate(width)
        away = z - self.anchor
        value = value / self.event_share + _RIDGE / 2 * away @ away
        return value, by_row @ self.x / self.event_share + _RIDGE * away

    def hessian(self, z: np.ndarray, width: float) -> _Hessian:
        values, vectors = np.linalg.eigh(self._ranking(z).curvature(self.x, width) / self.event_share)
        return _Hessian(np.maximum(values, 0) + _RIDGE, vectors)

    def width_derivative(self, z: np.ndarray, width: float) -> np.ndarray:
        """The derivative of the gradient by log(width)."""
        return self._ranking(z).width_derivative(width) @ self.x / self.event_share

    def line_search(self, z: np.ndarray, step: np.ndarray, slope: float, width: float, reach: float) -> np.ndarray:
        """A point along `step` at which the loss is nearly level. Slopes keep their precision where values do not."""
        known = {0.0: slope}

        def slope_at(t: float) -> float:
            if t not in known:
                rate = float(self.evaluate(z + t * step, width)[1] @ step)
                known[t] = 0.0 if _LEVEL[0] * slope < rate < _LEVEL[1] * slope else rate
            return known[t]

        low = 0.0
        t = min(1.0, reach / float(np.linalg.norm(step)))
        while t < 1 and slope_at(t) < 0:
            low = t
            t = min(1.0, _GROWTH * t)
        if slope_at(t) > 0:
            with suppress(RuntimeError):
                t = brentq(slope_at, low, t, xtol=1e-300, rtol=1e-13)  # it ends on a level slope, or on rounding
        return z + t * step


class _Stage(NamedTuple):
    """The minimum at one width."""

    z: np.ndarray
    last_step: np.ndarray  # Newton's, which was too short to be worth a line search
    hessian: _Hessian | None  # None if `z` was close enough without one
    steps: int
    converged: bool


class _Continuation:
    """Follows the minimiser from the first width to the last."""

    def __init__(self, problem: RankProblem, maxit: int) -> None:
        self.loss = _RoundedLoss(problem)
        self._exact = problem.exact
        self._maxit = maxit
        self._n = len(problem.y)
        self._close_enough = CLOSE_ENOUGH / np.sqrt(self._n)
        self._gradient_tolerance = _ROUNDING
        self.last_width = np.clip(_LAST_WIDTH / self._n**2, *_LAST_WIDTH_RANGE) if self._exact else self._close_enough

    def start(self) -> tuple[np.ndarray, int]:
        """A rough minimum at the first width, and the iterations that it took."""

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            return self.loss.evaluate(z, _FIRST_WIDTH)

        # Whitened columns leave the Hessian near a multiple of the identity, which is all that L-BFGS-B needs.
        maxit = min(self._maxit, _MOST_START_ITERATIONS)
        run = descend(objective, *objective(self.loss.anchor), _START_TOLERANCE / self._n, maxit)
        return run.z, run.iterations

    def minimise(self, z: np.ndarray, width: float, reach: float) -> _Stage:
        """Newton's method at one width. A line search first tries a step no longer than `reach`."""
        first = width == _FIRST_WIDTH
        step_tolerance = _FIRST_TOLERANCE if first else _TOLERANCE * width
        steps = 0
        while True:
            gradient = self.loss.evaluate(z, width)[1]
            if not self._exact and np.abs(gradient).max() <= self._gradient_tolerance:
                return _Stage(z, np.zeros(len(z)), None, steps, True)
            hessian = self.loss.hessian(z, width)
            if first and not self._exact:  # only the first width's Hessian says how a gradient moves the estimate
                self._gradient_tolerance = max(self._close_enough * hessian.eigenvalues[0], _ROUNDING)
            step = hessian.newton_step(gradient)
            limits = self._gradient_tolerance + hessian.eigenvalues * step_tolerance
            converged = bool((np.abs(gradient @ hessian.eigenvectors) <= limits).all())
            if converged or steps == self._maxit:
                return _Stage(z, step, hessian, steps, converged)
            z = self.loss.line_search(z, step, float(gradient @ step), width, reach)
            steps += 1

    def extrapolate(self, stage: _Stage, width: float, narrower: float) -> np.ndarray:
        """The minimum at a `narrower` width, if the same pairs stay within it, and otherwise that of the stage."""
        if stage.hessian is None:
            return stage.z
        to_end = -stage.hessian.newton_step(self.loss.width_derivative(stage.z, width))
        kept = narrower / width
        guess = stage.z + (kept * stage.last_step + (1 - kept) * to_end)
        limit = self.loss.evaluate(stage.z, narrower)[0] + _ROUNDING
        return guess if self.loss.evaluate(guess, narrower)[0] <= limit else stage.z


def rough_solution(problem: RankProblem) -> np.ndarray:
    """Roughly the minimiser of the widely rounded loss."""
    return _Continuation(problem, _MOST_START_ITERATIONS).start()[0]


def solve(problem: RankProblem, maxit: int) -> RankSolution:
    """Gehan's estimate, in at most `maxit` iterations at each width."""
    path = _Continuation(problem, maxit)
    z, iterations = path.start()
    width = _FIRST_WIDTH
    shrink = _SHRINK
    while width > 0:
        stage = path.minimise(z, width, _FIRST_REACH * shrink * width)
        iterations += stage.steps
        if not stage.converged:
            return RankSolution(stage.z, False, iterations)
        if width == _FIRST_WIDTH:
            path.loss.anchor = stage.z + stage.last_step
        elif stage.steps <= 1:
            shrink = min(shrink * _SHRINK, _MOST_SHRINK)
        else:
            shrink = _SHRINK
        narrower = 0.0 if width <= path.last_width else max(width / shrink, path.last_width)
        z = path.extrapolate(stage, width, narrower)
        width = narrower
    return RankSolution(z, True, iterations)
