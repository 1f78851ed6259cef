"""The rows of `pyears` and `survexp`: their follow-up, their groups, and their places in a life table."""

from collections.abc import Mapping
from functools import reduce
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.errors import FormulaError, InputError
from survstat.data.columns import Vector, categorize, format_number, name_row
from survstat.data.row_arguments import left_out, read_subset, read_weights
from survstat.data.table import Table
from survstat.formula.call import FunctionCall, as_numbers
from survstat.formula.evaluate import evaluate, evaluate_variable
from survstat.formula.left_side import read_response
from survstat.formula.plain_response import is_plain
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import Node
from survstat.formula.terms import dot_columns, expand
from survstat.models.population.lexis import MOST_MOVING_AXES, Lexis
from survstat.models.population.life_table import Axis, Rates, match_rates

MOST_CELLS = 10_000_000  # 320 MB of sums
_OFF_TABLE = -(2**40)  # a step that leaves any cell below 0


class Margin(NamedTuple):
    """One variable of the right side. `values` are codes, or with `breaks` those of a tcut() at time 0."""

    name: str
    levels: tuple[str, ...]
    values: np.ndarray
    breaks: np.ndarray | None = None

    def missing(self) -> np.ndarray:
        return self.values < 0 if self.breaks is None else np.isnan(self.values)


class Cohort(NamedTuple):
    """The rows that are chosen and complete. Without a left side, `stop` is None; without a Surv, `event` is."""

    table: Table
    rows: np.ndarray
    n_missing: int
    start: np.ndarray
    stop: np.ndarray | None
    event: np.ndarray | None
    weights: np.ndarray
    margins: list[Margin]
    rates: Rates | None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(margin.levels) for margin in self.margins)

    def facts(self) -> dict[str, str]:
        dropped = f", {self.n_missing:,} dropped for missing values" if self.n_missing else ""
        return {"Rows": f"{len(self.rows):,} used{dropped}"}

    def cell_labels(self, cells: np.ndarray) -> dict[str, pd.Categorical]:
        """The level of each margin in these cells. As in R, the first margin changes fastest."""
        codes = np.unravel_index(cells, self.shape, order="F") if self.margins else ()
        return {
            margin.name: pd.Categorical.from_codes(own, pd.Index(margin.levels))
            for margin, own in zip(self.margins, codes, strict=True)
        }

    def lexis(self, by_row: bool = False) -> Lexis:
        """The rows in the table of the margins, or `by_row` each in a cell of its own."""
        rows = self.rows
        cells = np.arange(len(rows)) if by_row else np.zeros(len(rows), dtype=np.intp)
        cuts = []
        for j, margin in enumerate(() if by_row else self.margins):
            stride = prod(self.shape[:j])
            if margin.breaks is None:
                cells += margin.values[rows] * stride
            else:
                steps = np.r_[_OFF_TABLE, np.arange(len(margin.levels)) * stride, _OFF_TABLE]
                cuts.append(Axis(margin.values, margin.breaks, steps))
        axes = [*cuts, *(self.rates.axes if self.rates else ())]
        if len(axes) > MOST_MOVING_AXES:
            raise FormulaError(f"at most {MOST_MOVING_AXES} variables can advance with time")
        values = np.empty((len(rows), len(axes)))
        for j, axis in enumerate(axes):
            values[:, j] = axis.values[rows]
        starts = np.cumsum([0, *(len(axis.steps) for axis in axes)])
        steps = np.concatenate([np.empty(0, dtype=np.intp), *(axis.steps for axis in axes)])
        is_cut = np.arange(len(steps)) < starts[len(cuts)]
        breaks = np.concatenate([[], *(np.append(axis.breaks, np.inf) for axis in axes)])
        positions = self.rates.positions[rows] if self.rates else np.zeros(len(rows), dtype=np.intp)
        rates = self.rates.rates if self.rates else np.zeros(1)
        return Lexis(values, breaks, starts, steps * is_cut, steps * ~is_cut, cells, positions, rates)


def read_cohort(name: str, arguments: Mapping[str, Any]) -> Cohort:
    """From the `arguments` of the function `name`: formula, data, weights, subset, ratetable, rmap, unit and env."""
    formula, weights, subset = (arguments[key] for key in ("formula", "weights", "subset"))
    table = Table(arguments["data"])
    if not table.n:
        raise InputError("data has no rows")
    reserved = [value for value in (weights, subset) if isinstance(value, str)]
    terms = expand(formula, dot_columns(formula, table.positions, reserved))
    for special in terms.specials.keys() - {"strata"}:
        raise FormulaError(f"{name} does not support {special}(); remove it from the formula")
    if any(len(term.variables) > 1 for term in terms.terms):
        raise FormulaError(f"{name} crosses its variables itself: join them with +")
    chosen = None if subset is None else read_subset(subset, table)
    unused = left_out(chosen, table)
    scope = Scope(table, check_env(arguments["env"]), Memory(), fitting=True)
    start, stop, event = _follow_up(name, terms.response, scope, unused)
    margins = [_margin(node, scope) for node in terms.variables.values()]
    case_weights = np.ones(table.n) if weights is None else read_weights(weights, table, unused)
    rates = None
    if arguments["ratetable"] is not None:
        rates = match_rates(arguments["ratetable"], arguments["rmap"], arguments["unit"], scope)
    elif arguments["rmap"] is not None or arguments["unit"] is not None:
        raise InputError("rmap and unit are only for a ratetable")

    masks = [np.isnan(values) for values in (start, stop, event, case_weights) if values is not None]
    masks += [margin.missing() for margin in margins]
    missing = reduce(np.logical_or, masks if rates is None else [*masks, rates.missing])
    complete = np.flatnonzero(~missing) if chosen is None else chosen[~missing[chosen]]
    rows = complete[case_weights[complete] > 0]
    if not len(rows):
        raise InputError("no rows are left: each is outside the subset, or has a missing value or no weight")
    if stop is not None:
        faulty = rows[(stop[rows] < start[rows]) | np.isinf(stop[rows] - start[rows])]
        if len(faulty):
            raise InputError(f"follow-up is negative or infinite in {name_row(int(faulty[0]), table.index)}")
    n_missing = (table.n if chosen is None else len(chosen)) - len(complete)
    stop, event = (None if values is None else values[rows] for values in (stop, event))
    cohort = Cohort(table, rows, n_missing, start[rows], stop, event, case_weights[rows], margins, rates)
    if prod(cohort.shape) > MOST_CELLS:
        raise InputError(f"the table would have {prod(cohort.shape):,} cells, above the limit of {MOST_CELLS:,}")
    return cohort


def _follow_up(
    name: str, left: Node | None, scope: Scope, unused: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    zeros = np.zeros(scope.table.n)
    if left is None:
        return zeros, None, None
    if is_plain(left, scope.env):
        x = evaluate_variable(left, scope)
        if x.kind != "number":
            raise FormulaError(f"{left.text} must be a length of follow-up, but holds {x.describe()}")
        return zeros, x.values, None
    y = read_response(left, scope, unused=unused)[0]
    if y.type in ("left", "interval"):
        raise InputError(f"{name} does not support {y.type} censoring")
    if len(y.causes) > 1:
        raise InputError(f"{name} counts one kind of event: say which, as in {y.status_name} == {y.causes[0]!r}")
    return zeros if y.entry is None else y.entry, y.lower, np.where(y.isna(), np.nan, y.event)


def _margin(node: Node, scope: Scope) -> Margin:
    if node.kind == "call" and node.value == "tcut":
        return _tcut(FunctionCall(node, "x breaks labels scale", scope, evaluate))
    x = categorize(evaluate_variable(node, scope))
    return Margin(node.value if node.kind == "name" else node.text, x.levels, x.values)


def _tcut(call: FunctionCall) -> Margin:
    """A variable that advances with follow-up. It may be one number, as in tcut(0, ...) for the time since entry."""
    with np.errstate(all="ignore"):
        x = call.numbers("x").values
    n = call.scope.table.n
    if len(x) not in (1, n) or np.isinf(x).any():
        raise call.error("x must be one finite number, or one for each row")
    given = call.constant("breaks")
    breaks = as_numbers(given, f"breaks in {call.text}")
    if len(breaks) < 2 or not (np.diff(breaks) > 0).all():
        raise call.error("breaks must be two or more cut points, in rising order")
    if "labels" in call:
        labels = call.strings("labels")
    else:
        is_date = given.kind == "date"
        ends = categorize(Vector("date", breaks)).levels if is_date else [format_number(each, 7) for each in breaks]
        labels = [f"{low}+ thru {high}" for low, high in pairwise(ends)]
    if not len(set(labels)) == len(labels) == len(breaks) - 1:
        raise call.error(f"it needs {len(breaks) - 1} different labels, one for each interval")
    scale = call.number("scale", 1)
    if scale <= 0:
        raise call.error("scale must be above 0")
    return Margin(call.text, tuple(labels), np.broadcast_to(x * scale, n), breaks * scale)
