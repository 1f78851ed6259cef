"""Scores that are linear in a tall matrix of features, whose coefficients have the penalty |w|^2 / 2."""

from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import TypeVar

import numpy as np
from scipy import linalg

from survstat.threads import Team

T = TypeVar("T")
_BLOCK_CELLS = 500_000
_MOST_BLOCKS = 16


def by_blocks(task: Callable[[slice], T], n: int, size: int, team: Team) -> list[T]:
    """`task` on each run of `size` rows. The runs do not depend on the team, so neither do the results."""
    return team.map(lambda i: task(slice(i * size, (i + 1) * size)), max(-(-n // size), 1))


class Features:
    """Products with a matrix of rows x features, shared among threads."""

    def __init__(self, matrix: np.ndarray, team: Team) -> None:
        self.matrix, self._team = matrix, team
        self.n, self.width = matrix.shape
        self._size = max(_BLOCK_CELLS // max(self.width, 1), self.width // 2, -(-self.n // _MOST_BLOCKS))

    def each(self, task: Callable[[slice], T]) -> list[T]:
        return by_blocks(task, self.n, self._size, self._team)

    def scores(self, w: np.ndarray) -> np.ndarray:
        return np.concatenate(self.each(lambda rows: self.matrix[rows] @ w))

    def sums(self, by_row: np.ndarray) -> np.ndarray:
        return np.sum(self.each(lambda rows: by_row[rows] @ self.matrix[rows]), axis=0)

    def centre(self, curvature: np.ndarray) -> np.ndarray:
        """The features' mean, weighted by `curvature`."""
        return self.sums(curvature) / (curvature.sum() or 1.0)


class Preconditioner:
    """R'R is about I + X' diag(curvature) X: exactly for the `leading` features, and on the diagonal for the rest.

    Attributes:
        centre: What is taken from each row of X, so that an intercept is independent of the rest.
    """

    def __init__(self, features: Features, curvature: np.ndarray, leading: int) -> None:
        self.centre, self._leading = features.centre(curvature), leading

        def products(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            own = curvature[rows]
            curved = slice(None) if own.all() else np.flatnonzero(own)
            block = features.matrix[rows][curved] - self.centre
            block *= np.sqrt(own[curved, None])
            first, rest = block[:, :leading], block[:, leading:]
            return first.T @ first, np.einsum("ij,ij->j", rest, rest)

        gram, squares = (reduce(iadd, parts) for parts in zip(*features.each(products), strict=True))
        self.root, self._rest = root_with_ridge(gram), np.sqrt(1 + squares)

    def _solve(self, values: np.ndarray, trans: str) -> np.ndarray:
        first = linalg.solve_triangular(self.root, values[: self._leading], trans, check_finite=False)
        return np.append(first, values[self._leading :] / self._rest)

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in the coordinates z = R w."""
        return self._solve(gradient, "T")

    def colour(self, z: np.ndarray) -> np.ndarray:
        """w from z."""
        return self._solve(z, "N")


def leverages(features: Features, curvature: np.ndarray) -> np.ndarray:
    """How far each row's score moves under a unit force on that row, with the mean score held."""
    hessian = Preconditioner(features, curvature, features.width)
    inverse = invert_triangle(hessian.root)

    def lengths(rows: slice) -> np.ndarray:
        block = times_triangle(features.matrix[rows] - hessian.centre, inverse)
        return np.einsum("ij,ij->i", block, block)

    return np.concatenate(features.each(lengths))


def invert_triangle(upper: np.ndarray) -> np.ndarray:
    return linalg.lapack.dtrtri(upper)[0] if len(upper) else upper


def times_triangle(block: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """`block @ upper` in place. NumPy's product, unlike SciPy's triangular one, lets other threads run."""
    step = 256
    for start in reversed(range(0, len(upper), step)):
        stop = start + step
        block[:, start:stop] = block[:, :stop] @ upper[:stop, start:stop]
    return block


def root_with_ridge(gram: np.ndarray) -> np.ndarray:
    """The upper Cholesky factor of I + `gram`, which it overwrites."""
    diagonal = np.einsum("ii->i", gram)
    diagonal += 1 + 1e-13 * diagonal  # the 1 alone can drown in the rounding of a huge, singular matrix
    return linalg.cholesky(gram.T, overwrite_a=True, check_finite=False)
