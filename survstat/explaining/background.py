"""Choosing a few rows that stand for a large background. See "The background" in docs/methods/shapley.md."""

import numpy as np

from survstat.data.columns import CATEGORICAL, Vector

_MOST_LEVELS = 10  # of a factor, the commonest, whose shares are matched
_SWEEPS = 3  # through the strata; more hardly improve the match


def features_of(column: Vector | None, rows: np.ndarray) -> list[np.ndarray]:
    """Functions of a variable in `rows`, whose means the chosen rows should match."""
    if column is None:
        return []
    values = column.values[rows]
    if column.kind in CATEGORICAL:
        common = np.argsort(-np.bincount(values + 1), kind="stable")[:_MOST_LEVELS] - 1
        return [values == code for code in common]
    known = np.isfinite(values)
    ordered = np.sort(values[known])
    ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / max(len(ordered), 1) - 1
    ranks[~known] = 0
    return [ranks, ranks**2, ranks**3, ~known]


def representatives(
    predictions: np.ndarray, features: list[np.ndarray], weights: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of at most `count` rows, and the share of the weight that each stands for.

    The rows are cut by their prediction into strata of equal weight. Each stratum in turn gives the row that brings
    the means of the `features` closest to those of all the rows.
    """
    shares = weights / weights.sum()
    if len(shares) <= count:
        return np.arange(len(shares)), shares
    order = np.argsort(predictions, kind="stable")
    middles = shares[order].cumsum() - shares[order] / 2
    strata = np.split(order, np.flatnonzero(np.diff(np.floor(middles * count))) + 1)
    stands_for = np.array([shares[stratum].sum() for stratum in strata])

    z = np.column_stack([predictions, *features])
    z -= shares @ z
    z /= np.where(np.ptp(z, axis=0) > 0, np.sqrt(shares @ z**2), np.inf)
    chosen = np.array([random.choice(stratum) for stratum in strata])
    gap = stands_for @ z[chosen]
    for k in np.tile(random.permutation(len(strata)), _SWEEPS):
        gaps = gap + stands_for[k] * (z[strata[k]] - z[chosen[k]])
        best = (gaps**2).sum(axis=1).argmin()
        chosen[k] = strata[k][best]
        gap = gaps[best]
    return chosen, stands_for
