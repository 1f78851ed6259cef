"""Curves along covariates that change: each subject's hazard is pieced together from those of its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.curves.arguments import pick_rows
from survstat.curves.base import SurvivalCurves
from survstat.curves.conditional import ConditionalCurves
from survstat.curves.deviations import Deviation, Query
from survstat.curves.occupancy import MultiStateCurves
from survstat.data.subject_rows import SubjectRows
from survstat.data.surv import Surv
from survstat.nonparametric.product_limit import running_sum

_BLOCK_CELLS = 4_000_000  # times x pieces of temporary arrays: 32 MB


class Pieces(NamedTuple):
    """Subjects' rows, in order of subject and time. As in R they are laid end to end, so any gap is left out."""

    row: np.ndarray  # the position that each had in the data
    subject: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    left_out: np.ndarray  # the time by which the subject's clock is then behind the model's
    known: np.ndarray  # by subject: whether all its rows have their times and their covariates
    labels: pd.Index

    @classmethod
    def of(cls, y: Surv, complete: np.ndarray, subject: np.ndarray, labels: pd.Index) -> Pieces:
        if y.entry is None:
            raise InputError("id needs a model of Surv(start, stop, status), so that each row has a stretch of time")
        known = np.bincount(subject, ~complete | y.isna(), len(labels)) == 0
        rows = SubjectRows.of(subject, np.where(known[subject], y.entry, 0.0), np.where(known[subject], y.time, 0.0))
        rows.refuse_overlaps(labels)
        left_out = running_sum(rows.gaps(), _bounds(rows.subject, len(labels)))
        return cls(rows.row, rows.subject, rows.start, rows.stop, left_out, known, labels)

    @property
    def bounds(self) -> np.ndarray:
        """Subject k has the pieces from `bounds[k]` up to `bounds[k + 1]`."""
        return _bounds(self.subject, len(self.labels))

    def of_subjects(self, subjects: np.ndarray | slice) -> tuple[Pieces, np.ndarray]:
        """Those of some subjects, and their positions among these."""
        bounds = self.bounds
        counts = np.diff(bounds)[subjects]
        subject = np.repeat(np.arange(len(counts)), counts)
        picked = np.arange(len(subject)) + (bounds[1:][subjects] - counts.cumsum())[subject]
        by_piece = {name: getattr(self, name)[picked] for name in ("row", "start", "stop", "left_out")}
        return Pieces(subject=subject, known=self.known[subjects], labels=self.labels[subjects], **by_piece), picked


def _bounds(subject: np.ndarray, count: int) -> np.ndarray:
    return subject.searchsorted(np.arange(count + 1))


def pieced_curves(of_rows: SurvivalCurves, pieces: Pieces) -> SurvivalCurves:
    """A curve for each subject, from the curves of the `pieces`, or a refusal if that has no meaning."""
    if of_rows.subdistribution:
        raise InputError(
            "id has no meaning for a Fine-Gray model, whose hazard also covers those who have had a competing event, "
            "and so have no covariates to follow: fit coxph to the causes, or use landmark"
        )
    if isinstance(of_rows, MultiStateCurves) and len(of_rows.states) > len(of_rows.causes) + 1:
        raise InputError(
            "id cannot follow a subject through a multi-state model, since its covariates would depend on the state "
            "that it is in: use p0 and start_time for a forecast from a given state, or landmark"
        )
    return PiecedCurves(of_rows, pieces, goes_on=not of_rows.steps)


class PiecedCurves(SurvivalCurves):
    """Over each piece, a subject has the hazards of that piece's curve in `inner`, of every cause.

    Past its last piece the curve is flat, or if it `goes_on`, keeps that piece's covariates.
    """

    def __init__(self, inner: SurvivalCurves, pieces: Pieces, goes_on: bool) -> None:
        self.index = pieces.labels
        self.steps = inner.steps
        self.causes = inner.causes
        self._step_width = inner._step_width
        self._conf_type = inner._conf_type
        self._inner = inner
        self._pieces = pieces
        self._goes_on = goes_on
        self._bounds = pieces.bounds
        self._lasts = self._bounds[1:] - 1
        self._start = pieces.start[None]
        self._stop = pieces.stop[None].copy()
        if goes_on:
            self._stop[0, self._lasts] = np.inf
        self._nan_if_unknown = np.where(pieces.known, 0.0, np.nan)

    @cached_property
    def times(self) -> np.ndarray:  # type: ignore[override]
        pieces = self._pieces
        own = self._inner.times
        times = [own[:1], pieces.stop - pieces.left_out]
        for lag in np.unique(pieces.left_out):
            lagging = pieces.left_out == lag
            times.append(own[(own > pieces.start[lagging].min()) & (own <= pieces.stop[lagging].max())] - lag)
        return np.unique(np.concatenate(times))

    @cached_property
    def _onward(self) -> ConditionalCurves:
        """Each piece's curve from its start."""
        return ConditionalCurves(self._inner, self._start)

    @cached_property
    def _spent(self) -> np.ndarray:
        """The subject's cumulative hazard at the start of each piece."""
        whole = np.roll(self._onward._cumhaz(self._pieces.stop[None])[0], 1)
        whole[self._bounds[:-1]] = 0
        has_ended = running_sum((whole == np.inf) * 1.0, self._bounds) > 0
        return np.where(has_ended, np.inf, running_sum(whole, self._bounds))[None]

    @cached_property
    def _reaching(self) -> np.ndarray:
        """The chance of reaching each piece. Its own curve may have ended before it, and then adds nothing."""
        return np.exp(-self._spent)

    def _on_clock(self, times: np.ndarray) -> np.ndarray:
        """The subjects' times on the clock of each of their pieces."""
        return pick_rows(times, self._pieces.subject) + self._pieces.left_out

    def _within(self, times: np.ndarray) -> np.ndarray:
        return self._on_clock(times).clip(self._start, self._stop)

    def _total(self, by_piece: Callable[[np.ndarray], np.ndarray], times: np.ndarray) -> np.ndarray:
        """The sum over each subject's pieces of a function of some of the `times`."""
        totals = np.empty((len(times), len(self)))
        size = max(_BLOCK_CELLS // max(len(self._inner), 1), 1)
        for first in range(0, len(times) if len(self) else 0, size):
            values = by_piece(times[first : first + size])
            totals[first : first + size] = np.add.reduceat(values, self._bounds[:-1], axis=1)
        return totals + self._nan_if_unknown

    def _so_far(self, since_start: Callable[[np.ndarray], np.ndarray], times: np.ndarray) -> np.ndarray:
        """The total of something that builds up over each piece that has begun, and that the subject can reach."""

        def by_piece(some: np.ndarray) -> np.ndarray:
            within = self._within(some)
            return np.where((within == self._start) | (self._spent == np.inf), 0, since_start(within))

        return self._total(by_piece, times)

    def _in_force(self, onward: Callable[[np.ndarray], np.ndarray], times: np.ndarray) -> np.ndarray:
        """A function's value in the piece that holds each time, or 0 if none does."""

        def by_piece(some: np.ndarray) -> np.ndarray:
            own = self._on_clock(some)
            return np.where((own <= self._start) | (own > self._stop), 0, onward(self._within(some)))

        return self._total(by_piece, times)

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        return self._so_far(self._onward._cumhaz, times)

    def _survival(self, times: np.ndarray) -> np.ndarray:
        return np.exp(-self._cumhaz(times))

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return self._in_force(self._onward._hazard, times)

    def _density(self, times: np.ndarray) -> np.ndarray:
        return self._in_force(lambda own: self._reaching * self._onward._density(own), times)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        return self._so_far(lambda own: self._reaching * self._onward._incidence(own, k), times)

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        pieces = self._pieces
        with np.errstate(divide="ignore", invalid="ignore"):
            wanted = pick_rows(levels, pieces.subject) / self._reaching
        found = self._onward._time_at(np.fmin(wanted, 1))
        found = np.where(wanted >= 1, self._start, np.where(found <= self._stop, found, np.inf)) - pieces.left_out
        return np.minimum.reduceat(found, self._bounds[:-1], axis=1) + self._nan_if_unknown + 0 * levels

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        low = self._within(start)
        high = self._within(stop)
        with np.errstate(invalid="ignore"):
            areas = np.where((low == high) | (self._reaching == 0), 0, self._reaching * self._onward._area(low, high))
        entry = self._start[:, self._bounds[:-1]]
        total = np.add.reduceat(areas, self._bounds[:-1], axis=1) + np.minimum(stop, entry) - np.minimum(start, entry)
        if not self._goes_on:
            end = self._last_stop()
            height = self._survival(end)
            total += height * np.where(height > 0, np.maximum(stop, end) - np.maximum(start, end), 0)
        return total + self._nan_if_unknown

    def _last_stop(self) -> np.ndarray:
        return (self._pieces.stop - self._pieces.left_out)[None, self._lasts]

    def _of_last(self, times: np.ndarray) -> np.ndarray:
        """A time for each piece, as the subjects' by their last."""
        return pick_rows(times, self._lasts) - self._pieces.left_out[self._lasts]

    def _end(self) -> np.ndarray:
        end = self._of_last(self._inner._end())
        return end if self._goes_on else np.minimum(end, self._last_stop())

    def _last_events(self) -> np.ndarray:
        return self._of_last(self._inner._last_events())

    def _continued(self) -> SurvivalCurves:
        return PiecedCurves(self._inner._continued(), self._pieces, goes_on=True)

    def _without_errors(self) -> SurvivalCurves:
        return PiecedCurves(self._inner._without_errors(), self._pieces, self._goes_on)

    def _take(self, rows: np.ndarray | slice) -> PiecedCurves:
        pieces, picked = self._pieces._replace(labels=self.index).of_subjects(rows)
        return PiecedCurves(self._inner._take(picked), pieces, self._goes_on)

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        """A subject may change strata or groups, so each deviation is a single direction."""
        for moved, _ in self._inner._deviations(replace(query, apart=True)):
            yield Deviation(PiecedCurves(moved, self._pieces, self._goes_on))
