"""Growing a forest: each tree's rows, index and leaves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.learners.trees.ensemble import Ensemble
from survstat.learners.trees.grower import TreeGrower
from survstat.learners.trees.index import IndexFitter
from survstat.learners.trees.leaf_curves import tabulate
from survstat.learners.trees.sample import TINY, BinnedSample
from survstat.learners.trees.structure import GrowthRule, TreeNodes

SEED_RANGE = 2**63
# A batch of trees is one piece of work for a thread, and shares one stream of random numbers.
_BATCH_CELLS = 50_000  # rows x trees
_BATCH_TREES = 32
_CHANCE = 3.84  # the 5% level of a chi-square, which a split must pass to add to an importance
_ROUGH_SLOTS = 40  # in a large leaf; without a limit, a curve would cost more the more rows were fitted


class _GrownTree(NamedTuple):
    """One tree's part of each array of `TreeNodes`, `Ensemble` and `GrownForest`."""

    splits: np.ndarray
    listed: np.ndarray
    counts: np.ndarray
    codes: np.ndarray
    shares: np.ndarray
    rates: np.ndarray
    coefficients: np.ndarray
    gains: np.ndarray
    bags: np.ndarray  # 1 x rows, packed along the rows


@dataclass(frozen=True, eq=False)
class GrownForest:
    ensemble: Ensemble
    bags: np.ndarray  # rows x trees, as packed bits: whether the row helped to grow the tree
    gains: np.ndarray  # by covariate


@dataclass(frozen=True, eq=False)
class ForestGrower:
    """What every forest on one sample shares. Tree k has the same rows and random numbers under any rule."""

    sample: BinnedSample
    prior: np.ndarray  # a tally that is added to every leaf
    fraction: float  # of the rows or clusters, that a tree draws
    seed: int
    index_fitter: IndexFitter | None
    rough: bool  # whether large leaves keep only some of the slots

    def grow(
        self, plan: list[tuple[GrowthRule, int]], thread_pool: ThreadPool, advance: Callable[[int], None]
    ) -> GrownForest:
        """`plan` has rules, and the number of trees for each."""
        size = min(max(_BATCH_CELLS // len(self.sample), 1), _BATCH_TREES)
        index_fitter = self.index_fitter if any(rule.oblique for rule, _ in plan) else None
        batches = []
        n_trees = 0
        for rule, count in plan:
            batches += [(rule, range(n_trees, n_trees + count)[k : k + size]) for k in range(0, count, size)]
            n_trees += count
        idle = list[TreeGrower]()  # their memory is as large as the sample, so it is reused

        def batch(k: int) -> list[_GrownTree]:
            try:
                grower = idle.pop()
            except IndexError:
                grower = TreeGrower(self.sample, plan[0][0])
            trees = self._batch(grower, *batches[k], index_fitter)
            idle.append(grower)
            advance(len(trees))
            return trees

        by_field = list(zip(*(tree for trees in thread_pool.map(batch, len(batches)) for tree in trees), strict=True))
        idle.clear()
        whole = _GrownTree(*(np.concatenate(by_field.pop(0)) for _ in _GrownTree._fields))  # freeing the parts in turn
        ensemble = Ensemble(
            trees=TreeNodes(whole.splits, whole.listed),
            columns=None if index_fitter is None else index_fitter.columns,
            coefficients=None if index_fitter is None else whole.coefficients,
            times=self.sample.times,
            prior=self.prior,
            counts=whole.counts,
            codes=whole.codes,
            shares=whole.shares,
            rates=whole.rates,
            periods=None,
        )
        by_row = [np.packbits(np.unpackbits(whole.bags[k : k + 8], axis=1), axis=0)[0] for k in range(0, n_trees, 8)]
        return GrownForest(ensemble, np.column_stack(by_row)[: len(self.sample)], whole.gains.mean(axis=0))

    def _batch(
        self, grower: TreeGrower, rule: GrowthRule, numbers: range, index_fitter: IndexFitter | None
    ) -> list[_GrownTree]:
        sample = self.sample
        p = sample.bins.shape[1]
        count = len(numbers)
        random = np.random.default_rng([self.seed, numbers[0]])
        seeds = random.integers(SEED_RANGE, size=count)
        drawn = np.arange(sample.n_units) < max(round(self.fraction * sample.n_units), 1)
        bags = random.permuted(np.tile(drawn, (count, 1)), axis=1).take(sample.unit, axis=1)

        width = 0 if index_fitter is None else index_fitter.columns.widths.sum() + 1
        coefficients = np.zeros((count, width), np.float32)
        index = None
        index_shares = np.zeros((count, p))
        if index_fitter is not None and rule.oblique:
            coefficients, index = index_fitter.fit(bags, numbers[0])
            index_shares = index_fitter.shares(coefficients)

        grower.follow(rule)
        trees = []
        packed = np.packbits(bags, axis=1)
        for k in range(count):
            own_index = None if index is None else index[k]
            splits, statistics, listed, rows, sizes = grower.grow(bags[k].view(np.uint8), own_index, seeds[k])
            # By what a node splits on: nothing, each covariate, and the index, whose gain its covariates share
            by_feature = np.bincount(splits[:, 0] + 1, np.maximum(statistics - _CHANCE, 0), p + 2)
            gains = by_feature[1:-1] + by_feature[-1] * index_shares[k : k + 1]
            leaves = tabulate(sample, rows, sizes, self._expected, self._rounded_slots(seeds[k] / SEED_RANGE))
            trees.append(_GrownTree(splits, listed, *leaves, coefficients[k : k + 1], gains, packed[k : k + 1]))
        return trees

    def _rounded_slots(self, phase: float) -> np.ndarray:
        """For each slot, the nearest of some evenly spaced ones. Trees differ in `phase`, so the rounding cancels."""
        if not self.rough:
            return np.arange(len(self.sample.times), dtype=np.intc)
        ends = self._slot_ends
        return ends[1:-1].searchsorted(np.rint((ends[:-1] + ends[1:]) / 2 + phase) - phase).astype(np.intc)

    @cached_property
    def _slot_ends(self) -> np.ndarray:
        """The slots' ends on a scale that gives room to large ties, and to the first and last outcomes.

        It is the arcsine root of the share of censorings that have passed, plus twice that of the events.
        """
        tally = np.abs(self.sample.tally())
        passed = np.vstack([[0, 0], np.column_stack([tally[:, 0], tally[:, 1:].sum(axis=1)]).cumsum(axis=0)])
        ends = np.arcsin(np.sqrt(passed / np.maximum(passed[-1], TINY))) @ [1, 2]
        return ends * (_ROUGH_SLOTS / ends[-1])

    @cached_property
    def _expected(self) -> np.ndarray:
        return self.sample.expected.sum(axis=1)
