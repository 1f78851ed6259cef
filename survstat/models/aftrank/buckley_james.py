"""Buckley and James's iteration: impute the censored times, fit least squares, and repeat.

See "Buckley-James" in docs/methods/rank-regression.md.
"""

import numpy as np

from survstat.losses.buckley_james import Imputation
from survstat.models.aftrank.problem import CLOSE_ENOUGH, RankProblem, RankSolution

_WINDOW = 50  # iterates averaged when they wander in a small region and never come back to one point
_SETTLED = 0.05  # about this share of a standard error separates two such averages
_MOST_NET_TRAVEL = 0.25  # of the distance that the iterates went. If the average moved more, they are still on the way
_EXACT_WINDOWS = 6  # to wait for a cycle before settling for an average, where rows are few
_EXACT_TOLERANCE = 1e-10  # within which such an iterate has come back
_LEAST_CYCLE = 1e-8  # iterates closer than this are closing in on a point from alternate sides, and are no cycle


def score(problem: RankProblem, z: np.ndarray) -> np.ndarray:
    """The estimating function. As the columns are whitened, it is also the step to the next iterate."""
    completed = Imputation(problem.y - problem.x.dot(z), problem.event, problem.shares).residuals
    return (problem.shares * completed).dot(problem.x)


def solve(problem: RankProblem, start: np.ndarray, maxit: int) -> RankSolution:
    """The fixed point, or, since the function jumps and may have no zero, the mean of the cycle round one."""
    standard_error = 1 / np.sqrt(len(problem.y))
    tolerance = _EXACT_TOLERANCE if problem.exact else CLOSE_ENOUGH * standard_error
    patience = (_EXACT_WINDOWS if problem.exact else 2) * _WINDOW
    z = start
    recent = np.empty((0, len(start)))  # the iterates before z, from the latest back
    for count in range(1, maxit + 1):
        recent = np.concatenate([z[None], recent[: 2 * _WINDOW - 1]])
        z = z + score(problem, z)
        returned = np.abs(recent - z).max(axis=1) <= tolerance
        if returned.any():
            length = int(returned.argmax()) + 1
            cycle = np.concatenate([z[None], recent[: length - 1]])[::-1]
            is_cycle = np.ptp(cycle, axis=0).max() > _LEAST_CYCLE
            return RankSolution(cycle.mean(axis=0), True, count, length if is_cycle else 1)
        if count >= patience and count % _WINDOW == 0:
            later = recent[:_WINDOW].mean(axis=0)
            earlier = recent[_WINDOW:].mean(axis=0)
            travelled = np.abs(np.diff(recent[:_WINDOW], axis=0)).sum(axis=0).max()
            if np.abs(later - earlier).max() <= min(_SETTLED * standard_error, _MOST_NET_TRAVEL * travelled):
                return RankSolution(later, True, count, _WINDOW)
    return RankSolution(z, False, maxit)
