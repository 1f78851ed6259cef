"""The distribution of the largest of some correlated normal variables. See "Max-combo" in docs/methods/trials.md."""

from functools import cache

import numpy as np
from scipy.special import betaincinv, chdtrc, ndtr

_DIRECTIONS = 8192  # and their opposites: enough for about three significant digits in three or four dimensions
_LEAST_EIGENVALUE = 1e-10  # of a correlation matrix: a smaller one is rounding error
_ROOT_STEPS = 60  # of an iteration that at least halves its error each time


@cache
def _directions(dimensions: int) -> np.ndarray:
    """Unit vectors that are spread evenly, as dimensions x directions. They are always the same."""
    if dimensions == 1:
        return np.ones((1, 1))
    # A Kronecker sequence, whose steps are the powers of the root of x ** (dimensions - 1) = x + 1, fills the cube.
    root = 2.0
    for _ in range(_ROOT_STEPS):
        root = (1 + root) ** (1 / max(dimensions - 1, 2))
    count = np.arange(_DIRECTIONS) + 0.5
    cube = [count / _DIRECTIONS, *(count / root**power % 1 for power in range(1, dimensions - 1))]
    return _on_sphere(cube)


def _on_sphere(cube: list[np.ndarray]) -> np.ndarray:
    """Points of the unit cube, mapped to a sphere of as many dimensions so that volumes keep their proportions."""
    angle = 2 * np.pi * cube[-1]
    points = np.array([np.cos(angle), np.sin(angle)])
    for share in cube[-2::-1]:
        shape = len(points) / 2
        height = 2 * betaincinv(shape, shape, share) - 1
        points = np.vstack([points * np.sqrt(1 - height**2), height])
    return points


class NormalMaximum:
    """The largest of standard normal variables that have this correlation, or if `absolute`, of their sizes."""

    def __init__(self, correlation: np.ndarray, absolute: bool) -> None:
        values, vectors = np.linalg.eigh(correlation)
        kept = values > _LEAST_EIGENVALUE
        self._rank = int(kept.sum())
        self._sides = 1 + absolute
        self._count = len(correlation)
        # The variables are a random radius times their projections on a random direction.
        projections = vectors[:, kept] * np.sqrt(values[kept]) @ _directions(self._rank)
        if absolute:
            self._largest = np.abs(projections).max(axis=0)
        else:
            self._largest = np.append(projections.max(axis=0), -projections.min(axis=0))

    def tail(self, z: float) -> float:
        """The chance that it is at least `z`."""
        same_side = self._largest[self._largest > 0 if z >= 0 else self._largest < 0]
        further = chdtrc(self._rank, (z / same_side) ** 2).sum() / len(self._largest)
        single = self._sides * ndtr(-z)
        # Far into the tail few directions count, and Bonferroni's bounds are the better guide.
        return float(np.clip(further if z >= 0 else 1 - further, single, min(self._count * single, 1)))
