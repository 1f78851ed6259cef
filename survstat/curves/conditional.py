"""Curves given survival to some time."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from survstat.curves.arguments import pick_rows
from survstat.curves.base import SurvivalCurves
from survstat.curves.wrapped import WrappedCurves

_DOUBLINGS = 200  # of the wait for a hazard to build up, after which it never does
_FIRST_WAIT = 1e-15  # as a share of the time that is conditioned on
_BISECTIONS = 55  # a few more than the bits of a double
_PANEL_HAZARDS = 2.0 ** np.arange(-2, 6)  # where the panels of an integral end. Past the last, S is below 1e-13
_PANEL_NODES = 8  # of Gauss-Legendre: ample for a smooth piece whose hazard at most doubles
_BLOCK_CELLS = 1_000_000  # of temporary arrays: 8 MB


class ConditionalCurves(WrappedCurves):
    """Other curves, given survival to `t0`.

    They are read from differences of the cumulative hazard, which keep their digits where S itself has none left.
    """

    def __init__(self, inner: SurvivalCurves, t0: np.ndarray) -> None:
        super().__init__(inner)
        self._t0 = t0
        cumhaz = inner._cumhaz(t0)
        self._cumhaz_at_t0 = np.where(cumhaz < np.inf, cumhaz, np.nan)
        self._nan_if_undefined = 0 * self._cumhaz_at_t0
        self._survival_at_t0 = np.exp(-self._cumhaz_at_t0)

    @cached_property
    def times(self) -> np.ndarray:  # type: ignore[override]
        bends = self._t0[np.isfinite(self._t0)] if self._t0.size == 1 else []
        return np.union1d(self._inner.times, bends)

    def _take(self, rows: np.ndarray | slice) -> "ConditionalCurves":
        return ConditionalCurves(self._inner._take(rows), pick_rows(self._t0, rows))

    def _around(self, inner: SurvivalCurves, rows: np.ndarray) -> SurvivalCurves:
        return ConditionalCurves(inner, pick_rows(self._t0, rows))

    def conditional(self, t0: ArrayLike) -> SurvivalCurves:
        return ConditionalCurves(self._inner, np.maximum(self._t0, self._each("t0", t0)))

    def _origin(self) -> np.ndarray:
        return np.maximum(self._t0, 0)

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        return np.maximum(self._inner._cumhaz(np.maximum(times, self._t0)) - self._cumhaz_at_t0, 0)

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return self._inner._log_error_since(self._t0, np.maximum(times, self._t0)) + self._nan_if_undefined

    def _survival(self, times: np.ndarray) -> np.ndarray:
        return np.exp(-self._cumhaz(times))

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        if self.steps:  # a step at t0 itself has been survived
            return np.where(times > self._t0, self._inner._hazard(times), 0) + self._nan_if_undefined
        just_after = np.maximum(times, np.where(self._t0 == 0, 0, np.nextafter(self._t0, np.inf)))
        return np.where(times >= self._t0, self._inner._hazard(just_after), 0) + self._nan_if_undefined

    def _density(self, times: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            hazard = self._hazard(times)
            if self.steps:  # whose hazard is a share of S just before the step
                just_before = np.nextafter(times - np.abs(times) * self._step_width, -np.inf)
                times = np.where(times > self._end(), times, just_before)
            survival = self._survival(times)
            return np.where(survival == 0, 0, hazard * survival)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        if len(self.causes) < 2:
            return 0.0 - np.expm1(-self._cumhaz(times))
        return self._inner._incidence_after(self._t0, np.maximum(times, self._t0), k) + self._nan_if_undefined

    @cached_property
    def _far(self) -> np.ndarray:
        """The rows whose S(t0) is too small to divide by."""
        return np.flatnonzero(self._survival_at_t0[0] < self._least_exact)

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        times = np.maximum(self._inner._time_at(levels * self._survival_at_t0), self._t0)
        if len(self._far):
            with np.errstate(divide="ignore"):
                times[:, self._far] = self._take(self._far)._search(-np.log(pick_rows(levels, self._far)))
        return times

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        middle = np.clip(self._t0, start, stop)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            later = self._inner._area(middle, stop) / self._survival_at_t0
        size = max(_BLOCK_CELLS // (_PANEL_NODES * (len(self.times) + len(_PANEL_HAZARDS))), 1) if len(self._far) else 1
        for first in range(0, len(self._far), size):
            rows = self._far[first : first + size]
            later[:, rows] = self._take(rows)._integrate(pick_rows(middle, rows), pick_rows(stop, rows))
        return middle - start + later

    def _search(self, cumhaz: np.ndarray) -> np.ndarray:
        """The first time at which each cumulative hazard is reached, by doubling the wait and then by bisection."""
        cumhaz = np.broadcast_to(cumhaz, (len(cumhaz), len(self)))
        wait = np.broadcast_to(_FIRST_WAIT * np.maximum(np.abs(self._t0), np.finfo(float).tiny), cumhaz.shape).copy()
        for _ in range(_DOUBLINGS):
            short = self._cumhaz(self._t0 + wait) < cumhaz
            if not short.any():
                break
            wait[short] *= 2
        low = np.broadcast_to(self._t0, wait.shape)
        high = self._t0 + wait
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            reached = self._cumhaz(middle) >= cumhaz
            low = np.where(reached, low, middle)
            high = np.where(reached, middle, high)
        return np.where(short, np.inf, np.where(cumhaz > 0, high, self._t0))

    def _integrate(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """The area by Gauss-Legendre panels, which end where the curves bend or step, and as they fall."""
        falls = self._search(_PANEL_HAZARDS[:, None])
        last = np.maximum(np.minimum(stop, falls[-1:]), start)
        endless = last == np.inf
        last = np.where(endless, start, last)
        bends = self.times[(self.times > start.min()) & (self.times < last.max()), None]
        parts = [np.broadcast_to(part, (len(part), len(self))) for part in (start, bends, falls, last)]
        edges = np.sort(np.clip(np.vstack(parts), start, last), axis=0)
        widths = np.diff(edges, axis=0)
        area = np.zeros((1, len(self)))
        for node, weight in zip(*np.polynomial.legendre.leggauss(_PANEL_NODES), strict=True):
            area += weight / 2 * (widths * self._survival(edges[:-1] + widths * (1 + node) / 2)).sum(axis=0)
        return np.where(endless, np.inf, area)

    def _negative_part(self, after: np.ndarray) -> np.ndarray:
        part = self._inner._negative_part(np.maximum(after, self._t0))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(part == 0, 0, part / self._survival_at_t0)

    def _rmst(self, tau: np.ndarray) -> np.ndarray:
        return super()._rmst(tau) + self._negative_part(self._t0)
