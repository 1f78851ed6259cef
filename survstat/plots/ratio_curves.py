"""Drawing a fit's contrasts along a variable."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list
from survstat._util.errors import InputError
from survstat._util.report import listing, shorten
from survstat.data.columns import format_number
from survstat.data.table import Table
from survstat.data.types import Data
from survstat.effects.pairs import known_column, listed, rows_at, typical_row
from survstat.effects.variables import QUARTILES
from survstat.formula.parts import columns_in
from survstat.plots.ratios import band_axis, on_axis
from survstat.plots.style import MARKERS, as_typed, legend, prepare, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.results.fit import Fit

_POINTS = 100  # along a curve, which is then smooth on the page
_TAIL = 0.01  # the share of the data at each end that a curve leaves out, since outliers would take most of the axis
_MOST_LEVELS = 40  # what fits along an axis
_MOST_LINES = 16  # in one panel
_DODGE = 0.5  # the width over which the points of one level are spread
_MOST_NAMED = 3  # of the variables that are held, in the title


def plot_ratio(
    fit: Fit,
    contrast: Callable[..., pd.DataFrame],
    variable: str,
    data: Data,
    reference: Any = None,
    *,
    of: str | None = None,
    by: str | None = None,
    values: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """As `Fit.plot_ratio`. `fit` gives the variables, and `contrast` the numbers."""
    named = {name: given for name, given in {"variable": variable, "of": of, "by": by}.items() if given is not None}
    for argument, name in named.items():
        if not isinstance(name, str) or name not in fit.variables:
            raise InputError(f"{argument} must be one of {listing(fit.variables, 12)}, not {name!r}")
    if len(set(named.values())) < len(named):
        raise InputError("variable, of and by must be different variables")
    table = Table(data)
    is_categorical = _is_categorical(fit, table, variable)
    along = _along(table, variable, is_categorical) if values is None else as_list(values)

    grid = {variable: along}
    compared = of or variable
    if of is None:
        base = _reference(fit, table, variable) if reference is None else reference
    else:
        others = _some_values(fit, table, of, [0.25, 0.75])
        base = reference if reference is not None else _reference(fit, table, of, others[0])
        grid[of] = [value for value in others if _name(value) != _name(base)]
    if by is not None:
        grid[by] = _some_values(fit, table, by, list(QUARTILES))
    if np.ndim(base) or not all(grid.values()):
        raise InputError(f"reference must be one value of {compared}, and there must be others to compare with it")
    rows = pd.MultiIndex.from_product([range(len(each)) for each in grid.values()], names=list(grid)).to_frame(False)
    a = {name: [grid[name][i] for i in rows[name]] for name in grid}
    ratios = contrast(a, {compared: base}, table.data, level=level, **options)

    keys = {name: [f"{name} = {_name(a[name][i])}" for i in ratios.index] for name in grid if name != variable}
    keys |= {key: ratios[key].tolist() for key in ("transition", "cause") if key in ratios}
    keys |= {"time": [f"time = {_name(time)}" for time in ratios["time"]]} if "time" in ratios else {}
    fixed = {name: words[0] for name, words in keys.items() if len(set(words)) == 1}
    series = _series(ratios, [words for name, words in keys.items() if name not in fixed])

    name = ratios.attrs["ratio_name"] or "difference"
    ax = prepare(ax, shorten(variable, 40), f"{name.capitalize()} ({100 * level:g}% CI)")
    _draw(ax, series, along, is_categorical, "ratio" in ratios)
    title = f"{fixed.pop(compared)} against" if compared in fixed else "Against"
    held = [*fixed.values(), *(f"{name} = {_name(value)}" for name, value in ratios.attrs["held"].items())]
    title += f" {compared} = {_name(base)}" + (f", at {listing(held, _MOST_NAMED)}" if held else "")
    as_typed([ax.set_title(textwrap.fill(title, 80), loc="left", fontsize="small"), ax.xaxis.label])
    return ax


def _name(value: Any) -> str:
    return format_number(value, 4) if isinstance(value, float) else str(value)


def _is_categorical(fit: Fit, table: Table, name: str) -> bool:
    """Whether it has a few values, or the model takes each for a level."""
    column = known_column(table, name)
    distinct = len(np.unique(column.values[~column.missing()]))
    design = fit.design
    as_levels = [
        coding.kind == "factor" and len(coding.levels) >= distinct
        for label, coding in design.codings.items()
        if columns_in(design, design.expanded.variables[label]) == {name}
    ]
    return column.kind not in ("number", "date") or distinct <= 2 or any(as_levels)


def _levels(table: Table, name: str) -> list[Any]:
    """Its distinct values, in order."""
    column = known_column(table, name)
    known = np.flatnonzero(~column.missing())
    first = known[np.unique(column.values[known], return_index=True)[1]]
    if len(first) > _MOST_LEVELS:
        raise InputError(f"{name} has {len(first):,} levels, and a plot has room for {_MOST_LEVELS}: give values=")
    return listed(table, name, first)


def _along(table: Table, name: str, is_categorical: bool) -> list[Any]:
    if is_categorical:
        return _levels(table, name)
    column = known_column(table, name)
    if column.kind == "date":
        return listed(table, name, rows_at(column, np.linspace(_TAIL, 1 - _TAIL, _POINTS).tolist()))
    known = column.values[np.isfinite(column.values)]
    low, high = np.quantile(known, [_TAIL, 1 - _TAIL], method="nearest")
    return (np.linspace(low, high, _POINTS) if low < high else np.linspace(known.min(), known.max(), _POINTS)).tolist()


def _some_values(fit: Fit, table: Table, name: str, shares: list[float]) -> list[Any]:
    if _is_categorical(fit, table, name):
        return _levels(table, name)
    return listed(table, name, rows_at(table.column(name), shares))


def _reference(fit: Fit, table: Table, name: str, of_number: Any = None) -> Any:
    """The model's reference level, or else the first; for a number, `of_number` or else the median."""
    if not _is_categorical(fit, table, name):
        return listed(table, name, typical_row(table, name))[0] if of_number is None else of_number
    levels = _levels(table, name)
    design = fit.design
    for label, coding in design.codings.items():
        if coding.kind == "factor" and columns_in(design, design.expanded.variables[label]) == {name}:
            return next((value for value in levels if _name(value) == coding.levels[coding.base]), levels[0])
    return levels[0]


def _series(ratios: pd.DataFrame, keys: list[list[str]]) -> dict[str, pd.DataFrame]:
    """The rows of each line, by its label, which joins their words in each of the `keys`."""
    labels = np.array([", ".join(words) for words in zip(*keys, strict=True)] or [""] * len(ratios))
    distinct = dict.fromkeys(labels.tolist())
    if len(distinct) > _MOST_LINES:
        raise InputError(f"that makes {len(distinct)} lines, and a panel has room for {_MOST_LINES}: use contrast()")
    return {label: ratios[labels == label] for label in distinct}


def _draw(ax: Axes, series: dict[str, pd.DataFrame], along: list[Any], is_categorical: bool, is_ratio: bool) -> None:
    lines = []
    for i, (label, rows) in enumerate(series.items()):
        centre = on_axis(rows["estimate"].to_numpy(), is_ratio)
        lower, upper = rows[["lower", "upper"]].to_numpy().T
        style = series_style(i)
        if is_categorical:
            places = np.arange(len(along)) + _DODGE * (i - (len(series) - 1) / 2) / len(series)
            ax.vlines(places, lower, upper, color=style["color"], linewidth=1.6)
            lines += ax.plot(places, centre, MARKERS[i % len(MARKERS)], color=style["color"], label=label)
        else:
            lines += ax.plot(along, centre, linewidth=1.8, label=label, zorder=3, **style)
            shade(ax, along, lower, upper, style["color"], alpha=0.18 / len(series) ** 0.5)
    if is_categorical:
        names = [shorten(_name(value), 20) for value in along]
        is_crowded = len(names) * max(map(len, names)) > 50
        ax.set_xticks(range(len(along)), names, rotation=40 * is_crowded, ha="right" if is_crowded else "center")
        ax.set_xlim(-0.5, len(along) - 0.5)
        as_typed(ax.get_xticklabels())
    else:
        ax.margins(x=0)
    every = pd.concat(series.values())
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = every[["lower", "upper"]].to_numpy().T
        lower, upper = np.log(limits) if is_ratio else limits
    band_axis(ax, every["estimate"].to_numpy(), lower, upper, is_ratio)
    if any(series):
        legend(ax, lines)
