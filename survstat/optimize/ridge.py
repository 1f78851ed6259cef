"""Scores that are linear in a tall matrix of features, whose coefficients have the penalty |w|^2 / 2."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from survstat.threads import Team

_BLOCK_CELLS = 500_000
_MOST_BLOCKS = 16


def by_blocks(task: Callable[[slice], np.ndarray], n: int, size: int, team: Team) -> list[np.ndarray]:
    """`task` on each run of `size` rows. The runs do not depend on the team, so neither do the results."""
    return team.map(lambda i: task(slice(i * size, (i + 1) * size)), max(-(-n // size), 1))


class Features:
    """Products with a matrix of rows x features, shared among threads."""

    def __init__(self, matrix: np.ndarray, team: Team) -> None:
        self.matrix, self._team = matrix, team
        self.n, self.width = matrix.shape
        self._size = max(_BLOCK_CELLS // max(self.width, 1), self.width // 2, -(-self.n // _MOST_BLOCKS))

    def each(self, task: Callable[[slice], np.ndarray]) -> list[np.ndarray]:
        return by_blocks(task, self.n, self._size, self._team)

    def scores(self, w: np.ndarray) -> np.ndarray:
        return np.concatenate(self.each(lambda rows: self.matrix[rows] @ w))

    def sums(self, by_row: np.ndarray) -> np.ndarray:
        return np.sum(self.each(lambda rows: by_row[rows] @ self.matrix[rows]), axis=0)

    def centre(self, curvature: np.ndarray) -> np.ndarray:
        """The features' mean, weighted by `curvature`."""
        return self.sums(curvature) / (curvature.sum() or 1.0)


class Hessian:
    """I + X' diag(curvature) X = R'R, with X centred so that an intercept is independent of the rest.

    Attributes:
        curvature: By row, as given.
        centre: What was taken from each row of X.
    """

    def __init__(self, features: Features, curvature: np.ndarray) -> None:
        self._features, self.curvature, self.centre = features, curvature, features.centre(curvature)

        def gram(rows: slice) -> np.ndarray:
            block = features.matrix[rows] - self.centre
            block *= np.sqrt(curvature[rows, None])
            return block.T @ block

        total, *others = features.each(gram)
        for part in others:
            total += part
        self._root = root_with_ridge(total)

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in coordinates z = R w."""
        return linalg.solve_triangular(self._root, gradient, trans="T", check_finite=False)

    def colour(self, z: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self._root, z, check_finite=False)

    def leverages(self) -> np.ndarray:
        """How far each row's score moves under a unit force on that row, with the intercept held."""
        inverse = invert_triangle(self._root, lower=False)

        def lengths(rows: slice) -> np.ndarray:
            block = times_triangle(self._features.matrix[rows] - self.centre, inverse)
            return np.einsum("ij,ij->i", block, block)

        return np.concatenate(self._features.each(lengths))


def invert_triangle(triangle: np.ndarray, lower: bool) -> np.ndarray:
    return linalg.lapack.dtrtri(triangle, lower=lower)[0] if len(triangle) else triangle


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
