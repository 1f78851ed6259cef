"""The one record of multi-state rows: the state that each row is in, and the one that it ends by entering."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.ordering import by_subject, overlaps
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.surv import Surv
from survstat.fitting.transitions import refuse_multistate
from survstat.nonparametric.chain import START, states_of

NO_TRANSITION = -1
FAULTS = ("overlap", "gap", "jump", "teleport")


@dataclass(frozen=True, eq=False)
class StateRows:
    """Where each row of a multi-state response starts and ends. Competing risks are the case of one starting state.

    Attributes
    ----------
    states : tuple of str
        As in R: those that are only ever started in, and then the response's causes.
    source : numpy.ndarray of int
        Each row's state while it is at risk, as a position in `states`.
    target : numpy.ndarray of int
        The state that it ends by entering, or `NO_TRANSITION`.
    previous : numpy.ndarray of int
        The position of the same subject's row before it in time, or -1.
    faults : dict of str to numpy.ndarray
        For each of `FAULTS`, the positions of the rows that do not follow on from the previous one in that way. A row
        may start before it ends (overlap); later, in the same state (gap); later, in another (jump); or just then, in
        another (teleport).
    """

    states: tuple[str, ...]
    source: np.ndarray
    target: np.ndarray
    previous: np.ndarray
    faults: dict[str, np.ndarray]

    @classmethod
    def of(cls, rows: Rows, model: str, *, allow_gaps: bool = False) -> Self:
        """From rows with a categorical status and any columns `id` and `istate`. Faulty histories are refused.

        With no `id`, each row is a subject, and rows that seem to go on after an event are refused. Competing risks
        may always have gaps, since nobody can have changed state during one.
        """
        y = rows.y
        subject = rows.factor("id")
        istate = rows.factor("istate")
        if y.cause is None:
            raise InputError(
                f"{model} needs a categorical status for a multi-state model: {y.status_name} should name the state "
                "that each row ends by entering, with a level for none, as in Surv(start, stop, to, censored='none')"
            )
        if subject is None:
            if istate is not None and y.entry is not None:
                raise InputError(f"{model} needs id= with istate= and times of entry, to tell whose each row is")
            refuse_multistate(y, model, codes_of(rows.cluster), takes_id=True)
        record = cls.unchecked(y, subject, istate)
        for fault, positions in record.faults.items():
            if len(positions) and not (fault == "gap" and (allow_gaps or record.is_competing)):
                assert subject is not None
                raise InputError(record._describe(fault, y, subject, istate))
        return record

    @classmethod
    def unchecked(cls, y: Surv, subject: Factor | None, istate: Factor | None, start: str = START) -> Self:
        """The record, with its `faults`. A subject starts in its first row's `istate`, or else in `start`."""
        causes = y.causes or ("event",)
        states, claimed = _states(causes, istate, start, len(y))
        cause = y.event if y.cause is None else y.cause
        n_initial = len(states) - len(causes)
        target = np.append(NO_TRANSITION, np.arange(n_initial, len(states)))[cause.astype(np.intp, copy=False)]
        previous = np.full(len(y), -1)
        if subject is None or np.bincount(subject.codes, minlength=1).max() <= 1:
            return cls(states, claimed, target, previous, dict.fromkeys(FAULTS, previous[:0]))
        order = by_subject(subject.codes, y.lower)
        goes_on = np.append(False, np.diff(subject.codes[order]) == 0)
        later = order[goes_on]
        earlier = order[np.flatnonzero(goes_on) - 1]
        previous[later] = earlier
        source = np.empty(len(y), dtype=np.intp)
        source[order] = _carried(np.where(goes_on, np.roll(target[order], 1), claimed[order]))
        moved = np.zeros(len(later), dtype=bool) if istate is None else claimed[later] != source[later]
        early, late = _misses(y, earlier, later)
        found = (early, late & ~moved, late & moved, moved & ~early & ~late)
        faults = {fault: np.sort(later[mask]) for fault, mask in zip(FAULTS, found, strict=True)}
        return cls(states, source, target, previous, faults)

    @cached_property
    def is_competing(self) -> bool:
        """Whether these are competing risks: every row is in the first state, which nobody enters."""
        return not self.source.any() and not (self.target == 0).any()

    @cached_property
    def is_last(self) -> np.ndarray:
        """Whether each row is its subject's last."""
        last = np.ones(len(self.previous) + 1, dtype=bool)
        last[self.previous] = False
        return last[:-1]

    @cached_property
    def counts(self) -> np.ndarray:
        """States x (states + 1): the transitions from each state to each, and last the subjects censored there."""
        width = len(self.states) + 1
        counted = (self.target != NO_TRANSITION) | self.is_last
        cells = self.source[counted] * width + self.target[counted] % width
        return np.bincount(cells, minlength=width * (width - 1)).reshape(-1, width)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The (source, target) of each transition that occurs, in R's order: by target, and then by source."""
        return [(source, target) for target, source in np.argwhere(self.counts[:, :-1].T).tolist()]

    def _describe(self, fault: str, y: Surv, subject: Factor, istate: Factor | None) -> str:
        """What is wrong with the first row that has this fault, and the cure."""
        positions = self.faults[fault]
        row = positions[0]
        before = self.previous[row]
        if y.entry is None:
            found = "has rows that overlap in time, since each starts at 0"
            cure = "For a multi-state model, give each row's start, as in Surv(start, stop, status)"
        elif fault == "overlap":
            spans = [f"({y.entry[i]:.10g}, {y.lower[i]:.10g}]" for i in (before, row)]
            found = f"has rows that overlap in time: {spans[0]} and {spans[1]}"
            cure = "A subject's row must start when the one before it ends"
        elif fault == "gap":
            found = f"has a gap in follow-up from {y.lower[before]:.10g} to {y.entry[row]:.10g}"
            cure = "Add a row for that time, or restore one that was dropped for a missing value"
        else:
            assert istate is not None
            found = (
                f"makes an impossible transition: it is in {self.states[self.source[row]]!r} at "
                f"{y.lower[before]:.10g}, but by istate its next row starts in {istate.levels[istate.codes[row]]!r}"
            )
            cure = "istate must be the state that the subject last entered"
        others = len(np.unique(subject.codes[positions])) - 1
        more = f" (as {'does 1 other' if others == 1 else f'do {others:,} others'})" if others else ""
        return f"id {subject.levels[subject.codes[row]]} {found}{more}. {cure}. survcheck lists all such rows"


def transition_table(states: tuple[str, ...], counts: np.ndarray) -> pd.DataFrame:
    """R's table of `StateRows.counts`. It has a row for each state that is visited, and a column for each entered."""
    entered = counts.sum(axis=0) > 0
    entered[-1] = True
    visited = counts.any(axis=1) | entered[:-1]
    table = pd.DataFrame(counts, pd.Index(states, name="from"), pd.Index([*states, "(censored)"], name="to"))
    return table.loc[visited, entered]


def absorbing_states(counts: np.ndarray) -> np.ndarray:
    """Of `StateRows.counts`: whether each state is one that nobody leaves, other than one that is only started in."""
    moves = counts[:, :-1]
    only_started_in = (counts.sum(axis=1) > 0) & (moves.sum(axis=0) == 0)
    return (moves.sum(axis=1) == 0) & ~only_started_in


def _states(causes: tuple[str, ...], istate: Factor | None, start: str, n: int) -> tuple[tuple[str, ...], np.ndarray]:
    """The states, and the one that each row claims to be in."""
    if istate is None:
        return states_of(causes, start), np.zeros(n, dtype=np.intp)
    states = (*(level for level in istate.levels if level not in causes), *causes)
    place = {state: k for k, state in enumerate(states)}
    return states, np.array([place[level] for level in istate.levels], dtype=np.intp)[istate.codes]


def _carried(states: np.ndarray) -> np.ndarray:
    """Each `NO_TRANSITION` replaced by the last state before it."""
    return states[np.maximum.accumulate(np.where(states == NO_TRANSITION, 0, np.arange(len(states))))]


def _misses(y: Surv, earlier: np.ndarray, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each later row starts before the earlier one ends, and whether after, by more than rounding."""
    if y.entry is None:
        return np.ones(len(later), dtype=bool), np.zeros(len(later), dtype=bool)
    stops = y.lower[earlier]
    starts = y.entry[later]
    return overlaps(stops, starts), overlaps(starts, stops)
