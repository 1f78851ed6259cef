"""Cox's baseline hazard from slabs. It is exact at the steps that come to the client, which are bounded in number."""

from typing import NamedTuple

import numpy as np

from survstat.distributed import cuts
from survstat.distributed.cuts import Thinning, last_of_each
from survstat.distributed.frames import end_to_end
from survstat.distributed.slab import SlabProblem
from survstat.distributed.spread import DaskShards
from survstat.losses.risk_sets import running_sums
from survstat.models.cox.baseline import Baseline, cumhaz_derivative
from survstat.nonparametric.steps import Steps

_DRIFT_CELLS = 4_000_000


class _Stretch(NamedTuple):
    """Steps of one slab, each with what has been added since the step before."""

    strata: np.ndarray
    times: np.ndarray
    levels: np.ndarray  # as in `Baseline`, but by step
    events: np.ndarray
    rises: np.ndarray  # the cumulative hazard, its variance, then the drift in each coefficient


def _steps(problem: SlabProblem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells in which real rows end, their strata, and their numbers of rows and of events."""
    loss = problem.loss
    slab = problem.slab
    rows = np.bincount(loss.cell[slab.time < np.inf], minlength=len(loss.times))
    cells = np.flatnonzero(rows)
    strata = np.repeat(slab.levels, np.diff(loss.cell_starts))
    return cells, strata[cells], np.array([rows[cells], loss.deaths[cells]], dtype=float)


def _amounts(problem: SlabProblem, n_strata: int) -> tuple[np.ndarray, int]:
    cells, strata, amounts = _steps(problem)
    return np.array([np.bincount(strata, own, n_strata) for own in amounts]), len(cells)


def _stretch(problem: SlabProblem, thinning: Thinning, design_effect: float | None) -> _Stretch:
    loss = problem.loss
    cells, strata, amounts = _steps(problem)
    kept = thinning.keep(strata, amounts)
    events = np.diff(amounts[1].cumsum()[kept], prepend=0)
    cells = cells[kept]
    strata = strata[kept]
    levels = np.zeros(len(cells))
    totals = np.zeros((len(problem.beta) + 2, len(cells)))
    if loss.sums.n_slots:
        at = problem.at(problem.beta)
        own = Baseline.of(loss, at, design_effect)
        places = np.flatnonzero(np.bincount(loss.cell)).searchsorted(cells)
        levels = own.levels[problem.slab.levels.searchsorted(strata)]
        totals[:2] = own.steps.cumhaz[places], own.variance[places]
        totals[2:] = cumhaz_derivative(loss, at, problem.slot_means(at), cells)
    rises = np.where(np.diff(strata, prepend=-1) == 0, np.diff(totals, prepend=0), totals)
    return _Stretch(strata, loss.times[cells], levels, events, rises)


def baseline_of(
    problems: DaskShards[SlabProblem], n_strata: int, columns: int, design_effect: float | None
) -> tuple[Baseline, np.ndarray]:
    """The baseline, and the drift at each of its steps."""
    amounts, counts = zip(*problems.gather(_amounts, n_strata), strict=True)
    plans = Thinning.plan(list(amounts), sum(counts), min(cuts.MOST_STEPS, _DRIFT_CELLS // (columns + 1)))
    found = problems.gather(_stretch, problems.each(plans), design_effect)
    strata, times, own, events, rises = map(end_to_end, zip(*found, strict=True))
    levels = np.bincount(strata, own * events) / np.maximum(np.bincount(strata, events), 1)
    factor = np.exp(np.clip(levels[strata] - own, -300, 150))
    starts = strata.searchsorted(np.arange(n_strata + 1))
    rises = np.ascontiguousarray(rises * factor)
    rises[1] *= factor
    for values in rises:
        running_sums(values, starts)
    last = last_of_each(strata, times)
    steps = Steps(times[last], rises[0, last], strata[last].searchsorted(np.arange(n_strata + 1)))
    return Baseline(steps, levels, rises[1, last]), rises[2:, last]
