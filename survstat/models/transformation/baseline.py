"""The fitted baseline, what its standard errors need, and the curves made from them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat.curves.brackets import BracketedCurves, Brackets
from survstat.losses.baseline_hessian import crowded
from survstat.models.transformation.problem import TransformationProblem
from survstat.nonparametric.steps import Steps
from survstat.nonparametric.turnbull import middles
from survstat.results.restoring import starts_and_knots

_EXACT_CELLS = 250_000
_KNOTS = 1000


@dataclass(frozen=True, eq=False)
class Baseline:
    """The cumulative hazard or odds of a row at its stratum's centres, after each interval in which it rises.

    Stratum g has the steps from `starts[g]` up to `starts[g + 1]`. Its last step is its last time of follow-up.
    """

    left: np.ndarray
    right: np.ndarray
    values: np.ndarray
    starts: np.ndarray
    knots: np.ndarray  # the steps that the next two are given at; in a large fit, they are linear in between
    variance: np.ndarray  # of the logarithm, were the coefficients known
    drift: np.ndarray  # the logarithm's derivative in each coefficient, as columns x knots

    def __post_init__(self) -> None:
        for field in fields(self):
            getattr(self, field.name).flags.writeable = False

    @classmethod
    def of(cls, problem: TransformationProblem, beta: np.ndarray, ends: np.ndarray, design_effects: np.ndarray) -> Self:
        """Each stratum has its last time in `ends`, and what its variance is multiplied by in `design_effects`."""
        loss = problem.loss
        state = problem.at(beta)
        places = problem.loss.places
        values, slope = loss.baseline(state)
        dead = np.maximum.accumulate(np.where(places.certain, places.stratum, -1)) == places.stratum
        fatal = dead & ~np.append(False, dead[:-1] & (np.diff(places.stratum) == 0))
        kept = fatal | (~dead & loss.support(state)[places.node])
        stratum, left, right, node, _ = (part[kept] for part in places)

        # A flat step carries each curve to its last time.
        after = stratum.searchsorted(np.arange(len(ends)), "right")
        empty = np.diff(after, prepend=0) == 0
        short = empty | (np.append(-np.inf, middles(left, right))[after] < ends)
        where = after[short]
        starts = np.append(0, after + short.cumsum())
        node = np.insert(node, where, np.where(empty, loss.starts[:-1], np.append(0, node)[after])[short])
        fatal = np.insert(fatal[kept], where, (np.append(False, fatal[kept])[after] & ~empty)[short])
        left, right = (np.insert(end, where, ends[short]) for end in (left, right))

        knots = np.arange(len(node))
        if len(node) * (len(beta) + 1) > _EXACT_CELLS:
            some = crowded(starts, max(_KNOTS // len(ends), 50)).ravel()
            knots = np.unique(np.concatenate([some, starts[:-1], np.maximum(starts[1:] - 3, 0)]))
        curvature = problem.last_curvature(beta)
        place = curvature.place[node[knots]]
        slope = np.where(values > 0, slope, 0)[node[knots]]
        variance = loss.on_support(state, lambda network, _: network.variances())[place] * slope**2
        variance *= np.repeat(design_effects, np.diff(starts))[knots]
        steps = np.where(fatal, np.inf, values[node])
        return cls(left, right, steps, starts, knots, np.abs(variance), curvature.drift[:, place] * slope)

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray], strata: int, columns: int) -> Self:
        steps = arrays["values"].size
        count = arrays["knots"].size
        shapes = dict.fromkeys(("left", "right", "values"), (steps,)) | dict.fromkeys(("knots", "variance"), (count,))
        for name, shape in {**shapes, "starts": (strata + 1,), "drift": (columns, count)}.items():
            bad = np.isnan(arrays[name]) if name in ("left", "values") else ~np.isfinite(arrays[name])
            if arrays[name].shape != shape or bad.any():
                raise ValueError(f"its {name} do not match its formula")
        starts, knots = starts_and_knots(arrays, steps)
        values = arrays["values"]
        whole = {"starts": starts, "knots": knots}
        baseline = cls(**{field.name: arrays[field.name] for field in fields(cls)} | whole)
        falls = (values[1:] < values[:-1]) | (np.diff(baseline.steps.times) < 0)
        if np.delete(falls, baseline.starts[1:-1] - 1).any() or min(values.min(), arrays["variance"].min()) < 0:
            raise ValueError("its baseline does not rise")
        return baseline

    @cached_property
    def steps(self) -> Steps:
        return Steps(middles(self.left, self.right), self.values, self.starts)

    def brackets(self, covariance: np.ndarray) -> Brackets:
        """What bands are made from, given the coefficients' covariance."""
        variance = self.variance + (self.drift * (covariance @ self.drift)).sum(axis=0)
        error = np.sqrt(np.maximum(np.interp(np.arange(len(self.values)), self.knots, variance), 0))
        return Brackets(self.steps, self.left, self.right, error)

    @cached_property
    def strata(self) -> np.ndarray:
        """The stratum of each step."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


class HazardCurves(BracketedCurves):
    """S = exp(-risk * baseline)."""

    _by_row: ClassVar[tuple[str, ...]] = (*BracketedCurves._by_row, "_x")
    _conf_type = "log-log"

    def __init__(
        self,
        baseline: Baseline,
        strata: np.ndarray,
        scores: np.ndarray,
        x: np.ndarray,
        centres: np.ndarray,
        covariance: np.ndarray,
        brackets: Brackets,
        index: pd.Index,
    ) -> None:
        super().__init__(baseline.steps, strata, np.exp(np.clip(scores, -690, 690)), index)
        self._whole = baseline
        self._x = x
        self._centres = centres
        self._covariance = covariance
        self._brackets = brackets

    def _sensitivity(self, cumhaz: np.ndarray) -> np.ndarray:
        """The derivative of the cumulative hazard in the score."""
        return cumhaz

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        whole = self._whole
        x = self._x - self._centres[self._group]
        step = self._baseline.at(np.arange(float(len(whole.values))), self._group, times)
        used, which = np.unique(step, return_inverse=True)
        drift = np.reshape(
            [np.interp(used, whole.knots, column) for column in whole.drift], (len(whole.drift), len(used))
        )
        pull = self._covariance @ drift
        which = which.reshape(step.shape)
        total = (np.interp(used, whole.knots, whole.variance) + (drift * pull).sum(axis=0))[which]
        total += np.einsum("ij,ij->i", x @ self._covariance, x)
        for column, values in zip(x.T, pull, strict=True):
            total += 2 * column * values[which]
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.maximum(total, 0)) * self._sensitivity(self._cumhaz(times))


class OddsCurves(HazardCurves):
    """S = 1 / (1 + risk * baseline)."""

    _conf_type = "logit"

    @staticmethod
    def _link(scaled: np.ndarray) -> np.ndarray:
        return np.log1p(scaled)

    @staticmethod
    def _unlink(cumhaz: np.ndarray) -> np.ndarray:
        return np.expm1(cumhaz)

    def _sensitivity(self, cumhaz: np.ndarray) -> np.ndarray:
        return 0.0 - np.expm1(-cumhaz)
