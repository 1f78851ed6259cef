"""Refusing times that are rounded so coarsely that the estimate depends on where the events really fell.

See "Rounded times" in docs/methods/rank-regression.md.
"""

from collections.abc import Callable

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import distinct_rows
from survstat.formula import ModelFrame
from survstat.models.aftrank.problem import RankProblem, RankSolution
from survstat.models.aftrank.variance import rounding_step
from survstat.nonparametric.risk import rank_times

_LEAST_TIED = 2  # events at the mean event time. With fewer, the times are taken to be exact
_FINE = 0.02  # a step between log times, in residual standard deviations, that hides no effect worth having
# The move, in standard errors, that is borne. It is the bias only if every time was rounded one way: rounding to the
# nearest leaves little, and a limit of 1 would refuse half of such data sets with 2,000 rows and a median of 10 units.
_MOST_MOVE = 1.5
_MOST_MOVE_FROM_ZERO = 1.0  # ties hold Gehan's estimate at exactly 0, however they were rounded
_NEGLIGIBLE = 0.05  # a change in a coefficient, as a share of it, that is borne however small its standard error

# A rounded time is replaced by several copies. With few distinct rows it needs many, or the copies themselves tie.
_LEAST_COPIES = 4
_MOST_COPIES = 64
_COPIED_ROWS = 20_000  # that the copies may make, unless the fewest make more


def _edges(times: np.ndarray) -> dict[str, np.ndarray]:
    """The edges of the spans that the distinct `times` stand for, under each way of rounding that is tried."""
    before = max(2 * times[0] - times[1], 0)
    after = 2 * times[-1] - times[-2]
    padded = np.concatenate([[before], times, [after]])
    return {"up": padded[:-1], "to the nearest": (padded[:-1] + padded[1:]) / 2}


def _unrounded(frame: ModelFrame, edges: np.ndarray, ranks: np.ndarray) -> RankProblem:
    """The problem with each row's weight shared evenly over the span of its time."""
    offset = np.zeros(len(frame)) if frame.offset is None else frame.offset
    rows, distinct_row = distinct_rows([edges[ranks], frame.y.event, offset, *frame.x.T])
    copies = int(np.clip(_COPIED_ROWS // len(rows), _LEAST_COPIES, _MOST_COPIES))
    shares = (np.arange(copies) + 0.5) / copies
    own = ranks[rows, None]
    log_time = np.log(edges[own] + np.diff(edges)[own] * shares) - offset[rows, None]
    weights = np.bincount(distinct_row, frame.weights).repeat(copies)
    rows = rows.repeat(copies)
    return RankProblem(frame.x[rows], log_time.ravel(), frame.y.event[rows], weights)


def check_rounding(
    frame: ModelFrame,
    problem: RankProblem,
    coef: np.ndarray,
    se: np.ndarray,
    solve: Callable[[RankProblem], RankSolution],
) -> None:
    """Refuse tied times if undoing their rounding would move a coefficient by well over its standard error.

    The data do not say whether times were rounded up, down or to the nearest, so no corrected estimate can be given.
    """
    y = frame.y
    times, ranks = rank_times(y.time)
    if np.count_nonzero(y.event) < _LEAST_TIED * len(np.unique(ranks[y.event])):
        return
    if rounding_step(frame) <= _FINE * problem.residual_sd:
        return
    limits = np.maximum(se * np.where(coef == 0, _MOST_MOVE_FROM_ZERO, _MOST_MOVE), _NEGLIGIBLE * np.abs(coef))
    for way, edges in _edges(times).items():
        unrounded = _unrounded(frame, edges, ranks)
        other = unrounded.coefficients(solve(unrounded).z)
        moved = np.abs(other - coef) > limits
        if moved.any():
            j = int(moved.argmax())
            raise InputError(
                f"{y.time_name} is too coarse for aftrank: with its {len(times):,} distinct values taken as exact, "
                f"{frame.design.names[j]} has a coefficient of {coef[j]:.3g}, but if they were rounded {way} it is "
                f"about {other[j]:.3g}. Give survreg the bounds of each time, as Surv(lower, upper, type='interval2'), "
                "or give aftrank a time drawn at random between those bounds"
            )
