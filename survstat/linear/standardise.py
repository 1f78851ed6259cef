"""The means and deviations of columns, and covariates as a ridge wants them: centred, scaled and uncorrelated."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import getitem
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.shards import Shards
from survstat._util.threads import ThreadPool
from survstat.linear.matrix import DesignMatrix

_LARGEST = 1e100  # sums of squares stay finite below this
_CONSTANT = 1e-15  # a deviation below this share of the mean is rounding, as between 0.1 + 0.2 and 0.3
_CANCELLED = 1e-9  # an axis whose deviation is below this share of its columns' is what is left of their cancelling
_NEGLIGIBLE = 1e-14  # as is one below this share of the largest column's, which rounding alone can give it
_CHUNK_CELLS = 50_000  # features x rows at a time, which stay in the cache
_LEAST_CHUNK = 1000  # rows


def check_magnitude(x: DesignMatrix | np.ndarray, names: Sequence[str]) -> None:
    """Refuse columns whose sums of squares would overflow."""
    if isinstance(x, DesignMatrix):
        least, greatest = x.extremes()
    else:  # in any memory order, without a copy
        least = np.fmin.reduce(x, axis=0, initial=0)
        greatest = np.fmax.reduce(x, axis=0, initial=0)
    largest = np.maximum(greatest, -least)
    if largest.max(initial=0) > _LARGEST:
        raise InputError(f"{names[largest.argmax()]} has values beyond {_LARGEST:g}: rescale it")


@dataclass(frozen=True)
class Moments:
    """Each column's mean and standard deviation. For a constant column, the mean is exact and the deviation 0."""

    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(
        cls,
        x: DesignMatrix | np.ndarray,
        weights: np.ndarray | None = None,
        *,
        sample: bool = True,
        pool: ThreadPool | None = None,
    ) -> "Moments":
        """Those of the columns of `x`, passing over NaN. A column of nothing else has zeros.

        Only the weights' ratios matter. A `sample`'s variance is n / (n - 1) times the mean square, as in R's `scale`.
        """
        matrix = DesignMatrix.of(x)
        weights = np.ones(len(matrix)) if weights is None else weights
        if not weights.any():
            return cls(np.zeros(matrix.shape[1]), np.zeros(matrix.shape[1]))
        moments = cls.of_shards(Shards(matrix), Shards(weights / weights.sum()), len(matrix) if sample else None, pool)
        for j in np.flatnonzero(np.isnan(moments.mean)).tolist():
            column = matrix.column(j) + matrix.centre[j]
            known = ~np.isnan(column)
            if not known.all():
                own = cls.of(column[known, None], weights[known], sample=sample)
                moments.mean[j] = own.mean[0]
                moments.sd[j] = own.sd[0]
        return moments

    @classmethod
    def of_shards(
        cls, x: Shards[DesignMatrix], shares: Shards[np.ndarray], n: int | None = None, pool: ThreadPool | None = None
    ) -> "Moments":
        """Those of rows whose `shares` sum to 1. With the number of rows, `n`, the deviations are a sample's."""
        rough = x.sum(_weighted_sums, shares, pool)
        # The corrected two-pass method: the mean's own rounding error would otherwise pass for variance.
        error, squares = x.sum(_deviations, shares, rough, pool)
        mean = rough + error
        variance = np.maximum(squares - error**2, 0)
        if n is not None:
            variance *= n / max(n - 1, 1)
        sd = np.sqrt(variance)
        sd[sd <= _CONSTANT * np.abs(mean)] = 0
        return cls(mean, sd)

    def multiplier(self, normalize: bool) -> np.ndarray:
        """What turns a centred column into a feature. It silences a constant column."""
        varies = self.sd > 0
        return varies / np.where(varies & normalize, self.sd, 1.0)

    def features(self, x: np.ndarray, normalize: bool) -> np.ndarray:
        """A fresh copy of `x`, as the weights of a fit see it."""
        return (x - self.mean) * self.multiplier(True) if normalize else x.copy()


def _weighted_sums(x: DesignMatrix, shares: np.ndarray, pool: ThreadPool | None) -> np.ndarray:
    return x.centred(np.zeros(x.shape[1])).rmatvec(shares, pool)


def _deviations(
    x: DesignMatrix, shares: np.ndarray, centre: np.ndarray, pool: ThreadPool | None
) -> tuple[np.ndarray, np.ndarray]:
    centred = x.centred(centre)
    return centred.rmatvec(shares, pool), centred.squares(shares, pool)


class Axes(NamedTuple):
    """The principal axes of some features, as orthonormal columns, and the variance along each."""

    vectors: np.ndarray
    variances: np.ndarray

    def rescaled(self, scale: np.ndarray) -> tuple["Axes", np.ndarray]:
        """The axes once each feature is multiplied by its `scale`, and the matrix from coordinates here to those."""
        scaled = self.vectors * scale[:, None]
        triangle = np.linalg.cholesky(scaled.T @ scaled).T  # scaled = orthonormal columns @ triangle
        variances, rotation = np.linalg.eigh(triangle * self.variances @ triangle.T)
        vectors = scaled @ np.linalg.solve(triangle, rotation)
        return Axes(vectors, np.maximum(variances, 0)), rotation.T @ triangle


def standardise(x: np.ndarray, weights: np.ndarray, normalize: bool) -> tuple[np.ndarray, Moments]:
    """Features x rows: a row of ones, then the columns of `x`, centred and, with `normalize`, at unit deviation.

    Only the weights' ratios matter; equal weights give R's `scale`.
    """
    features, moments = centre_shards(Shards(x), Shards(weights / weights.sum()), len(x))
    return rescale(features.block, moments.multiplier(normalize)), moments


def centre_shards(
    x: Shards[np.ndarray], shares: Shards[np.ndarray], n: int | None = None, order: Shards[np.ndarray] | None = None
) -> tuple[Shards[np.ndarray], Moments]:
    """A row of ones and then the centred columns of `x`, with its rows in the `order` that `shares` has.

    With the number of rows, `n`, the deviations are a sample's.
    """
    features = x.map(_with_ones, order)
    moments = Moments.of_shards(features.map(_as_matrix), shares, n)
    return features.map(_shift, moments.mean), moments


def _as_matrix(features: np.ndarray) -> DesignMatrix:
    return DesignMatrix.of(features[1:].T)


def _with_ones(x: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    features = np.empty((x.shape[1] + 1, len(x)))
    features[0] = 1
    if order is None:
        features[1:] = x.T
    else:
        np.take(x.T, order, axis=1, out=features[1:], mode="clip")  # the default mode would copy through a buffer
    return features


def _shift(features: np.ndarray, by: np.ndarray) -> np.ndarray:
    features[1:] -= by[:, None]
    return features


def rescale(features: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
    """In place, all but the row of ones."""
    features[1:] *= multiplier[:, None]
    return features


def _squares(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij,j->i", features[1:], features[1:], shares)


def _chunks(features: np.ndarray) -> list[slice]:
    size = max(_CHUNK_CELLS // len(features), _LEAST_CHUNK)
    return [slice(first, first + size) for first in range(0, features.shape[1], size)]


def _covariance(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    if shares.min() == shares.max():
        return features[1:] @ features[1:].T * shares[0]
    total = np.zeros((len(features) - 1,) * 2)
    for rows in _chunks(features):
        rooted = features[1:, rows] * np.sqrt(shares[rows])
        total += rooted @ rooted.T
    return total


def _turn(features: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """In place."""
    for rows in _chunks(features):
        features[1:, rows] = axes.T @ features[1:, rows]
    return features


def principal_axes(features: Shards[np.ndarray], shares: Shards[np.ndarray]) -> tuple[Shards[np.ndarray], Axes]:
    """Turn all but the first of `features` onto their principal axes: the new features, and the axes.

    It overwrites `features`. The axes are orthonormal, so a ridge penalty keeps its form. Directions in which the rows
    do not vary are left out, as ridge gives them no weight; so there are never more axes than rows.
    """
    span = None
    if features.in_memory and len(features.block) - 1 > features.block.shape[1]:
        span, fewer = np.linalg.qr(features.block[1:])
        features = Shards(np.concatenate([features.block[:1], fewer]))
    covariance = features.sum(_covariance, shares)
    axes = np.linalg.eigh(covariance)[1]
    turned = features.map(_turn, axes)
    # Small eigenvalues drown in the rounding of large ones when columns have different units. These do not.
    variances = turned.sum(_squares, shares)
    sd = np.sqrt(covariance.diagonal())
    real = np.sqrt(variances) > _CANCELLED * (sd @ np.abs(axes)) + _NEGLIGIBLE * sd.max(initial=0)
    if not real.all():
        turned = turned.map(getitem, np.r_[True, real])
        axes = axes[:, real]
        variances = variances[real]
    return turned, Axes(axes if span is None else span @ axes, variances)
