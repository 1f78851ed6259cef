"""Sandwich variances without refitting: each row's influence on the estimating function, and that function's slope.

Both functions jump, so a slope is measured over a bandwidth that holds many jumps. See "Standard errors" in
docs/methods/rank-regression.md.
"""

from collections.abc import Callable

import numpy as np

from survstat._util.ordering import order_of
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows, codes_of
from survstat.losses.buckley_james import Imputation
from survstat.losses.gehan import GehanLoss
from survstat.models.aftrank.buckley_james import score
from survstat.models.aftrank.problem import RankProblem
from survstat.nonparametric.risk import rank_times
from survstat.results.variance import sandwich

_NORMAL_IQR = 1.349  # in standard deviations
_QUARTILES = (0.25 + 1e-9, 0.75 - 1e-9)  # moved inwards, so that the rounding of summed weights picks no other row
_LEAST_SCALE = 1e-6  # of the residuals; below it they are all tied

# Bandwidths, in units of the residuals' scale. coverage_aftrank.py tests the intervals that they give.
_GEHAN_BANDWIDTH = 1.5  # times events^(-1/5), the usual rate for a density
_LEAST_GEHAN_BANDWIDTH = 0.25
_GEHAN_ROUNDING_STEPS = 1.5  # that a bandwidth must span, if times are rounded
_DIFFERENCE_STEP = 2.0  # for Buckley-James, in standard errors
_DIFFERENCE_ROUNDING_STEPS = 0.5  # on each side
_ONE_SIDED = 1e-2  # a step this short needs no second side to cancel the curvature
_MOST_DOUBLINGS = 8  # by which a bandwidth holds every row
_FLAT = 1e-9  # a singular value of the slope that is only rounding

_LEAST_SINGULAR_SHARE = 1e-8  # of the slope's largest singular value
_LEAST_SINGULAR_VALUE = 1e-30
_THREADED_ROWS = 5000  # on fewer, threads would only wait for the GIL


def counted_events(rows: Rows, robust: bool) -> float:
    """The number of events, in which a weight counts as rows unless the variance is `robust`."""
    event = rows.y.event
    return float(event.sum() if robust or rows.weights is None else rows.weights[event].sum())


def _effective_events(rows: Rows, robust: bool) -> float:
    """As `counted_events`, but Kish's effective number for sampling weights."""
    if not robust or rows.weights is None:
        return counted_events(rows, robust)
    shares = rows.weights[rows.y.event] / rows.weights[rows.y.event].sum()
    return float(1 / (shares @ shares))


def rounding_step(rows: Rows) -> float:
    """The typical distance from an event's log time to the next, which is large only if times are rounded."""
    event = rows.y.event
    times, ranks = rank_times(np.log(rows.y.time[event]))
    if len(times) < 2:
        return 0.0
    mass = np.bincount(ranks, None if rows.weights is None else rows.weights[event])
    pairs = (mass / mass.sum()) ** 2
    return float(pairs @ np.gradient(times) / pairs.sum())


def covariances(
    rows: Rows, problem: RankProblem, z: np.ndarray, method: str, robust: bool, thread_pool: ThreadPool
) -> tuple[np.ndarray, np.ndarray]:
    """The covariance if weights count independent rows, and the one that the fit reports."""
    # Repeats of a row add no jumps to measure a slope over.
    n_jumps = min(_effective_events(rows, robust), int(problem.event.sum()))
    rounding = rounding_step(rows) / problem.residual_sd
    if method == "gehan":
        slope, influence = _gehan_parts(problem, z, n_jumps, rounding)
    else:
        slope, influence = _buckley_james_parts(problem, z, n_jumps, rounding, thread_pool)

    # Residuals are smaller than errors, as in least squares, and it is the events that show them.
    events = counted_events(rows, robust)
    bread = problem.to_coefficients @ _inverse(slope) * np.sqrt(events / (events - problem.rank - 1))
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    identity = np.eye(problem.rank)
    influence /= np.sqrt(problem.shares)[:, None]
    naive = bread @ sandwich(identity, influence.T, None) @ bread.T / weights.sum()
    if not robust:
        return naive, naive
    own_share = weights / weights.sum() / np.sqrt(problem.shares)[problem.distinct_row]
    meat = sandwich(identity, influence[problem.distinct_row].T * own_share, codes_of(rows.cluster))
    n_clusters = np.inf if rows.cluster is None else len(rows.cluster.levels)
    return naive, bread @ meat @ bread.T / (1 - 1 / n_clusters)


def cautious_errors(rows: Rows, problem: RankProblem, covariance: np.ndarray, robust: bool) -> np.ndarray:
    """The standard errors, but no less than those of least squares on as many uncensored rows.

    A sandwich sees no error in a coefficient that a row or two determine, since it fits them exactly.
    """
    n = len(rows) if robust or rows.weights is None else rows.weights.sum()
    return np.sqrt(np.maximum(covariance.diagonal(), (problem.to_coefficients**2).sum(axis=1) / n))


def _residual_scale(problem: RankProblem, z: np.ndarray) -> float:
    """The standard deviation of the events' residuals, or less if their quartiles show that outliers make it."""
    order, residuals = order_of((problem.y - problem.x @ z)[problem.event])
    shares = problem.shares[problem.event][order]
    shares /= shares.sum()
    lower, upper = residuals[shares.cumsum().searchsorted(_QUARTILES)]
    sd = float(np.sqrt(shares @ (residuals - shares @ residuals) ** 2))
    resistant = min((upper - lower) / _NORMAL_IQR, sd)
    if resistant > _LEAST_SCALE:
        return resistant
    return sd if sd > _LEAST_SCALE else 1.0


def _slope(over: Callable[[float], np.ndarray], bandwidth: float) -> np.ndarray:
    """The slope `over` a bandwidth, which is doubled while the function is flat in it, as a few rows can leave it."""
    for doublings in range(_MOST_DOUBLINGS):
        slope = over(bandwidth)
        bandwidth = 2 * bandwidth
        if np.linalg.svd(slope, compute_uv=False)[-1] > _FLAT:
            return over(bandwidth) if doublings else slope  # the last one may barely reach past the flat part
    return slope


def _gehan_parts(problem: RankProblem, z: np.ndarray, n_jumps: float, rounding: float) -> tuple[np.ndarray, np.ndarray]:
    """The slope, and the influence of each distinct row (rows x columns)."""
    ranking = GehanLoss(problem.y, problem.event, problem.shares).at(problem.x @ z)
    bandwidth = _residual_scale(problem, z) * max(_GEHAN_BANDWIDTH * n_jumps**-0.2, _LEAST_GEHAN_BANDWIDTH)
    bandwidth = max(bandwidth, _GEHAN_ROUNDING_STEPS * rounding)
    return _slope(lambda width: ranking.curvature(problem.x, width), bandwidth), ranking.influence(problem.x)


def _buckley_james_parts(
    problem: RankProblem, z: np.ndarray, n_jumps: float, rounding: float, thread_pool: ThreadPool
) -> tuple[np.ndarray, np.ndarray]:
    """As `_gehan_parts`. The influence includes that on the curve from which times are imputed."""
    p = problem.rank
    thread_pool = thread_pool if len(problem.y) >= _THREADED_ROWS else ThreadPool(1)

    def differences(step: float) -> np.ndarray:
        central = step > _ONE_SIDED
        shifts = step * np.vstack([np.eye(p), -np.eye(p) if central else np.zeros(p)])
        scores = np.array(thread_pool.map(lambda k: score(problem, z + shifts[k]), len(shifts)))
        return (scores[p:] - scores[:p]).T / (2 * step if central else step)

    step = _DIFFERENCE_STEP * _residual_scale(problem, z) / np.sqrt(n_jumps)
    slope = _slope(differences, max(step, _DIFFERENCE_ROUNDING_STEPS * rounding))

    order, residuals = order_of(problem.y - problem.x @ z)  # in this order, the sums below read memory in sequence
    shares = problem.shares[order]
    columns = np.ascontiguousarray(problem.x.take(order, axis=0).T)
    imputation = Imputation(residuals, problem.event[order], shares)
    direct = shares * (imputation.residuals - shares @ imputation.residuals)

    def replace_by_influence(j: int) -> None:
        columns[j] = columns[j] * direct + imputation.through_curve(columns[j])

    thread_pool.map(replace_by_influence, p)
    influence = np.empty_like(problem.x)
    influence[order] = columns.T
    return slope, influence


def _inverse(slope: np.ndarray) -> np.ndarray:
    """A direction without any slope gets a huge variance, where a pseudo-inverse would give it 0."""
    left, values, right = np.linalg.svd(slope)
    least = max(_LEAST_SINGULAR_SHARE * values[0], _LEAST_SINGULAR_VALUE)
    return right.T / np.maximum(values, least) @ left.T
