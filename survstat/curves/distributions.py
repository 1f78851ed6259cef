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
_LARGEST_TIME = 1e300  # stands for infinity in the kernels
_LOG_UNDERFLOW = -745  # the exponential of anything lower is 0

# Quadrature. The first panels end where the cumulative hazard has risen by these amounts: S has about halved, has
# fallen to a few millionths, and is negligible.
_PANEL_HAZARDS = np.array([[0.7], [12], [200]])
_FLAT_BEFORE = 25  # in log time before S halves: whatever S does earlier changes the area by under 1e-10 of it
_STEEP_BEFORE = 3  # likewise, where the panel that holds most of the area begins
_ORDER = 24  # of the finer rule. The coarser has every other node
_AGREEMENT = 1e-8  # between the two rules, as a share of the area, at which a panel is not halved
_MOST_HALVINGS = 40  # after which a panel is about as narrow as the rounding of its ends
_MOST_PANELS = 200  # for each row, on average: it bounds the memory

# Root finding, on the kernel's scale of time, where a time t has the scale 1 + |t|.
_MOST_STEPS = 200  # enough for bisection alone to scale the rounding
_NEWTON_STEPS = 12  # after these every other step is a bisection, in case Newton's cycle
_LONGEST_STEP = 4  # in scales
_NEVER = 1e12  # a time beyond this counts as infinite
_STEP_TOLERANCE = 1e-14  # in scales: rounding
_TOLERANCE = 1e-9  # in log(-log S), after which one more Newton step has been taken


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

    Attributes
    ----------
    kernel : Family
        The compiled functions, which the likelihood uses too.
    positive : bool
        Whether the support begins at 0.
    inverse : callable, optional
        (log S, parameters) -> the time, on the kernel's scale.
    expectation : callable, optional
        parameters -> the mean.
    integral : callable, optional
        (start, stop, parameters) -> the integral of S between times in the support.
    recipe : tuple, optional
        A function and its arguments that make it again, since closures do not pickle.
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
        least = -_LARGEST_TIME
        if self.positive:
            least = _NEXT_TO_ZERO[0] if self.kernel.logarithmic else 0
        inner = self.inner(np.clip(times, least, _LARGEST_TIME))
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
            reaches_zero = self.kernel.logarithmic | (not self.positive) | np.isnan(values)
            values = np.where(gone & reaches_zero, -np.inf, values)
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

    def restricted_mean(self, tau: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The mean of min(T, tau) in a family that has negative times, which count. `tau` has a value for every row."""
        assert self.expectation is not None
        mean = self.expectation(theta)
        return mean if (tau == np.inf).all() else mean - self.area(tau, np.full(len(tau), np.inf), theta)

    def _integrate(self, start: np.ndarray, stop: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Adaptive quadrature over log time, to about ten digits: docs/methods/curves.md, "Areas and quantiles"."""
        n = len(start)
        log_survival = self.logs(Kind.SURVIVAL, start[None], theta)[0]
        marks = self.quantile(log_survival - _PANEL_HAZARDS, theta)
        half, late, end = np.minimum(marks if self.kernel.logarithmic else np.log(marks), np.log(stop).clip(max=_HUGE))
        begin = np.maximum(np.log(start), half - _FLAT_BEFORE)
        floor = (np.exp(half) - start) / 2  # of the result, as a multiple of S(start)
        total = np.exp(begin) - start

        def height(u: np.ndarray, rows: np.ndarray) -> np.ndarray:
            inner = u if self.kernel.logarithmic else np.exp(u)
            return np.exp(u + self.evaluate(Kind.SURVIVAL, inner, theta[:, rows]) - log_survival[rows])

        edges = np.array([begin, np.maximum(begin, half - _STEEP_BEFORE), half, late, end])
        low = edges[:-1].ravel()
        high = edges[1:].ravel()
        rows = np.tile(np.arange(n), 4)
        nodes, fine = _clenshaw_curtis(_ORDER)
        coarse = _clenshaw_curtis(_ORDER // 2)[1]
        for depth in range(_MOST_HALVINGS):
            low, high, rows = (array[high > low] for array in (low, high, rows))
            heights = height(low + nodes[:, None] * (high - low), rows)
            areas = fine @ heights * (high - low)
            # The finer rule has about twice the digits on which the two agree.
            rough = np.abs(coarse @ heights[::2] * (high - low) - areas) > _AGREEMENT * np.maximum(floor[rows], areas)
            rough &= depth < _MOST_HALVINGS - 1 and len(rows) < _MOST_PANELS * n
            total += np.bincount(rows[~rough], areas[~rough], n)
            if not rough.any():
                break
            low = low[rough]
            high = high[rough]
            rows = np.tile(rows[rough], 2)
            middle = (low + high) / 2
            low = np.r_[low, middle]
            high = np.r_[middle, high]
        # What is left matters only where S falls like a power of time, or not at all.
        power = np.exp(self.logs(Kind.HAZARD, np.exp(end)[None], theta)[0] + end)
        rest = np.where(power > 1, height(end[None], np.arange(n))[0] / (power - 1), np.inf)
        return np.where(
            log_survival > _LOG_UNDERFLOW, (total + np.where(stop == np.inf, rest, 0)) * np.exp(log_survival), 0
        )


def solve(kernel: Family, level: np.ndarray, theta: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """Where log S is `level`, by Newton's steps on log(-log S) that keep within a bracket."""
    result = np.select([level == 0, level == -np.inf], [-np.inf, np.inf], np.nan)
    rows = np.flatnonzero(np.isfinite(level) & (level < 0))
    target = np.log(-level[rows])
    at = np.zeros(len(rows)) if guess is None else np.nan_to_num(guess[rows])
    low = np.full(len(rows), -np.inf)
    high = np.full(len(rows), np.inf)
    theta = theta[:, rows]
    for iteration in range(_MOST_STEPS):
        cumulative = np.log(-kernel.evaluate(Kind.SURVIVAL, at[None], theta)[0])
        residual = cumulative - target
        step = residual * np.exp(cumulative - kernel.evaluate(Kind.HAZARD, at[None], theta)[0])
        low = np.where(residual < 0, at, low)
        high = np.where(residual < 0, high, at)
        scale = 1 + np.abs(at)
        newton = at - np.clip(step, -_LONGEST_STEP * scale, _LONGEST_STEP * scale)
        bisection = np.where(np.isfinite(high - low), (low + high) / 2, at - np.sign(residual) * scale)
        moved = np.where(
            (newton >= low) & (newton <= high) & (iteration < _NEWTON_STEPS or iteration % 2), newton, bisection
        )
        far = np.abs(moved) > _NEVER
        result[rows] = np.where(far, moved * np.inf, moved)
        going = (np.abs(moved - at) > _STEP_TOLERANCE * scale) & (np.abs(residual) > _TOLERANCE) & ~far
        if not going.any():
            break
        rows, target, at, low, high, theta = (a[..., going] for a in (rows, target, moved, low, high, theta))
    return result
