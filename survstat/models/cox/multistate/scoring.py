"""What metrics need of a multi-state fit: each subject's outcome, and the rows stacked for one concordance."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import InputError, UnsuitedError
from survstat.data.columns import categorize, positions_in
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.surv import Surv
from survstat.data.table import Table
from survstat.data.types import Data
from survstat.fitting.multistate import StateRows
from survstat.formula.reading import groups_of
from survstat.models.cox.multistate.parts import counted
from survstat.models.cox.multistate.stacking import SOURCE, members_of, stacked
from survstat.results.fit import Env

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit

Ranking = tuple[Surv, np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]


def with_history(fit: MultiStateFit, newdata: Data | None, env: Env) -> Rows:
    """The rows with their response, their subjects and their states. A row that lacks any has the state -1."""
    rows = fit._rows_of(newdata, env)
    if newdata is None:
        return rows
    y = fit.design.response(newdata, env)
    table = Table(newdata, "newdata")
    all_start_together = y.entry is None or np.nanmax(y.entry) == np.nanmin(y.entry)
    names = {"id": fit._id_column, "istate": fit._istate_column}
    columns: dict[str, Factor | np.ndarray] = {}
    known = ~y.isna()
    for argument, name in names.items():
        if name and name in table:
            column = groups_of(categorize(table.column(name)), None)
            columns[argument] = column
            known &= column.codes >= 0
        elif name is not None and not (argument == "id" and all_start_together):
            cure = f"newdata needs the column {name!r}" if name else f"fit it with {argument}= as a column's name"
            raise InputError(f"scoring a multi-state model needs the {argument} of each row: {cure}")
    rows = replace(rows, y=y, columns=columns)
    record = StateRows.of(rows.take(np.flatnonzero(known)), "coxph", allow_gaps=True)
    source = np.full(len(rows), -1)
    source[known] = positions_in(record.states, fit.states)[record.source]
    return replace(rows, cluster=rows.factor("id") if fit.robust else None).with_columns(**{SOURCE: source})


def final_outcomes(fit: MultiStateFit, rows: Rows) -> Surv:
    """In each subject's first row, when and how it was absorbed, which is what S predicts. Other rows are missing."""
    y = rows.y
    source = rows.numbers(SOURCE)
    assert source is not None
    known = np.flatnonzero(source >= 0)
    subject = rows.factor("id")
    first = last = known
    if subject is not None:
        order = known[np.lexsort((y.lower[known], subject.codes[known]))]
        opens = np.diff(subject.codes[order], prepend=-1) != 0
        first = order[opens]
        last = order[np.roll(opens, -1)]
    if not (fit._p0[:, source[first]] == 1).all():
        raise UnsuitedError(
            "predicted curves can be scored only if every subject starts in the same state; concordance(fit) needs none"
        )
    absorbs = np.append(False, fit._absorbing[len(fit.states) - len(y.causes) :])
    cause = np.zeros_like(y.cause)
    cause[first] = np.where(absorbs[y.cause[last]], y.cause[last], 0)
    lower = np.full(len(y), np.nan)
    lower[first] = y.lower[last]
    upper = np.where((cause > 0) | np.isnan(lower), lower, np.inf)
    entry = None if y.entry is None else np.where(np.isnan(lower), np.nan, y.entry)
    return Surv._from_fields(**vars(y) | {"lower": lower, "upper": upper, "cause": cause, "entry": entry})


def stacked_ranking(fit: MultiStateFit, rows: Rows) -> Ranking:
    """The response, risk, stratum, weight and cluster of each copy of a row, for the transitions with coefficients."""
    structure = fit._structure
    members = members_of(rows, structure)
    parts = []
    for part, block in zip(fit._parts, structure.blocks, strict=True):
        if part in counted(fit._parts):
            own = stacked(rows, structure, block, members, part.design.strata_levels)
            strata = Factor(block.baselines[own.stratum_codes()], ())
            parts.append(replace(own.with_x(part._scores(own)[:, None]), strata=strata))
    whole = Rows.concatenate(parts)
    whole = whole.take(np.flatnonzero(~np.isnan(whole.x[:, 0])))
    strata = np.unique(whole.stratum_codes(), return_inverse=True)[1]
    return whole.y, whole.x[:, 0], strata, whole.weights, codes_of(whole.cluster)
