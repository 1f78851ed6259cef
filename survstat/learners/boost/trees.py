"""Boosted trees as plain arrays, which predict without LightGBM."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from survstat.learners.boost.learner import Function
from survstat.learners.boost.tree_scores import add_trees

_WORK = 30_000_000  # rows x splits in a piece of work: Ctrl-C acts between pieces


@dataclass(frozen=True, eq=False)
class Trees(Function):
    """Trees one after another. Split s of a tree moves some rows of one of its leaves to its new leaf s + 1.

    Attributes:
        trees: A row for each tree: the score that it adds to, and its number of splits.
        splits: A row for each split: the leaf, the column, whether a missing value moves, and a number of levels.
        thresholds: For each split that has no levels, the value above which a row moves.
        levels: For each split in turn, the rising codes of the levels that stay. Others, and missing values, move.
        leaves: For each tree in turn, the value of each leaf.
    """

    kind: ClassVar[str] = "tree"

    trees: np.ndarray
    splits: np.ndarray
    thresholds: np.ndarray
    levels: np.ndarray
    leaves: np.ndarray

    @classmethod
    def mean(cls, parts: list[Self]) -> Self:
        joined = cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))
        return replace(joined, leaves=joined.leaves / len(parts))

    def add(self, x: np.ndarray, out: np.ndarray) -> None:
        if not len(self.trees):
            return
        n = len(x)
        size = max(_WORK // len(self.splits), 512)
        x = np.asfortranarray(x)
        arrays = self.trees, self.splits, self.thresholds, self.levels, self.leaves
        for first in range(0, n, size):
            add_trees(x, first, min(first + size, n), *arrays, out)

    def checked(self, n_scores: int, n_columns: int) -> Self:
        if (self.trees.shape[1:], self.splits.shape[1:]) != ((2,), (4,)):
            raise ValueError("its trees have the wrong shape")
        if any(((part < 0) | (part > 2**31) | (part != np.floor(part))).any() for part in (self.trees, self.splits)):
            raise ValueError("its trees are not numbered properly")
        trees = self.trees.astype(np.intp)
        splits = self.splits.astype(np.intp)
        sizes = trees[:, 1]
        count = len(splits)
        shapes = self.thresholds.shape, self.levels.shape, self.leaves.shape
        if sizes.sum() != count or shapes != ((count,), (splits[:, 3].sum(),), (count + len(trees),)):
            raise ValueError("its trees' arrays do not match")
        within = np.arange(count) - (sizes.cumsum() - sizes).repeat(sizes)
        if (trees[:, 0] >= n_scores).any() or (splits[:, 1] >= n_columns).any() or (splits[:, 0] > within).any():
            raise ValueError("its trees lead to what does not exist")
        if not sizes.all():
            raise ValueError("it has a tree with no split")
        return replace(self, trees=trees, splits=splits)
