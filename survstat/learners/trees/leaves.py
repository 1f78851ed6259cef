"""The curves in the leaves of one tree."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from survstat.curves.step import StepCurves
from survstat.learners.trees.sample import Sample
from survstat.nonparametric.estimate import from_table
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import risk_table
from survstat.nonparametric.steps import Steps
from survstat.results.restoring import shaped, whole_numbers


@dataclass(frozen=True, eq=False)
class Leaves:
    """Leaf g, counting from the left, has the steps `starts[g]` up to `starts[g + 1]`."""

    times: np.ndarray
    starts: np.ndarray
    survival: np.ndarray
    incidence: np.ndarray  # causes x steps; no causes unless they compete

    @classmethod
    def product_limit(cls, sample: Sample, leaf: np.ndarray, competing: bool) -> Leaves:
        """Kaplan-Meier's or Aalen-Johansen's curves, at the events and at each leaf's last time."""
        table, places = risk_table(sample.time, sample.cause > 0, sample.weight, leaf, sample.entry, rounded=False)
        survival = from_table(table).survival
        size = len(table.times)
        reach = table.before(survival, 1) / table.n_risk
        incidence = np.empty((sample.n_causes * competing, size))
        for k in range(len(incidence)):
            events = np.bincount(places.last, sample.weight * (sample.cause == k + 1), size)
            incidence[k] = np.minimum(running_sum(reach * events, table.starts), 1)
        used = table.n_event > 0
        used[table.starts[1:] - 1] = True
        return cls(
            table.times[used], np.flatnonzero(used).searchsorted(table.starts), survival[used], incidence[:, used]
        )

    @classmethod
    def from_hazards(cls, times: np.ndarray, hazards: np.ndarray, competing: bool) -> Leaves:
        """`hazards` is leaves x times x causes."""
        count = len(hazards)
        total = hazards.sum(axis=2)
        survival = np.where(total > 1 - 1e-12, 0, 1 - total).cumprod(axis=1)
        before = np.column_stack([np.ones(count), survival[:, :-1]])
        incidence = (np.moveaxis(hazards, 2, 0)[: None if competing else 0] * before).cumsum(axis=2)
        incidence = np.minimum(incidence, 1).reshape(-1, survival.size)
        return cls(np.tile(times, count), np.arange(count + 1) * len(times), survival.ravel(), incidence)

    @cached_property
    def steps(self) -> Steps:
        with np.errstate(divide="ignore"):
            return Steps(self.times, 0.0 - np.log(self.survival), self.starts)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ("times", "starts", "survival", "incidence")}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], count: int, n_causes: int) -> Leaves:
        starts = whole_numbers(arrays, "starts").astype(np.intp)
        if starts.shape != (count + 1,) or starts[0] or (np.diff(starts) < 1).any():
            raise ValueError("its curves do not match its leaves")
        size = starts[-1]
        within = np.ones(len(arrays["times"]), bool)
        times = shaped(arrays, "times", size)
        survival = shaped(arrays, "survival", size, least=0)
        incidence = shaped(arrays, "incidence", n_causes, size, least=0)
        within[starts[1:] - 1] = False
        rising = (np.diff(times) > 0) & (np.diff(survival) <= 0) & (np.diff(incidence) >= 0).all(axis=0)
        if not rising[within[:-1]].all() or max(survival.max(), incidence.max(initial=0)) > 1:
            raise ValueError("its curves are not survival curves")
        return cls(times, starts, survival, incidence)


class LeafCurves(StepCurves):
    """The curve of each row's leaf."""

    def __init__(self, leaves: Leaves, leaf: np.ndarray, index: pd.Index, causes: tuple[str, ...]) -> None:
        super().__init__(leaves.steps, leaf, None, index)
        self.causes = causes
        self._by_cause = leaves.incidence

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        values = self._baseline.at(self._by_cause[k], self._group, times) * self._risk
        return np.where(np.isnan(times), np.nan, values)
