"""Curves that are other curves, but for what a subclass changes."""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from survstat.curves.base import SurvivalCurves
from survstat.curves.deviations import Deviation, Query
from survstat.curves.interface import Statistic


class WrappedCurves(SurvivalCurves):
    """Passes every question on to `inner`. A subclass supplies `_take`."""

    def __init__(self, inner: SurvivalCurves) -> None:
        self._inner = inner
        self.steps = inner.steps
        self._step_width = inner._step_width
        self.causes = inner.causes
        self.subdistribution = inner.subdistribution
        self._conf_type = inner._conf_type
        self._least_exact = inner._least_exact

    @property
    def index(self) -> pd.Index:
        return self._inner.index

    @index.setter
    def index(self, labels: pd.Index) -> None:
        self._inner.index = labels

    @cached_property
    def times(self) -> np.ndarray:  # type: ignore[override]
        return self._inner.times

    @property
    def _rows_at_once(self) -> int | None:
        return self._inner._rows_at_once

    def _survival(self, times: np.ndarray) -> np.ndarray:
        return self._inner._survival(times)

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        return self._inner._cumhaz(times)

    def _density(self, times: np.ndarray) -> np.ndarray:
        return self._inner._density(times)

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return self._inner._hazard(times)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        return self._inner._incidence(times, k)

    def _incidence_after(self, t0: np.ndarray, times: np.ndarray, k: int) -> np.ndarray:
        return self._inner._incidence_after(t0, times, k)

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        return self._inner._time_at(levels)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return self._inner._area(start, stop)

    def _end(self) -> np.ndarray:
        return self._inner._end()

    def _last_events(self) -> np.ndarray:
        return self._inner._last_events()

    def _negative_part(self, after: np.ndarray) -> np.ndarray:
        return self._inner._negative_part(after)

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        rows = np.arange(len(self))
        for moved, units in self._inner._deviations(query):
            yield Deviation(self._around(moved, rows), units)

    def _error_of(self, statistic: Statistic) -> np.ndarray:
        return self._inner._error_of(lambda curves, rows: statistic(self._around(curves, rows), rows))

    def _without_errors(self) -> SurvivalCurves:
        bare = copy.copy(self)
        bare._inner = self._inner._without_errors()
        return bare

    def _around(self, inner: SurvivalCurves, rows: np.ndarray) -> SurvivalCurves:
        """Curves like these around other `inner` ones, which stand for the rows at these positions."""
        raise NotImplementedError
