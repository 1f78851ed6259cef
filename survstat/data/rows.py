"""The one record of rows, for fitting and for new data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from survstat.data.surv import Surv
from survstat.linear.matrix import DesignMatrix


@dataclass(frozen=True, eq=False)
class Factor:
    """A group for each row: `codes` are positions in `levels`, and -1 in an incomplete row."""

    codes: np.ndarray
    levels: tuple[str, ...]

    def __getitem__(self, rows: np.ndarray) -> "Factor":
        """Some rows, with all the levels."""
        return Factor(self.codes[rows], self.levels)


def codes_of(factor: Factor | None) -> np.ndarray | None:
    return None if factor is None else factor.codes


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """The rows that a model is fitted to, or predicts for.

    Attributes
    ----------
    matrix : DesignMatrix
        The formula's columns, with no intercept. Its products are NaN in an incomplete row.
    index : pandas.Index
        The rows' labels in the data.
    y : Surv or None
        The response. New data has none.
    weights, offset : numpy.ndarray or None
    strata, cluster : Factor or None
    columns : dict of str to Factor or numpy.ndarray
        Whatever else has a value for each row, such as a subject or a rate. An array has a row of its own for each.
    extra : dict of str to numpy.ndarray
        The columns of each further formula, in Fortran order.
    complete : numpy.ndarray of bool
        Whether a row has all that the model needs. By default every row does, as in the rows of a fit.
    """

    matrix: DesignMatrix
    index: pd.Index
    y: Surv | Any = None  # `Any` stands for None, so that code for the rows of a fit need not rule it out
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    strata: Factor | None = None
    cluster: Factor | None = None
    columns: dict[str, Factor | np.ndarray] = field(default_factory=dict)
    extra: dict[str, np.ndarray] = field(default_factory=dict)
    complete: np.ndarray = field(default_factory=lambda: np.ones(0, dtype=bool))

    def __post_init__(self) -> None:
        if self.complete.all():
            object.__setattr__(self, "complete", np.ones(len(self.index), dtype=bool))
        else:
            object.__setattr__(self, "matrix", DesignMatrix(self.matrix.blocks, len(self), incomplete=~self.complete))

    def __len__(self) -> int:
        return len(self.index)

    def __bool__(self) -> bool:
        """True even with no rows, so that `rows or other` only tests for None."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out `x`, which can be made again."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def x(self) -> np.ndarray:
        """`matrix` as a dense array in Fortran order, made when it is first asked for. An incomplete row is all NaN."""
        return self.matrix.to_dense()

    def factor(self, name: str) -> Factor | None:
        """The column of labels of this name, or None if there is none."""
        column = self.columns.get(name)
        return column if isinstance(column, Factor) else None

    def numbers(self, name: str) -> np.ndarray | None:
        """The column of numbers of this name, or None if there is none."""
        column = self.columns.get(name)
        return column if isinstance(column, np.ndarray) else None

    def stratum_codes(self) -> np.ndarray:
        """Each row's stratum, which is 0 if there are none, or -1 if the row is incomplete."""
        if self.strata is None:
            return self.complete - 1
        return self.strata.codes.astype(np.intp, copy=False)

    def magnitudes(self) -> np.ndarray:
        """The largest absolute value in each column of `matrix`."""
        least, greatest = self.matrix.extremes()
        return np.fmax(greatest, -least)

    def with_x(self, x: np.ndarray | DesignMatrix) -> Self:
        """The same rows with other columns."""
        return replace(self, matrix=DesignMatrix.of(x))

    def with_columns(self, **columns: Factor | np.ndarray) -> Self:
        """The same rows with these named columns added."""
        return replace(self, columns=self.columns | columns)

    def clustered(self, robust: bool) -> Self:
        """The rows, without their clusters unless the variance is `robust`, so that no standard error uses them."""
        return self if robust else replace(self, cluster=None)

    def take(self, positions: np.ndarray) -> Self:
        """The rows at these positions, which may repeat. Factors keep all their levels."""
        return replace(self, **{name: _take(getattr(self, name), positions) for name in self._per_row()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of all the `parts`, whose factors must have the same levels."""
        first = parts[0]
        return replace(first, **{name: _join([getattr(part, name) for part in parts]) for name in first._per_row()})

    def _per_row(self) -> list[str]:
        """The names of the fields that have something for each row."""
        return list(Rows.__dataclass_fields__)


def _take(values: Any, positions: np.ndarray) -> Any:
    if values is None:
        return None
    if isinstance(values, dict):
        return {name: _take(column, positions) for name, column in values.items()}
    if isinstance(values, DesignMatrix):
        return values.take(positions)
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return values.T.take(positions, axis=1).T  # in Fortran order
    return values[positions]


def _join(parts: list[Any]) -> Any:
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, dict):
        return {name: _join([part[name] for part in parts]) for name in first}
    if isinstance(first, DesignMatrix):
        return DesignMatrix.stack(parts)
    if isinstance(first, Factor):
        return Factor(_join([part.codes for part in parts]), first.levels)
    if isinstance(first, pd.Index):
        return first.append(parts[1:])
    if isinstance(first, Surv):
        bounds = {name: _join([getattr(y, name) for y in parts]) for name in ("lower", "upper", "entry", "cause")}
        return Surv._from_fields(**vars(first) | bounds)
    return np.concatenate([part.T for part in parts], axis=-1).T  # a matrix stays in Fortran order
