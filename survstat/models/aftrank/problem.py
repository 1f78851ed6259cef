"""The rows of a fit in a standard form, which is the same whatever their order, their units and their repeats."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from survstat._util.errors import InputError
from survstat._util.ordering import distinct_rows
from survstat.linear.standardise import standardise
from survstat.optimize.likelihood import aliased_columns

EXACT_ROWS = 3000  # up to this many distinct rows, estimates are carried to rounding error
CLOSE_ENOUGH = 1e-3  # and beyond, to about this share of a standard error


class Solution(NamedTuple):
    z: np.ndarray
    converged: bool
    iterations: int
    cycle: int = 1  # how many iterates were averaged


class Problem:
    """y = x z + error, over the distinct rows.

    The columns of `x` are uncorrelated with variance 1, and `y` is the least-squares residual of log time, with
    variance 1. So z = 0 is a fair start, and a standard error of z is of the order of 1 / sqrt(rows).

    Attributes:
        shares: The weights of the distinct rows, summing to 1.
        place: For each row given, its distinct row.
        aliased: Which of the columns given were left out.
        back: What turns a change in z into one in the coefficients.
        exact: Whether the rows are few enough to be solved to rounding error.
    """

    def __init__(self, x: np.ndarray, log_time: np.ndarray, event: np.ndarray, weights: np.ndarray | None) -> None:
        rows, self.place = distinct_rows([log_time, event, *x.T])
        totals = np.bincount(self.place, weights)
        self.shares = totals / totals.sum()
        self.event = event[rows]
        self.exact = len(rows) <= EXACT_ROWS
        features, moments = standardise(x.T.take(rows, axis=1).T, self.shares, True)
        columns = features[1:]
        covariance = (columns * self.shares) @ columns.T
        self.aliased = aliased_columns(covariance, np.ones(len(covariance))) if len(covariance) else np.zeros(0, bool)
        kept = np.flatnonzero(~self.aliased)
        self._turn = np.zeros((len(covariance), len(kept)))
        if len(kept):
            root = np.linalg.cholesky(covariance[kept[:, None], kept])
            self._turn[kept] = dtrtri(root.T)[0]
        self.x = columns.T @ self._turn
        y = log_time[rows]
        y -= self.shares @ y
        self._start = (self.shares * y) @ self.x
        y -= self.x @ self._start
        self.spread = float(np.sqrt(self.shares @ y**2))
        if len(kept) and self.spread < 1e-9:
            raise InputError(
                "the times are all equal, or the formula's columns give them exactly, so there are no residuals to "
                "rank: use fewer columns or more rows"
            )
        self.spread = self.spread or 1.0
        self.y = y / self.spread
        self.back = self._turn * moments.multiplier(True)[:, None] * self.spread

    def coefficients(self, z: np.ndarray) -> np.ndarray:
        values = self.back @ (z + self._start / self.spread)
        values[np.abs(values) < 1e-13 * np.abs(self.back).sum(axis=1)] = 0  # tied times can make one exactly 0
        return np.where(self.aliased, np.nan, values)

    def undetermined(self) -> np.ndarray:
        """The columns that are aliased among the events. Censored rows bound their coefficients, but fix no value."""
        events = self.x[self.event]
        events -= events.mean(axis=0)
        variances, axes = np.linalg.eigh(events.T @ events / len(events))
        loadings = np.linalg.norm(self._turn @ axes[:, variances < 1e-12], axis=1)
        return loadings > 1e-4 * loadings.max()
