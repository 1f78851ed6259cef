"""Scores that are linear in a tall matrix of features, whose coefficients have the penalty |w|^2 / 2.

See "Leaving rows out" in docs/methods/svm.md.
"""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from scipy import linalg

from survstat._util.threads import ThreadPool

T = TypeVar("T")
_BLOCK_CELLS = 500_000  # the least work that repays handing it to another thread
_MOST_BLOCKS = 16  # each holds a Gram matrix of its own
_PANEL = 128  # columns of a triangle at a time: wide enough for BLAS, and narrow enough to skip most zeros
_ROUNDING = 1e-13  # of a diagonal entry of a Gram matrix


def by_blocks(task: Callable[[slice], T], n: int, size: int, thread_pool: ThreadPool) -> list[T]:
    """`task` on each run of `size` rows. The runs do not depend on the threads, so neither do the results."""
    return thread_pool.map(lambda i: task(slice(i * size, (i + 1) * size)), max(math.ceil(n / size), 1))


def _added(parts: Iterable[np.ndarray], *shape: int) -> np.ndarray:
    """The sum of arrays that are each the first corner of `shape`."""
    total = np.zeros(shape)
    for part in parts:
        total[tuple(map(slice, part.shape))] += part
    return total


class FeatureBlocks:
    """Products with a matrix of rows x features, shared among threads by blocks of rows.

    A kernel's features are wide, in row order, and often triangular. So unlike a `DesignMatrix`, this multiplies by
    BLAS, and skips the columns of zeros that end a block.
    """

    def __init__(self, matrix: np.ndarray, thread_pool: ThreadPool) -> None:
        self.matrix = matrix
        self._thread_pool = thread_pool
        self.n, self.width = matrix.shape
        size = max(_BLOCK_CELLS // max(self.width, 1), math.ceil(self.n / _MOST_BLOCKS))

        def trimmed(rows: slice) -> tuple[slice, np.ndarray]:
            block = matrix[rows]
            full = not self.width or block[-1, -1]
            return rows, block if full else block[:, : np.flatnonzero(block.any(axis=0)).max(initial=-1) + 1]

        self._blocks = by_blocks(trimmed, self.n, size, thread_pool)

    def each(self, task: Callable[[slice, np.ndarray], T]) -> list[T]:
        """`task` on the rows and the values of each block."""
        return self._thread_pool.map(lambda i: task(*self._blocks[i]), len(self._blocks))

    def matvec(self, w: np.ndarray) -> np.ndarray:
        """X @ w."""
        return np.concatenate(self.each(lambda rows, block: block @ w[: block.shape[1]]))

    def rmatvec(self, by_row: np.ndarray) -> np.ndarray:
        """X' @ by_row."""
        return _added(self.each(lambda rows, block: by_row[rows] @ block), self.width)

    def centre(self, curvature: np.ndarray) -> np.ndarray:
        """The features' mean, weighted by `curvature`."""
        return self.rmatvec(curvature) / (curvature.sum() or 1.0)


class RidgeHessian:
    """R'R is about I + X' diag(curvature) X: exactly for the `leading` features, and on the diagonal for the rest.

    Attributes
    ----------
    centre : ndarray
        What is taken from each row of X, so that an intercept is independent of the rest.
    """

    def __init__(self, features: FeatureBlocks, curvature: np.ndarray, leading: int) -> None:
        self._features = features
        self.centre = features.centre(curvature)
        self._leading = min(leading, features.width)

        def products(rows: slice, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own = curvature[rows]
            curved = slice(None) if own.all() else np.flatnonzero(own)
            block = block[curved] * np.sqrt(own[curved, None])
            first = block[:, :leading]
            rest = block[:, leading:]
            return first.T @ first, np.einsum("ij,ij->j", rest, rest)

        grams, squares = zip(*features.each(products), strict=True)
        first, rest = np.split(self.centre * np.sqrt(curvature.sum()), [self._leading])
        self._root = root_with_ridge(_added(grams, len(first), len(first)), first)
        self._rest = np.sqrt(1 + np.maximum(_added(squares, len(rest)) - rest**2, 0))

    def _solve(self, values: np.ndarray, trans: str) -> np.ndarray:
        first = linalg.solve_triangular(self._root, values[: self._leading], trans, check_finite=False)
        return np.append(first, values[self._leading :] / self._rest)

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in the coordinates z = R w."""
        return self._solve(gradient, "T")

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        """w from z."""
        return self._solve(z, "N")

    def leverages(self) -> np.ndarray:
        """x' H^-1 x for each centred row x, where H is this Hessian. All features must lead."""
        inverse = invert_triangle(self._root)
        centre = self.centre @ inverse

        def lengths(rows: slice, block: np.ndarray) -> np.ndarray:
            block = times_triangle(block, inverse)
            block -= centre
            return np.einsum("ij,ij->i", block, block)

        return np.concatenate(self._features.each(lengths))

    def group_moves(self, dual: np.ndarray, curvature: np.ndarray, groups: np.ndarray, least: float) -> np.ndarray:
        """What each group's `dual` values add to its own scores, once its `curvature` has left the Hessian.

        At least the share `least` of the Hessian stays in every direction. All features must lead.
        """
        inverse = invert_triangle(self._root)
        moves = np.zeros(len(groups))
        sizes = np.bincount(groups)[groups]
        order = np.lexsort([groups, sizes])
        width = len(inverse)
        for size in np.unique(sizes) if width else ():
            members = order[sizes[order] == size].reshape(-1, size)
            step = _BLOCK_CELLS // (size * width) + 1
            for rows in np.split(members, range(step, len(members), step)):
                z = times_triangle(self._features.matrix[rows.ravel()] - self.centre, inverse).reshape(-1, size, width)
                _, lengths, axes = np.linalg.svd(z * np.sqrt(curvature[rows, None]), full_matrices=False)
                gradient = np.einsum("gr,grf->gf", dual[rows], z)
                more = np.einsum("gaf,gf->ga", axes, gradient) * (1 / np.maximum(1 - lengths**2, least) - 1)
                moves[rows] = np.einsum("grf,gf->gr", z, gradient + np.einsum("ga,gaf->gf", more, axes))
        return moves


def invert_triangle(upper: np.ndarray) -> np.ndarray:
    """The inverse of an upper triangular matrix."""
    return linalg.lapack.dtrtri(upper)[0] if len(upper) else upper


def times_triangle(block: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """`block @ upper`, with zeros for the columns that `block` lacks. Unlike SciPy's, it lets other threads run."""
    product = np.empty((len(block), len(upper)))
    for start in range(0, len(upper), _PANEL):
        columns = slice(start, start + _PANEL)
        depth = min(start + _PANEL, block.shape[1])
        np.matmul(block[:, :depth], upper[:depth, columns], out=product[:, columns])
    return product


def root_with_ridge(gram: np.ndarray, less: np.ndarray | None = None) -> np.ndarray:
    """The upper Cholesky factor of I + `gram`, which it overwrites, less the outer product of `less` with itself."""
    diagonal = np.einsum("ii->i", gram)
    diagonal += 1 + _ROUNDING * diagonal  # the 1 alone can drown in the rounding of a huge, singular matrix
    upper = gram.T if less is None or not len(less) else linalg.blas.dsyr(-1.0, less, a=gram.T, overwrite_a=True)
    return linalg.cholesky(upper, overwrite_a=True, check_finite=False)
