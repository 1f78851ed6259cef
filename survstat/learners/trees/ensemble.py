"""A forest on arrays, and the pooling of its leaves into curves and risks."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.learners.trees.index import IndexColumns, index_bins
from survstat.learners.trees.leaf_curves import pool
from survstat.learners.trees.sample import hazards
from survstat.learners.trees.structure import TreeNodes
from survstat.results.codecs import Array, Converted, Part
from survstat.results.saving import Codec, Reader, Writer, require, saved

_BLOCK_CELLS = 1_000_000  # rows x trees, or rows x slots, when predicting
_BLOCK_ROWS = (16, 2000)  # the fewest that repay a call, and the most that leave work for other threads
_LARGEST = 1e30  # of saved single-precision numbers, whose sums must stay finite
_MOST_SHARE = 1.001  # of a leaf's weight, with room for single precision
_MOST_SCORE = 100  # far beyond any normal score


def _outcome_kinds(file: Reader) -> int:
    """Censoring and each cause."""
    return file.sizes["event_types"] + 1


def _n_leaves(file: Reader) -> int:
    return int(file["trees"].is_leaf.sum())


def _n_entries(file: Reader) -> int:
    return int(file["counts"].sum(dtype=np.int64))


@dataclass(frozen=True)
class _ByLeaf(Codec):
    """An array by node that is 0 but in the leaves, which alone are saved."""

    kind: Array

    def write(self, file: Writer, key: str, value: np.ndarray) -> None:
        self.kind.write(file, key, value[file.arrays["splits"][:, 0] < 0])

    def read(self, file: Reader, key: str) -> np.ndarray:
        by_leaf = self.kind.read(file, key)
        is_leaf = file["trees"].is_leaf
        by_node = np.zeros((len(is_leaf), *by_leaf.shape[1:]), by_leaf.dtype)
        by_node[is_leaf] = by_leaf
        return by_node


_SAVED_COLUMNS = Converted(
    Array(lambda file: file["_binning"].sizes.sum(), least=-_MOST_SCORE, most=_MOST_SCORE),
    lambda columns: columns.scores,
    lambda scores, file: IndexColumns(file["_binning"], scores),
)
_SAVED_COEFFICIENTS = Array(None, None, least=-_LARGEST, most=_LARGEST, dtype=np.float32)
_SAVED_PERIODS = Array(None, least=0, most="slots", order="rising", dtype=np.intc)
_SAVED_RATES = Array(_n_leaves, 2, least=0, most=_LARGEST, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees, and the outcomes in their leaves.

    Attributes
    ----------
    columns, coefficients
        Those of the trees' linear indexes, or None.
    prior : ndarray
        A tally that is added to every leaf.
    counts, codes, shares : ndarray
        Node k has the next `counts[k]` of `codes` and `shares`, as `tabulate` makes them.
    rates : ndarray
        Nodes x 2: a leaf's observed and expected events, as shares of its weight.
    periods : ndarray or None
        The first slot of each period in which a row's hazard is a multiple of the prior's, and then the slots' number.
    """

    trees: TreeNodes = field(metadata=saved(Part(TreeNodes)))
    columns: IndexColumns | None = field(metadata=saved(_SAVED_COLUMNS, "scores", absent=None))
    coefficients: np.ndarray | None = field(metadata=saved(_SAVED_COEFFICIENTS, absent=None))
    times: np.ndarray = field(metadata=saved(Array("slots", order="rising", empty=False)))
    prior: np.ndarray = field(metadata=saved(Array("slots", _outcome_kinds, least=0, most=1)))
    counts: np.ndarray = field(metadata=saved(_ByLeaf(Array(_n_leaves, least=0, dtype=np.intc))))
    codes: np.ndarray = field(metadata=saved(Array(_n_entries, least=0, dtype=np.intc)))
    shares: np.ndarray = field(
        metadata=saved(Array(_n_entries, least=-_MOST_SHARE, most=_MOST_SHARE, dtype=np.float32))
    )
    rates: np.ndarray = field(metadata=saved(_ByLeaf(_SAVED_RATES)))
    periods: np.ndarray | None = field(metadata=saved(_SAVED_PERIODS, absent=None))

    def _check_saved(self, file: Reader) -> None:
        if self.coefficients is not None:
            shape = None if self.columns is None else (self.n_trees, self.columns.widths.sum() + 1)
            require(self.coefficients.shape == shape, "its indexes do not match its trees")
        require((self.codes < self.prior.size).all(), "its leaves have times that do not exist")
        entries_are_censored = not (self.codes[self.shares < 0] % _outcome_kinds(file)).any()
        require(entries_are_censored and self.prior[:, 1:].any(), "its leaves do not make survival curves")

    @property
    def n_trees(self) -> int:
        return len(self.trees.roots)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.append(0, self.counts.cumsum(dtype=np.int64))

    @cached_property
    def _hazards(self) -> np.ndarray:
        return np.ascontiguousarray(hazards(self.prior))

    @property
    def block(self) -> int:
        """A number of rows whose leaves and curves take little memory."""
        columns = len(self.columns.widths) if self.columns else 0
        return int(np.clip(_BLOCK_CELLS // max(self.n_trees, len(self.times) // 2, columns), *_BLOCK_ROWS))

    def leaves(self, bins: np.ndarray, bags: np.ndarray | None = None) -> np.ndarray:
        """Trees x rows. `bags`, from `GrownForest`, leaves out the trees that a row helped to grow."""
        index = skip = None
        if self.columns is not None and self.coefficients is not None:
            index = index_bins(self.columns.matrix(bins), self.coefficients)
        if bags is not None:
            skip = np.ascontiguousarray(np.unpackbits(bags, axis=1, count=self.n_trees).T)
        return self.trees.route(bins, index, skip)

    def pool(self, leaves: np.ndarray, cause: int = 0) -> np.ndarray:
        """Rows x (1 + slots): survival, or the incidence of `cause`, from before the first slot."""
        periods = np.zeros(1, np.intc) if self.periods is None else self.periods
        tables = self._starts, self.codes, self.shares
        return pool(np.ascontiguousarray(leaves.T), *tables, self.prior, self._hazards, periods, cause)

    def risk(self, leaves: np.ndarray) -> np.ndarray:
        """The log of observed over expected events in the pooled leaves."""
        # As a complex number, a leaf's two rates are fetched at once. Node -1 stands for a tree that is left out.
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

        def block(k: int) -> np.ndarray:
            return self.ensemble.risk(self._leaves(slice(k * size, (k + 1) * size)))

        with ThreadPool(n_jobs) as thread_pool:
            parts = thread_pool.map(block, math.ceil(len(self.bins) / size))
        return np.concatenate([np.zeros(0), *parts])
