"""Gray's (1988) test that groups share one cumulative incidence of a cause.

See "Gray's test" in docs/methods/nonparametric.md.
"""

from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.threads import serial_blas
from survstat.data.surv import Surv
from survstat.nonparametric.logrank import LogRank, rank_test
from survstat.nonparametric.product_limit import product_limit, running_sum
from survstat.nonparametric.risk import risk_table

MOST_CELLS = 20_000_000  # groups x times with events: a dozen such arrays take 2 GB
MOST_WORK = 500_000_000  # that, times the groups again, times the causes, to which the time is in proportion


class _Groups(NamedTuple):
    """Groups x steps, where a step is a time of a stratum at which there are events."""

    at_risk: np.ndarray
    events: np.ndarray  # of any cause
    before: np.ndarray  # Kaplan-Meier just before the step
    after: np.ndarray
    starts: np.ndarray  # each stratum's first step, then the number of steps

    def cumulated(self, values: np.ndarray, backwards: bool = False) -> np.ndarray:
        """The sums within strata over the steps before each, or else after it."""
        return np.array([running_sum(row, self.starts, backwards) for row in values]) - values


def gray(
    y: Surv, group: np.ndarray, strata: np.ndarray | None = None, weights: np.ndarray | None = None, rho: float = 0
) -> list[LogRank]:
    """A test for each cause. Weights are frequencies. Each time counts (1 - the pooled incidence before it) ** rho."""
    assert y.cause is not None
    table, (first, last, _) = risk_table(y.lower, y.event, weights, strata, y.entry)
    n_groups = int(group.max()) + 1
    kept = table.n_event > 0
    kept[table.starts[:-1]] = True  # so that every row has a step at or before its own
    rank = kept.cumsum() - 1
    size = int(rank[-1]) + 1
    starts = np.append(rank[table.starts[:-1]], rank[-1] + 1)
    if n_groups * size > MOST_CELLS or n_groups**2 * size * len(y.causes) > MOST_WORK:
        raise InputError(
            f"{n_groups:,} groups at {size:,} event times are too many for Gray's test: round the times, or use crr"
        )
    cell = group * np.intp(size) + rank[last]

    def count(rows: np.ndarray | slice, cells: np.ndarray = cell) -> np.ndarray:
        totals = np.bincount(cells[rows], None if weights is None else weights[rows], n_groups * size)
        return totals.astype(float, copy=False).reshape(n_groups, size)

    leaving = count(slice(None))
    if first is not None:  # seen from the end, a late row leaves at the last kept step before its first
        late = first > table.starts[table.groups[last]]
        leaving -= count(late, group * np.intp(size) + rank[first - 1])
    at_risk = np.array([running_sum(row, starts, True) for row in leaving])
    events = count(y.event)
    after = np.array(
        [product_limit(np.maximum(n, 1), d, None, starts)[0] for n, d in zip(at_risk, events, strict=True)]
    )
    before = np.roll(after, 1, axis=1)
    before[:, starts[:-1]] = 1
    lost = (before == 0) & (at_risk > 0)
    if lost.any():
        time = table.times[kept][((after == 0) & (before > 0) & _any_later(lost, starts)).any(axis=0)].max()
        raise InputError(
            f"everyone at risk in a group at time {time:g} has an event then, and others enter only later, so its "
            f"incidence cannot be estimated. Start follow-up after {time:g}, by raising the entry times and dropping "
            "the rows that end by then"
        )
    groups = _Groups(at_risk, events, before, after, starts)
    with serial_blas():
        return [_test(groups, count(y.cause == k + 1), rho) for k in range(len(y.causes))]


def _any_later(marked: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Whether each step, or a later one of its stratum, is marked."""
    return np.array([running_sum(row, starts, True) for row in marked.astype(float)]) > 0


def _ratio(a: np.ndarray | float, b: np.ndarray) -> np.ndarray:
    """a / b, but 0 where b is."""
    return a / np.where(b == 0, np.inf, b)


def _test(groups: _Groups, own: np.ndarray, rho: float) -> LogRank:
    """The test of the cause whose events, as groups x steps, are `own`."""
    at_risk, events, before, after, _ = groups
    # How many each group would have under observation, had nobody had an event, and of those, how many lack this cause.
    followed = _ratio(at_risk, before)
    exposed = followed * (1 - groups.cumulated(_ratio(own, followed)))
    total = own.sum(axis=0)
    all_followed = followed.sum(axis=0)
    rise = _ratio(total, all_followed)
    free = 1 - groups.cumulated(rise[None])[0]  # 1 - the pooled incidence just before
    time_weights = np.power(free, rho, out=np.full(len(free), float(rho == 0)), where=free > 0)
    observed = own @ time_weights
    expected = exposed @ (time_weights * _ratio(total, exposed.sum(axis=0)))

    # To first order, the scores are integrals against two martingales a group: of this cause, and of the others.
    variance = np.zeros((len(own), len(own)))
    shares = _ratio(followed, all_followed)
    hazard = _ratio(rise, free)
    for g in range(len(own)):
        direct = shares * (-time_weights * followed[g])
        direct[g] += time_weights * followed[g]
        later = groups.cumulated(direct * hazard, True)
        odds = _ratio(free - rise, after[g])
        others = events[g] - own[g]
        tie_correction = 1 - _ratio(np.maximum(total - 1, 0), all_followed * before[g] - 1)
        direct += later * (1 - odds)
        variance += direct * (tie_correction * _ratio(rise, followed[g])) @ direct.T
        tie_correction = 1 - _ratio(np.maximum(others - 1, 0), at_risk[g] - 1)
        variance += later * (tie_correction * others * _ratio(odds, followed[g]) ** 2) @ later.T
    return rank_test(observed, expected, variance, np.full(len(own), max(observed.sum(), 0)))
