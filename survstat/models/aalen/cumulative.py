"""The cumulative coefficients, their combinations and standard errors, and the survival curves that they give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_BLOCK_CELLS = 131_072  # rows x events of curves that are made at once, which stay in the cache


class RobustCovariances(NamedTuple):
    """The robust covariance of the cumulative coefficients, at some positions among the distinct times."""

    positions: np.ndarray
    covariances: np.ndarray  # those x parameters x parameters


class Cumulative:
    """The running sums of the events' `jumps` (events x parameters), at the distinct ones of their `times`.

    `robust` is called only when a variance is wanted.
    """

    def __init__(self, times: np.ndarray, jumps: np.ndarray, robust: Callable[[], RobustCovariances | None]) -> None:
        self._ends = np.flatnonzero(np.diff(times, append=np.inf))
        self.times = times[self._ends]
        self.n_events = len(times)
        self.values = jumps.cumsum(axis=0)[self._ends]
        self._jumps = jumps
        self._robust = robust

    def variances(self, x: np.ndarray) -> np.ndarray:
        """That of x @ the coefficients, as rows x times.

        Between the times of the robust covariances, it is the model's times the interpolated ratio of the two.
        """
        variances = ((x @ self._jumps.T) ** 2).cumsum(axis=1)[:, self._ends]
        robust = self._robust()
        if robust is None:
            return variances
        exact = np.maximum(np.einsum("gib,ib->ig", x @ robust.covariances, x), 0)
        naive = variances[:, robust.positions]
        ratios = np.divide(exact, naive, out=np.ones_like(exact), where=naive > 0)
        place = np.interp(np.arange(len(self.times)), robust.positions, np.arange(len(robust.positions)))
        below = place.astype(np.intp)
        variances *= ratios[:, below] + (place - below) * np.diff(ratios, append=0)[:, below]
        return variances


class AalenSource:
    """Makes the curves of rows whose columns, after one of ones, are `x`."""

    def __init__(self, cumulative: Cumulative, x: np.ndarray) -> None:
        self.times = cumulative.times
        self.block = max(_BLOCK_CELLS // cumulative.n_events, 1)
        self._cumulative = cumulative
        self._x = x

    def table(self, rows: np.ndarray, cause: int) -> np.ndarray:
        table = np.zeros((len(rows), len(self.times) + 1))
        table[:, 1:] = -self._x[rows] @ self._cumulative.values.T
        # An estimated hazard can be negative, but survival cannot rise.
        np.exp(np.minimum.accumulate(table, axis=1, out=table), out=table)
        return 1 - table if cause else table

    def log_errors(self, rows: np.ndarray) -> np.ndarray:
        return np.pad(np.sqrt(self._cumulative.variances(self._x[rows])), ((0, 0), (1, 0)))
