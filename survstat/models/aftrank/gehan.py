"""The minimiser of Gehan's loss.

The loss is piecewise linear, so its corners are rounded, and the minimiser is followed as their width goes to 0.
Once only the pairs that tie at the solution are within the width, that path is a straight line, whose end is exact.
"""

from contextlib import suppress

import numpy as np
from scipy.optimize import brentq

from survstat.losses.gehan import GehanLoss, Ranking
from survstat.models.aftrank.problem import CLOSE_ENOUGH, Problem, Solution
from survstat.optimize.lbfgs import descend

_FIRST_WIDTH = 0.25
_SHRINK = 8.0
# Where the minimum is flat, a slight pull towards the first, widely rounded, solution picks the nearest point of it.
_PULL = 1e-7
_ROUNDING = 1e-14  # of the gradient


class _Path:
    def __init__(self, problem: Problem) -> None:
        self.x = problem.x
        self.loss = GehanLoss(problem.y, problem.event, problem.shares)
        self.size = float(problem.shares @ problem.event)  # the loss and its slopes go with the share of events
        self.anchor = np.zeros(self.x.shape[1])
        self._last: tuple[bytes, Ranking] | None = None

    def at(self, z: np.ndarray) -> Ranking:
        if self._last is None or z.tobytes() != self._last[0]:
            self._last = z.tobytes(), self.loss.at(self.x @ z)
        return self._last[1]

    def rounded(self, z: np.ndarray, width: float) -> tuple[float, np.ndarray]:
        value, gradient = self.at(z).evaluate(width)
        away = z - self.anchor
        return value / self.size + _PULL / 2 * away @ away, gradient @ self.x / self.size + _PULL * away

    def axes(self, z: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the Hessian."""
        values, vectors = np.linalg.eigh(self.at(z).curvature(self.x, width) / self.size)
        return np.maximum(values, 0) + _PULL, vectors

    def search(self, z: np.ndarray, step: np.ndarray, slope: float, width: float, reach: float) -> np.ndarray:
        """A point along `step` at which the loss is nearly level. Slopes keep their precision where values do not."""
        known = {0.0: slope}

        def along(t: float) -> float:
            if t not in known:
                rate = float(self.rounded(z + t * step, width)[1] @ step)
                known[t] = 0.0 if 0.1 * slope < rate < -0.01 * slope else rate
            return known[t]

        low = 0.0
        t = min(1.0, reach / float(np.linalg.norm(step)))
        while t < 1 and along(t) < 0:
            low = t
            t = min(1.0, 8 * t)
        if along(t) > 0:
            with suppress(RuntimeError):
                t = brentq(along, low, t, xtol=1e-300, rtol=1e-13)
        return z + t * step


def _newton(values: np.ndarray, vectors: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Newton's step. Along a flat direction, mere rounding in the gradient would make a step, so it is dropped."""
    parts = gradient @ vectors
    return -vectors @ np.where(np.abs(parts) > _ROUNDING, parts / values, 0)


def solve(problem: Problem, maxit: int, rough: bool = False) -> Solution:
    """Gehan's estimate, in at most `maxit` iterations at each width. If `rough`, that of the first width."""
    path = _Path(problem)
    n, p = problem.x.shape
    close = CLOSE_ENOUGH / np.sqrt(n)
    final = np.clip(1e-3 / n**2, 1e-10, 1e-7) if problem.exact else close
    # Whitened columns leave the Hessian near a multiple of the identity, which is all that L-BFGS-B needs.
    start = descend(
        lambda z: path.rounded(z, _FIRST_WIDTH), *path.rounded(path.anchor, _FIRST_WIDTH), 1e-3 / n, min(maxit, 50)
    )
    z = start.z
    iterations = start.iterations
    width = _FIRST_WIDTH
    shrink = _SHRINK
    slack = _ROUNDING
    if rough:
        return Solution(z, True, iterations)
    while True:
        first = width == _FIRST_WIDTH
        ahead = np.zeros(p)
        steps = 0
        while True:
            gradient = path.rounded(z, width)[1]
            axes = None
            if np.abs(gradient).max() <= slack and not problem.exact:
                break
            values, vectors = axes = path.axes(z, width)
            if first and not problem.exact:
                slack = max(close * values[0], _ROUNDING)
            ahead = _newton(*axes, gradient)
            if (np.abs(gradient @ vectors) <= slack + values * (1e-11 if first else 1e-3 * width)).all():
                break
            if steps == maxit:
                return Solution(z, False, iterations)
            z = path.search(z, ahead, float(gradient @ ahead), width, 4 * shrink * width)
            ahead = np.zeros(p)
            steps = steps + 1
            iterations = iterations + 1
        shrink = min(shrink * _SHRINK, 512) if steps <= 1 and not first else _SHRINK
        narrower = 0.0 if width <= final else max(width / shrink, final)
        if first:
            path.anchor = z + ahead
        if axes is not None:
            to_end = -_newton(*axes, path.at(z).drift(width) @ path.x / path.size)
            kept = narrower / width
            ahead = kept * ahead + (1 - kept) * to_end
            # The line holds only while the same pairs stay within the width.
            if path.rounded(z, narrower)[0] + 1e-14 >= path.rounded(z + ahead, narrower)[0]:
                z = z + ahead
        if not narrower:
            return Solution(z, True, iterations)
        width = narrower
