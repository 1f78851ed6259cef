"""One tree on arrays: growing it, pruning it, and choosing how far by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.learners.trees import smoothing
from survstat.learners.trees.grower import TreeGrower
from survstat.learners.trees.leaf_curves import add_children, prune
from survstat.learners.trees.sample import BinnedSample
from survstat.learners.trees.structure import GrowthRule, TreeNodes
from survstat.results.codecs import Array
from survstat.results.saving import Reader, require, saved

# On the scale of a chi-square: finest around the usual levels of significance
PENALTIES = (np.inf, 512.0, 256.0, 128.0, 64.0, 45.0, 32.0, 23.0, 16.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 0.0)
SMOOTHINGS = (10.0, 40.0, 160.0, 640.0)  # rows' worth of a parent's curve
MOST_CELLS = 40_000_000  # nodes x slots x (1 + causes) of smoothed curves: 320 MB
_FORGONE = 0.02  # the share of the held-out gain that may be given up for a smaller tree
_LEVEL = 0.05  # of the test of a node that stands unless held-out rows are clearly against it
_CLEAR = 5.0  # a difference of log likelihood that is clear
_ROUNDING = 1e-9  # mean losses that are closer than this tie


@dataclass(frozen=True, eq=False)
class PrunableTree(TreeNodes):
    """One tree, with the statistic of each split."""

    gains: np.ndarray = field(metadata=saved(Array("nodes"), "statistics"))

    @classmethod
    def grow(cls, sample: BinnedSample, rule: GrowthRule, bag: np.ndarray, seed: int) -> PrunableTree:
        """Grow it on the rows that the mask `bag` marks."""
        splits, gains, listed, _, _ = TreeGrower(sample, rule).grow(bag.view(np.uint8), None, seed)
        return cls(splits, listed, gains)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(len(self.roots) == 1, "it has several trees")

    def _may_split_on_index(self, file: Reader) -> bool:
        return False

    @cached_property
    def parents(self) -> np.ndarray:
        """Each node's parent, or -1 for the root."""
        parents = np.full(len(self.splits), -1)
        inner = np.flatnonzero(~self.is_leaf)
        parents[inner + 1] = parents[self.right[inner]] = inner
        return parents

    @cached_property
    def generations(self) -> list[np.ndarray]:
        """The nodes at each depth."""
        found = []
        nodes = self.roots
        is_leaf = self.is_leaf
        while len(nodes):
            found.append(nodes)
            inner = nodes[~is_leaf[nodes]]
            nodes = np.concatenate([inner + 1, self.right[inner]])
        return found

    def add_up(self, values: np.ndarray) -> np.ndarray:
        """`values` by node, which may be overwritten, with each inner node's set to the sum of its leaves'."""
        flat = np.asarray(values, float).reshape(len(self.splits), -1)
        add_children(self.right, flat)
        return flat.reshape(values.shape)

    def kept(self, penalties: Sequence[float]) -> np.ndarray:
        """Nodes x penalties: the splits of the subtree with the largest sum of statistics, less a penalty for each."""
        return prune(self.right, self.gains, np.array(penalties, float)) > 0

    def pruned(self, penalty: float) -> PrunableTree:
        """The subtree that `kept` chooses."""
        kept = self.kept([penalty])[:, 0]
        present = kept[self.parents] | (self.parents < 0)
        factor = self.splits[:, 1] < 0
        splits = np.where(kept[:, None], self.splits, np.array([-1, 0, 0], np.intc))
        listed = self.listed[np.repeat(kept[factor], self.splits[factor, 2])]
        return PrunableTree(splits[present], listed, (self.gains * kept)[present])

    def tallies(self, sample: BinnedSample, leaves: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Every node's tally of `rows`, which end in `leaves`."""
        nodes = len(self.splits)
        slots = len(sample.times)
        if nodes * slots * (sample.n_causes + 1) > MOST_CELLS:
            raise InputError(
                f"smoothing {nodes:,} nodes at {slots:,} times needs over {MOST_CELLS:,} values: raise min_leaf"
            )
        return self.add_up(sample.tallies(rows, leaves, nodes))

    def hazards(self, tallies: np.ndarray, weight: float, closed: bool) -> np.ndarray:
        """Every node's smoothed hazards."""
        hazards = np.empty_like(tallies[..., 1:])
        hazards[self.roots] = smoothing.root_hazards(tallies[self.roots], closed)
        for nodes in self.generations[1:]:
            hazards[nodes] = smoothing.child_hazards(tallies[nodes], hazards[self.parents[nodes]], weight)
        return hazards


def cross_validate(
    trees: Sequence[PrunableTree],
    scored: BinnedSample,
    held_out: Sequence[np.ndarray],
    penalties: Sequence[float | None],
    smoothings: Sequence[float],
    thread_pool: ThreadPool,
) -> np.ndarray:
    """Smoothings x penalties: the mean negative log likelihood of held-out rows, on the slots of `scored`."""

    def fold_loss(k: int) -> np.ndarray:
        tree = trees[k]
        out = held_out[k]
        leaves = tree.route(scored.bins)[0]
        training = tree.tallies(scored, leaves[~out], np.flatnonzero(~out))
        testing = tree.tallies(scored, leaves[out], np.flatnonzero(out))
        kept = ~tree.is_leaf[:, None] if None in penalties else tree.kept(np.array(penalties).tolist())
        pruned_leaves = ~kept & (kept[tree.parents] | (tree.parents < 0)[:, None])
        fits = [smoothing.log_likelihood(testing, tree.hazards(training, weight, False)) for weight in smoothings]
        return -np.array([(fit[:, None] * pruned_leaves).sum(axis=0) for fit in fits])

    total = sum(scored.weight[out].sum() for out in held_out)
    return np.sum(thread_pool.map(fold_loss, len(trees)), axis=0) / total


def choose(losses: np.ndarray, held_out: float, penalties: Sequence[float | None], columns: int) -> tuple[int, int]:
    """The row and column of the largest penalty that is nearly as good as the best, with its best smoothing.

    Few rows cannot tell penalties apart. So the one that tests each split at 5%, allowing for the choice among
    `columns`, stands unless the log likelihood of the `held_out` weight of rows is clearly against it.
    """
    best = losses.min(axis=0)
    column = int(np.argmax(best <= best.min() + _FORGONE * (best[0] - best.min()) + _ROUNDING))
    if len(penalties) > 1:
        critical = special.chdtri(1, _LEVEL / max(columns, 1))
        usual = int(np.count_nonzero(np.array(penalties) >= critical)) - 1
        if usual > column and (best[usual] - best[column]) * held_out < _CLEAR:
            column = usual
    return int(np.argmax(losses[:, column] <= best[column] + _ROUNDING)), int(column)
