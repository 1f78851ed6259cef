"""The curves of a Markov model with proportional hazards for each transition."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from survstat._util.ordering import distinct_rows
from survstat.curves.deviations import (
    AREA_PARTS,
    INCIDENCE_PARTS,
    STEP,
    Deviation,
    NoCovarianceError,
    Query,
    Units,
    by_unit,
    damped,
    hazard_moves,
    moved_hazard,
    note,
)
from survstat.curves.occupancy import Members, MultiStateCurves
from survstat.curves.occupancy_kernel import Walk
from survstat.linear.matrix import DesignMatrix

_BLOCK_CELLS = 2_000_000  # of a temporary table of rows x transitions x coefficients: 16 MB


class TransitionHazards(NamedTuple):
    """The jumps of the baseline hazards, in order of stratum, time and baseline. A *step* has those of one time."""

    pairs: np.ndarray  # transitions x (the state left, the state entered)
    times: np.ndarray  # by step
    step_starts: np.ndarray  # each stratum's first step, and then their number
    jump_starts: np.ndarray  # each step's first jump, and then their number
    transition: np.ndarray  # by jump, as are the rest
    baseline: np.ndarray
    hazard: np.ndarray
    position: np.ndarray  # among the steps of the baselines as they were estimated


class HazardErrors(NamedTuple):
    """What is uncertain about the jumps. A *direction* is one in which the coefficients vary independently."""

    variance: np.ndarray  # by jump, were the coefficients known and the rows independent
    shared: np.ndarray  # jumps x the independent ways in which clusters move all a stratum's jumps together
    slopes: np.ndarray  # jumps x directions: minus the derivative
    directions: Callable[[DesignMatrix], np.ndarray]  # gives rows x transitions x directions: that of the log risk


def _itself(hazards: TransitionHazards) -> TransitionHazards:
    return hazards


def _no_errors() -> HazardErrors:
    raise NoCovarianceError


@dataclass(frozen=True, eq=False)
class Subjects:
    """Rows on their way through the states. The tables of the model are made when they are first asked for.

    Attributes
    ----------
    hazards, errors : callable
        Each gives its table.
    group : ndarray
        Each row's stratum, or -1 if it is missing.
    risks, p0 : ndarray
        Rows x transitions: what multiplies each baseline. Rows x states: the chances to begin with.
    matrix : DesignMatrix
        The rows' covariates.
    origin, after : float
        Where time in a state is counted from; and the time up to which jumps are passed over.
    """

    hazards: Callable[[], TransitionHazards]
    errors: Callable[[], HazardErrors]
    group: np.ndarray
    risks: np.ndarray
    p0: np.ndarray
    matrix: DesignMatrix
    origin: float
    after: float

    def take(self, rows: np.ndarray | slice) -> Self:
        by_row = {"group": self.group[rows], "risks": self.risks[rows], "p0": self.p0[rows]}
        return replace(self, matrix=self.matrix.take(rows), **by_row)  # type: ignore[arg-type]

    def without_errors(self) -> Self:
        """The rows with no hold on their fit."""
        return replace(self, hazards=partial(_itself, self.hazards()), errors=_no_errors)

    def values(self, times: np.ndarray, members: Members, area: bool = False) -> np.ndarray:
        """The chance of these states at `times`, as curves take them, or its integral from the origin."""
        note(np.append(times, self.after), AREA_PARTS if area else INCIDENCE_PARTS)
        if times.shape[1] > 1 or len(self.group) < 2:
            return self._walked(times, members, area, Walk.values)
        distinct, place = distinct_rows([self.group.astype(float), *self.risks.T, *self.p0.T])
        return self.take(distinct)._walked(times, members, area, Walk.values)[:, place]

    def standard_errors(self, times: np.ndarray, members: Members, area: bool = False) -> np.ndarray:
        """Those of `values`."""
        errors = self.errors()
        slopes = np.hstack([errors.slopes, errors.shared]) if errors.shared.size else errors.slopes
        size = max(_BLOCK_CELLS // max(self.risks.shape[1] * slopes.shape[1], 1), 1)
        result = np.empty((len(times), len(self.group)))
        for first in range(0, len(self.group), size):
            rows = slice(first, first + size)
            some = self.take(rows)
            directions = np.zeros((*some.risks.shape, slopes.shape[1]))
            directions[..., : errors.slopes.shape[1]] = np.nan_to_num(errors.directions(some.matrix))
            own = times if times.shape[1] == 1 else times[:, rows]
            result[:, rows] = some._walked(own, members, area, Walk.errors, directions, errors.variance, slopes)
        return result

    def deviations(self, query: Query) -> Iterator[tuple[Subjects, Units]]:
        """The rows under a model that has been moved, as for `curves.deviations.Deviation`."""
        hazards = self.hazards()
        errors = self.errors()

        def moved(jumps: np.ndarray, risks: np.ndarray = self.risks) -> Subjects:
            return replace(self, hazards=partial(_itself, hazards._replace(hazard=jumps)), risks=risks)

        log_risks = np.nan_to_num(errors.directions(self.matrix))
        for k, slopes in enumerate(errors.slopes.T):
            yield (
                moved(moved_hazard(hazards.hazard, -slopes), self.risks * np.exp(damped(STEP * log_risks[..., k]))),
                None,
            )

        step = np.repeat(np.arange(len(hazards.times)), np.diff(hazards.jump_starts))
        stratum = hazards.step_starts.searchsorted(step, "right") - 1
        for together in STEP * errors.shared.T:
            for shift, units in by_unit(together, stratum, self.group, query):
                yield moved(hazards.hazard + shift), units

        # Transitions and strata may share a baseline, whose jumps are moved once: with the first transition to use it.
        first_user = np.full(hazards.baseline.max(initial=0) + 1, len(hazards.pairs))
        np.minimum.at(first_user, hazards.baseline, hazards.transition)
        for transition in np.unique(first_user[hazards.baseline]):
            own = np.flatnonzero(first_user[hazards.baseline] == transition)
            _, examples, copies = np.unique(hazards.position[own], return_index=True, return_inverse=True)
            jumps = own[examples]
            baseline_of = np.full(len(hazards.step_starts), -1)  # by stratum, and last for a missing row
            baseline_of[stratum[own]] = hazards.baseline[own]
            tables = hazards.times[step[jumps]], hazards.baseline[jumps], errors.variance[jumps]
            for shift, units in hazard_moves(*tables, baseline_of[self.group], query):
                yield moved(hazards.hazard + np.bincount(own, shift[copies], len(step))), units

    def _walked(
        self, times: np.ndarray, members: Members, area: bool, run: Callable[..., np.ndarray], *tables: np.ndarray
    ) -> np.ndarray:
        hazards = self.hazards()
        chosen = np.bincount(np.array(members, dtype=np.intp), minlength=self.p0.shape[1]).astype(float)
        known = self.group >= 0
        early = np.append(0, np.cumsum(hazards.times <= self.after))
        firsts = (hazards.step_starts[:-1] + np.diff(early[hazards.step_starts]))[self.group]
        stops = np.where(known, hazards.step_starts[1:][self.group], 0)
        order = times.argsort(axis=0)
        shape = (len(times), len(known))
        at = np.broadcast_to(np.take_along_axis(times, order, axis=0).astype(float), shape)
        walk = Walk(hazards, chosen, area, self.origin)
        in_order = run(walk, np.ascontiguousarray(self.risks), self.p0, firsts, stops, at, *tables)
        result = np.empty(shape)
        np.put_along_axis(result, order, in_order, axis=0)
        np.copyto(result, np.nan, where=np.isnan(times) | ~known)
        return np.maximum(result, 0, out=result)


class TransitionCurves(MultiStateCurves):
    """Each row's p(t) = p(t-) exp(A), where A has the jumps of its hazards at t. `ends` is by stratum."""

    _conf_type = "log-log"

    def __init__(
        self, subjects: Subjects, index: pd.Index, states: tuple[str, ...], absorbing: np.ndarray, ends: np.ndarray
    ) -> None:
        super().__init__(index, np.empty(0), states, absorbing)
        del self.times  # they are worked out when they are wanted
        self._subjects = subjects
        self._ends = ends

    @cached_property
    def times(self) -> np.ndarray:  # type: ignore[override]
        subjects = self._subjects
        hazards = subjects.hazards()
        used = np.bincount(subjects.group + 1, minlength=len(self._ends) + 1)[1:] > 0
        used |= not used.any()
        times = np.append(hazards.times[np.repeat(used, np.diff(hazards.step_starts))], self._ends[used])
        return np.union1d(times[times > subjects.origin], [subjects.origin])

    def _take(self, rows: np.ndarray | slice) -> Self:
        picked = copy.copy(self)
        vars(picked).pop("times", None)
        picked.index = self.index[rows]
        picked._subjects = self._subjects.take(rows)
        return picked

    def _without_errors(self) -> Self:
        bare = copy.copy(self)
        bare._subjects = self._subjects.without_errors()
        return bare

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        for subjects, units in self._subjects.deviations(query):
            moved = copy.copy(self)
            moved._subjects = subjects
            yield Deviation(moved, units)

    def _first_time(self) -> float:
        return self._subjects.origin

    def _end(self) -> np.ndarray:
        return np.maximum(self._ends[None, self._subjects.group], self._subjects.origin)

    def _tail_marks(self) -> np.ndarray:
        """Each stratum has its own, so that a row's tail does not depend on the other rows."""
        groups, examples, place = np.unique(self._subjects.group, return_index=True, return_inverse=True)
        marks = [MultiStateCurves._tail_marks(self._take(examples[k : k + 1])) for k in range(len(groups))]
        return np.hstack(marks)[:, place] if marks else super()._tail_marks()

    def _occupancy(self, times: np.ndarray, members: Members) -> np.ndarray:
        return np.minimum(self._subjects.values(times, members), 1)

    def _occupancy_error(self, times: np.ndarray, members: Members) -> np.ndarray:
        return self._subjects.standard_errors(times, members)

    def _time_in(self, tau: np.ndarray, members: Members) -> np.ndarray:
        return self._subjects.values(tau, members, area=True)

    def _time_in_error(self, tau: np.ndarray, members: Members) -> np.ndarray:
        return self._subjects.standard_errors(tau, members, area=True)
