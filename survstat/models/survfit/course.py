"""How survfit reads a categorical status: each row's state, and where and how the curves begin."""

from __future__ import annotations

from typing import Any

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import Factor, Rows, codes_of
from survstat.fitting.declaration import Call
from survstat.fitting.histories import read_states
from survstat.fitting.initial_states import read_p0
from survstat.fitting.multistate import StateRows, absorbing_states
from survstat.formula import ModelFrame
from survstat.nonparametric.chain import Course


def with_states(call: Call, frame: ModelFrame) -> tuple[ModelFrame, StateRows]:
    """The rows with each one's state as their column `istate`, unless they are plain competing risks."""
    record = StateRows.of(frame, "survfit")
    if frame.factor("istate") is None:
        record = read_states(call, frame)[0]
        if record.is_competing:
            return frame, record
    return frame.with_columns(istate=Factor(record.source, record.states)), record


def course_of(rows: Rows, record: StateRows, origin: float, start: float | None, p0: Any) -> Course:
    """For rows that end no earlier than `start`. `origin` is that of a curve with one kind of event."""
    given = None if p0 is None else read_p0(p0, record.states)
    if rows.factor("istate") is None:
        course = Course.competing(rows.y.causes, origin)
        return course if given is None else Course(course.states, course.absorbing, origin, given)
    absorbing = absorbing_states(record.counts)
    group = rows.stratum_codes()
    n_groups = int(group.max()) + 1
    entry = rows.y.entry
    firsts = np.flatnonzero(record.previous < 0)
    first_states = np.unique(record.source[firsts])
    if len(first_states) == 1 and given is None:
        given = np.eye(len(record.states))[first_states[0]]
    if entry is not None and len(first_states) > 1 and entry[firsts].min() < entry[firsts].max():
        if start is None:
            begins = _first_transitions(rows, entry, group, n_groups)
            return Course(record.states, absorbing, float(begins.min()), given, begins)
        if given is None:
            _require_someone_at(start, rows, entry)
    elif entry is not None and start is None:
        origin = float(entry.min()) if np.isfinite(entry.min()) else origin
    return Course(record.states, absorbing, origin, given, np.full(n_groups, origin))


def _require_someone_at(start: float, rows: Rows, entry: np.ndarray) -> None:
    """Otherwise a group's initial probabilities would rest on whoever entered first."""
    present = np.bincount(rows.stratum_codes(), entry <= start)
    if not present.all():
        where = f" in {rows.strata.levels[present.argmin()]}" if rows.strata else ""
        raise InputError(
            f"nobody{where} is at risk at start_time ({start:g}), so the states' shares then are unknown: "
            "give a later start_time, or p0"
        )


def _first_transitions(rows: Rows, entry: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """R's start for each group: the first transition in any, if all have rows at risk then, and else its own first."""
    y = rows.y
    own = np.full(n_groups, np.inf)
    np.minimum.at(own, group, y.upper)
    first = own.min()
    if np.bincount(group, (entry < first) & (first <= y.lower), n_groups).all():
        return np.full(n_groups, first)
    first_exits = np.full(n_groups, np.inf)
    np.minimum.at(first_exits, group, y.lower)
    return np.where(own < np.inf, own, first_exits)


def begun(rows: Rows, course: Course) -> np.ndarray | None:
    """The positions of the rows that do not end before their curve begins, or None if that is all of them."""
    if course.begins is None:
        return None
    kept = rows.y.lower >= course.begins[rows.stratum_codes()]
    return None if kept.all() else np.flatnonzero(kept)


def sources(rows: Rows) -> np.ndarray | None:
    """Each row's state, in rows from `with_states`."""
    return codes_of(rows.factor("istate"))
