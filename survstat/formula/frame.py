"""From a formula and a table to what a fitter needs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from survstat.columns import Vector, as_vector, categorize, drop_unused, label, list_some, name_row
from survstat.errors import FormulaError, InputError
from survstat.formula.coding import Coding, choose_coding, drop_intercept
from survstat.formula.design import Design, Factor
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.left_side import read_response
from survstat.formula.matrix import Covariates, Layout, lay_out
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import parse, walk
from survstat.formula.table import Table
from survstat.formula.terms import Terms, dot_columns, expand
from survstat.response import Surv


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The rows that a fit uses. It refers to the user's data, so a fit keeps its parts rather than the frame."""

    x: np.ndarray  # float64 in Fortran order, with no intercept column
    y: Surv
    weights: np.ndarray | None
    offset: np.ndarray | None
    strata: Factor | None
    cluster: Factor | None
    rows: np.ndarray  # positions in the data
    index: pd.Index
    n_missing: int
    n_zero_weight: int
    design: Design
    _scope: Scope = field(repr=False)
    extra: dict[str, np.ndarray] = field(default_factory=dict)  # the columns of each extra formula

    def relearn(self, train: Any) -> np.ndarray:
        """`x` for all the frame's rows, with knots, centres and the like learnt from the rows in `train` alone.

        The columns and the levels of factors stay as they are. A row that becomes undefined is all NaN.
        """
        design = self.design
        if not design.right.numbers:
            return self.x
        memory = replace(design.right, numbers={})
        scope = Scope(self._scope.table, self._scope.env, memory, fold=self.rows[train])
        covariates = Covariates(design.expanded, scope)
        covariates.conform(design.codings, ignore=covariates.missing)
        x = covariates.matrix(design.codings, design.layout, self.rows)
        x[covariates.missing[self.rows] | ~np.isfinite(x).all(axis=1)] = np.nan
        return x


def model_frame(
    formula: str,
    data: Any,
    *,
    fitter: str,
    specials: Collection[str] = (),
    weights: Any = None,
    subset: Any = None,
    env: Mapping[str, Any] | None = None,
    optional_intercept: bool = False,
    extra: Mapping[str, str] | None = None,
    codes: bool = False,
    keep_missing: Literal["none", "seen", "any"] = "none",
) -> ModelFrame:
    """Evaluate a formula on `data`, and drop the rows with missing values or zero weight.

    `specials` are those of "strata", "cluster" and "offset" that the fitter named `fitter` can honour. `weights` and
    `subset` are column names or arrays. As in R, knots, centres and the status coding are learnt from all the rows.

    `optional_intercept` is for a model whose intercept `- 1` removes. `extra` names further, one-sided formulas, whose
    missing values drop rows too. With `codes`, a factor that is in no interaction makes one column, of its levels'
    positions. `keep_missing` keeps the rows that lack some covariates, with NaN for those; new data may then lack
    "any" of them, or those that were "seen" to be missing here.
    """
    parse(formula)
    table, env = Table(data), check_env(env)
    terms = expand(formula, dot_columns(formula, table.positions, (weights, subset)))
    for special, nodes in terms.specials.items():
        if special not in specials:
            raise FormulaError(f"{fitter} does not support {special}(); remove {nodes[0].text} from the formula")
    if table.n == 0:
        raise InputError("data has no rows")
    chosen = None if subset is None else _read_subset(subset, table)
    unused = None if chosen is None else np.bincount(chosen, minlength=table.n) == 0

    # Each has its own memory, so that the design keeps nothing of variables that prediction does not need.
    left, right, transient = (Scope(table, env, Memory(), fitting=True) for _ in range(3))
    covariates = Covariates(terms, right)
    covariates.tolerate(() if keep_missing == "none" else covariates.features())
    y, status_coding = read_response(terms.response, left, unused=unused)
    _refuse_unnamed(terms)
    gaps = [(terms.response.text if terms.response else "", y.isna())]
    for node in terms.removed:
        is_column = node.kind == "name" and node.value in table
        gaps.append(
            (node.text, table.missing(node.value) if is_column else evaluate_variable(node, transient).missing())
        )
    cluster = None
    for node in terms.specials.get("cluster", ()):
        cluster = categorize(evaluate_variable(node, transient))
        gaps.append((node.text, cluster.missing()))
    weights_name = weights
    if weights is not None:
        weights = read_weights(weights, table, unused)
        gaps.append(("weights", np.isnan(weights)))

    others = {
        name: Covariates(_one_sided(text, terms, table, (weights_name, subset)), Scope(table, env, Memory(), True))
        for name, text in (extra or {}).items()
    }
    gaps += [gap for other in others.values() for gap in other.missing_by_variable()]

    missing = covariates.missing
    for _, gap in gaps:
        missing = missing | gap
    if chosen is None:
        rows = np.flatnonzero(~missing) if missing.any() else np.arange(table.n)
    else:
        rows = chosen[~missing[chosen]]
    n_complete = len(rows)
    if n_complete == 0:
        raise _no_rows(chain(gaps, covariates.missing_by_variable()), chosen)
    if weights is not None and not (weights > 0).all():
        rows = rows[weights[rows] > 0]
        if len(rows) == 0:
            raise InputError("no rows are left: weights is zero in every complete row")

    take = None if chosen is None and len(rows) == table.n else rows
    x, coded = _columns(covariates, take, len(rows), optional_intercept, codes)
    seen = [label for label, gap in covariates.gaps.items() if gap[rows].any()]
    may_lack = tuple(covariates.features() if keep_missing == "any" else seen)
    columns, designs = {}, {}
    for name, text in (extra or {}).items():
        columns[name], parts = _columns(others[name], take, len(rows), False)
        designs[name] = Design(text, *parts, (), status_coding, Memory(), others[name].scope.memory)
    strata = _groups(covariates.strata(), take)
    strata_levels = strata.levels if strata else ()
    return ModelFrame(
        x=x,
        y=y if take is None else y[rows],
        weights=None if weights is None else weights.copy() if take is None else weights[rows],
        offset=covariates.offset(take, None),
        strata=strata,
        cluster=_groups(cluster, take),
        rows=rows,
        index=table.index if take is None else table.index.take(rows),
        n_missing=(table.n if chosen is None else len(chosen)) - n_complete,
        n_zero_weight=n_complete - len(rows),
        design=Design(
            formula,
            *coded,
            strata_levels,
            status_coding,
            left.memory,
            right.memory,
            optional_intercept,
            designs,
            may_lack,
        ),
        _scope=right,
        extra=columns,
    )


def _refuse_unnamed(terms: Terms) -> None:
    """pandas calls a column without a heading "Unnamed: 0". If it is a saved index, it may give the outcome away."""
    for name in terms.dot:
        if name.startswith("Unnamed: ") and f"`{name}`" in terms.variables:
            raise FormulaError(
                f"`.` includes {name!r}, a column that had no heading, most likely row numbers or empty cells: "
                "drop it (read_csv has index_col=0 for row numbers), or rename it"
            )


def _one_sided(formula: str, main: Terms, table: Table, reserved: Iterable[object]) -> Terms:
    if parse(formula).left is not None:
        raise FormulaError(f"{formula!r} must have nothing before its ~, as in '~ age'")
    sources = [*filter(None, [main.response]), *chain(*main.specials.values())]
    taken = [node.value for source in sources for node in walk(source) if node.kind == "name"]
    terms = expand(formula, dot_columns(formula, table.positions, (*reserved, *taken)))
    for nodes in terms.specials.values():
        raise FormulaError(f"{nodes[0].text} belongs in the main formula, not in {formula!r}")
    return terms


def _columns(
    covariates: Covariates, rows: np.ndarray | None, count: int, optional_intercept: bool, codes: bool = False
) -> tuple[np.ndarray, tuple[Terms, dict[str, Coding], Layout]]:
    """The design matrix of the rows used, and what makes the same columns again."""
    codings = _choose_codings(covariates, rows, codes)
    if optional_intercept:
        covariates.terms = drop_intercept(covariates.terms, codings)
    layout = lay_out(covariates.terms, codings, count)
    covariates.conform(codings, ignore=np.ones(covariates.scope.table.n, dtype=bool))
    x = covariates.matrix(codings, layout, rows)
    covariates.require_finite(x, layout, rows, None)
    return x, (covariates.terms, codings, layout)


def _choose_codings(covariates: Covariates, rows: np.ndarray | None, codes: bool) -> dict[str, Coding]:
    terms, codings = covariates.terms, {}
    dot = set(terms.dot) if covariates.vectors else set()
    singles = set(covariates.features() if codes else ())
    singles -= {name for term in terms.terms if codes and len(term.variables) > 1 for name in term.variables}
    for name, x in covariates.vectors.items():
        node = terms.variables[name]
        from_dot = node.kind == "name" and node.value in dot
        if coding := choose_coding(node, x, slice(None) if rows is None else rows, from_dot, name in singles):
            codings[name] = coding
    return codings


def _groups(x: Vector | None, rows: np.ndarray | None) -> Factor | None:
    if x is None:
        return None
    x = drop_unused(x._replace(values=x.values.copy() if rows is None else x.values[rows]))
    return Factor(x.values, x.levels)


def _read_argument(value: Any, argument: str, table: Table) -> Vector:
    if isinstance(value, str):
        if value not in table:
            raise table.not_found(value, f"{argument} is")
        return table.column(value)
    if isinstance(value, pd.Series) and table.is_pandas and _reordered(value.index, table.index):
        raise InputError(
            f"{argument} has the index of data in another order, and rows are matched by position: "
            "give it .loc[data.index] to match by label, or .to_numpy() to keep its order"
        )
    x = as_vector(value, argument)
    if not x.per_row:
        raise InputError(f"{argument} must be the name of a column or an array, not a single value")
    return x


def _reordered(a: pd.Index, b: pd.Index) -> bool:
    return len(a) == len(b) and not a.equals(b) and a.is_unique and bool(a.isin(b).all())


def _require_length(x: Vector, argument: str, table: Table) -> None:
    if len(x.values) != table.n:
        raise InputError(f"{argument} has {len(x.values):,} values, but data has {table.n:,} rows")


def read_column(value: Any, argument: str, data: Any) -> Vector:
    """An argument with a value for each row of `data`, given as a column's name or an array."""
    table = Table(data)
    x = _read_argument(value, argument, table)
    _require_length(x, argument, table)
    return x


def read_weights(weights: Any, table: Table, unused: np.ndarray | None) -> np.ndarray:
    x = _read_argument(weights, "weights", table)
    name = f"weights ({weights})" if isinstance(weights, str) else "weights"
    if x.kind not in ("number", "logical"):
        raise InputError(f"{name} must be numbers, not {x.describe()}")
    _require_length(x, name, table)
    if x.values.min() >= 0 and x.values.max() <= 1e100:
        return x.values
    invalid = (x.values < 0) | (x.values == np.inf)
    if (invalid := invalid if unused is None else invalid & ~unused).any():
        row = int(invalid.argmax())
        where = name_row(row, table.index)
        raise InputError(f"{name} must be finite and not negative, but is {label(x.values[row])} in {where}")
    if np.fmax.reduce(x.values if unused is None else x.values[~unused], initial=0) > 1e100:
        raise InputError(f"{name} has values beyond 1e100: rescale it")
    return x.values


def _read_subset(subset: Any, table: Table) -> np.ndarray:
    """The chosen positions. Given as positions, they keep their order and their repeats, as in R."""
    x = _read_argument(subset, "subset", table)
    values = x.values
    indicator = x.kind == "number" and bool(((values == 0) | (values == 1) | np.isnan(values)).all())
    if x.kind == "logical" or (indicator and isinstance(subset, str)):
        _require_length(x, "subset", table)
        chosen = np.flatnonzero(values == 1)
    elif x.kind != "number" or isinstance(subset, str):
        raise InputError(f"subset must be TRUE/FALSE for each row, or an array of positions, not {x.describe()}")
    elif indicator and len(values) == table.n > 2:
        raise InputError("subset has only 0 and 1, which as positions would repeat two rows; use .astype(bool)")
    else:
        valid = (values >= 0) & (values < table.n) & (values == np.floor(values))
        if not valid.all():
            found = label(values[np.argmin(valid)])
            raise InputError(f"subset has the position {found}, but the rows of data are 0 to {table.n - 1}")
        chosen = values.astype(np.intp)
    if len(chosen) == 0:
        raise InputError("subset chooses no rows")
    return chosen


def _no_rows(gaps: Iterable[tuple[str, np.ndarray]], chosen: np.ndarray | None) -> InputError:
    shares = {name: (gap if chosen is None else gap[chosen]).mean() for name, gap in gaps}
    rows = "row" if chosen is None else "row of the subset"
    if empty := [name for name, share in shares.items() if share == 1]:
        return InputError(f"no rows are left: every {rows} is missing {list_some(empty)}; drop such a column")
    worst = sorted((name for name in shares if shares[name] > 0), key=lambda name: -shares[name])
    described = list_some((f"{name} ({shares[name]:.0%})" for name in worst), 5)
    return InputError(f"no rows are left: every {rows} has a missing value, most often in {described}")
