"""Carrying the user's columns over to new rows, with their types."""

from collections.abc import Collection, Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.data.table import Table, length_of
from survstat.formula.syntax import Node, walk
from survstat.formula.terms import dot_columns

MOST_ROWS = 100_000_000  # 800 MB a column; more comes from times in the wrong unit


def named_columns(formula: str, right: Node, table: Table, env: Collection[str]) -> list[str]:
    """The columns that the right side of a formula names, or that its `.` stands for."""
    names = [
        node.value for node in walk(right) if node.kind == "name" and (node.value in table or node.value not in env)
    ]
    for name in names:
        if name not in table:
            raise table.not_found(name)
    return list(dict.fromkeys([*dot_columns(formula, table.positions), *names]))


def take_columns(table: Table, names: Iterable[str], rows: np.ndarray) -> dict[str, Any]:
    """These columns at the positions `rows`, as new arrays of pandas."""
    return {name: as_array(table, name).take(rows) for name in names}


def as_array(table: Table, name: str) -> Any:
    """A whole column as an array of pandas, which may be the caller's memory."""
    return pd.Series(_as_pandas(table, name), None if length_of(table.raw(name)) is not None else range(table.n)).array


def _as_pandas(table: Table, name: str) -> Any:
    column = table.raw(name)
    if getattr(column, "ndim", 1) > 1:
        raise InputError(f"{name} has several columns, which cannot be copied to new rows: give them one by one")
    if not isinstance(column, nw.Series):
        return column
    if column.dtype in (nw.Enum, nw.Categorical):  # polars' own conversion needs pyarrow
        vector = table.column(name)
        return pd.Categorical.from_codes(vector.values, pd.Index(vector.levels), ordered=vector.kind == "ordered")
    if column.dtype in (nw.Int128, nw.UInt128) or (column.dtype.is_integer() and column.null_count()):
        return pd.array(column.to_list())
    return column.to_numpy()
