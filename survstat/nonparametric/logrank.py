"""The sums of the log-rank test and its G-rho family."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from survstat._util.threads import serial_blas
from survstat.data.surv import Surv
from survstat.nonparametric.estimate import from_table
from survstat.nonparametric.product_limit import quadratic_form, rank_test_moments
from survstat.nonparametric.risk import Places, RiskTable, counts_only, rank_keys, risk_table

_FEW_GROUPS = 16  # whose covariance is too small for BLAS to start threads


class LogRank(NamedTuple):
    observed: np.ndarray
    expected: np.ndarray
    variance: np.ndarray
    chisq: float
    df: int


def logrank(
    y: Surv, group: np.ndarray, strata: np.ndarray | None = None, weights: np.ndarray | None = None, rho: float = 0
) -> LogRank:
    """Compare groups of exact and right-censored rows. Weights are frequencies. Each time counts S(t-) ** rho."""
    if strata is None and y.entry is None and len(y) > 20_000 and _has_many_ties(y.lower):
        return logrank_of_table(counts_only(y.lower, y.event, weights, group), rho)
    return _sums(*risk_table(y.lower, y.event, weights, strata, y.entry), group, weights, rho)


def _has_many_ties(times: np.ndarray) -> bool:
    """Whether a sample suggests far fewer times than rows, so that it pays to count the rows first."""
    sample = times[:: len(times) // 2000]
    repeats = len(sample) - len(np.unique(sample))
    return repeats * len(times) > 20 * len(sample) ** 2


def _sums(table: RiskTable, places: Places, group: np.ndarray, weights: np.ndarray | None, rho: float) -> LogRank:
    first, last, event = places
    n_groups = int(np.maximum.reduce(group)) + 1
    emphasis = None
    if rho:
        survival = table.before(from_table(table).survival, 1)
        emphasis = np.power(survival, rho, out=np.zeros(len(survival)), where=survival > 0)

    # Seen from the end, a row joins its group's risk set at its last step, and leaves it before its first.
    events = event if weights is None else event * weights
    observed = np.bincount(group, events if emphasis is None else events * emphasis[last], n_groups)
    step = last
    member = group
    joins = weights
    if first is not None:
        late = np.flatnonzero(first > table.starts[table.groups[first]])
        joins = np.ones(len(last)) if weights is None else weights
        step = np.append(last, first[late] - 1)
        member = np.append(group, group[late])
        joins = np.append(joins, -joins[late])
    keys, mark = rank_keys(step * n_groups + member, len(table.times) * n_groups)
    joins = np.bincount(mark, joins).astype(float)
    expected, variance, sizes = rank_test_moments(
        keys, joins, table.n_risk, table.n_event, emphasis, table.starts, n_groups
    )
    with serial_blas() if n_groups > _FEW_GROUPS else nullcontext():
        return LogRank(observed, expected, variance, *quadratic_form(observed - expected, variance, 1e-11 * sizes))


def logrank_of_table(table: RiskTable, rho: float = 0) -> LogRank:
    """The unstratified test of a table's groups, from weighted rows that have the same table."""
    step = np.tile(np.arange(len(table.times)), 2)
    weights = np.append(table.n_event, table.n_censor)
    event = np.arange(len(step)) < len(table.times)
    time = table.times[step]
    group = table.groups[step]
    if entered := table.entered:
        # To enter at a time is to be at risk from the start, less a row that is censored then.
        arriving = np.diff(entered.cumhaz, prepend=0)
        arriving[entered.starts[:-1]] = entered.cumhaz[entered.starts[:-1]]
        time = np.append(time, entered.times)
        weights = np.append(weights, -arriving)
        event = np.append(event, np.zeros(len(arriving), dtype=bool))
        group = np.append(group, np.repeat(np.arange(table.n_groups), np.diff(entered.starts)))
    kept = weights != 0
    return _sums(*risk_table(time[kept], event[kept], weights[kept], rounded=False), group[kept], weights[kept], rho)
