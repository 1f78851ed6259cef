"""Curves from a softmax over time bins."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from survstat.curves.base import SurvivalCurves
from survstat.losses.mtlr import scores_to_survival
from survstat.threads import serial_blas

_BLOCK_CELLS = 100_000  # rows are evaluated in blocks that stay in the cache


def _pick(table: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Rows `k` of `table`, where `k` has one column for all of the table's columns, or one for each."""
    return table[k[:, 0]] if k.shape[1] == 1 else np.take_along_axis(table, k, axis=0)


def at_the_knots(tails: np.ndarray, causes: int, cause: int | None = None) -> np.ndarray:
    """S at 0 and the time points, or 1 less the incidence of `cause`, from the probability of each cell or a later."""
    if causes < 2:
        return tails
    m = (len(tails) - 1) // causes
    picked = range(causes) if cause is None else [cause]
    return 1 - np.minimum(np.sum([tails[c * m] - tails[c * m : (c + 1) * m + 1] for c in picked], axis=0), 1)


class BinnedCurves(SurvivalCurves):
    """S is linear between time points. Past the last, it follows the line from (0, 1) through that point to zero.

    `score` turns rows of `x` into bins x rows scores, of which the last bin is the open one. With several `causes`,
    each in turn has a score for every closed bin, and past the last time point each keeps its share of the events.
    `to_survival` is for scores that are not those of a softmax.
    """

    def __init__(
        self,
        time_points: np.ndarray,
        score: Callable[[np.ndarray], np.ndarray],
        x: np.ndarray,
        index: pd.Index,
        causes: tuple[str, ...] = (),
        to_survival: Callable[[np.ndarray], None] = scores_to_survival,
    ) -> None:
        # With a time point at 0 the first two knots coincide, and the curve drops at once.
        self._knots = np.concatenate([[0.0], time_points])
        super().__init__(index, self._knots[int(time_points[0] == 0) :].copy())
        self._score, self._x, self.causes, self._to_survival = score, x, causes, to_survival

    def _take(self, rows: np.ndarray | slice) -> SurvivalCurves:
        return BinnedCurves(
            self._knots[1:], self._score, self._x[rows], self.index[rows], self.causes, self._to_survival
        )

    def _last_estimated(self) -> float:
        return float(self._knots[-1])

    def _by_block(
        self, evaluate: Callable[..., np.ndarray], *arguments: np.ndarray, cause: int | None = None
    ) -> np.ndarray:
        """Join evaluate(S at the knots, *arguments) over blocks of rows. With a `cause`, S is 1 less its incidence."""
        out = np.empty((len(arguments[0]), len(self)))
        size = max(_BLOCK_CELLS // max(len(self._knots), len(out)), 128)
        with serial_blas(), np.errstate(divide="ignore", invalid="ignore"):
            for first in range(0, len(self), size):
                rows = slice(first, first + size)
                at_knots = self._score(self._x[rows])
                missing = np.isnan(at_knots[0])
                self._to_survival(at_knots)
                at_knots = at_the_knots(at_knots, len(self.causes), cause)
                out[:, rows] = evaluate(at_knots, *(a if a.shape[1] == 1 else a[:, rows] for a in arguments))
                out[:, rows][:, missing] = np.nan
        for argument in arguments:
            unknown = np.isnan(argument)
            if unknown.any():
                np.copyto(out, np.nan, where=unknown)
        return out

    def _tail_slope(self, at_knots: np.ndarray) -> np.ndarray:
        return (1 - at_knots[-1]) / self._knots[-1]

    def _tail(self, at_knots: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.fmax(at_knots[-1] - (times - self._knots[-1]) * self._tail_slope(at_knots), 0)

    def _segment(self, times: np.ndarray, side: str) -> tuple[np.ndarray, np.ndarray]:
        """For each time, the knot that starts its segment, and the segment's width."""
        knots = self._knots
        k = np.clip(knots.searchsorted(times, side) - 1, int(knots[1] == 0), len(knots) - 2)  # type: ignore[call-overload]
        return k, knots[k + 1] - knots[k]

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        end = self._knots[-1:, None]
        incidence = 1 - self._survival(np.minimum(times, end), k)
        if (times > end).any():
            so_far = 1 - self._survival(end)
            incidence *= np.where(times > end, (1 - self._survival(times)) / np.where(so_far > 0, so_far, 1), 1)
        return incidence

    def _survival(self, times: np.ndarray, cause: int | None = None) -> np.ndarray:
        k, width = self._segment(times, "right")

        def evaluate(at_knots: np.ndarray, times: np.ndarray, k: np.ndarray, part: np.ndarray) -> np.ndarray:
            values = _pick(at_knots, k)
            if part.any():
                after = _pick(at_knots, k + 1)
                values -= part * (values - after)
                np.maximum(values, after, out=values)
            late, early = times >= self._knots[-1], times < 0
            for outside, fill in ((late, lambda t: self._tail(at_knots, t)), (early, np.ones_like)):
                some = outside.any(axis=1)
                values[some] = np.where(outside[some], fill(times[some]), values[some])
            return values

        part = np.where(times < self._knots[-1], np.maximum(times - self._knots[k], 0) / width, 0)
        return self._by_block(evaluate, times, k, part, cause=cause)

    def _density(self, times: np.ndarray) -> np.ndarray:
        def evaluate(at_knots: np.ndarray, times: np.ndarray, k: np.ndarray, width: np.ndarray) -> np.ndarray:
            slope = self._tail_slope(at_knots)
            within = (_pick(at_knots, k) - _pick(at_knots, k + 1)) / width
            return np.where(times > self._knots[-1], slope * (times * slope <= 1), within * (times >= 0))

        return self._by_block(evaluate, times, *self._segment(times, "left"))

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        knots, last = self._knots, len(self._knots) - 1

        def evaluate(at_knots: np.ndarray, levels: np.ndarray) -> np.ndarray:
            # Bisection, for every level and row at once, for the last knot at which S is above the level.
            k = np.zeros((len(levels), at_knots.shape[1]), dtype=np.intp)
            for bit in range(last.bit_length() - 1, -1, -1):
                further = np.minimum(k + (1 << bit), last)
                k = np.where(_pick(at_knots, further) > levels, further, k)
            following, before = np.minimum(k + 1, last), _pick(at_knots, k)
            pace = (knots[following] - knots[k]) / (before - _pick(at_knots, following))
            pace = np.where(k == last, 1 / self._tail_slope(at_knots), pace)
            return np.where(levels < 1, knots[k] + (before - levels) * pace, 0)

        return self._by_block(evaluate, levels)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        left, right = self._knots[:-1, None], self._knots[1:, None]

        def evaluate(at_knots: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
            low, high = np.clip(start, left, right), np.clip(stop, left, right)
            later = np.nan_to_num((high - low) * ((low + high) / 2 - left) / (right - left))
            area = np.einsum("kr,kr->r", at_knots[:-1], high - low - later) + np.einsum("kr,kr->r", at_knots[1:], later)
            end = 1 / self._tail_slope(at_knots)
            low, high = np.clip(start, right[-1], end), np.clip(stop, right[-1], end)
            tail = (high - low) * (self._tail(at_knots, low) + self._tail(at_knots, high)) / 2
            return area + np.where(high > low, tail, 0)

        return self._by_block(evaluate, start, stop)
