"""The curves of both links, with their standard errors. See "Bands" in docs/methods/transformation.md."""

from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
import pandas as pd

from survstat.curves.brackets import BracketedCurves, Brackets
from survstat.curves.deviations import STEP, Deviation, GroupErrors, Move, Query, covariance_root, damped
from survstat.models.transformation.baseline import IntervalBaseline

_MOST_LOG_RISK = 690  # exp of this, and of minus this, are still normal doubles


class HazardCurves(BracketedCurves):
    """S = exp(-risk * baseline). `moves` are those of the baseline's logarithm, for rows in some strata."""

    _by_row: ClassVar[tuple[str, ...]] = (*BracketedCurves._by_row, "_x", "_effects")
    _conf_type = "log-log"

    def __init__(
        self,
        baseline: IntervalBaseline,
        strata: np.ndarray,
        scores: np.ndarray,
        x: np.ndarray,
        centres: np.ndarray,
        covariance: np.ndarray,
        brackets: Brackets,
        index: pd.Index,
        effects: GroupErrors,
        moves: Callable[[np.ndarray, Query], Iterator[Move]],
    ) -> None:
        super().__init__(baseline.steps, strata, np.exp(np.clip(scores, -_MOST_LOG_RISK, _MOST_LOG_RISK)), index)
        self._whole = baseline
        self._x = x
        self._effects = effects
        self._moves = moves
        self._centres = centres
        self._covariance = covariance
        self._brackets = brackets

    def _sensitivity(self, cumhaz: np.ndarray) -> np.ndarray:
        """The derivative of the cumulative hazard in the score."""
        return cumhaz

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        whole = self._whole
        x = self._x - self._centres[self._group]
        step = self._baseline.at(np.arange(float(len(whole.values))), self._group, times)
        used, which = np.unique(step, return_inverse=True)
        which = which.reshape(step.shape)
        derivative = np.array([np.interp(used, whole.kept_steps, row) for row in whole.dlog_dbeta])
        derivative = derivative.reshape(len(whole.dlog_dbeta), len(used))
        # The variance of log baseline + x @ beta: the baseline's own, and (derivative + x)' V (derivative + x).
        with_beta = self._covariance @ derivative
        total = (np.interp(used, whole.kept_steps, whole.variance) + (derivative * with_beta).sum(axis=0))[which]
        total += np.einsum("ij,ij->i", x @ self._covariance, x) + self._effects.variances.sum(axis=1)
        for column, values in zip(x.T, with_beta, strict=True):
            total += 2 * column * values[which]
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.maximum(total, 0)) * self._sensitivity(self._cumhaz(times))

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        whole = self._whole
        values = np.where(whole.values < np.inf, whole.values, 0)
        for shift, units in self._moves(self._group, query):
            yield Deviation(self._moved(values * shift), units)
        x = self._x - self._centres[self._group]
        for direction in STEP * covariance_root(self._covariance):
            shift = np.interp(np.arange(len(values)), whole.kept_steps, direction @ whole.dlog_dbeta)
            yield Deviation(self._moved(values * np.expm1(damped(shift)), damped(x @ direction)))
        for scores, units in self._effects.moves(query):
            yield Deviation(self._moved(scores=scores), units)


class OddsCurves(HazardCurves):
    """S = 1 / (1 + risk * baseline)."""

    _conf_type = "logit"

    @staticmethod
    def _link(scaled: np.ndarray) -> np.ndarray:
        return np.log1p(scaled)

    @staticmethod
    def _unlink(cumhaz: np.ndarray) -> np.ndarray:
        return np.expm1(cumhaz)

    def _sensitivity(self, cumhaz: np.ndarray) -> np.ndarray:
        return 0.0 - np.expm1(-cumhaz)
