"""The maximum of the likelihood of interval-censored rows, by Newton's method on a changing support.

With a hazard x_j >= 0 for each cell, the log-likelihood is

    sum over rows of weight * log(1 - exp(-sum of x over the row's cells)) - sum over cells of exposure_j * x_j,

where exposure_j is the weight seen to survive cell j. It is concave, with delayed entry too, so the Kuhn-Tucker
conditions identify the maximum. The unknowns are as many as the rows and nearly all end at 0, which does not suit
L-BFGS-B. See "Turnbull's estimator" in docs/methods/nonparametric.md.
"""

from typing import NamedTuple, Self

import numpy as np

from survstat.nonparametric.intervals import cover, solve, spans, stab
from survstat.nonparametric.risk import rank_keys

_TOLERANCE = 1e-9  # of each cell's gradient, relative to its exposure
_ROUNDING = 1e-12  # of the total weight: a gradient this small is the rounding of its sum over rows
_MOST_STEPS = 200  # of Newton's method, after which the fit says that it did not converge
_RIDGE = 1e-9  # with delayed entry two cells can be covered by the same rows, which makes the Hessian singular
_PAIRS_PER_ROW = 4  # with more possible pairs of ends for each row, too few rows are equal for merging to pay

# The line search
_LARGEST_FALL = 0.9  # of a row's hazard in one step, since Newton's method climbs back only by doubling
_ARMIJO = 0.1  # the share of the gain that its slope promises which a step must make
_GAIN_ROUNDING = 1e-13  # of the terms of a gain: one that falls short by less is taken to be enough
_MOST_HALVINGS = 40  # which shorten a step to 1e-12 of its length
_LARGEST_EXPONENT = 700  # exp overflows at 710

# The quadratic programme for a direction
_SOLVE_TOLERANCE = 1e-3  # of conjugate gradients: a rough direction is enough, since Newton's method goes on
_MOST_ACTIVE_SETS = 30  # each is a gain, so the search may stop at any
_TRIAL_LENGTHS = (1, 0.25, 0.05, 0)  # of a move that is projected onto the bounds; 0 stops at the nearest bound


def nodes_of(kept: np.ndarray) -> np.ndarray:
    """What each node becomes when only the cells in the mask `kept` remain."""
    nodes = np.zeros(len(kept) + 1, dtype=np.intp)
    np.cumsum(kept, out=nodes[1:])
    return nodes


def odds(hazard: np.ndarray) -> np.ndarray:
    """The odds of surviving a hazard: the derivative of log(1 - exp(-hazard))."""
    with np.errstate(over="ignore"):
        return 1 / np.expm1(hazard)


class Runs(NamedTuple):
    """Rows that cover the cells from `a` up to `b`."""

    a: np.ndarray
    b: np.ndarray
    weights: np.ndarray

    def within(self, kept: np.ndarray) -> Self:
        """The same on the cells in the mask `kept`. Equal rows are merged, where there must be many of them."""
        nodes = nodes_of(kept)
        a = nodes[self.a]
        b = nodes[self.b]
        size = int(nodes[-1]) + 1
        if size * size > _PAIRS_PER_ROW * len(a):
            return self._replace(a=a, b=b)
        keys, merged = rank_keys(a * size + b, size * size)
        return self._replace(a=keys // size, b=keys % size, weights=np.bincount(merged, self.weights))

    def cover(self, values: np.ndarray, m: int) -> np.ndarray:
        return cover(self.a, self.b, values, m)

    def spans(self, values: np.ndarray) -> np.ndarray:
        return spans(self.a, self.b, values)


def estimate_hazards(rows: Runs, exposure: np.ndarray) -> tuple[np.ndarray, bool]:
    """The hazards, and whether they meet the Kuhn-Tucker conditions. Every exposure must be positive."""
    m = len(exposure)
    x = np.zeros(m)
    if not len(rows.a):
        return x, True
    # The start: the fewest cells that explain every row, each with the rows that have it in their middle.
    support = stab(rows.a, rows.b, m)
    few = rows.within(support)
    x[support] = np.log1p(np.bincount((few.a + few.b - 1) // 2, few.weights) / exposure[support])
    tolerance = _TOLERANCE * exposure + _ROUNDING * rows.weights.sum()
    for _ in range(_MOST_STEPS):
        gradient = rows.cover(rows.weights * odds(rows.spans(x)), m) - exposure
        excess = gradient / tolerance
        working = x > 0
        if excess.max() <= 1 and excess[working].min() >= -1:
            return _gathered(rows, x), True
        working[most_promising(np.where(working, 0, gradient), excess > 1, working)] = True
        x[working] = _newton_step(rows.within(working), exposure[working], x[working], gradient[working])
    return x, False


def _gathered(rows: Runs, x: np.ndarray) -> np.ndarray:
    """Neighbours in the support that the same rows cover could share their hazard in any way. The last takes it."""
    cells = np.flatnonzero(x)
    few = rows.within(x > 0)
    bounded = np.zeros(len(cells) + 1, dtype=bool)
    bounded[few.a] = bounded[few.b] = True
    ends = np.flatnonzero(bounded)
    out = np.zeros(len(x))
    out[cells[ends[1:] - 1]] = np.add.reduceat(x[cells], ends[:-1])
    return out


def most_promising(gradient: np.ndarray, wanted: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Between each two cells of the support, the wanted cell with the highest gradient."""
    cells = np.flatnonzero(wanted & ~support)
    if not len(cells):
        return cells
    stretch = np.flatnonzero(support).searchsorted(cells)
    values = gradient[cells]
    best = np.zeros(stretch[-1] + 1)
    np.maximum.at(best, stretch, values)
    tops = np.flatnonzero(values == best[stretch])
    return cells[tops[np.append(True, np.diff(stretch[tops]) > 0)]]


def _newton_step(rows: Runs, exposure: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The hazards after one step, with a backtracking line search."""
    hazard = rows.spans(x)
    q = odds(hazard)
    direction = _bounded_direction(rows._replace(weights=rows.weights * q * (1 + q)), x, gradient, exposure)
    change = rows.spans(direction)
    promised = gradient @ direction
    cost = exposure @ direction
    length = _LARGEST_FALL / max(-(change / hazard).min(), _LARGEST_FALL)
    for _ in range(_MOST_HALVINGS):
        # The gain is found directly: near the maximum, a difference of two log-likelihoods would be all rounding.
        gain = rows.weights @ np.log1p(-q * np.expm1(np.minimum(-length * change, _LARGEST_EXPONENT))) - length * cost
        if gain >= _ARMIJO * length * promised - _GAIN_ROUNDING * (exposure @ np.abs(direction)):
            break
        length /= 2
    return np.maximum(x + length * direction, 0)


def _bounded_direction(hessian: Runs, x: np.ndarray, gradient: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """A step that keeps x >= 0 and nearly maximises the quadratic model. Cells that reach 0 stay there."""
    m = len(x)
    ridge = _RIDGE * (hessian.cover(hessian.weights, m) + exposure)
    step = np.zeros(m)
    free = np.ones(m, dtype=bool)
    slope = gradient
    for _ in range(_MOST_ACTIVE_SETS):
        nodes = nodes_of(free)
        move = np.zeros(m)
        move[free] = solve(
            nodes[hessian.a], nodes[hessian.b], hessian.weights, ridge[free], slope[free], _SOLVE_TOLERANCE
        )
        room = x + step
        blocked = np.flatnonzero(room + move < 0)
        if not len(blocked):
            return step + move
        reach = room[blocked] / -move[blocked]
        # Going past the nearest bound can drop many cells at once. Stopping at it is always a gain.
        for length in _TRIAL_LENGTHS:
            length = max(length, reach.min())
            trial = np.maximum(length * move, -room)
            hessian_times_trial = hessian.cover(hessian.weights * hessian.spans(trial), m) + ridge * trial
            if trial @ (slope - hessian_times_trial / 2) > 0:
                break
        dropped = blocked[reach <= length]
        step = step + trial
        slope = slope - hessian_times_trial
        step[dropped] = -x[dropped]
        free[dropped] = False
    return step
