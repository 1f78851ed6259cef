"""What a model of return times is trained on: a log up to its end, as inputs and gaps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from survstat._util.errors import FormulaError, InputError
from survstat.data.surv import Surv
from survstat.data.table import Table, take_rows
from survstat.formula import Design, Factor, ModelFrame, model_frame
from survstat.formula.row_arguments import read_weights
from survstat.formula.syntax import name_node, parse, walk
from survstat.nn.rnn.log import Columns, Sessions
from survstat.nn.training.inputs import Standardiser, split_rows
from survstat.nonparametric.risk import rank_times
from survstat.results.fit import Env


def _known_rows(sessions: Sessions, names: Any) -> dict[str, Any]:
    """These columns for the rows up to the end alone, so that not even knots or levels owe anything to later ones."""
    rows = np.sort(sessions.rows)
    table = sessions.table
    return {name: take_rows(table.raw(name), rows) for name in names if name in table}


def session_inputs(sessions: Sessions, design: Design, columns: Columns, unit: float, env: Env) -> np.ndarray:
    """Each session's mean of the formula's columns, NaN where unknown, and then its timing."""
    x = design.apply(_known_rows(sessions, [columns.user, *design.variables]), env).x
    return np.c_[sessions.mean(x[np.sort(sessions.rows).searchsorted(sessions.rows)]), sessions.timing(unit)]


def standard_inputs(scaling: Standardiser, x: np.ndarray) -> np.ndarray:
    """A missing feature becomes its mean: dropping its session would join two gaps into one that never happened."""
    return np.nan_to_num(scaling(x), copy=False)


def _frame(formula: str, sessions: Sessions, columns: Columns, reserved: set[Any], env: Env) -> ModelFrame:
    left, right = parse(formula)
    if left is not None:
        raise FormulaError(f"the gaps between sessions are the response, so write the formula as '~ {right.text}'")
    nodes = list(walk(right))
    if any(node.kind == "call" and node.value == "cluster" for node in nodes):
        raise FormulaError("survrnn does not support cluster(): each user is a cluster")
    names = {node.value for node in nodes if node.kind == "name"} | {columns.user}
    if any(node.kind == "dot" for node in nodes) or not names.issubset(
        sessions.table.positions
    ):  # for the error's hint
        names |= set(sessions.table.positions) - reserved
    data = _known_rows(sessions, [name for name in sessions.table.positions if name in names])
    rows = np.sort(sessions.rows)
    data |= {".gap": sessions.by_row(sessions.gaps.time)[rows], ".returned": sessions.by_row(sessions.gaps.event)[rows]}
    whole = f"Surv(.gap, .returned) ~ {formula.partition('~')[2].strip()} + cluster({name_node(columns.user).text})"
    return model_frame(whole, data, fitter="survrnn", specials=("cluster",), env=env, keep_missing="any")


def _ranked(gaps: Surv, unit: float) -> Surv:
    """The gaps' ranks. Equal gaps come out of subtraction a little apart, which must not decide who is held out."""
    return Surv(rank_times(gaps.time / unit)[1] + 1, gaps.event)


@dataclass(frozen=True, eq=False)
class Problem:
    """Arrays have a row for each session.

    Attributes:
        frame: The sessions with a weight above 0; its `rows` are their positions.
        unit: A typical gap. The network works in this unit, so that the user's does not matter.
        held_out: Marks the sessions of the users who are kept for validation.
    """

    sessions: Sessions
    frame: ModelFrame
    x: np.ndarray
    weights: np.ndarray
    unit: float
    held_out: np.ndarray
    scaling: Standardiser

    @classmethod
    def of(
        cls,
        formula: str,
        data: Any,
        columns: Columns,
        end: Any,
        weights: Any,
        subset: Any,
        env: Env,
        validation: Any,
        random: np.random.Generator,
    ) -> Self:
        table = Table(data)
        case_weights = np.ones(table.n) if weights is None else read_weights(weights, table, None)
        sessions = Sessions.of(table, columns, end, subset=subset)
        own = sessions.mean(case_weights[sessions.rows])
        y = sessions.gaps
        used = np.flatnonzero(own > 0)
        completed = y.time[used][(y.event & (y.time > 0))[used]]
        if 2 * len(completed) < y.event[used].sum():
            raise InputError(
                f"by {columns.duration}, most sessions last until the user's next. It must be in the unit of "
                f"{columns.time}{', which is days: use pd.to_timedelta on it' * sessions.clock.dates}"
            )
        if not len(completed):
            raise InputError(f"survrnn needs returns, but no {columns.user} comes back after a gap")
        reserved = {name for name in (*columns, weights, subset) if isinstance(name, str)}
        frame = _frame(formula, sessions, columns, reserved, env)
        unit = float(np.median(completed))
        x = session_inputs(sessions, frame.design, columns, unit, env)
        users, codes = np.unique(sessions.user[used], return_inverse=True)
        frame = replace(
            frame,
            x=x[used],
            y=y[used],
            weights=None if weights is None else own[used],
            cluster=Factor(codes, tuple(map(str, users.tolist()))),
            rows=used,
            index=sessions.index[used],
            n_missing=sessions.n_missing + int(np.isnan(own).sum()),
            n_zero_weight=int((own == 0).sum()),
        )
        chosen = split_rows(replace(frame, y=_ranked(frame.y, unit)), validation, random)[1]
        held_out = np.isin(sessions.user, sessions.user[used[chosen]])
        return cls(sessions, frame, x, np.nan_to_num(own), unit, held_out, Standardiser.of(x[~held_out]))

    @cached_property
    def inputs(self) -> np.ndarray:
        return standard_inputs(self.scaling, self.x)
