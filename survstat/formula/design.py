"""What a fit keeps of its formula, so that new data gets the same columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from survstat.data.columns import categorize
from survstat.data.rows import Factor, Rows
from survstat.data.status import StatusCoding
from survstat.data.surv import Surv
from survstat.data.table import Table
from survstat.data.types import Data
from survstat.formula import storage
from survstat.formula.coding import Coding
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.left_side import read_response
from survstat.formula.matrix import Covariates, Layout
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import walk
from survstat.formula.terms import Terms
from survstat.formula.unseen import Unseen
from survstat.linear.penalty import Penalty


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A formula with its levels, knots, centres and status coding frozen. It holds no training rows.

    Every fit has one, as `fit.design`.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> design = ss.coxph("Surv(time, status) ~ scale(age) + factor(sex)", lung).design
    >>> design.names, design.terms, design.assign.tolist()
    (['scale(age)', 'factor(sex)2'], ['scale(age)', 'factor(sex)'], [0, 1])
    >>> design.variables, design.xlevels, design.references, design.random_terms
    (['age', 'sex'], {'factor(sex)': ['1', '2']}, {'factor(sex)': '1'}, [])
    >>> design.apply({"age": [80], "sex": [2]}).x.round(1)
    array([[1.9, 1. ]])
    """

    formula: str
    expanded: Terms
    codings: dict[str, Coding]
    layout: Layout
    strata_levels: tuple[str, ...]
    status_coding: StatusCoding
    left: Memory
    right: Memory
    optional_intercept: bool = False  # whether `- 1` changes the columns, as it does in R's survreg
    extra: dict[str, "Design"] = field(default_factory=dict)  # one-sided formulas on the same rows, by name
    may_lack: tuple[str, ...] = ()  # the variables whose missing values leave NaN in a row that is still used
    cluster_column: str | None = None  # the one that was named by an argument, in place of `cluster()`
    # That which terms carry, on the columns. A fit saves what it needs of it.
    penalty: Penalty = field(default_factory=Penalty)

    @property
    def names(self) -> list[str]:
        """R's names for the columns, in R's order."""
        return list(self.layout.names)

    @property
    def terms(self) -> list[str]:
        """R's labels for the terms that make columns."""
        if not self.layout.plain:
            return [term.label for term in self.expanded.terms]
        return [":".join(map(self.shown, term.variables)) for term in self.expanded.terms]

    def shown(self, label: str) -> str:
        """The name by which results show a variable: a column's has no backticks."""
        return self.layout.plain.get(label, label)

    @property
    def assign(self) -> np.ndarray:
        """For each column, the position of its term in `terms`."""
        return np.array(self.layout.assign, dtype=np.intp)

    @property
    def xlevels(self) -> dict[str, list[str]]:
        """The levels of each categorical variable."""
        return {self.shown(label): list(c.levels) for label, c in self.codings.items() if c.kind == "factor"}

    @property
    def categories(self) -> dict[int, tuple[str, ...]]:
        """The columns that hold codes of unordered levels, by position, and those levels."""
        return {
            start: coding.levels
            for term, start in zip(self.expanded.terms, self.layout.starts, strict=False)
            if (coding := self.codings.get(term.label)) and coding.contrast == "codes"
        }

    @property
    def references(self) -> dict[str, str]:
        """The reference level of each categorical variable that has treatment contrasts in some term."""
        contrasted = {v for t in self.expanded.terms for v, c in zip(t.variables, t.contrasted, strict=True) if c}
        return {
            self.shown(label): coding.levels[coding.base]
            for label, coding in self.codings.items()
            if coding.kind == "factor" and coding.contrast == "treatment" and label in contrasted
            if coding.levels[coding.base] not in coding.empty  # as it may be in a saved model
        }

    @property
    def variables(self) -> list[str]:
        """The columns that new data must have."""
        return list({name: None for design in (self, *self.extra.values()) for name in design.right.columns})

    @property
    def random_terms(self) -> list[str]:
        """The labels of the random effects, such as "(1 | g)". They make no columns."""
        return [node.text for node in self.expanded.specials.get("frailty", ())]

    @property
    def grouping(self) -> tuple[str, ...]:
        """The variables that were crossed to make groups. A design that was loaded from a file does not know them."""
        return tuple(node.value if node.kind == "name" else node.text for node in self.expanded.grouping)

    @property
    def intercept(self) -> bool:
        """False if the formula has `- 1` or `+ 0`. That changes the columns only with `optional_intercept`."""
        return self.expanded.intercept

    def __repr__(self) -> str:
        return f"Design({self.formula!r}, {len(self.layout.names):,} columns)"

    def __deepcopy__(self, memo: object) -> "Design":
        return self

    def apply(self, newdata: Data, env: Mapping[str, Any] | None = None, unseen: Unseen | None = None) -> Rows:
        """The columns of the fit for `newdata`, which needs only `variables`.

        Parameters
        ----------
        newdata : DataFrame
            A frame, a dict of columns or a list of records.
        env : mapping, optional
            Outside variables and functions that the formula names.
        unseen : Unseen, optional
            If given, new levels and newly missing values are recorded there. They leave NaN in their own columns,
            and the row `complete`.

        Returns
        -------
        Rows
            Every row in its place, with no response. One that lacks a value is not `complete`.
        """
        scope = Scope(Table(newdata, "newdata"), check_env(env), self.right, unseen=unseen)
        covariates = Covariates(self.expanded, scope)
        covariates.tolerate(self.may_lack if unseen is None else covariates.features(), even_all=unseen is not None)
        extra = {name: design.apply(newdata, env) for name, design in self.extra.items()}
        missing = covariates.missing
        for rows in extra.values():
            missing = missing | ~rows.complete
        covariates.conform(self.codings, missing, self.random_terms)
        if unseen is not None:
            covariates.tolerate_unseen(unseen, self.may_lack)
            missing = missing | covariates.missing
        strata = None
        crossed = covariates.strata()
        if crossed is not None:
            label = " + ".join(node.text for node in self.expanded.specials["strata"])
            codes = scope.recode(crossed, self.strata_levels, label, missing | covariates.lacks_stratum()).values
            missing = missing | (codes < 0)
            strata = Factor(np.where(missing, -1, codes), self.strata_levels)
        skip = missing if missing.any() else None
        x = covariates.design_matrix(self.codings, self.layout, None)
        covariates.require_finite(x, self.layout, None, skip)
        columns = {name: rows.x for name, rows in extra.items()}
        groups = covariates.random_groups(None)
        offset = covariates.offset(None, skip)
        return Rows(
            x, scope.table.index, offset=offset, strata=strata, columns=groups, extra=columns, complete=~missing
        )

    def response(self, newdata: Data, env: Mapping[str, Any] | None = None) -> Surv:
        """The response in every row of `newdata`, with its status read as it was at the fit."""
        scope = Scope(Table(newdata, "newdata"), check_env(env), self.left)
        return read_response(self.expanded.response, scope, self.status_coding)[0]

    def clusters(self, newdata: Data, env: Mapping[str, Any] | None = None) -> np.ndarray | None:
        """Codes for the `cluster()` of each row, -1 where missing. None unless `newdata` or `env` has its variables."""
        table = Table(newdata, "newdata")
        env = check_env(env)
        for node in self.expanded.specials.get("cluster", ()):
            if all(part.value in table or part.value in env for part in walk(node) if part.kind == "name"):
                return categorize(evaluate_variable(node, Scope(table, env, Memory(), fitting=True))).values
        if self.cluster_column is not None and self.cluster_column in table:
            return categorize(table.column(self.cluster_column)).values
        return None

    def to_dict(self) -> dict[str, Any]:
        """The design as plain data for strict JSON, as docs/saving.md specifies."""
        return storage.encode(self)

    @classmethod
    def from_dict(cls, state: object, env: Mapping[str, Any] | None = None) -> "Design":
        """Rebuild a design from `to_dict`, taking the user's functions from `env`. Raises InputError if invalid."""
        fields = storage.decode(state, check_env(env))
        fields["extra"] = {name: cls(**other) for name, other in fields["extra"].items()}
        return cls(**fields)
