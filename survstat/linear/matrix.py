"""The design matrix: dense, coded and sparse columns, and the products that linear models need of them.

See "The design matrix" in docs/methods/likelihood.md.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from survstat._util.errors import FormulaError
from survstat._util.shards import add
from survstat._util.threads import ThreadPool
from survstat.linear.blocks import Block, Coded, Dense, RowChoice, Sparse, canonical, contiguous_columns
from survstat.linear.dense import Columns, Matvec, Product, Rmatvec, Squares, cross

MAX_CELLS = 1_000_000_000  # that coded and sparse columns may fill when they are made dense: 8 GB

_PIECE_CELLS = 100_000  # the least work that repays handing it to another thread
_PIECE_ROWS = 500  # shorter runs of a column waste the vector units
_MOST_PIECES = 32
_PARTIAL_CELLS = 4_000_000  # in the pieces' partial cross-products, which are held at once: 32 MB
_CHUNK_CELLS = 1_000_000  # in a temporary dense array: 8 MB
# A column with more non-zeros than this share of the rows is multiplied as a dense one. The square of any other's mean
# is below its variance, so centring it after the product, as sparse columns must be, loses no precision.
_FULL_SHARE = 0.5


def count_pieces(rows: int, width: int, result_cells: int = 1) -> int:
    """How many runs of rows to share among threads, for `width` values a row, if each run gives `result_cells`.

    It is a power of two that depends on the data alone, so sums are the same for any number of threads.
    """
    limits = (rows * width // _PIECE_CELLS, rows // _PIECE_ROWS, _PARTIAL_CELLS // max(result_cells, 1), _MOST_PIECES)
    return 1 << (max(min(limits), 1).bit_length() - 1)


class Split(NamedTuple):
    """A matrix as it is multiplied: its dense columns, and all the others by row. Neither is centred."""

    dense: Dense
    sparse: sparse.csr_array | None  # as wide as the whole matrix, and empty in the dense columns


class DesignMatrix:
    """Rows x columns, held in blocks so that time and memory follow the non-zeros. It never changes.

    Every method sees the columns less `centre`, but no centred copy is made. Those that take a `pool` share the rows
    of the dense columns among its threads, and give the same result without one.

    Attributes
    ----------
    blocks : tuple of Dense, Coded and Sparse
        Between them they have each column once.
    shape : tuple of int
        The numbers of rows and columns.
    centre : ndarray
        What is subtracted from each column: zeros, unless the matrix came from `centred`.
    incomplete : ndarray of bool, or None
        Rows of new data that lack a value. They are NaN in every result that has a value for each row.
    """

    def __init__(self, blocks: Sequence[Block], n_rows: int, incomplete: np.ndarray | None = None) -> None:
        self.blocks = tuple(blocks)
        self.shape = (n_rows, sum(len(block.positions) for block in blocks))
        self.centre = np.zeros(self.shape[1])
        self.incomplete = incomplete

    @classmethod
    def of(cls, x: "np.ndarray | sparse.sparray | DesignMatrix") -> "DesignMatrix":
        """From an array, which is not copied if it is float64 in Fortran order, or from a SciPy sparse matrix."""
        if isinstance(x, DesignMatrix):
            return x
        positions = np.arange(x.shape[1])
        block = Sparse(positions, canonical(x)) if sparse.issparse(x) else Dense(positions, contiguous_columns(x))
        return cls([block], x.shape[0])

    @classmethod
    def of_codes(cls, codes: np.ndarray, levels: int) -> "DesignMatrix":
        """An indicator for each level. A code of -1 is a row of zeros."""
        return cls([Coded(np.arange(levels), codes)], len(codes))

    @classmethod
    def stack(cls, matrices: Sequence["DesignMatrix"]) -> "DesignMatrix":
        """The rows of several matrices, one after another, without their centres."""
        n_rows = sum(map(len, matrices))
        if all(matrix.is_dense for matrix in matrices):
            return cls.of(np.concatenate([matrix.split.dense.values.T for matrix in matrices], axis=1).T)
        values = canonical(sparse.vstack([matrix.to_sparse() for matrix in matrices]))
        return cls([Sparse(np.arange(values.shape[1]), values)], n_rows)

    @classmethod
    def beside(cls, matrices: Sequence["DesignMatrix"], n_rows: int) -> "DesignMatrix":
        """The columns of several matrices, one after another, without their centres."""
        blocks: list[Block] = []
        first = 0
        for matrix in matrices:
            blocks += [block._replace(positions=block.positions + first) for block in matrix.blocks]
            first += matrix.shape[1]
        return cls(blocks, n_rows)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        kinds = ", ".join(f"{len(block.positions):,} {type(block).__name__.lower()}" for block in self.blocks)
        return f"DesignMatrix({len(self):,} rows; columns: {kinds or 'none'})"

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("blocks", "shape", "centre", "incomplete")}

    @property
    def is_dense(self) -> bool:
        """Whether every block is dense."""
        return all(isinstance(block, Dense) for block in self.blocks)

    @property
    def entries_per_row(self) -> int:
        """How many values are held for a row, on average and rounded up."""
        return -(-sum(block.entries for block in self.blocks) // max(len(self), 1))

    # Other matrices

    def centred(self, centre: np.ndarray | None = None) -> "DesignMatrix":
        """The same blocks, with `centre` in place of this matrix's. By default it is the columns' means."""
        result = DesignMatrix(self.blocks, len(self), self.incomplete)
        result.centre = self.means() if centre is None else np.ascontiguousarray(centre, dtype=float)
        result.split = self.split
        return result

    def take(self, rows: RowChoice) -> "DesignMatrix":
        """The rows at these positions, in this slice, or where this mask is true, with the same centre."""
        if isinstance(rows, slice):
            n_rows = len(range(len(self))[rows])
        else:
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            n_rows = len(rows)
        incomplete = None if self.incomplete is None else self.incomplete[rows]
        result = DesignMatrix([block.take(rows) for block in self.blocks], n_rows, incomplete)
        result.centre = self.centre
        return result

    def select(self, columns: np.ndarray) -> "DesignMatrix":
        """The columns at these distinct positions, in this order, or where this mask is true."""
        chosen = np.arange(self.shape[1])[columns]
        moved_to = np.full(self.shape[1], -1)
        moved_to[chosen] = np.arange(len(chosen))
        blocks: list[Block] = []
        for block in self.blocks:
            kept = np.flatnonzero(moved_to[block.positions] >= 0)
            positions = moved_to[block.positions[kept]]
            if len(kept) == len(block.positions):
                blocks.append(block._replace(positions=positions))
            elif isinstance(block, Coded):
                recoded = np.full(len(block.positions) + 1, -1, dtype=np.int32)  # the last is for a code of -1
                recoded[kept] = np.arange(len(kept))
                blocks.append(block._replace(positions=positions, codes=recoded[block.codes]))
            elif isinstance(block, Sparse):
                blocks.append(block._replace(positions=positions, values=block.values[:, kept]))
            else:
                blocks.append(Dense(positions, block.values.T[kept].T))
        result = DesignMatrix([block for block in blocks if len(block.positions)], len(self), self.incomplete)
        result.centre = self.centre[chosen]
        return result

    def sums_by(self, groups: np.ndarray, count: int, weights: np.ndarray) -> "DesignMatrix":
        """A row for each of `count` groups, which are coded from 0: the weighted sum of its rows.

        Sparse columns stay sparse, unless they have a centre.
        """
        dense, others = self.split
        totals = np.empty((count, len(dense.positions)), order="F")
        for k, (_, column) in enumerate(self._dense_columns()):
            totals[:, k] = np.bincount(groups, weights * column, count)
        blocks: list[Block] = [Dense(dense.positions, totals)]
        if others is not None:
            members = sparse.csc_array((weights, groups, np.arange(len(self) + 1)), shape=(count, len(self)))
            sums = members @ self._by_column
            centred = np.flatnonzero(self._sparse_centre)
            shifts = np.outer(np.bincount(groups, weights, count), self.centre[centred])
            blocks.append(Dense(centred, np.asfortranarray(sums[:, centred].toarray() - shifts)))
            rest = np.setdiff1d(np.arange(self.shape[1]), np.r_[dense.positions, centred])
            blocks.append(Sparse(rest, sums[:, rest]))
        return DesignMatrix([block for block in blocks if len(block.positions)], count)

    # Arrays

    def to_sparse(self) -> sparse.csr_array:
        """All the columns before centring, with the zeros of the dense ones left out."""
        dense, others = self.split
        own = sparse.csr_array(dense.values)
        own = sparse.csr_array((own.data, dense.positions[own.indices], own.indptr), shape=self.shape)
        return own if others is None else own + others

    def to_dense(self) -> np.ndarray:
        """Rows x columns in Fortran order. It may be this matrix's own memory, so do not write to it."""
        if self.is_dense and self.incomplete is None and not self.centre.any():
            return np.asfortranarray(self.split.dense.values)
        compact = [block for block in self.blocks if not isinstance(block, Dense)]
        if len(self) * sum(len(block.positions) for block in compact) > MAX_CELLS:
            widest = max(compact, key=lambda block: len(block.positions))
            raise FormulaError(
                f"the design is too large for a model that needs it dense, mainly because of {widest.label}: "
                f"{len(self):,} rows x {self.shape[1]:,} columns, where the limit is {MAX_CELLS:,} cells. "
                "Remove that term, or give it fewer levels"
            )
        return self.columns(slice(None))

    def columns(self, which: np.ndarray | slice) -> np.ndarray:
        """A fresh dense array, rows x columns in Fortran order, of the columns at these positions."""
        chosen = np.arange(self.shape[1])[which]
        dense, others = self.split
        out = np.empty((len(self), len(chosen)), order="F")
        if others is not None:
            self._by_column[:, chosen].toarray(out=out)
        source = np.full(self.shape[1], -1)
        source[dense.positions] = np.arange(len(dense.positions))
        for j in np.flatnonzero(source[chosen] >= 0):
            out[:, j] = dense.values[:, source[chosen[j]]]
        if self.centre.any():
            out -= self.centre[chosen]
        return self._blanked(out)

    def column(self, position: int) -> np.ndarray:
        """One of the `columns`."""
        return self.columns(np.array([position]))[:, 0]

    def column_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """All the `columns`, a few at a time, each lot with its positions."""
        for which in _chunks(self.shape[1], len(self)):
            yield which, self.columns(which)

    # Products

    def matvec(self, coefficients: np.ndarray, pool: ThreadPool | None = None) -> np.ndarray:
        """X @ coefficients, for one value a column. A dense column whose coefficient is 0 is not read."""
        dense, others = self.split
        own = np.asarray(coefficients, dtype=float)
        if own.shape != self.centre.shape:
            raise ValueError("the coefficients do not match the columns")
        result = self._run(Matvec(self._columns, own[dense.positions], self._pieces), pool)
        if others is not None:
            result += self._sparse_matvec(own)
        return self._blanked(result)

    def matmul(self, coefficients: np.ndarray) -> np.ndarray:
        """X @ coefficients, for columns x k of them."""
        dense, others = self.split
        centre = self.centre[dense.positions]
        result = np.empty((len(self), coefficients.shape[1]))
        own = coefficients[dense.positions]
        for rows in _chunks(len(self), len(centre)):
            np.matmul(dense.values[rows] - centre, own, out=result[rows])
        if others is not None:
            result += self._sparse_matvec(coefficients)
        return self._blanked(result)

    def rmatvec(self, values: np.ndarray, pool: ThreadPool | None = None) -> np.ndarray:
        """X' @ values, for one value a row."""
        values = np.ascontiguousarray(values, dtype=float)
        result = self._sparse_rmatvec(values)
        result[self.split.dense.positions] = self._run(Rmatvec(self._columns, values, self._pieces), pool).sum(axis=0)
        return result

    def gram(self, weights: np.ndarray | None = None, pool: ThreadPool | None = None) -> np.ndarray:
        """X' diag(weights) X, as a dense array. Weights may be negative."""
        return self.cross(self, weights, pool)

    def cross(
        self, other: "DesignMatrix", weights: np.ndarray | None = None, pool: ThreadPool | None = None
    ) -> np.ndarray:
        """X' diag(weights) Z, for another matrix Z of the same rows."""
        weights = np.ones(len(self)) if weights is None else np.ascontiguousarray(weights, dtype=float)
        dense = self._dense_cross(other, weights, pool)
        if self.split.sparse is None and other.split.sparse is None:
            return dense
        result = self._sparse_cross(other, weights)
        for j, column in other._dense_columns():
            result[:, j] = self._sparse_rmatvec(weights * column)
        for j, column in self._dense_columns():
            result[j] = result[:, j] if other is self else other._sparse_rmatvec(weights * column)
        result[np.ix_(self.split.dense.positions, other.split.dense.positions)] = dense
        return result

    def quadratic_forms(self, middle: np.ndarray, other: "DesignMatrix | None" = None) -> np.ndarray:
        """x' middle z for each row x of this matrix and that row z of `other`, which by default is this matrix too."""
        other = self if other is None else other
        left = self.split
        right = other.split
        left_centre = self.centre[left.dense.positions]
        right_centre = other.centre[right.dense.positions]
        dense_middle = middle[np.ix_(left.dense.positions, right.dense.positions)]
        result = np.empty(len(self))
        for rows in _chunks(len(self), max(dense_middle.shape)):
            halfway = (left.dense.values[rows] - left_centre) @ dense_middle
            result[rows] = np.einsum("ij,ij->i", halfway, right.dense.values[rows] - right_centre)
        if right.sparse is not None:
            for j, column in self._dense_columns():
                result += column * other._sparse_matvec(middle[j])
        if left.sparse is not None:
            for j, column in other._dense_columns():
                result += column * self._sparse_matvec(middle[:, j])
        if left.sparse is not None and right.sparse is not None:
            # (s - a)' M (t - b) = s'Mt - s'Mb - a'M(t - b)
            result += _sparse_forms(left.sparse, middle, right.sparse)
            result -= left.sparse @ (middle @ other._sparse_centre)
            result -= other._sparse_matvec(self._sparse_centre @ middle)
        return other._blanked(self._blanked(result))

    # Summaries of each column

    def means(self, weights: np.ndarray | None = None, pool: ThreadPool | None = None) -> np.ndarray:
        """The means of the columns before centring. That of a constant column is exact."""
        dense = self.split.dense
        first = np.zeros(self.shape[1])
        first[dense.positions] = dense.values[0]
        weights = np.ones(len(self)) if weights is None else weights
        return first + self.centred(first).rmatvec(weights, pool) / weights.sum()

    def squares(self, weights: np.ndarray | None = None, pool: ThreadPool | None = None) -> np.ndarray:
        """The weighted sums of squares: the diagonal of `gram`."""
        dense, others = self.split
        weights = None if weights is None else np.ascontiguousarray(weights, dtype=float)
        result = np.zeros(self.shape[1])
        if others is not None:
            own = np.ones(len(self)) if weights is None else weights
            centre = self._sparse_centre
            result = own @ others.power(2) - centre * (2 * (own @ others) - centre * own.sum())
        result[dense.positions] = self._run(Squares(self._columns, weights, self._pieces), pool).sum(axis=0)
        return result

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest values of the columns before centring. NaN is passed over."""
        dense, others = self.split
        least = np.zeros(self.shape[1])  # a column that is not dense has some zeros
        greatest = np.zeros(self.shape[1])
        if others is not None:
            np.fmin.at(least, others.indices, others.data)
            np.fmax.at(greatest, others.indices, others.data)
        least[dense.positions] = np.fmin.reduce(dense.values, axis=0, initial=np.inf)
        greatest[dense.positions] = np.fmax.reduce(dense.values, axis=0, initial=-np.inf)
        return least, greatest

    def indicators(self) -> np.ndarray:
        """Which columns hold nothing but -1, 0 and 1 before centring."""
        dense, others = self.split
        result = np.ones(self.shape[1], dtype=bool)
        if others is not None:
            result[others.indices[~np.isin(others.data, (-1, 0, 1))]] = False
        result[dense.positions] = self._columns.indicators()
        return result

    # How the products are made

    @cached_property
    def split(self) -> Split:
        """The blocks gathered into one dense and one sparse, for a kernel that needs the values themselves."""
        dense = [block for block in self.blocks if isinstance(block, Dense)]
        compact = [block for block in self.blocks if not isinstance(block, Dense)]
        if not compact:
            return Split(_joined(dense, len(self)), None)
        parts = [block.by_row() for block in compact]
        others = parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr")
        positions = np.concatenate([block.positions for block in compact]).astype(others.indices.dtype)
        others = sparse.csr_array((others.data, positions[others.indices], others.indptr), shape=self.shape)
        full = np.bincount(others.indices, minlength=self.shape[1]) > _FULL_SHARE * len(self)
        if full.any():
            dense.append(Dense(np.flatnonzero(full), others[:, full].toarray(order="F")))
            others.data[full[others.indices]] = 0
            others.eliminate_zeros()
        return Split(_joined(dense, len(self)), others)

    @cached_property
    def _by_column(self) -> sparse.csc_array:
        assert self.split.sparse is not None
        return self.split.sparse.tocsc()

    @cached_property
    def _columns(self) -> Columns:
        dense = self.split.dense
        return Columns(dense.values, self.centre[dense.positions])

    @cached_property
    def _sparse_centre(self) -> np.ndarray:
        centre = self.centre.copy()
        centre[self.split.dense.positions] = 0
        return centre

    @cached_property
    def _pieces(self) -> int:
        return count_pieces(*self.split.dense.values.shape)

    def _run(self, product: Product, pool: ThreadPool | None) -> np.ndarray:
        if pool is None:
            product.run_alone(self._pieces)
        else:
            pool.run(product, self._pieces)
        return product.result

    def _dense_columns(self) -> Iterator[tuple[int, np.ndarray]]:
        dense = self.split.dense
        for j, column in zip(dense.positions, dense.values.T, strict=True):
            yield j, column - self.centre[j]

    def _blanked(self, by_row: np.ndarray) -> np.ndarray:
        """`by_row`, changed in place to NaN in the incomplete rows."""
        if self.incomplete is not None:
            by_row[self.incomplete] = np.nan
        return by_row

    def _sparse_matvec(self, coefficients: np.ndarray) -> np.ndarray:
        """As `matvec` or `matmul`, without the dense columns."""
        result = self.split.sparse @ coefficients
        result -= self._sparse_centre @ coefficients
        return result

    def _sparse_rmatvec(self, values: np.ndarray) -> np.ndarray:
        """As `rmatvec`, but 0 in the dense columns."""
        if self.split.sparse is None:
            return np.zeros(self.shape[1])
        return self.split.sparse.T @ values - self._sparse_centre * values.sum()

    def _dense_cross(self, other: "DesignMatrix", weights: np.ndarray, pool: ThreadPool | None) -> np.ndarray:
        n = len(self)
        down = len(self.split.dense.positions)
        across = len(other.split.dense.positions)
        pieces = count_pieces(n, max(down, across), down * across)
        left = self._columns
        right = other._columns

        def piece(i: int) -> np.ndarray:
            return cross(left, right, weights, n * i // pieces, n * (i + 1) // pieces)

        if pieces == 1:
            return piece(0)
        return add(map(piece, range(pieces)) if pool is None else pool.map(piece, pieces))

    def _sparse_cross(self, other: "DesignMatrix", weights: np.ndarray) -> np.ndarray:
        """As `cross`, but 0 in the rows and columns that are dense."""
        right = other.split.sparse
        if self.split.sparse is None or right is None:
            return np.zeros((self.shape[1], other.shape[1]))
        values = right.data * np.repeat(weights, np.diff(right.indptr))
        weighted = sparse.csr_array((values, right.indices, right.indptr), shape=right.shape)
        result = (self._by_column.T @ weighted).toarray()
        if self.centre.any() or other.centre.any():
            # (S - 1 a')' W (T - 1 b') = S'WT - a (T'w)' - ((S - 1 a')' w) b'
            down = np.column_stack([self._sparse_centre, self._sparse_rmatvec(weights)])
            across = np.vstack([right.T @ weights, other._sparse_centre])
            result -= down @ across
        return result


def _chunks(count: int, width: int) -> list[slice]:
    """Runs of `count` rows or columns, of `width` values each, that are small enough to be made dense."""
    size = max(_CHUNK_CELLS // max(width, 1), 1)
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def _sparse_forms(left: sparse.csr_array, middle: np.ndarray, right: sparse.csr_array) -> np.ndarray:
    """s' middle t for each row s of `left` and that row t of `right`, as a sum over the pairs of their entries."""
    right_counts = np.diff(right.indptr).astype(np.intp)
    pair_counts = np.diff(left.indptr) * right_counts
    result = np.empty(len(pair_counts))
    for rows in _chunks(len(result), int(pair_counts.max(initial=0))):
        counts = pair_counts[rows]
        row = np.repeat(np.arange(rows.start, rows.stop), counts)
        pair_in_row = np.arange(len(row)) - np.repeat(counts.cumsum() - counts, counts)
        i = left.indptr[row] + pair_in_row // right_counts[row]
        j = right.indptr[row] + pair_in_row % right_counts[row]
        terms = left.data[i] * middle[left.indices[i], right.indices[j]] * right.data[j]
        result[rows] = np.bincount(row - rows.start, terms, len(counts))
    return result


def _joined(blocks: Sequence[Dense], n_rows: int) -> Dense:
    """One block, with its columns in the order of their positions."""
    if len(blocks) == 1 and (blocks[0].positions[1:] > blocks[0].positions[:-1]).all():
        return Dense(blocks[0].positions, contiguous_columns(blocks[0].values))
    positions = np.sort(np.concatenate([np.zeros(0, dtype=np.intp), *(block.positions for block in blocks)]))
    values = np.empty((n_rows, len(positions)), order="F")
    for block in blocks:
        values[:, positions.searchsorted(block.positions)] = block.values
    return Dense(positions, values)
