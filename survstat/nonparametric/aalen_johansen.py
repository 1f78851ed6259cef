"""Aalen and Johansen's probabilities of states, with the infinitesimal jackknife's variance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survstat.data.surv import Surv
from survstat.nonparametric.chain import Chain, Course, hazards_of, is_competing
from survstat.nonparametric.estimate import Estimate, from_table
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import RiskTable
from survstat.nonparametric.steps import Steps


@dataclass(frozen=True, eq=False)
class StateEstimate(Estimate):
    """The curves of each state. `survival` is the chance of no absorbing one, and `table` counts every transition.

    `Chain` describes the attributes. A *curve* is a state's position, or `surviving`.
    """

    states: tuple[str, ...]
    absorbing: np.ndarray
    occupied: np.ndarray
    at_risk: np.ndarray
    censored: np.ndarray
    entered: np.ndarray | None
    pairs: np.ndarray
    events: np.ndarray
    initial: np.ndarray
    pstate: np.ndarray  # states x steps
    errors: np.ndarray  # 3 x curves x steps: the variance of a curve, that of the area under it, and their covariance
    initial_variance: np.ndarray  # curves x groups

    @cached_property
    def is_competing(self) -> bool:
        """Whether these are competing risks."""
        return is_competing(self.absorbing, self.occupied, self.initial)

    @property
    def surviving(self) -> int:
        """The curve of `survival`."""
        return 0 if self.is_competing else len(self.states)

    def curve(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Its value before each group's first step, and at each step."""
        if k < len(self.states):
            return self.initial[k], self.pstate[k]
        return np.minimum(self.initial[~self.absorbing].sum(axis=0), 1), self.survival

    def occupancy(self, k: int, group: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A curve's value at each time in its group, and the variance of that."""
        step, begun = self.table.place(group, times)
        initial, values = self.curve(k)
        variances = np.where(begun, self.errors[0, k, step], self.initial_variance[k, group])
        return np.where(begun, values[step], initial[group]), variances

    def time_in(self, k: int, origin: float, group: np.ndarray, tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The area under a curve from `origin` up to each `tau` in its group, and the variance of that."""
        table = self.table
        step, begun = table.place(group, tau)
        initial, values = self.curve(k)
        before = table.before(values, initial)
        areas = running_sum(before * (table.times - table.before(table.times, origin)), table.starts)
        rest = tau - np.where(begun, table.times[step], origin)
        value, of_value = self.occupancy(k, group, tau)
        of_area, covariance = self.errors[1:, k][:, step] * begun
        variances = of_area + rest * (2 * covariance + rest * of_value)
        return areas[step] * begun + rest * value, np.maximum(variances, 0)

    def time_in_states(self, origin: float, tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean time in each state from `origin` up to each group's `tau`, and its variance: states x groups."""
        groups = np.arange(self.table.n_groups)
        means, variances = zip(*(self.time_in(k, origin, groups, tau) for k in range(len(self.states))), strict=True)
        return np.array(means), np.array(variances)

    def table_of(self, row: int) -> RiskTable:
        """The counts in one of the `occupied` states."""
        entered = self.table.entered
        if entered is not None and self.entered is not None:
            entered = Steps(entered.times, self.entered[row], entered.starts)
        leaving = self.events[self.pairs[0] == self.occupied[row]].sum(axis=0)
        return replace(
            self.table, n_risk=self.at_risk[row], n_censor=self.censored[row], n_event=leaving, entered=entered
        )

    def hazards(self) -> np.ndarray:
        """Transitions x steps: the share of those at risk who make it."""
        return hazards_of(self.events, self.at_risk[self.occupied.searchsorted(self.pairs[0])])


def relative(errors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The standard errors of the logarithms. No change of the weights lifts a probability from 0."""
    return errors / np.where(values > 0, values, np.inf)


def aalen_johansen(
    y: Surv,
    weights: np.ndarray | None = None,
    group: np.ndarray | None = None,
    cluster: np.ndarray | None = None,
    course: Course | None = None,
    source: np.ndarray | None = None,
) -> StateEstimate:
    """The curves of rows with a categorical status, as `Chain` takes them. By default they are competing risks."""
    course = course or Course.competing(y.causes, 0.0)
    chain = Chain(y, weights, group, course, source)
    errors, initial_variance = chain.errors(cluster)
    errors[::2, (chain.curves == 0) | (chain.curves == 1)] = 0  # a certain state's are only rounding
    survival = chain.curves[chain.surviving]
    overall = from_table(chain.table)
    return StateEstimate(
        table=chain.table,
        survival=survival,
        variance=relative(errors[0, chain.surviving], survival**2),
        cumhaz=overall.cumhaz,
        cumhaz_variance=overall.cumhaz_variance,
        states=course.states,
        absorbing=course.absorbing,
        occupied=chain.occupied,
        at_risk=chain.at_risk,
        censored=chain.censored,
        entered=chain.entered(y.entry),
        pairs=chain.pairs,
        events=chain.events,
        initial=chain.initial,
        pstate=chain.curves[: len(course.states)],
        errors=errors,
        initial_variance=initial_variance,
    )
