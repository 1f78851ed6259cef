"""A fit's risk score, taken apart into a sum over the groups of variables that interact. It sees only predictions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from survstat._util.errors import InputError, UnsuitedError, holding_warnings
from survstat.curves import SurvivalCurves
from survstat.data.table import Table, take_values
from survstat.data.types import Data
from survstat.formula.syntax import Node, walk
from survstat.results.fit import Env, Fit

Columns = Mapping[str, Any]

_ROWS_CHECKED = 200
_ADDITIVE = 1e-6  # of the span of the scores: the most by which one may differ from the sum of its parts


class AdditiveScore:
    """The score by which a fit ranks rows, or its log, whichever is a sum over `groups`. If neither is, it refuses.

    Attributes
    ----------
    table : Table
        The data.
    complete : ndarray
        The positions of its rows that the fit can predict.
    groups : list of list of str
        The variables that make the score. Those that share a term are in one group.
    strata : dict of str to ndarray
        The positions of the complete rows in each stratum, by its name, which is empty if there are no strata.
    stratifiers : list of str
        The variables that make the strata.
    categorised : set of str
        The variables that the formula uses as levels.
    """

    def __init__(self, fit: Fit, data: Data, env: Env) -> None:
        self._fit = fit
        self._env = env
        self.table = Table(data)
        rows = fit._rows_of(self.table.data, env)
        self.complete = np.flatnonzero(rows.complete)
        if not len(self.complete):
            raise InputError("data has no complete rows")
        self.strata = {"": self.complete}
        if rows.strata is not None:
            codes = rows.strata.codes[self.complete]
            self.strata = {rows.strata.levels[code]: self.complete[codes == code] for code in np.unique(codes)}

        terms = fit.design.expanded
        self.stratifiers = self._names_in(terms.specials.get("strata", ()))
        factors = [label for label, coding in fit.design.codings.items() if coding.kind == "factor"]
        self.categorised = set(self._names_in(terms.variables[label] for label in factors))
        uses = [self._names_in(terms.variables[label] for label in term.variables) for term in terms.terms]
        uses += [self._names_in([node]) for node in terms.specials.get("offset", ())]
        self.groups = _joined([names for names in uses if names])
        if not self.groups:
            raise UnsuitedError("a nomogram needs a fit with covariates")
        for self._logged in (False, True):
            if self._is_additive():
                return
        raise UnsuitedError(
            "a nomogram needs a risk score that is a sum over the formula's terms, which this fit lacks"
        )

    def _names_in(self, nodes: Iterable[Node]) -> list[str]:
        named = {part.value for node in nodes for part in walk(node) if part.kind == "name"}
        return [name for name in self._fit.variables if name in named]

    def _is_additive(self) -> bool:
        rows = self.some_rows(self.complete)
        whole = self(rows)
        parts = [self({name: rows[name] for name in group}) for group in self.groups]
        with np.errstate(invalid="ignore"):
            return bool(np.ptp(whole - sum(parts)) <= _ADDITIVE * np.ptp(whole))

    def columns(self, positions: np.ndarray, names: Iterable[str]) -> dict[str, Any]:
        """Some variables, in these rows of the data."""
        return {name: take_values(self.table.raw(name), positions) for name in names}

    def some_rows(self, positions: np.ndarray) -> dict[str, Any]:
        """Every variable, in a few hundred of these rows."""
        chosen = np.linspace(0, len(positions) - 1, min(len(positions), _ROWS_CHECKED)).astype(np.intp)
        return self.columns(positions[chosen], self._fit.variables)

    def _filled(self, columns: Columns) -> dict[str, Any]:
        """With the other variables as they are in the first complete row."""
        count = len(next(iter(columns.values())))
        return self.columns(self.complete[:1].repeat(count), self._fit.variables) | dict(columns)

    def __call__(self, columns: Columns) -> np.ndarray:
        """The scores of some values of some variables."""
        with holding_warnings(), np.errstate(invalid="ignore", divide="ignore"):
            scores = self._fit._ranking(self._fit._rows_of(self._filled(columns), self._env))[0]
            return np.log(scores) if self._logged else scores

    def curves(self, columns: Columns) -> SurvivalCurves:
        return self._fit.curves(self._filled(columns), env=self._env)


def _joined(uses: list[list[str]]) -> list[list[str]]:
    """The least groups of names that keep each of `uses` together, in the order of their first use."""
    order = [name for names in uses for name in names]
    groups: list[set[str]] = []
    for names in uses:
        touched = [group for group in groups if not group.isdisjoint(names)]
        groups = [group for group in groups if group.isdisjoint(names)] + [set(names).union(*touched)]
    return sorted((sorted(group, key=order.index) for group in groups), key=lambda group: order.index(group[0]))
