"""The people that a fit's predictions are averaged over, and the values that one of their variables is set to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list
from survstat._util.errors import InputError, UnseenValueWarning, ignoring, warn
from survstat._util.report import listing
from survstat.curves import SurvivalCurves
from survstat.data.columns import CATEGORICAL, categorize
from survstat.data.row_arguments import read_column, read_subset, read_weights
from survstat.data.rows import Rows
from survstat.data.subject_rows import SubjectRows
from survstat.data.table import Table, length_of, take_values
from survstat.data.types import PerRow
from survstat.fitting.declaration import Call
from survstat.formula.parts import refuse_new_levels
from survstat.formula.syntax import walk
from survstat.results.fit import Env, Fit
from survstat.results.regression import RegressionFit
from survstat.selection.own_rows import is_fitted_to

_MOST_NUMBERS = 10  # a column of numbers with more distinct values is a measurement, whose values the user must pick
_MOST_LEVELS = 100  # each costs a prediction for every row


@dataclass(frozen=True, eq=False, kw_only=True)
class Population:
    """Rows of the user's data, in order of their `units`.

    Attributes
    ----------
    columns : dict
        Copies of those that predictions need, but for `variable`.
    settings : column
        The values that `variable` is set to, and `levels` their labels.
    positions : ndarray
        Of the rows in the data.
    units : ndarray or None
        Codes of the clusters in which rows were sampled, if they were not sampled one by one.
    are_counts : bool
        Whether a weight is a number of like subjects, rather than the inverse of a chance of being sampled.
    are_first_rows : bool
        Whether the subjects' later rows were left out.
    n_unknown : int
        The rows that were left out, as they are from the fit, for lack of `variable` itself.
    """

    columns: dict[str, Any]
    variable: str
    settings: Any
    levels: pd.Index
    positions: np.ndarray
    weights: np.ndarray
    units: np.ndarray | None
    are_counts: bool
    are_first_rows: bool
    n_unknown: int
    env: Env

    def __len__(self) -> int:
        return len(self.positions)

    def curves(self, fit: Fit, rows: np.ndarray, levels: np.ndarray) -> SurvivalCurves:
        """The curves of some rows, each with the variable at a level of its own. Both are given by position."""
        with ignoring(UnseenValueWarning):
            return fit.curves(self._data(rows, levels), env=self.env)

    def warn_of_unseen(self, fit: Fit) -> None:
        """Give the warning that `curves` holds back, once for all the rows."""
        self.rows(fit, np.arange(len(self)), np.zeros(len(self), dtype=np.intp))

    def rows(self, fit: Fit, rows: np.ndarray, levels: np.ndarray) -> Rows:
        """The same, as the fit reads them."""
        return fit._rows_of(self._data(rows, levels), self.env)

    def _data(self, rows: np.ndarray, levels: np.ndarray) -> dict[str, Any]:
        columns = {name: take_values(column, rows) for name, column in self.columns.items()}
        return columns | {self.variable: take_values(self.settings, levels)}

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """The rows, about `size` at a time, in whole units."""
        start = 0
        while start < len(self):
            stop = min(start + size, len(self))
            if self.units is not None:
                stop = int(self.units.searchsorted(self.units[stop - 1], "right"))
            yield np.arange(start, stop)
            start = stop


def read_population(
    fit: Fit, table: Table, variable: str, values: Any, weights: PerRow | None, subset: PerRow | None, env: Env
) -> Population:
    """The rows of `table` as the fit would read them: under its own subset and weights, one for each subject."""
    if variable not in fit.variables:
        raise InputError(f"variable must be one of {listing(fit.variables, 12)}, not {variable!r}")
    if fit._ordering_columns():
        raise InputError("this model predicts from each row's history, which does not have one value to set")
    others = {name: _column(name, table, env) for name in fit.variables if name != variable}
    if values is None and variable not in table:
        raise table.not_found(variable, "variable is")
    own = _own_arguments(fit, table)
    rows = read_subset(own["subset"], table) if "subset" in own else np.arange(table.n)
    settings, levels = _read_levels(fit, table, rows, variable, values)
    refuse_new_levels(fit.design, Table({variable: settings}, "values"), env)
    _warn_of_aliasing(fit, variable)
    if subset is not None:
        rows = rows[np.isin(rows, read_subset(subset, table))]

    given = own.get("weights") if weights is None else weights
    if given is None and fit.counts.total_weight is not None and "no weights" not in own:
        raise InputError("the model was fitted with weights, which are not known for these rows: give weights=")
    row_weights = np.ones(table.n) if given is None else read_weights(given, table, None)
    subjects = _codes(own.get("subject"), table)
    clusters = _codes(own["cluster"], table) if "cluster" in own else fit.design.clusters(table.data, env)
    rows = rows[row_weights[rows] > 0]
    for codes in subjects, clusters:
        rows = rows if codes is None else rows[codes[rows] >= 0]
    count = len(rows)
    rows = _first_rows(fit, table, rows, clusters if subjects is None else subjects, env)
    are_first_rows = len(rows) < count
    is_unknown = _lack(fit, table, variable, rows)
    rows = rows[~is_unknown]
    if not len(rows):
        raise InputError("there are no rows to average over")

    units = subjects if clusters is None else clusters
    if units is None and fit.design.random_terms:
        units = _widest_groups(fit, table, variable, env)
    if units is not None:
        rows = rows[units[rows].argsort(kind="stable")]
    return Population(
        columns={name: take_values(column, rows) for name, column in others.items()},
        variable=variable,
        settings=settings,
        levels=levels,
        positions=rows,
        weights=row_weights[rows],
        units=None if units is None else units[rows],
        are_counts=weights is None and units is None and not getattr(fit, "robust", True),
        are_first_rows=are_first_rows,
        n_unknown=int(is_unknown.sum()),
        env=env,
    )


def _lack(fit: Fit, table: Table, variable: str, rows: np.ndarray) -> np.ndarray:
    """Which `rows` lack a value that the fit needs of `variable`. None do if it is yet to be set for any of them."""
    if variable not in table or any(_uses(fit, label, variable) for label in fit.design.may_lack):
        return np.zeros(len(rows), dtype=bool)
    is_missing = table.column(variable).missing()[rows]
    return is_missing & ~is_missing.all()


def _warn_of_aliasing(fit: Fit, variable: str) -> None:
    """Predictions take an aliased coefficient as 0, which is harmless only for rows like those that were fitted."""
    if not isinstance(fit, RegressionFit):
        return
    design = fit.design
    aliased = set(compress(fit._names, np.isnan(fit._parameters)))
    terms = design.expanded.terms
    names = [
        name
        for column, term in zip(design.names, design.assign, strict=True)
        for name in fit._parameters_of(column)
        if name in aliased and any(_uses(fit, label, variable) for label in terms[term].variables)
    ]
    if names:
        warn(
            f"{listing(names)} could not be estimated, and counts as 0. Unless it only repeats other columns that are "
            f"made from {variable}, the data cannot tell its effect from that of the other covariates"
        )


def _column(name: str, table: Table, env: Env) -> Any:
    if name in table:
        return table.raw(name)
    if env is None or length_of(env.get(name)) != table.n:
        raise table.not_found(name, "the model needs")
    return env[name]


def _own_arguments(fit: Fit, table: Table) -> dict[str, PerRow]:
    """Those of the fit's weights, subset, subject and cluster that apply to these rows.

    A column applies if the table has it, and an array only to the data that the model was fitted to. A table that lacks
    the column of weights is of another population, and has "no weights".
    """
    recipe = fit._recipe
    if recipe is None:
        return {}
    call = Call.of(recipe.fitter, **recipe.options)
    assert call is not None
    given = {name: recipe.options[name] for name in ("weights", "subset") if name in recipe.options}
    given |= {each.role: each.value for each in call.row_arguments.values() if each.role}
    is_own = cache(partial(is_fitted_to, fit, table.data))
    own = {
        name: value
        for name, value in given.items()
        if (value.strip("`") in table if isinstance(value, str) else is_own())
    }
    if isinstance(given.get("weights"), str) and "weights" not in own:
        own["no weights"] = ""
    return own


def _codes(labels: PerRow | None, table: Table) -> np.ndarray | None:
    return None if labels is None else categorize(read_column(labels, "labels", table.data)).values


def _read_levels(fit: Fit, table: Table, rows: np.ndarray, variable: str, values: Any) -> tuple[Any, pd.Index]:
    """The values to set and their labels: the user's, or else those of `rows`, with the model's reference first."""
    if values is not None:
        settings = pd.Series(as_list(values))
        if settings.empty or settings.isna().any() or settings.duplicated().any():
            raise InputError(f"values must be different values of {variable}, with none missing")
    else:
        column = table.column(variable)
        factor = categorize(column)
        codes, examples = np.unique(factor.values[rows], return_index=True)
        examples = rows[examples[codes >= 0]]
        if len(examples) < 2 or (column.kind not in CATEGORICAL and len(examples) > _MOST_NUMBERS):
            raise InputError(f"{variable} has {len(examples):,} distinct values in data: give values= to compare")
        places = {label: k for k, label in enumerate(_model_levels(fit, variable))}
        ranks = [places.get(factor.levels[code], len(places)) for code in codes[codes >= 0]]
        examples = examples[np.argsort(ranks, kind="stable")]
        settings = take_values(table.raw(variable), examples)
    levels = pd.Index(list(settings), name=variable)
    if len(levels) > _MOST_LEVELS:
        raise InputError(f"{variable} would take {len(levels):,} values: give at most {_MOST_LEVELS} as values=")
    return settings, levels


def _model_levels(fit: Fit, variable: str) -> list[str]:
    """The levels of the first factor that the formula makes of `variable`, as by `relevel`, if it makes any."""
    return next((levels for label, levels in fit.xlevels.items() if _uses(fit, label, variable)), [])


def _uses(fit: Fit, label: str, variable: str) -> bool:
    """Whether the part of the formula that has this label is made from `variable`."""
    node = fit.design.expanded.variables.get(label)
    return node is not None and any(part.value == variable for part in walk(node))


def _first_rows(fit: Fit, table: Table, rows: np.ndarray, subjects: np.ndarray | None, env: Env) -> np.ndarray:
    """If each subject's rows follow one another in time, the first of each; or else all the rows."""
    has_times = all(name in table for name in fit.design.left.columns)
    if subjects is None or not has_times or np.bincount(subjects[rows], minlength=1).max() <= 1:
        return rows
    y = fit.design.response(table.data, env)
    if y.entry is None:
        return rows
    ordered = SubjectRows.of(subjects[rows], y.entry[rows], y.time[rows])
    return rows if ordered.overlapping().any() else np.sort(rows[ordered.row[ordered.is_first]])


def _widest_groups(fit: Fit, table: Table, variable: str, env: Env) -> np.ndarray | None:
    """The groups of the random term that has fewest, which are a sample as clusters are. New ones count as rows."""
    labels = [label for label in fit.design.random_terms if not _uses(fit, label, variable)]
    if not labels or variable not in table:
        return None
    read = fit._rows_of(table.data, env)
    factors = [factor for label in labels if (factor := read.factor(label)) is not None]
    widest = min(factors, key=lambda factor: len(factor.levels))
    return np.where(widest.codes < 0, len(widest.levels) + np.arange(table.n), widest.codes)
