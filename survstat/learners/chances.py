"""A held-out likelihood that compares curves of any kinds. See "The weights" in docs/methods/stacking.md."""

from typing import NamedTuple

import numpy as np

from survstat.curves import SurvivalCurves
from survstat.data.surv import Surv

_PERIODS = 10  # with equal events, to which exact times are coarsened, so that steps and densities can be compared
_LEAST_CHANCE = 1e-6  # given to an outcome, after its entry, so that no one row decides
_LEAST_SURVIVAL = 1e-200
_NUDGE = 1e-11  # of a time, to pass a fold's step that is at that time but for rounding


class Chances(NamedTuple):
    """What each model gave each held-out row, as models x rows."""

    outcome: np.ndarray  # the chance of its outcome
    entry: np.ndarray  # the chance of surviving to its entry


def period_ends(y: Surv) -> np.ndarray:
    """Quantiles of the event times, up to the last."""
    shares = np.arange(1, _PERIODS + 1) / _PERIODS
    return np.unique(np.quantile(y.upper[y.event], shares, method="inverted_cdf"))


def _nudged(times: np.ndarray) -> np.ndarray:
    return times * (1 + _NUDGE * np.sign(times))


def chances(models: list[SurvivalCurves], y: Surv, ends: np.ndarray) -> Chances:
    """An exact event counts as one in its period. If its row entered within that, it counts as one up to its time."""
    entry = np.full(len(y), -np.inf) if y.entry is None else _nudged(y.entry)
    exact = y.lower == y.upper
    period = ends.searchsorted(y.upper).clip(max=len(ends) - 1)
    starts = _nudged(np.append(-np.inf, ends)[period])
    lower = np.maximum(np.where(exact, starts, _nudged(y.lower)), entry)[None]
    upper = _nudged(np.where(exact & (entry <= starts), ends[period], np.where(y.event, y.upper, y.lower)))[None]
    outcomes = []
    entries = []
    for curves in models:
        reached = curves._survival(lower)[0]
        outcome = np.where(y.event, reached - curves._survival(upper)[0], reached)
        for k in range(len(y.causes)):
            own = curves._incidence(upper, k)[0] - curves._incidence(lower, k)[0]
            outcome = np.where(y.cause == k + 1, own, outcome)
        entered = np.ones(len(y)) if y.entry is None else np.maximum(curves._survival(entry[None])[0], _LEAST_SURVIVAL)
        outcomes.append(np.maximum(outcome, _LEAST_CHANCE * entered))
        entries.append(entered)
    return Chances(np.array(outcomes), np.array(entries))


def mean_loss(held: Chances, weights: np.ndarray, counts: np.ndarray) -> float:
    """The negative log-likelihood of a row, under the mean curve with these `weights`. `counts` are case weights."""
    return float(np.average(np.log(weights @ held.entry) - np.log(weights @ held.outcome), weights=counts))
