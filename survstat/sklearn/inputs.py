"""scikit-learn's `X` as a table, and a fit's numbers for each of its columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from survstat._util.arguments import require_in_memory
from survstat._util.errors import InputError
from survstat.data.columns import is_sparse
from survstat.data.table import Table, collected
from survstat.results.fit import Fit


def as_table(X: Any) -> tuple[Any, bool]:
    """`X` as something that a fitter reads, and whether it came with names. An array's columns are x0, x1 and so on."""
    require_in_memory(X, "X")
    X = collected(X, "X")
    if sparse.issparse(X):
        return _sparse_frame(X), False
    if not isinstance(X, list | tuple) and (hasattr(X, "columns") or not hasattr(X, "__array__")):
        return X, True
    array = np.asarray(X, object if isinstance(X, list | tuple) else None)
    _require_matrix(array.shape)
    return pd.DataFrame(array, columns=_numbered(array.shape[1])), False


def _numbered(count: int) -> list[str]:
    return [f"x{j}" for j in range(count)]


def _require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(
            f"X must be rows x columns, but has the shape {shape}. Reshape your data with .reshape(-1, 1) for one "
            "column, or .reshape(1, -1) for one row"
        )
    if not shape[1]:
        raise InputError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def _sparse_frame(X: Any) -> pd.DataFrame:
    """A frame of sparse columns, which a formula keeps sparse."""
    _require_matrix(X.shape)
    matrix = sparse.csc_array(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    frame = pd.DataFrame.sparse.from_spmatrix(matrix, columns=_numbered(X.shape[1]))
    if is_sparse(frame.dtypes.iloc[0]):
        return frame
    # Some releases of pandas take the entries that are left out for missing values.
    arrays = {name: column.array for name, column in frame.items()}
    return pd.DataFrame(
        {name: pd.arrays.SparseArray(a.sp_values, a.sp_index, fill_value=0.0) for name, a in arrays.items()}
    )


def as_at_fit(X: Any, columns: Sequence[str], had_names: bool, owner: str) -> Any:
    """`X` under the names of the fit's `columns`. Unless both have names, columns are known by their position."""
    data, has_names = as_table(X)
    if has_names and had_names:
        return data
    table = Table(data, "X")
    if has_names and all(name in table for name in columns):
        return data
    if len(table.keys) != len(columns):
        raise InputError(f"X has {len(table.keys)} features, but {owner} is expecting {len(columns)} features as input")
    if table.is_pandas:
        return data.set_axis(columns, axis=1)
    return {name: table.raw(str(key)) for name, key in zip(columns, table.keys, strict=True)}


def coefficients_by_column(fit: Fit, columns: Sequence[str]) -> np.ndarray:
    """The coefficient of each of `columns`. As scikit-learn expects, it is an AttributeError if there are none such."""
    coef = getattr(fit, "coef", None)
    if not isinstance(coef, pd.Series):
        raise AttributeError("this model has no single coefficient for each column, and so no coef_")
    design = fit.design
    names = design.names
    known = set(columns)
    sources = [design.expanded.names_in(term) & known for term in design.assign]
    is_one_each = all(len(source) == 1 for source in sources) and len(set().union(*sources)) == len(names)
    if not is_one_each or not set(names) <= set(coef.index):
        raise AttributeError("the coefficients are not one for each column of X, so there is no coef_: see fit_.coef")
    by_column = dict(zip((name for (name,) in sources), coef[names].fillna(0), strict=True))
    return np.array([by_column.get(name, 0.0) for name in columns])


def importances_by_column(fit: Fit, columns: Sequence[str]) -> np.ndarray:
    """The importance of each of `columns`, or an AttributeError."""
    importance = getattr(fit, "importance", None)
    if importance is None:
        raise AttributeError("this model has no feature_importances_: use coef_, or survstat.permutation_importance")
    shares = dict.fromkeys(columns, 0.0)
    for term, share in enumerate(importance[fit.terms]):
        sources = [name for name in fit.design.expanded.names_in(term) if name in shares]
        for name in sources:
            shares[name] += share / len(sources)
    return np.array([shares[name] for name in columns])
