"""Relative survival times a population's. See "Excess hazards" in docs/methods/parametric.md."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from survstat.curves.base import SurvivalCurves
from survstat.curves.wrapped import WrappedCurves

_BISECTIONS = 64  # of the bits of a positive double, which find any time exactly
_NEGLIGIBLE = np.exp(-40)  # a fall in S after which no area is left
_NODES = 6  # of Gauss's rule in a panel
# The edges of panels, as shares of the whole span. They shrink towards its start, where a hazard may be infinite.
_EDGES = np.r_[0, 2.0 ** np.arange(-26, -10, 2), 2.0 ** np.arange(-10, 0.1, 0.5)]
_ROWS = 500  # integrated at once


class Background(NamedTuple):
    """A hazard for each row that is constant in pieces. All are pieces x rows, and the last piece has no end."""

    starts: np.ndarray
    rates: np.ndarray
    spent: np.ndarray  # the cumulative hazard at the starts

    @classmethod
    def of(cls, starts: np.ndarray, rates: np.ndarray) -> Background:
        spent = np.zeros(starts.shape)
        np.cumsum(np.diff(starts, axis=0) * rates[:-1], axis=0, out=spent[1:])
        return cls(starts, rates, spent)

    def take(self, rows: np.ndarray | slice) -> Background:
        return Background(*(array[:, rows] for array in self))

    def _pieces(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell of the last piece that starts by each time, found by bisection in all rows at once."""
        count, n = self.starts.shape
        rows = np.arange(n)
        piece = np.zeros((len(times), n), dtype=np.intp)
        for power in reversed(range(count.bit_length())):
            further = np.minimum(piece + 2**power, count - 1)
            piece = np.where(self.starts[further, rows] <= times, further, piece)
        return piece, rows

    def hazard(self, times: np.ndarray) -> np.ndarray:
        return self.rates[self._pieces(times)] * (times >= 0)

    def cumhaz(self, times: np.ndarray) -> np.ndarray:
        cells = self._pieces(times)
        rates = self.rates[cells]
        return self.spent[cells] + rates * np.where(rates == 0, 0, times.clip(0) - self.starts[cells])


def quadrature(start: np.ndarray, stop: np.ndarray, bends: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Nodes x rows and their weights, for the area under falling curves that are smooth but at their `bends`."""
    edges = start + _EDGES[:, None] * (stop - start)
    if bends is not None:
        edges = np.sort(np.vstack([edges, bends.clip(start, stop)]), axis=0)
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    halves = np.diff(edges, axis=0) / 2
    times = edges[:-1] + np.multiply.outer(nodes + 1, halves)
    return times.reshape(-1, len(start)), np.multiply.outer(weights, halves).reshape(-1, len(start))


class AllCauseCurves(WrappedCurves):
    """The hazard is that of the `inner` curves plus that of a `background`, which counts as known."""

    def __init__(self, inner: SurvivalCurves, background: Background) -> None:
        super().__init__(inner)
        self._background = background

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        return self._inner._cumhaz(times) + self._background.cumhaz(times)

    def _survival(self, times: np.ndarray) -> np.ndarray:
        return np.exp(-self._cumhaz(times))

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return self._inner._hazard(times) + self._background.hazard(times)

    def _density(self, times: np.ndarray) -> np.ndarray:
        relative = self._inner._density(times) + self._background.hazard(times) * self._inner._survival(times)
        return relative * np.exp(-self._background.cumhaz(times))

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return self._inner._log_error(times) + 0 * self._background.rates[0]

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            target = -np.log(levels) + 0 * self._cumhaz(np.zeros((1, 1)))
        # Positive doubles are in the order of their bits.
        low = np.full(target.shape, -1)
        high = np.full(target.shape, np.inf).view(np.int64)
        for _ in range(_BISECTIONS):
            middle = high - (high - low) // 2
            with np.errstate(over="ignore"):
                reached = self._cumhaz(middle.view(float)) >= target
            high = np.where(reached, middle, high)
            low = np.where(reached, low, middle)
        return np.where(np.isfinite(target), high.view(float), target)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        early = np.minimum(stop, 0) - np.minimum(start, 0)
        first = np.broadcast_to(start[0], len(self)).clip(0)
        last = np.broadcast_to(stop[0], len(self)).clip(first)
        last = np.minimum(last, self._time_at(_NEGLIGIBLE * self._survival(first[None]))[0].clip(first))
        areas = last.copy()  # which stays infinite for a curve that never falls, and NaN for a missing one
        finite = np.flatnonzero(np.isfinite(last))
        for at in range(0, len(finite), _ROWS):
            rows = finite[at : at + _ROWS]
            some = self._take(rows)
            times, weights = quadrature(first[rows], last[rows], some._background.starts)
            areas[rows] = (weights * some._survival(times)).sum(axis=0)
        return early + areas

    def _take(self, rows: np.ndarray | slice) -> AllCauseCurves:
        return AllCauseCurves(self._inner._take(rows), self._background.take(rows))

    def _around(self, inner: SurvivalCurves, rows: np.ndarray) -> AllCauseCurves:
        return AllCauseCurves(inner, self._background.take(rows))
