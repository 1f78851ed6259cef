"""The scaled Schoenfeld residuals of whole terms, which `cox_zph` returns and draws."""

from __future__ import annotations

import numpy as np

from survstat.losses.cox import CoxLoss
from survstat.losses.cox_residuals import ScoreResiduals
from survstat.models.cox.problem import CoxProblem

_LEAST_EIGENVALUE = 1e-8  # of a correlation matrix that can be inverted


def combined_residuals(
    problem: CoxProblem, beta: np.ndarray, combinations: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """The Schoenfeld residuals of some `combinations` of the columns, as those x the events in this `order`."""
    schoenfeld = ScoreResiduals(problem.loss, problem.at(beta)).schoenfeld
    out = np.empty((len(combinations), len(order)))

    def fill(i: int) -> None:
        out[i] = schoenfeld(problem.matrix.matvec(combinations[i]), 0.0)[order]

    problem.thread_pool.map(fill, len(out))
    return out


def varies_by_stratum(problem: CoxProblem, combinations: np.ndarray) -> np.ndarray:
    """Whether each term varies in each stratum. That of a stratum's own coefficient does not in the others."""
    strata = problem.loss.strata
    n_strata = len(problem.loss.cell_starts) - 1
    if strata is None:
        return np.ones((len(combinations), 1), dtype=bool)
    example = np.empty(n_strata, dtype=np.intp)
    example[strata] = np.arange(len(strata))
    differing = problem.by_column(
        lambda column, _: np.bincount(strata, column != column[example][strata], n_strata), n_strata
    )
    return (combinations != 0) @ differing > 0


def scaled(
    residuals: np.ndarray, information: np.ndarray, varies: np.ndarray, events: np.ndarray, loss: CoxLoss
) -> tuple[np.ndarray, np.ndarray]:
    """Residuals times the inverse of an event's mean information, and that inverse. NaN where a term is constant."""
    strata = np.zeros(len(events), dtype=np.intp) if loss.strata is None else loss.strata[events]
    counts = (varies * np.bincount(strata, minlength=varies.shape[1]).astype(float)) @ varies.T
    mean = information / np.maximum(counts, 1)
    sd = np.sqrt(np.maximum(mean.diagonal(), np.finfo(float).tiny))
    correlation = mean / sd / sd[:, None]
    if not varies.all() and np.linalg.eigvalsh(correlation)[0] < _LEAST_EIGENVALUE:
        # Means over different events need not make a covariance, as with x * strata(s). That over all events does.
        return scaled(residuals, information, np.ones_like(varies), events, loss)

    def inverse(used: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(correlation[np.ix_(used, used)], hermitian=True) / sd[used] / sd[used, None]

    var = inverse(np.arange(len(sd)))
    if varies.all():
        return var @ residuals, var
    out = np.full(residuals.shape, np.nan)
    patterns, pattern = np.unique(varies.T, axis=0, return_inverse=True)
    pattern = pattern.ravel()[strata]
    order = pattern.argsort(kind="stable")
    by_pattern = np.split(order, pattern[order].searchsorted(np.arange(1, len(patterns))))
    for used, rows in zip(patterns, by_pattern, strict=True):
        if used.any():
            out[np.ix_(used, rows)] = inverse(np.flatnonzero(used)) @ residuals[np.ix_(used, rows)]
    return out, var
