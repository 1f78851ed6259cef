"""Tabled curves that have standard errors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pandas as pd

from survstat.curves.deviations import Deviation, Query, Units
from survstat.curves.tabled import Source, TabledCurves


class SourceWithErrors(Source, Protocol):
    def log_errors(self, rows: np.ndarray) -> np.ndarray:
        """The standard errors of log S, laid out as `table`."""

    def deviations(self, rows: np.ndarray, query: Query) -> Iterator[tuple[Source, Units]]:
        """Sources that have been moved, as for a `Deviation` of these `rows`."""


class _Errors:
    """A source whose table is another's `log_errors`, so that they are looked up as survival is."""

    def __init__(self, source: SourceWithErrors) -> None:
        self._source = source
        self.times = source.times
        self.block = source.block

    def table(self, rows: np.ndarray, cause: int) -> np.ndarray:
        return self._source.log_errors(rows)


class _MovedCurves(TabledCurves):
    """A deviation. Its tail rests on the same times as that of the `unmoved` curves, even if it has a step more."""

    def __init__(self, source: Source, unmoved: TabledCurves) -> None:
        super().__init__(source, unmoved._rows, unmoved.index, (), unmoved._n_jobs)
        self._unmoved = unmoved

    def _take(self, rows: np.ndarray | slice) -> _MovedCurves:
        return _MovedCurves(self._source, self._unmoved._take(rows))

    def _tail_marks(self) -> np.ndarray:
        return self._unmoved._tail_marks()


class BandedCurves(TabledCurves):
    """The curves of a source's `rows`, where -1 is a missing row, with pointwise bands."""

    _source: SourceWithErrors

    def __init__(self, source: SourceWithErrors, rows: np.ndarray, index: pd.Index, n_jobs: int | None) -> None:
        super().__init__(source, rows, index, (), n_jobs)

    def _take(self, rows: np.ndarray | slice) -> BandedCurves:
        picked = BandedCurves(self._source, self._rows[rows], self.index[rows], self._n_jobs)
        picked._kept = None if self._kept is None else self._kept[rows]
        return picked

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        for source, units in self._source.deviations(np.maximum(self._rows, 0), query):
            yield Deviation(_MovedCurves(source, self), units)

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return TabledCurves(_Errors(self._source), self._rows, self.index, (), self._n_jobs)._survival(times)
