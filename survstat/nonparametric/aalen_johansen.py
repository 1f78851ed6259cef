"""Aalen and Johansen's cumulative incidences, with the infinitesimal jackknife's variance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import order_of
from survstat.data.surv import Surv
from survstat.nonparametric.aalen_johansen_variance import StateJackknife
from survstat.nonparametric.estimate import Estimate, from_table
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import risk_table

MOST_CELLS = 50_000_000  # rows x states: the estimate has five doubles for each, which is 2 GB


@dataclass(frozen=True, eq=False)
class StateEstimate(Estimate):
    """The curves of any event, and of each state. State 0 is to have had no event, and state k to have had cause k."""

    causes: tuple[str, ...]
    events: np.ndarray  # causes x steps
    pstate: np.ndarray  # states x steps
    errors: np.ndarray  # 3 x states x steps: the variance of `pstate`, that of the area under it, and their covariance

    def time_in_states(self, origin: float, tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean time in each state from `origin` up to each group's `tau`, and its variance: states x groups."""
        table = self.table
        groups = np.arange(self.table.n_groups)
        ends = np.minimum(table.times, tau[table.groups])
        following = np.roll(ends, -1)
        following[table.starts[1:] - 1] = tau
        means = np.add.reduceat(self.pstate * (following - ends), table.starts[:-1], axis=1)
        means[0] += ends[table.starts[:-1]] - origin
        step = self.steps.search(table.times, groups, tau, "right") - 1
        of_state, of_area, covariance = self.errors[..., step]
        rest = tau - table.times[step]
        variances = of_area + rest * (2 * covariance + rest * of_state)
        return means, np.where(step < table.starts[:-1], 0, np.maximum(variances, 0))


def relative(errors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The standard errors of the logarithms. No change of the weights lifts a probability from 0."""
    return errors / np.where(values > 0, values, np.inf)


def aalen_johansen(
    y: Surv, weights: np.ndarray | None = None, group: np.ndarray | None = None, cluster: np.ndarray | None = None
) -> StateEstimate:
    """The curves of rows with a categorical status, none missing. Every code of `group` from 0 must occur."""
    assert y.cause is not None
    n = len(y)
    n_causes = len(y.causes)
    if n * (n_causes + 1) > MOST_CELLS:
        raise InputError(
            f"{n:,} rows with the {n_causes:,} causes of {y.status_name} pass the limit of {MOST_CELLS:,} rows x states"
        )
    table, (first, last, _) = risk_table(y.lower, y.event, weights, group, y.entry)
    overall = from_table(table)
    size = len(table.times)
    order = order_of(last.astype(float))[0]  # the rows by their last step
    last = last[order]
    cause = y.cause[order]
    w = np.ones(n) if weights is None else weights[order]
    events = np.bincount(cause * np.intp(size) + last, w, (n_causes + 1) * size).reshape(-1, size)[1:]
    before = table.before(overall.survival, 1)
    pstate = np.array([overall.survival, *(running_sum(before * d / table.n_risk, table.starts) for d in events)])
    np.minimum(pstate, 1, out=pstate)

    if first is None:
        first = table.starts[table.groups[last]]
        entering = np.arange(n)
    else:
        first = first[order]
        entering = order_of(first.astype(float))[0]
    units = np.arange(n) if cluster is None else cluster[order].astype(np.intp)
    jackknife = StateJackknife(first, last, entering, units, w, table, before)
    errors = np.empty((3, n_causes + 1, size))
    ended = (cause > 0).view(np.int8)
    errors[:, 0] = jackknife.errors(pstate[0], -table.n_event, ended)
    for k in range(1, n_causes + 1):
        errors[:, k] = jackknife.errors(pstate[k], events[k - 1], 2 * ended + (cause == k))
    errors[::2, (pstate == 0) | (pstate == 1)] = 0  # a certain state's variance and covariance are only rounding
    variance = relative(errors[0, 0], pstate[0] ** 2)
    return StateEstimate(
        table, pstate[0], variance, overall.cumhaz, overall.cumhaz_variance, y.causes, events, pstate, errors
    )
