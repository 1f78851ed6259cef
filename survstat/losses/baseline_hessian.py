"""The Hessian of a likelihood in the values of a step function: a weighted graph Laplacian plus a diagonal.

See "The baseline's Hessian" in docs/methods/transformation.md.
"""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from survstat.nonparametric.intervals import cover
from survstat.nonparametric.product_limit import running_sum

_MOST_DENSE = 300  # nodes, up to which a Cholesky factor is quicker than conjugate gradients
_MOST_INVERTED = 2000  # nodes, up to which the inverse is made in full: 32 MB
_MOST_ITERATIONS = 1000  # of conjugate gradients
_PROBES = 32  # nodes of a stratum at which the diagonal of a larger inverse is solved for
_PROBE_TOLERANCE = 1e-2  # of those solutions. A variance's error is about its square
_CELLS_PER_EDGE = 8  # with fewer pairs of nodes than this for each edge, many edges are equal and worth merging
_ROUNDING = 1e-13  # of a node's weights, added to a clipped diagonal so that rounding leaves it definite
_STRATUM_SPACING = 100  # more than the range of a position's logit, so that no interpolation crosses strata
_TINY = 1e-300


def logit_spaced(starts: np.ndarray, count: int) -> np.ndarray:
    """For each stratum, `count` of its nodes after the first, evenly spaced in the logit of their position."""
    sizes = np.diff(starts)[:, None] - 1
    odds = np.maximum(sizes, 1.0) ** np.linspace(-1, 1, count)
    return starts[:-1, None] + np.minimum(np.rint((sizes + 1) * odds / (1 + odds)).astype(np.intp), sizes)


class BaselineHessian:
    """The matrix of sum(adjacent[j] (v[j] - v[j - 1])^2) + sum(weights (v[b] - v[a])^2) + sum(diagonal v^2).

    The edges from `a` to `b` are the rows whose intervals span several jumps. Right-censored rows make none, and the
    matrix is then tridiagonal. The nodes `starts[:-1]`, the origin of each stratum, are fixed at 0. Solving raises
    LinAlgError if the matrix is found not to be positive definite.
    """

    def __init__(
        self,
        starts: np.ndarray,
        adjacent: np.ndarray,
        diagonal: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.starts = starts
        self.adjacent = adjacent
        self.diagonal = diagonal
        self.a = a
        self.b = b
        self.weights = weights
        self.size = len(adjacent)
        self.is_tridiagonal = not len(a)
        self._origins = starts[:-1]

    def restricted(self, kept: np.ndarray, clipping: float = 0) -> Self:
        """The Hessian when only the nodes in the mask `kept` may differ from the one before.

        `clipping` is the share of the negative diagonal terms to leave out. With all of them out, it is definite.
        """
        starts = self.starts
        adjacent = self.adjacent
        diagonal = self.diagonal
        a = self.a
        b = self.b
        weights = self.weights
        if not kept.all():
            node = kept.cumsum() - 1
            starts = np.append(node[self._origins], node[-1] + 1)
            adjacent = adjacent[kept]
            diagonal = np.bincount(node, diagonal)
            a = node[a]
            b = node[b]
        if len(a):
            size = len(adjacent)
            if size * size < _CELLS_PER_EDGE * len(a):
                merged = np.bincount(a * size + b, weights)
                keys = np.flatnonzero(merged)
                a, b = np.divmod(keys, size)
                weights = merged[keys]
            near = b == a + 1
            far = b > a + 1
            adjacent = adjacent + np.bincount(b[near], weights[near], size)
            a = a[far]
            b = b[far]
            weights = weights[far]
        if clipping:
            margin = _ROUNDING * clipping * (adjacent + np.roll(adjacent, -1))
            diagonal = diagonal - clipping * np.minimum(diagonal, 0) + margin
        return type(self)(starts, adjacent, diagonal, a, b, weights)

    @cached_property
    def _degree(self) -> np.ndarray:
        """The weight of the edges at each node."""
        return np.bincount(self.a, self.weights, self.size) + np.bincount(self.b, self.weights, self.size)

    @cached_property
    def _edges(self) -> tuple[sparse.coo_array, sparse.coo_array]:
        """The edges' weights as a matrix, and its transpose."""
        matrix = sparse.coo_array((self.weights, (self.a, self.b)), shape=(self.size, self.size))
        return matrix, matrix.T

    def matvec(self, v: np.ndarray) -> np.ndarray:
        """The matrix times `v`, with 0 at the origins."""
        differences = self.adjacent[1:] * np.diff(v)
        out = self.diagonal * v
        out[1:] += differences
        out[:-1] -= differences
        if not self.is_tridiagonal:
            out += self._degree * v - self._edges[0] @ v - self._edges[1] @ v
        out[self._origins] = 0
        return out

    def _bands(self, diagonal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The main diagonal and the one beside it, of the adjacent terms plus this `diagonal`."""
        main = diagonal + self.adjacent
        beside = -np.append(self.adjacent[1:], 0)
        main -= beside
        main[self._origins] = 1
        beside[self._origins] = 0
        return main, beside[: max(self.size - 1, 1)]

    @cached_property
    def _tridiagonal_factor(self) -> list[np.ndarray]:
        diagonal = self.diagonal if self.is_tridiagonal else np.maximum(self.diagonal, 0) + self._degree
        return _checked(lapack.dpttrf(*self._bands(diagonal)))

    @cached_property
    def _cholesky(self) -> np.ndarray:
        size = self.size
        main, beside = self._bands(self.diagonal + self._degree)
        upper = -np.bincount(self.a * size + self.b, self.weights, size * size).reshape(size, size)
        upper[self._origins] = 0
        upper.flat[:: size + 1] = main
        upper.flat[1 :: size + 1] = beside
        return _checked(lapack.dpotrf(upper))[0]

    def solve(self, target: np.ndarray, tolerance: float) -> np.ndarray:
        """The v, 0 at the origins, for which `matvec(v)` is `target` at the other nodes."""
        target = target.copy()
        target[self._origins] = 0
        if self.is_tridiagonal:
            return lapack.dpttrs(*self._tridiagonal_factor, target, overwrite_b=True)[0]
        if self.size <= _MOST_DENSE:
            return lapack.dpotrs(self._cholesky, target)[0]
        return self._conjugate_gradients(target, tolerance)

    @cached_property
    def _position(self) -> np.ndarray:
        """Each node's place in its stratum."""
        return np.arange(self.size) - np.repeat(self._origins, np.diff(self.starts))

    @cached_property
    def _inverse_jump_curvature(self) -> np.ndarray:
        """For each jump, 1 / the sum of its row of the Hessian in the jumps: the curvature for a smooth change."""
        total = self.adjacent + running_sum(np.maximum(self.diagonal, 0) * self._position, self.starts, True)
        total[1:] += np.maximum(cover(self.a, self.b, self.weights * (self.b - self.a), self.size - 1), 0)
        total[self._origins] = np.inf
        return 1 / total

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        """The sum of two approximate solutions: one that is right for rough changes, and one for smooth ones."""
        rough = lapack.dpttrs(*self._tridiagonal_factor, residual)[0]
        jumps = running_sum(residual, self.starts, True) * self._inverse_jump_curvature
        return rough + running_sum(jumps, self.starts)

    def _conjugate_gradients(self, residual: np.ndarray, tolerance: float) -> np.ndarray:
        """The solution for a target of `residual`, which is overwritten."""
        v = np.zeros(self.size)
        direction = np.zeros(self.size)
        previous_norm = 1.0
        goal = 0.0
        for _ in range(_MOST_ITERATIONS):
            preconditioned = self._precondition(residual)
            norm = preconditioned @ residual
            goal = goal or norm * tolerance**2
            if not norm > goal:
                break
            direction = preconditioned + norm / previous_norm * direction
            image = self.matvec(direction)
            curvature = image @ direction
            if not curvature > 0:
                raise np.linalg.LinAlgError
            v += norm / curvature * direction
            residual -= norm / curvature * image
            previous_norm = norm
        return v

    def variances(self) -> np.ndarray:
        """The diagonal of the inverse. With edges and many nodes, it is interpolated between a few of them."""
        if self.is_tridiagonal:
            main, beside = self._bands(self.diagonal)
            backward = _checked(lapack.dpttrf(main[::-1], beside[::-1]))[0][::-1]
            return 1 / (self._tridiagonal_factor[0] + backward - main)
        if self.size <= _MOST_INVERTED:
            return lapack.dpotri(self._cholesky)[0].diagonal().copy()
        logs = np.full(self.size, np.nan)
        for nodes in logit_spaced(self.starts, _PROBES).T:  # strata are independent, so they share each solve
            unit = np.bincount(nodes, minlength=self.size).astype(float)
            logs[nodes] = np.log(np.maximum(self.solve(unit, _PROBE_TOLERANCE)[nodes], _TINY))
        sizes = np.diff(self.starts)
        position = np.maximum(self._position, 0.5)
        logit = np.log(position / (np.repeat(sizes, sizes) - position))
        logit += _STRATUM_SPACING * np.repeat(np.arange(len(sizes)), sizes)
        known = ~np.isnan(logs)
        return np.exp(np.interp(logit, logit[known], logs[known]))


def _checked(result: tuple) -> list[np.ndarray]:
    """A LAPACK routine's results, if its last one reports no failure."""
    if result[-1]:
        raise np.linalg.LinAlgError
    return list(result[:-1])
