"""The baseline hazard, what its standard errors need, and the curves made from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat.curves.step import StepCurves
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.losses.risk_sets import running_sums
from survstat.nonparametric.steps import Steps

_SAVED_CELLS = 250_000
_SAVED_KNOTS = 2000


def _cumulate(loss: CoxLoss, by_slot: np.ndarray, cells: np.ndarray) -> np.ndarray:
    totals = np.bincount(loss.slot_cell, by_slot, len(loss.times))
    running_sums(totals, loss.cell_starts)
    return totals[cells]


def _hazards(loss: CoxLoss, at: Evaluation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each slot's inverse denominator for a score at its stratum's level, those levels, and the cells to keep."""
    log_inverse = np.zeros(loss.sums.n_slots)
    for _, inverse, shift in at.layers:
        with np.errstate(divide="ignore"):
            np.copyto(log_inverse, np.log(inverse) - shift, where=inverse > 0)
    starts = loss.slot_starts[loss.cell_starts]
    levels = -log_inverse[np.minimum((starts[:-1] + starts[1:]) // 2, len(log_inverse) - 1)]
    relative = np.exp(np.minimum(log_inverse + np.repeat(levels, np.diff(starts)), 300))
    return relative, levels, np.flatnonzero(np.bincount(loss.cell))


def _squared_weights(loss: CoxLoss) -> np.ndarray:
    """Each slot's share of the squared weights of its cell's events."""
    by_cell = np.bincount(loss.cell, loss.observed**2, len(loss.times))
    return by_cell[loss.slot_cell] / np.diff(loss.slot_starts)[loss.slot_cell]


@dataclass(frozen=True, eq=False)
class Baseline:
    """The cumulative hazard of each stratum at the times at which its rows end, and that estimate's own variance.

    They are for a row whose score is the stratum's `level`, which is chosen to keep them within floating point.
    """

    steps: Steps
    variance: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, loss: CoxLoss, at: Evaluation, design_effect: float | None = None) -> Self:
        """A robust fit has sampling weights, and a `design_effect` by which its clusters raise the variance."""
        inverse, levels, cells = _hazards(loss, at)
        squares = loss.slot_events if design_effect is None else design_effect * _squared_weights(loss)
        cumhaz = _cumulate(loss, loss.slot_events * inverse, cells)
        variance = _cumulate(loss, squares * inverse**2, cells)
        return cls(Steps(loss.times[cells], cumhaz, cells.searchsorted(loss.cell_starts)), variance, levels)

    def risk(self, scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """What multiplies the cumulative hazard."""
        return np.exp(np.clip(scores - self.levels[strata], -690, 300))

    def positions(self, strata: np.ndarray, times: np.ndarray) -> np.ndarray:
        """1 + the step in force at `times` (as `Steps.at` takes them), or 0 before the first."""
        return self.steps.at(np.arange(1.0, len(self.variance) + 1), strata, times).astype(np.intp)

    def knots(self, columns: int) -> np.ndarray:
        """The steps at which a saved model keeps the drift. In a large one they are densest at each stratum's ends."""
        steps = self.steps
        size = len(self.variance)
        if size * columns <= _SAVED_CELLS:
            return np.arange(size)
        knots = []
        for start, stop in zip(steps.starts[:-1], steps.starts[1:], strict=True):
            rises = start + np.flatnonzero(np.diff(steps.cumhaz[start:stop], prepend=0))
            count = max(_SAVED_KNOTS * (stop - start) // size, 100)
            if len(rises) > count:
                near = np.geomspace(1, len(rises), count // 2).astype(int)
                rises = rises[np.concatenate([near - 1, -near])]
            knots += [rises, np.array([start])]
        return np.unique(np.concatenate(knots))

    def between(self, knots: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """The drift at every step, taken to be linear in the cumulative hazard between `knots`."""
        cumhaz = self.steps.cumhaz
        starts = self.steps.starts
        every = np.arange(len(self.variance))
        low = knots.searchsorted(every, "right") - 1
        high = np.minimum(low + 1, len(knots) - 1)
        same_stratum = knots[high] < np.repeat(starts[1:], np.diff(starts))
        span = np.where(same_stratum, cumhaz[knots[high]] - cumhaz[knots[low]], 0)
        share = np.divide(cumhaz - cumhaz[knots[low]], span, out=np.zeros(len(every)), where=span > 0)
        return drift[:, low] + share * (drift[:, high] - drift[:, low])


def drift_of(loss: CoxLoss, at: Evaluation, means: np.ndarray, cells: np.ndarray | None = None) -> np.ndarray:
    """Minus the derivative of the cumulative hazard in each coefficient, from the slots' means.

    It is columns x steps, or x `cells` if they are given.
    """
    inverse, _, steps = _hazards(loss, at)
    cells = steps if cells is None else cells
    hazard = inverse * loss.slot_events
    drift = np.empty((len(means), len(cells)))
    for j, column in enumerate(means):
        drift[j] = _cumulate(loss, column * hazard, cells)
    return drift


class Uncertainty:
    """The variance of a row's cumulative hazard: that of the baseline, and that which the coefficients pass on."""

    def __init__(self, baseline: Baseline, drift: np.ndarray, centre: np.ndarray, covariance: np.ndarray) -> None:
        scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
        # In these coordinates the coefficients' errors are independent, with variance 1.
        self._root = (vectors * np.sqrt(np.maximum(values, 0))).T * scale
        self._centre = centre
        self._drift = np.zeros((len(drift), drift.shape[1] + 1))
        self._drift[:, 1:] = self._root @ drift
        self._cumhaz = np.append(0, baseline.steps.cumhaz)
        self._variance = np.append(0, baseline.variance)

    def _whiten(self, x: np.ndarray) -> np.ndarray:
        return self._root @ (x - self._centre).T

    def error(self, x: np.ndarray, stop: np.ndarray, start: np.ndarray | int = 0) -> np.ndarray:
        """The standard error, per unit of risk, of the hazard between two `Baseline.positions` (times x rows)."""
        hazard = self._cumhaz[stop] - self._cumhaz[start]
        total = self._variance[stop] - self._variance[start]
        for z, drift in zip(self._whiten(x), self._drift, strict=True):
            total += (hazard * z - (drift[stop] - drift[start])) ** 2
        return np.sqrt(total + 0 * x.sum(axis=1))

    def along(
        self,
        x: np.ndarray,
        risk: np.ndarray,
        rows: np.ndarray,
        before: np.ndarray,
        after: np.ndarray,
        starts: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cumulative hazard and its error along paths, laid end to end, that begin at `starts`.

        Step k of them is taken by row `rows[k]`, between the positions `before[k]` and `after[k]`.
        """
        risk = risk[rows]

        def summed(values: np.ndarray) -> np.ndarray:
            running_sums(values := values * risk, starts)
            return values

        hazard = self._cumhaz[after] - self._cumhaz[before]
        total = summed((self._variance[after] - self._variance[before]) * risk)
        for z, drift in zip(self._whiten(x), self._drift, strict=True):
            total += summed(hazard * z[rows] - (drift[after] - drift[before])) ** 2
        return summed(hazard), np.sqrt(total)


class CoxCurves(StepCurves):
    """The curves of rows whose covariates are fixed. What the bands need is worked out when first asked for."""

    _by_row: ClassVar[tuple[str, ...]] = (*StepCurves._by_row, "_x")

    def __init__(
        self,
        baseline: Baseline,
        strata: np.ndarray,
        scores: np.ndarray,
        x: np.ndarray,
        index: pd.Index,
        uncertainty: Callable[[], Uncertainty],
    ) -> None:
        super().__init__(baseline.steps, strata, baseline.risk(scores, strata), index)
        self._whole = baseline
        self._x = x
        self._uncertainty = uncertainty

    def _without_errors(self) -> StepCurves:
        group = np.where(np.isnan(self._risk), -1, self._group)
        return StepCurves(self._baseline, group, self._risk, self.index)

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return self._uncertainty().error(self._x, self._whole.positions(self._group, times)) * self._risk


class PathCurves(StepCurves):
    """The curves of subjects whose covariates change. Each subject is a group."""

    def __init__(self, steps: Steps, errors: np.ndarray, known: np.ndarray, index: pd.Index) -> None:
        super().__init__(steps, np.where(known, np.arange(len(index)), -1), None, index)
        self._errors = errors

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return self._baseline.at(self._errors, self._group, times) * self._risk
