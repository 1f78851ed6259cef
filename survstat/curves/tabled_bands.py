"""Tabled curves that have standard errors."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import pandas as pd

from survstat.curves.tabled import Source, TabledCurves


class SourceWithErrors(Source, Protocol):
    def log_errors(self, rows: np.ndarray) -> np.ndarray:
        """The standard errors of log S, laid out as `table`."""


class _Errors:
    """A source whose table is another's `log_errors`, so that they are looked up as survival is."""

    def __init__(self, source: SourceWithErrors) -> None:
        self._source = source
        self.times = source.times
        self.block = source.block

    def table(self, rows: np.ndarray, cause: int) -> np.ndarray:
        return self._source.log_errors(rows)


class BandedCurves(TabledCurves):
    """The curves of a source's `rows`, where -1 is a missing row, with pointwise bands."""

    _source: SourceWithErrors

    def __init__(self, source: SourceWithErrors, rows: np.ndarray, index: pd.Index, n_jobs: int | None) -> None:
        super().__init__(source, rows, index, (), n_jobs)

    def _take(self, rows: np.ndarray | slice) -> BandedCurves:
        picked = BandedCurves(self._source, self._rows[rows], self.index[rows], self._n_jobs)
        picked._kept = None if self._kept is None else self._kept[rows]
        return picked

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return TabledCurves(_Errors(self._source), self._rows, self.index, (), self._n_jobs)._survival(times)
