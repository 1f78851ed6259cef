"""Covariates in the form that a ridge-penalised linear fit wants: centred, scaled and uncorrelated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from survstat.errors import InputError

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
    n, p = x.shape
    features = np.empty((p + 1, n))
    features[0] = 1
    centred, shares = features[1:], weights / weights.sum()
    mean = shares @ x
    np.subtract(x.T, mean[:, None], out=centred)
    # The mean's own rounding error would otherwise pass for spread in a constant column.
    error = centred @ shares
    variance = np.einsum("ij,ij,j->i", centred, centred, shares) - error**2
    mean += error
    sd = np.sqrt(np.maximum(variance, 0) * (n / max(n - 1, 1)))
    sd[sd <= 1e-15 * np.abs(mean)] = 0
    moments = Moments(mean, sd)
    centred -= error[:, None]
    centred *= moments.multiplier(normalize)[:, None]
    return features, moments


def principal_axes(features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn all but the first of `features` onto their principal axes: (new features, axes as columns, variances).

    The axes are orthonormal, so a ridge penalty keeps its form. Directions in which the rows do not vary are left
    out, as ridge gives them no weight; so there are never more axes than rows.
    """
    centred, shares = features[1:], weights / weights.sum()
    p, n = centred.shape
    if p > n:
        span, centred = np.linalg.qr(centred)
    rooted = centred if shares.min() == shares.max() else centred * np.sqrt(shares * n)
    covariance = rooted @ rooted.T / n
    del rooted
    axes = np.linalg.eigh(covariance)[1]
    turned = np.empty((len(centred) + 1, n))
    turned[0] = 1
    np.matmul(axes.T, centred, out=turned[1:])
    # Small eigenvalues drown in the rounding of large ones when columns have different units. These do not.
    variances = np.einsum("ij,ij,j->i", turned[1:], turned[1:], shares)
    spread = np.sqrt(covariance.diagonal())
    real = np.sqrt(variances) > 1e-9 * (spread @ np.abs(axes)) + 1e-14 * spread.max(initial=0)
    if not real.all():
        turned, axes, variances = turned[np.r_[True, real]], axes[:, real], variances[real]
    return turned, span @ axes if p > n else axes, variances
