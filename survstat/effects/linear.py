"""Log ratios that are linear in a regression's coefficients."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from survstat.results.regression import Equation, RegressionFit
from survstat.results.variance import linear_errors

_ROUNDING = 1e-6  # relative to the size of its parts, a sum below this is 0
_FLAT_ERROR = 100  # on the log scale. Where a group has no events, a fit stops with an error of thousands


class Estimates(NamedTuple):
    """Log ratios or differences, with their standard errors and, for Student's t, their degrees of freedom."""

    values: np.ndarray
    se: np.ndarray
    df: np.ndarray | None = None


class LinearRatios:
    """Those of one of a fit's equations. Each row of `slopes` has a ratio's derivatives in all the parameters."""

    def __init__(self, fit: RegressionFit, equation: Equation) -> None:
        self._fit = fit
        self._columns = equation.columns
        self._is_further = equation.part is not None
        own = (equation.columns >= 0) & (self._is_further | (equation.columns < len(fit.design.names)))
        self._kept = own & fit.inference.estimated
        self._aliased = own & ~fit.inference.estimated
        self._without_ratio = (equation.columns >= 0) & (not self._is_further)
        self._without_ratio[fit.inference.ratio_positions] = False

    def estimates(self, slopes: np.ndarray) -> Estimates:
        """They are NaN where the data cannot say."""
        unknown = self._inestimable(slopes) | self._diverging(slopes)
        values, se = np.where(unknown, np.nan, self._fit.inference._linear(slopes))
        return Estimates(values, se)

    def any_diverges(self, positions: np.ndarray) -> bool:
        """Whether one of these parameters heads for infinity, so that a Wald test of them means nothing."""
        covariance = self._model_covariance
        return covariance is not None and bool((covariance.diagonal()[positions] > _FLAT_ERROR**2).any())

    def _diverging(self, slopes: np.ndarray) -> np.ndarray:
        if self._model_covariance is None:
            return np.zeros(len(slopes), dtype=bool)
        return linear_errors(slopes, self._model_covariance) > _FLAT_ERROR

    @cached_property
    def _model_covariance(self) -> np.ndarray | None:
        """That of a fit that did not converge. A robust one would not do, since it stays small as a ratio diverges."""
        fit = self._fit
        if fit.converged:
            return None
        return fit._covariance if fit._naive_covariance is None else fit._naive_covariance

    def not_constant(self, slopes: np.ndarray) -> np.ndarray:
        """Whether each row involves a column that has no constant ratio, as when it also changes a curve's shape."""
        return np.count_nonzero(slopes[:, self._without_ratio], axis=1) > 0

    def _inestimable(self, slopes: np.ndarray) -> np.ndarray:
        """The rows whose value depends on which columns were dropped as aliased: see docs/methods/effects.md."""
        fit = self._fit
        moved = slopes[:, self._aliased] != 0
        if (
            not moved.size
            or fit._training is None
            or self._is_further
            or fit._equation_heading
            or len(fit._ratio_times)
        ):
            return moved.any(axis=1)
        scale, makeup, is_made_up = self._aliasing
        parts = slopes[:, self._kept] / scale[self._columns[self._kept]]
        dropped = self._columns[self._aliased]
        target = slopes[:, self._aliased] / scale[dropped]
        size = np.abs(parts).sum(axis=1, keepdims=True) + np.abs(target)
        mismatched = np.abs(target - parts @ makeup) > _ROUNDING * size
        terms = fit.design.expanded.terms
        is_interaction = np.array([len(terms[fit.design.layout.assign[j]].variables) > 1 for j in dropped])
        return np.where(is_made_up, mismatched & (moved | is_interaction), moved).any(axis=1)

    @cached_property
    def _aliasing(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column's scale; the regression of the aliased ones on the others; and whether that is exact.

        It is not where strata absorb a column.
        """
        gram = self._fit._rows("this").matrix.centred().gram()
        scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        correlation = gram / scale / scale[:, None]
        used = self._columns[self._kept]
        dropped = self._columns[self._aliased]
        cross = correlation[np.ix_(used, dropped)]
        makeup = np.linalg.lstsq(correlation[np.ix_(used, used)], cross)[0]
        return scale, makeup, correlation[dropped, dropped] - (makeup * cross).sum(axis=0) < _ROUNDING
