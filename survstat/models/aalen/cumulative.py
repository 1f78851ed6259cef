"""The cumulative coefficients, their combinations and standard errors, and the survival curves that they give."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from survstat.curves.deviations import STEP, NoCovarianceError, Query, Units, stretches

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
        self._event_times = times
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

    def deviations(self, query: Query) -> Iterator["Cumulative"]:
        """Each event's jump is its own error. Those of a stretch are moved in the directions that they span."""
        if self._robust() is not None:  # which is known for each time, but not between times
            raise NoCovarianceError
        ones = np.ones(self.n_events)
        stretch = stretches(self._event_times, ones.astype(np.intp), ones, query)
        for k in range(stretch.max(initial=-1) + 1):
            own = stretch == k
            for axis in np.linalg.qr(self._jumps[own])[0].T:
                jumps = self._jumps.copy()
                jumps[own] *= 1 + STEP * axis[:, None]
                yield Cumulative(self._event_times, jumps, self._robust)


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

    def deviations(self, rows: np.ndarray, query: Query) -> Iterator[tuple["AalenSource", Units]]:
        return ((AalenSource(moved, self._x), None) for moved in self._cumulative.deviations(query))

    def log_errors(self, rows: np.ndarray) -> np.ndarray:
        return np.pad(np.sqrt(self._cumulative.variances(self._x[rows])), ((0, 0), (1, 0)))
