"""Curves from a parametric family."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from survstat.curves.base import SurvivalCurves
from survstat.curves.deviations import Deviation, Move, NoCovarianceError, Query, damped
from survstat.curves.distributions import Distribution
from survstat.curves.interface import Statistic
from survstat.losses.parametric.family import Kind

# For rows picked by position, the covariance of their parameters, as parameters x parameters x rows.
Covariance = Callable[[np.ndarray], np.ndarray]
# For such rows, how each deviation moves their parameters.
Moves = Callable[[np.ndarray, Query], Iterator[Move]]
_CELLS = 1_000_000  # of temporary arrays
_PARAMETER_STEP = 1e-3  # in standard errors, of the finite differences in the delta method


class ParametricCurves(SurvivalCurves):
    """Each row has parameters of its own: `theta` is parameters x rows. With `covariance`, the curves have bands.

    With `moves`, so has any function of several rows.
    """

    _conf_type = "log-log"
    _least_exact = 1e-200

    def __init__(
        self,
        index: pd.Index,
        times: np.ndarray,
        distribution: Distribution,
        theta: np.ndarray,
        covariance: Covariance | None = None,
        positions: np.ndarray | None = None,
        moves: Moves | None = None,
    ) -> None:
        super().__init__(index, times)
        self._distribution = distribution
        self._theta = theta
        self._covariance = covariance
        self._moves = moves
        self._positions = np.arange(len(index)) if positions is None else positions

    def _exp(self, kind: Kind, times: np.ndarray) -> np.ndarray:
        logs = self._distribution.logs(kind, times, self._theta)
        with np.errstate(over="ignore"):
            return np.exp(logs, out=logs)

    def _survival(self, times: np.ndarray) -> np.ndarray:
        return self._exp(Kind.SURVIVAL, times)

    def _density(self, times: np.ndarray) -> np.ndarray:
        return self._exp(Kind.DENSITY, times)

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return self._exp(Kind.HAZARD, times)

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        return 0.0 - self._distribution.logs(Kind.SURVIVAL, times, self._theta)

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return self._distribution.outer(self._distribution.quantile(np.log(levels), self._theta))

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        start = np.broadcast_to(start[0], len(self))
        stop = np.broadcast_to(stop[0], len(self))
        return self._distribution.area(start, stop, self._theta)[None]

    def _negative_part(self, after: np.ndarray) -> np.ndarray:
        if self._distribution.positive:
            return super()._negative_part(after)
        start = np.minimum(after, 0)
        zero = np.zeros((1, 1))
        alive = self._survival(start)
        # Where nothing lies before the start, which may be infinite, the two terms would only cancel.
        whole = (alive == 1) & (start < 0)
        start = np.where(whole, 0, start)
        part = start * alive + self._area(start, zero)
        return np.where(whole, self._rmst(zero), part)

    def _take(self, rows: np.ndarray | slice) -> ParametricCurves:
        picked = copy.copy(self)
        picked.index = self.index[rows]
        picked._theta = self._theta[:, rows]
        picked._positions = self._positions[rows]
        return picked

    def _error(self, inner: np.ndarray) -> np.ndarray:
        """The standard error of log S by the delta method, at times on the kernel's scale."""
        assert self._covariance is not None
        size = len(self._theta)
        inner = np.broadcast_to(inner, (len(inner), len(self)))
        variance = np.empty(inner.shape)
        step = max(_CELLS // (size * (size + len(inner))), 1)
        for rows in (slice(first, first + step) for first in range(0, len(self), step)):
            slopes = self._distribution.evaluate(Kind.SURVIVAL, inner[:, rows], self._theta[:, rows], True)[1:]
            with np.errstate(all="ignore"):
                pulled = np.einsum("jki,kti->jti", self._covariance(self._positions[rows]), slopes)
                variance[:, rows] = np.einsum("jti,jti->ti", pulled, slopes)
        return np.sqrt(np.maximum(variance, 0))

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        if self._covariance is None:
            return super()._log_error(times)
        return np.where(self._cumhaz(times) == 0, 0.0, self._error(self._distribution.inner(times)))

    def _quantile_error(self, inner: np.ndarray) -> np.ndarray:
        """The standard error of the quantiles that lie at these times, all on the kernel's scale."""
        with np.errstate(all="ignore"):
            return self._error(inner) / np.exp(self._distribution.evaluate(Kind.HAZARD, inner, self._theta))

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        if self._moves is None:
            raise NoCovarianceError
        for shift, units in self._moves(self._positions, query):
            moved = copy.copy(self)
            # Only a family with negative times has a location in their unit, whose move may well be large.
            moved._theta = self._theta + (damped(shift) if self._distribution.positive else shift)
            yield Deviation(moved, units)

    def _error_of(self, statistic: Statistic) -> np.ndarray:
        if self._covariance is None:
            return super()._error_of(statistic)
        covariance = self._covariance(self._positions)
        rows = np.arange(len(self))

        def moved(shift: np.ndarray) -> np.ndarray:
            return statistic(ParametricCurves(self.index, self.times, self._distribution, self._theta + shift), rows)

        slopes = []
        for k, step in enumerate(_PARAMETER_STEP * np.sqrt(covariance.diagonal().T)):
            shift = np.outer(np.arange(len(self._theta)) == k, step)
            with np.errstate(divide="ignore", invalid="ignore"):
                slopes.append(np.where(step == 0, 0, (moved(shift) - moved(-shift)) / (2 * step)))
        return np.sqrt(np.einsum("jti,jki,kti->ti", slopes, covariance, slopes))

    def _rmst(self, tau: np.ndarray) -> np.ndarray:
        """Negative times count, in a family that has them."""
        if self._distribution.positive:
            return super()._rmst(tau)
        return self._distribution.restricted_mean(np.broadcast_to(tau[0], len(self)), self._theta)[None]
