"""Columns as users supply them, turned into a few kinds of vector with one notion of a missing value."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from survstat._util.arguments import require_in_memory
from survstat._util.errors import InputError
from survstat.linear.penalty import TermPenalty

CATEGORICAL = frozenset({"text", "factor", "ordered"})
LOGICAL_LEVELS = ("FALSE", "TRUE")
EXACT_INTEGERS = 2.0**53

_SAS_ZERO = 16.0**-65  # what pandas.read_sas gives for each 0 of a transport file
_MOST_STATES = 100  # levels; a factor with more is no status, so its order is not examined
_FIRST_ROWS = 1000  # which usually have every level, so that the others need not be looked at
_LONGEST_INTEGER = 1e19  # beyond 64 bits, so a larger float is no identifier, and is shown with an exponent
_FARTHEST_DAY = 1e9  # from 1970; a date beyond it, such as an infinite one, is labelled as a number
_DAY = np.timedelta64(1, "D")
_DESCRIPTIONS = {
    "number": "numbers",
    "logical": "TRUE/FALSE values",
    "date": "dates",
    "matrix": "several columns",
    "text": "text",
    "factor": "categories",
    "ordered": "ordered categories",
}
# Moves punctuation below the digits, in the order of the Unicode collation algorithm.
_PUNCTUATION = {ord(c): i + 1 for i, c in enumerate(" _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$")}


class Vector(NamedTuple):
    """A column or a constant. `values` may be the caller's memory, so it is never written to.

    | kind | values |
    |---|---|
    | number, logical, date | float64, NaN where missing; a logical is 0 or 1, a date is days since 1970 |
    | text, factor, ordered | positions in `levels`, -1 where missing |
    | matrix | float64, rows x columns, dense or a SciPy `csr_array`; `levels` names the columns |
    """

    kind: str
    values: np.ndarray
    levels: tuple[str, ...] = ()
    per_row: bool = True  # false for a constant such as c(1, 2, 3), even if there happen to be three rows
    contrast: tuple[str, int] | None = None  # the coding and reference level chosen with C()
    exact: np.ndarray | None = None  # the original integers, since float64 would merge long identifiers
    chosen: bool = False  # whether someone chose the first level, rather than sorting or chance
    stored_order: bool = False  # whether the levels' order came with the data, where an encoder may have made it
    penalty: TermPenalty | None = None  # on the columns that it makes as a term: a factor's are one for each level

    @property
    def length(self) -> int:
        return self.values.shape[0]

    def missing(self) -> np.ndarray:
        if self.kind in CATEGORICAL:
            return self.values < 0
        if sparse.issparse(self.values):
            entries = sparse.coo_array(self.values)
            return np.bincount(entries.row[np.isnan(entries.data)], minlength=self.length) > 0
        missing = np.isnan(self.values)
        return missing.any(axis=1) if self.kind == "matrix" else missing

    def describe(self) -> str:
        return describe_kind(self.kind)

    def strings(self) -> np.ndarray:
        """The values as an object array of labels, None where missing."""
        labelled = categorize(self)
        return np.array([*labelled.levels, None], dtype=object)[labelled.values]


def describe_kind(kind: str) -> str:
    return _DESCRIPTIONS[kind]


def name_row(position: int, index: pd.Index | None = None) -> str:
    """How a message refers to a row: by position, and by label too where that differs."""
    if index is None or str(index[position]) == str(position):
        return f"row {position}"
    return f"row {position} (index {index[position]})"


def list_some(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f", ... ({len(texts):,} in all)" if len(texts) > most else "")


def format_number(value: float, digits: int = 15) -> str:
    """A number as R prints it: the fewest digits, in scientific notation only where that is shorter."""
    if not np.isfinite(value):
        return "NA" if np.isnan(value) else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value + 0.0:.{digits - 1}e}".split("e")
    if "." in mantissa:
        mantissa = mantissa.rstrip("0").rstrip(".")
    decimals = max(0, len(mantissa.partition(".")[2]) - int(exponent))
    fixed = f"{value + 0.0:.{decimals}f}"
    scientific = f"{mantissa}e{exponent}"
    return fixed if len(fixed) <= len(scientific) else scientific


def label(value: object) -> str:
    """The name of a level. It does not depend on the dtype: 2 and 2.0 are both "2"."""
    if type(value) in (str, int):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return LOGICAL_LEVELS[bool(value)]
    if isinstance(value, float | np.floating):
        number = 0.0 if float(value) == _SAS_ZERO else float(value)
        return str(int(number)) if number.is_integer() and abs(number) < _LONGEST_INTEGER else format_number(number)
    return str(value)


def collation_key(text: str) -> tuple[str, str, str]:
    """Sorts as R does in an English locale (_x 10 9 a A b B), but the same on every machine."""
    folded = text.casefold()
    plain = folded
    if not text.isascii():
        plain = "".join(c for c in unicodedata.normalize("NFKD", folded) if not unicodedata.combining(c))
    return plain.translate(_PUNCTUATION), folded, text.swapcase()


def is_sorted(labels: Sequence[str]) -> bool:
    """Whether some program's sorting would give this order: Python's, R's, or that of numbers."""
    if any(list(labels) == sorted(labels, key=key) for key in (str, str.casefold, collation_key)):
        return True
    try:
        return list(labels) == sorted(labels, key=float)
    except ValueError:
        return False


def true_zeros(values: np.ndarray) -> np.ndarray:
    """`values` with the zeros of a SAS transport file made exact, for comparing them."""
    return np.where(values == _SAS_ZERO, 0.0, values)


def is_reordered(a: pd.Index, b: pd.Index) -> bool:
    """Whether two indexes have the same labels in different orders, so that matching their rows is ambiguous."""
    return len(a) == len(b) and not a.equals(b) and a.is_unique and b.is_unique and bool(a.isin(b).all())


def require_one_order(columns: Iterable[tuple[str, object]]) -> None:
    """Refuse named Series that have one index in different orders."""
    indexes = [(name, values.index) for name, values in columns if isinstance(values, pd.Series)]
    for (first, index), (name, other) in pairwise(indexes):
        if is_reordered(other, index):
            raise InputError(
                f"{name} has the index of {first} in another order, and rows are matched by position: "
                f"give it .loc[{first}.index] to match by label, or .to_numpy() to keep its order"
            )


def positions_in(labels: Iterable[str], levels: Sequence[str]) -> np.ndarray:
    """A look-up table from codes for `labels` to codes for `levels`. Absent labels, and code -1, give -1."""
    position = {level: i for i, level in enumerate(levels)}
    return np.array([*(position.get(text, -1) for text in labels), -1], dtype=np.intp)


def from_codes(kind: str, codes: np.ndarray, labels: Sequence[str], per_row: bool = True) -> Vector:
    """A categorical vector. Equal labels are merged, and those of text are sorted."""
    distinct = dict.fromkeys(labels)
    levels = tuple(sorted(distinct, key=collation_key) if kind == "text" else distinct)
    if levels != tuple(labels):
        codes = positions_in(labels, levels)[codes]
    return Vector(kind, codes.astype(np.intp, copy=False), levels, per_row)


def _distinct_values(x: Vector) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the distinct values, or -1, and those values in order."""
    values = x.values if x.exact is None else x.exact
    missing = np.isnan(x.values)
    if not missing.any():
        return _factorize(values)
    codes = np.full(len(values), -1, dtype=np.intp)
    codes[~missing], distinct = _factorize(values[~missing])
    return codes, distinct


def _factorize(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Consecutive integers, as most groups are, are their own codes, which spares hashing every row."""
    if values.dtype.kind == "i" and len(values):
        first = np.unique(values[:_FIRST_ROWS]).tolist()
        if first[-1] - first[0] + 1 == len(first) and (values.min(), values.max()) == (first[0], first[-1]):
            return np.subtract(values, first[0], dtype=np.intp), first
    codes, distinct = pd.factorize(values, sort=True)
    return codes, distinct.tolist()


def categorize(x: Vector) -> Vector:
    """`x` with a level for each distinct value, in order of value. Categorical vectors are left as they are."""
    if x.kind in CATEGORICAL:
        return x
    if x.kind == "matrix":
        raise InputError("a term of several columns cannot be used as categories")
    codes, distinct = _distinct_values(x)
    if x.kind == "logical":
        labels = [LOGICAL_LEVELS[int(value)] for value in distinct]
    elif x.kind == "date" and (np.abs(distinct) < _FARTHEST_DAY).all():
        seconds = np.round(np.multiply(distinct, 86400.0)).astype("datetime64[s]")
        labels = [str(moment).removesuffix("T00:00:00") for moment in seconds]
    else:
        labels = [label(value) for value in distinct]
    return from_codes("factor", codes, labels, x.per_row)


def drop_unused(x: Vector) -> Vector:
    """A categorical vector without the levels that no row has."""
    used = np.zeros(len(x.levels) + 1, dtype=bool)  # the last is for a code of -1
    for codes in (x.values[:_FIRST_ROWS], x.values[_FIRST_ROWS:]):
        used[codes] = True
        if used[:-1].all():
            return x
    new_codes = np.cumsum(used, dtype=np.intp) - 1
    new_codes[-1] = -1
    return x._replace(values=new_codes[x.values], levels=tuple(compress(x.levels, used)))


def as_series(values: Any) -> Any:
    """A column of polars, pyarrow or the like as a narwhals Series. Anything else is left as it is."""
    if isinstance(values, pd.Series | np.ndarray | list):
        return values
    if hasattr(values, "__arrow_c_array__") and hasattr(values, "type"):  # narwhals reads only chunked arrays
        return nw.new_series("", values, backend="pyarrow")
    return nw.from_native(values, series_only=True) if nw.dependencies.is_into_series(values) else values


def is_dictionary(dtype: object) -> bool:
    """Whether this is pandas' dtype for an Arrow dictionary."""
    return isinstance(dtype, pd.ArrowDtype) and dtype.type is pd.CategoricalDtype.type


def is_sparse(dtype: object) -> bool:
    """Whether this is pandas' dtype for a column of numbers or booleans that leaves out its zeros."""
    if not isinstance(dtype, pd.SparseDtype) or dtype.kind not in "biuf":
        return False
    return not pd.isna(dtype.fill_value) and dtype.fill_value == 0


def sparse_columns(columns: Sequence[Any]) -> sparse.csr_array:
    """Columns x rows, from pandas' Series or arrays whose dtype `is_sparse`."""
    arrays = [column.array if isinstance(column, pd.Series) else column for column in columns]
    values = np.concatenate([array.sp_values for array in arrays], dtype=np.float64)
    rows = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
    starts = np.cumsum([0, *(array.npoints for array in arrays)])
    return sparse.csr_array((values, rows, starts), shape=(len(arrays), len(arrays[0])))


def decode_dictionary(array: Any) -> pd.Categorical:
    """pandas' array of an Arrow dictionary, with its levels in their order."""
    return array.__arrow_array__().to_pandas().array


def as_vector(values: Any, name: str) -> Vector:
    """Classify a Series, array, list or scalar by what it holds. Rows are taken by position, never by label."""
    require_in_memory(values, name)
    try:
        return _classify(values, name)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise InputError(f"{name} must hold numbers, text, categories, dates or TRUE/FALSE ({error})") from error


def _classify(values: Any, name: str) -> Vector:
    values = as_series(values)
    if isinstance(values, nw.Series):
        return _from_series(values.alias("values"), name)  # polars takes some names, such as *, for patterns
    if sparse.issparse(values):
        return _from_sparse(values, name)
    if isinstance(values, pd.DataFrame) and values.shape[1] > 1 and all(map(is_sparse, values.dtypes)):
        columns = sparse_columns([column for _, column in values.items()])
        return Vector("matrix", columns.T.tocsr(), tuple(map(str, values.columns)))
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and isinstance(values, pd.Series):
        return _from_array(values.to_numpy(), name)
    if isinstance(dtype, pd.api.extensions.ExtensionDtype):
        return _from_extension(getattr(values, "array", values), name)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    array = values.to_numpy() if hasattr(values, "to_numpy") else np.asarray(values)
    # NumPy would turn a NaN among strings into text, and booleans beside a NaN into numbers.
    has_booleans = isinstance(values, list | tuple) and array.dtype.kind == "f" and bool in map(type, values)
    if has_booleans or array.dtype.kind in "UST":
        array = np.asarray(values, dtype=object)
    if array.ndim == 0:
        return _from_array(array.reshape(1), name)._replace(per_row=False)
    if array.ndim == 1:
        return _from_array(array, name)
    if array.ndim > 2 or array.shape[1] == 0 or array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be one column or a matrix of numbers, not {array.dtype} of shape {array.shape}")
    if array.shape[1] == 1:
        return _from_array(array[:, 0], name)
    columns = getattr(values, "columns", range(1, array.shape[1] + 1))
    return Vector("matrix", array.astype(np.float64, copy=False), tuple(map(str, columns)))


def _from_sparse(matrix: Any, name: str) -> Vector:
    if matrix.ndim == 1 or matrix.shape[1] <= 1:
        return _classify(matrix.toarray(), name)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"it is {matrix.dtype}")
    names = tuple(str(j + 1) for j in range(matrix.shape[1]))
    return Vector("matrix", sparse.csr_array(matrix, dtype=np.float64), names)


def _from_series(series: nw.Series[Any], name: str) -> Vector:
    dtype = series.dtype
    if isinstance(dtype, nw.Enum):
        return _from_categorical(pd.Categorical(series.to_numpy(), pd.Index(dtype.categories)))
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        return _from_dictionary(series.to_native().to_pandas().array)
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has none so long
        return _from_objects(np.array(series.to_list(), dtype=object), name)
    if dtype.is_integer() and series.null_count():
        whole = _from_array(series.fill_null(0).to_numpy(), name)
        return whole._replace(values=np.where(series.is_null().to_numpy(), np.nan, whole.values))
    return _classify(series.to_numpy(), name)


def _from_categorical(array: Any) -> Vector:
    labels = [label(category) for category in array.categories]
    chosen = len(labels) <= _MOST_STATES and not array.categories.is_monotonic_increasing and not is_sorted(labels)
    x = from_codes("ordered" if array.ordered else "factor", array.codes, labels)
    return x._replace(chosen=chosen, stored_order=not array.ordered)


def is_in_order_met(x: Vector) -> bool:
    """Whether a factor's levels are in the order in which its rows first have them."""
    return bool(pd.unique(x.values[x.values >= 0]).tolist() == list(range(len(x.levels))))


def _from_dictionary(array: Any) -> Vector:
    """Arrow's encoder lists the levels as it meets them, and nobody chose that order."""
    x = _from_categorical(array)
    if x.chosen and x.kind != "ordered":
        return x._replace(chosen=not is_in_order_met(x))
    return x


def _from_array(array: np.ndarray, name: str) -> Vector:
    kind = array.dtype.kind
    if kind in "iuf":
        exact = None if kind == "f" else array.astype(array.dtype.type, copy=False)  # in this machine's byte order
        return Vector("number", array.astype(np.float64, copy=False), exact=exact)
    if kind == "b":
        return Vector("logical", array.astype(np.float64))
    if kind == "m":
        return Vector("number", array / _DAY)
    if kind == "M":
        return Vector("date", (array - np.datetime64(0, "D")) / _DAY)
    if kind == "O":
        return _from_objects(array, name)
    raise TypeError(f"it is {array.dtype}")


def _from_extension(array: Any, name: str) -> Vector:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categorical(array)
    if is_dictionary(dtype):
        return _from_dictionary(decode_dictionary(array))
    if isinstance(dtype, pd.SparseDtype):
        return _from_array(np.asarray(array), name)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_array(array.tz_convert(None).to_numpy(), name)
    if dtype.kind in "biuf":
        values = array.to_numpy(dtype=np.float64, na_value=np.nan)
        exact = array.to_numpy(dtype=f"{dtype.kind}8", na_value=0) if dtype.kind in "iu" else None
        return Vector("logical" if dtype.kind == "b" else "number", values, exact=exact)
    return _from_objects(array, name)


def _from_objects(array: Any, name: str) -> Vector:
    """Text, or Python objects that are all of one kind. Only the distinct values are inspected."""
    codes, distinct = pd.factorize(array)
    distinct = np.asarray(distinct, dtype=object)
    found = pd.api.types.infer_dtype(distinct, skipna=False)
    if found == "string":
        return from_codes("text", codes, list(map(str, distinct)))
    if found in ("empty", "boolean"):  # as in R, a column with nothing in it is logical
        decoded = _from_array(distinct.astype(bool), name)
    elif found in ("integer", "floating", "mixed-integer-float", "decimal"):
        decoded = Vector("number", distinct.astype(np.float64), exact=distinct if found == "integer" else None)
        if found == "decimal" and all(value.as_tuple().exponent == 0 for value in distinct):  # SQL's long integers
            decoded = decoded._replace(exact=np.array([int(value) for value in distinct], dtype=object))
    elif found in ("timedelta", "timedelta64"):
        decoded = _from_array(pd.to_timedelta(distinct).to_numpy(), name)
    elif found in ("date", "datetime", "datetime64"):
        decoded = _from_array(pd.to_datetime(distinct, utc=True).tz_convert(None).to_numpy(), name)
    elif all(type(value) is pd.DateOffset and not value.kwds.get("months", 1) for value in distinct):  # SQL's intervals
        spans = [pd.Timedelta(**{unit: n for unit, n in span.kwds.items() if unit != "months"}) for span in distinct]
        decoded = _from_array(pd.to_timedelta(spans).to_numpy(), name)
    else:
        examples: dict[str, int] = {}
        for code, value in enumerate(distinct):
            examples.setdefault(type(value).__name__, code)
        held = (f"{kind} ({distinct[code]!r:.30} in row {np.argmax(codes == code)})" for kind, code in examples.items())
        raise InputError(
            f"{name} holds {list_some(held, 3)}; make it all numbers (pd.to_numeric) or all text (.astype('string'))"
        )
    exact = None if decoded.exact is None else decoded.exact[codes]
    return Vector(decoded.kind, np.append(decoded.values, np.nan)[codes], exact=exact)
