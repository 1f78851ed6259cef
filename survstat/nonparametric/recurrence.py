"""The mean number of events by each time, among subjects who may have many, and may die.

It is the incidence of a cause that takes nobody out of the first state, so `Chain` has its variance. See "The mean
cumulative function" in docs/methods/nonparametric.md.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from survstat.data.surv import Surv
from survstat.nonparametric.chain import Chain, Course
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import RiskTable
from survstat.nonparametric.steps import Steps

ALIVE, RECURRENT, TERMINAL = range(3)  # a row's cause, where the first is censored; and the curves of the chain
_CAUSES = ("recurrent", "terminal")


@dataclass(frozen=True, eq=False)
class MeanEstimate:
    """A value for each step of `table`, whose events are those of either kind."""

    table: RiskTable
    recurrent: np.ndarray
    terminal: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def at(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Groups x times: any sum over the steps so far."""
        table = self.table
        return Steps(table.times, values, table.starts).at(values, np.arange(table.n_groups), times[:, None]).T

    def expected(self, y: Surv, group: np.ndarray) -> np.ndarray:
        """Each row's events at its group's rate among those alive, from its entry to its end. NaN in the group -1."""
        table = self.table
        rate = Steps(table.times, running_sum(self.recurrent / table.n_risk, table.starts), table.starts)
        assert y.entry is not None
        before, after = rate.at(rate.cumhaz, np.maximum(group, 0), np.array([y.entry, y.time]))
        return np.where(y.isna() | (group < 0), np.nan, after - before)


def counting(y: Surv, counted: np.ndarray) -> Surv:
    """`y` with one kind of event: any of the causes that `counted` marks."""
    if y.cause is None:
        return y
    is_event = np.append(False, counted)[np.maximum(y.cause, 0)]
    upper = np.where(is_event | y.isna(), y.upper, np.inf)
    return Surv._from_fields(**vars(y) | {"upper": upper, "cause": None, "causes": ()})


class _Recurrences(Chain):
    """A recurrent event adds to its own curve, and takes nothing from that of being alive."""

    def _leaving(self) -> np.ndarray:
        return self.events[TERMINAL - 1, None]

    def _complete(self, course: Course) -> None:
        self.members[ALIVE, RECURRENT] = 1


def mean_cumulative(
    y: Surv, kind: np.ndarray, weights: np.ndarray | None, group: np.ndarray | None, cluster: np.ndarray
) -> MeanEstimate:
    """For the times of `y`, where each row ends in its `kind`: ALIVE, RECURRENT or TERMINAL."""
    upper = np.where(kind == ALIVE, np.inf, y.lower)
    recoded = Surv._from_fields(**vars(y) | {"upper": upper, "cause": kind, "causes": _CAUSES})
    chain = _Recurrences(recoded, weights, group, Course.competing(_CAUSES, 0.0), None)
    variance = chain.errors(cluster)[0][0, RECURRENT].copy()
    recurrent, terminal = chain.events
    return MeanEstimate(chain.table, recurrent, terminal, chain.curves[RECURRENT], variance)
