"""Rows that take some variables from the rows to explain, and the others from a row of the background."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from survstat._util.errors import InputError
from survstat.data.columns import CATEGORICAL, Vector, categorize
from survstat.data.table import Table, take_values


def _vector_of(table: Table, name: str) -> Vector | None:
    """A column, or None if it holds things that only its fit can read, such as images."""
    try:
        return table.column(name)
    except InputError:
        return None


def lacks_a_value(columns: Mapping[str, Any]) -> np.ndarray:
    """Whether each row has a missing value."""
    table = Table(columns)
    return np.any([table.missing(name) for name in columns], axis=0)


class Hybrids:
    """The `rows` of `newdata` and the `others` of `background`, ready to be mixed.

    `players` lists the variables that change hands together. Those in `fixed` are always the explained row's.
    """

    def __init__(
        self,
        newdata: Table,
        rows: np.ndarray,
        background: Table,
        others: np.ndarray,
        players: Sequence[Sequence[str]],
        fixed: Sequence[str],
    ) -> None:
        self._first_other = len(rows)
        self._players = players
        self._fixed = fixed
        names = [*(name for player in players for name in player), *fixed]
        self._pooled = {name: _joined(name, newdata, rows, background, others) for name in names}

    @property
    def width(self) -> int:
        """The values in a row."""
        return sum(column.shape[1] if column.ndim == 2 else 1 for column in self._pooled.values())

    def columns(self, masks: np.ndarray, rows: np.ndarray, other: int) -> Mapping[str, Any]:
        """For each of `masks` in turn, all the `rows`, with the players that it leaves out taken from `other`."""
        columns = {name: take_values(self._pooled[name], np.tile(rows, len(masks))) for name in self._fixed}
        for player, is_own in zip(self._players, masks.T, strict=True):
            sources = np.where(is_own[:, None], rows, self._first_other + other).ravel()
            columns |= {name: take_values(self._pooled[name], sources) for name in player}
        return columns


def _joined(name: str, first: Table, rows: np.ndarray, second: Table, others: np.ndarray) -> Any:
    """One column with some rows of two tables, whose libraries, dtypes and levels need not agree."""
    top = _vector_of(first, name)
    bottom = _vector_of(second, name)
    if top is None or bottom is None:
        objects = [*take_values(first.raw(name), rows), *take_values(second.raw(name), others)]
        return np.fromiter(objects, object, len(objects))
    if top.kind == "matrix":
        parts = [top.values[rows], bottom.values[others]]
        return sparse.vstack(parts, "csr") if any(map(sparse.issparse, parts)) else np.vstack(parts)
    if top.kind in CATEGORICAL or bottom.kind in CATEGORICAL:
        labels = np.concatenate([top.strings()[rows], bottom.strings()[others]])
        levels = dict.fromkeys([*categorize(top).levels, *categorize(bottom).levels])
        return pd.Categorical(labels, list(levels), ordered=top.kind == "ordered")
    values = np.concatenate([top.values[rows], bottom.values[others]])
    missing = np.isnan(values)
    if "date" in (top.kind, bottom.kind):
        return pd.to_datetime(values, unit="D").round("us").to_numpy()
    if top.kind == bottom.kind == "logical":
        return pd.arrays.BooleanArray(values == 1, missing)
    if top.exact is not None and bottom.exact is not None and not missing.any():  # long identifiers must not merge
        return np.array([*top.exact[rows].tolist(), *bottom.exact[others].tolist()])
    return values
