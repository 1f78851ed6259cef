"""Arguments with a value for each row, such as `weights` and `subset`."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.data.columns import Vector, as_vector, is_reordered, label, name_row
from survstat.data.table import Table

_LARGEST_WEIGHT = 1e100  # sums of squares stay finite below this


@dataclass(frozen=True, eq=False)
class RowArgument:
    """An argument of a fitter that has a value for each row, given as a column's name or an array.

    Attributes
    ----------
    kind : {"labels", "numbers", "unread"}
        Labels become a `Factor`, and numbers an array. The fitter reads an "unread" column for itself.
    missing : {"refuse", "drop"}
        What becomes of a row that lacks it, and would otherwise be used.
    role : {"subject", "cluster"}, optional
        Labels that name each row's subject, whom a resample must tell from its copies; or that become `Rows.cluster`.
    in_dot : bool
        Whether `.` in the formula still includes a column that it names.
    value : str or array_like
        What one call gave for it.
    """

    kind: Literal["labels", "numbers", "unread"] = "labels"
    missing: Literal["refuse", "drop"] = "refuse"
    role: Literal["subject", "cluster"] | None = None
    in_dot: bool = False
    value: Any = None

    def given(self, value: Any) -> Self:
        return replace(self, value=value)

    def read(self, name: str, table: Table) -> Vector:
        """Its value in every row of the table."""
        x = _read_argument(self.value, name, table)
        _require_length(x, name, table)
        if self.kind == "numbers" and x.kind not in ("number", "logical", "date"):
            raise InputError(f"{name} must be numbers, not {x.describe()}")
        return x


def _read_argument(value: Any, argument: str, table: Table) -> Vector:
    if isinstance(value, str):
        value = value if value in table else value.removeprefix("`").removesuffix("`")
        if value not in table:
            raise table.not_found(value, f"{argument} is")
        return table.column(value)
    if isinstance(value, pd.Series) and table.is_pandas and is_reordered(value.index, table.index):
        raise InputError(
            f"{argument} has the index of data in another order, and rows are matched by position: "
            "give it .loc[data.index] to match by label, or .to_numpy() to keep its order"
        )
    x = as_vector(value, argument)
    if not x.per_row:
        raise InputError(f"{argument} must be the name of a column or an array, not a single value")
    return x


def _require_length(x: Vector, argument: str, table: Table) -> None:
    if x.length != table.n:
        raise InputError(f"{argument} has {x.length:,} values, but data has {table.n:,} rows")


def read_column(value: Any, argument: str, data: Any) -> Vector:
    """An argument with a value for each row of `data`, given as a column's name or an array."""
    return RowArgument(value=value).read(argument, Table(data))


def read_weights(weights: Any, table: Table, unused: np.ndarray | None) -> np.ndarray:
    """Case weights for every row, NaN where missing. Those of `unused` rows are not checked."""
    x = _read_argument(weights, "weights", table)
    name = f"weights ({weights})" if isinstance(weights, str) else "weights"
    if x.kind not in ("number", "logical"):
        raise InputError(f"{name} must be numbers, not {x.describe()}")
    _require_length(x, name, table)
    if x.values.min() >= 0 and x.values.max() <= _LARGEST_WEIGHT:
        return x.values
    invalid = (x.values < 0) | (x.values == np.inf)
    if unused is not None:
        invalid &= ~unused
    if invalid.any():
        row = int(invalid.argmax())
        where = name_row(row, table.index)
        raise InputError(f"{name} must be finite and not negative, but is {label(x.values[row])} in {where}")
    if np.fmax.reduce(x.values if unused is None else x.values[~unused], initial=0) > _LARGEST_WEIGHT:
        raise InputError(f"{name} has values beyond 1e100: rescale it")
    return x.values


def read_subset(subset: Any, table: Table) -> np.ndarray:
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
    return chosen


def left_out(chosen: np.ndarray | None, table: Table) -> np.ndarray | None:
    """A mask of the rows that are not `chosen`, if there is a subset."""
    return None if chosen is None else np.bincount(chosen, minlength=table.n) == 0
