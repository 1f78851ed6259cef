"""The log-rank test and its weighted forms. See "The log-rank test" in docs/methods/nonparametric.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from survstat._util.grouping import is_nested
from survstat._util.threads import serial_blas
from survstat.data.surv import Surv
from survstat.nonparametric.counting import tally
from survstat.nonparametric.estimate import from_table
from survstat.nonparametric.product_limit import rank_test_moments
from survstat.nonparametric.risk import Places, RiskTable, pooled_rows, rank_keys, risk_table

_NO_VARIANCE = 16 * np.finfo(float).eps  # of the squares of a score's terms: less is only their rounding
_ROUNDING = 1e-11  # of the terms that cancel in a group's variance: a variance below this is only their rounding
# Of its own variance: a group with less left, given the groups before it, adds no degree of freedom.
_LEAST_PIVOT = 1e-9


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
        first, last, _ = self.places
        n_groups = self.n_groups
        time_weights = None if weighting == PLAIN else self.time_weights(weighting)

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
        return rank_test(self._observed(time_weights), expected, variance, term_sizes)

    def robust_test(self, weighting: Weighting, cluster: np.ndarray | None) -> LogRank:
        """With a variance that holds for any weights, and for rows that are dependent within clusters."""
        time_weights = self.time_weights(weighting)
        groups = np.arange(self.n_groups)
        shares = np.array([self._counts(g, self.weights)[0] for g in groups.tolist()]) / self.table.n_risk
        expected = shares @ (time_weights * self.table.n_event)
        variance = self._robust_covariance(groups, shares, np.broadcast_to(time_weights, shares.shape), cluster)
        term_sizes = np.full(self.n_groups, np.sum((time_weights * self.table.n_event) ** 2))
        return rank_test(self._observed(time_weights), expected, variance, term_sizes)

    def scores(
        self, g: int, weightings: Sequence[Weighting], robust: bool, cluster: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One group's observed less expected events under each of the `weightings`, and their covariance."""
        n_risk = self.table.n_risk
        n_event = self.table.n_event
        time_weights = np.array([self.time_weights(weighting) for weighting in weightings])
        at_risk, events = self._counts(g, self.weights)
        share = at_risk / n_risk
        scores = time_weights @ (events - share * n_event)
        if robust:
            shares = np.broadcast_to(share, time_weights.shape)
            covariance = self._robust_covariance(np.full(len(scores), g), shares, time_weights, cluster)
            varies = covariance.diagonal() > _NO_VARIANCE * time_weights**2 @ n_event**2
            return scores, covariance * np.outer(varies, varies)
        hypergeometric = share * (1 - share) * n_event * (n_risk - n_event) / np.maximum(n_risk - 1, 1)
        return scores, (time_weights * hypergeometric) @ time_weights.T

    def _observed(self, time_weights: np.ndarray | None) -> np.ndarray:
        _, last, event = self.places
        events = event if self.weights is None else event * self.weights
        return np.bincount(self.group, events if time_weights is None else events * time_weights[last], self.n_groups)

    def _counts(self, g: int, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """At each step, the total of a group's `weights` that are at risk, and that have an event."""
        first, last, event = self.places
        own = np.flatnonzero(self.group == g)
        own_first = None if first is None else first[own]
        own_weights = None if weights is None else weights[own]
        at_risk, _, events, _ = tally(last[own], own_first, event[own].view(np.uint8), own_weights, self.table.starts)
        return at_risk, events

    def _robust_covariance(
        self, groups: np.ndarray, shares: np.ndarray, time_weights: np.ndarray, cluster: np.ndarray | None
    ) -> np.ndarray:
        """That of some scores, each with one of `groups`, that group's `shares` of the risk sets, and `time_weights`.

        The sandwich is too small just when a score is large by chance, so the model's variance is its floor. Only
        clusters that span groups can make the true variance much less than that.
        """
        influences = [self._influence(*score, cluster) for score in zip(groups, shares, time_weights, strict=True)]
        sandwich = np.inner(influences, influences)
        if cluster is not None and not is_nested(cluster, self.group):
            return sandwich
        squares = None if self.weights is None else self.weights**2
        by_group = np.array([self._counts(g, squares)[0] for g in range(self.n_groups)])
        hazard = self.table.n_event / self.table.n_risk
        binomial = hazard * (1 - hazard)
        own = time_weights * by_group[groups] * binomial
        shared = time_weights * shares
        crossed = own @ shared.T
        model = (groups == groups[:, None]) * (own @ time_weights.T) - crossed - crossed.T
        model += (shared * (by_group.sum(axis=0) * binomial)) @ shared.T
        return _upper_bound(sandwich, model)

    def _influence(self, g: int, share: np.ndarray, time_weights: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """That of each cluster, or else of each row, on a group's observed less expected events."""
        _, last, event = self.places
        is_member = self.group == g
        hazard = time_weights * self.table.n_event / self.table.n_risk
        influence = event * time_weights[last] * (is_member - share[last])
        exposure = self.places.while_at_risk(self.table, hazard)
        influence -= is_member * exposure - self.places.while_at_risk(self.table, hazard * share)
        if self.weights is not None:
            influence *= self.weights
        return influence if cluster is None else np.bincount(cluster, influence)


def _upper_bound(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A covariance that is the larger of the two along each axis that they share, and so never less than either."""
    total = first + second
    sd = np.sqrt(np.maximum(total.diagonal(), 0))
    inverse_sd = np.divide(1, sd, out=np.zeros(len(sd)), where=sd**2 > _ROUNDING * sd.max() ** 2)
    values, vectors = np.linalg.eigh(total * inverse_sd * inverse_sd[:, None])
    kept = values > _LEAST_PIVOT
    whitening = inverse_sd[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    parts, axes = np.linalg.eigh(whitening.T @ first @ whitening)  # the second's are 1 less these
    factor = total @ whitening @ axes
    return factor * np.maximum(parts, 1 - parts) @ factor.T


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
