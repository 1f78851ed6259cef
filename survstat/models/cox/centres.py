"""The values of the covariates that R's predictions are relative to."""

from typing import NamedTuple, Self

import numpy as np

from survstat.data.rows import Rows
from survstat.linear.matrix import DesignMatrix


class Centres(NamedTuple):
    """What predictions are relative to."""

    sample: np.ndarray  # the columns' means, but 0 for an indicator
    strata: np.ndarray  # the columns' weighted means, as strata x columns; no rows without strata
    offset: np.ndarray  # the offset's mean, then its weighted mean

    @classmethod
    def of(cls, sums: tuple[np.ndarray, ...], means: np.ndarray) -> Self:
        """From the `centre_sums` of rows whose columns have these unweighted `means`."""
        totals, stratum_weights, stratum_sums, offset_sums, weighted_sums, not_indicator = sums
        sample = weighted_sums / totals[1] if len(weighted_sums) else means
        return cls(np.where(not_indicator, sample, 0.0), stratum_sums / stratum_weights[:, None], offset_sums / totals)


def centre_sums(rows: Rows) -> tuple[np.ndarray, ...]:
    """What `Centres.of` needs, in a form that can be added up over partitions."""
    matrix = rows.matrix
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    totals = np.array([len(rows), weights.sum()])
    stratum_weights: np.ndarray = np.zeros(0)
    stratum_sums = np.zeros((0, matrix.shape[1]))
    if rows.strata is not None:
        n_strata = len(rows.strata.levels)
        stratum_weights = np.bincount(rows.strata.codes, weights, n_strata)
        stratum_sums = DesignMatrix.of_codes(rows.strata.codes, n_strata).cross(matrix, weights)
    offset_sums = np.zeros(2) if rows.offset is None else np.array([rows.offset.sum(), rows.offset @ weights])
    weighted = rows.weights is not None and rows.y.entry is None  # R's start-stop fitter does not weight its means
    weighted_sums = matrix.rmatvec(weights) if weighted else np.zeros(0)
    return totals, stratum_weights, stratum_sums, offset_sums, weighted_sums, 1 - matrix.indicators()
