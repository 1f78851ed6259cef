"""The curves of Kaplan-Meier, Turnbull and Aalen-Johansen, which have standard errors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat.curves.arguments import cause_position
from survstat.curves.brackets import BracketedCurves, Brackets
from survstat.curves.step import StepCurves
from survstat.nonparametric.aalen_johansen import StateEstimate
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.steps import Steps
from survstat.nonparametric.turnbull import IntervalEstimate

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class EstimatedCurves(StepCurves):
    """Step curves with standard errors."""

    def __init__(self, estimate: Estimate, group: np.ndarray, index: pd.Index, conf_type: str) -> None:
        super().__init__(estimate.steps, group, None, index)
        self._variance = estimate.variance
        self._conf_type = conf_type

    def _each_group(self) -> StepCurves | None:
        """A curve for each group, if that is less work than one for each row."""
        groups = np.arange(len(self._baseline.starts) - 1)
        return StepCurves(self._baseline, groups, None, pd.RangeIndex(len(groups))) if len(groups) < len(self) else None

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        few = self._each_group()
        if levels.shape[1] > 1 or few is None:
            return super()._time_at(levels)
        return few._time_at(levels)[:, self._group] * self._risk

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        few = self._each_group()
        if start.size > 1 or stop.size > 1 or few is None:
            return super()._area(start, stop)
        return few._area(start, stop)[:, self._group] * self._risk

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return np.sqrt(self._baseline.at(self._variance, self._group, times)) * self._risk


class IntervalCurves(EstimatedCurves, BracketedCurves):
    """Turnbull's curves."""

    def __init__(self, estimate: IntervalEstimate, group: np.ndarray, index: pd.Index, conf_type: str) -> None:
        super().__init__(estimate, group, index, conf_type)
        # The table also has a step at each censoring, which may lie inside the interval of a fall.
        table = estimate.table
        shown = table.n_event > 0
        shown[table.starts[:-1]] |= table.total(table.n_event) == 0
        falls = np.flatnonzero(shown)
        steps = Steps(table.times[falls], estimate.steps.cumhaz[falls], falls.searchsorted(table.starts))
        with np.errstate(divide="ignore", invalid="ignore"):
            error = np.sqrt(estimate.variance[falls]) / steps.cumhaz
        self._brackets = Brackets(steps, estimate.left[falls], estimate.right[falls], error)


class StateCurves(EstimatedCurves):
    """Curves whose incidences have standard errors too."""

    def __init__(self, estimate: StateEstimate, group: np.ndarray, index: pd.Index, conf_type: str) -> None:
        super().__init__(estimate, group, index, conf_type)
        self.causes = estimate.causes
        self._pstate = estimate.pstate
        self._state_variance = estimate.errors[0]

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        values = self._baseline.at(self._pstate[k + 1], self._group, times) * self._risk
        return np.where(np.isnan(times), np.nan, values)

    def incidence_std_err(self, times: ArrayLike, cause: object) -> np.ndarray:
        """The standard error of a cause's incidence, as rows x times."""
        if cause is None:
            return self.std_err(times)
        variance = self._state_variance[cause_position(cause, self.causes) + 1]
        return (np.sqrt(self._baseline.at(variance, self._group, self._shared("times", times))) * self._risk).T


def curves_of(
    estimate: Estimate, group: np.ndarray, index: pd.Index | None = None, conf_type: str = "log"
) -> EstimatedCurves:
    """The curve of each row's group, where -1 is a missing row."""
    index = pd.RangeIndex(len(group)) if index is None else index
    if isinstance(estimate, StateEstimate):
        return StateCurves(estimate, group, index, conf_type)
    if isinstance(estimate, IntervalEstimate):
        return IntervalCurves(estimate, group, index, conf_type)
    return EstimatedCurves(estimate, group, index, conf_type)
