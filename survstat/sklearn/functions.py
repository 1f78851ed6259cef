"""Curves in scikit-survival's form: an array with a function of time for each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from survstat.curves import SurvivalCurves

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Quantity = Literal["survival", "cumhaz"]


@dataclass(frozen=True, eq=False, repr=False)
class RowFunction:
    """One row's survival or cumulative hazard. Call it, or read `y`, its values at the model's times `x`."""

    _curves: SurvivalCurves
    _row: int
    _quantity: Quantity

    def __call__(self, times: ArrayLike) -> np.ndarray | float:
        values = getattr(self._curves[self._row], self._quantity)(times)[0]
        return values if np.ndim(times) else float(values[0])

    @property
    def x(self) -> np.ndarray:
        return self._curves.times

    @property
    def y(self) -> np.ndarray:
        return np.asarray(self(self.x))

    def __repr__(self) -> str:
        return f"<{self._quantity} of row {self._row}>"


def row_functions(curves: SurvivalCurves, quantity: Quantity, as_matrix: bool) -> np.ndarray:
    """A function for each row, or else rows x the curves' times."""
    if as_matrix:
        return getattr(curves, quantity)(curves.times)
    return np.fromiter((RowFunction(curves, row, quantity) for row in range(len(curves))), object, len(curves))
