"""Rare values, which LightGBM's bins and its count of a leaf's rows would both overlook."""

from collections.abc import Collection

import numpy as np

LEAST_IN_BIN = 3
RARE = 0.01  # of the rows. A linear trend is flat over this share at each end, so only a tree can find such values
_BINS = (63, 255)  # the fewest and the most of a numeric column
_ROWS_IN_BIN = 800  # between those. Finer bins would be placed more exactly than the data can place a split
_FEW_ROWS = 15_000  # up to which bins cost little beside the folds, and random splits gain from more of them
_BINS_FOR_FEW = 127
_SAMPLE_IN_BIN = 48  # rows that place each bin well enough
_LEAST_IN_LEVEL = 10  # LightGBM's `cat_smooth`: it splits off no level with fewer rows

# A column's distinct values, with NaN last, and how many rows have each. A continuous column lists only NaN.
ValueCounts = tuple[np.ndarray, np.ndarray]


def bin_count(n: int) -> int:
    """The bins of a numeric column of `n` rows."""
    return _BINS_FOR_FEW if n <= _FEW_ROWS else int(np.clip(n // _ROWS_IN_BIN, *_BINS))


def _evenly(n: int, count: int) -> np.ndarray:
    """`count` positions that are evenly spread below `n`."""
    return np.linspace(0, n - 1, count).astype(np.intp)


def count_values(values: np.ndarray, coded: Collection[int]) -> list[ValueCounts]:
    """The counts for each column of `values`, which is columns x rows, and of which those in `coded` hold levels."""
    n = values.shape[1]
    some = _evenly(n, min(n, _SAMPLE_IN_BIN * bin_count(n)))
    return [
        np.unique(
            column if k in coded or len(np.unique(column[some])) < bin_count(n) else column[np.isnan(column)],
            return_counts=True,
        )
        for k, column in enumerate(values)
    ]


def bin_sample(values: np.ndarray, counted: list[ValueCounts], coded: list[int]) -> np.ndarray:
    """The rows, real or made up, from which LightGBM places the bins of `values`.

    A plain sample would miss a rare level, flag or missing value, which would then share a bin with the common ones.
    So every value that was counted is written into the sample.
    """
    n = values.shape[1]
    sample = values
    enough = _SAMPLE_IN_BIN * bin_count(n)
    if n > enough:
        most_levels = max((len(counted[k][0]) for k in coded), default=0)
        size = min(max(enough, LEAST_IN_BIN * most_levels), n)
        sample = values[:, _evenly(n, size)]
        for column, (distinct, counts) in zip(sample, counted, strict=True):
            kept = distinct.repeat(np.minimum(counts, LEAST_IN_BIN))
            kept = kept[_evenly(len(kept), min(len(kept), size))]
            column[_evenly(size, len(kept))] = kept
    if not coded:
        return sample
    # LightGBM counts its bin for missing values among a factor's levels, so without any it would pool the rarest level.
    extra = sample[:, :1].copy()
    extra[coded] = np.nan
    return np.hstack([sample, extra])


def rare_groups(values: np.ndarray, counted: list[ValueCounts], min_leaf: int) -> list[np.ndarray]:
    """For each rare value that has rows enough for a leaf, the positions of those rows."""
    groups = []
    for column, (distinct, counts) in zip(values, counted, strict=True):
        is_rare = (counts >= min_leaf) & (counts < RARE * len(column))
        if is_rare.any():
            rare = distinct[is_rare]
            rows = np.flatnonzero(np.isin(column, rare) | (np.isnan(column) & np.isnan(rare[-1])))
            groups += np.split(rows[column[rows].argsort(kind="stable")], counts[is_rare].cumsum()[:-1])
    return groups


class HiddenGroups:
    """Rare groups that have rows enough for a leaf, but too little curvature for LightGBM to think so.

    LightGBM estimates a leaf's rows from their curvature, which is the number of events that they are expected to
    have. A group that fails early is expected to have few, so the higher its risk, the surer it is to be missed.
    Raising its curvature only shortens its Newton step.

    Parameters
    ----------
    groups : list of ndarray
        The positions of each group's rows in `curvature`.
    curvature : ndarray
        Scores x rows, before the first round.
    """

    def __init__(self, groups: list[np.ndarray], curvature: np.ndarray, min_leaf: int) -> None:
        self._needed = max(min_leaf, _LEAST_IN_LEVEL) + 1  # one more, since the estimate is rounded
        least = self._needed * curvature.mean(axis=1)
        hidden = [rows for rows in groups if len(rows) >= min_leaf and (curvature[:, rows].sum(axis=1) < least).any()]
        self._rows = np.concatenate([np.zeros(0, np.intp), *hidden])
        self._sizes = np.array([len(rows) for rows in hidden], np.intp)

    def shown(self, curvature: np.ndarray) -> np.ndarray:
        """`curvature`, or a copy in which each group has what it lacks."""
        if not len(self._rows):
            return curvature
        sums = np.add.reduceat(curvature[:, self._rows], self._sizes.cumsum() - self._sizes, axis=1)
        lacking = np.maximum(self._needed * curvature.mean(axis=1, keepdims=True) - sums, 0)
        raised = curvature.copy()
        for own, by_group in zip(raised, lacking / self._sizes, strict=True):
            np.add.at(own, self._rows, by_group.repeat(self._sizes))
        return raised
