"""Robust variances, and the standard errors of predictions."""

import numpy as np

from survstat.arguments import flag
from survstat.errors import InputError, warn
from survstat.formula import ModelFrame


def is_robust(robust: bool | None, frame: ModelFrame, default: bool = False) -> bool:
    """Whether to use the sandwich variance. Unless `robust` says, `cluster()` does, or else the fitter's `default`."""
    cluster = frame.cluster
    robust = cluster is not None or default if robust is None else flag("robust", robust)
    if cluster is not None and not robust:
        warn("cluster() has no effect with robust=False")
    elif cluster is not None and len(cluster.levels) < 2:
        raise InputError("cluster() has only one group, but a robust variance needs several")
    return robust


def sandwich(covariance: np.ndarray, scores: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """The robust covariance, from weighted scores (parameters x rows) and each row's cluster (codes from 0)."""
    if cluster is not None and len(scores):
        scores = np.array([np.bincount(cluster, row) for row in scores])
    return covariance @ (scores @ scores.T) @ covariance


def linear_errors(x: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The standard errors of x @ coefficients."""
    return np.sqrt(np.maximum(np.einsum("ij,ij->i", x @ covariance, x), 0))
