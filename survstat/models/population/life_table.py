"""A life table given as a frame, and each subject's place in it."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from survstat._util.arguments import choice
from survstat._util.errors import InputError, warn
from survstat.curves.all_cause import Background
from survstat.curves.arguments import check_cells
from survstat.data.columns import Vector, categorize, list_some
from survstat.data.table import Table
from survstat.formula.evaluate import evaluate
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import name_node, parse_expression

_PER_YEAR = {"days": 365.25, "weeks": 365.25 / 7, "months": 12.0, "years": 1.0}
_MOVING = ("age", "year")
_MEASURES = ("rate", "qx")
_OLDEST = 150  # years; a greater age is in another unit
_YEARS_BEYOND = 50  # a calendar year this far outside the table is on another scale, such as days since 1970
_CERTAIN_DEATH = 1 - 1e-9  # stands for a qx of 1, with which tables close, so that the rate is finite


class Axis(NamedTuple):
    """A variable that advances with follow-up, in its unit."""

    values: np.ndarray  # by row, at time 0
    breaks: np.ndarray
    steps: np.ndarray  # what it adds to a position in a table: below the first break, and then from each on


class Rates(NamedTuple):
    """A life table, matched to the rows of some data."""

    rates: np.ndarray  # per unit of follow-up
    positions: np.ndarray  # each row's part of its position in those, from the columns that do not change
    axes: list[Axis]
    missing: np.ndarray

    def at(self, times: np.ndarray) -> np.ndarray:
        """Each row's rate at some times of its follow-up, whose last axis is the rows."""
        cells = np.broadcast_to(self.positions, times.shape)
        for axis in self.axes:
            cells = cells + axis.steps[axis.breaks.searchsorted(axis.values + times, "right")]
        return np.where(self.missing, np.nan, self.rates[cells])

    def background(self) -> Background:
        """Each row's hazard from time 0 on."""
        n = len(self.positions)
        check_cells(n, sum(len(axis.steps) for axis in self.axes))
        changes = [np.nan_to_num(axis.breaks[:, None] - axis.values).clip(0) for axis in self.axes]
        starts = np.sort(np.vstack([np.zeros(n), *(each[each.any(axis=1)] for each in changes)]), axis=0)
        ends = np.vstack([starts[1:], starts[-1] + 1])
        return Background.of(starts, self.at((starts + ends) / 2))  # the middles are safe from rounding


def match_rates(ratetable: Any, rmap: Mapping[str, str] | None, unit: str | None, scope: Scope) -> Rates:
    """Check the table, and find each row of the `scope` in it."""
    if hasattr(ratetable, "curves"):
        raise InputError(
            "ratetable must be a life table. For a fit's mean curve, average fit.curves(data).survival(times)"
        )
    table = Table(ratetable, "ratetable")
    if unit is None:
        raise InputError(
            f"with a ratetable, say what follow-up is measured in: unit is one of {list_some(map(repr, _PER_YEAR))}"
        )
    per_year = _PER_YEAR[choice("unit", unit, tuple(_PER_YEAR))]
    yearly = _yearly_rates(table)
    names = [name for name in table.positions if name not in _MEASURES]
    rmap = {} if rmap is None else rmap
    if not isinstance(rmap, Mapping) or not set(rmap) <= set(names):
        raise InputError(f"rmap must map some of the ratetable's columns ({list_some(names)}) to expressions in data's")
    cells = np.zeros(table.n, dtype=np.intp)
    positions = np.zeros(scope.table.n, dtype=np.intp)
    missing = np.zeros(scope.table.n, dtype=bool)
    axes = []
    sizes: list[int] = []
    for name in names:
        column = table.column(name)
        if column.missing().any():
            raise InputError(f"{name} is missing in row {column.missing().argmax()} of ratetable")
        x = _subjects_values(name, rmap, scope)
        missing |= x.missing()
        stride = prod(sizes)
        if name in _MOVING:
            breaks, codes = np.unique(_in_years(column, f"{name} in ratetable", name), return_inverse=True)
            values = _in_years(x, name, name)
            _check_range(name, values, breaks)
            axes.append(Axis(values * per_year, breaks[1:] * per_year, np.arange(len(breaks)) * stride))
            sizes.append(len(breaks))
        else:
            column = categorize(column)
            codes = column.values
            positions += _match_levels(name, categorize(x), column.levels) * stride
            sizes.append(len(column.levels))
        if prod(sizes) > table.n:
            break
        cells += codes * stride
    if prod(sizes) != table.n or np.bincount(cells).max() > 1:
        raise InputError(
            f"ratetable must have one row for each combination of {list_some(names)}, but some are lacking or "
            "repeated. Drop any column that is not a dimension of the table"
        )
    rates = np.empty(table.n)
    rates[cells] = yearly / per_year
    return Rates(rates, positions, axes, missing)


def background_of(data: Any, ratetable: Any, rmap: Mapping[str, str] | None, unit: str | None, env: Any) -> Background:
    """The population's hazard for each row of `data`, from its time 0 on."""
    scope = Scope(Table(data), check_env(env), Memory(), fitting=True)
    return match_rates(ratetable, rmap, unit, scope).background()


def _yearly_rates(table: Table) -> np.ndarray:
    given = [name for name in _MEASURES if name in table]
    if len(given) != 1 or not table.n:
        raise InputError(
            "ratetable must have rows, and one of the columns rate (deaths per person-year) and qx (the chance of "
            "dying within a year)"
        )
    x = table.column(given[0])
    is_rate = given[0] == "rate"
    if x.kind != "number" or not (np.isfinite(x.values) & (x.values >= 0) & (is_rate | (x.values <= 1))).all():
        raise InputError(
            f"{given[0]} in ratetable must be numbers from 0{'' if is_rate else ' to 1'}, with none missing"
        )
    return x.values if is_rate else -np.log1p(-np.minimum(x.values, _CERTAIN_DEATH))


def _subjects_values(name: str, rmap: Mapping[str, str], scope: Scope) -> Vector:
    """The column of this name, unless `rmap` has another or an expression, which may be a constant."""
    table = scope.table
    if name not in rmap and name not in table:
        raise InputError(f"ratetable has the column {name!r}, but data has not: say what it is in rmap, or drop it")
    text = rmap.get(name, name)
    node = name_node(text) if isinstance(text, str) and text in table else parse_expression(str(text))
    with np.errstate(all="ignore"):
        x = evaluate(node, scope)
    if x.per_row:
        return x
    if len(x.values) != 1:
        raise InputError(f"{name} in rmap must have one value, or one for each row")
    return x._replace(values=x.values.repeat(table.n), per_row=True, exact=None)


def _in_years(x: Vector, label: str, axis: str) -> np.ndarray:
    """An age as it is, and a date as its year with a fraction."""
    if x.kind == "number" and not np.isinf(x.values).any():
        return x.values
    if x.kind != "date" or axis != "year":
        wanted = "numbers of years" if axis == "age" else "years or dates"
        raise InputError(f"{label} must be finite {wanted}, but holds {x.describe()}")
    years = np.floor(np.nan_to_num(x.values)).astype(np.int64).view("datetime64[D]").astype("datetime64[Y]")
    first, following = ((years + np.timedelta64(k, "Y")).astype("datetime64[D]").astype(float) for k in (0, 1))
    return 1970 + years.astype(float) + (x.values - first) / (following - first)


def _check_range(name: str, values: np.ndarray, breaks: np.ndarray) -> None:
    least = np.fmin.reduce(values, initial=np.inf)
    greatest = np.fmax.reduce(values, initial=-np.inf)
    if name == "age" and (least < 0 or max(greatest, breaks[-1]) > _OLDEST):
        raise InputError(
            f"age must be in years, from 0 to {_OLDEST}, but runs from {least:g} to {greatest:g} in data and up to "
            f"{breaks[-1]:g} in ratetable. Convert it, as in rmap={{'age': 'age / 365.25'}}"
        )
    if name == "year" and (least < breaks[0] - _YEARS_BEYOND or greatest > breaks[-1] + _YEARS_BEYOND):
        raise InputError(
            f"year runs from {least:g} to {greatest:g} in data, far outside the ratetable's {breaks[0]:g} to "
            f"{breaks[-1]:g}: give calendar years or dates"
        )
    if least < breaks[0]:
        warn(f"{name} is as low as {least:g}, but the ratetable starts at {breaks[0]:g}, whose rates are used below it")


def _match_levels(name: str, x: Vector, levels: tuple[str, ...]) -> np.ndarray:
    """Each row's position among the table's levels. As in R, case is ignored, and a unique beginning will do."""
    folded = [level.casefold() for level in levels]
    found = np.zeros(len(x.levels) + 1, dtype=np.intp)
    for code in np.flatnonzero(np.bincount(x.values[x.values >= 0])):
        level = x.levels[code]
        fitting = [k for k, other in enumerate(folded) if other == level.casefold()]
        if not fitting and level.isalpha():
            fitting = [k for k, other in enumerate(folded) if other.startswith(level.casefold())]
        if level in levels:
            fitting = [levels.index(level)]
        if len(fitting) != 1:
            raise InputError(
                f"{name} is {level!r} in data, but ratetable has {list_some(map(repr, levels))}: recode it, as in "
                f"""rmap={{{name!r}: "ifelse(x == 1, 'a', 'b')"}}"""
            )
        found[code] = fitting[0]
    return found[x.values]
