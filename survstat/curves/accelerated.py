"""Curves that are one step curve, each on a clock of its own."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from survstat._util.ordering import order_of
from survstat._util.ordering_kernels import search_in_order
from survstat.curves.step import StepCurves
from survstat.nonparametric.estimate import from_table
from survstat.nonparametric.risk import risk_table
from survstat.nonparametric.steps import Steps

_ROUNDING = 1e-10  # a time this close to a step, relatively, is at it: rescaling is not exact
_LARGEST = 300.0  # of a log time or a shift, so that their exponentials can be multiplied
_GRID = 201  # default times: enough for a smooth drawing
_BLOCK_CELLS = 50_000  # times are taken in blocks that stay in the cache


def _exp(values: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(values, -_LARGEST, _LARGEST))


def residual_curve(
    residuals: np.ndarray, event: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The Kaplan-Meier curve of residuals in log time: where it falls or ends, and its height from there on."""
    table = risk_table(residuals, event, weights)[0]
    kept = table.n_event > 0
    kept[-1] = True
    return table.times[kept], from_table(table).survival[kept]


def check_residual_curve(residuals: np.ndarray, survival: np.ndarray) -> None:
    """Raise ValueError unless these arrays, as read from a file, could have come from `residual_curve`."""
    if residuals.ndim != 1 or not residuals.size or survival.shape != residuals.shape:
        raise ValueError("its curve's arrays do not match")
    falling = (np.diff(survival, prepend=1, append=0) <= 0).all()
    if not (falling and np.isfinite(residuals).all() and (np.diff(residuals) > 0).all()):
        raise ValueError("its curve is not a survival curve")


class _StepsReadInOrder(Steps):
    """One group's steps, to be read at times that are in order."""

    def search(self, table: np.ndarray, groups: np.ndarray, values: np.ndarray, side: str) -> np.ndarray:
        return search_in_order(table, values, side == "right")


class AcceleratedCurves(StepCurves):
    """S(t) = S0(log t - shift), with a shift for each row, which is NaN in a missing row.

    Parameters
    ----------
    residuals : ndarray
        Where S0 falls or ends, as `residual_curve` gives it.
    survival : ndarray
        S0 from each of those on.
    shift : ndarray
        Each row's score on the scale of log time.
    index : pandas.Index
        The labels of the rows.
    last_time : float
        The end of `times`, which is an even grid since no two rows need share a step.
    """

    _by_row: ClassVar[tuple[str, ...]] = (*StepCurves._by_row, "_scale")
    _step_width = 10 * _ROUNDING

    def __init__(
        self, residuals: np.ndarray, survival: np.ndarray, shift: np.ndarray, index: pd.Index, last_time: float
    ) -> None:
        with np.errstate(divide="ignore"):
            baseline = Steps(_exp(residuals), 0.0 - np.log(survival), np.array([0, len(residuals)]))
        missing = np.isnan(shift)
        super().__init__(baseline, np.where(missing, -1, 0), None, index)
        self._scale = _exp(np.where(missing, 0, shift))
        self._last_time = last_time

    @cached_property
    def times(self) -> np.ndarray:  # type: ignore[override]
        return np.linspace(0, self._last_time, _GRID)

    def _cumhaz(self, times: np.ndarray, side: str = "right") -> np.ndarray:
        nudge = 1 + _ROUNDING if side == "right" else 1 - _ROUNDING
        with np.errstate(over="ignore"):
            if times.shape[1] > 1 or len(times) < 2 or not len(self):
                return super()._cumhaz(times * (nudge / self._scale), side)
            # With the rows sorted by scale, each time's steps are searched in order, which is several times faster.
            order = order_of(-self._scale)[0]
            places = np.empty(len(self), np.intp)
            places[order] = np.arange(len(self))
            ordered = self._take(order)
            ordered._baseline = _StepsReadInOrder(self._baseline.times, self._baseline.cumhaz, self._baseline.starts)
            values = np.empty((len(times), len(self)))
            size = max(_BLOCK_CELLS // len(self), 1)
            for some in (slice(first, first + size) for first in range(0, len(times), size)):
                found = StepCurves._cumhaz(ordered, times[some] * (nudge / ordered._scale), side)
                found.take(places, axis=1, out=values[some], mode="clip")
            return values

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        return super()._time_at(levels) * self._scale

    def _by_group(self, times: np.ndarray) -> np.ndarray:
        return super()._by_group(times) * self._scale

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        # Summed from 0, so that a short span loses nothing to a last residual far beyond it.
        baseline = self._baseline
        edges = np.append(0.0, baseline.times)
        height = np.exp(-np.append(0.0, baseline.cumhaz))
        before = np.append(0.0, (height[:-1] * np.diff(edges)).cumsum())

        def up_to(times: np.ndarray) -> np.ndarray:
            own = times / self._scale
            k = baseline.times.searchsorted(own, "right")
            return before[k] + height[k] * np.where((height[k] == 0) & (own == np.inf), 0, own - edges[k])

        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(start == stop, 0, up_to(stop) - up_to(start)) * self._scale * self._risk
