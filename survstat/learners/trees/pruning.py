"""One tree on arrays: growing it, pruning it, and choosing how far by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.learners.trees import smoothing
from survstat.learners.trees.grower import Grower
from survstat.learners.trees.leaf_curves import add_children, prune
from survstat.learners.trees.sample import Sample
from survstat.learners.trees.structure import Rule, Trees

PENALTIES = (np.inf, 512.0, 256.0, 128.0, 64.0, 45.0, 32.0, 23.0, 16.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 0.0)
SMOOTHINGS = (10.0, 40.0, 160.0, 640.0)
_FORGONE = 0.02  # the share of the held-out gain that may be given up for a smaller tree
_CLEAR = 5.0  # a difference of log likelihood
_SMALL = 50_000  # rows and cells, below which all folds are scored in one pass
MOST_CELLS = 40_000_000  # nodes x slots x (1 + causes)


@dataclass(frozen=True, eq=False)
class Tree(Trees):
    """A tree, or several end to end, with the statistic of each split."""

    gains: np.ndarray

    def __getstate__(self) -> dict[str, np.ndarray]:
        return super().__getstate__() | {"gains": self.gains}

    @classmethod
    def grow(cls, sample: Sample, rule: Rule, bag: np.ndarray, seed: int) -> Tree:
        splits, gains, listed, _, _ = Grower(sample, rule).grow(bag.view(np.uint8), None, seed)
        return cls(splits, listed, gains)

    @classmethod
    def joined(cls, trees: Sequence[Tree]) -> Tree:
        return cls(*(np.concatenate([getattr(tree, name) for tree in trees]) for name in ("splits", "listed", "gains")))

    @cached_property
    def parents(self) -> np.ndarray:
        """-1 for a root."""
        parents = np.full(len(self.splits), -1)
        inner = np.flatnonzero(~self.is_leaf)
        parents[inner + 1] = parents[self.right[inner]] = inner
        return parents

    @cached_property
    def generations(self) -> list[np.ndarray]:
        """The nodes at each depth."""
        found = [self.roots]
        inner = ~self.is_leaf
        while len(nodes := found[-1][inner[found[-1]]]):
            found.append(np.concatenate([nodes + 1, self.right[nodes]]))
        return found

    def add_up(self, values: np.ndarray) -> np.ndarray:
        """`values` by node, which may be overwritten, with each inner node's set to the sum of its leaves'."""
        flat = np.asarray(values, float).reshape(len(self.splits), -1)
        add_children(self.right, flat)
        return flat.reshape(values.shape)

    def kept(self, penalties: Sequence[float]) -> np.ndarray:
        """Nodes x penalties: the splits of the subtree with the largest sum of statistics, less a penalty for each."""
        return prune(self.right, self.gains, np.array(penalties, float)) > 0

    def pruned(self, penalty: float) -> Tree:
        kept = self.kept([penalty])[:, 0]
        present = kept[self.parents] | (self.parents < 0)
        factor = self.splits[:, 1] < 0
        splits = np.where(kept[:, None], self.splits, np.array([-1, 0, 0], np.intc))
        listed = self.listed[np.repeat(kept[factor], self.splits[factor, 2])]
        return Tree(splits[present], listed, (self.gains * kept)[present])

    def tallies(self, sample: Sample, leaves: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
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
    trees: Sequence[Tree],
    scored: Sample,
    held_out: Sequence[np.ndarray],
    penalties: Sequence[float | None],
    smoothings: Sequence[float],
    thread_pool: ThreadPool,
) -> np.ndarray:
    """Smoothings x penalties: the mean negative log likelihood of held-out rows, on the slots of `scored`."""
    work = len(trees) * len(scored) + sum(len(tree.splits) for tree in trees) * len(scored.times) * scored.n_causes
    size = len(trees) if work < _SMALL else 1

    def folds(k: int) -> np.ndarray:
        tree = Tree.joined(trees[k : k + size])
        out = np.array(held_out[k : k + size])
        leaves = tree.route(scored.bins)
        own, other = (tree.tallies(scored, leaves[mask], mask.nonzero()[1]) for mask in (~out, out))
        kept = ~tree.is_leaf[:, None] if None in penalties else tree.kept(np.array(penalties).tolist())
        ends = ~kept & (kept[tree.parents] | (tree.parents < 0)[:, None])
        fits = [smoothing.log_likelihood(other, tree.hazards(own, weight, False)) for weight in smoothings]
        return -np.array([(fit[:, None] * ends).sum(axis=0) for fit in fits])

    return np.sum(thread_pool.map(folds, len(trees) // size), axis=0) / sum(
        scored.weight[out].sum() for out in held_out
    )


def choose(losses: np.ndarray, held_out: float, penalties: Sequence[float | None], columns: int) -> tuple[int, int]:
    """The row and column of the largest penalty that is nearly as good as the best, with its best smoothing.

    Few rows cannot tell penalties apart. So the one that tests each split at 5%, allowing for the choice among
    `columns`, stands unless the log likelihood of the `held_out` weight of rows is clearly against it.
    """
    best = losses.min(axis=0)
    column = int(np.argmax(best <= best.min() + _FORGONE * (best[0] - best.min()) + 1e-9))
    if len(penalties) > 1:
        usual = int(np.count_nonzero(np.array(penalties) >= special.chdtri(1, 0.05 / max(columns, 1)))) - 1
        column = usual if usual > column and (best[usual] - best[column]) * held_out < _CLEAR else column
    return int(np.argmax(losses[:, column] <= best[column] + 1e-9)), int(column)
