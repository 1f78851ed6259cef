"""The curves of a model with proportional hazards for each cause."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.curves.deviations import AREA_PARTS, INCIDENCE_PARTS, Deviation, Query, note
from survstat.curves.incidence_kernel import IncidenceIntegrals
from survstat.curves.occupancy import Members, OccupancyCurves
from survstat.curves.step import _LEVEL_ROUNDING, StepCurves, Steps
from survstat.curves.transitions import Subjects, TransitionCurves
from survstat.nonparametric.aalen_johansen import relative
from survstat.nonparametric.product_limit import running_sum

MOST_MOMENTS = 200_000_000  # steps x causes x causes: 1.6 GB


class CauseHazards:
    """The cumulative hazard of each cause, on the same steps. A group has a *point* before them, and one for each."""

    def __init__(self, baselines: Sequence[Steps]) -> None:
        steps = baselines[0]
        self.steps = steps
        firsts = steps.starts[:-1]
        self.hazard = np.insert(np.column_stack([baseline.cumhaz for baseline in baselines]), firsts, 0, axis=0)
        self.times = np.insert(steps.times, firsts, np.minimum(steps.times[firsts], 0))
        self.starts = steps.starts + np.arange(len(steps.starts))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "integrals"}

    @cached_property
    def integrals(self) -> IncidenceIntegrals:
        if self.hazard.size * self.hazard.shape[1] > MOST_MOMENTS:
            raise InputError(f"incidences need times x causes x causes to be under {MOST_MOMENTS:,}: round the times")
        return IncidenceIntegrals(self.hazard, self.times, self.starts)

    def with_jumps(self, positions: np.ndarray, jumps: np.ndarray) -> "CauseHazards":
        """Hazards on the same steps that have these `jumps`, at `positions` among all the causes' steps end to end."""
        steps = self.steps
        causes = self.hazard.shape[1]
        table = np.bincount(positions, jumps, causes * len(steps.times)).reshape(causes, -1)
        return CauseHazards([Steps(steps.times, running_sum(each, steps.starts), steps.starts) for each in table])

    def points(self, groups: np.ndarray, times: np.ndarray, side: str = "right") -> np.ndarray:
        """Times x rows: the point in force."""
        if times.shape[1] == 1 and len(groups) > len(self.starts):
            return self.points(np.arange(len(self.starts) - 1), times, side)[:, groups]
        return self.steps.search(self.steps.times, groups, times, side) + groups


class CauseSpecificCurves(OccupancyCurves, StepCurves):
    """S = exp(-sum of risk * cumulative hazard). Each fall of S is shared out in proportion to the causes' hazards.

    That is the closed form of `TransitionCurves` for one starting state, and costs far less than rows x steps. The
    standard errors are the general ones. `columns` has, for each of the `states`, the position of the transition into
    it, or None if there is none.
    """

    _by_row: ClassVar[tuple[str, ...]] = (*StepCurves._by_row, "_risks")
    _conf_type = TransitionCurves._conf_type

    def __init__(
        self,
        hazards: CauseHazards,
        subjects: Subjects,
        states: tuple[str, ...],
        columns: Sequence[int | None],
        index: pd.Index,
    ) -> None:
        StepCurves.__init__(self, hazards.steps, subjects.group, None, index)
        self.states = states
        self.causes = states[1:]
        self._columns = columns[1:]
        self._hazards = hazards
        self._risks = subjects.risks
        self._subjects = subjects

    def _take(self, rows: np.ndarray | slice) -> Self:
        picked = super()._take(rows)
        picked._subjects = self._subjects.take(rows)
        return picked

    def _without_errors(self) -> Self:
        bare = copy.copy(self)
        bare._subjects = self._subjects.without_errors()
        return bare

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        for subjects, units in self._subjects.deviations(query):
            jumps = subjects.hazards()
            moved = copy.copy(self)
            moved._hazards = self._hazards.with_jumps(jumps.position, jumps.hazard)
            moved._risks = subjects.risks
            moved._subjects = subjects
            yield Deviation(moved, units)

    def _first_time(self) -> float:
        return self._subjects.origin

    def _occupancy(self, times: np.ndarray, members: Members) -> np.ndarray:
        return np.sum([self._incidence(times, k - 1) if k else self._survival(times) for k in members], axis=0)

    def _occupancy_error(self, times: np.ndarray, members: Members) -> np.ndarray:
        return self._subjects.standard_errors(times, members)

    def _time_in(self, tau: np.ndarray, members: Members) -> np.ndarray:
        return self._subjects.values(tau, members, area=True)

    def _time_in_error(self, tau: np.ndarray, members: Members) -> np.ndarray:
        return self._subjects.standard_errors(tau, members, area=True)

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return relative(self._occupancy_error(times, (0,)), self._survival(times))

    def _hazard_at(self, points: np.ndarray) -> np.ndarray:
        total = np.zeros(points.shape)
        with np.errstate(over="ignore"):
            for hazard, risk in zip(self._hazards.hazard.T, self._risks.T, strict=True):
                total += hazard[points] * risk
        return total

    def _blank(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """`values`, with NaN for a missing row or time."""
        values *= self._risk
        return np.where(np.isnan(times), np.nan, values) if np.isnan(times).any() else values

    def _cumhaz(self, times: np.ndarray, side: str = "right") -> np.ndarray:
        note(times, side=side)
        return self._blank(self._hazard_at(self._hazards.points(self._group, times, side)), times)

    def _falls(self) -> np.ndarray:
        hazards = self._hazards
        rises = np.diff(hazards.hazard.sum(axis=1), prepend=0) > 0
        return np.flatnonzero(np.delete(rises, hazards.starts[:-1]))

    def _integrate(self, points: np.ndarray, k: int, origins: np.ndarray | None = None) -> np.ndarray:
        """Hazard k's incidence, or for one past the last the area, from `origins` (or the start) to rising `points`."""
        starts = self._hazards.starts
        group = self._group
        origins = starts[group] if origins is None else np.ascontiguousarray(origins)
        return self._hazards.integrals.totals(
            np.ascontiguousarray(self._risks), origins, starts[group + 1] - 1, points, k
        )

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        return self._incidence_after(np.full((1, 1), -np.inf), times, k)

    def _incidence_after(self, t0: np.ndarray, times: np.ndarray, k: int) -> np.ndarray:
        note(np.append(t0, times), INCIDENCE_PARTS)
        values = np.zeros((len(times), len(self)))
        column = self._columns[k]
        if column is not None:
            order = times.argsort(axis=0)
            points = self._hazards.points(self._group, np.take_along_axis(times, order, axis=0))
            origins = self._hazards.points(self._group, t0)[0]
            np.put_along_axis(values, order, self._integrate(np.maximum(points, origins), column, origins), axis=0)
        return self._blank(np.minimum(values, 1, out=values), times)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        times = np.vstack([np.broadcast_to(end, (1, len(self))) for end in (start, stop)])
        note(times, AREA_PARTS)
        points = self._hazards.points(self._group, times)
        heights = np.exp(-self._hazard_at(points))
        areas = self._integrate(points, self._risks.shape[1])
        areas += heights * np.where(heights > 0, times - self._hazards.times[points], 0)
        return np.diff(areas, axis=0) * np.where(np.isnan(times).any(axis=0), np.nan, self._risk)

    def _first_point(self, targets: np.ndarray) -> np.ndarray:
        """By bisection, the first step whose cumulative hazard reaches each target, or else the end of the group."""
        starts = self._hazards.starts
        low = np.broadcast_to(starts[self._group], targets.shape)
        high = np.broadcast_to(starts[self._group + 1], targets.shape)
        for _ in range(int(np.diff(starts).max()).bit_length()):
            middle = (low + high) // 2
            reached = (self._hazard_at(middle) >= targets) & (middle > low)
            low = np.where(reached, low, middle)
            high = np.where(reached, middle, high)
        return high

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        times = self._hazards.times
        starts = self._hazards.starts
        with np.errstate(divide="ignore", invalid="ignore"):
            targets = -np.log(levels) * self._risk
        reached = self._first_point(targets * (1 - _LEVEL_ROUNDING))
        ends = starts[self._group + 1]
        found = np.where(reached < ends, times[np.minimum(reached, ends - 1)], np.inf)
        return np.where(np.isnan(targets), np.nan, np.where(levels < 1, found, times[starts[self._group]]))
