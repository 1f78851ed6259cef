"""The values from which LightGBM places its bins."""

from collections.abc import Collection

import numpy as np

BINS = 127  # of a numeric column
LEAST_IN_BIN = 3
_SAMPLE = 10_000  # rows that place the bins of a continuous column well enough


def bin_sample(values: np.ndarray, coded: Collection[int]) -> np.ndarray:
    """A stand-in for `values`, which is columns x rows, and of which the columns `coded` hold levels.

    A plain sample would miss a rare level, flag or missing value, which would then share a bin with the common ones.
    So every value of a column that has few is written into the sample.
    """
    n = values.shape[1]
    if n <= _SAMPLE:
        return values
    most_levels = max((int(np.fmax.reduce(values[k], initial=0)) + 2 for k in coded), default=0)
    size = min(max(_SAMPLE, LEAST_IN_BIN * most_levels), n)
    sample = values[:, np.linspace(0, n - 1, size).astype(np.intp)]
    for k, column in enumerate(values):
        if k in coded or len(np.unique(sample[k])) < BINS:
            distinct, counts = np.unique(column, return_counts=True)
            kept = distinct.repeat(np.minimum(counts, LEAST_IN_BIN))
            kept = kept[np.linspace(0, len(kept) - 1, min(len(kept), size)).astype(np.intp)]
            sample[k, np.linspace(0, size - 1, len(kept)).astype(np.intp)] = kept
        elif np.isnan(column).any():
            sample[k, :LEAST_IN_BIN] = np.nan
    return sample


def with_missing_level(sample: np.ndarray, coded: list[int]) -> np.ndarray:
    """`sample` with a row more, in which the `coded` columns are missing.

    LightGBM counts its bin for missing values among a factor's levels, so without any it would pool the rarest level.
    """
    extra = sample[:, :1].copy()
    extra[coded] = np.nan
    return np.hstack([sample, extra])
