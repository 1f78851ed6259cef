"""The log-rank test and its weighted forms. See "The log-rank test" in docs/methods/nonparametric.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from survstat._util.threads import serial_blas
from survstat.data.surv import Surv
from survstat.nonparametric.counting import tally
from survstat.nonparametric.estimate import from_table
from survstat.nonparametric.product_limit import rank_test_moments, running_sum
from survstat.nonparametric.risk import Places, RiskTable, pooled_rows, rank_keys, risk_table

_ROUNDING = 1e-11  # of the terms that cancel in a group's variance: a variance below this is only their rounding
_LEAST_PIVOT = (
    1e-9  # of its own variance: a group with less left, given the groups before it, adds no degree of freedom
)


class Weighting(NamedTuple):
    """Each time counts S ** rho x (1 - S) ** gamma x n ** at_risk, for the pooled curve before it and n at risk."""

    rho: float = 0
    gamma: float = 0
    at_risk: float = 0


PLAIN = Weighting()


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


@dataclass(frozen=True, eq=False)
class PooledRisk:
    """Exact and right-censored rows of several groups, on one risk table for each stratum."""

    table: RiskTable
    places: Places
    group: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(cls, y: Surv, group: np.ndarray, strata: np.ndarray | None, weights: np.ndarray | None) -> Self:
        """The rows as they are."""
        return cls(*risk_table(y.lower, y.event, weights, strata, y.entry), group, weights)

    @classmethod
    def counted(cls, y: Surv, group: np.ndarray, strata: np.ndarray | None, weights: np.ndarray | None) -> Self:
        """As `of`, for weights that are frequencies, so that rows which are alike may become one."""
        pooled = pooled_rows(y.lower, y.event, weights, group) if strata is None and y.entry is None else None
        if pooled is None:
            return cls.of(y, group, strata, weights)
        return cls(*risk_table(pooled.time, pooled.event, pooled.weights), pooled.group, pooled.weights)

    @cached_property
    def n_groups(self) -> int:
        return int(self.group.max()) + 1

    @cached_property
    def _survival(self) -> np.ndarray:
        return self.table.before(from_table(self.table).survival, 1)

    def time_weights(self, weighting: Weighting) -> np.ndarray:
        """What each step counts."""
        rho, gamma, at_risk = weighting
        weights = np.ones(len(self.table.times))
        if rho:
            weights = np.power(self._survival, rho, out=np.zeros(len(weights)), where=self._survival > 0)
        if gamma:
            weights *= (1 - self._survival) ** gamma
        if at_risk:
            weights *= self.table.n_risk**at_risk
        return weights

    def test(self, weighting: Weighting = PLAIN) -> LogRank:
        """With the hypergeometric variance, for which the weights must be frequencies."""
        table = self.table
        first, last, event = self.places
        n_groups = self.n_groups
        time_weights = None if weighting == PLAIN else self.time_weights(weighting)
        events = event if self.weights is None else event * self.weights
        observed = np.bincount(self.group, events if time_weights is None else events * time_weights[last], n_groups)

        # Seen from the end, a row joins its group's risk set at its last step, and leaves it before its first.
        step = last
        member = self.group
        joins = self.weights
        if first is not None:
            late = np.flatnonzero(first > table.starts[table.groups[first]])
            joins = np.ones(len(last)) if joins is None else joins
            step = np.append(last, first[late] - 1)
            member = np.append(member, member[late])
            joins = np.append(joins, -joins[late])
        keys, position = rank_keys(step * n_groups + member, len(table.times) * n_groups)
        joins = np.bincount(position, joins).astype(float)
        expected, variance, term_sizes = rank_test_moments(
            keys, joins, table.n_risk, table.n_event, time_weights, table.starts, n_groups
        )
        return rank_test(observed, expected, variance, term_sizes)

    def robust_test(self, weighting: Weighting, cluster: np.ndarray | None) -> LogRank:
        """With the sandwich variance, which holds for any weights, and for rows that are dependent within clusters."""
        time_weights = self.time_weights(weighting)
        observed = np.empty(self.n_groups)
        expected = np.empty(self.n_groups)
        influences = []
        for g in range(self.n_groups):
            share, events = self._share_and_events(g)
            observed[g] = time_weights @ events
            expected[g] = time_weights @ (share * self.table.n_event)
            influences.append(self._influence(g, share, time_weights, cluster))
        term_sizes = np.full(self.n_groups, np.sum((time_weights * self.table.n_event) ** 2))
        return rank_test(observed, expected, np.inner(influences, influences), term_sizes)

    def scores(
        self, g: int, weightings: Sequence[Weighting], robust: bool, cluster: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One group's observed less expected events under each of the `weightings`, and their covariance."""
        n_risk = self.table.n_risk
        n_event = self.table.n_event
        time_weights = np.array([self.time_weights(weighting) for weighting in weightings])
        share, events = self._share_and_events(g)
        scores = time_weights @ (events - share * n_event)
        if robust:
            influences = [self._influence(g, share, each, cluster) for each in time_weights]
            return scores, np.inner(influences, influences)
        hypergeometric = share * (1 - share) * n_event * (n_risk - n_event) / np.maximum(n_risk - 1, 1)
        return scores, (time_weights * hypergeometric) @ time_weights.T

    def _share_and_events(self, g: int) -> tuple[np.ndarray, np.ndarray]:
        """At each step, a group's share of the weight at risk, and the weight of its events."""
        first, last, event = self.places
        own = np.flatnonzero(self.group == g)
        own_first = None if first is None else first[own]
        own_weights = None if self.weights is None else self.weights[own]
        at_risk, _, events, _ = tally(last[own], own_first, event[own].view(np.uint8), own_weights, self.table.starts)
        return at_risk / self.table.n_risk, events

    def _influence(self, g: int, share: np.ndarray, time_weights: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """That of each cluster, or else of each row, on a group's observed less expected events."""
        _, last, event = self.places
        is_member = self.group == g
        hazard = time_weights * self.table.n_event / self.table.n_risk
        influence = event * time_weights[last] * (is_member - share[last])
        influence -= is_member * self._while_at_risk(hazard) - self._while_at_risk(hazard * share)
        if self.weights is not None:
            influence *= self.weights
        return influence if cluster is None else np.bincount(cluster, influence)

    def _while_at_risk(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum over the steps at which it is at risk."""
        first, last, _ = self.places
        sums = running_sum(values, self.table.starts)
        return sums[last] if first is None else sums[last] - self.table.before(sums, 0)[first]


def one_sample(
    event: np.ndarray, survival: np.ndarray, group: np.ndarray, weights: np.ndarray | None, rho: float
) -> LogRank:
    """The test that each group follows given curves, which reach `survival` at the rows' own times."""

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values if weights is None else values * weights)

    def weighted_hazard(power: float) -> np.ndarray:
        """The integral of S ** power against the cumulative hazard."""
        return -np.expm1(power * np.log(survival)) / power if power else -np.log(survival)

    observed = total(event * survival**rho)
    expected = total(weighted_hazard(rho))
    variance = total(weighted_hazard(2 * rho))
    tested = variance > 0
    chisq = np.sum((observed - expected)[tested] ** 2 / variance[tested])
    return LogRank(observed, expected, np.diag(variance), float(chisq), int(tested.sum()))


def logrank_of_table(table: RiskTable) -> LogRank:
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
    pooled = risk_table(time[kept], event[kept], weights[kept], rounded=False)
    return PooledRisk(*pooled, group[kept], weights[kept]).test()
