"""Kaplan-Meier and Nelson-Aalen curves, with Greenwood's variance or the infinitesimal jackknife's.

docs/methods/nonparametric.md has the formulas.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survstat.data.surv import Surv
from survstat.nonparametric.jackknife import Jackknife
from survstat.nonparametric.product_limit import product_limit, running_sum
from survstat.nonparametric.risk import Places, RiskTable, counts_only, risk_table
from survstat.nonparametric.steps import Steps


@dataclass(frozen=True, eq=False)
class Estimate:
    """A curve for each group, with a value for each step of `table`."""

    table: RiskTable
    survival: np.ndarray
    variance: np.ndarray  # of log S
    cumhaz: np.ndarray  # Nelson-Aalen's, which is not -log S for a Kaplan-Meier curve
    cumhaz_variance: np.ndarray

    @cached_property
    def steps(self) -> Steps:
        with np.errstate(divide="ignore"):
            return Steps(self.table.times, 0.0 - np.log(self.survival), self.table.starts)

    def variance_of(self, slopes: np.ndarray) -> np.ndarray:
        """For each group, the variance of the sum over its steps of `slopes` x log S. This one is Greenwood's."""
        table = self.table
        survivors = table.n_risk - table.n_event
        terms = table.n_event / table.n_risk / np.where(survivors > 0, survivors, np.inf)
        return table.total(running_sum(slopes, table.starts, True) ** 2 * terms)


class Influence(NamedTuple):
    """How the rows bear on a sum over steps, each step's term being a function of its events and number at risk."""

    table: RiskTable
    places: Places
    weights: np.ndarray
    by_event: np.ndarray  # the derivative of each step's term by the weight of its events
    by_risk: np.ndarray  # and by the weight at risk

    def of_rows(self, slopes: np.ndarray) -> np.ndarray:
        """Each row's influence on the total, over its group's steps, of `slopes` x the sum up to that step."""
        _, last, event = self.places
        later = running_sum(slopes, self.table.starts, True)
        while_at_risk = self.places.while_at_risk(self.table, later * self.by_risk)
        return self.weights * (while_at_risk + event * (later * self.by_event)[last])


def influence(table: RiskTable, places: Places, weights: np.ndarray | None, stype: int, ctype: int) -> Influence:
    """The influence on -log S: of Kaplan-Meier if `stype` is 1, and of the hazard that `ctype` picks if it is 2."""
    divisor = table.n_risk - table.n_event if stype == 1 else table.n_risk
    by_event = 1 / np.where(divisor > 0, divisor, np.inf)
    if stype == ctype == 2:
        alone = np.arange(len(divisor) + 1)  # with each step as a group, the sums are the steps' own terms
        terms = product_limit(table.n_risk, table.n_event, table.n_tied, alone)[3]
        by_event = np.divide(terms * table.n_risk, table.n_event, out=by_event, where=table.n_event > 0)
    weights = np.ones(len(places.last)) if weights is None else weights
    return Influence(table, places, weights, by_event, -by_event * table.n_event / table.n_risk)


def from_table(table: RiskTable, stype: int = 1, ctype: int = 1) -> Estimate:
    """The curves of a risk table. `stype` and `ctype` are R's."""
    tied = table.n_tied if ctype == 2 else None
    survival, variance, cumhaz, cumhaz_variance = product_limit(table.n_risk, table.n_event, tied, table.starts)
    if stype == 2:
        survival = np.exp(-cumhaz)
        variance = cumhaz_variance
    return Estimate(table, survival, variance, cumhaz, cumhaz_variance)


def kaplan_meier(
    y: Surv,
    weights: np.ndarray | None = None,
    group: np.ndarray | None = None,
    *,
    stype: int = 1,
    ctype: int = 1,
    robust: bool = False,
    cluster: np.ndarray | None = None,
) -> Estimate:
    """The curves of exact and right-censored rows, with none missing. Every code of `group` from 0 must occur."""
    if not robust:
        return from_table(counts_only(y.lower, y.event, weights, group, y.entry), stype, ctype)
    table, places = risk_table(y.lower, y.event, weights, group, y.entry)
    return jackknifed(from_table(table, stype, ctype), places, weights, cluster, stype, ctype)


def jackknifed(
    estimate: Estimate, places: Places, weights: np.ndarray | None, cluster: np.ndarray | None, stype: int, ctype: int
) -> Estimate:
    """`estimate` with the infinitesimal jackknife's variances."""
    table = estimate.table
    on_hazard = influence(table, places, weights, stype=2, ctype=ctype)
    jackknife = Jackknife(table.starts, *places, on_hazard.weights, cluster)
    cumhaz_variance = jackknife.variances(on_hazard.by_event, on_hazard.by_risk)
    variance = cumhaz_variance
    if stype == 1:
        on_curve = influence(table, places, on_hazard.weights, stype=1, ctype=1)
        variance = jackknife.variances(on_curve.by_event, on_curve.by_risk)
    variance = np.where(estimate.survival > 0, variance, 0)  # no change of the weights lifts a curve from 0
    return Estimate(table, estimate.survival, variance, estimate.cumhaz, cumhaz_variance)
