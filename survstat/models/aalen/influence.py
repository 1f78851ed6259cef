"""Each row's influence on sums of the estimates over time, from which come the robust variances."""

import numpy as np

from survstat.models.aalen.problem import AalenProblem
from survstat.results.variance import score_crossproduct

_CHUNK_CELLS = 1_000_000  # parameters x parameters x rows of a temporary table: 8 MB


class Influence:
    """That on the sum over the events of a matrix for their time times their weighted columns.

    `maps` has those matrices, with times last. A row's influence is the sum over its times at risk of that matrix
    times its weighted columns times its residual. That is quadratic in the columns, so running sums over time give it.
    """

    def __init__(self, problem: AalenProblem, maps: np.ndarray) -> None:
        self._problem = problem
        self._maps = maps
        self._increments = problem.by_time(problem.jumps)
        self._before_entry = self._expected(problem.first) if problem.first.any() else np.zeros_like(problem.x)
        self.total = self._before_entry - self._expected(problem.last)  # parameters x rows
        self.total[:, problem.events] += problem.at_events(maps)

    def _expected(self, stop: np.ndarray) -> np.ndarray:
        """The part from each row's hazard, as if it had been at risk at all the times before its `stop`."""
        x = self._problem.x
        result = np.zeros_like(x)
        running = np.zeros((len(x), self._increments.shape[1] + 1))
        for c, a in np.ndindex(self._maps.shape[:2]):
            np.cumsum(self._maps[c, a] * self._increments, axis=1, out=running[:, 1:])
            result[c] += x[a] * np.einsum("bi,bi->i", running.take(stop, axis=1), x)
        return result * self._problem.weights

    def covariances(self, times: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """The robust covariance of the sum up to and including each of some rising positions in the `times`."""
        problem = self._problem
        size = len(problem.x)
        running = np.zeros((size * size, size))
        result = np.empty((len(times), size, size))
        for i, span in enumerate(map(slice, [0, *(times[:-1] + 1)], times + 1)):
            running += self._maps[:, :, span].reshape(size * size, -1) @ self._increments[:, span].T
            influence = self.total * (problem.last <= span.stop)
            at_risk = np.flatnonzero((problem.first < span.stop) & (span.stop < problem.last))
            for rows in np.array_split(at_risk, len(at_risk) * size**2 // _CHUNK_CELLS + 1):
                x = problem.x.take(rows, axis=1)
                expected = np.einsum("cai,ai->ci", (running @ x).reshape(size, size, len(rows)), x)
                influence[:, rows] = self._before_entry[:, rows] - expected * problem.weights[rows]
            result[i] = score_crossproduct(influence, cluster)
        return result


def coefficient_maps(problem: AalenProblem) -> np.ndarray:
    """The matrices whose sums are the cumulative coefficients of the columns as they were given."""
    return np.tensordot(problem.to_given, problem.inverse, 1)


def by_time(problem: AalenProblem) -> np.ndarray:
    """Each row's influence on the jump of each coefficient at each time, as rows x parameters x times."""
    times = np.arange(len(problem.times))
    at_risk = (problem.first[:, None] <= times) & (times < problem.last[:, None])
    residuals = -(problem.x.T @ problem.by_time(problem.jumps)) * at_risk
    residuals[problem.events, problem.event_time] += 1
    result = np.tensordot(problem.x * problem.weights, coefficient_maps(problem), (0, 1))
    result *= residuals[:, None]
    return result
