"""Turnbull's estimator: the nonparametric maximum likelihood curve for any censoring, with delayed entry.

See "Turnbull's estimator" in docs/methods/nonparametric.md.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from survstat._util.grouping import members_by_group
from survstat._util.threads import serial_blas
from survstat.data.surv import Surv
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.intervals import cover, expected_events
from survstat.nonparametric.npmle import Runs, estimate_hazards, nodes_of, odds
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import RiskTable, rank_keys, rank_times, risk_table
from survstat.nonparametric.steps import Steps

_MOST_KNOTS = 400  # the order of the information matrix that is inverted
_FAR = 1e300  # stands for an infinite bound while bounds are ranked
_RIDGE = 1e-12  # of its largest entry: added to an information matrix that is singular


@dataclass(frozen=True, eq=False)
class IntervalEstimate(Estimate):
    """Curves that fall at the middle of each interval of mass. The table holds expected numbers."""

    left: np.ndarray  # for each step with events, the ends of its interval; equal for a point
    right: np.ndarray
    knot: np.ndarray  # each step's position among its group's knots, of which the first is the origin
    covariances: tuple[np.ndarray, ...]  # for each group, of log S at the knots
    converged: bool

    def variance_of(self, slopes: np.ndarray) -> np.ndarray:
        out = np.empty(len(self.covariances))
        starts = self.table.starts
        for g, covariance in enumerate(self.covariances):
            part = slice(starts[g], starts[g + 1])
            on_knots = slopes[part] @ _interpolation(self.knot[part], len(covariance))
            out[g] = on_knots @ covariance @ on_knots
        return out


class _Mass(NamedTuple):
    """One group's intervals of mass."""

    left: np.ndarray
    right: np.ndarray
    hazard: np.ndarray
    events: np.ndarray  # the expected number
    knot: np.ndarray  # as in `IntervalEstimate`


def turnbull(
    y: Surv,
    weights: np.ndarray | None = None,
    group: np.ndarray | None = None,
    *,
    robust: bool = False,
    cluster: np.ndarray | None = None,
) -> IntervalEstimate:
    """The curves of rows with any censoring, with none missing. Every code of `group` from 0 must occur."""
    n = len(y)
    weights = np.ones(n) if weights is None else weights
    group = np.zeros(n, np.intp) if group is None else group
    bounds = tied_bounds(y)
    units = None
    if robust:
        units = np.arange(n) if cluster is None else cluster
    members = members_by_group(group)
    with serial_blas():
        fits = [_fit(bounds[:, rows], weights[rows], None if units is None else units[rows]) for rows in members]
    masses, covariances, converged = zip(*fits, strict=True)
    mass = _Mass(*map(np.concatenate, zip(*masses, strict=True)))
    owner = np.repeat(np.arange(len(masses)), [len(part.left) for part in masses])

    table, at = _expected_table(mass, owner, bounds, weights, group, y.entry is not None)
    hazard, knot, variance = np.zeros((3, len(table.times)))
    left = table.times.copy()
    right = table.times.copy()
    hazard[at] = mass.hazard
    knot[at] = mass.knot
    left[at] = mass.left
    right[at] = mass.right
    for g, covariance in enumerate(covariances):
        part = slice(table.starts[g], table.starts[g + 1])
        knot[part] = np.maximum.accumulate(knot[part])
        variance[part] = np.interp(knot[part], np.arange(len(covariance)), np.maximum(covariance.diagonal(), 0))
    cumhaz = running_sum(hazard, table.starts)
    variance[cumhaz == np.inf] = np.inf
    return IntervalEstimate(
        table, np.exp(-cumhaz), variance, cumhaz, variance, left, right, knot, covariances, all(converged)
    )


def _expected_table(
    mass: _Mass, owner: np.ndarray, bounds: np.ndarray, weights: np.ndarray, group: np.ndarray, delayed: bool
) -> tuple[RiskTable, np.ndarray]:
    """The risk table of the expected events and the right-censored rows, and the step of each interval of mass.

    `owner` is each interval's group, and `group` each row's.
    """
    lower, upper, entry = bounds
    censored = np.flatnonzero(upper == np.inf)
    time = np.concatenate([middles(mass.left, mass.right), lower[censored]])
    event = np.arange(len(time)) < len(owner)
    weight = np.concatenate([mass.events, weights[censored]])
    table, places = risk_table(time, event, weight, np.concatenate([owner, group[censored]]), rounded=False)
    if delayed:  # those who have yet to enter are not at risk
        arrivals = risk_table(np.maximum(entry, -np.finfo(float).max), upper > entry, weights, group, rounded=False)[0]
        entered = Steps(arrivals.times, running_sum(arrivals.n_event, arrivals.starts), arrivals.starts)
        waiting = np.bincount(group, weights)[table.groups]
        waiting -= entered.at(entered.cumhaz, table.groups, table.times[None], "left")[0]
        n_risk = np.maximum(table.n_risk - waiting, table.n_event + table.n_censor)
        table = replace(table, n_risk=n_risk, entered=entered)
    return table, places.last[event]


def tied_bounds(y: Surv) -> np.ndarray:
    """Lower, upper and entry, with times equal but for rounding made equal. An interval may become a point."""
    given = np.stack([y.lower, y.upper, np.full(len(y), -np.inf) if y.entry is None else y.entry])
    np.maximum(given[0], given[2], out=given[0])
    finite = np.isfinite(given)
    tied = given.copy()
    times, ranks = rank_times(given[finite])
    tied[finite] = times[ranks]
    closed = np.where(tied[1] == np.inf, tied[0], tied[1]) == tied[2]
    return given if closed.any() else tied


class Cells(NamedTuple):
    """The intervals that can hold mass, and how many of them lie before each row's entry, lower and upper bound."""

    left: np.ndarray
    right: np.ndarray
    e: np.ndarray  # before the entry
    a: np.ndarray  # before the lower bound
    b: np.ndarray  # up to the upper bound


def middles(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """As in R, an interval's mass is put at its middle. One that is open to the left begins at 0."""
    return (np.where(left == -np.inf, np.minimum(right, 0), left) + right) / 2


def intersections(bounds: np.ndarray, group: np.ndarray | None = None) -> Cells:
    """The maximal intersections of `tied_bounds`. With groups, no row with an event covers a cell between two."""
    lower, upper, _ = bounds
    # Piece 2k + 1 of the time axis is times[k] itself, and piece 2k the open stretch before it.
    times, ranks = rank_times(np.clip(bounds.ravel(), -_FAR, _FAR), rounded=False)
    size = len(times)
    if group is not None:  # each group gets a time axis of its own, after the one before
        keys, ranks = rank_keys(ranks + np.tile(group * size, 3), size * (int(group.max()) + 1))
        times = times[keys % size]
    begin, end, enter = 2 * ranks.reshape(3, -1) + 2  # the first piece after each
    begin -= lower == upper
    seen = upper < np.inf

    # Mass can only lie where a row's beginning is followed by an end or an entry, with no other bound between.
    opens, closes = np.zeros((2, 2 * len(times) + 1), dtype=bool)
    opens[begin] = True
    closes[end[seen] - 1] = True
    closes[enter - 1] = True
    lasts = np.flatnonzero(closes)
    firsts = np.maximum.accumulate(np.where(opens, np.arange(len(opens)), -1))[lasts]
    closes[lasts[firsts <= np.append(-1, lasts[:-1])]] = False
    firsts = firsts[closes[lasts]]
    lasts = lasts[closes[lasts]]
    nodes = nodes_of(closes)
    left = times[(firsts - 1) // 2]
    left[left == -_FAR] = -np.inf
    return Cells(left, times[lasts // 2], nodes[enter], nodes[begin], nodes[end])


def _fit(bounds: np.ndarray, weights: np.ndarray, units: np.ndarray | None) -> tuple[_Mass, np.ndarray, bool]:
    """One group's estimate, the covariance at its knots, and whether it converged. With `units` that is robust."""
    left, right, e, a, b = intersections(bounds)
    seen = bounds[1] < np.inf
    m = len(left)

    # Where nobody is seen to survive, the hazard is infinite, and the rows that cover that cell are explained.
    exposure = cover(e, a, weights, m)
    rows = Runs(a[seen], b[seen], weights[seen])
    finite = cover(e, a, np.ones(len(a)), m) > 0
    certain = ~finite & (rows.cover(np.ones(len(rows.a)), m) > 0)
    passed = nodes_of(certain)
    uncertain = seen & (passed[a] == passed[b])
    hazard = np.where(certain, np.inf, 0.0)
    open_rows = Runs(a[uncertain], b[uncertain], weights[uncertain])
    hazard[finite], converged = estimate_hazards(open_rows.within(finite), np.maximum(exposure[finite], weights.min()))

    free = finite & (hazard > 0)
    q = np.zeros(len(a))  # each row's odds of surviving its own interval
    q[uncertain] = odds(open_rows.spans(np.where(free, hazard, 0)))
    arriving = np.bincount(rows.a, rows.weights * (1 + q[seen]), m + 1) - np.bincount(b, weights * q, m + 1)
    events = expected_events(hazard, arriving.astype(float))
    nodes = nodes_of(free)
    knot, covariance = _covariance(hazard[free], nodes[e], nodes[a], nodes[b], q, weights, units)

    kept = (hazard > 0) & (events > 0)
    return _Mass(left[kept], right[kept], hazard[kept], events[kept], knot[nodes[1:][kept]]), covariance, converged


def _interpolation(positions: np.ndarray, size: int) -> sparse.csr_array:
    """The matrix that takes values at 0, 1, ... size - 1 to those at `positions`."""
    below = positions.astype(np.intp)
    columns = np.column_stack([below, np.minimum(below + 1, size - 1)]).ravel()
    shares = np.column_stack([1 - (positions - below), positions - below]).ravel()
    return sparse.csr_array((shares, columns, 2 * np.arange(len(below) + 1)), shape=(len(below), size))


def _inverse(information: np.ndarray) -> np.ndarray:
    identity = np.eye(len(information))
    try:
        factor = cho_factor(information, check_finite=False)
    except np.linalg.LinAlgError:  # delayed entry can leave part of the curve undetermined, and so very uncertain
        factor = cho_factor(information + _RIDGE * information.max() * identity)
    return cho_solve(factor, identity, check_finite=False)


def _covariance(
    hazard: np.ndarray,
    e: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    q: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's position among the knots, and the covariance of the cumulative hazard at the knots.

    It is the inverse information on the support, or with `units` the sandwich. If the support is large, the hazards
    between two knots keep their proportions. Knots crowd at the ends, where the variance bends most.
    """
    m = len(hazard)
    curvature = weights * q * (1 + q)
    size = m + 1
    position = np.arange(m + 1.0)
    if m <= _MOST_KNOTS:
        links = np.bincount(a * size + b, curvature, size * size).reshape(size, size)
        information = np.diag(links.sum(0) + links.sum(1)) - links - links.T
    else:
        knots = np.unique(np.round(m * np.sin(np.linspace(0, np.pi / 2, _MOST_KNOTS + 1)) ** 2).astype(np.intp))
        cumhaz = np.append(0, hazard.cumsum())
        size = len(knots)
        position = np.interp(cumhaz, cumhaz[knots], np.arange(size))
        used = np.flatnonzero(q)
        change = _interpolation(position[b[used]], size) - _interpolation(position[a[used]], size)
        information = (change.T @ (change * curvature[used, None])).toarray()
    covariance = np.zeros((size, size))
    if m:
        covariance[1:, 1:] = _inverse(information[1:, 1:])
    if units is not None:
        units = np.unique(units, return_inverse=True)[1]
        values = np.concatenate([weights, -weights * (1 + q), weights * q])
        nodes = np.concatenate([e, a, b])
        scores = sparse.csr_array((values, (np.tile(units, 3), nodes)), shape=(units.max() + 1, m + 1))
        scores = scores @ _interpolation(position, size)
        covariance = covariance @ ((scores.T @ scores) @ covariance)
    return position, covariance
