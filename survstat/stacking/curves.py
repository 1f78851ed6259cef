"""The weighted mean of the members' curves. See "The curves" in docs/methods/stacking.md."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from survstat.curves import SurvivalCurves
from survstat.curves.binned import BinnedCurves, transposed
from survstat.curves.tabled import TabledCurves
from survstat.curves.tail import ContinuedCurves
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.results.codecs import Array, Flag
from survstat.results.saving import saved

_QUANTILES = 128  # of the event times
_EVEN_STEPS = 32  # which fill the gaps between late events
_NEAR = 1e-6  # of the last time. An even step this near a quantile is that quantile, but for rounding
_MOST_STEPS = 400  # with more, such as the days of a long study, a line through them is as good
_MOST_UNTIED = 0.2  # of the events, in discrete times. It estimates the chance that a new event is at none of them
_BLOCK = 1000  # rows that the members are asked about at once
_MOST_KEPT = 4_000_000  # rows x bins that are tabulated once, and then serve every question: 32 MB
_LEAST_MASS = 1e-300  # of a bin, whose log must be finite


@dataclass(frozen=True, eq=False)
class Grid:
    """The times at which curves are averaged, and whether they fall in `steps` there or are straight in between."""

    points: np.ndarray = field(metadata=saved(Array(None, order="rising", empty=False)))
    steps: bool = field(metadata=saved(Flag()))

    @classmethod
    def of(cls, y: Surv, last_time: float) -> "Grid":
        """It ends at the last event, or at `last_time` if that is at 0."""
        bounded = y.event & (y.lower < y.upper)
        times = np.concatenate([y.upper[y.event], y.lower[bounded & (y.lower > 0)]])
        points, counts = np.unique(times, return_counts=True)
        discrete = len(points) <= _MOST_STEPS and np.count_nonzero(counts == 1) <= _MOST_UNTIED * len(times)
        if points[0] < 0 or (discrete and not bounded.any()):  # straight pieces would have to begin at 0
            return cls(_thinned(points, times, _MOST_STEPS), steps=True)
        points = _thinned(points, times, _QUANTILES)
        if y.entry is not None and y.entry.min() > 0:
            points = np.union1d(points, y.entry.min())
        even = np.linspace(0, points[-1] or last_time, _EVEN_STEPS + 1)[1:]
        is_new = np.abs(even[:, None] - points).min(axis=1) > _NEAR * even[-1]
        return cls(np.union1d(points, even[is_new]), steps=False)


def _thinned(points: np.ndarray, times: np.ndarray, most: int) -> np.ndarray:
    """The distinct `points` among `times`, or if they are too many, quantiles."""
    return points if len(points) <= most else np.unique(np.quantile(times, np.linspace(0, 1, most), method="nearest"))


@dataclass(frozen=True, eq=False)
class MeanCurves:
    """A `Source` of curves for `rows`. `members` gives each member's curves for some of them."""

    members: Callable[[Rows], list[SurvivalCurves]]
    weights: np.ndarray
    grid: Grid
    rows: Rows
    causes: tuple[str, ...]

    @property
    def times(self) -> np.ndarray:
        return self.grid.points

    @property
    def block(self) -> int:
        return _BLOCK

    def curves(self) -> SurvivalCurves:
        rows = self.rows
        x = np.arange(len(rows))
        if self.grid.steps:  # the members have threads of their own
            return TabledCurves(self, np.where(rows.complete, x, -1), rows.index, self.causes, n_jobs=1)
        score: Callable[[np.ndarray], np.ndarray] = self._log_masses
        if len(rows) * len(self.times) * max(len(self.causes), 1) <= _MOST_KEPT:
            x = score(x).T
            score = transposed
        return ContinuedCurves(BinnedCurves(self.times, score, x, rows.index, self.causes))

    def _mean(self, members: list[SurvivalCurves], cause: int) -> np.ndarray:
        """Times x rows: survival, or with a `cause` from 1, its incidence."""
        at = self.times[:, None]
        values = [curves._incidence(at, cause - 1) if cause else curves._survival(at) for curves in members]
        return np.clip(np.sum([weight * own for weight, own in zip(self.weights, values, strict=True)], axis=0), 0, 1)

    def table(self, rows: np.ndarray, cause: int) -> np.ndarray:
        means = self._mean(self.members(self.rows.take(rows)), cause)
        return np.insert(means.T, 0, 0 if cause else 1, axis=1)

    def _log_masses(self, rows: np.ndarray) -> np.ndarray:
        """Cells x rows, as `BinnedCurves` takes them: the log chance of each cause in each bin, and then of none."""
        members = self.members(self.rows.take(rows))
        survival = self._mean(members, 0)
        masses = -np.diff(survival, axis=0, prepend=1)
        if len(self.causes) > 1:  # incidences only share out each fall, since they have no digits where S is tiny
            incidences = [self._mean(members, k + 1) for k in range(len(self.causes))]
            rises = np.maximum(np.diff(incidences, axis=1, prepend=0), _LEAST_MASS)
            masses = np.vstack(masses * (rises / rises.sum(axis=0)))
        return np.ascontiguousarray(np.log(np.maximum(np.vstack([masses, survival[-1:]]), _LEAST_MASS)))
