"""The rows of a fit in a standard form, which is the same whatever their order, their units and their repeats."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from survstat._util.errors import InputError
from survstat._util.ordering import distinct_rows
from survstat.linear.standardise import Moments
from survstat.optimize.cholesky import aliased_columns

EXACT_ROWS = 3000  # up to this many distinct rows, estimates are carried to rounding error
CLOSE_ENOUGH = 1e-3  # and beyond, to about this share of a standard error
_LEAST_RESIDUAL_SD = 1e-9  # a smaller one is the rounding of an exact fit
_ROUNDING = 1e-13  # of a whitened coefficient
_LEAST_VARIANCE = 1e-12  # of a whitened column among the events; below it, the column is constant there
_LEAST_LOADING = 1e-4  # on such a direction, as a share of the largest, for a column to be named


class RankSolution(NamedTuple):
    """An estimate in the units of a `RankProblem`."""

    z: np.ndarray
    converged: bool
    iterations: int
    cycle: int = 1  # how many iterates were averaged


class RankProblem:
    """y = x z + error, over the distinct rows.

    The columns of `x` are uncorrelated with variance 1, and `y` is the least-squares residual of log time, with
    variance 1. So z = 0 is a fair start, and a standard error of z is of the order of 1 / sqrt(rows).

    Attributes
    ----------
    shares : ndarray
        The weights of the distinct rows, summing to 1.
    distinct_row : ndarray
        That of each row given.
    aliased : ndarray of bool
        Which of the columns given were left out.
    rank : int
        The number of the others.
    residual_sd : float
        That of least squares, on the scale of log time.
    to_coefficients : ndarray
        What turns a change in z into one in the coefficients.
    exact : bool
        Whether the rows are few enough to be solved to rounding error.
    """

    def __init__(self, x: np.ndarray, log_time: np.ndarray, event: np.ndarray, weights: np.ndarray | None) -> None:
        rows, self.distinct_row = distinct_rows([log_time, event, *x.T])
        totals = np.bincount(self.distinct_row, weights)
        self.shares = totals / totals.sum()
        self.event = event[rows]
        self.exact = len(rows) <= EXACT_ROWS
        distinct = x.T.take(rows, axis=1).T
        moments = Moments.of(distinct, self.shares)
        columns = moments.features(distinct, True).T
        covariance = (columns * self.shares) @ columns.T
        self.aliased = aliased_columns(covariance, np.ones(len(covariance))) if len(covariance) else np.zeros(0, bool)
        kept = np.flatnonzero(~self.aliased)
        self.rank = len(kept)
        self._whitening = np.zeros((len(covariance), self.rank))
        if self.rank:
            root = np.linalg.cholesky(covariance[kept[:, None], kept])
            self._whitening[kept] = dtrtri(root.T)[0]
        self.x = columns.T @ self._whitening
        y = log_time[rows]
        y -= self.shares @ y
        self._least_squares = (self.shares * y) @ self.x
        y -= self.x @ self._least_squares
        self.residual_sd = float(np.sqrt(self.shares @ y**2))
        if self.rank and self.residual_sd < _LEAST_RESIDUAL_SD:
            raise InputError(
                "the times are all equal, or the formula's columns give them exactly, so there are no residuals to "
                "rank: use fewer columns or more rows"
            )
        self.residual_sd = self.residual_sd or 1.0
        self.y = y / self.residual_sd
        self.to_coefficients = self._whitening * moments.multiplier(True)[:, None] * self.residual_sd

    def coefficients(self, z: np.ndarray) -> np.ndarray:
        """In the data's units, and NaN where aliased."""
        values = self.to_coefficients @ (z + self._least_squares / self.residual_sd)
        # Tied times can make one exactly 0.
        values[np.abs(values) < _ROUNDING * np.abs(self.to_coefficients).sum(axis=1)] = 0
        return np.where(self.aliased, np.nan, values)

    def undetermined(self) -> np.ndarray:
        """The columns that are aliased among the events. Censored rows bound their coefficients, but fix no value."""
        events = self.x[self.event]
        events -= events.mean(axis=0)
        variances, axes = np.linalg.eigh(events.T @ events / len(events))
        loadings = np.linalg.norm(self._whitening @ axes[:, variances < _LEAST_VARIANCE], axis=1)
        return loadings > _LEAST_LOADING * loadings.max()
