"""How each row moves a function of a Cox fit: see "Standardisation" in docs/methods/curves.md."""

from typing import TypeGuard

import numpy as np

from survstat.data.rows import Rows
from survstat.models.cox.base import PartialLikelihoodFit
from survstat.models.cox.baseline import inverse_denominators
from survstat.models.cox.fine_gray import FineGrayFit
from survstat.models.cox.fit import CoxFit
from survstat.results.fit import Fit


def has_influence(fit: Fit) -> TypeGuard[PartialLikelihoodFit]:
    """Whether the fit has its rows, and their score residuals sum to 0. A penalty's bias would be in no sandwich."""
    if type(fit) not in (CoxFit, FineGrayFit) or fit._training is None:
        return False
    assert isinstance(fit, PartialLikelihoodFit)
    return fit.ties != "exact" and not fit._penalty and not fit._random


def independent_units(rows: Rows) -> np.ndarray:
    """Codes from 0 for the clusters of a fit's rows, or else their subjects, or else the rows themselves."""
    factor = rows.cluster or rows.factor("id")
    return np.arange(len(rows)) if factor is None else factor.codes


class Influence:
    """The linear map from a function's slopes to each row's influence on it, through the coefficients and the baseline.

    The slope in the baseline's jumps is constant within each stratum from one time of the `grid` to the next, that
    included, and is 0 after the last.
    """

    def __init__(self, fit: PartialLikelihoodFit, grid: np.ndarray) -> None:
        with fit._problem("standard errors") as problem:
            loss = problem.loss
            self._at = problem.at(fit._beta)
        self._loss = loss
        self._matrix = problem.matrix
        self._residuals = loss.score_residuals(self._at)
        self._inverse_information = fit.inference.inverse_information
        self._inverse_denominators = inverse_denominators(loss, self._at)[0]
        strata = loss.cell_starts.searchsorted(loss.slot_cell, "right") - 1
        self._places = strata * (len(grid) + 1) + grid.searchsorted(loss.times[loss.slot_cell])
        # Unless the fit is robust, a weight counts subjects, each of whom has a square of its own.
        is_clustered = fit._rows("standard errors").cluster is not None
        self._weights = loss.sandwich_weights(is_clustered) if fit.robust else np.sqrt(loss.weights)

    def __call__(self, by_coefficient: np.ndarray, by_jump: np.ndarray) -> np.ndarray:
        """The weighted influences. `by_coefficient` holds the baseline fixed, and `by_jump` is strata x the grid."""
        loss = self._loss
        by_event = np.pad(by_jump, ((0, 0), (0, 1))).take(self._places) * self._inverse_denominators
        through_baseline = self._matrix.rmatvec(loss.weights * loss.exposure(self._at, by_event))
        column = self._matrix.matvec(self._inverse_information @ (by_coefficient - through_baseline))
        return self._weights * self._residuals.plus_martingale(column, by_event)
