"""The curves in the leaves of one tree."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from survstat.curves.step import StepCurves
from survstat.learners.trees.sample import BinnedSample
from survstat.learners.trees.smoothing import CERTAIN
from survstat.nonparametric.estimate import from_table
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import risk_table
from survstat.nonparametric.steps import Steps
from survstat.results.codecs import Array, require_order_within, require_starts
from survstat.results.saving import Reader, require, saved


@dataclass(frozen=True, eq=False)
class Leaves:
    """Leaf g, counting from the left, has the steps `starts[g]` up to `starts[g + 1]`."""

    times: np.ndarray = field(metadata=saved(Array("steps")))
    starts: np.ndarray = field(metadata=saved(Array(None, dtype=np.intp, empty=False)))
    survival: np.ndarray = field(metadata=saved(Array("steps", least=0, most=1)))
    incidence: np.ndarray = field(metadata=saved(Array("causes", "steps", least=0, most=1)))  # only if causes compete

    @classmethod
    def product_limit(cls, sample: BinnedSample, leaf: np.ndarray, competing: bool) -> Leaves:
        """Kaplan-Meier's or Aalen-Johansen's curves, at the events and at each leaf's last time."""
        table, places = risk_table(sample.time, sample.cause > 0, sample.weight, leaf, sample.entry, rounded=False)
        survival = from_table(table).survival
        size = len(table.times)
        per_event = table.before(survival, 1) / table.n_risk
        incidence = np.empty((sample.n_causes if competing else 0, size))
        for k in range(len(incidence)):
            events = np.bincount(places.last, sample.weight * (sample.cause == k + 1), size)
            incidence[k] = np.minimum(running_sum(per_event * events, table.starts), 1)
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
        survival = np.where(total > CERTAIN, 0, 1 - total).cumprod(axis=1)
        before = np.column_stack([np.ones(count), survival[:, :-1]])
        by_cause = np.moveaxis(hazards if competing else hazards[..., :0], 2, 0)
        incidence = (by_cause * before).cumsum(axis=2)
        incidence = np.minimum(incidence, 1).reshape(-1, survival.size)
        return cls(np.tile(times, count), np.arange(count + 1) * len(times), survival.ravel(), incidence)

    @cached_property
    def steps(self) -> Steps:
        with np.errstate(divide="ignore"):
            return Steps(self.times, 0.0 - np.log(self.survival), self.starts)

    def _check_saved(self, file: Reader) -> None:
        require(len(self.starts) == file["_tree"].is_leaf.sum() + 1, "its curves do not match its leaves")
        require_starts("leaves", self.starts, len(self.times))
        require_order_within("times", self.times, self.starts, "rising")
        require_order_within("survival curves", self.survival, self.starts, "not rising")
        require_order_within("incidences", self.incidence, self.starts, "not falling")


class LeafCurves(StepCurves):
    """The curve of each row's leaf."""

    def __init__(self, leaves: Leaves, leaf: np.ndarray, index: pd.Index, causes: tuple[str, ...]) -> None:
        super().__init__(leaves.steps, leaf, None, index)
        self.causes = causes
        self._by_cause = leaves.incidence

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        values = self._baseline.at(self._by_cause[k], self._group, times) * self._risk
        return np.where(np.isnan(times), np.nan, values)
