"""One way to read the columns of a frame that narwhals knows, a dict of columns or a list of records."""

from collections import Counter
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.exceptions import DuplicateError
from scipy import sparse

from survstat._util.arguments import is_dask, require_in_memory
from survstat._util.errors import FormulaError, InputError
from survstat.data.columns import Vector, as_series, as_vector, is_sparse, list_some, require_one_order, sparse_columns
from survstat.data.text import plain

# Columns are fetched in blocks of about this many values: wide data takes few calls, and a long column is not copied.
_BLOCK_CELLS = 100_000
_MANY_COLUMNS = 8  # pandas picks out a block in the time that it takes to give so many columns one by one


class ColumnBlock(NamedTuple):
    """Columns of one kind, each a row of `values`, which is dense and may be the caller's memory, or a `csr_array`."""

    names: list[str]
    values: np.ndarray
    kind: str = "number"


def collected(data: Any, argument: str = "data") -> Any:
    """`data` with its rows in memory, if it is a query, a stream or a list of records. Dask's frames stay lazy.

    A query need not give its rows in the same order twice, so whatever reads data more than once calls this first.
    """
    if data is None or isinstance(data, pd.DataFrame | Mapping) or is_dask(data):
        return data
    if isinstance(data, list | tuple):
        records = [row._asdict() if hasattr(row, "_asdict") else row for row in data]
        if not all(isinstance(record, Mapping) for record in records):
            return data
        keys = dict.fromkeys(key for record in records for key in record)
        return {key: [record.get(key) for record in records] for key in keys}
    try:
        frame = nw.from_native(data, pass_through=True)
    except DuplicateError as error:
        raise InputError(f"{argument} has more than one column of the same name: {error}") from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect().to_native()
    if isinstance(frame, nw.DataFrame):
        return frame.to_native()
    if hasattr(data, "to_arrow_table"):  # the result of DuckDB's execute()
        return data.to_arrow_table()
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        return nw.from_arrow(data, backend="pyarrow").to_native()
    return data


class Table:
    """Read-only access to the user's data, by column name and row position.

    pandas' frames are read directly, for their index and for speed, and all others through narwhals.
    """

    def __init__(self, data: Any, argument: str = "data") -> None:
        require_in_memory(data, argument)
        self.data = data = collected(data, argument)
        self.argument = argument
        self._frame: nw.DataFrame[Any] | None = None
        self.is_pandas = isinstance(data, pd.DataFrame)
        if self.is_pandas:
            self.keys = data.columns.tolist()
            self.index = data.index
        elif isinstance(data, Mapping):
            self.keys = list(data)
            self.index = _index_of(data, argument)
        elif isinstance(frame := nw.from_native(data, pass_through=True), nw.DataFrame):
            self._frame = frame
            self.keys = frame.columns
            self.index = pd.RangeIndex(len(frame))
        else:
            kind = f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}".removeprefix("builtins.")
            hint = (
                ". Put a matrix in a dict, as {'X': X, ...}, and name X in the formula" if sparse.issparse(data) else ""
            )
            raise InputError(
                f"{argument} must be a DataFrame (of pandas, polars, pyarrow or DuckDB), a dict of columns "
                f"or a list of records, not {kind}{hint}"
            )
        self.n = len(self.index)
        self.positions = {str(key): i for i, key in enumerate(self.keys)}
        self.repeated: set[str] = set()
        if len(self.positions) < len(self.keys):
            self.repeated = {name for name, count in Counter(map(str, self.keys)).items() if count > 1}
        self._raw: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.positions

    def not_found(self, name: str, role: str = "the formula names") -> FormulaError:
        alike = [other for other in self.positions if plain(other) == plain(name)]
        close = alike or get_close_matches(name[:100], self.positions, n=1)
        hint = f"its columns are: {list_some(self.positions) or 'none'}"
        if len(self.keys) == 1 and name in str(self.keys[0]):
            hint += ". That is one column: read the file with the right sep="
        elif alike and alike[0].lower() != name.lower():
            hint = f"did you mean {alike[0]!a}, rather than {name!a}? Rename that column"
        elif close:
            hint = f"did you mean {close[0]!r}?" + self.quoting(close[0])
        elif 2 * sum(other.startswith("Unnamed: ") for other in self.positions) > len(self.keys):
            hint += ". The headings seem to be in a later row: read the file with header= or skiprows="
        return FormulaError(f"{role} {name!r}, which is not a column of {self.argument}; {hint}")

    def quoting(self, name: str) -> str:
        """A reminder, if a formula cannot have this column's name as it stands."""
        return "" if name.replace(".", "_").isidentifier() else f" In a formula it needs backticks: `{name}`"

    def raw(self, name: str) -> Any:
        if name in self.repeated:
            raise InputError(f"{self.argument} has more than one column named {name!r}")
        if name not in self._raw:
            position = self.positions[name]
            key = self.keys[position]
            if self._frame is not None:
                self._raw[name] = self._frame.get_column(key).alias("values")  # polars takes * for a pattern
            elif self.is_pandas:
                self._raw[name] = self.data[key] if isinstance(key, str) else self.data.iloc[:, position]
            else:
                self._raw[name] = as_series(self.data[key])
        return self._raw[name]

    def column(self, name: str) -> Vector:
        vector = as_vector(self.raw(name), name)
        if not vector.per_row:
            return vector._replace(values=vector.values.repeat(self.n), per_row=True, exact=None)
        return vector

    def take(self, rows: np.ndarray, names: Collection[str] | None = None) -> Any:
        """The data's own kind of table, with these rows, and all the columns or those in `names`."""
        chosen = range(len(self.keys)) if names is None else [i for i, k in enumerate(self.keys) if str(k) in names]
        if self.is_pandas:
            return (self.data if names is None else self.data.take(chosen, axis=1)).take(rows)
        if self._frame is None:
            return {self.keys[i]: take_rows(self.data[self.keys[i]], rows) for i in chosen}
        return (self._frame if names is None else self._frame[:, list(chosen)])[rows].to_native()

    def plain_column(self, name: str) -> Vector | None:
        """A column, unless it holds more than one plain value in each row, as a matrix or images do."""
        try:
            column = self.column(name)
        except InputError:
            return None
        return None if column.kind == "matrix" else column

    def missing(self, name: str) -> np.ndarray:
        """Where a column is missing, even one that holds nothing a model could use."""
        raw = self.raw(name)
        try:
            return raw.isna().to_numpy() if self.is_pandas and raw.dtype.kind != "f" else self.column(name).missing()
        except InputError:
            return pd.Series(list(raw), dtype=object).isna().to_numpy()

    def numeric_blocks(self, names: Collection[str], logical: Collection[str] = ()) -> list[ColumnBlock]:
        """Those of `names` that are columns of numbers, and those of `logical` that are sparse columns of booleans."""
        dtypes = self._dtypes({*names, *logical})
        is_number = [name for name in names if name in dtypes and dtypes[name].kind in "iuf"]
        dense = [name for name in is_number if not isinstance(dtypes[name], pd.SparseDtype)]
        width = _BLOCK_CELLS // max(self.n, 1)
        if width < _MANY_COLUMNS:
            width = 1
        blocks = [self._dense_block(dense[first : first + width], dtypes) for first in range(0, len(dense), width)]
        is_logical = [name for name in logical if name in dtypes and dtypes[name].kind == "b"]
        for kind, found in (("number", is_number), ("logical", is_logical)):
            found = [name for name in found if is_sparse(dtypes[name])]
            if found:
                blocks.append(ColumnBlock(found, sparse_columns([self.raw(name) for name in found]), kind))
        return blocks

    def _dtypes(self, names: Collection[str]) -> dict[str, Any]:
        """The dtype, of NumPy or of pandas, of each of these that is a single column and has one."""
        names = [name for name in names if name in self.positions and name not in self.repeated]
        if self.is_pandas and len(names) >= _MANY_COLUMNS:
            every = self.data.dtypes.tolist()
            return {name: every[self.positions[name]] for name in names}
        dtypes = {}
        for name in names:
            raw = self.raw(name)
            if isinstance(raw, nw.Series) and raw.dtype.is_numeric():
                dtypes[name] = np.dtype(np.float64)
            elif isinstance(raw, pd.Series | pd.arrays.SparseArray) or (type(raw) is np.ndarray and raw.ndim == 1):
                dtypes[name] = raw.dtype
        return dtypes

    def _dense_block(self, names: list[str], dtypes: Mapping[str, Any]) -> ColumnBlock:
        if not self.is_pandas or len(names) < _MANY_COLUMNS:
            columns = [self.column(name).values for name in names]
            return ColumnBlock(names, np.array(columns) if len(columns) > 1 else columns[0][None])
        positions = [self.positions[name] for name in names]
        run = range(positions[0], positions[-1] + 1)
        frame = self.data.iloc[:, run.start : run.stop] if positions == list(run) else self.data.take(positions, axis=1)
        if all(isinstance(dtypes[name], np.dtype) for name in names):
            return ColumnBlock(names, frame.to_numpy().T)
        return ColumnBlock(names, frame.to_numpy(dtype=np.float64, na_value=np.nan).T)


def length_of(values: Any) -> int | None:
    """The number of rows of a column or a matrix, or None for a single value."""
    if sparse.issparse(values):
        return values.shape[0]
    if isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        return None
    return len(values)


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Some rows of a column, in the same kind of container. A single value stands for every row."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.take(rows)
    if sparse.issparse(values):
        return values.tocsr()[rows]
    if isinstance(values, list | tuple | range):
        return [values[row] for row in rows.tolist()]
    series = as_series(values)
    if isinstance(series, nw.Series):
        return series[rows] if series is values else series[rows].to_native()
    return values if np.isscalar(values) or values is None or getattr(values, "ndim", 1) == 0 else values[rows]


def take_values(values: Any, rows: np.ndarray) -> Any:
    """As `take_rows`, but without an index, so that the result can stand beside other rows of other columns."""
    taken = take_rows(values, rows)
    return taken.reset_index(drop=True) if isinstance(taken, pd.Series) else taken


def _index_of(columns: Mapping[Any, Any], argument: str) -> pd.Index:
    """The rows of a dict. Single values are repeated for every row, or make one row if there is nothing else."""
    for key, values in columns.items():
        require_in_memory(values, f"column {key!r} of {argument}")
    require_one_order((str(key), values) for key, values in columns.items())
    lengths = {key: length for key, values in columns.items() if (length := length_of(values)) is not None}
    if not lengths:
        return pd.RangeIndex(1 if columns else 0)
    first, n = next(iter(lengths.items()))
    for key, length in lengths.items():
        if isinstance(columns[key], Mapping):
            raise InputError(f"column {key!r} of {argument} is a dict; give a list or an array")
        if length != n:
            raise InputError(f"column {key!r} of {argument} has {length:,} values, but {first!r} has {n:,}")
    return columns[first].index if isinstance(columns[first], pd.Series) else pd.RangeIndex(n)
