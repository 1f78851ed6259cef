"""The Hessian of Cox's loss in the coefficients: see "The information" in docs/methods/cox.md."""

import numpy as np
from scipy import sparse

from survstat._util.threads import ThreadPool
from survstat.linear.matrix import DesignMatrix
from survstat.losses.cox import CoxLoss, Evaluation, Layer
from survstat.losses.cox_nested import half_outer_products
from survstat.models.cox.columns import by_column, column_and_centre, sparse_positions

_TILE_COLUMNS = 128  # of the result, filled in one pass: at 2,000 columns that is 2 MB, which stays in the cache


class Information:
    """X' diag(weight x expected events) X, less the sum over the slots of their events x mean x mean'."""

    def __init__(self, loss: CoxLoss, at: Evaluation, matrix: DesignMatrix, pool: ThreadPool) -> None:
        self._loss = loss
        self._at = at
        self._pool = pool
        self._layers = loss.weighted(at)
        self._dense = matrix.split.dense.positions
        self._sparse = sparse_positions(matrix)
        centre = matrix.centre.copy()
        centre[self._sparse] = 0  # the information is the same about any centre, and this one keeps their zeros
        self._matrix = matrix.centred(centre)
        self._dense_means = np.empty((len(self._dense), loss.sums.n_slots))

        def fill(k: int) -> None:
            loss.means(self._layers, *column_and_centre(matrix, self._dense[k]), self._dense_means[k])

        pool.map(fill, len(self._dense))

    def total(self) -> np.ndarray:
        """The observed information."""
        loss = self._loss
        result = self._matrix.gram(self._at.expected * loss.weights, self._pool)
        self._subtract_means(result, loss.slot_events)
        if loss.ties == "exact" and len(result):
            result += self._exact_terms()
        return result

    def weighted(self, factor: np.ndarray) -> np.ndarray:
        """The sum over the slots of their information times a `factor`. Ties must not be exact."""
        loss = self._loss
        result = self._matrix.gram(loss.exposure(self._at, factor) * loss.weights, self._pool)
        self._subtract_means(result, loss.slot_events * factor)
        return result

    def _subtract_means(self, result: np.ndarray, slot_weights: np.ndarray) -> None:
        """Take from `result` the weighted sum of the outer products of the risk-set means."""
        loss = self._loss
        dense = self._dense
        result[np.ix_(dense, dense)] -= DesignMatrix.of(self._dense_means.T).gram(slot_weights, self._pool)
        others = self._matrix.split.sparse
        if others is None:
            return

        def with_sparse_columns(means: np.ndarray) -> np.ndarray:
            return others.T @ loss.means_adjoint(self._layers, slot_weights * means)

        def subtract_dense(k: int) -> None:
            products = with_sparse_columns(self._dense_means[k])[self._sparse]
            result[dense[k], self._sparse] -= products
            result[self._sparse, dense[k]] -= products

        def subtract_sparse(k: int) -> None:
            means = np.empty(loss.sums.n_slots)
            loss.means(self._layers, *column_and_centre(self._matrix, self._sparse[k]), means)
            result[self._sparse[k]] -= with_sparse_columns(means)

        self._pool.map(subtract_dense, len(dense))
        if loss.nested:
            for layer in self._layers:
                self._subtract_nested(result, others, layer, slot_weights)
        else:
            self._pool.map(subtract_sparse, len(self._sparse))

    def _subtract_nested(
        self, result: np.ndarray, others: sparse.csr_array, layer: Layer, slot_weights: np.ndarray
    ) -> None:
        """The part of the coded and sparse columns in one layer, from a running vector of their sums."""
        loss = self._loss
        n, p = others.shape
        # The rows of a group are in the same slots with the same shares.
        keys = 2 * loss.cell.astype(np.intp) + ~loss.event
        groups_before = np.append(0, np.cumsum(np.bincount(keys, minlength=2 * len(loss.times)) > 0))
        group = groups_before[keys]
        n_groups = groups_before[-1]
        totals = sparse.csc_array((layer.risk, group, np.arange(n + 1)), shape=(n_groups, n)).tocsr() @ others
        indptr = totals.indptr.astype(np.intp)
        indices = totals.indices.astype(np.intp)
        starts = groups_before[2 * loss.cell_starts].astype(np.intp)
        per_slot = slot_weights * layer.inverse**2
        between = np.empty(n_groups)
        between[group] = loss.sums.sum_over_slots(per_slot)
        within = np.empty(n_groups)
        within[group] = loss.sums.sum_over_slots(per_slot, squared=True)
        half = np.empty((p, p))

        def fill(tile: int) -> None:
            first = tile * _TILE_COLUMNS
            stop = min(first + _TILE_COLUMNS, p)
            half[:, first:stop] = half_outer_products(
                indptr, indices, totals.data, p, starts, between, within, first, stop
            )

        self._pool.map(fill, -(-p // _TILE_COLUMNS))
        result -= half + half.T

    def _exact_terms(self) -> np.ndarray:
        """What tied events add under the exact likelihood."""
        matrix = self._matrix
        p = matrix.shape[1]

        def terms(column: np.ndarray, centre: float) -> np.ndarray:
            by_row, by_set = self._loss.exact_terms(self._at, column - centre)
            return np.concatenate([matrix.rmatvec(by_row), by_set])

        found = by_column(terms, matrix, range(p), p + self._loss.n_tied_sets, self._pool)
        cross = found[:, :p]
        totals = found[:, p:]
        return cross + cross.T - totals @ totals.T
