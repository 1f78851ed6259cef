"""Each tree's linear index: one more covariate to split on, with which a forest follows additive effects closely."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse, special

from survstat.learners.trees.bins import Binning
from survstat.learners.trees.sample import TINY, BinnedSample
from survstat.linear.matrix import DesignMatrix
from survstat.linear.standardise import Moments

_MOST_SOLVED = 1500  # columns; beyond that their correlations are ignored, since inverting them would dominate
_GRAM_WORK = 20_000_000  # rows x covariates x covariates that estimate the correlations
_GRAM_ROWS = 20  # for each covariate, at least
_PRIOR_VARIANCE = 0.4  # of the log hazard ratio between rows, which sets the ridge
_TAIL = 0.005  # of a column at each end, over which its normal score is flat
_LEAST_SD = 0.3  # by which normal scores are divided, so that a rare value is no outlier
_BINS_PER_SD = 40  # of the index, whose 255 bins then reach three deviations each way
_MIDDLE_BIN = 128.3719  # for a row at the mean. It is far from a whole number, so that rounding does not move it
_CONSTANT_SD = 1e-9  # an index that varies less than this is rounding


@dataclass(frozen=True, eq=False)
class IndexColumns:
    """The index's columns: for a number, the normal score of its bin (0 if missing); for a factor, one for each bin."""

    binning: Binning
    scores: np.ndarray  # of every bin of every covariate, end to end

    @classmethod
    def of(cls, sample: BinnedSample) -> IndexColumns:
        parts = [np.zeros(0)]
        for column, size, levels in zip(sample.bins.T, sample.binning.sizes, sample.binning.levels, strict=True):
            counts = np.bincount(column, minlength=size)[1:] + 1e-9  # a column may be wholly missing
            scores = special.ndtri(np.clip((counts.cumsum() - counts / 2) / counts.sum(), _TAIL, 1 - _TAIL))
            scores -= np.average(scores, weights=counts)
            scores /= max(np.sqrt(np.average(scores**2, weights=counts)), _LEAST_SD)
            parts.append(np.ones(size) if levels else np.append(0, scores))
        return cls(sample.binning, np.concatenate(parts))

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of columns of each covariate."""
        return self.binning.levels + 1

    @cached_property
    def _offsets(self) -> tuple[np.ndarray, np.ndarray]:
        sizes = self.binning.sizes
        return sizes.cumsum() - sizes, (self.widths.cumsum() - self.widths).astype(np.intc)

    def matrix(self, bins: np.ndarray) -> sparse.csr_array:
        """Rows x columns, with one entry for each covariate."""
        n, p = bins.shape
        of_scores, of_columns = self._offsets
        values = self.scores[bins + of_scores]
        columns = of_columns + bins * (self.binning.levels > 0)
        return sparse.csr_array((values.ravel(), columns.ravel(), np.arange(n + 1) * p), (n, self.widths.sum()))


class IndexFitter:
    """Fits an index to a tree's rows: a ridge regression of their martingale residuals, as in Cox's first step."""

    def __init__(self, sample: BinnedSample) -> None:
        self.columns = IndexColumns.of(sample)
        self._z = self.columns.matrix(sample.bins)
        self._weight = sample.weight
        self._residuals = ((sample.observed - sample.expected) * sample.weight[:, None]).T.copy()
        n, p = sample.bins.shape
        width = self._z.shape[1]
        self._causes = np.unique(sample.cause[sample.cause > 0]) - 1
        step = math.ceil(n / max(_GRAM_WORK // p**2, _GRAM_ROWS * p))
        some = DesignMatrix.of(self._z[::step])
        moments = Moments.of(some, sample=False)
        self._sd = moments.sd
        ridge = p / _PRIOR_VARIANCE / np.count_nonzero(sample.cause)
        if width > _MOST_SOLVED:
            self._inverse = sparse.diags_array(1 / (self._sd**2 + ridge))
        else:
            gram = some.centred(moments.mean).gram() / len(some)
            self._inverse = linalg.inv(gram + ridge * np.eye(width))

    def fit(self, bags: np.ndarray, first_tree: int) -> tuple[np.ndarray, np.ndarray]:
        """Trees x (columns + 1): coefficients, then a constant, in units of bins; and trees x rows, the bins."""
        residuals = self._residuals[self._causes[(first_tree + np.arange(len(bags))) % len(self._causes)]] * bags
        weights = self._weight * bags
        residuals -= weights * (residuals.sum(axis=1) / weights.sum(axis=1))[:, None]
        slopes = self._inverse @ (self._z.T @ residuals.T)
        values = self._z @ slopes
        sd = values.std(axis=0)
        scale = np.where(sd > _CONSTANT_SD, _BINS_PER_SD / np.maximum(sd, _CONSTANT_SD), 0)
        coefficients = np.vstack([slopes * scale, _MIDDLE_BIN - values.mean(axis=0) * scale]).T.astype(np.float32)
        return coefficients, index_bins(self._z, coefficients)

    def shares(self, coefficients: np.ndarray) -> np.ndarray:
        """Trees x covariates: each one's part in an index, as its share of the variances of the terms."""
        widths = self.columns.widths
        parts = np.add.reduceat((coefficients[:, :-1] * self._sd) ** 2, widths.cumsum() - widths, axis=1)
        return parts / np.maximum(parts.sum(axis=1, keepdims=True), TINY)


def index_bins(z: sparse.csr_array, coefficients: np.ndarray) -> np.ndarray:
    """Trees x rows. A sparse product adds each row's terms in one order, whatever rows come with it."""
    values = z @ coefficients[:, :-1].T.astype(float, order="C")
    values += coefficients[:, -1]
    return np.ascontiguousarray(np.clip(values, 1, 255, out=values).astype(np.uint16).T)
