"""The columns that `tmerge` adds: how they are asked for, and their values in the new rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.data.columns import CATEGORICAL, Vector, label, positions_in
from survstat.data.row_arguments import RowArgument
from survstat.data.status import means_no_event
from survstat.data.table import Table, length_of
from survstat.reshape.columns import as_array
from survstat.reshape.episodes import Moments

Additions = Mapping[str, str | tuple[Any, ...]]
OUTCOMES = ("event", "cumevent")
_NO_EVENT = "censor"  # the level that is added to a status of text, if none of its own means that


class Addition(NamedTuple):
    """One new column."""

    name: str
    kind: str
    time_name: str
    time: Vector
    value_name: str | None
    value: Vector | None
    initial: Any

    def column(self, source: Table, moments: Moments, latest: np.ndarray, earlier: Any) -> Any:
        """Its values in the new rows. `latest` is the position among the `moments` of the one that applies, or -1."""
        is_outcome = self.kind in OUTCOMES
        default = self.initial
        if self.kind in ("cumevent", "cumtdc"):
            steps = np.ones(len(moments.row)) if self.value is None else self.value.values[moments.row]
            totals = pd.Series(steps).groupby(moments.subject, sort=False).cumsum().to_numpy()
            totals = totals if (totals % 1).any() else totals.astype(int)
            if earlier is not None and not is_outcome:
                before = pd.Series(earlier).to_numpy(float, na_value=np.nan)
                return np.where(latest < 0, before, np.nan_to_num(before) + np.append(totals, 0)[latest])
            if default is None and (is_outcome or self.value is None):
                default = 0
            values = pd.Series(totals + (default or 0)).array
            if is_outcome:
                latest = np.where(np.append(steps, 0)[latest] != 0, latest, -1)
        elif self.value_name is None:
            values = pd.Series(np.ones(len(moments.row), dtype=int)).array
            default = default or 0
        else:
            values = as_array(source, self.value_name).take(moments.row)
            if is_outcome:
                assert self.value is not None
                values = _as_status(values, self.value, moments.row, is_new=earlier is None)
                default = censored_value(values)
        if earlier is not None:
            pool = _joined(earlier, values, self.name)
            return pool.take(np.where(latest < 0, np.arange(len(latest)), len(latest) + latest))
        if default is not None:
            return _joined(values, pd.Series([default]).array, self.name).take(latest)
        is_logical = pd.api.types.is_bool_dtype(values.dtype) and (latest < 0).any()
        return pd.Series(values, dtype="boolean" if is_logical else None).reindex(latest).array


def read_additions(kind: str, given: Additions | None, source: Table) -> list[Addition]:
    if given is None:
        return []
    usage = f"{kind} must map each new column's name to (time column, value column), as in {{'x': ('day', 'value')}}"
    if not isinstance(given, Mapping):
        raise InputError(usage)
    additions = []
    for name, entry in given.items():
        items = (entry,) if isinstance(entry, str) else entry
        most = 2 if kind in OUTCOMES else 3
        if not isinstance(name, str) or not isinstance(items, tuple | list) or not 1 <= len(items) <= most:
            raise InputError(usage)
        time_name, value_name, initial = (*items, None, None)[:3]
        if not isinstance(time_name, str) or not isinstance(value_name, str | None):
            raise InputError(usage)
        time = read_times(time_name, f"the time of {name}", source)
        value = None if value_name is None else RowArgument(value=value_name).read(f"the value of {name}", source)
        if kind.startswith("cum"):
            if value is not None and value.kind not in ("number", "logical"):
                raise InputError(f"{kind} adds up numbers, but {value_name} holds {value.describe()}")
            if not isinstance(initial, int | float | None):
                raise InputError(f"the first value of {name} must be a number")
        additions.append(Addition(name, kind, time_name, time, value_name, value, initial))
    return additions


def read_times(value: Any, name: str, table: Table) -> Vector:
    is_single = not isinstance(value, str) and length_of(value) is None
    x = RowArgument(value=pd.Series([value]).repeat(table.n).array if is_single else value).read(name, table)
    if x.kind not in ("number", "date") and not x.missing().all():
        raise InputError(f"{name} must be numbers or dates, not {x.describe()}: use pd.to_numeric or pd.to_datetime")
    return x if x.kind in ("number", "date") else Vector("number", np.full(table.n, np.nan))


def _as_status(values: Any, vector: Vector, rows: np.ndarray, is_new: bool) -> Any:
    """The values of an event. Text becomes categories, of which in a new column the first means censored."""
    if vector.kind == "date":
        raise InputError("the value of an event must be a number, TRUE/FALSE, text or a category, not a date")
    if vector.kind not in CATEGORICAL:
        return vector.values[rows].astype(bool) if vector.kind == "logical" else values
    first = next(filter(means_no_event, vector.levels), vector.levels[0] if vector.chosen or not is_new else _NO_EVENT)
    levels = [first, *(level for level in vector.levels if level != first)]
    return pd.Categorical.from_codes(positions_in(vector.levels, levels)[vector.values[rows]], pd.Index(levels))


def censored_value(values: Any) -> Any:
    if isinstance(values, pd.Categorical):
        return next((level for level in values.categories if means_no_event(label(level))), values.categories[0])
    if pd.api.types.is_bool_dtype(values.dtype):
        return False
    if pd.api.types.is_numeric_dtype(values.dtype):
        return 0
    return next((level for level in pd.unique(values) if means_no_event(label(level))), _NO_EVENT)


def _joined(first: Any, second: Any, name: str) -> Any:
    """One array after the other, in a type that holds both. Categories keep their order."""
    if isinstance(first, pd.Categorical):
        more = second.categories if isinstance(second, pd.Categorical) else pd.Index(second).dropna().unique()
        first = first.add_categories([level for level in more if level not in first.categories])
        second = pd.Categorical(np.asarray(second, dtype=object), dtype=first.dtype)
    parts = [pd.Series(first), pd.Series(second)]
    is_numeric = [pd.api.types.is_numeric_dtype(part) for part in parts]
    if is_numeric[0] != is_numeric[1] and all(part.notna().any() for part in parts):
        raise InputError(f"{name} would mix {parts[0].dtype} values with {parts[1].dtype}: give both one type")
    if all(is_numeric) and pd.api.types.is_bool_dtype(parts[0]) != pd.api.types.is_bool_dtype(parts[1]):
        parts = [part.astype(float) for part in parts]
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True).array
