"""A Cox model's survival curves, and their standard errors: see "The baseline hazard" in docs/methods/cox.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dpstrf

from survstat.curves.step import StepCurves
from survstat.linear.matrix import DesignMatrix
from survstat.losses.risk_sets import running_sums
from survstat.models.cox.baseline import Baseline
from survstat.nonparametric.steps import Steps

_BLOCK_CELLS = 2_000_000  # in a temporary table of directions x rows or steps: 16 MB


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """R such that R'R is the covariance, with a row for each direction in which it is not 0."""
    if not len(covariance):
        return covariance
    scale = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    factor, pivots, rank, _ = dpstrf(covariance / scale / scale[:, None])
    return np.triu(factor[:rank])[:, pivots.argsort()] * scale


class CumhazErrors:
    """The standard error of a row's cumulative hazard: that of the baseline, and that which the coefficients pass on.

    Parameters
    ----------
    baseline : Baseline
        With its variance.
    centre, covariance : ndarray
        What the scores subtract from the columns, and the coefficients' covariance.
    dcumhaz_dbeta : ndarray or callable
        Minus the derivative of the baseline in each coefficient, as columns x steps. Where that is too large to hold,
        a function that multiplies some directions x columns by it.
    """

    def __init__(
        self,
        baseline: Baseline,
        centre: np.ndarray,
        covariance: np.ndarray,
        dcumhaz_dbeta: np.ndarray | Callable[[np.ndarray], np.ndarray],
    ) -> None:
        assert baseline.variance is not None
        self._centre = centre
        self._root = covariance_root(covariance)
        # As in `Baseline.positions`, position 0 is before the first step.
        self._cumhaz = np.append(0, baseline.steps.cumhaz)
        self._variance = np.append(0, baseline.variance)
        self._derivatives = dcumhaz_dbeta if callable(dcumhaz_dbeta) else _from_zero(self._root @ dcumhaz_dbeta)

    def _directions(self, matrix: DesignMatrix) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each direction in which the coefficients vary independently: the rows' values, and the derivative."""
        centred = matrix.centred(self._centre)
        table = self._derivatives
        size = max(_BLOCK_CELLS // max(len(matrix), len(self._cumhaz)), 1)
        if matrix.is_dense and not callable(table):  # then all of them take no more room than the matrix
            size = max(len(self._root), 1)
        for first in range(0, len(self._root), size):
            directions = self._root[first : first + size]
            derivatives = _from_zero(table(directions)) if callable(table) else table[first : first + size]
            yield from zip(np.ascontiguousarray(centred.matmul(directions.T).T), derivatives, strict=True)

    def between(
        self, matrix: DesignMatrix, stop: np.ndarray, start: np.ndarray | int = 0, own: np.ndarray | None = None
    ) -> np.ndarray:
        """The standard error, per unit of risk, of the hazard between two `Baseline.positions` (times x rows).

        `own` is the variance of any further error in each row's score, such as its random effect's.
        """
        hazard = self._cumhaz[stop] - self._cumhaz[start]
        total = self._variance[stop] - self._variance[start]
        if own is not None:
            total += hazard**2 * own
        for z, derivative in self._directions(matrix):
            total += (hazard * z - (derivative[stop] - derivative[start])) ** 2
        return np.sqrt(total)

    def along(
        self,
        matrix: DesignMatrix,
        risk: np.ndarray,
        rows: np.ndarray,
        before: np.ndarray,
        after: np.ndarray,
        starts: np.ndarray,
        own: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cumulative hazard and its standard error along paths, laid end to end, that begin at `starts`.

        Step k of them is taken by row `rows[k]`, between the positions `before[k]` and `after[k]`.
        """
        risk = risk[rows]

        def accumulated(values: np.ndarray) -> np.ndarray:
            totals = values * risk
            running_sums(totals, starts)
            return totals

        hazard = self._cumhaz[after] - self._cumhaz[before]
        total = accumulated((self._variance[after] - self._variance[before]) * risk)
        if own is not None:
            total += accumulated(hazard * np.sqrt(own[rows])) ** 2
        for z, derivative in self._directions(matrix):
            total += accumulated(hazard * z[rows] - (derivative[after] - derivative[before])) ** 2
        return accumulated(hazard), np.sqrt(total)


def _from_zero(table: np.ndarray) -> np.ndarray:
    return np.pad(table, ((0, 0), (1, 0)))


class CoxCurves(StepCurves):
    """The curves of rows whose covariates are fixed. What the bands need is worked out when first asked for."""

    def __init__(
        self,
        baseline: Baseline,
        strata: np.ndarray,
        scores: np.ndarray,
        matrix: DesignMatrix,
        index: pd.Index,
        errors: Callable[[], CumhazErrors],
        own_variances: np.ndarray | None = None,
    ) -> None:
        super().__init__(baseline.steps, strata, baseline.risk(scores, strata), index)
        self._whole = baseline
        self._matrix = matrix
        self._own_variances = own_variances
        self._errors = errors

    def _take(self, rows: np.ndarray | slice) -> Self:
        picked = super()._take(rows)
        picked._matrix = self._matrix.take(rows)
        picked._own_variances = None if self._own_variances is None else self._own_variances[rows]
        return picked

    def _without_errors(self) -> StepCurves:
        group = np.where(np.isnan(self._risk), -1, self._group)
        return StepCurves(self._baseline, group, self._risk, self.index)

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        positions = self._whole.positions(self._group, times)
        return self._errors().between(self._matrix, positions, own=self._own_variances) * self._risk


class PathCurves(StepCurves):
    """The curves of subjects whose covariates change. Each subject is a group."""

    def __init__(self, steps: Steps, errors: np.ndarray, known: np.ndarray, index: pd.Index) -> None:
        super().__init__(steps, np.where(known, np.arange(len(index)), -1), None, index)
        self._errors = errors

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return self._baseline.at(self._errors, self._group, times) * self._risk
