"""Covariates as small whole numbers. Bin 0 is a missing value; a factor's level k is bin k + 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from survstat.formula import Design
from survstat.results.codecs import Array
from survstat.results.saving import Codec, Reader, Writer, require

MOST_LEVELS = 65_000  # of a factor, whose bins must fit 16 bits
MOST_BINS = 4096  # of a number, so that a bin times the cuts to try fits the kernel's fixed point


def level_counts(design: Design) -> list[int]:
    """For each column, the number of its unordered levels, or 0."""
    categories = design.categories
    return [len(categories.get(j, ())) for j in range(len(design.names))]


@dataclass(frozen=True, eq=False)
class Binning:
    """A number goes up one bin for each of its `edges` that it is above. A factor has a count of `levels` instead."""

    edges: tuple[np.ndarray, ...]
    levels: np.ndarray  # 0 for a number

    @classmethod
    def of(cls, x: np.ndarray, levels: Sequence[int], most: int) -> Binning:
        """With at most `most` bins for the known values of a number."""
        edges = [np.zeros(0) if count else _edges(column, most) for column, count in zip(x.T, levels, strict=True)]
        return cls(tuple(edges), np.array(levels, dtype=np.intp))

    @property
    def sizes(self) -> np.ndarray:
        """The bins of each covariate, the missing one included."""
        return np.where(self.levels > 0, self.levels + 1, [len(edges) + 2 for edges in self.edges]).astype(np.intp)

    def apply(self, x: np.ndarray) -> np.ndarray:
        """The bins of rows x covariates."""
        bins = np.empty(x.shape, np.uint16, order="F")
        for j, edges in enumerate(self.edges):
            bins[:, j] = np.fmax(x[:, j], 0) if self.levels[j] else edges.searchsorted(x[:, j])
        bins += 1
        bins[np.isnan(x)] = 0
        return bins


class SavedBinning(Codec):
    """The edges of all columns end to end, and how many each has. The formula has the levels."""

    def write(self, file: Writer, key: str, value: Binning) -> None:
        file.put_array("edges", np.concatenate([np.zeros(0), *value.edges]))
        file.put_array("edge_counts", np.array([len(edges) for edges in value.edges], np.intc))

    def read(self, file: Reader, key: str) -> Binning:
        counts = Array("columns", least=0, most=MOST_BINS, dtype=np.intp).read(file, "edge_counts")
        edges = np.split(Array(counts.sum()).read(file, "edges"), counts.cumsum())[:-1]
        levels = level_counts(file.design)
        require(max(levels, default=0) <= MOST_LEVELS, "its bins do not match its formula")
        require(all((own[1:] > own[:-1]).all() for own in edges), "its bins are not in order")
        return Binning(tuple(edges), np.array(levels, dtype=np.intp))


def _edges(column: np.ndarray, most: int) -> np.ndarray:
    """The points halfway between neighbouring values: all, or those nearest to even quantiles."""
    values = np.sort(column)  # missing values come last, and make no rise
    rises = np.flatnonzero(values[1:] > values[:-1])
    if len(rises) >= most:
        known = values.searchsorted(np.nan)
        wanted = rises.searchsorted(np.arange(1, most) * known / most - 1)
        rises = rises[np.unique(np.minimum(wanted, len(rises) - 1))]
    below = values[rises]
    above = values[rises + 1]
    middle = below / 2 + above / 2
    return np.where((below <= middle) & (middle < above), middle, below)  # neighbouring floats have no middle
