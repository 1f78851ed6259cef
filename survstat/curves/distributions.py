"""A compiled family, with what curves need beside it: quantiles and integrals.

Parameters come as parameters x rows. Times have a column for each row, or one for all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from survstat.losses.parametric.family import Family, Kind

Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]

_NEXT_TO_ZERO = (1e-300, 1e-200)  # two times from which a limit is judged
_LEVEL = 1e-9  # a change in a log hazard between them that is only rounding
_HUGE = 700.0  # the largest log time that is looked at
_ROWS = 4096  # integrated at once


@cache
def _clenshaw_curtis(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1]. The ends are nodes, so a sudden fall of a monotone curve cannot be missed."""
    angles = np.pi * np.arange(order + 1) / order
    k = np.arange(order + 1)
    moments = np.divide(1, 1 - k**2, out=np.zeros(order + 1), where=k % 2 == 0)
    return (1 - np.cos(angles)) / 2, np.linalg.solve(np.cos(np.outer(k, angles)), moments)


@dataclass(frozen=True)
class Distribution:
    """A family of event times. What has no formula here is found numerically.

    Attributes:
        kernel: The compiled functions, which the likelihood uses too.
        positive: Whether the support begins at 0.
        inverse: (log S, parameters) -> the time, on the kernel's scale.
        expectation: parameters -> the mean.
        integral: (start, stop, parameters) -> the integral of S between times in the support.
        recipe: A function and its arguments that make it again, since closures do not pickle.
    """

    kernel: Family
    positive: bool = True
    inverse: Formula | None = None
    expectation: Callable[[np.ndarray], np.ndarray] | None = None
    integral: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None
    recipe: tuple[Callable[..., Any], tuple[Any, ...]] | None = None

    def __reduce__(self) -> Any:
        return self.recipe or super().__reduce__()

    def inner(self, times: np.ndarray) -> np.ndarray:
        """Times on the kernel's scale."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(times) if self.kernel.logarithmic else times

    def outer(self, times: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(times) if self.kernel.logarithmic else times

    def evaluate(self, kind: Kind, inner: np.ndarray, theta: np.ndarray, gradient: bool = False) -> np.ndarray:
        return self.kernel.evaluate(kind, np.broadcast_to(inner, (len(inner), theta.shape[1])), theta, gradient)

    def logs(self, kind: Kind, times: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The log density, survival function or hazard of the time itself. At 0 and infinity it is the limit."""
        least = -1e300 if not self.positive else 1e-300 if self.kernel.logarithmic else 0
        inner = self.inner(np.clip(times, least, 1e300))
        values = self.evaluate(kind, inner, theta)
        if kind != Kind.SURVIVAL and self.kernel.logarithmic:
            values -= inner
            if (times == 0).any():
                values = np.where(times == 0, self._limit_at_zero(kind, theta), values)
        before = (times <= 0 if kind == Kind.SURVIVAL else times < 0) if self.positive else times == -np.inf
        if before.any():
            values = np.where(before & ~np.isnan(theta.sum(axis=0)), 0 if kind == Kind.SURVIVAL else -np.inf, values)
        if kind != Kind.HAZARD and (times == np.inf).any():
            # Only a family on the scale of time itself can level off above 0.
            gone = (times == np.inf) & ~np.isnan(theta.sum(axis=0))
            values = np.where(
                gone & (self.kernel.logarithmic | (not self.positive) | np.isnan(values)), -np.inf, values
            )
        return values

    def _limit_at_zero(self, kind: Kind, theta: np.ndarray) -> np.ndarray:
        """Of the log density or hazard of a family of log time: infinite, unless it levels off as the time shrinks."""
        inner = np.log(_NEXT_TO_ZERO)[:, None]
        nearer, further = self.evaluate(kind, inner, theta) - inner
        with np.errstate(invalid="ignore"):
            return np.where(np.abs(nearer - further) > _LEVEL, (nearer - further) * np.inf, nearer)

    def quantile(self, level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The time, on the kernel's scale, at which log S is `level`."""
        level = level + 0 * theta.sum(axis=0)
        with np.errstate(all="ignore"):
            if self.inverse is not None:
                return self.inverse(level, theta)
            return np.array([solve(self.kernel, row, theta) for row in level]).reshape(level.shape)

    def area(self, start: np.ndarray, stop: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The integral of S between two times, each with a value for every row."""
        with np.errstate(all="ignore"):
            early = 0.0
            if self.positive:
                early = np.minimum(stop, 0) - np.minimum(start, 0)
                start = start.clip(0)
                stop = stop.clip(0)
            if self.expectation is not None and self.positive and not start.any() and (stop == np.inf).all():
                return early + self.expectation(theta)
            if self.integral is not None:
                return early + self.integral(start, stop, theta)
            result = np.where(np.isnan(theta.sum(axis=0) + start) | np.isnan(stop), np.nan, 0.0)
            rows = np.flatnonzero((result == 0) & (stop > start))
            for first in range(0, len(rows), _ROWS):
                some = rows[first : first + _ROWS]
                result[some] = self._integrate(start[some], stop[some], theta[:, some])
            return early + result

    def _integrate(self, start: np.ndarray, stop: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Adaptive quadrature over log time, to about ten digits."""
        n = len(start)
        alive = self.logs(Kind.SURVIVAL, start[None], theta)[0]
        marks = self.quantile(alive - np.array([[0.7], [12], [200]]), theta)
        half, late, end = np.minimum(marks if self.kernel.logarithmic else np.log(marks), np.log(stop).clip(max=_HUGE))
        begin = np.maximum(np.log(start), half - 25)
        floor = (np.exp(half) - start) / 2  # of the result, as a multiple of S(start)
        total = np.exp(begin) - start

        def height(u: np.ndarray, rows: np.ndarray) -> np.ndarray:
            inner = u if self.kernel.logarithmic else np.exp(u)
            return np.exp(u + self.evaluate(Kind.SURVIVAL, inner, theta[:, rows]) - alive[rows])

        edges = np.array([begin, np.maximum(begin, half - 3), half, late, end])
        low = edges[:-1].ravel()
        high = edges[1:].ravel()
        rows = np.tile(np.arange(n), 4)
        nodes, fine = _clenshaw_curtis(24)
        coarse = _clenshaw_curtis(12)[1]
        for depth in range(40):
            low, high, rows = (array[high > low] for array in (low, high, rows))
            heights = height(low + nodes[:, None] * (high - low), rows)
            areas = fine @ heights * (high - low)
            # The finer rule has about twice the digits on which the two agree.
            rough = np.abs(coarse @ heights[::2] * (high - low) - areas) > 1e-8 * np.maximum(floor[rows], areas)
            rough &= depth < 39 and len(rows) < 200 * n
            total += np.bincount(rows[~rough], areas[~rough], n)
            if not rough.any():
                break
            low = low[rough]
            high = high[rough]
            rows = np.tile(rows[rough], 2)
            low, high = np.r_[low, (low + high) / 2], np.r_[(low + high) / 2, high]
        # What is left matters only where S falls like a power of time, or not at all.
        power = np.exp(self.logs(Kind.HAZARD, np.exp(end)[None], theta)[0] + end)
        rest = np.where(power > 1, height(end[None], np.arange(n))[0] / (power - 1), np.inf)
        return np.where(alive > -745, (total + np.where(stop == np.inf, rest, 0)) * np.exp(alive), 0)


def solve(kernel: Family, level: np.ndarray, theta: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """Where log S is `level`, by Newton's steps on log(-log S) that keep within a bracket."""
    result = np.select([level == 0, level == -np.inf], [-np.inf, np.inf], np.nan)
    rows = np.flatnonzero(np.isfinite(level) & (level < 0))
    target = np.log(-level[rows])
    at = np.zeros(len(rows)) if guess is None else np.nan_to_num(guess[rows])
    low = np.full(len(rows), -np.inf)
    high = np.full(len(rows), np.inf)
    theta = theta[:, rows]
    for turn in range(200):
        cumulative = np.log(-kernel.evaluate(Kind.SURVIVAL, at[None], theta)[0])
        gap = cumulative - target
        step = gap * np.exp(cumulative - kernel.evaluate(Kind.HAZARD, at[None], theta)[0])
        low = np.where(gap < 0, at, low)
        high = np.where(gap < 0, high, at)
        reach = 1 + np.abs(at)
        newton = at - np.clip(step, -4 * reach, 4 * reach)
        other = np.where(np.isfinite(high - low), (low + high) / 2, at - np.sign(gap) * reach)
        moved = np.where((newton >= low) & (newton <= high) & (turn < 12 or turn % 2), newton, other)
        far = np.abs(moved) > 1e12
        result[rows] = np.where(far, moved * np.inf, moved)
        going = (np.abs(moved - at) > 1e-14 * reach) & (np.abs(gap) > 1e-9) & ~far
        if not going.any():
            break
        rows, target, at, low, high, theta = (a[..., going] for a in (rows, target, moved, low, high, theta))
    return result
