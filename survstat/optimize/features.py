"""Covariates in the form that a ridge-penalised linear fit wants: centred, scaled and uncorrelated."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import getitem

import numpy as np

from survstat.errors import InputError
from survstat.shards import Shards

_LARGEST = 1e100  # sums of squares stay finite below this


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


def standardise(x: np.ndarray, weights: np.ndarray, normalize: bool) -> tuple[np.ndarray, Moments]:
    """Features x rows: a row of ones, then the columns of `x`, centred and, with `normalize`, at unit deviation.

    Only the weights' ratios matter; equal weights give R's `scale`.
    """
    features, moments = standardise_shards(Shards(x), Shards(weights / weights.sum()), len(x), normalize)
    return features.block, moments


def standardise_shards(
    x: Shards[np.ndarray], shares: Shards[np.ndarray], n: int, normalize: bool
) -> tuple[Shards[np.ndarray], Moments]:
    """As `standardise`, for `n` rows whose `shares` of the weight add up to 1."""
    mean = shares.sum(np.matmul, x)
    features = x.map(_centred, mean)
    # The mean's own rounding error would otherwise pass for spread in a constant column.
    error, squares = features.sum(lambda block, shares: (block[1:] @ shares, _squares(block, shares)), shares)
    mean = mean + error
    sd = np.sqrt(np.maximum(squares - error**2, 0) * (n / max(n - 1, 1)))
    sd[sd <= 1e-15 * np.abs(mean)] = 0
    moments = Moments(mean, sd)
    return features.map(_rescale, error, moments.multiplier(normalize)), moments


def _centred(x: np.ndarray, mean: np.ndarray) -> np.ndarray:
    features = np.empty((len(mean) + 1, len(x)))
    features[0] = 1
    np.subtract(x.T, mean[:, None], out=features[1:])
    return features


def _rescale(features: np.ndarray, error: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
    features[1:] -= error[:, None]
    features[1:] *= multiplier[:, None]
    return features


def _squares(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij,j->i", features[1:], features[1:], shares)


def _covariance(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    equal = shares.min() == shares.max()
    rooted = features[1:] if equal else features[1:] * np.sqrt(shares)
    return rooted @ rooted.T * (shares[0] if equal else 1)


def _turn(features: np.ndarray, axes: np.ndarray) -> np.ndarray:
    turned = np.empty((axes.shape[1] + 1, features.shape[1]))
    turned[0] = 1
    np.matmul(axes.T, features[1:], out=turned[1:])
    return turned


def principal_axes(
    features: Shards[np.ndarray], shares: Shards[np.ndarray]
) -> tuple[Shards[np.ndarray], np.ndarray, np.ndarray]:
    """Turn all but the first of `features` onto their principal axes: (new features, axes as columns, variances).

    The axes are orthonormal, so a ridge penalty keeps its form. Directions in which the rows do not vary are left
    out, as ridge gives them no weight; so there are never more axes than rows.
    """
    span = None
    if features.in_memory and len(features.block) - 1 > features.block.shape[1]:
        span, fewer = np.linalg.qr(features.block[1:])
        features = Shards(np.concatenate([features.block[:1], fewer]))
    covariance = features.sum(_covariance, shares)
    axes = np.linalg.eigh(covariance)[1]
    turned = features.map(_turn, axes)
    # Small eigenvalues drown in the rounding of large ones when columns have different units. These do not.
    variances, spread = turned.sum(_squares, shares), np.sqrt(covariance.diagonal())
    real = np.sqrt(variances) > 1e-9 * (spread @ np.abs(axes)) + 1e-14 * spread.max(initial=0)
    if not real.all():
        turned, axes, variances = turned.map(getitem, np.r_[True, real]), axes[:, real], variances[real]
    return turned, axes if span is None else span @ axes, variances
