"""Kernels, and features whose inner products reproduce them, so that a kernel machine is a linear one."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from survstat._util.ordering import distinct_rows
from survstat._util.threads import ThreadPool
from survstat.optimize.ridge import by_blocks, invert_triangle, times_triangle

KERNELS = ("linear", "rbf", "poly")
MOST_LANDMARKS = 5000
_BLOCK_CELLS = 250_000  # kernel values at a time, which stay in the cache
_LEAST_EXPONENT = -100  # tinier kernel values change no sum, and only slow the processor
_REDUNDANT = 1e-10  # a landmark is dropped when the others explain all but this share of its own kernel value
_FAR = 1e20  # a product is held within this, so that its powers stay finite


@dataclass(frozen=True)
class Kernel:
    """exp(-gamma |a - b|^2) for "rbf", and (gamma a'b + coef0)^degree for "poly"."""

    name: str
    gamma: float
    degree: int
    coef0: float

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.name == "poly":
            base = np.clip(a @ (self.gamma * b.T) + self.coef0, -_FAR, _FAR)
            power = base.copy()
            for _ in range(self.degree - 1):
                power *= base
            return power
        exponent = a @ (2 * self.gamma * b.T)
        exponent -= self.gamma * np.einsum("ij,ij->i", a, a)[:, None]
        exponent -= self.gamma * np.einsum("ij,ij->i", b, b)
        return np.exp(np.clip(exponent, _LEAST_EXPONENT, 0, out=exponent), out=exponent)

    def __str__(self) -> str:
        more = f", degree {self.degree}, coef0 {self.coef0:g}" if self.name == "poly" else ""
        return f"{self.name}, gamma {self.gamma:.3g}{more}"

    def scores(self, z: np.ndarray, landmarks: np.ndarray, weights: np.ndarray, thread_pool: ThreadPool) -> np.ndarray:
        """The weighted sum of the kernel at the landmarks, for each row of `z`."""
        distinct, place = distinct_rows([np.zeros(len(z)), *z.T])  # so that equal rows tie, whatever the rounding
        z = z[distinct]
        size = _BLOCK_CELLS // max(len(landmarks), 1) + 1
        parts = by_blocks(lambda rows: self(z[rows], landmarks) @ weights, len(z), size, thread_pool)
        return np.concatenate(parts)[place]


class NystromEmbedding:
    """Nyström's features for the rows `z`. With every distinct row as a landmark they give the kernel exactly.

    See "Kernels" in docs/methods/svm.md.

    Attributes
    ----------
    order : ndarray
        Of the rows. It makes the features of an exact kernel triangular, which halves the work on them.
    features : ndarray
        Those rows x landmarks.
    landmarks : ndarray
        Rows of `z`: at most `most`, drawn in proportion to `weights`, less those that add nothing.
    exact : bool
        Whether no row was left out of the draw.
    """

    def __init__(
        self,
        kernel: Kernel,
        z: np.ndarray,
        weights: np.ndarray,
        most: int,
        rng: np.random.Generator,
        thread_pool: ThreadPool,
    ) -> None:
        # A projection puts the distinct rows in an order of their own, so the draw does not depend on the data's.
        keys = np.zeros(len(z))
        for column, factor in zip(z.T, np.random.default_rng(0).random(len(z.T)) + 1, strict=True):
            keys += factor * column
        _, chosen, place = np.unique(keys, return_index=True, return_inverse=True)
        self.exact = len(chosen) <= most
        if not self.exact:
            # The first to arrive, at exponential times, are a draw in proportion to the rates.
            waits = rng.exponential(size=len(chosen)) / np.bincount(place, weights)
            chosen = chosen[np.sort(np.argpartition(waits, most)[:most])]
        points = z[chosen]
        size = _BLOCK_CELLS // len(chosen) + 1
        gram = np.concatenate(by_blocks(lambda rows: kernel(points[rows], points), len(points), size, thread_pool))
        lengths = np.sqrt(gram.diagonal())
        lengths[lengths == 0] = 1
        if kernel.name == "poly":
            gram /= lengths
            gram /= lengths[:, None]
        np.fill_diagonal(gram, gram.diagonal().round())  # rounding must not choose the first pivot
        upper, pivots, rank, _ = linalg.lapack.dpstrf(gram.T, tol=_REDUNDANT, overwrite_a=True)
        pivots -= 1
        lower = np.tril(upper.T[:, :rank])
        lower *= lengths[pivots, None]
        self.landmarks = points[pivots[:rank]]
        self._root = lower[:rank]
        self.order = np.arange(len(z))
        if self.exact:
            place = pivots.argsort()[place]
            self.order = place.argsort(kind="stable")
            self.features = lower if len(z) == len(lower) else lower[place[self.order]]
            return
        self.features = np.empty((len(z), rank))
        inverse = invert_triangle(self._root.T)

        def fill(rows: slice) -> np.ndarray:
            self.features[rows] = times_triangle(kernel(z[rows], self.landmarks), inverse)
            return self.features[rows]

        by_blocks(fill, len(z), size, thread_pool)

    def landmark_weights(self, w: np.ndarray) -> np.ndarray:
        """The weights on the kernel at the landmarks that give the same scores as `w` on the features."""
        return linalg.solve_triangular(self._root.T, w, check_finite=False)
