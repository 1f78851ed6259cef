"""Cox's curves along covariates that change: those of `curves/pieced.py`, with R's errors at every step at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.grouping import runs
from survstat.curves.deviations import AREA_PARTS, STEP, Deviation, GroupErrors, Query, hazard_moves
from survstat.curves.pieced import Pieces
from survstat.curves.step import StepCurves
from survstat.data.rows import Rows
from survstat.linear.matrix import DesignMatrix
from survstat.models.cox.baseline import Baseline
from survstat.models.cox.curves import CumhazErrors
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.steps import Steps

if TYPE_CHECKING:
    from survstat.models.cox.fit import CoxFit

MOST_PATH_STEPS = 20_000_000  # each takes about 100 bytes while the curves are made
_MOST_BREAKS = 100  # times at which covariates change, up to which each ends a stretch of the baseline that is moved


@dataclass(frozen=True, eq=False, kw_only=True)
class Paths:
    """The steps that subjects take through a baseline, end to end from `starts`.

    Step k is taken by `row[k]`, between the `Baseline.positions` `before[k]` and `after[k]`. The other arrays are by
    row: `left_out` is the time by which its subject's clock is behind the baseline's.
    """

    baseline: Baseline
    errors: Callable[[], CumhazErrors]
    matrix: DesignMatrix
    effects: GroupErrors
    risk: np.ndarray
    strata: np.ndarray
    stop: np.ndarray
    left_out: np.ndarray
    row: np.ndarray
    before: np.ndarray
    after: np.ndarray
    starts: np.ndarray

    def accumulated(self, table: np.ndarray, factor: np.ndarray | float = 1.0) -> np.ndarray:
        """Along the paths, the sum of the rises of a `table` of the baseline's steps, times risk and a `factor`."""
        table = np.append(0, table)
        return running_sum((table[self.after] - table[self.before]) * (self.risk * factor)[self.row], self.starts)

    def _coefficient_slopes(self) -> Iterator[np.ndarray]:
        for scores, derivative in self.errors().directions(self.matrix):
            yield self.accumulated(self.baseline.steps.cumhaz, scores) - self.accumulated(derivative[1:])

    def standard_errors(self) -> np.ndarray:
        """Of the cumulative hazard, at each step."""
        assert self.baseline.variance is not None
        total = self.accumulated(self.baseline.variance, self.risk)
        if self.effects.total is not None:
            total += self.accumulated(self.baseline.steps.cumhaz, np.sqrt(self.effects.total)) ** 2
        for slopes in self._coefficient_slopes():
            total += slopes**2
        return np.sqrt(total)

    def moves(self, query: Query) -> Iterator[np.ndarray]:
        """What each deviation adds to the cumulative hazards. A subject may change strata, so all are moved apart."""
        steps = self.baseline.steps
        assert self.baseline.variance is not None
        for slopes in self._coefficient_slopes():
            yield STEP * slopes
        times = [asked + lag for asked in query.times for lag in np.unique(self.left_out)[:_MOST_BREAKS]]
        breaks = np.unique(self.stop)
        query = Query(True, [*times, breaks if len(breaks) <= _MOST_BREAKS else breaks[-1:]], AREA_PARTS)
        for scores, _ in self.effects.moves(query):
            yield self.accumulated(steps.cumhaz, scores)
        variances = Steps(steps.times, self.baseline.variance, steps.starts).increments()
        for shift, _ in hazard_moves(steps.times, steps._groups, variances, self.strata, query):
            yield self.accumulated(running_sum(shift, steps.starts))


class PathCurves(StepCurves):
    """The curves of subjects whose covariates change. Each subject is a group."""

    def __init__(self, paths: Paths, times: np.ndarray, known: np.ndarray, index: pd.Index) -> None:
        steps = Steps(times, np.nan_to_num(paths.accumulated(paths.baseline.steps.cumhaz)), paths.starts)
        super().__init__(steps, np.where(known, np.arange(len(index)), -1), None, index)
        self._paths = paths
        self._errors = paths.standard_errors()

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return self._baseline.at(self._errors, self._group, times) * self._risk

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        return (Deviation(self._moved(np.nan_to_num(shift))) for shift in self._paths.moves(query))


def path_curves(fit: CoxFit, rows: Rows, pieces: Pieces) -> PathCurves:
    """A curve for each subject."""
    order, _, start, stop, left_out, known, labels = pieces
    strata = np.maximum(rows.stratum_codes(), 0)[order]

    # The baseline's steps within each row, and a last, empty one that carries the curve to the row's end.
    baseline = fit._baseline
    steps = baseline.steps
    first_step = steps.search(steps.times, strata, start, "right")
    counts = steps.search(steps.times, strata, stop, "right") - first_step + 1
    if counts.sum() > MOST_PATH_STEPS:
        raise InputError(f"these paths have over {MOST_PATH_STEPS:,} steps in all: take the subjects in batches")
    row, within = runs(counts)
    ends = counts.cumsum()
    step = np.minimum(first_step[row] + within, len(steps.times) - 1)
    times = steps.times[step]
    after = step + 1
    before = np.where(step == steps.starts[strata][row], 0, step)
    times[ends - 1] = stop
    after[ends - 1] = 0
    before[ends - 1] = 0

    taken = rows.take(order)
    paths = Paths(
        baseline=baseline,
        errors=fit._get_cumhaz_errors,
        matrix=fit._error_columns(taken)[0],
        effects=fit._group_errors(taken),
        risk=baseline.risk(fit._scores(rows)[order], strata),
        strata=strata,
        stop=stop,
        left_out=left_out,
        row=row,
        before=before,
        after=after,
        starts=np.append((ends - counts)[pieces.bounds[:-1]], len(row)),
    )
    return PathCurves(paths, times - left_out[row], known, labels)
