"""The Kaplan-Meier curve of the censoring times."""

import numpy as np

from survstat._util.ordering import order_of
from survstat.data.surv import Surv
from survstat.nonparametric.product_limit import product_limit
from survstat.nonparametric.risk import risk_table
from survstat.nonparametric.steps import Steps

MOST_WEIGHT = 5.0  # a cap on 1 / G for losses, as in R's mboost


class Censoring:
    """G(t), Kaplan-Meier's chance of not being censored by t, in each group. At a tie the event comes first."""

    def __init__(self, y: Surv, weights: np.ndarray | None, groups: np.ndarray | None = None) -> None:
        table, _ = risk_table(y.lower, y.event, weights, groups, rounded=False)
        exposed = np.maximum(table.n_risk - table.n_event, table.n_censor)
        last = table.starts[1:] - 1
        exposed[last] = table.n_censor[last]  # exactly, whatever rounding the weights have had
        uncensored = product_limit(exposed + (exposed == 0), table.n_censor, None, table.starts)[0]
        self._steps = Steps(table.times, uncensored, table.starts)
        self._uncensored = uncensored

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

    def at(self, times: np.ndarray) -> np.ndarray:
        """G(t), of a single group."""
        return self._at(times, None, "right")

    def before(self, times: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """G(t-), in each time's group."""
        return self._at(times, groups, "left")

    @property
    def end(self) -> float:
        """The last time of follow-up."""
        return float(self._steps.times[-1])


def event_weights(y: Surv, weights: np.ndarray | None) -> np.ndarray:
    """The case weights, with each event's divided by G just before it, and 0 for a censored row."""
    shares = np.zeros(len(y))
    shares[y.event] = 1 / Censoring(y, weights).before(y.lower[y.event])
    return shares if weights is None else shares * weights
