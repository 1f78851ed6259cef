"""Averages with their errors, by the delta method or the bootstrap, and the contrasts between their levels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from survstat.curves.bands import limits, normal_quantile
from survstat.selection.resampling import percentile_limits, standard_deviation

Columns = dict[str, np.ndarray]  # each as quantities x levels


class Interval(NamedTuple):
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True, eq=False)
class Estimates:
    """`values` is quantities x levels. Its errors are a `covariance` of the levels, `replicates` of it, or neither."""

    values: np.ndarray
    covariance: np.ndarray | None = None
    replicates: np.ndarray | None = None
    method: str = ""  # how the covariance was found, in words

    def __getitem__(self, quantities: slice) -> Estimates:
        covariance = None if self.covariance is None else self.covariance[quantities]
        replicates = None if self.replicates is None else self.replicates[:, quantities]
        return Estimates(self.values[quantities], covariance, replicates)

    def of_levels(self, name: str, most: np.ndarray | float, level: float) -> Columns:
        """The values, under `name`. A normal interval is symmetric in the logit of their share of `most`."""
        values = self.values
        if self.replicates is not None:
            return {name: values, **_resampled(self.replicates, level)._asdict()}
        plain = _normal(values, self._covariance.diagonal(axis1=1, axis2=2), level)
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = np.multiply(limits(values / most, plain.se / values, normal_quantile("level", level), "logit"), most)
        lower, upper = np.where((values > 0) & (values < most), ends, [plain.lower, plain.upper])
        return {name: values, "se": plain.se, "lower": lower, "upper": upper}

    def contrasts(self, level: float) -> Columns:
        """Each later level against the first. A ratio's normal interval is symmetric in its logarithm."""
        first = self.values[:, :1]
        later = self.values[:, 1:]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if self.replicates is None:
                difference = _normal(later - first, self._variance_of(1, 1), level)
                log_ratio = _normal(np.log(later / first), self._variance_of(1 / later, 1 / first), level)
                ratio_limits = np.exp([log_ratio.lower, log_ratio.upper])
            else:
                difference = _resampled(self.replicates[..., 1:] - self.replicates[..., :1], level)
                ratio_limits = percentile_limits(self.replicates[..., 1:] / self.replicates[..., :1], level)
            return {
                "difference": later - first,
                **difference._asdict(),
                "p": 2 * ndtr(-np.abs(later - first) / difference.se),
                "ratio": later / first,
                "ratio_lower": ratio_limits[0],
                "ratio_upper": ratio_limits[1],
            }

    @property
    def _covariance(self) -> np.ndarray:
        unknown = np.full((*self.values.shape, self.values.shape[1]), np.nan)
        return unknown if self.covariance is None else self.covariance

    def _variance_of(self, later: np.ndarray | float, first: np.ndarray | float) -> np.ndarray:
        """That of each later level times `later`, less the first times `first`."""
        covariance = self._covariance
        variances = covariance.diagonal(axis1=1, axis2=2)
        return later**2 * variances[:, 1:] + first**2 * variances[:, :1] - 2 * later * first * covariance[:, 0, 1:]


def _normal(values: np.ndarray, variances: np.ndarray, level: float) -> Interval:
    se = np.sqrt(np.maximum(variances, 0))
    margin = normal_quantile("level", level) * se
    return Interval(se, values - margin, values + margin)


def _resampled(replicates: np.ndarray, level: float) -> Interval:
    return Interval(standard_deviation(replicates), *percentile_limits(replicates, level))
