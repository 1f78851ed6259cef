"""Cox's baseline hazard from sorted partitions. It is exact at the steps that come to the client, which are bounded."""

from typing import NamedTuple

import numpy as np

from survstat.distributed import cuts
from survstat.distributed.cuts import Thinning, last_of_each
from survstat.distributed.frames import end_to_end
from survstat.distributed.shards import DaskShards
from survstat.distributed.sorted_partition import PartitionProblem
from survstat.losses.risk_sets import running_sums
from survstat.models.cox.baseline import Baseline, step_cells
from survstat.nonparametric.steps import Steps

_DERIVATIVE_CELLS = 4_000_000  # columns x steps that come to the client: 32 MB
_LOG_RESCALING = (-300, 150)  # its limits, within which a variance stays in floating point


class _Increments(NamedTuple):
    """Some steps of one partition, each with what has been added since the step before."""

    strata: np.ndarray
    times: np.ndarray
    log_scale: np.ndarray  # as in `Baseline`, but by step
    events: np.ndarray
    values: np.ndarray  # the cumulative hazard, its variance, then minus its derivative in each coefficient


def _steps(problem: PartitionProblem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells in which real rows end, their strata, and their numbers of rows and of events."""
    loss = problem.loss
    partition = problem.partition
    rows = np.bincount(loss.cell[partition.time < np.inf], minlength=len(loss.times))
    cells = np.flatnonzero(rows)
    strata = np.repeat(partition.stratum_numbers, np.diff(loss.cell_starts))
    return cells, strata[cells], np.array([rows[cells], loss.deaths[cells]], dtype=float)


def _amounts(problem: PartitionProblem, n_strata: int) -> tuple[np.ndarray, int]:
    """The numbers of rows and of events in each stratum, and the number of steps."""
    cells, strata, amounts = _steps(problem)
    return np.array([np.bincount(strata, own, n_strata) for own in amounts]), len(cells)


def _increments(problem: PartitionProblem, thinning: Thinning, design_effect: float | None) -> _Increments:
    loss = problem.loss
    cells, strata, amounts = _steps(problem)
    kept = thinning.keep(strata, amounts)
    events = np.diff(amounts[1].cumsum()[kept], prepend=0)
    cells = cells[kept]
    strata = strata[kept]
    log_scale = np.zeros(len(cells))
    totals = np.zeros((len(problem.beta) + 2, len(cells)))
    if loss.sums.n_slots:
        own = Baseline.of(loss, problem.at(problem.beta), design_effect)
        assert own.variance is not None
        steps = step_cells(loss).searchsorted(cells)
        log_scale = own.log_scale[problem.partition.stratum_numbers.searchsorted(strata)]
        totals[0] = own.steps.cumhaz[steps]
        totals[1] = own.variance[steps]
        totals[2:] = problem.dcumhaz_dbeta(problem.beta, cells)
    same_stratum = np.diff(strata, prepend=-1) == 0
    values = np.where(same_stratum, np.diff(totals, prepend=0), totals)
    return _Increments(strata, loss.times[cells], log_scale, events, values)


def baseline_of(
    problems: DaskShards[PartitionProblem], n_strata: int, columns: int, design_effect: float | None
) -> tuple[Baseline, np.ndarray]:
    """The baseline, and minus its derivative in each coefficient, as columns x steps."""
    amounts, counts = zip(*problems.gather(_amounts, n_strata), strict=True)
    plans = Thinning.plan(list(amounts), sum(counts), min(cuts.MOST_STEPS, _DERIVATIVE_CELLS // (columns + 1)))
    found = problems.gather(_increments, problems.each(plans), design_effect)
    strata, times, own_scales, events, values = map(end_to_end, zip(*found, strict=True))

    # Each partition has its own scale. A stratum takes their mean over its events.
    log_scale = np.bincount(strata, own_scales * events) / np.maximum(np.bincount(strata, events), 1)
    rescaling = np.exp(np.clip(log_scale[strata] - own_scales, *_LOG_RESCALING))
    values = np.ascontiguousarray(values * rescaling)
    values[1] *= rescaling
    starts = strata.searchsorted(np.arange(n_strata + 1))
    for row in values:
        running_sums(row, starts)

    last = last_of_each(strata, times)
    steps = Steps(times[last], values[0, last], strata[last].searchsorted(np.arange(n_strata + 1)))
    return Baseline(steps, log_scale, values[1, last]), values[2:, last]
