"""The two sides of a contrast, row for row, with whatever is left out held equal."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.report import listing
from survstat.data.columns import CATEGORICAL, Vector, as_series
from survstat.data.table import Table, length_of, take_values
from survstat.data.types import Data

_MOST_VALUES = 6  # of a variable, whose curves are easily told apart


def rows_at(column: Vector, shares: list[float]) -> np.ndarray:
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


def known_column(table: Table, name: str) -> Vector:
    """A column that the model needs, which must have some values."""
    if name not in table:
        raise table.not_found(name, "the model needs")
    if table.missing(name).all():
        raise InputError(f"{name} has no values in {table.argument}")
    return table.column(name)


def values_in(table: Table, name: str, rows: np.ndarray) -> Any:
    """Some rows of a column, even if it is a single value that stands for all."""
    column = table.raw(name)
    return [column] * len(rows) if length_of(column) is None else take_values(column, rows)


def listed(table: Table, name: str, rows: np.ndarray) -> list[Any]:
    """The same as plain values."""
    values = values_in(table, name, rows)
    return list(pd.Series(values) if isinstance(values, np.ndarray) else as_series(values))


def typical_row(table: Table, name: str) -> np.ndarray:
    """One that has a column's median or commonest value."""
    if name in table and _vector(table, name) is None:
        raise InputError(f"{name} has several values in each row, so none is typical: give it in a or b")
    return rows_at(known_column(table, name), [0.5])


def _vector(table: Table, name: str) -> Vector | None:
    """A column, unless it holds more than one plain value in each row, as a matrix or images do."""
    try:
        column = table.column(name)
    except InputError:
        return None
    return None if column.kind == "matrix" else column


@dataclass(frozen=True)
class Pairs:
    """Two dicts of columns, `a` and `b`, with the same variables and a row for each label of `index`.

    `changed` has the variables in which some row of one differs from that of the other, and `held` the typical values
    that were filled in.
    """

    a: dict[str, Any]
    b: dict[str, Any]
    changed: set[str]
    index: pd.Index
    held: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, a: Data, b: Data, variables: Collection[str]) -> Pairs:
        """Recycle a single row, and copy to each side the `variables` that only the other gives."""
        tables = (Table(a, "a"), Table(b, "b"))
        for given, table in zip((a, b), tables, strict=True):
            # A frame may hold anything else, but in a dict an unknown name is a slip that would change the answer.
            strangers = [name for name in table.positions if name not in variables and isinstance(given, Mapping)]
            if strangers:
                known = listing(list(variables), 12) or "none"
                raise InputError(f"{table.argument} names {strangers[0]!r}, but the model's variables are {known}")
        longer = max(tables, key=lambda table: table.n)
        if not longer.n or any(table.n not in (1, longer.n) for table in tables):
            raise InputError(
                f"a and b must have the same number of rows, or one, but they have {tables[0].n:,} and {tables[1].n:,}"
            )
        rows = np.arange(longer.n)
        first, second = (
            {name: values_in(table, name, rows % table.n) for name in variables if name in table} for table in tables
        )
        shared = first.keys() & second.keys()
        if not shared:
            raise InputError(f"a and b must both give a variable to compare, among {listing(list(variables), 12)}")
        sides = (Table(first, "a"), Table(second, "b"))
        changed = {name for name in shared if _differ(*(_vector(side, name) for side in sides))}
        return cls(second | first, first | second, changed, longer.index)

    def completed(self, needed: Collection[str], data: Data | None) -> Pairs:
        """The pairs with all the variables that are `needed`: those that they lack, as is typical of `data`."""
        lacking = [name for name in needed if name not in self.a]
        if not lacking:
            return self
        if data is None:
            raise InputError(
                f"the ratio depends on {listing(lacking)}: give a value in a or b, or give data= to use the median or "
                "the commonest level"
            )
        table = Table(data)
        rows = {name: typical_row(table, name) for name in lacking}
        columns = {name: values_in(table, name, row.repeat(len(self.index))) for name, row in rows.items()}
        held = {name: listed(table, name, row)[0] for name, row in rows.items()}
        return replace(self, a=self.a | columns, b=self.b | columns, held=held)


def _differ(first: Vector | None, second: Vector | None) -> bool:
    """A missing value differs from any, so that it makes the contrast missing."""
    if first is None or second is None:
        return True
    if first.kind in CATEGORICAL or second.kind in CATEGORICAL:
        return bool((first.strings() != second.strings()).any())
    return bool((first.values != second.values).any())
