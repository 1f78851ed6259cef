"""The curvature of a likelihood in the values of a step function: a network of springs between its nodes."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from survstat.nonparametric.intervals import cover
from survstat.nonparametric.product_limit import running_sum

_MOST_DENSE = 300
_MOST_INVERTED = 2000
_PROBES = 32


def crowded(starts: np.ndarray, count: int) -> np.ndarray:
    """For each stratum, `count` of its nodes after the first, evenly spaced in the logit of their position."""
    sizes = np.diff(starts)[:, None] - 1
    odds = np.maximum(sizes, 1.0) ** np.linspace(-1, 1, count)
    return starts[:-1, None] + np.minimum(np.rint((sizes + 1) * odds / (1 + odds)).astype(np.intp), sizes)


class Network:
    """The matrix of sum(chain[j] (v[j] - v[j - 1])^2) + sum(links (v[b] - v[a])^2) + sum(ground v^2).

    The nodes `starts[:-1]`, the first of each stratum, are held at 0. With right-censored rows there are no links,
    and the matrix is tridiagonal. Solving raises LinAlgError if it is found not to be positive definite.
    """

    def __init__(
        self, starts: np.ndarray, chain: np.ndarray, ground: np.ndarray, a: np.ndarray, b: np.ndarray, links: np.ndarray
    ) -> None:
        self.starts = starts
        self.chain = chain
        self.ground = ground
        self.a = a
        self.b = b
        self.links = links
        self._held = starts[:-1]

    def within(self, kept: np.ndarray, softening: float = 0) -> Self:
        """The network when only the nodes in the mask `kept` may differ from the one before.

        `softening` is the share of the negative ground terms to leave out. With all of them out, it is definite.
        """
        starts = self.starts
        chain = self.chain
        ground = self.ground
        a = self.a
        b = self.b
        links = self.links
        if not kept.all():
            node = kept.cumsum() - 1
            starts = np.append(node[self._held], node[-1] + 1)
            chain = chain[kept]
            ground = np.bincount(node, ground)
            a = node[a]
            b = node[b]
        if len(a):
            size = len(chain)
            if size * size < len(a) * 8:  # many links must be equal
                merged = np.bincount(a * size + b, links)
                keys = np.flatnonzero(merged)
                a, b = np.divmod(keys, size)
                links = merged[keys]
            near = b == a + 1
            far = b > a + 1
            chain = chain + np.bincount(b[near], links[near], size)
            a = a[far]
            b = b[far]
            links = links[far]
        if softening:  # the second term outweighs rounding
            ground = ground - softening * np.minimum(ground, 0) + 1e-13 * softening * (chain + np.roll(chain, -1))
        return type(self)(starts, chain, ground, a, b, links)

    @cached_property
    def _degree(self) -> np.ndarray:
        return np.bincount(self.a, self.links, len(self.chain)) + np.bincount(self.b, self.links, len(self.chain))

    @cached_property
    def _sparse(self) -> tuple[sparse.coo_array, sparse.coo_array]:
        matrix = sparse.coo_array((self.links, (self.a, self.b)), shape=(len(self.chain),) * 2)
        return matrix, matrix.T

    def times(self, v: np.ndarray) -> np.ndarray:
        flow = self.chain[1:] * np.diff(v)
        out = self.ground * v
        out[1:] += flow
        out[:-1] -= flow
        if len(self.a):
            out += self._degree * v - self._sparse[0] @ v - self._sparse[1] @ v
        out[self._held] = 0
        return out

    def _bands(self, ground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        diagonal = ground + self.chain
        beside = -np.append(self.chain[1:], 0)
        diagonal -= beside
        diagonal[self._held] = 1
        beside[self._held] = 0
        return diagonal, beside[: max(len(beside) - 1, 1)]

    @cached_property
    def _tridiagonal(self) -> list[np.ndarray]:
        ground = np.maximum(self.ground, 0) + self._degree if len(self.a) else self.ground
        return _checked(lapack.dpttrf(*self._bands(ground)))

    @cached_property
    def _cholesky(self) -> np.ndarray:
        size = len(self.chain)
        diagonal, beside = self._bands(self.ground + self._degree)
        upper = -np.bincount(self.a * size + self.b, self.links, size * size).reshape(size, size)
        upper[self._held] = 0
        upper.flat[:: size + 1] = diagonal
        upper.flat[1 :: size + 1] = beside
        return _checked(lapack.dpotrf(upper))[0]

    def solve(self, target: np.ndarray, tolerance: float) -> np.ndarray:
        """The v, 0 at the held nodes, for which `times(v)` is `target` at the others."""
        target = target.copy()
        target[self._held] = 0
        if not len(self.a):
            return lapack.dpttrs(*self._tridiagonal, target, overwrite_b=True)[0]
        if len(target) <= _MOST_DENSE:
            return lapack.dpotrs(self._cholesky, target)[0]
        return self._conjugate_gradients(target, tolerance)

    @cached_property
    def _give(self) -> np.ndarray:
        """The compliance of a chain that has each link, and each tie to the ground, spread along its length."""
        size = len(self.chain)
        depth = np.arange(size) - np.repeat(self._held, np.diff(self.starts))
        spread = self.chain + running_sum(np.maximum(self.ground, 0) * depth, self.starts, True)
        spread[1:] += np.maximum(cover(self.a, self.b, self.links * (self.b - self.a), size - 1), 0)
        spread[self._held] = np.inf
        return 1 / spread

    def _conjugate_gradients(self, rest: np.ndarray, tolerance: float) -> np.ndarray:
        """The preconditioner adds the three middle diagonals, for rough changes, and a chain, for smooth ones."""
        v = np.zeros(len(rest))
        direction = np.zeros(len(rest))
        previous = 1.0
        goal = 0.0
        for _ in range(1000):
            z = lapack.dpttrs(*self._tridiagonal, rest)[0]
            z += running_sum(running_sum(rest, self.starts, True) * self._give, self.starts)
            size = z @ rest
            goal = goal or size * tolerance**2
            if not size > goal:
                break
            direction = z + size / previous * direction
            image = self.times(direction)
            if not (bend := image @ direction) > 0:
                raise np.linalg.LinAlgError
            v += size / bend * direction
            rest -= size / bend * image
            previous = size
        return v

    def variances(self) -> np.ndarray:
        """The diagonal of the inverse. In a large network with links, it is interpolated between a few nodes."""
        size = len(self.chain)
        if not len(self.a):
            diagonal, beside = self._bands(self.ground)
            backward = _checked(lapack.dpttrf(diagonal[::-1], beside[::-1]))[0][::-1]
            return 1 / (self._tridiagonal[0] + backward - diagonal)
        if size <= _MOST_INVERTED:
            return lapack.dpotri(self._cholesky)[0].diagonal().copy()
        logs = np.full(size, np.nan)
        for nodes in crowded(self.starts, _PROBES).T:  # strata are independent, so they share each solve
            unit = np.bincount(nodes, minlength=size).astype(float)
            logs[nodes] = np.log(np.maximum(self.solve(unit, 1e-2)[nodes], 1e-300))
        sizes = np.diff(self.starts)
        depth = np.maximum(np.arange(size) - np.repeat(self._held, sizes), 0.5)
        place = np.log(depth / (np.repeat(sizes, sizes) - depth)) + 100 * np.repeat(np.arange(len(sizes)), sizes)
        known = ~np.isnan(logs)
        return np.exp(np.interp(place, place[known], logs[known]))


def _checked(result: tuple) -> list[np.ndarray]:
    if result[-1]:
        raise np.linalg.LinAlgError
    return list(result[:-1])
