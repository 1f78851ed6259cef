"""The posterior covariance of a self-tuned MTLR's parameters, in the coordinates of `tuned.Mode`.

The parameters are the biases of the cells, and then each feature's coefficients, feature by feature.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import linalg

from survstat.curves.deviations import covariance_root
from survstat.models.mtlr.curvature import Curvature
from survstat.models.mtlr.tuned import Mode
from survstat.results.codecs import Array
from survstat.results.saving import Reader, saved

MOST_EXACT = 1200  # coefficients. The exact Hessian costs their square for each row, and in the saved file
_LEAST_BIAS_PRECISION = 0.5  # of a cell with next to no events, whose log probability is far from normal
_LEAST_EIGENVALUE = 1e-3  # of a Hessian that is not positive definite, as at a fit that was stopped early


def saved_cells(file: Reader) -> int:
    """Each cause has a cell for every time point, and they share the open bin."""
    return file.sizes["event_types"] * len(file["time_points"]) + 1


def _saved_parameters(file: Reader) -> int:
    return saved_cells(file) + file.sizes["columns"] * len(file["basis"])


def saved_class(file: Reader) -> type:
    return ExactCovariance if file.has_array("covariance") else KroneckerCovariance


def is_exact(mode: Mode) -> bool:
    return mode.coefficients.size <= MOST_EXACT


def score_crossproduct(curvature: Curvature, features: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The sum of the outer products of the rows' weighted gradients: the middle of a sandwich."""
    in_cells = curvature.gradient * curvature.weights
    in_coefficients = (features[:, None] * (basis @ in_cells)).reshape(-1, in_cells.shape[1])
    gradients = np.concatenate([in_cells, in_coefficients])
    return gradients @ gradients.T


def prior_precision(mode: Mode, likelihood: np.ndarray) -> np.ndarray:
    """What the prior adds to the Hessian of the `likelihood`."""
    cells = len(mode.biases)
    counts = mode.pseudo_events
    precision = np.diag(np.append(counts, np.ones(len(likelihood) - cells)))
    if counts.any():
        precision[:cells, :cells] -= np.outer(counts, counts) / counts.sum()
    on_biases = np.diag_indices(cells)
    lacking = _LEAST_BIAS_PRECISION - likelihood[on_biases] - precision[on_biases]
    # A constant added to every bias changes nothing. So a cell's floor holds it to the mean of the others, and that
    # direction is then given a unit precision.
    contrasts = np.eye(cells) - 1 / cells
    precision[:cells, :cells] += contrasts * np.maximum(lacking, 0) @ contrasts
    precision[:cells, :cells] += 1 / cells
    return precision


def inverse(precision: np.ndarray) -> np.ndarray:
    try:
        return linalg.cho_solve(linalg.cho_factor(precision), np.eye(len(precision)))
    except linalg.LinAlgError:
        values, vectors = linalg.eigh(precision)
        return vectors / np.maximum(np.abs(values), _LEAST_EIGENVALUE) @ vectors.T


def _quadratic(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """v' `matrix` v for each v along the middle axis of `vectors`."""
    return np.einsum("mkr,mkr->mr", matrix @ vectors, vectors)


@dataclass(frozen=True, eq=False)
class Covariance:
    """A subclass has the covariance itself. These are the coordinates, as in `Mode`."""

    centre: np.ndarray = field(metadata=saved(Array("columns")))
    multiplier: np.ndarray = field(metadata=saved(Array("columns")))
    basis: np.ndarray = field(metadata=saved(Array("shapes", saved_cells)))

    def _variance(self, features: np.ndarray, in_cells: np.ndarray, in_terms: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def blocks(self, columns: np.ndarray) -> np.ndarray:
        """For each row of `columns`, the covariance of those features' coefficients."""
        raise NotImplementedError

    def _directions(self, features: np.ndarray) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def directions(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """How the rows' scores (cells x rows) change along each independent direction, for one standard error."""
        return self._directions((x - self.centre) * self.multiplier)

    def squared_error(self, x: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The variance of functions of each row's scores, from their `gradients` (functions x cells x rows)."""
        return self._variance((x - self.centre) * self.multiplier, gradients, self.basis @ gradients)


@dataclass(frozen=True, eq=False)
class ExactCovariance(Covariance):
    covariance: np.ndarray = field(metadata=saved(Array(_saved_parameters, _saved_parameters)))

    def _variance(self, features: np.ndarray, in_cells: np.ndarray, in_terms: np.ndarray) -> np.ndarray:
        terms, cells = self.basis.shape
        rows, count = features.shape
        by_feature = self.covariance[cells:].reshape(count, terms * len(self.covariance))
        # The covariance of each row's combination of the coefficients with every parameter, and then with itself.
        with_all = (features @ by_feature).reshape(rows, terms, len(self.covariance))
        with_itself = np.einsum("rjfk,rf->rjk", with_all[..., cells:].reshape(rows, terms, count, terms), features)
        pulled = 2 * with_all[..., :cells] @ in_cells.T + with_itself @ in_terms.T
        return _quadratic(self.covariance[:cells, :cells], in_cells) + (pulled * in_terms.T).sum(axis=1).T

    def _directions(self, features: np.ndarray) -> Iterator[np.ndarray]:
        terms, cells = self.basis.shape
        for direction in covariance_root(self.covariance):
            yield direction[:cells, None] + self.basis.T @ (features @ direction[cells:].reshape(-1, terms)).T

    def blocks(self, columns: np.ndarray) -> np.ndarray:
        terms, cells = self.basis.shape
        positions = (cells + columns[..., None] * terms + np.arange(terms)).reshape(-1, columns.shape[1] * terms)
        return self.covariance[positions[:, :, None], positions[:, None, :]]


@dataclass(frozen=True, eq=False)
class KroneckerCovariance(Covariance):
    """For many features. The biases are taken as independent of the coefficients, whose Hessian is a Kronecker product.

    `learnt` is the share of the prior's variance that the data remove, along each pair of axes.
    """

    bias_covariance: np.ndarray = field(metadata=saved(Array(saved_cells, saved_cells)))
    feature_axes: np.ndarray = field(metadata=saved(Array("columns", "rank")))
    term_axes: np.ndarray = field(metadata=saved(Array("shapes", "shapes")))
    learnt: np.ndarray = field(metadata=saved(Array("rank", "shapes")))

    @classmethod
    def of(cls, mode: Mode, bias_covariance: np.ndarray) -> Self:
        values, term_axes = np.linalg.eigh(mode.information)
        information = np.outer(mode.axes.variances, np.maximum(values, 0))
        learnt = information / (1 + information)
        return cls(mode.centre, mode.multiplier, mode.basis, bias_covariance, mode.axes.vectors, term_axes, learnt)

    def _variance(self, features: np.ndarray, in_cells: np.ndarray, in_terms: np.ndarray) -> np.ndarray:
        left = (features**2).sum(axis=1, keepdims=True) - (features @ self.feature_axes) ** 2 @ self.learnt
        from_coefficients = np.einsum("mjr,rj->mr", (self.term_axes.T @ in_terms) ** 2, left)
        return _quadratic(self.bias_covariance, in_cells) + from_coefficients

    def _directions(self, features: np.ndarray) -> Iterator[np.ndarray]:
        for direction in covariance_root(self.bias_covariance):
            yield np.outer(direction, np.ones(len(features)))
        along_axes = features @ self.feature_axes
        for in_cells, learnt in zip(self.term_axes.T @ self.basis, self.learnt.T, strict=True):
            for in_rows in (features - along_axes * (1 - np.sqrt(1 - learnt)) @ self.feature_axes.T).T:
                yield np.outer(in_cells, in_rows)

    def blocks(self, columns: np.ndarray) -> np.ndarray:
        axes = self.feature_axes[columns]
        removed = np.stack([axes * share @ axes.swapaxes(1, 2) for share in self.learnt.T], axis=-1)
        removed = np.einsum("bfgl,jl,kl->bfjgk", removed, self.term_axes, self.term_axes, optimize=True)
        size = columns.shape[1] * len(self.term_axes)
        return np.eye(size) - removed.reshape(len(columns), size, size)
