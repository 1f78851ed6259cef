"""Choosing a few rows that stand for a large background. See "The background" in docs/methods/shapley.md."""

import numpy as np

from survstat.data.columns import CATEGORICAL, Vector

_BINS = 10  # of a number, whose shares the chosen rows should match


def bins_of(column: Vector | None, rows: np.ndarray) -> np.ndarray:
    """A small whole number for each of `rows`: its level or its decile. Other kinds of column have one bin."""
    if column is None or column.kind == "matrix":
        return np.zeros(len(rows), np.intp)
    values = column.values[rows]
    if column.kind in CATEGORICAL:
        return values + 1
    edges = np.sort(values)[np.arange(1, _BINS) * len(rows) // _BINS]
    return np.where(np.isnan(values), _BINS, edges.searchsorted(values))


def representatives(
    predictions: np.ndarray, bins: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of at most `count` rows, and the share of the weight that each stands for.

    The rows are cut by their prediction into strata of equal weight. Each stratum gives the row whose `bins` (rows x
    variables) are the most under-represented so far.
    """
    shares = weights / weights.sum()
    if len(shares) <= count:
        return np.arange(len(shares)), shares
    order = np.lexsort([*bins.T, predictions])
    middles = shares[order].cumsum() - shares[order] / 2
    strata = np.split(order, np.flatnonzero(np.diff(np.floor(middles * count))) + 1)
    sizes = bins.max(axis=0) + 1
    cells = bins + sizes.cumsum() - sizes  # numbered through all the variables
    stands_for = np.array([shares[stratum].sum() for stratum in strata])
    owed = np.zeros(sizes.sum())
    chosen = np.empty(len(strata), np.intp)
    for k in random.permutation(len(strata)):
        stratum = strata[k]
        np.add.at(owed, cells[stratum], shares[stratum, None])
        chosen[k] = stratum[owed[cells[stratum]].sum(axis=1).argmax()]
        owed[cells[chosen[k]]] -= stands_for[k]
    return chosen, stands_for
