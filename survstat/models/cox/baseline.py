"""Breslow's and Efron's baseline hazard: see "The baseline hazard" in docs/methods/cox.md."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from survstat.curves.step import StepCurves
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.losses.risk_sets import running_sums
from survstat.nonparametric.steps import Steps
from survstat.results.codecs import require_order_within, require_starts
from survstat.results.saving import Codec, Reader, Writer, require

_SAVED_CELLS = 250_000  # a table with a value for each step is saved whole up to 2 MB
_SAVED_STEPS = 2000  # of a larger table; interpolating between them moves standard errors by under 0.2%
_LEAST_SAVED_STEPS = 100  # in each stratum
_SAVED_KEYS = ("times", "cumhaz", "starts", "levels", "variance")
_LEAST_SHARE = 1e-7  # of a running sum: a term above it is known to 1e-9, and a ratio of two to within this
_LEAST_LOG_RISK = -690  # exp of this is still a normal double
_MOST_LOG_RISK = 300  # the square of exp of this is still finite


@dataclass(frozen=True, eq=False)
class Baseline:
    """The cumulative hazard of each stratum, at the times at which its rows end.

    Attributes
    ----------
    steps : Steps
        The times and the cumulative hazards of the strata, end to end.
    log_scale : ndarray
        For each stratum, the score of a row that has this hazard. It is chosen to keep that within floating point.
    variance : ndarray or None
        The variance of the cumulative hazard at each step, were the coefficients known.
    """

    steps: Steps
    log_scale: np.ndarray
    variance: np.ndarray | None = None

    @classmethod
    def of(cls, loss: CoxLoss, at: Evaluation, design_effect: float | None = None) -> Self:
        """The estimate at some scores.

        A robust fit has sampling weights, and a `design_effect` by which its clusters raise the variance.
        """
        inverse, log_scale = inverse_denominators(loss, at)
        cells = step_cells(loss)
        squared_events = loss.slot_events if design_effect is None else design_effect * _squared_weights(loss)
        cumhaz = _cumulate(loss, loss.slot_events * inverse, cells)
        variance = _cumulate(loss, squared_events * inverse**2, cells)
        return cls(Steps(loss.times[cells], cumhaz, cells.searchsorted(loss.cell_starts)), log_scale, variance)

    @cached_property
    def design_effect(self) -> float:
        """That which `of` was given, or less if every event is tied: a lone event's jump is else its own error."""
        assert self.variance is not None
        jumps = self.steps.increments()
        variances = Steps(self.steps.times, self.variance, self.steps.starts).increments()
        is_precise = (jumps > 0) & (variances > _LEAST_SHARE * self.variance)
        found = float(np.max(variances[is_precise] / jumps[is_precise] ** 2, initial=1))
        return found if found > 1 + _LEAST_SHARE else 1.0

    def arrays(self) -> dict[str, np.ndarray]:
        """What a saved model keeps, under its keys in the file."""
        steps = self.steps
        arrays = {"times": steps.times, "cumhaz": steps.cumhaz, "starts": steps.starts, "levels": self.log_scale}
        return arrays if self.variance is None else arrays | {"variance": self.variance}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], n_strata: int, finite: bool = True) -> Self:
        """The baseline from its saved `arrays`, or a ValueError. Unless `finite`, its hazard may become infinite."""
        n_strata = max(n_strata, 1)
        times = arrays["times"]
        cumhaz = arrays["cumhaz"]
        log_scale = arrays["levels"]
        variance = arrays.get("variance")
        starts = arrays["starts"]
        require(
            starts.shape == (n_strata + 1,) and log_scale.shape == (n_strata,), "its strata do not match its formula"
        )
        require_starts("strata", starts, times.size)
        require((starts == np.floor(starts)).all(), "its strata cannot be right")
        starts = starts.astype(np.intp)
        tables = [cumhaz] if variance is None else [cumhaz, variance]
        require(all(each.shape == (times.size,) for each in (times, *tables)), "its baseline does not match its times")
        bounded = [times, log_scale, *tables] if finite else [times, log_scale]
        require(all(np.isfinite(each).all() for each in bounded), "its baseline hazard is not finite")
        _require_rising_within(times, starts, least=-np.inf)
        for table in tables:
            _require_rising_within(table, starts)
        return cls(Steps(times, cumhaz, starts), log_scale, variance)

    def risk(self, scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """What multiplies the cumulative hazard of rows with these scores."""
        return np.exp(np.clip(scores - self.log_scale[strata], _LEAST_LOG_RISK, _MOST_LOG_RISK))

    def curves(self, scores: np.ndarray, strata: np.ndarray, index: pd.Index) -> StepCurves:
        """Survival curves, without standard errors. A row whose stratum is -1 is missing."""
        return StepCurves(self.steps, strata, self.risk(scores, strata), index)

    def positions(self, strata: np.ndarray, times: np.ndarray) -> np.ndarray:
        """1 + the step in force at `times` (as `Steps.at` takes them), or 0 before the first."""
        return self.steps.at(np.arange(1.0, len(self.steps.times) + 1), strata, times).astype(np.intp)

    def kept_steps(self, columns: int) -> np.ndarray:
        """The steps at which a saved model keeps a table of so many `columns`.

        A small table is kept whole. Those of a large one are densest at the two ends of each stratum.
        """
        steps = self.steps
        size = len(steps.times)
        if size * columns <= _SAVED_CELLS:
            return np.arange(size)
        kept = []
        for start, stop in zip(steps.starts[:-1], steps.starts[1:], strict=True):
            jumps = start + np.flatnonzero(np.diff(steps.cumhaz[start:stop], prepend=0))
            count = max(_SAVED_STEPS * (stop - start) // size, _LEAST_SAVED_STEPS)
            if len(jumps) > count:
                from_end = np.geomspace(1, len(jumps), count // 2).astype(int)
                jumps = jumps[np.concatenate([from_end - 1, -from_end])]
            kept += [jumps, np.array([start])]
        return np.unique(np.concatenate(kept))

    def check_kept_steps(self, kept: np.ndarray) -> None:
        """Refuse saved, rising `kept` steps unless they are among these steps, and have each stratum's first."""
        within = kept[0] >= 0 and kept[-1] < len(self.steps.times)
        require(within and np.isin(self.steps.starts[:-1], kept).all(), "its strata do not match its baseline hazard")

    def interpolate(self, kept: np.ndarray, table: np.ndarray) -> np.ndarray:
        """A `table` of columns x `kept` steps at every step, taken to be linear in the cumulative hazard."""
        cumhaz = self.steps.cumhaz
        starts = self.steps.starts
        before = kept.searchsorted(np.arange(len(cumhaz)), "right") - 1
        after = np.minimum(before + 1, len(kept) - 1)
        same_stratum = kept[after] < np.repeat(starts[1:], np.diff(starts))
        span = np.where(same_stratum, cumhaz[kept[after]] - cumhaz[kept[before]], 0)
        share = np.divide(cumhaz - cumhaz[kept[before]], span, out=np.zeros(len(cumhaz)), where=span > 0)
        return table[:, before] + share * (table[:, after] - table[:, before])


@dataclass(frozen=True)
class BaselineCodec(Codec):
    """Saves a `Baseline` among its owner's arrays. Unless `finite`, its hazard may become infinite."""

    finite: bool = True

    def write(self, file: Writer, key: str, value: Baseline) -> None:
        for name, array in value.arrays().items():
            file.put_array(name, array)

    def read(self, file: Reader, key: str) -> Baseline:
        arrays = {name: file.array(name) for name in _SAVED_KEYS if file.has_array(name)}
        return Baseline.restore(arrays, file.sizes["strata"], self.finite)


def _require_rising_within(table: np.ndarray, starts: np.ndarray, least: float = 0) -> None:
    """Refuse a saved `table` that is below `least`, or whose last axis falls anywhere but at a stratum's start."""
    require((table >= least).all(), "its baseline hazard is out of range")
    require_order_within("baseline's values", table, starts, "not falling")


def step_cells(loss: CoxLoss) -> np.ndarray:
    """The cells that are steps of the baseline: those in which some row ends."""
    return np.flatnonzero(np.bincount(loss.cell))


def cumhaz_derivative(loss: CoxLoss, at: Evaluation, cells: np.ndarray) -> Callable[[np.ndarray, float], np.ndarray]:
    """The map from a column and its centre to minus the derivative, in its coefficient, of the hazard at `cells`."""
    hazard = inverse_denominators(loss, at)[0] * loss.slot_events
    layers = loss.weighted(at)

    def derivative(column: np.ndarray, centre: float) -> np.ndarray:
        means = np.empty(len(hazard))
        loss.means(layers, column, centre, means)
        means *= hazard
        return _cumulate(loss, means, cells)

    return derivative


def _cumulate(loss: CoxLoss, by_slot: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The sum of `by_slot` over the stratum's slots up to the end of each of the `cells`."""
    totals = np.bincount(loss.slot_cell, by_slot, len(loss.times))
    running_sums(totals, loss.cell_starts)
    return totals[cells]


def inverse_denominators(loss: CoxLoss, at: Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """Each slot's inverse denominator, relative to that of its stratum's middle slot; and the logs of those."""
    log_inverse = np.zeros(loss.sums.n_slots)
    for _, inverse, shift in at.layers:
        with np.errstate(divide="ignore"):
            np.copyto(log_inverse, np.log(inverse) - shift, where=inverse > 0)
    starts = loss.slot_starts[loss.cell_starts]
    middles = np.minimum((starts[:-1] + starts[1:]) // 2, len(log_inverse) - 1)
    log_scale = -log_inverse[middles]
    return np.exp(np.minimum(log_inverse + np.repeat(log_scale, np.diff(starts)), _MOST_LOG_RISK)), log_scale


def _squared_weights(loss: CoxLoss) -> np.ndarray:
    """Each slot's share of the squared weights of its cell's events."""
    by_cell = np.bincount(loss.cell, loss.observed**2, len(loss.times))
    return by_cell[loss.slot_cell] / np.diff(loss.slot_starts)[loss.slot_cell]
