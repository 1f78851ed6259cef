"""Curves from the probabilities of time bins."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from survstat._util.threads import serial_blas
from survstat.curves.arguments import pick_rows
from survstat.curves.base import SurvivalCurves
from survstat.curves.deviations import STEP, Deviation, NoCovarianceError, Query
from survstat.curves.interface import Statistic
from survstat.curves.tail import marks_back
from survstat.losses.mtlr import scores_to_survival

_BLOCK_CELLS = 100_000  # rows are evaluated in blocks that stay in the cache
_LEAST_BLOCK = 128  # rows: with fewer, the calls would cost more than the work
_SCORE_STEP = 5e-6  # of the finite differences in the delta method: with less, rounding shows where S is near 1


class ScoreErrors(Protocol):
    """The errors of the scores of rows of `x`."""

    def squared_error(self, x: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """That of functions of each row's scores, from their `gradients` (functions x cells x rows)."""

    def directions(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """How the scores (cells x rows) change along each independent direction, for one standard error."""


class Link(NamedTuple):
    """What the scores mean. Both functions take cells x rows."""

    to_survival: Callable[[np.ndarray], None]  # overwrites them with the probability of each cell or a later one
    log_mass: Callable[[np.ndarray], np.ndarray]  # the log probability of each cell, up to a constant


SOFTMAX = Link(scores_to_survival, np.asarray)


def transposed(scores: np.ndarray) -> np.ndarray:
    """The `score` of curves whose `x` already holds their scores."""
    return np.array(scores.T, order="C")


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


def log_tails(log_mass: np.ndarray, bins: int) -> np.ndarray:
    """The log mass of each bin or a later one, of any cause, from that of the cells. `bins` counts the closed ones."""
    closed = log_mass[:-1].reshape(-1, bins, *log_mass.shape[1:])
    by_bin = np.concatenate([np.logaddexp.reduce(closed, axis=0), log_mass[-1:]])
    return np.logaddexp.accumulate(by_bin[::-1], axis=0)[::-1]


class BinnedCurves(SurvivalCurves):
    """S is linear between time points, and flat past the last. `tail.py` has the curves that continue these.

    `score` turns rows of `x` into cells x rows scores, of which the last is the open bin's. With several `causes`,
    each in turn has a score for every closed bin. With `errors`, the curves have bands.
    """

    _conf_type = "log-log"

    def __init__(
        self,
        time_points: np.ndarray,
        score: Callable[[np.ndarray], np.ndarray],
        x: np.ndarray,
        index: pd.Index,
        causes: tuple[str, ...] = (),
        link: Link = SOFTMAX,
        errors: Callable[[], ScoreErrors] | None = None,
    ) -> None:
        # With a time point at 0 the first two knots coincide, and the curve drops at once.
        self._knots = np.concatenate([[0.0], time_points])
        super().__init__(index, self._knots[int(time_points[0] == 0) :].copy())
        self.causes = causes
        self._score = score
        self._x = x
        self._link = link
        self._errors = errors

    def _take(self, rows: np.ndarray | slice) -> SurvivalCurves:
        x = self._x[rows]
        index = self.index[rows]
        return BinnedCurves(self._knots[1:], self._score, x, index, self.causes, self._link, self._errors)

    def _without_errors(self) -> SurvivalCurves:
        return BinnedCurves(self._knots[1:], self._score, self._x, self.index, self.causes, self._link)

    def _end(self) -> np.ndarray:
        return self._knots[-1:, None]

    def _tail_marks(self) -> np.ndarray:
        return self._knots[-1 - marks_back(np.full((1, 1), len(self._knots) - 1), least=1)]

    def _at_knots(self, scores: np.ndarray, cause: int | None = None) -> np.ndarray:
        """S at the knots or, with a `cause`, 1 less its incidence. It overwrites `scores`."""
        self._link.to_survival(scores)
        return at_the_knots(scores, len(self.causes), cause)

    def _log_at_knots(self, scores: np.ndarray) -> np.ndarray:
        """The logarithm of S at the knots. Where S comes close to 0, it is summed on that scale, which is slower."""
        at_knots = self._at_knots(scores.copy())
        small = at_knots[-1] < self._least_exact
        logs = np.log(at_knots, out=at_knots)
        if small.any():
            tails = log_tails(self._link.log_mass(scores[:, small]), len(self._knots) - 1)
            logs[:, small] = tails - tails[0]
        return logs

    def _by_block(
        self, tabulate: Callable[[np.ndarray], np.ndarray], evaluate: Callable[..., np.ndarray], *arguments: np.ndarray
    ) -> np.ndarray:
        """Join evaluate(tabulate(scores), *arguments) over blocks of rows."""
        out = np.empty((len(arguments[0]), len(self)))
        size = max(_BLOCK_CELLS // max(len(self._knots), len(out)), _LEAST_BLOCK)
        with serial_blas(), np.errstate(all="ignore"):
            for first in range(0, len(self), size):
                rows = slice(first, first + size)
                scores = self._score(self._x[rows])
                missing = np.isnan(scores[0])
                out[:, rows] = evaluate(tabulate(scores), *(pick_rows(values, rows) for values in arguments))
                out[:, rows][:, missing] = np.nan
        for argument in arguments:
            unknown = np.isnan(argument)
            if unknown.any():
                np.copyto(out, np.nan, where=unknown)
        return out

    def _segment(self, times: np.ndarray, side: str = "right") -> tuple[np.ndarray, np.ndarray]:
        """For each time, the bin that holds it, and the share of that bin that has passed."""
        knots = self._knots
        k = np.clip(knots.searchsorted(times, side) - 1, int(knots[1] == 0), len(knots) - 2)  # type: ignore[call-overload]
        passed = np.clip(times - knots[k], 0, None) / (knots[k + 1] - knots[k])
        return np.where(times < 0, 0, k), np.minimum(passed, 1)

    def _inverse_width(self, times: np.ndarray, k: np.ndarray) -> np.ndarray:
        """1 over the width of bins `k`, or 0 at times outside the grid."""
        inside = (times >= 0) & (times <= self._knots[-1])
        return np.divide(1, np.diff(self._knots)[k], out=np.zeros(times.shape), where=inside)

    def _survival(self, times: np.ndarray, cause: int | None = None) -> np.ndarray:
        def evaluate(at_knots: np.ndarray, k: np.ndarray, passed: np.ndarray) -> np.ndarray:
            ended = passed == 1
            values = _pick(at_knots, k + ended)
            passed = passed * ~ended
            if passed.any():
                after = _pick(at_knots, k + 1)
                values -= passed * (values - after)
                np.maximum(values, after, out=values)
            return values

        return self._by_block(partial(self._at_knots, cause=cause), evaluate, *self._segment(times))

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        def evaluate(logs: np.ndarray, k: np.ndarray, passed: np.ndarray) -> np.ndarray:
            before = _pick(logs, k)
            after = _pick(logs, k + 1)
            return 0.0 - np.where(passed == 1, after, before + np.log1p(passed * np.expm1(after - before)))

        return self._by_block(self._log_at_knots, evaluate, *self._segment(times))

    def _density(self, times: np.ndarray) -> np.ndarray:
        def evaluate(at_knots: np.ndarray, k: np.ndarray, per_time: np.ndarray, passed: np.ndarray) -> np.ndarray:
            return (_pick(at_knots, k) - _pick(at_knots, k + 1)) * per_time

        k, passed = self._segment(times, "left")
        return self._by_block(self._at_knots, evaluate, k, self._inverse_width(times, k), passed)

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        def evaluate(logs: np.ndarray, k: np.ndarray, per_time: np.ndarray, passed: np.ndarray) -> np.ndarray:
            fall = _pick(logs, k + 1) - _pick(logs, k)
            left = 1 - passed + passed * np.exp(fall)
            return np.where(per_time > 0, -np.expm1(fall) * per_time / left, 0)

        k, passed = self._segment(times, "left")
        return self._by_block(self._log_at_knots, evaluate, k, self._inverse_width(times, k), passed)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        return 1 - self._survival(times, k)

    def _incidence_after(self, t0: np.ndarray, times: np.ndarray, k: int) -> np.ndarray:
        bins = np.arange(len(self._knots) - 1)[:, None]

        def evaluate(log_mass: np.ndarray, j: np.ndarray, passed: np.ndarray, start: np.ndarray) -> np.ndarray:
            ahead = np.clip(bins + 1 - start, 0, 1)  # the share of each bin that lies after t0
            closed = np.where(ahead > 0, log_mass[:-1].reshape(-1, len(bins), log_mass.shape[1]), -np.inf)
            top = np.maximum(closed.max(axis=(0, 1)), log_mass[-1])
            mass = np.exp(closed - top)
            total = (mass * ahead).sum(axis=(0, 1)) + np.exp(log_mass[-1] - top)
            by_end_of_bin = _pick((mass[k] * ahead).cumsum(axis=0), j)
            return np.maximum(by_end_of_bin - _pick(mass[k], j) * (1 - passed), 0) / total

        return self._by_block(self._link.log_mass, evaluate, *self._segment(times), np.add(*self._segment(t0)))

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        knots = self._knots
        last = len(self._knots) - 1

        def evaluate(at_knots: np.ndarray, levels: np.ndarray) -> np.ndarray:
            # Bisection, for every level and row at once, for the last knot at which S is above the level.
            k = np.zeros((len(levels), at_knots.shape[1]), dtype=np.intp)
            for bit in range(last.bit_length() - 1, -1, -1):
                further = np.minimum(k + (1 << bit), last)
                k = np.where(_pick(at_knots, further) > levels, further, k)
            following = np.minimum(k + 1, last)
            before = _pick(at_knots, k)
            pace = (knots[following] - knots[k]) / (before - _pick(at_knots, following))
            return np.where(levels < 1, np.where(k < last, knots[k] + (before - levels) * pace, np.inf), 0)

        return self._by_block(self._at_knots, evaluate, levels)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Up to the last time point."""
        left = self._knots[:-1, None]
        right = self._knots[1:, None]

        def evaluate(at_knots: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
            low = np.clip(start, left, right)
            high = np.clip(stop, left, right)
            later = np.nan_to_num((high - low) * ((low + high) / 2 - left) / (right - left))
            return np.einsum("kr,kr->r", at_knots[:-1], high - low - later) + np.einsum("kr,kr->r", at_knots[1:], later)

        return self._by_block(self._at_knots, evaluate, start, stop)

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        if self._errors is None:
            raise NoCovarianceError
        scores = self._score(self._x)
        for slopes in self._errors().directions(self._x):
            moved = (scores + STEP * slopes).T
            yield Deviation(BinnedCurves(self._knots[1:], transposed, moved, self.index, self.causes, self._link))

    def _error_of(self, statistic: Statistic) -> np.ndarray:
        """By the delta method. Each row's curve is made once as it is, and once with each of its scores moved."""
        if self._errors is None:
            raise NoCovarianceError
        squared_error = self._errors().squared_error
        cells = (len(self._knots) - 1) * max(len(self.causes), 1) + 1
        moves = _SCORE_STEP * np.eye(cells + 1, cells)[:, None]
        size = max(2 * _BLOCK_CELLS // cells**2, 1)
        errors = []
        with serial_blas(), np.errstate(invalid="ignore"):
            for first in range(0, max(len(self), 1), size):
                rows = np.arange(first, min(first + size, len(self)))
                scores = (self._score(self._x[rows]).T + moves).reshape(-1, cells)
                moved = BinnedCurves(self._knots[1:], transposed, scores, pd.RangeIndex(len(scores)), self.causes)
                values = statistic(moved, np.tile(rows, cells + 1))
                values = values.reshape(len(values), cells + 1, len(rows))
                gradients = (values[:, :-1] - values[:, -1:]) / _SCORE_STEP
                errors.append(np.sqrt(np.maximum(squared_error(self._x[rows], gradients), 0)))
        return np.hstack(errors)
