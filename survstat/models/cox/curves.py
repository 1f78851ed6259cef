"""A Cox model's survival curves, and their standard errors: see "The baseline hazard" in docs/methods/cox.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat.curves.deviations import STEP, Deviation, GroupErrors, Query, covariance_root, damped, moved_hazard
from survstat.curves.step import StepCurves
from survstat.linear.matrix import DesignMatrix
from survstat.models.cox.baseline import Baseline

_BLOCK_CELLS = 2_000_000  # in a temporary table of directions x rows or steps: 16 MB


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

    def directions(self, matrix: DesignMatrix) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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
        for z, derivative in self.directions(matrix):
            total += (hazard * z - (derivative[stop] - derivative[start])) ** 2
        return np.sqrt(total)


def _from_zero(table: np.ndarray) -> np.ndarray:
    return np.pad(table, ((0, 0), (1, 0)))


class CoxCurves(StepCurves):
    """The curves of rows whose covariates are fixed. What the bands need is worked out when first asked for."""

    _by_row: ClassVar[tuple[str, ...]] = (*StepCurves._by_row, "_effects")

    def __init__(
        self,
        baseline: Baseline,
        strata: np.ndarray,
        scores: np.ndarray,
        matrix: DesignMatrix,
        index: pd.Index,
        errors: Callable[[], CumhazErrors],
        effects: GroupErrors,
    ) -> None:
        super().__init__(baseline.steps, strata, baseline.risk(scores, strata), index)
        self._whole = baseline
        self._matrix = matrix
        self._effects = effects
        self._errors = errors

    def _take(self, rows: np.ndarray | slice) -> Self:
        picked = super()._take(rows)
        picked._matrix = self._matrix.take(rows)
        return picked

    def _without_errors(self) -> StepCurves:
        group = np.where(np.isnan(self._risk), -1, self._group)
        return StepCurves(self._baseline, group, self._risk, self.index)

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return self._log_error_since(np.full((1, 1), -np.inf), times)

    def _log_error_since(self, t0: np.ndarray, times: np.ndarray) -> np.ndarray:
        start, stop = (self._whole.positions(self._group, each) for each in (t0, times))
        return self._errors().between(self._matrix, stop, start, self._effects.total) * self._risk

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        cumhaz = self._baseline.cumhaz
        for scores, derivative in self._errors().directions(self._matrix):
            yield Deviation(self._moved(moved_hazard(cumhaz, -derivative[1:]) - cumhaz, damped(STEP * scores)))
        for scores, units in self._effects.moves(query):
            yield Deviation(self._moved(scores=scores), units)
        assert self._whole.variance is not None
        yield from self._baseline_deviations(self._whole.variance, self._whole.design_effect, query)
