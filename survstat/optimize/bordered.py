"""Factoring a Hessian whose large part, that of nested random effects, is nearly diagonal.

See "Many levels" in docs/methods/random-effects.md.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from survstat.optimize.cholesky import Cholesky


def eliminate(matrix: sparse.csr_array, sizes: Sequence[int]) -> tuple[sparse.csr_array, np.ndarray]:
    """A sparse U and the pivots d for which U' matrix U = diag(d).

    The rows are the levels of terms of these `sizes`, each nested in the next, so that nothing fills in.
    """
    identity = sparse.eye_array(matrix.shape[0], format="csr")
    basis = identity
    first = 0
    for stop in np.cumsum(sizes[:-1]):
        own = sparse.coo_array(matrix[first:stop, stop:])
        rows = own.row + first
        multipliers = own.data / matrix.diagonal()[rows]
        step = identity - sparse.csr_array((multipliers, (rows, own.col + stop)), shape=matrix.shape)
        matrix = sparse.csr_array(step.T @ matrix @ step)
        basis = basis @ step
        first = stop
    return basis, matrix.diagonal()


class BorderedFactor:
    """The factor of [[A, B], [B', C]], where A is sparse and the border C is small. It serves as a `Cholesky` does.

    Parameters
    ----------
    inner, border : ndarray of int
        The positions, among all the parameters, of the rows of A and of C.
    basis, pivots
        What `eliminate` gives for A; or None and its diagonal, if it has nothing else.
    cross, corner : ndarray
        B and C.
    free : ndarray of bool
        The rows of C that are not held at 0.
    size : int
        How many parameters there are. Any positions from there on are integrated out.

    Attributes
    ----------
    schur : ndarray
        C - B' A^-1 B, which is the information in the border once the rest is profiled out.
    """

    def __init__(
        self,
        inner: np.ndarray,
        border: np.ndarray,
        basis: sparse.csr_array | None,
        pivots: np.ndarray,
        cross: np.ndarray,
        corner: np.ndarray,
        free: np.ndarray,
        size: int,
    ) -> None:
        self.inner = inner
        self.border = border
        self.pivots = pivots
        self.basis = basis
        self._scales = pivots**-0.5
        whitened = self._whiten_inner(cross)
        self.schur = corner - whitened.T @ whitened
        self._regression = self._unwhiten_inner(whitened)
        self._factor = Cholesky.forced(self.schur, free)
        self.definite = self._factor.definite
        self._size = size

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in whitened coordinates."""
        padded = np.zeros(len(self.inner) + len(self.border))
        padded[: self._size] = gradient
        inner = padded[self.inner]
        border = self._factor.whiten(padded[self.border] - inner @ self._regression)
        return np.concatenate([self._whiten_inner(inner), border])

    def unwhiten(self, step: np.ndarray) -> np.ndarray:
        """A step in whitened coordinates, as a change in the parameters."""
        count = len(self.inner)
        border = self._factor.unwhiten(step[count:])
        return self._joined(self._unwhiten_inner(step[:count]) - self._regression @ border, border)

    @cached_property
    def _border_covariance(self) -> np.ndarray:
        return self._factor.inverse()

    @cached_property
    def variances(self) -> np.ndarray:
        """The diagonal of the inverse."""
        passed_on = np.einsum("ij,ij->i", self._regression @ self._border_covariance, self._regression)
        own = 1 / self.pivots if self.basis is None else self.basis.power(2) @ (1 / self.pivots)
        return self._joined(own + passed_on, self._border_covariance.diagonal())

    def columns(self, count: int) -> np.ndarray:
        """The columns of the inverse for the first `count` rows of the border."""
        border = self._border_covariance[:, :count]
        return self._joined(-self._regression @ border, border)

    def _whiten_inner(self, values: np.ndarray) -> np.ndarray:
        """R' times a vector or a matrix, where R R' is the inverse of A."""
        values = values if self.basis is None else self.basis.T @ values
        return (values.T * self._scales).T

    def _unwhiten_inner(self, values: np.ndarray) -> np.ndarray:
        """R times a vector or a matrix."""
        values = (values.T * self._scales).T
        return values if self.basis is None else self.basis @ values

    def _joined(self, inner: np.ndarray, border: np.ndarray) -> np.ndarray:
        result = np.empty((len(inner) + len(border), *border.shape[1:]))
        result[self.inner] = inner
        result[self.border] = border
        return result[: self._size]
