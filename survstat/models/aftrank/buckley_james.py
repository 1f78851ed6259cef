"""Buckley and James's iteration: impute the censored times, fit least squares, and repeat."""

import numpy as np

from survstat.losses.buckley_james import Imputation
from survstat.models.aftrank.problem import CLOSE_ENOUGH, Problem, Solution

_WINDOW = 50  # iterates averaged when they wander in a small region and never come back to one point
_SETTLED = 0.05  # about this share of a standard error separates two such averages


def score(problem: Problem, z: np.ndarray) -> np.ndarray:
    """The estimating function. As the columns are whitened, it is also the step to the next iterate."""
    completed = Imputation(problem.y - problem.x.dot(z), problem.event, problem.shares).residuals
    return (problem.shares * completed).dot(problem.x)


def solve(problem: Problem, start: np.ndarray, maxit: int) -> Solution:
    """The fixed point, or, since the function jumps and may have no zero, the mean of the cycle round one."""
    error = 1 / np.sqrt(len(problem.y))
    tolerance = 1e-10 if problem.exact else CLOSE_ENOUGH * error
    # The iterates before z, from the latest back
    z = start
    recent = np.empty((0, len(start)))
    for count in range(1, maxit + 1):
        recent = np.concatenate([z[None], recent[: 2 * _WINDOW - 1]])
        z = z + score(problem, z)
        distances = np.abs(recent - z).max(axis=1)
        if distances.min() <= tolerance:
            length = int((distances <= tolerance).argmax()) + 1
            cycle = np.concatenate([z[None], recent[: length - 1]])[::-1]
            # Iterates that close in on a point from alternate sides are no cycle.
            return Solution(cycle.mean(axis=0), True, count, length if np.ptp(cycle, axis=0).max() > 1e-8 else 1)
        if count >= (6 if problem.exact else 2) * _WINDOW and count % _WINDOW == 0:
            later = recent[:_WINDOW].mean(axis=0)
            earlier = recent[_WINDOW:].mean(axis=0)
            travelled = np.abs(np.diff(recent[:_WINDOW], axis=0)).sum(axis=0).max()
            if np.abs(later - earlier).max() <= min(_SETTLED * error, travelled / 4):
                return Solution(later, True, count, _WINDOW)
    return Solution(z, False, maxit)
