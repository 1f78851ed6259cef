"""Covariates as small whole numbers. Bin 0 is a missing value; a factor's level k is bin k + 1."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

MOST_LEVELS = 65_000
MOST_BINS = 4096
_CELLS = 20_000  # sorted at once, since short columns are not worth a call each


@dataclass(frozen=True, eq=False)
class Binning:
    """A number goes up one bin for each of its `edges` that it is above. A factor has a count of `levels` instead."""

    edges: tuple[np.ndarray, ...]
    levels: np.ndarray  # 0 for a number

    @classmethod
    def of(cls, x: np.ndarray, levels: Sequence[int], most: int) -> Binning:
        step = max(_CELLS // len(x), 1)
        found = (edges for j in range(0, x.shape[1], step) for edges in _edges(x[:, j : j + step], most))
        own = (edges[: 0 if count else None] for edges, count in zip(found, levels, strict=True))
        return cls(tuple(own), np.array(levels, dtype=np.intp))

    @property
    def sizes(self) -> np.ndarray:
        """The bins of each covariate, the missing one included."""
        return np.where(self.levels > 0, self.levels + 1, [len(edges) + 2 for edges in self.edges]).astype(np.intp)

    def apply(self, x: np.ndarray) -> np.ndarray:
        bins = np.empty(x.shape, np.uint16, order="F")
        for j, edges in enumerate(self.edges):
            bins[:, j] = np.fmax(x[:, j], 0) if self.levels[j] else edges.searchsorted(x[:, j])
        bins += 1
        bins[np.isnan(x)] = 0
        return bins

    def arrays(self) -> dict[str, np.ndarray]:
        counts = np.array([len(edges) for edges in self.edges], np.intc)
        return {"edges": np.concatenate([np.zeros(0), *self.edges]), "edge_counts": counts}

    @classmethod
    def restore(cls, edges: np.ndarray, counts: np.ndarray, levels: Sequence[int]) -> Binning:
        if len(counts) != len(levels) or edges.shape != (counts.sum(),) or max(levels, default=0) > MOST_LEVELS:
            raise ValueError("its bins do not match its formula")
        parts = tuple(np.split(edges, counts.cumsum())[:-1])
        if not np.isfinite(edges).all() or not all((part[1:] > part[:-1]).all() for part in parts):
            raise ValueError("its bins are not in order")
        return cls(parts, np.array(levels, dtype=np.intp))


def _edges(columns: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """For each column, the points halfway between neighbouring values: all, or those nearest to even quantiles."""
    ordered = np.sort(columns.T)  # missing values come last, and make no gap
    below = ordered[:, :-1]
    above = ordered[:, 1:]
    middle = below / 2 + above / 2
    middle = np.where((below <= middle) & (middle < above), middle, below)
    for values, rises, points in zip(ordered, above > below, middle, strict=True):
        gaps = rises.nonzero()[0]
        if len(gaps) >= most:
            wanted = gaps.searchsorted(np.arange(1, most) * values.searchsorted(np.nan) / most - 1)
            gaps = gaps[np.unique(np.minimum(wanted, len(gaps) - 1))]
        yield points[gaps]
