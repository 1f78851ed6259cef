"""Models side by side: a column of lines for each, and the rows that they share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import LOGICAL_LEVELS, label
from survstat.effects.lines import Given, Line, Model, Tabulator
from survstat.effects.variables import Points

Key = tuple[tuple[str, ...], Given, str | None]  # that of a `Line`


class Column(NamedTuple):
    """The lines under one heading, which are of one model or, as in a univariable column, of several."""

    model: str
    outcome: str  # such as a transition, if the model has several
    ratio_name: str | None
    lines: dict[Key, Line]
    is_further: bool = False  # of a formula beside the main one, such as that of a cured fraction

    @property
    def name(self) -> str:
        return ": ".join(filter(None, [self.model, self.outcome]))


def columns_of(groups: Mapping[str, Sequence[Model]], level: float, chosen: dict[str, Points]) -> list[Column]:
    """A column for each named group of models, or for each of its transitions."""
    usual: dict[object, Points] = {}
    columns: list[Column] = []
    for name, models in groups.items():
        ratio_names = {model.fits[0].ratio_name for model in models}
        if len(ratio_names) > 1:
            raise InputError("the fits in one list share a column, so they must have the same kind of ratio")
        by_equation: dict[str, Column] = {}
        for model in models:
            fit = model.fits[0]
            # Fits that share a column have different variables, but may well have the same further formulas.
            for equation in fit._tabled_equations if len(models) == 1 else fit._equations:
                empty = Column(
                    name, equation.name, equation.ratio_name or fit.ratio_name, {}, equation.part is not None
                )
                lines = by_equation.setdefault(equation.name, empty).lines
                own = {line.key: line for line in Tabulator(model, equation, level, chosen, usual).lines()}
                for variables, _, _ in own.keys() & lines.keys():
                    raise InputError(f"{variables[0]} is in several fits of one list: give those as separate arguments")
                lines |= own
        columns += by_equation.values()
    return columns


def row_keys(columns: Sequence[Column]) -> list[Key]:
    """Those of all the columns, with each variable's together, and the interactions last."""
    nested: dict[tuple[str, ...], dict[Given, dict[str | None, None]]] = {}
    for column in columns:
        for variables, given, level in column.lines:
            levels = nested.setdefault(variables, {(): {}}).setdefault(given, {})
            levels[level] = None
    return [
        (variables, given, level)
        for variables in sorted(nested, key=lambda variables: len(variables) > 1)
        for given, levels in nested[variables].items()
        for level in sorted(levels, key=lambda level: level is not None)
    ]


def depth_of(key: Key) -> int:
    """How far a row is indented."""
    _, given, level = key
    return bool(given) + (level is not None)


class Labels:
    """The user's words for variables, and for levels, whose keys are pairs such as ("sex", 1)."""

    def __init__(self, labels: Mapping[Any, str] | None = None) -> None:
        if labels is not None and not isinstance(labels, Mapping):
            raise InputError("labels must be a dict from variables, or from pairs of a variable and a level, to text")
        self._words: dict[object, str] = {}
        for key, words in (labels or {}).items():
            if isinstance(key, tuple) and len(key) == 2:
                name, level = key
                key = (str(name), LOGICAL_LEVELS[int(level)] if isinstance(level, bool | np.bool_) else label(level))
            self._words[key if isinstance(key, tuple) else str(key)] = str(words)

    def variables(self, names: Sequence[str]) -> str:
        return " \N{MULTIPLICATION SIGN} ".join(self._words.get(name, name) for name in names)

    def given(self, given: Given) -> str:
        """A stratum's level may already begin with its variable."""
        levels = [(name, level.removeprefix(f"{name}=")) for name, level in given]
        return ", ".join(f"{self.variables([name])} = {self.level(name, level)}" for name, level in levels)

    def level(self, name: str, level: str) -> str:
        return self._words.get((name, level), level)

    def row(self, key: Key) -> str:
        """The words that a row adds to the headings above it."""
        variables, given, level = key
        if level is not None:
            return self.level(variables[0], level)
        return self.given(given) if given else self.variables(variables)

    def in_full(self, key: Key) -> str:
        """The words for a row that has no headings above it."""
        variables, given, level = key
        words = self.variables(variables) + ("" if level is None else f": {self.level(variables[0], level)}")
        return f"{words} ({self.given(given)})" if given else words


def format_count(count: float) -> str:
    """A mean over imputations is rounded."""
    return "" if math.isnan(count) else f"{count:,.0f}"
