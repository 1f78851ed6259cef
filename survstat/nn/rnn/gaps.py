"""The families that a gap between sessions may follow, and the wait that is left after an absence."""

from __future__ import annotations

import numpy as np
import pandas as pd

from survstat.curves import SurvivalCurves
from survstat.curves.arguments import pick_rows
from survstat.data.rows import Rows
from survstat.learners.heads import (
    ParametricHead,
    PiecewiseHead,
)

DISTS = ("gompertz", "lognormal", "piecewise")
# Of the completed gaps, below each break. The long gaps are few, but they decide what is expected of the long absent.
_BREAK_SHARES = np.r_[np.arange(1, 8) / 8, 1 - 0.5 ** np.arange(4, 8)]
_LEAST_RETURNS = 20  # after the last break
_PAST_TIES = 1 + 1e-7  # equal gaps come out of subtraction a little apart, and must share a piece
_MOST_LOG_RATE = 200  # in the network's unit of time: far enough to mean at once or never, without overflowing


def head_of(dist: str, outcomes: Rows) -> ParametricHead:
    """The head for one of `DISTS`."""
    if dist != "piecewise":
        return ParametricHead.of(outcomes, dist)
    completed = np.sort(outcomes.y.time[outcomes.y.event])
    breaks = np.quantile(completed, _BREAK_SHARES, method="inverted_cdf") * _PAST_TIES
    later = len(completed) - completed.searchsorted(breaks)
    first = np.unique(later, return_index=True)[1][::-1]
    return PiecewiseHead.of(outcomes, dist, breaks=breaks[first][later[first] >= _LEAST_RETURNS])


def time_unit(head: ParametricHead, typical_gap: float) -> float:
    """The unit of time of the network's outputs. Gompertz's shape is a rate, so in the user's it might be any size."""
    return typical_gap if head.dist == "gompertz" else 1.0


def gap_scores(head: ParametricHead, outputs: np.ndarray, typical_gap: float) -> np.ndarray:
    """The head's scores in the user's unit of time, as sessions x scores, from the network's outputs."""
    if head.dist != "gompertz":
        return outputs
    return np.c_[outputs[:, 0] - np.log(typical_gap), outputs[:, 1] / typical_gap]


def wait_curves(
    head: ParametricHead, scores: np.ndarray, absence: np.ndarray, users: pd.Index, typical_gap: float
) -> SurvivalCurves:
    """The curves of the time that is left of each gap, from scores x users."""
    if head.dist != "gompertz":
        return WaitCurves(head.curves(np.ascontiguousarray(scores), users).conditional(absence), absence[None])
    # The rest of a Gompertz time is Gompertz. Its cumulative hazard up to a long absence could overflow.
    rate, shape = scores
    limits = np.array([-_MOST_LOG_RATE, _MOST_LOG_RATE]) - np.log(typical_gap)
    return head.curves(np.array([np.clip(rate + shape * absence, *limits), shape]), users)


class WaitCurves(SurvivalCurves):
    """Curves that are conditional on survival to `absence`, with time counted from then."""

    def __init__(self, gaps: SurvivalCurves, absence: np.ndarray) -> None:
        super().__init__(gaps.index, gaps.times)
        self._gaps = gaps
        self._absence = absence

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        return self._gaps._cumhaz(self._absence + times)

    def _survival(self, times: np.ndarray) -> np.ndarray:
        return self._gaps._survival(self._absence + times)

    def _density(self, times: np.ndarray) -> np.ndarray:
        return self._gaps._density(self._absence + times)

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return self._gaps._hazard(self._absence + times)

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        return self._gaps._time_at(levels) - self._absence

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return self._gaps._area(self._absence + start, self._absence + stop)

    def _take(self, rows: np.ndarray | slice) -> WaitCurves:
        return WaitCurves(self._gaps._take(rows), pick_rows(self._absence, rows))
