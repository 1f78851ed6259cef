"""Covariates in the form that a ridge-penalised linear fit wants: centred, scaled and uncorrelated."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import getitem
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.shards import Shards

_LARGEST = 1e100  # sums of squares stay finite below this
_CHUNK_CELLS = 50_000  # features x rows at a time, which stay in the cache
_LEAST_CHUNK = 1000  # rows


def check_magnitude(x: np.ndarray, names: Sequence[str]) -> None:
    if max(x.max(initial=0), -x.min(initial=0)) > _LARGEST:
        raise InputError(f"{names[np.abs(x).max(axis=0).argmax()]} has values beyond {_LARGEST:g}: rescale it")


@dataclass(frozen=True)
class Moments:
    """Each column's mean and sample standard deviation, which is 0 for a constant column."""

    mean: np.ndarray
    sd: np.ndarray

    def multiplier(self, normalize: bool) -> np.ndarray:
        """What turns a centred column into a feature. It silences a constant column."""
        varies = self.sd > 0
        return varies / np.where(varies & normalize, self.sd, 1.0)

    def features(self, x: np.ndarray, normalize: bool) -> np.ndarray:
        """A fresh copy of `x`, as the weights of a fit see it."""
        return (x - self.mean) * self.multiplier(True) if normalize else x.copy()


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
    rough = features.sum(np.matmul, shares)[1:]
    features = features.map(_shift, rough)
    # The mean's own rounding error would otherwise pass for spread in a constant column.
    error, squares = features.sum(lambda block, shares: (block[1:] @ shares, _squares(block, shares)), shares)
    mean = rough + error
    sd = np.sqrt(np.maximum(squares - error**2, 0) * (1 if n is None else n / max(n - 1, 1)))
    sd[sd <= 1e-15 * np.abs(mean)] = 0
    return features.map(_shift, error), Moments(mean, sd)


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
    spread = np.sqrt(covariance.diagonal())
    real = np.sqrt(variances) > 1e-9 * (spread @ np.abs(axes)) + 1e-14 * spread.max(initial=0)
    if not real.all():
        turned = turned.map(getitem, np.r_[True, real])
        axes = axes[:, real]
        variances = variances[real]
    return turned, Axes(axes if span is None else span @ axes, variances)
