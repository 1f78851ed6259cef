"""Drawing curves as one covariate varies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list
from survstat._util.errors import InputError
from survstat._util.report import listing, shorten
from survstat.data.columns import CATEGORICAL, Vector, format_number
from survstat.data.table import Table, take_values
from survstat.plots.curves import plotcurves
from survstat.results.random import MixedRegressionFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.results.fit import Fit

_MOST_VALUES = 6  # curves that are easily told apart


def _rows_at(column: Vector, shares: list[float]) -> np.ndarray:
    """Rows that hold the commonest levels, or the numbers at these quantiles, so that any dtype can be copied."""
    known = np.flatnonzero(~column.missing())
    if column.kind in CATEGORICAL | {"logical"}:
        _, first, counts = np.unique(column.values[known], return_index=True, return_counts=True)
        return known[first[np.sort(np.argsort(-counts, kind="stable")[: 1 if len(shares) == 1 else _MOST_VALUES])]]
    known = known[column.values[known].argsort()]
    first = np.unique(column.values[known], return_index=True)[1]
    if len(shares) == 1 or len(first) > _MOST_VALUES:
        first = (np.array(shares) * (len(known) - 1)).astype(int)
        first = first[np.unique(column.values[known[first]], return_index=True)[1]]
    return known[first]


def plot_effect(fit: Fit, variable: str, data: Any, values: Any, conf_int: bool | float, ax: Axes | None) -> Axes:
    if variable not in fit.variables:
        raise InputError(f"variable must be one of {listing(fit.variables, 12)}, not {variable!r}")
    table = Table(data)
    columns = {}
    for name in sorted(fit.variables, key=lambda name: name != variable):
        if name == variable and values is not None:
            columns[name] = as_list(values)
            continue
        if name not in table:
            raise table.not_found(name, "the model needs")
        if table.missing(name).all():
            raise InputError(f"{name} has no values in data")
        rows = _rows_at(table.column(name), [0.1, 0.25, 0.5, 0.75, 0.9] if name == variable else [0.5])
        columns[name] = take_values(table.raw(name), rows if name == variable else rows.repeat(len(columns[variable])))
    if isinstance(fit, MixedRegressionFit) and fit.design.random_terms and table.n > 1:
        curves = fit._population_curves(columns, but=variable)  # since the median of the groups' labels means nothing
    else:
        curves = fit.curves(columns)
    curves.index = pd.Index([format_number(v, 4) if isinstance(v, float) else str(v) for v in columns[variable]])
    ax = plotcurves(curves, None, remove_legend=False, conf_int=conf_int, ax=ax)
    ax.get_legend().set_title(shorten(variable, 40))  # type: ignore[union-attr]
    return ax
