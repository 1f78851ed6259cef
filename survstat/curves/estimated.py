"""The curves of Kaplan-Meier, Turnbull and Aalen-Johansen, which have standard errors."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
import pandas as pd

from survstat.curves.base import SurvivalCurves
from survstat.curves.brackets import BracketedCurves, Brackets
from survstat.curves.occupancy import Members, MultiStateCurves, OccupancyCurves
from survstat.curves.step import StepCurves
from survstat.nonparametric.aalen_johansen import StateEstimate
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.steps import Steps
from survstat.nonparametric.turnbull import IntervalEstimate

_Both = tuple[np.ndarray, np.ndarray]  # values and their variances
_Measure = Callable[[int, np.ndarray, np.ndarray], _Both]  # of a curve, in some groups, at a column of times for each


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

    _are_the_steps = True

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


class _EstimatedOccupancy(OccupancyCurves):
    """The occupancy in each row's group, by Aalen and Johansen."""

    _states: StateEstimate
    _start: float
    _group: np.ndarray
    _risk: np.ndarray  # 1, or NaN for a missing row

    def _first_time(self) -> float:
        return self._start

    def _occupancy(self, times: np.ndarray, members: Members) -> np.ndarray:
        return self._read(self._states.occupancy, times, members)[0]

    def _occupancy_error(self, times: np.ndarray, members: Members) -> np.ndarray:
        return np.sqrt(self._read(self._states.occupancy, times, members)[1])

    def _time_in(self, tau: np.ndarray, members: Members) -> np.ndarray:
        return self._read(self._area_under, tau, members)[0]

    def _time_in_error(self, tau: np.ndarray, members: Members) -> np.ndarray:
        return np.sqrt(self._read(self._area_under, tau, members)[1])

    def _area_under(self, curve: int, group: np.ndarray, tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._states.time_in(curve, self._start, group, tau)

    def _read(self, measure: _Measure, times: np.ndarray, members: Members) -> _Both:
        """A measure of one state, or of all that are not absorbing."""
        estimate = self._states
        curve = members[0] if len(members) == 1 else estimate.surviving
        groups = np.arange(estimate.table.n_groups)
        if times.shape[1] == 1 and len(groups) < len(self):
            parts = [part[:, self._group] for part in measure(curve, groups, times.repeat(len(groups), axis=1))]
        else:
            parts = list(measure(curve, self._group, np.broadcast_to(times, (len(times), len(self)))))
        for part in parts:
            part *= self._risk
            if np.isnan(times).any():
                np.copyto(part, np.nan, where=np.isnan(times))
        return parts[0], parts[1]


class CompetingCurves(_EstimatedOccupancy, EstimatedCurves):
    """Those of competing risks, whose S is Kaplan-Meier's."""

    def __init__(self, estimate: StateEstimate, group: np.ndarray, index: pd.Index, conf_type: str, origin: float):
        EstimatedCurves.__init__(self, estimate, group, index, conf_type)
        self.states = estimate.states
        self.causes = estimate.states[1:]
        self._states = estimate
        self._start = origin

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        values = self._baseline.at(self._states.pstate[k + 1], self._group, times) * self._risk
        return np.where(np.isnan(times), np.nan, values)


class StateCurves(_EstimatedOccupancy, MultiStateCurves):
    """Those of any other multi-state model."""

    def __init__(self, estimate: StateEstimate, group: np.ndarray, index: pd.Index, conf_type: str, origin: float):
        super().__init__(index, np.union1d(estimate.table.times, [origin]), estimate.states, estimate.absorbing)
        self._states = estimate
        self._start = origin
        self._group = np.maximum(group, 0)
        self._risk = np.where(group < 0, np.nan, 1.0)
        self._conf_type = conf_type

    def _take(self, rows: np.ndarray | slice) -> Self:
        picked = copy.copy(self)
        vars(picked).update({name: getattr(self, name)[rows] for name in ("index", "_group", "_risk")})
        return picked


def curves_of(
    estimate: Estimate, group: np.ndarray, index: pd.Index | None = None, conf_type: str = "log", origin: float = 0.0
) -> SurvivalCurves:
    """The curve of each row's group, where -1 is a missing row. Times in states count from `origin`."""
    index = pd.RangeIndex(len(group)) if index is None else index
    if isinstance(estimate, StateEstimate):
        return (CompetingCurves if estimate.is_competing else StateCurves)(estimate, group, index, conf_type, origin)
    if isinstance(estimate, IntervalEstimate):
        return IntervalCurves(estimate, group, index, conf_type)
    return EstimatedCurves(estimate, group, index, conf_type)
