"""Drawing curves as one covariate varies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from survstat._util.arguments import as_list
from survstat._util.errors import InputError
from survstat._util.report import listing, shorten
from survstat.data.columns import format_number
from survstat.data.table import Table, take_values
from survstat.effects.pairs import known_column, rows_at
from survstat.effects.variables import CURVE_SHARES
from survstat.plots.curves import plotcurves
from survstat.results.random import MixedRegressionFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.results.fit import Fit


def plot_effect(fit: Fit, variable: str, data: Any, values: Any, conf_int: bool | float, ax: Axes | None) -> Axes:
    if variable not in fit.variables:
        raise InputError(f"variable must be one of {listing(fit.variables, 12)}, not {variable!r}")
    table = Table(data)
    columns = {}
    for name in sorted(fit.variables, key=lambda name: name != variable):
        if name == variable and values is not None:
            columns[name] = as_list(values)
            continue
        rows = rows_at(known_column(table, name), list(CURVE_SHARES) if name == variable else [0.5])
        columns[name] = take_values(table.raw(name), rows if name == variable else rows.repeat(len(columns[variable])))
    if isinstance(fit, MixedRegressionFit) and fit.design.random_terms and table.n > 1:
        curves = fit._population_curves(columns, but=variable)  # since the median of the groups' labels means nothing
    else:
        curves = fit.curves(columns)
    curves.index = pd.Index([format_number(v, 4) if isinstance(v, float) else str(v) for v in columns[variable]])
    ax = plotcurves(curves, None, remove_legend=False, conf_int=conf_int, ax=ax)
    ax.get_legend().set_title(shorten(variable, 40))  # type: ignore[union-attr]
    return ax
