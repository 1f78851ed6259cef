"""Sandwich variances without refitting: each row's influence on the estimating function, and that function's slope.

Both functions jump, so a slope is measured over a stretch that holds many jumps.
"""

from collections.abc import Callable

import numpy as np

from survstat._util.ordering import order_of
from survstat._util.threads import ThreadPool
from survstat.losses.buckley_james import Imputation
from survstat.losses.gehan import GehanLoss
from survstat.models.aftrank.buckley_james import score
from survstat.models.aftrank.problem import Problem
from survstat.nonparametric.risk import rank_times

_ONE_SIDED = 1e-2  # a step this short needs no second side to cancel the bend
_SHARED_ROWS = 5000  # on fewer, threads would only wait for the GIL


def grain(log_time: np.ndarray, event: np.ndarray, weights: np.ndarray | None) -> float:
    """The typical distance from an event's log time to the next, which is large only if times are rounded."""
    times, ranks = rank_times(log_time[event])
    if len(times) < 2:
        return 0.0
    mass = np.bincount(ranks, None if weights is None else weights[event])
    pairs = (mass / mass.sum()) ** 2
    return float(pairs @ np.gradient(times) / pairs.sum())


def _spread(problem: Problem, z: np.ndarray) -> float:
    """The standard deviation of the events' residuals, or less if their quartiles show that outliers make it."""
    order, residuals = order_of((problem.y - problem.x @ z)[problem.event])
    shares = problem.shares[problem.event][order]
    shares /= shares.sum()
    lower, upper = residuals[shares.cumsum().searchsorted([0.25 + 1e-9, 0.75 - 1e-9])]
    deviation = float(np.sqrt(shares @ (residuals - shares @ residuals) ** 2))
    return next((value for value in (min((upper - lower) / 1.349, deviation), deviation) if value > 1e-6), 1.0)


def _slope(over: Callable[[float], np.ndarray], stretch: float) -> np.ndarray:
    """The slope `over` a stretch, which is lengthened if the function is flat along it, as a few rows can leave it."""
    for doublings in range(8):
        slope = over(stretch)
        stretch = 2 * stretch
        if np.linalg.svd(slope, compute_uv=False)[-1] > 1e-9:
            return over(stretch) if doublings else slope  # this stretch may barely reach past the flat part
    return slope


def gehan_parts(problem: Problem, z: np.ndarray, size: float, coarse: float) -> tuple[np.ndarray, np.ndarray]:
    """The slope, and the influence of each distinct row (rows x columns). `size` is the effective number of events."""
    ranking = GehanLoss(problem.y, problem.event, problem.shares).at(problem.x @ z)
    width = max(_spread(problem, z) * max(1.5 * size**-0.2, 0.25), 1.5 * coarse)
    return _slope(lambda stretch: ranking.curvature(problem.x, stretch), width), ranking.influence(problem.x)


def buckley_james_parts(
    problem: Problem, z: np.ndarray, size: float, coarse: float, thread_pool: ThreadPool
) -> tuple[np.ndarray, np.ndarray]:
    """As `gehan_parts`. The influence includes that on the curve from which times are imputed."""
    p = len(z)
    thread_pool = thread_pool if len(problem.y) >= _SHARED_ROWS else ThreadPool(1)

    def differences(step: float) -> np.ndarray:
        shifts = step * np.vstack([np.eye(p), -np.eye(p) if step > _ONE_SIDED else np.zeros(p)])
        scores = np.array(thread_pool.map(lambda k: score(problem, z + shifts[k]), len(shifts)))
        return (scores[p:] - scores[:p]).T / (step * (1 + (step > _ONE_SIDED)))

    slope = _slope(differences, max(2 * _spread(problem, z) / np.sqrt(size), coarse / 2))
    order, residuals = order_of(problem.y - problem.x @ z)  # in this order, the passes below read memory in sequence
    shares = problem.shares[order]
    columns = np.ascontiguousarray(problem.x.take(order, axis=0).T)
    imputation = Imputation(residuals, problem.event[order], shares)
    direct = shares * (imputation.residuals - shares @ imputation.residuals)

    def replace(j: int) -> None:
        columns[j] = columns[j] * direct + imputation.through_curve(columns[j])

    thread_pool.map(replace, p)
    influence = np.empty_like(problem.x)
    influence[order] = columns.T
    return slope, influence


def bread(slope: np.ndarray) -> np.ndarray:
    """The inverse of the slope. A direction without any gets a huge variance, where a pseudo-inverse would give 0."""
    left, values, right = np.linalg.svd(slope)
    return right.T / np.maximum(values, max(1e-8 * values[0], 1e-30)) @ left.T
