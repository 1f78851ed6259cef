"""Each training row's influence on a survfit's curves: the derivative by its weight, times that weight."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.curves.arguments import MAX_CELLS
from survstat.data.rows import Rows, codes_of
from survstat.models.survfit.course import begun, sources
from survstat.nonparametric.chain import Chain, Course
from survstat.nonparametric.estimate import Influence, from_table, influence
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import RiskTable, risk_table

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit

Quantity = Literal["pstate", "cumhaz", "sojourn"]


class Influences(ABC):
    """Influences on sums over the steps of a `table`, which may have more than the fit's, where that joined rows.

    A *curve* is one of a `Chain`, or with "cumhaz" one of its transitions. With one kind of event it is 0.
    """

    table: RiskTable
    origin: float
    surviving = 0  # the curve of survival

    @abstractmethod
    def _curve(self, curve: int) -> tuple[np.ndarray, np.ndarray]:
        """A probability before each group's first step, and at each step."""

    @abstractmethod
    def _cumhaz(self, curve: int) -> np.ndarray:
        """A cumulative hazard at each step."""

    @abstractmethod
    def _on_curve(self, curve: int, slopes: np.ndarray, initial_slopes: np.ndarray) -> np.ndarray:
        """Each row's influence on its group's sum of the slopes times the two parts of `_curve`."""

    @abstractmethod
    def _on_cumhaz(self, curve: int, slopes: np.ndarray) -> np.ndarray:
        """Likewise for `_cumhaz`."""

    def on_log_survival(self, slopes: np.ndarray) -> np.ndarray:
        """Each row's influence on its group's sum of `slopes` x log S."""
        survival = self._curve(self.surviving)[1]
        by_survival = slopes / np.where(survival > 0, survival, np.inf)
        return self._on_curve(self.surviving, by_survival, np.zeros(self.table.n_groups))

    def at(self, quantity: Quantity, curve: int, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Each group's probability, cumulative hazard or area up to `time`, and each row's influence on its own."""
        table = self.table
        slopes = np.zeros(len(table.times))
        if quantity == "sojourn":
            ends = np.minimum(table.times, time)
            np.subtract(ends[1:], ends[:-1], out=slopes[:-1])
            slopes[table.starts[1:] - 1] = time - ends[table.starts[1:] - 1]
            initial_slopes = ends[table.starts[:-1]] - self.origin
        else:
            groups = np.arange(table.n_groups)
            step, has_begun = table.place(groups, np.full(len(groups), time))
            slopes[step[has_begun]] = 1
            initial_slopes = 1.0 - has_begun
        if quantity == "cumhaz":
            return table.total(slopes * self._cumhaz(curve)), self._on_cumhaz(curve, slopes)
        initial, values = self._curve(curve)
        return initial * initial_slopes + table.total(slopes * values), self._on_curve(curve, slopes, initial_slopes)


class SurvivalInfluences(Influences):
    """On Kaplan-Meier's curves, or on those that `stype` and `ctype` pick."""

    def __init__(self, rows: Rows, origin: float, stype: int, ctype: int) -> None:
        y = rows.y
        self.origin = origin
        self.table, self._places = risk_table(y.lower, y.event, rows.weights, codes_of(rows.strata), y.entry)
        self._estimate = from_table(self.table, stype, ctype)
        self._weights = rows.weights
        self._stype = stype
        self._ctype = ctype

    @cached_property
    def _of_log_survival(self) -> Influence:
        return influence(self.table, self._places, self._weights, self._stype, self._ctype)

    @cached_property
    def _of_hazard(self) -> Influence:
        return influence(self.table, self._places, self._weights, 2, self._ctype)

    def _curve(self, curve: int) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.table.n_groups), self._estimate.survival

    def _cumhaz(self, curve: int) -> np.ndarray:
        return self._estimate.cumhaz

    def _on_curve(self, curve: int, slopes: np.ndarray, initial_slopes: np.ndarray) -> np.ndarray:
        return self._of_log_survival.of_rows(-slopes * self._estimate.survival)

    def _on_cumhaz(self, curve: int, slopes: np.ndarray) -> np.ndarray:
        return self._of_hazard.of_rows(slopes)


class StateInfluences(Influences):
    """On Aalen and Johansen's curves. A row that ends before they begin has none."""

    def __init__(self, rows: Rows, course: Course) -> None:
        self._n = len(rows)
        self._used = begun(rows, course)
        rows = rows if self._used is None else rows.take(self._used)
        self._chain = Chain(rows.y, rows.weights, codes_of(rows.strata), course, sources(rows))
        self.table = self._chain.table
        self.origin = course.origin
        self.surviving = self._chain.surviving

    def _curve(self, curve: int) -> tuple[np.ndarray, np.ndarray]:
        chain = self._chain
        return chain.members[curve] @ chain.initial, chain.curves[curve]

    def _cumhaz(self, curve: int) -> np.ndarray:
        return running_sum(self._chain.hazard(curve), self.table.starts)

    def _on_curve(self, curve: int, slopes: np.ndarray, initial_slopes: np.ndarray) -> np.ndarray:
        return self._for_all_rows(self._chain.influence(curve, slopes, initial_slopes))

    def _on_cumhaz(self, curve: int, slopes: np.ndarray) -> np.ndarray:
        return self._for_all_rows(self._chain.hazard_influence(curve, slopes))

    def _for_all_rows(self, values: np.ndarray) -> np.ndarray:
        return values if self._used is None else np.bincount(self._used, values, self._n)


def influence_table(fit: SurvFit, quantity: Quantity) -> pd.DataFrame:
    """Each cluster's influence, or with none each row's, on the `quantity` in each row of `fit.to_frame()`."""
    rows = fit._rows("influence")
    sheet = fit._by_time(None, censored=True, extend=False)
    units = np.arange(len(rows)) if rows.cluster is None else rows.cluster.codes
    index = rows.index if rows.cluster is None else pd.Index(rows.cluster.levels, name="cluster")
    if len(index) * len(sheet) > MAX_CELLS:
        raise InputError(
            f"the influence of {len(index):,} subjects on {len(sheet):,} values would pass the limit of {MAX_CELLS:,}: "
            "pseudo(fit, times) gives it at a few times"
        )
    influences = fit._influences()
    group = rows.stratum_codes()
    nothing = np.zeros(len(sheet), dtype=np.intp)
    places = zip(sheet.columns.get("state", nothing), sheet.columns.get("strata", nothing), sheet["time"], strict=True)
    values = np.empty((len(sheet), len(index)))
    for column, (curve, own_group, time) in zip(values, places, strict=True):
        column[:] = np.bincount(units, influences.at(quantity, curve, time)[1] * (group == own_group), len(index))
    frame = sheet.frame()
    keys = pd.MultiIndex.from_frame(frame[[name for name in ("state", "strata", "time") if name in frame]])
    return pd.DataFrame(values.T, index, keys if keys.nlevels > 1 else keys.get_level_values(0), copy=False)
