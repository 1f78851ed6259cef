"""How trees are grown, and the splits that result."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survstat.learners.trees.bins import MOST_BINS
from survstat.learners.trees.leaf_curves import link, route

SPLITS = {"logrank": "log-rank", "kl": "Kullback-Leibler"}
NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Rule:
    """What the grower is told."""

    split: str
    min_leaf: int
    mtry: int
    max_depth: int = NO_LIMIT
    n_cuts: int = MOST_BINS  # tried on each number
    crossing: float = 0.0  # the emphasis on differences that change with time, in a log-rank split
    oblique: float = 0.0  # the chance that a node tries the tree's index


@dataclass(frozen=True, eq=False)
class Trees:
    """The nodes of one tree or of many, in preorder: a node, then all that is left of it, then all that is right.

    A row of `splits` is a covariate (-1 in a leaf; one past the last for the tree's index), `low` and `high`. Bins
    from `low` to `high` go left. With a factor `low` is -1, and the next `high` bins of `listed` go left.
    """

    splits: np.ndarray
    listed: np.ndarray

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {"splits": self.splits, "listed": self.listed}

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray]:
        roots, right = link(self.splits)
        nodes = np.column_stack([self.splits, right])
        factor = self.splits[:, 1] < 0
        counts = self.splits[factor, 2]
        nodes[factor, 1] = -1 - (counts.cumsum() - counts)
        nodes[self.is_leaf, 1:3] = 1, 0
        return roots, nodes

    @property
    def roots(self) -> np.ndarray:
        return self._links[0]

    @property
    def right(self) -> np.ndarray:
        return self._links[1][:, 3]

    @property
    def is_leaf(self) -> np.ndarray:
        return self.splits[:, 0] < 0

    def listed_at(self, node: int) -> np.ndarray:
        _, low, count, _ = self._links[1][node]
        return self.listed[-1 - low :][:count]

    def route(self, bins: np.ndarray, index: np.ndarray | None = None, skip: np.ndarray | None = None) -> np.ndarray:
        """Trees x rows: each row's leaf, as the number of its node, or -1 where `skip` is set."""
        return route(self._links[1], self.roots, self.listed, bins, index, skip)

    @classmethod
    def restore(cls, splits: np.ndarray, listed: np.ndarray, levels: np.ndarray, indexed: bool) -> Trees:
        """Check all that the kernels trust. `levels` is by covariate, and 0 for a number."""
        if splits.ndim != 2 or splits.shape[1] != 3 or listed.ndim != 1:
            raise ValueError("its splits have the wrong shape")
        trees = cls(splits, listed.astype(np.uint16))
        feature, low, high = splits.T
        if (feature >= len(levels) + indexed).any() or (high < 0).any() or (low > 1).any():
            raise ValueError("its splits do not match its formula")
        sizes = np.append(levels, [0, 0])[feature]
        factor = sizes > 0
        if ((high < 1) & (feature >= 0)).any():
            raise ValueError("a split sends nothing left")
        if ((low < 0) != factor).any() or high[factor].sum() != len(listed):
            raise ValueError("its splits of factors do not match their levels")
        owner = np.repeat(np.flatnonzero(factor), high[factor])
        if (listed > sizes[owner]).any() or ((np.diff(listed) <= 0) & (np.diff(owner) == 0)).any():
            raise ValueError("its splits name levels that do not exist")
        _ = trees.roots
        return trees
