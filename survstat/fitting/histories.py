"""The state that each row is in, which can depend on rows that the fit does not use."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from survstat._util.errors import InputError
from survstat.fitting.declaration import Call
from survstat.fitting.multistate import StateRows
from survstat.formula import ModelFrame
from survstat.formula.syntax import ONE, Formula


def read_states(call: Call, frame: ModelFrame) -> tuple[StateRows, int | None]:
    """The record of the frame's rows, and the state that every subject starts in, if there is one.

    A subject has still made a transition if its row was dropped.
    """
    dropped = frame.n_missing or frame.n_zero_weight or call.arguments["subset"] is not None
    if not dropped or frame.factor("id") is None or frame.y.entry is None:
        return _among(frame, frame, call.name)
    response = frame.design.expanded.response
    bare = call.changed(formula=Formula(response, ONE).text, weights=None, cluster=None)
    if call.arguments["istate"] is None:
        with suppress(InputError):  # the rows outside the subset need not make sense with those in it
            return _among(bare.changed(subset=None).read(), frame, call.name)
    return _among(bare.read(), frame, call.name)


def _among(history: ModelFrame, frame: ModelFrame, model: str) -> tuple[StateRows, int | None]:
    record = StateRows.of(history, model, allow_gaps=True)
    firsts = record.source[record.previous < 0]
    start = int(firsts[0]) if (firsts == firsts[0]).all() else None
    if history is frame:
        return record, start
    place = np.empty(history.rows.max() + 1, dtype=np.intp)
    place[history.rows] = np.arange(len(history))
    return some_of(record, place[frame.rows]), start


def some_of(record: StateRows, positions: np.ndarray) -> StateRows:
    """The record of the rows at these positions."""
    place = np.full(len(record.source) + 1, -1)
    place[positions] = np.arange(len(positions))
    previous = place[record.previous[positions]]
    return replace(record, source=record.source[positions], target=record.target[positions], previous=previous)
