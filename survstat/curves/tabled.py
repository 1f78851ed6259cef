"""Step curves that have a shape of their own for each row, on shared times, made a block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np
import pandas as pd

from survstat._util.threads import ThreadPool
from survstat.curves.base import SurvivalCurves
from survstat.curves.deviations import AREA_PARTS, note
from survstat.curves.step import _LEVEL_ROUNDING
from survstat.curves.tail import ContinuedCurves, marks_back

_MOST_KEPT = 4_000_000  # rows x times of survival that are kept for the next question: 32 MB


class Source(Protocol):
    """What makes the curves of numbered rows."""

    @property
    def times(self) -> np.ndarray: ...

    @property
    def block(self) -> int:
        """How many rows to ask for at once."""

    def table(self, rows: np.ndarray, cause: int) -> np.ndarray:
        """Rows x (1 + times), from before the first time: survival, or with a `cause` from 1, its incidence."""


class TabledCurves(SurvivalCurves):
    """The curves of a source's `rows`, where -1 is a missing row. They follow the conventions of `StepCurves`."""

    steps = True

    def __init__(
        self, source: Source, rows: np.ndarray, index: pd.Index, causes: tuple[str, ...], n_jobs: int | None
    ) -> None:
        super().__init__(index, np.union1d(source.times, [min(source.times[0], 0.0)]))
        self.causes = causes
        self._source = source
        self._rows = rows
        self._n_jobs = n_jobs
        self._kept: np.ndarray | None = None

    def _take(self, rows: np.ndarray | slice) -> TabledCurves:
        picked = TabledCurves(self._source, self._rows[rows], self.index[rows], self.causes, self._n_jobs)
        picked._kept = None if self._kept is None else self._kept[rows]
        return picked

    @property
    def _rows_at_once(self) -> int:
        most = max(_MOST_KEPT // len(self._source.times), 1)
        block = self._source.block
        return most - most % (2 * block) or most  # whole blocks, for the threads to share evenly

    def _by_block(self, read: Callable[..., np.ndarray], *arguments: np.ndarray, cause: int = 0) -> np.ndarray:
        """`read(table, *arguments)` for all the rows. What `read` takes and gives has rows on its first axis."""
        source = self._source
        n = len(self)
        kept = None if cause else self._kept
        keep = kept is None and not cause and n * len(source.times) <= _MOST_KEPT
        fresh = np.empty((n if keep else 0, len(source.times) + 1))
        size = source.block
        out = np.empty((n, len(arguments[0])))

        def task(k: int) -> None:
            part = slice(k * size, (k + 1) * size)
            table = source.table(np.maximum(self._rows[part], 0), cause) if kept is None else kept[part]
            if keep:
                fresh[part] = table
            out[part] = read(table, *(a.T if a.shape[1] == 1 else a.T[part] for a in arguments))

        with ThreadPool(self._n_jobs) as thread_pool:
            thread_pool.map(task, -(-n // size))
        if keep:
            self._kept = fresh
        out[self._rows < 0] = np.nan
        return out.T

    def _columns(self, table: np.ndarray, times: np.ndarray, side: str = "right") -> np.ndarray:
        found = self._source.times.searchsorted(times, side)  # type: ignore[call-overload]
        values = table.take(found[0], axis=1) if len(found) == 1 else np.take_along_axis(table, found, axis=1)
        return np.where(np.isnan(times), np.nan, values) if np.isnan(times).any() else values

    def _survival(self, times: np.ndarray) -> np.ndarray:
        note(times)
        return self._by_block(self._columns, times)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        return self._by_block(self._columns, times, cause=k + 1)

    def _density(self, times: np.ndarray) -> np.ndarray:
        note(np.append(times, np.nextafter(times, -np.inf)))
        return self._by_block(lambda table, t: self._columns(table, t, "left") - self._columns(table, t), times)

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        def read(table: np.ndarray, t: np.ndarray) -> np.ndarray:
            before = self._columns(table, t, "left")
            return 1 - self._columns(table, t) / np.where(before > 0, before, np.nan)

        note(np.append(times, np.nextafter(times, -np.inf)))
        return self._by_block(read, times)

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        times = self._source.times

        def read(table: np.ndarray, levels: np.ndarray) -> np.ndarray:
            reached, passed = (
                np.array([(table[:, 1:] > level[:, None] * margin).sum(axis=1) for level in levels.T], np.intp).T
                for margin in (1 + _LEVEL_ROUNDING, 1 - _LEVEL_ROUNDING)
            )
            middle = (times.take(reached, mode="clip") + times.take(passed, mode="clip")) / 2
            found = np.where(levels < 1, np.where(reached < len(times), middle, np.inf), self.times[0])
            return np.where(np.isnan(levels), np.nan, found)

        return self._by_block(read, levels) if len(levels) else np.zeros((0, len(self)))

    def _end(self) -> np.ndarray:
        return self.times[-1:, None]

    def _tail_marks(self) -> np.ndarray:
        times = np.append(self.times[0], self._source.times)

        def read(table: np.ndarray, shape: np.ndarray) -> np.ndarray:
            falls = (np.diff(table, axis=1, prepend=1) < 0).cumsum(axis=1)
            marked = falls[:, -1] - marks_back(falls[None, :, -1])
            marks = times[[(falls < rank[:, None]).sum(axis=1) for rank in marked]]
            marks[0] = times[-1]
            return marks.T

        return self._by_block(read, marks_back(np.ones((1, 1))))

    def _continued(self) -> SurvivalCurves:
        return ContinuedCurves(self)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        times = self._source.times
        lows = np.append(-np.inf, times)
        highs = np.append(times, np.inf)

        def read(table: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
            widths = np.clip(highs, start, stop) - np.clip(lows, start, stop)
            areas = np.einsum("ij,ij->i", table[:, :-1], np.broadcast_to(widths[:, :-1], table[:, :-1].shape))
            return (areas + table[:, -1] * np.where(table[:, -1] > 0, widths[:, -1], 0))[:, None]

        note(np.append(start, stop), AREA_PARTS)
        return self._by_block(read, start, stop)
