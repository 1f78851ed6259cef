"""How trees are grown, and the splits that result."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from survstat.learners.trees.bins import MOST_BINS
from survstat.learners.trees.leaf_curves import link, route
from survstat.results.codecs import Array
from survstat.results.saving import Reader, require, saved

SPLITS = {"logrank": "log-rank", "kl": "Kullback-Leibler"}
NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class GrowthRule:
    """How a tree is grown. The first four fields are the fitters' arguments of those names."""

    split: str
    min_leaf: int
    mtry: int
    max_depth: int = NO_LIMIT
    n_cuts: int = MOST_BINS  # tried on each number
    crossing: float = 0.0  # the emphasis on differences that change with time, in a log-rank split
    oblique: float = 0.0  # the chance that a node tries the tree's index


@dataclass(frozen=True, eq=False)
class TreeNodes:
    """The nodes of one tree or of many, in preorder: a node, then all that is left of it, then all that is right.

    A row of `splits` is a covariate (-1 in a leaf; one past the last for the tree's index), `low` and `high`. Bins
    from `low` to `high` go left. With a factor `low` is -1, and the next `high` bins of `listed` go left.
    """

    splits: np.ndarray = field(metadata=saved(Array("nodes", 3, least=-1, dtype=np.intc)))
    listed: np.ndarray = field(metadata=saved(Array(None, dtype=np.uint16)))

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray]:
        """The roots, and the nodes as `route` takes them."""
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
        """The bins that go left at a split of a factor."""
        _, low, count, _ = self._links[1][node]
        return self.listed[-1 - low :][:count]

    def route(self, bins: np.ndarray, index: np.ndarray | None = None, skip: np.ndarray | None = None) -> np.ndarray:
        """Trees x rows: each row's leaf, as the number of its node, or -1 where `skip` is set."""
        return route(self._links[1], self.roots, self.listed, bins, index, skip)

    def _check_saved(self, file: Reader) -> None:
        """Check all that the kernels trust."""
        levels = file["_binning"].levels
        listed = self.listed.astype(np.intp)
        feature, low, high = self.splits.T
        n_features = len(levels) + int(self._may_split_on_index(file))
        require(((feature < n_features) & (high >= 0) & (low <= 1)).all(), "its splits do not match its formula")
        require((high[~self.is_leaf] > 0).all(), "a split sends nothing left")
        sizes = np.append(levels, [0, 0])[feature]  # neither the index nor a leaf has levels
        factor = sizes > 0
        require(
            ((low < 0) == factor).all() and high[factor].sum() == len(listed),
            "its splits of factors do not match their levels",
        )
        owner = np.repeat(np.flatnonzero(factor), high[factor])
        rising = (np.diff(listed) > 0) | (np.diff(owner) > 0)
        require((listed <= sizes[owner]).all() and rising.all(), "its splits name levels that do not exist")
        link(self.splits)  # which refuses an unfinished tree

    def _may_split_on_index(self, file: Reader) -> bool:
        return file.has_array("coefficients")
