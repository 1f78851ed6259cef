"""Fitted MTLR weights as a function from covariates to curves."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from survstat.curves.base import SurvivalCurves
from survstat.curves.binned import BinnedCurves, ScoreErrors
from survstat.curves.tail import ContinuedCurves, StraightTailCurves
from survstat.linear.standardise import Moments
from survstat.models.mtlr.objective import to_bins


class Predictor:
    """Called with rows of a design, gives their scores as cells x rows. `slopes` is cells x columns."""

    def __init__(
        self, time_points: np.ndarray, weights: np.ndarray, moments: Moments, normalize: bool, causes: tuple[str, ...]
    ) -> None:
        self._causes = causes
        coefficients = to_bins(weights, max(len(causes), 1))
        self._time_points = time_points
        self._centre = moments.mean
        self.slopes = np.ascontiguousarray(coefficients[1:].T * moments.multiplier(normalize))
        self._at_centre = coefficients[0] if normalize else coefficients[0] + self.slopes @ moments.mean

    def __call__(self, x: np.ndarray) -> np.ndarray:
        centred = x - self._centre
        scores = self.slopes @ centred.T
        scores += self._at_centre[:, None]
        scores[0, np.isnan(centred[:, :1]).any(axis=1)] = np.nan  # BLAS need not carry NaN through a zero weight
        return scores

    def curves(
        self,
        x: np.ndarray,
        r_compatible: bool,
        index: pd.Index | None = None,
        errors: Callable[[], ScoreErrors] | None = None,
    ) -> SurvivalCurves:
        index = pd.RangeIndex(len(x)) if index is None else index
        on_grid = BinnedCurves(self._time_points, self, x, index, self._causes, errors=errors)
        return StraightTailCurves(on_grid) if r_compatible else ContinuedCurves(on_grid)
