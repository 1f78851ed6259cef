"""scikit-learn's `X` as a table, and a fit's numbers for each of its columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from survstat._util.arguments import require_in_memory
from survstat._util.errors import InputError
from survstat.data.columns import is_sparse
from survstat.data.surv import Surv
from survstat.data.table import Table, collected
from survstat.formula.syntax import Node, walk
from survstat.results.fit import Fit

_WHOLE = "X"  # the name by which a formula takes all of an array as one term
_LEAST_COMPARED = 20  # rows: in fewer, a real covariate may match the status by chance


@dataclass(frozen=True)
class Columns:
    """The columns of `X` at the fit.

    Attributes
    ----------
    names : list of str
        An array's are x0, x1 and so on.
    were_named : bool
        Whether `X` came with those names.
    is_whole : bool
        Whether the formula takes them as one matrix, which spares the work that each separate column costs.
    """

    names: list[str]
    were_named: bool
    is_whole: bool

    @classmethod
    def read(cls, X: Any, right: Node) -> tuple["Columns", Any]:
        """The columns, and the table to fit, for a formula with this `right` side."""
        X = _in_memory(X)
        if not _is_array(X):
            return cls([str(key) for key in Table(X, "X").keys], True, False), X
        matrix = _as_matrix(X)
        is_whole = any(node.kind == "name" and node.value == _WHOLE for node in walk(right))
        columns = cls([f"x{j}" for j in range(matrix.shape[1])], False, is_whole)
        return columns, columns._table_of(matrix)

    def conform(self, X: Any, owner: str) -> Any:
        """The table of a new `X`. Unless it and the fit's both have names, columns are known by their position."""
        X = _in_memory(X)
        if not _is_array(X):
            table = Table(X, "X")
            if self.were_named or (not self.is_whole and all(name in table for name in self.names)):
                return X
        matrix = _as_matrix(X)
        if matrix.shape[1] != len(self.names):
            raise InputError(
                f"X has {matrix.shape[1]} features, but {owner} is expecting {len(self.names)} features as input"
            )
        return self._table_of(matrix)

    def _table_of(self, matrix: Any) -> Any:
        if self.is_whole:
            return {_WHOLE: matrix}
        return (
            _sparse_frame(matrix, self.names) if sparse.issparse(matrix) else pd.DataFrame(matrix, columns=self.names)
        )

    def coefficients(self, fit: Fit) -> np.ndarray:
        """The coefficient of each column. As scikit-learn expects, it is an AttributeError if there are none such."""
        coef = getattr(fit, "coef", None)
        if not isinstance(coef, pd.Series):
            raise AttributeError("this model has no single coefficient for each column, and so no coef_")
        design = fit.design
        if self.is_whole and design.terms == [_WHOLE]:
            sources = [{name} for name in self.names]
        else:
            known = set(self.names)
            sources = [design.expanded.names_in(term) & known for term in design.assign]
        is_one_each = all(len(source) == 1 for source in sources) and len(set().union(*sources)) == len(sources)
        if not is_one_each or not set(design.names) <= set(coef.index):
            raise AttributeError(
                "the coefficients are not one for each column of X, so there is no coef_: see fit_.coef"
            )
        by_column = dict(zip((name for (name,) in sources), coef[design.names].fillna(0), strict=True))
        return np.array([by_column.get(name, 0.0) for name in self.names])

    def importances(self, fit: Fit) -> np.ndarray:
        """The importance of each column, or an AttributeError."""
        importance = getattr(fit, "importance", None)
        if importance is None:
            raise AttributeError(
                "this model has no feature_importances_: use coef_, or survstat.permutation_importance"
            )
        if self.is_whole:
            raise AttributeError(
                f"{_WHOLE} is one term, with one importance: the formula '~ .' gives each column its own"
            )
        shares = dict.fromkeys(self.names, 0.0)
        for term, share in enumerate(importance[fit.terms]):
            sources = [name for name in fit.design.expanded.names_in(term) if name in shares]
            for name in sources:
                shares[name] += share / len(sources)
        return np.array(list(shares.values()))


def copies_of(y: Surv, table: Table) -> set[str]:
    """The columns that hold the times of `y` or, in any coding, its status, and so would give the outcome away."""
    if table.n != len(y) or table.n < _LEAST_COMPARED:
        return set()
    status = y.status if y.cause is None else y.cause
    _, examples, kinds = np.unique(status, return_index=True, return_inverse=True)
    copies = set()
    for name in table.positions:
        column = table.plain_column(name)
        if column is None:
            continue
        codes = column.values[examples]
        is_status = len(np.unique(codes)) == len(examples) > 1 and np.array_equal(column.values, codes[kinds])
        if is_status or np.array_equal(column.values, y.time):
            copies.add(name)
    return copies


def _in_memory(X: Any) -> Any:
    require_in_memory(X, "X")
    return collected(X, "X")


def _is_array(X: Any) -> bool:
    """Whether `X` is a matrix without names, dense or sparse."""
    return sparse.issparse(X) or isinstance(X, list | tuple) or (hasattr(X, "__array__") and not hasattr(X, "columns"))


def _as_matrix(X: Any) -> Any:
    """The messages have the words that scikit-learn's own have."""
    matrix = X if sparse.issparse(X) else np.asarray(X)
    if matrix.dtype.kind in "US" and isinstance(X, list | tuple):  # NumPy turns numbers beside text into text
        matrix = np.asarray(X, object)
    if matrix.dtype.kind == "c":
        raise InputError("Complex data not supported: X must hold real numbers")
    if matrix.ndim != 2:
        raise InputError(
            f"X must be rows x columns, but has the shape {matrix.shape}. Reshape your data with .reshape(-1, 1) for "
            "one column, or .reshape(1, -1) for one row"
        )
    if not matrix.shape[1]:
        raise InputError(f"X has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required.")
    return matrix


def _sparse_frame(X: Any, names: list[str]) -> pd.DataFrame:
    """A frame of sparse columns, which a formula keeps sparse."""
    matrix = sparse.csc_array(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    frame = pd.DataFrame.sparse.from_spmatrix(matrix, columns=names)
    if is_sparse(frame.dtypes.iloc[0]):
        return frame
    # Some releases of pandas take the entries that are left out for missing values.
    arrays = {name: column.array for name, column in frame.items()}
    return pd.DataFrame(
        {name: pd.arrays.SparseArray(a.sp_values, a.sp_index, fill_value=0.0) for name, a in arrays.items()}
    )
