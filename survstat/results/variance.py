"""Robust variances, and the standard errors of predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import flag, has_fractions
from survstat._util.errors import InputError, warn
from survstat.data.rows import Rows

if TYPE_CHECKING:
    from survstat.fitting.frames import Frames

FEWEST_CLUSTERS = 15  # with fewer, the sandwich's 95% intervals cover the truth less than 90% of the time


def check_clusters(count: int, where: str = "") -> None:
    """Remark on a number of clusters that is too small to estimate a variance from."""
    if count < FEWEST_CLUSTERS:
        noun = "cluster" if count == 1 else "clusters"
        warn(
            f"{where}the standard errors rest on only {count} {noun}. With fewer than "
            f"{FEWEST_CLUSTERS} they tend to be too small, and so do intervals and p-values: use so few groups as "
            "strata or as a factor instead"
        )


def has_sampling_weights(frames: Frames) -> bool:
    """Whether any weight, in any partition, cannot be a number of subjects."""
    return frames.counts.total_weight is not None and frames.parts.sum(_count_fractional) > 0


def _count_fractional(rows: Rows) -> int:
    return int(has_fractions(rows.weights))


def wants_robust(robust: bool | None, clustered: bool, weights: np.ndarray | None, default: bool = False) -> bool:
    """The one rule for whether to use the sandwich variance.

    Unless `robust` says, it is used with clusters, with weights that are not whole, or by the fitter's `default`.
    """
    if robust is None:
        return default or clustered or has_fractions(weights)
    robust = flag("robust", robust)
    if clustered and not robust:
        warn("cluster() has no effect with robust=False")
    return robust


def is_robust(robust: bool | None, rows: Rows, default: bool = False) -> bool:
    """`wants_robust` for a regression, which also checks that there are enough clusters."""
    cluster = rows.cluster
    robust = wants_robust(robust, cluster is not None, rows.weights, default)
    if robust and cluster is not None:
        if len(cluster.levels) < 2:
            raise InputError("cluster() has only one group, but a robust variance needs several")
        check_clusters(len(cluster.levels))
    return robust


def score_crossproduct(scores: np.ndarray, cluster: np.ndarray | None = None) -> np.ndarray:
    """The middle of the sandwich, from weighted scores (parameters x rows) and each row's cluster (codes from 0)."""
    if cluster is not None and len(scores):
        scores = np.array([np.bincount(cluster, row) for row in scores])
    return scores @ scores.T


def robust_covariance(naive: np.ndarray, crossproduct: np.ndarray) -> np.ndarray:
    """The sandwich, from the inverse information and a `score_crossproduct`, which may be a sum over partitions."""
    return naive @ crossproduct @ naive


def sandwich(naive: np.ndarray, scores: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """The `robust_covariance` of scores that are all at hand."""
    return robust_covariance(naive, score_crossproduct(scores, cluster))


def cluster_effect(clustered: float, independent: float) -> float:
    """How many times clusters raise a baseline's variance.

    It is the sum of their squared martingale residuals, `clustered`, over what `independent` rows would give. It is at
    least 1, since a few clusters can give a low one by chance.
    """
    return max(clustered / independent, 1.0) if independent > 0 else 1.0


def linear_errors(x: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The standard errors of x @ coefficients."""
    return np.sqrt(np.maximum(np.einsum("ij,ij->i", x @ covariance, x), 0))
