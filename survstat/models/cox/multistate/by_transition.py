"""The predictions and residuals of a multi-state fit, from those of its blocks' Cox models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.report import listing
from survstat.curves.arguments import Cause, cause_position
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.models.cox import predictions, residuals
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.multistate.stacking import as_at_risk
from survstat.models.cox.multistate.structure import Block
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.models.cox.multistate.fit import MultiStateFit

Table: TypeAlias = pd.Series | pd.DataFrame
Transition = str | tuple[object, object]  # a label such as "1:2", or two states

TYPES = ("lp", "terms", "expected", "cumhaz")  # those of prediction that each transition's own model makes


def chosen(fit: MultiStateFit, transition: Transition | None, cause: Cause) -> int | None:
    """The position of the transition that either argument names."""
    if cause is None:
        return None if transition is None else fit._structure.position(transition)
    if transition is not None:
        raise InputError("give transition= or cause=, not both")
    state = fit.states.index(fit.causes[cause_position(cause, fit.causes)])
    into = np.flatnonzero(fit._structure.pairs[:, 1] == state)
    if not len(into):
        raise InputError(f"cause {cause!r} had no events, so it has no model")
    if len(into) > 1:
        raise InputError(f"{listing([fit._keys[k] for k in into])} all lead to {cause!r}: give transition=")
    return int(into[0])


def refuse_unused(type: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name} is not available for type={type!r}")


def _own(fit: MultiStateFit, transition: int) -> tuple[CoxFit, Block]:
    number = fit._structure.block_numbers[transition]
    return fit._parts[number], fit._structure.blocks[number]


def _copies(fit: MultiStateFit, block: Block, transition: int) -> slice:
    """Where a transition's rows are among its block's."""
    first = sum(len(fit._members[k]) for k in block.transitions if k < transition)
    return slice(first, first + len(fit._members[transition]))


def _own_terms(fit: MultiStateFit, transition: int) -> dict[int, str]:
    """The labels of a transition's terms, by their positions among its block's."""
    structure = fit._structure
    block = _own(fit, transition)[1]
    terms = [each for each in structure.terms(fit.design) if each.coefficients.start in block.coefficients]
    return {
        place: label if term is None else fit.terms[term]
        for place, (label, term, coefficients) in enumerate(terms)
        if coefficients.start in structure.coefficients[transition]
    }


def predicted(
    fit: MultiStateFit, transition: int, newdata: Data | None, type: str, se_fit: bool, reference: str, env: Env
) -> Table:
    """The type "lp", "terms" or "expected", for each row as if it were at risk of the transition."""
    part, block = _own(fit, transition)
    whole = fit._rows_of(newdata, env)
    rows = as_at_risk(whole, fit._structure, block, transition, part.design.strata_levels)
    if type == "lp":
        return predictions.linear(part, rows, type, reference, se_fit).labelled(rows.index, type)
    if type == "terms":
        own = _own_terms(fit, transition)
        values, errors = predictions.terms(part, rows, reference, se_fit)
        found = predictions.Predicted(values[:, list(own)], None if errors is None else errors[:, list(own)])
        return found.tabled(rows.index, list(own.values()))
    if newdata is not None:
        return predictions.expected(part, rows, fit.design.response(newdata, env), se_fit).labelled(rows.index, type)
    by_copy = part.predict(type=type, se_fit=se_fit).iloc[_copies(fit, block, transition)]
    return _spread(by_copy, fit._members[transition], rows.index)


def cumhaz(fit: MultiStateFit, transition: int, rows: Rows, times: ArrayLike | None, se_fit: bool) -> pd.DataFrame:
    """Times x rows: the transition's cumulative hazard, by default at all the times of the model."""
    part, block = _own(fit, transition)
    curves = part._curves(as_at_risk(rows, fit._structure, block, transition, part.design.strata_levels))
    if times is None:
        times = np.unique(np.concatenate([each._baseline.steps.times for each in fit._parts]))
    at = curves._shared("times", times)
    found = predictions.Predicted(curves._cumhaz(at), curves._log_error(at) if se_fit else None)
    table = found.tabled(pd.Index(at[:, 0], name="time"), rows.index)
    table.attrs["steps"] = True  # marks a table by time, which Dask turns round
    return table


def _spread(table: Table, positions: np.ndarray, index: pd.Index, elsewhere: float = 0.0) -> Table:
    """A table whose rows are at these rising `positions` in the `index`."""
    if len(positions) == len(index):
        return table.set_axis(index)
    return table.set_axis(pd.Index(positions)).reindex(range(len(index)), fill_value=elsewhere).set_axis(index)


def residual_table(
    fit: MultiStateFit, transition: int | None, type: str, weighted: bool | None, collapse: ArrayLike | bool | None
) -> Table:
    """The residuals of one transition, or with None those of them all."""
    if transition is not None:
        return _residuals_of(fit, [transition], type, weighted, collapse)[0]
    if type in residuals.SCHOENFELD_TYPES:
        raise InputError(f"{type} residuals belong to one kind of event, so they need transition= or cause=")
    tables = _residuals_of(fit, range(len(fit._keys)), type, weighted, collapse)
    if type in residuals.SCORE_TYPES:
        return _summed_scores(fit, tables)
    return pd.concat(dict(zip(fit._keys, tables, strict=True)), axis=1)


def _residuals_of(
    fit: MultiStateFit, wanted: Sequence[int], type: str, weighted: bool | None, collapse: ArrayLike | bool | None
) -> list[Table]:
    """A table for each of the `wanted` transitions. A row that is not at risk of one has zeros."""
    rows = fit._rows("residuals")
    groups = residuals.read_options(rows, type, weighted, collapse)[1]
    if type in residuals.SCHOENFELD_TYPES:
        return [_schoenfeld(fit, transition, type, weighted) for transition in wanted]
    units = np.arange(len(rows))
    index = rows.index
    if groups is not None:
        units, labels = pd.factorize(pd.Series(groups), sort=True)
        index = pd.Index(labels)
    tables = []
    for number in dict.fromkeys(fit._structure.block_numbers[list(wanted)].tolist()):
        block = fit._structure.blocks[number]
        keys = np.concatenate([k * len(index) + units[fit._members[k]] for k in block.transitions])
        whole = fit._parts[number].residuals(type, weighted=weighted, collapse=None if groups is None else keys)
        transitions, positions = np.divmod(keys if groups is None else whole.index.to_numpy(), len(index))
        for k in (k for k in block.transitions if k in wanted):
            own = slice(*transitions.searchsorted([k, k + 1]))
            table = _spread(whole.iloc[own], positions[own], index, np.nan if type == "partial" else 0.0)
            if type == "partial":
                terms = _own_terms(fit, k)
                table = table.iloc[:, list(terms)].set_axis(list(terms.values()), axis=1)
            tables.append((k, table))
    return [table for _, table in sorted(tables, key=lambda pair: pair[0])]


def _summed_scores(fit: MultiStateFit, tables: Sequence[Table]) -> pd.DataFrame:
    """One column for each coefficient, from every transition's table of a type in `SCORE_TYPES`."""
    values = np.zeros((len(tables[0]), len(fit._names)), order="F")
    for transition, table in enumerate(tables):
        for j, column in zip(_own(fit, transition)[1].coefficients, table.to_numpy().T, strict=True):
            values[:, j] += column
    return pd.DataFrame(values, tables[0].index, list(fit._names), copy=False)


def _schoenfeld(fit: MultiStateFit, transition: int, type: str, weighted: bool | None) -> Table:
    part, block = _own(fit, transition)
    table = part.residuals(type, weighted=weighted)
    events = part._loss.events[residuals.event_order(part._loss)]
    copies = _copies(fit, block, transition)
    return table[(events >= copies.start) & (events < copies.stop)]
