"""The log-rank test and its G-rho family. See "The log-rank test" in docs/methods/nonparametric.md."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from survstat._util.threads import serial_blas
from survstat.data.surv import Surv
from survstat.nonparametric.estimate import from_table
from survstat.nonparametric.product_limit import rank_test_moments
from survstat.nonparametric.risk import Places, RiskTable, pooled_rows, rank_keys, risk_table

_ROUNDING = 1e-11  # of the terms that cancel in a group's variance: a variance below this is only their rounding
_LEAST_PIVOT = (
    1e-9  # of its own variance: a group with less left, given the groups before it, adds no degree of freedom
)


class LogRank(NamedTuple):
    """Each group's observed and expected events, the covariance of their differences, and the test of those."""

    observed: np.ndarray
    expected: np.ndarray
    variance: np.ndarray
    chisq: float
    df: int


def rank_test(observed: np.ndarray, expected: np.ndarray, variance: np.ndarray, term_sizes: np.ndarray) -> LogRank:
    """The test that observed less expected has mean 0. `term_sizes` are those of the terms behind each variance.

    Groups that are never at risk together, or never at an event, lower the rank of the covariance, which is the
    degrees of freedom. Cholesky's factor with pivoting finds it.
    """
    kept = np.flatnonzero(variance.diagonal() > _ROUNDING * term_sizes)
    if len(kept) < 2:
        return LogRank(observed, expected, variance, 0.0, 0)
    sd = np.sqrt(variance.diagonal()[kept])
    correlation = variance[np.ix_(kept, kept)]
    correlation /= sd
    correlation /= sd[:, None]
    z = (observed - expected)[kept] / sd
    with serial_blas():
        factor, pivots, rank, _ = dpstrf(correlation.T, _LEAST_PIVOT, lower=True, overwrite_a=True)
        rank = min(int(rank), len(kept) - 1)  # the differences add up to 0
        whitened = solve_triangular(factor[:rank, :rank], z[pivots[:rank] - 1], lower=True, check_finite=False)
    return LogRank(observed, expected, variance, float(whitened @ whitened), rank)


def logrank(
    y: Surv, group: np.ndarray, strata: np.ndarray | None = None, weights: np.ndarray | None = None, rho: float = 0
) -> LogRank:
    """Compare groups of exact and right-censored rows. Weights are frequencies. Each time counts S(t-) ** rho."""
    if strata is None and y.entry is None:
        pooled = pooled_rows(y.lower, y.event, weights, group)
        if pooled is not None:
            return _sums(*risk_table(pooled.time, pooled.event, pooled.weights), pooled.group, pooled.weights, rho)
    return _sums(*risk_table(y.lower, y.event, weights, strata, y.entry), group, weights, rho)


def _sums(table: RiskTable, places: Places, group: np.ndarray, weights: np.ndarray | None, rho: float) -> LogRank:
    first, last, event = places
    n_groups = int(group.max()) + 1
    time_weights = None
    if rho:
        survival = table.before(from_table(table).survival, 1)
        time_weights = np.power(survival, rho, out=np.zeros(len(survival)), where=survival > 0)

    # Seen from the end, a row joins its group's risk set at its last step, and leaves it before its first.
    events = event if weights is None else event * weights
    observed = np.bincount(group, events if time_weights is None else events * time_weights[last], n_groups)
    step = last
    member = group
    joins = weights
    if first is not None:
        late = np.flatnonzero(first > table.starts[table.groups[first]])
        joins = np.ones(len(last)) if weights is None else weights
        step = np.append(last, first[late] - 1)
        member = np.append(group, group[late])
        joins = np.append(joins, -joins[late])
    keys, position = rank_keys(step * n_groups + member, len(table.times) * n_groups)
    joins = np.bincount(position, joins).astype(float)
    expected, variance, term_sizes = rank_test_moments(
        keys, joins, table.n_risk, table.n_event, time_weights, table.starts, n_groups
    )
    return rank_test(observed, expected, variance, term_sizes)


def logrank_of_table(table: RiskTable, rho: float = 0) -> LogRank:
    """The unstratified test of a table's groups, from weighted rows that have the same table."""
    step = np.tile(np.arange(len(table.times)), 2)
    weights = np.append(table.n_event, table.n_censor)
    event = np.arange(len(step)) < len(table.times)
    time = table.times[step]
    group = table.groups[step]
    entered = table.entered
    if entered is not None:
        # To enter at a time is to be at risk from the start, less a row that is censored then.
        arriving = entered.increments()
        time = np.append(time, entered.times)
        weights = np.append(weights, -arriving)
        event = np.append(event, np.zeros(len(arriving), dtype=bool))
        group = np.append(group, np.repeat(np.arange(table.n_groups), np.diff(entered.starts)))
    kept = weights != 0
    return _sums(*risk_table(time[kept], event[kept], weights[kept], rounded=False), group[kept], weights[kept], rho)
