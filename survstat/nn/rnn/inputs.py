"""What a model of return times is trained on: a log up to its end, as inputs and gaps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from survstat._util.errors import FormulaError, InputError
from survstat.data.row_arguments import read_weights
from survstat.data.rows import Factor
from survstat.data.surv import Surv
from survstat.data.table import Table, take_rows
from survstat.fitting.declaration import Call
from survstat.formula import Design, ModelFrame
from survstat.formula.syntax import parse, walk
from survstat.learners.stand_ins import read_leniently
from survstat.linear.matrix import DesignMatrix
from survstat.nn.rnn.log import LogColumns, Sessions
from survstat.nn.training.inputs import InputScaling, split_rows
from survstat.nonparametric.risk import rank_times
from survstat.results.fit import Env


def _known_rows(sessions: Sessions, names: Iterable[str]) -> dict[str, Any]:
    """These columns for the rows up to the end alone, so that not even knots or levels owe anything to later ones."""
    rows = np.sort(sessions.rows)
    table = sessions.table
    return {name: take_rows(table.raw(name), rows) for name in names if name in table}


def session_inputs(sessions: Sessions, design: Design, columns: LogColumns, unit: float, env: Env) -> np.ndarray:
    """Each session's mean of the formula's columns, NaN where unknown, and then its timing."""
    x = read_leniently(design, _known_rows(sessions, [columns.user, *design.variables]), env, lambda: None).x
    return np.c_[sessions.mean(x[np.sort(sessions.rows).searchsorted(sessions.rows)]), sessions.timing(unit)]


def standard_inputs(scaling: InputScaling, x: np.ndarray) -> np.ndarray:
    """A missing feature becomes its mean: dropping its session would join two gaps into one that never happened."""
    return np.nan_to_num(scaling(x), copy=False)


def _read_features(call: Call, sessions: Sessions, columns: LogColumns) -> ModelFrame:
    """The formula's columns in the rows of the log, with no response."""
    left, right = parse(call.arguments["formula"])
    if left is not None:
        raise FormulaError(f"the gaps between sessions are the response, so write the formula as '~ {right.text}'")
    nodes = list(walk(right))
    if any(node.kind == "call" and node.value == "cluster" for node in nodes):
        raise FormulaError("survrnn does not support cluster(): each user is a cluster")
    # Only the columns that may be needed are copied. The error for an unknown name needs them all, for its hint.
    available = sessions.table.positions
    names = {node.value for node in nodes if node.kind == "name"} | {columns.user}
    if any(node.kind == "dot" for node in nodes) or not names.issubset(available):
        names |= set(available) - set(call.frame_options.reserved)
    data = _known_rows(sessions, [name for name in available if name in names])
    return call.changed(data=data, weights=None, subset=None).read()  # those two have done their work on the sessions


def _typical_gap(gaps: Surv, sessions: Sessions, columns: LogColumns) -> float:
    """The median of those that ended in a return, and are above 0."""
    completed = gaps.time[gaps.event & (gaps.time > 0)]
    if 2 * len(completed) < gaps.event.sum():
        cure = ", which is days: use pd.to_timedelta on it" if sessions.clock.dates else ""
        raise InputError(
            f"by {columns.duration}, most sessions last until the user's next. It must be in the unit of "
            f"{columns.time}{cure}"
        )
    if not len(completed):
        raise InputError(f"survrnn needs returns, but no {columns.user} comes back after a gap")
    return float(np.median(completed))


def _ranked(gaps: Surv, unit: float) -> Surv:
    """The gaps' ranks. Equal gaps come out of subtraction a little apart, which must not decide who is held out."""
    return Surv(rank_times(gaps.time / unit)[1] + 1, gaps.event)


@dataclass(frozen=True, eq=False)
class TrainingLog:
    """Arrays have a row for each session.

    Attributes
    ----------
    frame : ModelFrame
        The sessions with a weight above 0; its `rows` are their positions.
    unit : float
        A typical gap. The network works in this unit, so that the user's does not matter.
    held_out : ndarray of bool
        Marks the sessions of the users who are kept for validation.
    """

    columns: LogColumns
    sessions: Sessions
    frame: ModelFrame
    x: np.ndarray
    weights: np.ndarray
    unit: float
    held_out: np.ndarray
    scaling: InputScaling

    @classmethod
    def of(cls, call: Call, random: np.random.Generator) -> Self:
        """From a call of `survrnn`."""
        given = call.arguments
        columns = call.fill(LogColumns)
        table = Table(given["data"])
        weighted = given["weights"] is not None
        row_weights = read_weights(given["weights"], table, None) if weighted else np.ones(table.n)
        sessions = Sessions.of(table, columns, given["end"], subset=given["subset"])
        weights = sessions.mean(row_weights[sessions.rows])
        used = np.flatnonzero(weights > 0)
        gaps = sessions.gaps[used]
        unit = _typical_gap(gaps, sessions, columns)
        design = _read_features(call, sessions, columns).design
        x = session_inputs(sessions, design, columns, unit, given["env"])
        users, codes = np.unique(sessions.user[used], return_inverse=True)
        frame = ModelFrame(
            matrix=DesignMatrix.of(x[used]),
            index=sessions.index[used],
            y=gaps,
            weights=weights[used] if weighted else None,
            cluster=Factor(codes, tuple(map(str, users.tolist()))),
            rows=used,
            n_missing=sessions.n_missing + int(np.isnan(weights).sum()),
            n_zero_weight=int((weights == 0).sum()),
            design=design,
            scope=None,
        )
        chosen = split_rows(replace(frame, y=_ranked(gaps, unit)), given["validation"], random)[1]
        held_out = np.isin(sessions.user, sessions.user[used[chosen]])
        return cls(columns, sessions, frame, x, np.nan_to_num(weights), unit, held_out, InputScaling.of(x[~held_out]))

    @cached_property
    def inputs(self) -> np.ndarray:
        return standard_inputs(self.scaling, self.x)
