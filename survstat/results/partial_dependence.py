"""Partial dependence: a fit's mean prediction as one variable is set to each of some values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list, numbers, some_times
from survstat._util.errors import InputError, UnseenValueWarning, ignoring
from survstat._util.report import listing
from survstat.data.columns import CATEGORICAL, as_vector, categorize
from survstat.data.holdout import canonical_order
from survstat.data.rows import Rows
from survstat.data.table import Table, collected, take_values
from survstat.data.types import PerRow
from survstat.formula.parts import refuse_new_levels
from survstat.formula.syntax import walk

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.formula import Design
    from survstat.results.fit import Env, Fit

_MOST_ROWS = 500  # that are predicted at every value. As they span the predictions, a mean is right to about 0.001
_MOST_SCREENED = 20_000  # rows, whose predictions at one value are sorted to choose those
_MOST_VALUES = 30
_END_QUANTILES = (0.02, 0.98)  # of the default values, so that outliers do not stretch a plot


class Grid(NamedTuple):
    """The values' labels; each row's weight, or 0 to leave it out; and the rows at some positions, with value k."""

    labels: Sequence[Any]
    weights: np.ndarray
    rows_at: Callable[[np.ndarray, int], Rows]


def _at_even_steps(weights: np.ndarray) -> np.ndarray:
    """A few hundred positions, at even steps of the total weight. That of a heavy row is repeated."""
    totals = weights.cumsum()
    return totals.searchsorted((np.arange(_MOST_ROWS) + 0.5) / _MOST_ROWS * totals[-1])


def some_rows(rows: Rows) -> Rows:
    """A few hundred of the training rows, evenly spread over the observed times, and over any weights."""
    order = canonical_order(rows)
    if rows.weights is None or rows.weights.min() == rows.weights.max():
        return rows.take(order[np.linspace(0, len(order) - 1, min(len(order), _MOST_ROWS)).astype(np.intp)])
    return rows.take(order[_at_even_steps(rows.weights[order])])


def _representatives(grid: Grid, predict: Callable[[Rows], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The positions and weights of a few hundred rows that stand for all: at even steps of their predictions."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(grid.weights > 0))[:_MOST_SCREENED]
    ordered = shuffled[predict(grid.rows_at(shuffled, 0)).sum(axis=1).argsort(kind="stable")]
    return np.unique(ordered[_at_even_steps(grid.weights[ordered])], return_counts=True)


def _typical_rows(values: np.ndarray, categorical: bool) -> np.ndarray:
    """Rows that hold the commonest levels, or else quantiles, in rising order."""
    known = np.flatnonzero(values >= 0 if categorical else ~np.isnan(values))
    distinct, first, counts = np.unique(values[known], return_index=True, return_counts=True)
    if categorical or len(distinct) <= _MOST_VALUES:
        return known[first[np.sort(np.argsort(-counts, kind="stable")[:_MOST_VALUES])]]
    return known[
        first[np.unique(counts.cumsum().searchsorted(np.linspace(*_END_QUANTILES, _MOST_VALUES) * len(known)))]
    ]


def _from_data(fit: Fit, variable: str, data: Any, values: Any, weights: PerRow | None, env: Env) -> Grid:
    table = Table(data)
    if variable not in table:
        raise table.not_found(variable, "the model needs")
    usable = np.where(fit._rows_of(data, env).complete, fit._weights_in(table, weights), 0)
    column = table.column(variable)
    if not (usable > 0).any():
        raise InputError("data has no complete rows")
    if values is None:
        values = take_values(table.raw(variable), _typical_rows(column.values, column.kind in CATEGORICAL))
    refuse_new_levels(fit.design, Table({variable: values}, "values"), env)
    shown = as_vector(values, "values")

    def rows_at(positions: np.ndarray, k: int) -> Rows:
        columns = {name: take_values(table.raw(name), positions) for name in fit.variables if name in table}
        with ignoring(UnseenValueWarning):  # which was given above, once for all the rows
            return fit._rows_of(columns | {variable: take_values(values, np.full(len(positions), k))}, env)

    return Grid(shown.values.tolist() if shown.kind == "number" else list(values), usable, rows_at)


def _own_term(design: Design, variable: str) -> int | None:
    """The position of the term that is just `variable` or its factor, if nothing else in the model is made from it."""
    expanded = design.expanded
    nodes = chain(expanded.variables.values(), *expanded.specials.values())
    users = {node.text: node for node in nodes if any(part.value == variable for part in walk(node))}
    terms = [i for i, term in enumerate(expanded.terms) if users.keys() & term.variables]
    if len(users) != 1 or len(terms) != 1 or any(variable in other.variables for other in design.extra.values()):
        return None
    ((label, node),) = users.items()
    is_plain = node.kind == "name" or (node.value == "factor" and label in design.codings)
    is_column = design.right.columns[variable] != "matrix"
    return terms[0] if is_plain and is_column and expanded.terms[terms[0]].label == label else None


def _from_training(fit: Fit, variable: str, values: Any) -> Grid:
    design = fit.design
    training = fit._rows("partial dependence", ": give data")
    position = _own_term(design, variable)
    # Rows that carry a matrix of scores are predicted from those, whatever their columns are set to.
    is_prescored = any(isinstance(column, np.ndarray) and column.ndim == 2 for column in training.columns.values())
    if position is None or is_prescored:
        raise InputError(f"the model makes other columns from {variable}, so partial dependence needs data")
    term = design.expanded.terms[position]
    coding = design.codings.get(term.label)
    own = np.flatnonzero(design.assign == position)
    if coding is None:
        column = training.x[:, own[0]]
        settings = column[_typical_rows(column, False)] if values is None else numbers("values", values)
        labels = settings.tolist()
        settings = settings[:, None]
    else:
        used = [level for level in coding.levels if level not in coding.empty]
        labels = used[:_MOST_VALUES] if values is None else categorize(as_vector(values, "values")).strings().tolist()
        if not set(labels) <= set(used):
            raise InputError(f"values must be among the levels of {variable}: {listing(used, 12)}")
        settings = np.empty((len(labels), len(own)))
        codes = np.array([coding.levels.index(level) for level in labels])
        coding.write(codes, term.contrasted[0], settings.T)

    def rows_at(positions: np.ndarray, k: int) -> Rows:
        rows = training.take(positions)
        x = rows.x.copy("F")
        x[:, own] = settings[k]
        return rows.with_x(x)

    return Grid(labels, np.ones(len(training)) if training.weights is None else training.weights, rows_at)


def partial_dependence(
    fit: Fit,
    variable: str,
    data: Any,
    values: Any,
    times: ArrayLike | None,
    cause: str | int | None,
    weights: PerRow | None,
    env: Env,
) -> pd.DataFrame:
    """As `Fit.partial_dependence`."""
    times = None if times is None else some_times("times", times)
    data = collected(data)
    if variable not in fit.variables:
        raise InputError(f"variable must be one of {listing(fit.variables, 12)}, not {variable!r}")
    if cause is not None and times is None:
        raise InputError("cause needs times, at which to give its incidence")
    if values is not None:
        values = pd.Series(as_list(values))
        if values.empty:
            raise InputError("values is empty")
    if data is not None:
        grid = _from_data(fit, variable, data, values, weights, env)
    elif weights is None:
        grid = _from_training(fit, variable, values)
    else:
        raise InputError("weights needs data: the training rows keep the weights of the fit")

    def predict(rows: Rows) -> np.ndarray:
        if times is None:
            return fit._risk(rows)[:, None]
        curves = fit._curves(rows)
        return curves.survival(times) if cause is None else curves.incidence(times, cause)

    positions = np.flatnonzero(grid.weights > 0)
    shares = grid.weights[positions]
    if len(positions) > _MOST_ROWS and not fit._tying_columns():
        positions, shares = _representatives(grid, predict)
    means = []
    for k in range(len(grid.labels)):
        rows = grid.rows_at(positions, k)
        if not rows.complete.any():
            raise InputError(f"values has one at which the formula is missing for every row: check {variable}")
        means.append(np.average(predict(rows)[rows.complete], axis=0, weights=shares[rows.complete]))
    columns = pd.Index(["risk"]) if times is None else pd.Index(times, name="time")
    return pd.DataFrame(means, pd.Index(grid.labels, name=variable), columns)
