"""The fitted baseline, and what its standard errors need."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from survstat.curves.brackets import Brackets
from survstat.curves.deviations import STEP, Move, Query, by_unit, stretches
from survstat.losses.baseline_hessian import BaselineHessian, logit_spaced
from survstat.losses.transformation import State, TransformationLoss
from survstat.models.transformation.problem import TransformationProblem
from survstat.nonparametric.steps import Steps
from survstat.nonparametric.turnbull import middles
from survstat.results.codecs import Array, require_order_within, require_starts
from survstat.results.saving import Reader, require, saved

_EXACT_CELLS = 250_000  # the variance and the derivatives are kept at every step up to 2 MB
_KEPT_STEPS = 1000  # of a larger table, over all the strata
_LEAST_KEPT_STEPS = 50  # in each stratum
_LAST_STEPS = 3  # a stratum's last two steps may be infinite and flat, so the one before them is kept too
_TOLERANCE = 1e-8  # of a solution with the baseline's Hessian


class _Layout(NamedTuple):
    """The steps of a baseline."""

    left: np.ndarray
    right: np.ndarray
    starts: np.ndarray
    node: np.ndarray  # the loss's node that has each step's value
    infinite: np.ndarray


@dataclass(frozen=True, eq=False)
class IntervalBaseline:
    """The cumulative hazard or odds of a row at its stratum's centres, after each interval in which it rises.

    Attributes
    ----------
    left, right, values : ndarray
        Each step's interval, and the baseline after it.
    starts : ndarray
        Stratum g has the steps from `starts[g]` up to `starts[g + 1]`. Its last step is its last time of follow-up.
    kept_steps : ndarray
        The steps that the next two are given at. In a large fit, they are linear in between.
    variance : ndarray
        That of the baseline's logarithm, were the coefficients known.
    dlog_dbeta : ndarray
        The logarithm's derivative in each coefficient, as columns x kept steps.
    """

    left: np.ndarray = field(metadata=saved(Array("steps", infinite=True)))
    right: np.ndarray = field(metadata=saved(Array("steps")))
    values: np.ndarray = field(metadata=saved(Array("steps", least=0, infinite=True)))
    starts: np.ndarray = field(metadata=saved(Array("strata + 1", dtype=np.intp)))
    kept_steps: np.ndarray = field(
        metadata=saved(Array("kept", least=0, most="steps - 1", dtype=np.intp, order="rising"), "knots")
    )
    variance: np.ndarray = field(metadata=saved(Array("kept", least=0)))
    dlog_dbeta: np.ndarray = field(metadata=saved(Array("columns", "kept"), "drift"))

    def __post_init__(self) -> None:
        for each in fields(self):
            getattr(self, each.name).flags.writeable = False

    @classmethod
    def of(cls, problem: TransformationProblem, beta: np.ndarray, design_effects: np.ndarray | None = None) -> Self:
        """The baseline at a fit. A robust one has `design_effects`, which multiply each stratum's variance."""
        loss = problem.loss
        state = problem.at(beta)
        layout = _lay_out(loss, state, problem.last_times)
        kept = _kept_steps(layout.starts, len(beta) + 1)
        values, log_slope = loss.baseline(state)
        log_slope = np.where(values > 0, log_slope, 0)[layout.node[kept]]
        curvature = problem.curvature_at_fit(beta)
        place = curvature.place[layout.node[kept]]
        variance = loss.on_support(state, lambda hessian, _: hessian.variances())[place] * log_slope**2
        if design_effects is not None:
            variance *= np.repeat(design_effects, np.diff(layout.starts))[kept]
        return cls(
            left=layout.left,
            right=layout.right,
            values=np.where(layout.infinite, np.inf, values[layout.node]),
            starts=layout.starts,
            kept_steps=kept,
            variance=np.abs(variance),
            dlog_dbeta=curvature.dcumhaz_dbeta[:, place] * log_slope,
        )

    def _check_saved(self, file: Reader) -> None:
        require_starts("starts", self.starts, len(self.values))
        require(np.isin(self.starts[:-1], self.kept_steps).all(), "its strata do not match its baseline")
        require_order_within("baseline's values", self.values, self.starts, "not falling")
        require_order_within("baseline's times", self.steps.times, self.starts, "not falling")

    @cached_property
    def steps(self) -> Steps:
        """The baseline as a step function that rises at the middle of each interval."""
        return Steps(middles(self.left, self.right), self.values, self.starts)

    @cached_property
    def strata(self) -> np.ndarray:
        """The stratum of each step."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def n_jumps(self) -> int:
        """The number of steps at which it rises."""
        before = np.append(0, self.values[:-1])
        before[self.starts[:-1]] = 0
        return int(np.count_nonzero(self.values > before))

    def moves(self, problem: TransformationProblem, beta: np.ndarray, strata: np.ndarray, query: Query) -> list[Move]:
        """Those of the logarithm, were the coefficients known, for rows in these `strata`. The times must be exact.

        The jumps are not independent, so each move is the regression on the value at the end of one stretch, given the
        values at the ends of the earlier ones.
        """
        loss = problem.loss
        state = problem.at(beta)
        node = _lay_out(loss, state, problem.last_times).node
        values, log_slope = loss.baseline(state)
        log_slope = np.where(values > 0, log_slope, 0)[node]
        is_finite = self.values < np.inf
        jumps = Steps(self.steps.times, np.where(is_finite, self.values, 0), self.starts).increments()
        moving = np.flatnonzero((jumps > 0) & np.isin(self.strata, strata))
        stretch = stretches(self.steps.times[moving], self.strata[moving], jumps[moving], query)
        variance = np.interp(np.arange(len(node)), self.kept_steps, self.variance)

        def solved(hessian: BaselineHessian, places: np.ndarray) -> list[np.ndarray]:
            place = places[node]
            directions: list[np.ndarray] = []
            for k in range(stretch.max(initial=-1) + 1):
                own = moving[stretch == k]
                ends = own[np.diff(self.strata[own], append=-1) != 0]  # one for each stratum, which share the solution

                def at_end(table: np.ndarray, ends: np.ndarray = ends) -> np.ndarray:
                    return np.bincount(self.strata[ends], table[ends], len(self.starts))[self.strata]

                unit = np.bincount(place[ends], log_slope[ends], hessian.size)
                covariance = hessian.solve(unit, _TOLERANCE)[place] * log_slope
                covariance *= _ratio(at_end(variance), at_end(covariance))  # by any design effect
                for earlier in directions:
                    covariance -= earlier * at_end(earlier)
                directions.append(_ratio(covariance, np.sqrt(np.maximum(at_end(covariance), 0))))
            return directions

        directions = loss.on_support(state, solved)
        return [move for each in directions for move in by_unit(STEP * each, self.strata, strata, query)]

    def brackets(self, covariance: np.ndarray) -> Brackets:
        """What bands are made from, given the coefficients' covariance."""
        variance = self.variance + (self.dlog_dbeta * (covariance @ self.dlog_dbeta)).sum(axis=0)
        error = np.sqrt(np.maximum(np.interp(np.arange(len(self.values)), self.kept_steps, variance), 0))
        return Brackets(self.steps, self.left, self.right, error)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


def _lay_out(loss: TransformationLoss, state: State, last_times: np.ndarray) -> _Layout:
    """A step for each jump, up to a stratum's first infinite one, and a flat one that carries it to its last time."""
    jumps = loss.places
    is_over = np.maximum.accumulate(np.where(jumps.certain, jumps.stratum, -1)) == jumps.stratum
    infinite = is_over & ~np.append(False, is_over[:-1] & (np.diff(jumps.stratum) == 0))
    kept = infinite | (~is_over & loss.support(state)[jumps.node])
    infinite = infinite[kept]
    left = jumps.left[kept]
    right = jumps.right[kept]
    node = jumps.node[kept]

    stops = jumps.stratum[kept].searchsorted(np.arange(len(last_times)), "right")
    is_empty = np.diff(stops, prepend=0) == 0
    ends_early = is_empty | (np.append(-np.inf, middles(left, right))[stops] < last_times)
    last_node = np.where(is_empty, loss.starts[:-1], np.append(0, node)[stops])
    last_infinite = np.append(False, infinite)[stops] & ~is_empty

    def extended(values: np.ndarray, by_stratum: np.ndarray) -> np.ndarray:
        return np.insert(values, stops[ends_early], by_stratum[ends_early])

    return _Layout(
        left=extended(left, last_times),
        right=extended(right, last_times),
        starts=np.append(0, stops + ends_early.cumsum()),
        node=extended(node, last_node),
        infinite=extended(infinite, last_infinite),
    )


def _kept_steps(starts: np.ndarray, columns: int) -> np.ndarray:
    """The steps at which to keep a table of so many `columns`."""
    if starts[-1] * columns <= _EXACT_CELLS:
        return np.arange(starts[-1])
    some = logit_spaced(starts, max(_KEPT_STEPS // (len(starts) - 1), _LEAST_KEPT_STEPS)).ravel()
    return np.unique(np.concatenate([some, starts[:-1], np.maximum(starts[1:] - _LAST_STEPS, 0)]))
