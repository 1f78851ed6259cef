"""Weighted sums of the coefficients' jumps over time: the tests, and the averages that a summary shows."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat.models.aalen.influence import Influence, coefficient_maps
from survstat.models.aalen.problem import AalenProblem
from survstat.results.codecs import Array, Text
from survstat.results.saving import saved
from survstat.results.variance import score_crossproduct

TESTS = ("aalen", "variance", "nrisk")
_SQUARE = Array("parameters", "parameters")


@dataclass(frozen=True, eq=False, kw_only=True)
class Sums:
    """The sums under the weights of one `test`."""

    test: str = field(metadata=saved(Text(TESTS)))
    statistic: np.ndarray = field(metadata=saved(Array("parameters")))
    variance: np.ndarray = field(metadata=saved(_SQUARE))
    robust_variance: np.ndarray | None = field(metadata=saved(_SQUARE, absent=None))
    to_average: np.ndarray = field(metadata=saved(_SQUARE))  # 1 over the total weight; for "nrisk", the events
    slope: np.ndarray = field(metadata=saved(Array("parameters", nan=True)))

    def covariances(self) -> tuple[np.ndarray, np.ndarray | None]:
        """That of the averages, which is robust if it can be; and then, if it is, the model's own."""
        naive = self.to_average @ self.variance @ self.to_average.T
        if self.robust_variance is None:
            return naive, None
        return self.to_average @ self.robust_variance @ self.to_average.T, naive


class Weights(NamedTuple):
    """The weights of a test at each time."""

    diagonal: np.ndarray  # parameters x times
    matrices: np.ndarray | None  # for the columns after the intercept, with times last, if the weights are matrices

    def times(self, values: np.ndarray, time: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The weights at the positions `time` times `values`, which have parameters first and those times last."""
        result = np.einsum("ak,a...k->a...k", self.diagonal[:, time], values)
        if self.matrices is not None:
            result[1:] = np.einsum("abk,b...k->a...k", self.matrices[:, :, time], values[1:])
        return result

    def inverse_sum(self, factor: np.ndarray) -> np.ndarray:
        """The inverse of the sum over the times of the weights times a `factor`; NaN if that is all 0."""
        total = np.diag(self.diagonal @ factor)
        if self.matrices is not None:
            total[1:, 1:] = self.matrices @ factor
        return np.linalg.inv(total) if total.diagonal().all() else np.full_like(total, np.nan)


def weights_of(problem: AalenProblem, test: str, maxtime: float = np.inf) -> Weights:
    """The weights of a `test`, which are 0 after `maxtime`."""
    counted = problem.times <= maxtime
    if not counted.any():
        raise InputError(f"maxtime is before the first event time that is used, {problem.times[0]:g}")
    if test == "nrisk":
        return Weights(np.tile(problem.nrisk * counted, (len(problem.x), 1)), None)
    to_given = problem.to_given
    scale = to_given.diagonal()
    variances = np.einsum("aak->ak", problem.inverse) * scale[:, None] ** 2
    variances[0] = to_given[0] @ np.tensordot(to_given[0], problem.inverse, 1)
    matrices = None
    if test == "variance" and len(scale) > 1:
        matrices = np.linalg.inv(problem.inverse[1:, 1:].T).T * counted / np.outer(scale[1:], scale[1:])[:, :, None]
    return Weights(counted / variances, matrices)


def influence_on_sums(problem: AalenProblem, weights: Weights) -> np.ndarray:
    """Each row's influence on the statistic, as parameters x rows."""
    return Influence(problem, weights.times(coefficient_maps(problem))).total


def sums_of(problem: AalenProblem, test: str, weights: Weights, robust: bool, cluster: np.ndarray | None) -> Sums:
    """The statistic, its variances, and the slope of a line through 0 fitted to its running sum."""
    terms = weights.times(problem.to_given @ problem.jumps, problem.event_time)
    deaths = np.bincount(problem.event_time)
    counted = weights.diagonal[0, problem.event_time] > 0
    times = problem.times[problem.event_time] * counted
    return Sums(
        test=test,
        statistic=terms.sum(axis=1),
        variance=terms @ terms.T,
        robust_variance=score_crossproduct(influence_on_sums(problem, weights), cluster) if robust else None,
        to_average=np.eye(len(terms)) / counted.sum() if test == "nrisk" else weights.inverse_sum(deaths),
        slope=weights.inverse_sum(deaths * problem.times**2) @ (terms.cumsum(axis=1) @ times),
    )
