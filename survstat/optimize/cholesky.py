"""Cholesky factors of Hessians, scaled first so that the parameters' units do not matter."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack, qr

ALIASED = 1.8e-12  # the share of a column's information that must be its own: R's toler.chol
_LEAST_EIGENVALUE = 1e-10  # at a unit diagonal, those nearer to 0 are rounding error, and have no sign
_PANEL = 128  # columns that `aliased_columns` brings up to date by one matrix product


@dataclass(frozen=True, eq=False)
class Cholesky:
    """H = D L L' D, for the rows and columns of a symmetric matrix H that are `free`. D gives L L' a unit diagonal.

    Vectors and matrices that go in or come out have a place for every parameter, and 0 in those that are not free.
    Only whitened vectors, in whose coordinates H is the identity, have the free ones alone.
    """

    lower: np.ndarray  # L, in Fortran order
    units: np.ndarray  # the diagonal of D
    free: np.ndarray  # a mask
    definite: bool = True  # if not, this is the factor of a matrix that stands in for H

    @classmethod
    def of(cls, matrix: np.ndarray, free: np.ndarray | None = None, damping: float = 0) -> "Cholesky | None":
        """None unless the matrix is positive definite. `damping` is added in proportion to the diagonal."""
        free = np.ones(len(matrix), dtype=bool) if free is None else free
        scaled, units = _at_unit_diagonal(matrix, free, damping)
        lower, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
        return None if failed else cls(lower, units, free)

    @classmethod
    def forced(cls, matrix: np.ndarray, free: np.ndarray, damping: float = 0) -> "Cholesky":
        """As `of`. Where that fails, the eigenvalues are made positive, so that Newton's step still goes downhill."""
        factor = cls.of(matrix, free, damping)
        if factor is not None:
            return factor
        scaled, units = _at_unit_diagonal(matrix, free, damping)
        values, vectors = np.linalg.eigh(scaled)
        root = vectors * np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE))
        lower = np.asfortranarray(qr(root.T, mode="r", check_finite=False)[0].T)
        return cls(lower, units, free, definite=bool(values[0] > -_LEAST_EIGENVALUE))

    def has_full_rank(self, scale: np.ndarray) -> bool:
        """Whether each column has to itself more than the share `ALIASED` of its diagonal, and of its `scale`."""
        own = (self.lower.diagonal() * self.units) ** 2
        return bool((own > ALIASED * np.maximum(self.units**2, scale[self.free])).all())

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in whitened coordinates. Its squared length is gradient' H^-1 gradient."""
        return self._solve(gradient[self.free] / self.units, transposed=False)

    def unwhiten(self, step: np.ndarray) -> np.ndarray:
        """A step in whitened coordinates, as a change in the parameters."""
        result = np.zeros(len(self.free))
        result[self.free] = self._solve(step, transposed=True) / self.units
        return result

    def inverse(self) -> np.ndarray:
        """H^-1, exactly symmetric."""
        if not len(self.units):
            return np.zeros((len(self.free),) * 2)
        triangle = lapack.dtrtri(self.lower, lower=True)[0]
        triangle /= self.units
        triangle = lapack.dlauum(triangle, lower=True, overwrite_c=True)[0]
        if not self.free.all():
            own = triangle
            triangle = np.zeros((len(self.free),) * 2)
            triangle[np.ix_(self.free, self.free)] = own
            del own  # so that no more than two such matrices are held
        inverse = triangle + triangle.T
        np.fill_diagonal(inverse, triangle.diagonal())
        return inverse

    def _solve(self, vector: np.ndarray, transposed: bool) -> np.ndarray:
        return blas.dtrsv(self.lower, vector, lower=True, trans=transposed) if len(vector) else vector


def _at_unit_diagonal(matrix: np.ndarray, free: np.ndarray, damping: float) -> tuple[np.ndarray, np.ndarray]:
    """A scaled copy of the free rows and columns, and what each was divided by."""
    units = np.sqrt(np.abs(matrix.diagonal()[free]))
    units[units == 0] = 1
    scaled = matrix.astype(float) if free.all() else matrix[np.ix_(free, free)].astype(float, copy=False)
    scaled /= units
    scaled /= units[:, None]
    if damping:
        np.fill_diagonal(scaled, scaled.diagonal() + damping)
    return scaled, units


def aliased_columns(information: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """As in R, the columns that add nothing to those before them. `scale` is a typical diagonal.

    This is Cholesky's method, passing over each column whose pivot is next to nothing.
    """
    aliased = information.diagonal() == 0
    aliased[aliased] = ~information[aliased].any(axis=1)
    factor = Cholesky.of(information, ~aliased)
    if factor is not None and factor.has_full_rank(scale):
        return aliased
    units = np.sqrt(np.maximum(np.maximum(scale, information.diagonal()), np.finfo(float).tiny))
    lower = np.divide(information, units, order="F")
    lower /= units[:, None]
    for first in range(0, len(lower), _PANEL):
        stop = min(first + _PANEL, len(lower))
        lower[first:, first:stop] -= lower[first:, :first] @ lower[first:stop, :first].T
        for j in range(first, stop):
            column = lower[j:, j] - lower[j:, first:j] @ lower[j, first:j]
            pivot = column[0]
            aliased[j] = abs(pivot) <= ALIASED  # away from an optimum a pivot can be negative, which is no aliasing
            lower[j:, j] = column / np.sqrt(pivot) if pivot > ALIASED else 0
    return aliased
