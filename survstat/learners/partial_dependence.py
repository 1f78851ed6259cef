"""Partial dependence: a fit's mean prediction as one variable is set to each of some values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list, numbers
from survstat._util.errors import InputError
from survstat._util.report import listing
from survstat.data.columns import CATEGORICAL, as_vector, categorize
from survstat.data.holdout import canonical_order
from survstat.data.rows import Rows
from survstat.data.table import Table, collected, take_values
from survstat.formula.syntax import walk
from survstat.results.fit import Env, Fit

_MOST_ROWS = 500  # that are averaged over: the shape of the mean then hardly depends on which
_MOST_VALUES = 30
_END_QUANTILES = (0.02, 0.98)  # of the default values, so that outliers do not stretch a plot
# The values' labels, and a function from the position of a value to the rows with that value.
Grid = tuple[Sequence[Any], Callable[[int], Rows]]


def _evenly(n: int) -> np.ndarray:
    """A few hundred positions below `n`, at even steps."""
    return np.linspace(0, n - 1, min(n, _MOST_ROWS)).astype(np.intp)


def some_rows(rows: Rows) -> Rows:
    """A few hundred of the training rows, evenly spread over the observed times, and over any weights."""
    order = canonical_order(rows)
    if rows.weights is None or rows.weights.min() == rows.weights.max():
        picked = order[_evenly(len(order))]
    else:
        totals = rows.weights[order].cumsum()
        picked = order[totals.searchsorted((np.arange(_MOST_ROWS) + 0.5) / _MOST_ROWS * totals[-1])]
    return rows.take(picked)


def _typical_rows(values: np.ndarray, categorical: bool) -> np.ndarray:
    """Rows that hold the commonest levels, or else quantiles, in rising order."""
    known = np.flatnonzero(values >= 0 if categorical else ~np.isnan(values))
    distinct, first, counts = np.unique(values[known], return_index=True, return_counts=True)
    if categorical or len(distinct) <= _MOST_VALUES:
        return known[first[np.sort(np.argsort(-counts, kind="stable")[:_MOST_VALUES])]]
    return known[
        first[np.unique(counts.cumsum().searchsorted(np.linspace(*_END_QUANTILES, _MOST_VALUES) * len(known)))]
    ]


def _from_data(fit: Fit, variable: str, data: Any, values: Any, env: Env) -> Grid:
    table = Table(data)
    if variable not in table:
        raise table.not_found(variable, "the model needs")
    complete = np.flatnonzero(fit.design.apply(data, env).complete)
    column = table.column(variable)
    if not len(complete):
        raise InputError("data has no complete rows")
    picked = complete[_evenly(len(complete))]
    columns = {name: take_values(table.raw(name), picked) for name in fit.variables if name in table}
    if values is None:
        values = take_values(table.raw(variable), _typical_rows(column.values, column.kind in CATEGORICAL))
    shown = as_vector(values, "values")
    labels = shown.values.tolist() if shown.kind == "number" else list(values)
    return labels, lambda k: fit.design.apply(columns | {variable: take_values(values, np.full(len(picked), k))}, env)


def _from_training(fit: Fit, variable: str, values: Any) -> Grid:
    design = fit.design
    training = fit._rows("partial dependence", ": give data")
    users = [node for node in design.expanded.variables.values() if any(part.value == variable for part in walk(node))]
    terms = [i for i, term in enumerate(design.expanded.terms) if users[0].text in term.variables]
    label = users[0].text
    coding = design.codings.get(label)
    alone = len(users) == 1 and [design.expanded.terms[i].label for i in terms] == [label]
    if not alone or (users[0].kind != "name" and (coding is None or not label.startswith("factor("))):
        raise InputError(f"the formula makes other columns from {variable}, so partial dependence needs data")
    rows = some_rows(training)
    own = np.flatnonzero(design.assign == terms[0])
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
        coding.write(codes, design.expanded.terms[terms[0]].contrasted[0], settings.T)

    def rows_at(k: int) -> Rows:
        x = rows.x.copy("F")
        x[:, own] = settings[k]
        return rows.with_x(x)

    return labels, rows_at


def partial_dependence(
    fit: Fit, variable: str, data: Any, values: Any, times: np.ndarray | None, cause: str | int | None, env: Env
) -> pd.DataFrame:
    """As `LearnedFit.partial_dependence`, for any fit."""
    data = collected(data)
    if variable not in fit.variables:
        raise InputError(f"variable must be one of {listing(fit.variables, 12)}, not {variable!r}")
    if cause is not None and times is None:
        raise InputError("cause needs times, at which to give its incidence")
    if values is not None:
        values = pd.Series(as_list(values))
        if values.empty:
            raise InputError("values is empty")
    if data is None:
        labels, rows_at = _from_training(fit, variable, values)
    else:
        labels, rows_at = _from_data(fit, variable, data, values, env)
    means = []
    for rows in map(rows_at, range(len(labels))):
        if not rows.complete.any():
            raise InputError(f"values has one at which the formula is missing for every row: check {variable}")
        if times is None:
            predicted = fit._risk(rows)[:, None]
        else:
            curves = fit._curves(rows)
            predicted = curves.survival(times) if cause is None else curves.incidence(times, cause)
        means.append(predicted[rows.complete].mean(axis=0))
    columns = pd.Index(["risk"]) if times is None else pd.Index(times, name="time")
    return pd.DataFrame(means, pd.Index(labels, name=variable), columns)
