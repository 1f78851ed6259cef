"""The states that a multi-state Cox model's curves begin in."""

import numpy as np

from survstat.data.rows import Rows


def starting_shares(rows: Rows, source: np.ndarray, count: int, n_states: int, time: float | None) -> np.ndarray:
    """`count` strata x states: the states of those at risk just after `time`, or else at the stratum's first event.

    A stratum that has no such rows takes the shares of them all. Without any, they are NaN.
    """
    strata = rows.stratum_codes()
    y = rows.y
    entry = -np.inf if y.entry is None else y.entry
    if time is None:
        firsts = np.full(count, np.inf)
        np.minimum.at(firsts, strata[y.event], y.lower[y.event])
        present = (entry < firsts[strata]) & (firsts[strata] <= y.lower)
    else:
        present = (entry <= time) & (time < y.lower)
    weights = present if rows.weights is None else present * rows.weights
    table = np.bincount(strata * n_states + source, weights, count * n_states).reshape(count, n_states)
    table[~table.any(axis=1)] = table.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return table / table.sum(axis=1, keepdims=True)
