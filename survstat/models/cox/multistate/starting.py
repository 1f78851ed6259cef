"""The states that a multi-state Cox model's curves begin in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.fitting.initial_states import read_p0
from survstat.models.cox.multistate.stacking import SOURCE

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit


def starting_states(fit: MultiStateFit, p0: object = None, time: float | None = None) -> np.ndarray:
    """Strata x states: a user's `p0`, or else the shares of the states among those at risk at `time`."""
    count = fit._structure.baselines.shape[1]
    if p0 is not None:
        return np.tile(read_p0(p0, fit.states), (count, 1))
    visited = fit._moves.any(axis=1)
    if visited.sum() == 1:
        return np.tile(visited.astype(float), (count, 1))
    rows = fit._rows("start_time without p0", ": give p0")
    source = rows.numbers(SOURCE)
    assert source is not None
    shares = _shares(rows, source, count, len(fit.states), time)
    if np.isnan(shares).any():
        raise InputError(f"nobody is at risk at start_time={time:g}, to take the states from: give p0")
    return shares


def _shares(rows: Rows, source: np.ndarray, count: int, n_states: int, time: float | None) -> np.ndarray:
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
