"""The curves of Kaplan-Meier, Turnbull and Aalen-Johansen, which have standard errors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from survstat.curves.base import SurvivalCurves
from survstat.curves.brackets import BracketedCurves, Brackets
from survstat.curves.deviations import (
    AREA_PARTS,
    INCIDENCE_PARTS,
    Deviation,
    Query,
    hazard_moves,
    note,
)
from survstat.curves.interface import CurveInterface
from survstat.curves.occupancy import Members, MultiStateCurves, OccupancyCurves
from survstat.curves.step import StepCurves
from survstat.nonparametric.aalen_johansen import StateEstimate
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.steps import Steps
from survstat.nonparametric.turnbull import IntervalEstimate

_LEAST_DESIGN_EFFECT = 1.05  # a robust variance of independent rows is about this far from Greenwood's by chance

_Both = tuple[np.ndarray, np.ndarray]  # values and their variances
_Measure = Callable[[int, np.ndarray, np.ndarray], _Both]  # of a curve, in some groups, at a column of times for each


class EstimatedCurves(StepCurves):
    """Step curves with standard errors."""

    def __init__(self, estimate: Estimate, group: np.ndarray, index: pd.Index, conf_type: str) -> None:
        super().__init__(estimate.steps, group, None, index)
        self._table = estimate.table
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

    @cached_property
    def _rising_variance(self) -> np.ndarray:
        """The variance as a sum over independent jumps. A robust one may dip, and has no value once S is 0."""
        known = np.where(np.isfinite(self._variance), self._variance, 0)
        return pd.Series(known).groupby(self._baseline._groups).cummax().to_numpy(copy=True)

    def _log_error_since(self, t0: np.ndarray, times: np.ndarray) -> np.ndarray:
        before, after = (self._baseline.at(self._rising_variance, self._group, each) for each in (t0, times))
        return np.where(self._cumhaz(times) < np.inf, np.sqrt(after - before), np.nan)

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        """The design effect is each group's ratio of its variance to that of independent rows with such weights."""
        table = self._table
        survivors = table.n_risk - table.n_event
        greenwood = table.n_event / table.n_risk / np.where(survivors > 0, survivors, np.inf)
        independent = table.total(running_sum(greenwood * table.n_event / np.maximum(table.n_tied, 1), table.starts))
        ratios = np.divide(
            table.total(self._rising_variance), independent, out=np.ones(table.n_groups), where=independent > 0
        )
        design_effect = np.where(ratios > _LEAST_DESIGN_EFFECT, ratios, 1)[self._baseline._groups]
        return self._baseline_deviations(self._rising_variance, design_effect, query)


class IntervalCurves(EstimatedCurves, BracketedCurves):
    """Turnbull's curves. Their jumps are not independent, and only the variance at each time is known."""

    _are_the_steps = True
    _deviations = CurveInterface._deviations
    _log_error_since = CurveInterface._log_error_since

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
        note(times, INCIDENCE_PARTS)
        return self._read(self._states.occupancy, times, members)[0]

    def _occupancy_error(self, times: np.ndarray, members: Members) -> np.ndarray:
        return np.sqrt(self._read(self._states.occupancy, times, members)[1])

    def _time_in(self, tau: np.ndarray, members: Members) -> np.ndarray:
        note(tau, AREA_PARTS)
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
        note(times, INCIDENCE_PARTS)
        values = self._baseline.at(self._states.pstate[k + 1], self._group, times) * self._risk
        return np.where(np.isnan(times), np.nan, values)

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        """Each cause has its share of each jump of -log S, and of that jump's variance."""
        steps = self._baseline
        table = self._states.table
        rises = np.array([each - table.before(each, 0) for each in self._states.pstate[1:]])
        shares = np.divide(rises, rises.sum(axis=0), out=np.zeros(rises.shape), where=rises > 0)
        variances = Steps(steps.times, self._rising_variance, steps.starts).increments()
        for k, share in enumerate(shares):
            for shift, units in hazard_moves(steps.times, steps._groups, share * variances, self._group, query):
                yield Deviation(self._with_cause_moved(shares, k, shift), units)

    def _with_cause_moved(self, shares: np.ndarray, k: int, shift: np.ndarray) -> Self:
        """These curves with `shift` added to cause k's part of each jump. `shares` is causes x steps."""
        steps = self._baseline
        moved = self._moved(running_sum(shift, steps.starts))
        with np.errstate(invalid="ignore"):
            gained = np.divide(shift, moved._baseline.increments(), out=np.zeros(len(shift)), where=shift > 0)
        shares = shares * (1 - gained)
        shares[k] += gained
        survival = np.exp(-moved._baseline.cumhaz)
        falls = self._states.table.before(survival, 1) - survival
        pstate = np.array([survival, *(running_sum(falls * share, steps.starts) for share in shares)])
        moved._states = replace(self._states, survival=survival, pstate=pstate)
        return moved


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
