"""What the fits share whose hazard or odds are a baseline times the exponential of a linear predictor."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import pandas as pd

from survstat.formula import codes_of
from survstat.models.base import Fit
from survstat.models.rows import Rows


class ProportionalFit(Fit):
    """A fit whose "risk" is the exponential of its linear predictor, "lp"."""

    _own_types: ClassVar[tuple[str, ...]] = ("lp",)

    @abstractmethod
    def _scores(self, rows: Rows) -> np.ndarray:
        """The linear predictor."""

    def _risk(self, rows: Rows) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self._scores(rows))

    def _ranking(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        # The risk would tie scores that overflow.
        return self._scores(rows), codes_of(rows.strata)

    def _predict_own(self, rows: Rows, type: str) -> pd.Series:
        return pd.Series(self._scores(rows), rows.index, name=type)
