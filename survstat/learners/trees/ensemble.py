"""A forest on arrays: growing it, and pooling its leaves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.learners.trees.grower import Grower
from survstat.learners.trees.index import Columns, Indexer, index_bins
from survstat.learners.trees.leaf_curves import pool, tabulate
from survstat.learners.trees.sample import Sample
from survstat.learners.trees.structure import Rule, Trees

_BATCH_ROWS = 50_000  # rows x trees in one piece of work
_CHANCE = 3.84  # the 5% level of a chi-square, which a split must pass to add to an importance
_ROUGH_SLOTS = 40  # in a large leaf; without a limit, a curve would cost more the more rows were fitted
_BLOCK_CELLS = 1_000_000  # rows x trees, or rows x slots, when predicting


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees, and the outcomes in their leaves. Node k has the next `counts[k]` of `codes` and `shares`."""

    trees: Trees
    columns: Columns | None
    coefficients: np.ndarray | None  # of each tree's index
    times: np.ndarray
    prior: np.ndarray  # a tally that is added to every leaf
    counts: np.ndarray
    codes: np.ndarray
    shares: np.ndarray
    rates: np.ndarray  # nodes x 2: a leaf's observed and expected events, as shares of its weight

    @property
    def n_trees(self) -> int:
        return len(self.trees.roots)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.append(0, self.counts.cumsum(dtype=np.int64))

    @property
    def block(self) -> int:
        """A number of rows whose leaves and curves take little memory."""
        columns = len(self.columns.widths) if self.columns else 0
        return min(max(_BLOCK_CELLS // max(self.n_trees, len(self.times) // 2, columns), 16), 2000)

    def leaves(self, bins: np.ndarray, bags: np.ndarray | None = None) -> np.ndarray:
        """Trees x rows. `bags`, from `Grown`, leaves out the trees that a row helped to grow."""
        index = skip = None
        if self.columns is not None and self.coefficients is not None:
            index = index_bins(self.columns.matrix(bins), self.coefficients)
        if bags is not None:
            skip = np.ascontiguousarray(np.unpackbits(bags, axis=1, count=self.n_trees).T)
        return self.trees.route(bins, index, skip)

    def pool(self, leaves: np.ndarray, cause: int = 0) -> np.ndarray:
        """Rows x (1 + slots): survival, or the incidence of `cause`, from before the first slot."""
        return pool(np.ascontiguousarray(leaves.T), self._starts, self.codes, self.shares, self.prior, cause)

    def risk(self, leaves: np.ndarray) -> np.ndarray:
        """The log of observed over expected events in the pooled leaves."""
        # Node -1, which stands for a tree that is left out, is the last leaf.
        sums = self.rates.view(np.complex64)[:, 0].take(leaves).sum(axis=0, dtype=complex, where=leaves >= 0)
        events = self.prior[:, 1:].sum() * np.maximum((leaves >= 0).sum(axis=0), 1)
        return np.log((sums.real + events) / (sums.imag + events))


@dataclass(frozen=True, eq=False)
class Routed:
    """Binned rows on their way through an ensemble: a `Source` of curves. `bags` is as for `Ensemble.leaves`."""

    ensemble: Ensemble
    bins: np.ndarray
    bags: np.ndarray | None = None

    @property
    def times(self) -> np.ndarray:
        return self.ensemble.times

    @property
    def block(self) -> int:
        return self.ensemble.block

    def _leaves(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.ensemble.leaves(self.bins[rows], None if self.bags is None else self.bags[rows])

    def table(self, rows: np.ndarray, cause: int) -> np.ndarray:
        return self.ensemble.pool(self._leaves(rows), cause)

    def risk(self, n_jobs: int | None) -> np.ndarray:
        size = self.block
        with ThreadPool(n_jobs) as thread_pool:
            parts = thread_pool.map(
                lambda k: self.ensemble.risk(self._leaves(slice(k * size, (k + 1) * size))), -(-len(self.bins) // size)
            )
        return np.concatenate([np.zeros(0), *parts])


@dataclass(frozen=True, eq=False)
class Grown:
    ensemble: Ensemble
    bags: np.ndarray  # rows x trees, as packed bits: whether the row helped to grow the tree
    gains: np.ndarray  # by covariate


@dataclass(frozen=True, eq=False)
class Nursery:
    """What every forest on one sample shares. Tree k has the same rows and random numbers under any rule."""

    sample: Sample
    prior: np.ndarray
    fraction: float
    seed: int
    indexer: Indexer | None
    rough: bool  # whether large leaves keep only some of the slots

    def grow(self, plan: list[tuple[Rule, int]], thread_pool: ThreadPool, advance: Callable[[int], None]) -> Grown:
        """`plan` has rules, and the number of trees for each."""
        size = min(max(_BATCH_ROWS // len(self.sample), 1), 32)
        idle = list[Grower]()
        batches = []
        n_trees = 0
        for rule, count in plan:
            batches += [(rule, range(n_trees, n_trees + count)[k : k + size]) for k in range(0, count, size)]
            n_trees += count

        def batch(k: int) -> list[tuple[np.ndarray, ...]]:
            try:
                grower = idle.pop()
            except IndexError:
                grower = Grower(self.sample, plan[0][0])
            trees = self._batch(grower, *batches[k], indexed)
            idle.append(grower)
            advance(len(trees))
            return trees

        indexed = any(rule.oblique for rule, _ in plan)
        parts = list(zip(*(tree for trees in thread_pool.map(batch, len(batches)) for tree in trees), strict=True))
        idle.clear()
        splits, listed, counts, codes, shares, rates, coefficients, gains, bags = (
            np.concatenate(parts.pop(0)) for _ in range(9)
        )
        columns = self.indexer.columns if self.indexer and indexed else None
        trees = Trees(splits, listed)
        own = coefficients if columns else None
        ensemble = Ensemble(trees, columns, own, self.sample.times, self.prior, counts, codes, shares, rates)
        packed = [np.packbits(np.unpackbits(bags[k : k + 8], axis=1), axis=0)[0] for k in range(0, n_trees, 8)]
        return Grown(ensemble, np.column_stack(packed)[: len(self.sample)], gains.mean(axis=0))

    def _batch(self, grower: Grower, rule: Rule, numbers: range, indexed: bool) -> list[tuple[np.ndarray, ...]]:
        sample = self.sample
        p = self.sample.bins.shape[1]
        count = len(numbers)
        random = np.random.default_rng([self.seed, numbers[0]])
        seeds = random.integers(2**63, size=count)
        units = sample.n_units
        drawn = np.arange(units) < max(round(self.fraction * units), 1)
        bags = random.permuted(np.tile(drawn, (count, 1)), axis=1).take(sample.unit, axis=1)
        width = self.indexer.columns.widths.sum() + 1 if self.indexer and indexed else 0
        coefficients = np.zeros((count, width), np.float32)
        index = None
        parts = np.zeros((count, p))
        grower.follow(rule)
        if self.indexer and rule.oblique:
            coefficients, index = self.indexer.fit(bags, numbers[0])
            parts = self.indexer.shares(coefficients)
        trees = list[tuple[np.ndarray, ...]]()
        packed = np.packbits(bags, axis=1)
        expected = self._expected
        for k in range(count):
            splits, gains, listed, rows, sizes = grower.grow(
                bags[k].view(np.uint8), None if index is None else index[k], seeds[k]
            )
            gains = np.bincount(splits[:, 0] + 1, np.maximum(gains - _CHANCE, 0), p + 2)
            gains = gains[1:-1] + gains[-1] * parts[k : k + 1]
            leaves = tabulate(sample, rows, sizes, expected, self._moved(seeds[k] / 2**63))
            trees.append((splits, listed, *leaves, coefficients[k : k + 1], gains, packed[k : k + 1]))
        return trees

    def _moved(self, phase: float) -> np.ndarray:
        """For each slot, the nearest of some evenly spread ones. Trees differ in `phase`, so the rounding cancels."""
        if not self.rough:
            return np.arange(len(self.sample.times), dtype=np.intc)
        ends = self._ends
        return ends[1:-1].searchsorted(np.rint((ends[:-1] + ends[1:]) / 2 + phase) - phase).astype(np.intc)

    @cached_property
    def _ends(self) -> np.ndarray:
        """The slots' ends on a scale that gives room to large ties, and to the first and last outcomes."""
        tally = np.abs(self.sample.tally())
        passed = np.vstack([[0, 0], np.column_stack([tally[:, 0], tally[:, 1:].sum(axis=1)]).cumsum(axis=0)])
        ends = np.arcsin(np.sqrt(passed / np.maximum(passed[-1], 1e-300))) @ [1, 2]
        return ends * (_ROUGH_SLOTS / ends[-1])

    @cached_property
    def _expected(self) -> np.ndarray:
        return self.sample.expected.sum(axis=1)
