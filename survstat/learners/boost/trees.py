"""Boosted trees as plain arrays, which predict without LightGBM."""

from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from survstat.learners.boost.learner import AdditiveFunction
from survstat.learners.boost.tree_scores import add_trees
from survstat.results.codecs import (
    Array,
)
from survstat.results.saving import Reader, require, saved

_WORK = 30_000_000  # rows x splits in a piece of work: Ctrl-C acts between pieces
_LEAST_ROWS = 512  # in a piece: one of the kernel's blocks
_MOST_COUNTED = 2**31  # in a saved table, so that its sums cannot overflow


@dataclass(frozen=True, eq=False)
class BoostedTrees(AdditiveFunction):
    """Trees one after another. Split s of a tree moves some rows of one of its leaves to its new leaf s + 1.

    Attributes
    ----------
    trees : ndarray
        A row for each tree: the score that it adds to, and its number of splits.
    splits : ndarray
        A row for each split: the leaf, the column, whether a missing value moves, and a number of levels.
    thresholds : ndarray
        For each split that has no levels, the value above which a row moves.
    levels : ndarray
        For each split in turn, the rising codes of the levels that stay. Others, and missing values, move.
    leaves : ndarray
        For each tree in turn, the value of each leaf.
    """

    trees: np.ndarray = field(metadata=saved(Array(None, 2, least=0, most=_MOST_COUNTED, dtype=np.intp)))
    splits: np.ndarray = field(metadata=saved(Array("splits", 4, least=0, most=_MOST_COUNTED, dtype=np.intp)))
    thresholds: np.ndarray = field(metadata=saved(Array("splits")))
    levels: np.ndarray = field(metadata=saved(Array(None)))
    leaves: np.ndarray = field(metadata=saved(Array(None)))

    @classmethod
    def mean(cls, parts: list[Self]) -> Self:
        joined = cls(*(np.concatenate([getattr(part, own.name) for part in parts]) for own in fields(cls)))
        return replace(joined, leaves=joined.leaves / len(parts))

    def add(self, x: np.ndarray, out: np.ndarray) -> None:
        if not len(self.trees):
            return
        n = len(x)
        size = max(_WORK // len(self.splits), _LEAST_ROWS)
        x = np.asfortranarray(x)
        arrays = self.trees, self.splits, self.thresholds, self.levels, self.leaves
        for first in range(0, n, size):
            add_trees(x, first, min(first + size, n), *arrays, out)

    def _check_saved(self, file: Reader) -> None:
        """Check all that the kernel trusts."""
        scores, sizes = self.trees.T
        leaves, columns, _, n_levels = self.splits.T
        count = len(self.splits)
        require(
            sizes.sum() == count and n_levels.sum() == len(self.levels) and len(self.leaves) == count + len(sizes),
            "its trees' arrays do not match",
        )
        require(sizes.all(), "it has a tree with no split")
        within = np.arange(count) - (sizes.cumsum() - sizes).repeat(sizes)
        exist = (columns < file.sizes["columns"]) & (leaves <= within)
        require((scores < file.sizes["boosted"]).all() and exist.all(), "its trees lead to what does not exist")
