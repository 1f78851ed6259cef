"""Curves that are a mean over draws. In a draw, each cause has a latent time from one log-location-scale family.

A row's parameters are a flat column of (location, log scale) x causes x draws.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from survstat._util.errors import InputError
from survstat.curves.arguments import cause_position
from survstat.curves.bands import normal_quantile
from survstat.curves.distributions import Distribution, solve
from survstat.curves.parametric import ParametricCurves
from survstat.losses.parametric.family import Family, Kind
from survstat.losses.parametric.linked import LocationScale

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# For rows picked by position, the parameters of many draws from the posterior, each of them a possible true curve.
Posterior = Callable[[np.ndarray], np.ndarray]
_CELLS = 250_000  # of temporary arrays
_BAND_ROWS = 64  # whose many posterior draws are held at once
_LOG_LIMIT = 700  # the exponential of a number much larger than this overflows
_TINY = 1e-300  # stands for 0, and its inverse for infinity, where those would give NaN
_KNOTS = log_ndtr(np.linspace(4.5, -4.5, 37))  # each cause's own log S, at the ends of the cells of an incidence


def _blocks(rows: int, cells: int) -> Iterator[slice]:
    step = max(_CELLS // max(cells, 1), 1)
    return (slice(first, first + step) for first in range(0, rows, step))


def _log_mean(logs: np.ndarray) -> np.ndarray:
    """Over the middle axis. It keeps its digits next to 0, where log S begins."""
    top = logs.max(axis=1)
    return np.where(np.isinf(top), top, top + np.log1p(np.expm1(logs - top[:, None]).mean(axis=1)))


class Draws(Family):
    """The first of the causes' times, in a draw that is picked at random. It serves curves, and no likelihood."""

    def __init__(self, part: Distribution, n_causes: int) -> None:
        super().__init__(0, True)
        self.part = part
        self.n_causes = n_causes

    def by_cause(self, kind: Kind, inner: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The family's logs as times x causes x draws x rows, at log times laid out as times x draws x rows."""
        shape = (len(inner), self.n_causes, len(theta) // (2 * self.n_causes), theta.shape[1])
        flat = np.broadcast_to(inner[:, None], shape).reshape(len(inner), theta.size // 2)
        return self.part.kernel.evaluate(kind, flat, theta.reshape(2, -1)).reshape(shape)

    def evaluate(self, kind: Kind, times: np.ndarray, parameters: np.ndarray, gradient: bool = False) -> np.ndarray:
        result = np.empty(times.shape)
        for rows in _blocks(times.shape[1], len(times) * len(parameters)):
            inner = times[:, None, rows]
            theta = parameters[:, rows]
            with np.errstate(all="ignore"):
                alive = self.by_cause(Kind.SURVIVAL, inner, theta).sum(axis=1)
                if kind == Kind.SURVIVAL:
                    result[:, rows] = _log_mean(alive)
                    continue
                hazards = functools.reduce(np.logaddexp, self.by_cause(Kind.HAZARD, inner, theta).swapaxes(0, 1))
                if kind == Kind.HAZARD:  # the draws count by their chance of having come this far
                    alive = alive.clip(min=-1 / _TINY)
                    alive -= alive.max(axis=1, keepdims=True)
                    alive -= np.log(np.exp(alive).mean(axis=1, keepdims=True))
                result[:, rows] = _log_mean(alive + hazards)
        return result

    def incidence(self, inner: np.ndarray, theta: np.ndarray, k: int | None) -> np.ndarray:
        """Of cause `k`, or of any, as times x draws x rows, at log times laid out as times x 1 x (rows or 1).

        Time is cut at quantiles of every cause, and in a cell the fall of S is shared out as the rise of the
        cumulative hazard is. So incidences rise, add up to 1 - S, and do not depend on the times asked for.
        """
        failed = -np.expm1(self.by_cause(Kind.SURVIVAL, inner.clip(-_LOG_LIMIT, _LOG_LIMIT), theta).sum(axis=1))
        failed *= inner > -np.inf
        if k is None or self.n_causes == 1:
            return failed
        location, log_scale = theta.reshape(2, self.n_causes, -1, theta.shape[1])
        scale = np.exp(log_scale)
        standard = self.part.quantile(_KNOTS[:, None], np.zeros((2, 1)))[:, 0]
        knots = np.sort((location + scale * standard[:, None, None, None]).reshape(-1, *scale.shape[1:]), axis=0)
        hazards = np.insert(-self.by_cause(Kind.SURVIVAL, knots, theta).clip(min=-_LOG_LIMIT), 0, 0, axis=0)
        rises = np.diff(hazards, axis=0).clip(min=_TINY)
        at_knots = -np.expm1(-hazards.sum(axis=1))
        shares = rises[:, k] / rises.sum(axis=1)
        before = np.insert((shares * np.diff(at_knots, axis=0)).cumsum(axis=0), 0, 0, axis=0)
        cells = standard.searchsorted((inner[:, None] - location) / scale).sum(axis=1).clip(max=len(shares) - 1)
        before, shares, at_knots = (np.take_along_axis(a, cells, axis=0) for a in (before, shares, at_knots))
        return before + shares * (failed - at_knots)


def mixed(part: Distribution, n_causes: int) -> Distribution:
    """The distribution of the first event, whose quantiles and areas are found as any family's are."""
    kernel = Draws(part, n_causes)

    def inverse(level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        typical = theta.reshape(2, n_causes, len(theta) // (2 * n_causes), -1).mean(axis=2)
        guesses = np.min([part.quantile(level, typical[:, k]) for k in range(n_causes)], axis=0)
        found = [solve(kernel, row, theta, guess) for row, guess in zip(level, guesses, strict=True)]
        return np.array(found).reshape(level.shape)

    def expectation(theta: np.ndarray) -> np.ndarray:
        assert part.expectation is not None
        return part.expectation(theta.reshape(2, len(theta) // 2, -1)).mean(axis=0)

    return Distribution(kernel, True, inverse, expectation if n_causes == 1 else None, recipe=(mixed, (part, n_causes)))


class DrawnCurves(ParametricCurves):
    """The mean curve over draws. With `posterior`, the curves have credible bands."""

    def __init__(
        self,
        index: pd.Index,
        times: np.ndarray,
        part: Distribution,
        theta: np.ndarray,
        causes: tuple[str, ...] = (),
        posterior: Posterior | None = None,
        positions: np.ndarray | None = None,
    ) -> None:
        super().__init__(index, times, mixed(part, len(causes) or 1), theta, None, positions)
        self.causes = causes
        self._part = part
        self._posterior = posterior

    def _take(self, rows: np.ndarray | slice) -> DrawnCurves:
        theta = self._theta[:, rows]
        positions = self._positions[rows]
        return DrawnCurves(self.index[rows], self.times, self._part, theta, self.causes, self._posterior, positions)

    @property
    def _rows_at_once(self) -> int:
        return _CELLS // len(self._theta) + 1

    def _survival(self, times: np.ndarray) -> np.ndarray:
        kernel = self._part.kernel
        causes = len(self.causes) or 1
        theta = self._theta
        assert isinstance(kernel, LocationScale)
        inner = np.ascontiguousarray(self._part.inner(times.clip(0)))
        values = kernel.mean_survival(inner, theta.reshape(2, causes, len(theta) // (2 * causes), len(self)))
        np.copyto(values, np.nan, where=np.isnan(times) | ~np.isfinite(theta.sum(axis=0)))
        return values

    def _reduce(
        self, times: np.ndarray, theta: np.ndarray, k: int | None, reduce: Callable[..., Any], out: np.ndarray
    ) -> None:
        """Fill `out`, which ends in times x rows, with a summary of the draws' incidences."""
        draws = Draws(self._part, len(self.causes) or 1)
        inner = np.broadcast_to(self._part.inner(times.clip(0))[:, None], (len(times), 1, theta.shape[1]))
        for rows in _blocks(theta.shape[1], (len(times) + len(_KNOTS) * len(self.causes)) * len(theta)):
            with np.errstate(all="ignore"):
                out[..., rows] = reduce(draws.incidence(inner[..., rows], theta[:, rows], k), axis=1)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        result = np.empty((len(times), len(self)))
        self._reduce(times, self._theta, k, np.mean, result)
        return result

    def _over_posterior(self, times: ArrayLike, cause: object, reduce: Callable[..., Any], count: int) -> np.ndarray:
        """`count` summaries of the incidence x rows x times."""
        at = self._shared("times", times)
        k = None if cause is None else cause_position(cause, self.causes)
        if self._posterior is None:
            raise InputError("these curves have no posterior, and so no bands: bootstrap_curves gives them")
        result = np.empty((count, len(at), len(self)))
        for rows in (slice(first, first + _BAND_ROWS) for first in range(0, len(self), _BAND_ROWS)):
            self._reduce(at, self._posterior(self._positions[rows]), k, reduce, result[..., rows])
        return result.transpose(0, 2, 1)

    def std_err(self, times: ArrayLike) -> np.ndarray:
        """The posterior standard deviation of S(t), as rows x times."""
        return self.incidence_std_err(times, None)

    def incidence_std_err(self, times: ArrayLike, cause: object) -> np.ndarray:
        """The posterior standard deviation of `incidence(times, cause)`, as rows x times."""
        return self._over_posterior(times, cause, np.std, 1)[0]

    def bands(
        self, times: ArrayLike, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper pointwise credible limits of S(t), each as rows x times. They are equal-tailed."""
        lower, upper = self.incidence_bands(times, None, level, conf_type)
        return 1 - upper, 1 - lower

    def incidence_bands(
        self, times: ArrayLike, cause: object, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper pointwise credible limits of `incidence(times, cause)`, each as rows x times."""
        normal_quantile("level", level)
        if conf_type is not None:
            raise InputError("conf_type has no meaning for credible bands, which are the same on every scale")

        def limits(values: np.ndarray, axis: int) -> np.ndarray:
            return np.quantile(values, [0.5 - level / 2, 0.5 + level / 2], axis=axis, method="hazen")

        lower, upper = self._over_posterior(times, cause, limits, 2)
        return lower, upper
