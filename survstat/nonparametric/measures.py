"""Quantiles and restricted means of step curves, for all groups at once."""

from typing import NamedTuple

import numpy as np

from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.risk import RiskTable

_ROUNDING = float(np.sqrt(np.finfo(float).eps))  # a curve this close to a level is at it, as in R
_SAME_LIMIT = 1e-12  # values of a confidence limit this close differ by rounding, which must not choose between them
_DENSITY_WINDOW = 2  # standard errors on each side of a level, over which the density at a quantile is averaged


class Measure(NamedTuple):
    """A number for each group, and its derivative by log S at each step."""

    values: np.ndarray
    slopes: np.ndarray


def _first_step(table: RiskTable, wanted: np.ndarray) -> np.ndarray:
    """Each group's first wanted step, or -1."""
    steps = np.append(np.flatnonzero(wanted), len(wanted))
    first = steps[steps.searchsorted(table.starts[:-1])]
    return np.where(first < table.starts[1:], first, -1)


def crossing(table: RiskTable, curve: np.ndarray, level: float | np.ndarray, printed: bool = False) -> np.ndarray:
    """When each group's curve first reaches `level` (one, or one for each step); NaN if it never does.

    If it sits at the level, the result is the middle of that stretch. R's `quantile` and its `printed` median differ
    in two ways. The former lets the last time of follow-up end such a stretch, and where a confidence limit rises
    again, it takes the time at which the limit is nearest below the level, rather than the first.
    """

    def step_within(below: np.ndarray) -> np.ndarray:
        if not printed:
            nearest = np.maximum.reduceat(np.where(below, curve, 0), table.starts[:-1])
            below &= curve >= nearest[table.groups] - _SAME_LIMIT
        return _first_step(table, below)

    reached = step_within(curve < level + _ROUNDING)
    passed = step_within(curve <= level - _ROUNDING)
    start = table.times[reached]
    stop = np.where(passed >= 0, table.times[passed], start if printed else table.last_times)
    return np.where(reached < 0, np.nan, np.where(curve[reached] > 0, (start + stop) / 2, start))


def quantile(estimate: Estimate, prob: float) -> Measure:
    """The time by which the event has probability `prob`.

    The slopes need the density there. It is the mean density while the curve is within two standard errors of the
    level, a window that narrows as the sample grows.
    """
    table = estimate.table
    survival = estimate.survival
    level = 1 - prob
    step = _first_step(table, survival < level + _ROUNDING)
    with np.errstate(invalid="ignore", divide="ignore"):
        reach = _DENSITY_WINDOW * survival[step] * np.sqrt(estimate.variance[step])
        high = np.minimum(level + reach, 1 - 2 * _ROUNDING)
        low = np.maximum(level - reach, survival[table.starts[1:] - 1])
        early = crossing(table, survival, high[table.groups], printed=True)
        late = crossing(table, survival, low[table.groups], printed=True)
        slope = np.where((late > early) & (survival[step] > 0), survival[step] * (late - early) / (high - low), np.nan)
    slopes = np.zeros(len(survival))
    slopes[np.where(step < 0, table.starts[:-1], step)] = np.where(step < 0, np.nan, slope)
    return Measure(crossing(table, survival, level), slopes)


def restricted_mean(estimate: Estimate, origin: float, tau: np.ndarray) -> Measure:
    """The area under each group's curve from `origin` to that group's `tau`."""
    table = estimate.table
    times = np.minimum(table.times, tau[0] if table.n_groups == 1 else tau[table.groups])
    ends = np.roll(times, -1)
    ends[table.starts[1:] - 1] = tau
    areas = (ends - times) * estimate.survival
    return Measure(times[table.starts[:-1]] - origin + table.total(areas), areas)
