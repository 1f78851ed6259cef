"""The Kaplan-Meier curve of the censoring times, and how each row bears on it: see docs/methods/metrics.md."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from survstat._util.ordering import order_of
from survstat.data.surv import Surv
from survstat.nonparametric.product_limit import product_limit, running_sum
from survstat.nonparametric.risk import risk_table
from survstat.nonparametric.steps import Steps

MOST_WEIGHT = 5.0  # a cap on 1 / G for losses, as in R's mboost


class Derivatives(NamedTuple):
    """Of some sum, with a value for each row."""

    by_weight: np.ndarray
    by_log_risk: np.ndarray | None  # None if the rows have no risks


class Censoring:
    """G(t), Kaplan-Meier's chance of not being censored by t, in each group. At a tie the event comes first.

    If each row has a relative `risk` of being censored, G is the baseline, and a row's own curve is G ** risk.

    Attributes
    ----------
    ends : ndarray
        The last time of follow-up in each group.
    """

    def __init__(
        self, y: Surv, weights: np.ndarray | None, groups: np.ndarray | None = None, risk: np.ndarray | None = None
    ) -> None:
        table, self._places = risk_table(y.lower, y.event, weights, groups, rounded=False)
        self.ends = table.last_times
        self._table = table
        self._weights = 1.0 if weights is None else weights
        self._risk = risk
        exposed = np.maximum(table.n_risk - table.n_event, table.n_censor)
        last = table.starts[1:] - 1
        exposed[last] = table.n_censor[last]  # exactly, whatever rounding the weights have had
        self._exposed = exposed + (exposed == 0)
        self._exposed_risk = self._exposed
        if risk is None:
            self._uncensored = product_limit(self._exposed, table.n_censor, None, table.starts)[0]
        else:
            weighted = risk * self._weights
            exposed_risk = self._beyond(weighted) + self._by_step(weighted * ~y.event)
            self._exposed_risk = exposed_risk + (exposed_risk == 0)
            hazard = self._hazard * self._exposed / self._exposed_risk
            self._uncensored = np.exp(-running_sum(hazard, table.starts)) * (self._inverse_left > 0)
        self._steps = Steps(table.times, self._uncensored, table.starts)

    def _at(self, times: np.ndarray, groups: np.ndarray | None, side: str) -> np.ndarray:
        steps = self._steps
        groups = np.zeros(1, dtype=np.intp) if groups is None else groups
        if len(steps.starts) == 2:  # searching in order stays in the cache
            order, ordered = order_of(times)
            k = np.empty_like(order)
            k[order] = steps.search(steps.times, groups, ordered, side)
        else:
            k = steps.search(steps.times, groups, times, side)
        return np.where(k > steps.starts[groups], self._uncensored[k - 1], 1.0)

    def at(self, times: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """G(t), in each time's group."""
        return self._at(times, groups, "right")

    def before(self, times: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """G(t-), in each time's group."""
        return self._at(times, groups, "left")

    def derivatives(self, values: np.ndarray, time: float) -> Derivatives:
        """Those of the sum of `values` x -log G, where a row's G is at `time`, or just before its own if no later."""
        table = self._table
        risk = self._risk
        reached = table.times <= time
        passing = self._beyond(values if risk is None else values * risk) * reached / self._exposed_risk
        on_censored = passing * self._exposed * self._inverse_left
        on_exposed = passing * table.n_censor * self._inverse_left
        by_weight = on_censored[self._places.last] * ~self._places.event - self._while_exposed(on_exposed)
        if risk is None:
            return Derivatives(by_weight, None)
        hazard = self._hazard * self._exposed / self._exposed_risk
        shared_out = risk * self._while_exposed(passing * hazard)
        by_weight += self._while_exposed(passing * self._hazard) - shared_out
        hazard *= reached
        passed = (running_sum(hazard, table.starts) - hazard)[self._places.last]
        return Derivatives(by_weight, values * risk * passed - self._weights * shared_out)

    @cached_property
    def _inverse_left(self) -> np.ndarray:
        """1 over the weight that is left after each step's censorings, or 0 if they leave none."""
        left = self._exposed - self._table.n_censor
        return 1 / np.where(left > 0, left, np.inf)

    @cached_property
    def _hazard(self) -> np.ndarray:
        """The fall in the log of Kaplan-Meier's curve at each step, or 0 at one that no row passes."""
        return np.log1p(self._table.n_censor * self._inverse_left)

    def _by_step(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._places.last, values, len(self._table.times))

    def _beyond(self, values: np.ndarray) -> np.ndarray:
        """For each step, the sum over the rows that end at a later one."""
        totals = self._by_step(values)
        return running_sum(totals, self._table.starts, backwards=True) - totals

    def _while_exposed(self, by_step: np.ndarray) -> np.ndarray:
        """For each row, the sum over the steps at which it might have been censored."""
        last = self._places.last
        return running_sum(by_step, self._table.starts)[last] - by_step[last] * self._places.event


def event_weights(y: Surv, weights: np.ndarray | None) -> np.ndarray:
    """The case weights, with each event's divided by G just before it, and 0 for a censored row."""
    shares = np.zeros(len(y))
    shares[y.event] = 1 / Censoring(y, weights).before(y.lower[y.event])
    return shares if weights is None else shares * weights
