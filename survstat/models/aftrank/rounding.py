"""Refusing times that are rounded so coarsely that the estimate depends on where the events really fell."""

from collections.abc import Callable

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import distinct_rows
from survstat.formula import ModelFrame
from survstat.models.aftrank.problem import Problem, Solution
from survstat.models.aftrank.variance import grain
from survstat.nonparametric.risk import rank_times

_FINE = 0.02  # a step between log times, in residual standard deviations, that hides no effect worth having
# A rounded time is spread over several places. With few distinct rows it needs many, or the places themselves tie.
_PLACES = (4, 64)
_SPREAD_ROWS = 20_000  # that the places may make, unless the fewest make more
_NEGLIGIBLE = 0.05  # a change in a coefficient, as a share of it, that is borne however small its standard error


def _spread_out(frame: ModelFrame, times: np.ndarray, ranks: np.ndarray) -> Problem:
    """The problem with each row's weight shared evenly over the span since the time before its own."""
    widths = np.diff(times, prepend=max(2 * times[0] - times[1], 0))
    offset = np.zeros(len(ranks)) if frame.offset is None else frame.offset
    rows, place = distinct_rows([times[ranks], frame.y.event, offset, *frame.x.T])
    count = int(np.clip(_SPREAD_ROWS // len(rows), *_PLACES))
    shares = (np.arange(count) + 0.5) / count
    own = ranks[rows, None]
    log_time = np.log(times[own] - widths[own] * shares) - offset[rows, None]
    weights = np.bincount(place, frame.weights).repeat(count)
    rows = rows.repeat(count)
    return Problem(frame.x[rows], log_time.ravel(), frame.y.event[rows], weights)


def check_rounding(
    frame: ModelFrame, problem: Problem, coef: np.ndarray, se: np.ndarray, solve: Callable[[Problem], Solution]
) -> None:
    """Refuse tied times if undoing their rounding would move a coefficient by more than its standard error.

    The data do not say whether times were rounded up, down or to the nearest, so no corrected estimate can be given.
    """
    y = frame.y
    times, ranks = rank_times(y.time)
    tied = 2 * len(np.unique(ranks[y.event])) <= np.count_nonzero(y.event)
    if not tied or grain(np.log(y.time), y.event, frame.weights) <= _FINE * problem.spread:
        return
    spread_out = _spread_out(frame, times, ranks)
    other = spread_out.coefficients(solve(spread_out).z)
    moved = np.abs(other - coef) > np.maximum(se, _NEGLIGIBLE * np.abs(coef))
    moved |= coef == 0  # where the ties hold Gehan's estimate, whatever the effect
    if moved.any():
        j = int(moved.argmax())
        raise InputError(
            f"{y.time_name} is too coarse for aftrank: with its {len(times):,} distinct values taken as exact, "
            f"{frame.design.names[j]} has a coefficient of {coef[j]:.3g}, but if they were rounded up it is about "
            f"{other[j]:.3g}. Give survreg the bounds of each time, as Surv(lower, upper, type='interval2'), "
            "or give aftrank a time drawn at random between those bounds"
        )
