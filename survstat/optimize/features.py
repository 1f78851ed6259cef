"""Covariates in the form that a ridge-penalised linear fit wants: centred, scaled and uncorrelated."""

from dataclasses import dataclass

import numpy as np

from survstat.errors import InputError


@dataclass(frozen=True)
class Moments:
    """Each column's mean and sample standard deviation, which is 0 for a constant column."""

    mean: np.ndarray
    sd: np.ndarray

    def multiplier(self, normalize: bool) -> np.ndarray:
        """What turns a centred column into a feature. It silences a constant column."""
        varies = self.sd > 0
        return varies / np.where(varies & normalize, self.sd, 1.0)


def standardise(x: np.ndarray, weights: np.ndarray, normalize: bool) -> tuple[np.ndarray, Moments]:
    """Features x rows: a row of ones, then the columns of `x`, centred and, with `normalize`, at unit deviation.

    Only the weights' ratios matter; equal weights give R's `scale`.
    """
    n, p = x.shape
    features = np.empty((p + 1, n))
    features[0] = 1
    centred, shares = features[1:], weights / weights.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        mean = shares @ x
        np.subtract(x.T, mean[:, None], out=centred)
        # The mean's own rounding error would otherwise pass for spread in a constant column.
        error = centred @ shares
        variance = np.einsum("ij,ij,j->i", centred, centred, shares) - error**2
        if not np.isfinite(variance).all():
            raise InputError(
                f"column {np.isfinite(variance).argmin()} of the design is too large to square: rescale it"
            )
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
