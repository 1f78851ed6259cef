"""The fitted function, from a row of the design to a score, and the features that it is fitted on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.learners.svm.kernels import Embedding, Kernel
from survstat.learners.svm.options import Options
from survstat.linear.standardise import standardise
from survstat.optimize.ridge import by_blocks

EXACT_ROWS = 2500  # up to this many, every row is a landmark by default
_LANDMARKS = 500
_GAMMA = 0.25  # over the total variance: a Gaussian whose deviation is the typical distance between two rows
# Rows x landmarks
_USUAL_CELLS = 200_000_000
_MOST_CELLS = 500_000_000
_MOST_FEATURES = 5000
_BLOCK_CELLS = 500_000


@dataclass(frozen=True, eq=False)
class Machine:
    """With z = (x - centre) * multiplier, a score is `intercept` plus `weights` times z, or times K(z, landmarks)."""

    centre: np.ndarray
    multiplier: np.ndarray
    kernel: Kernel | None
    landmarks: np.ndarray
    weights: np.ndarray
    intercept: float

    def scores(self, x: np.ndarray, thread_pool: ThreadPool) -> np.ndarray:
        if self.kernel is None:
            slopes = self.weights * self.multiplier
            size = _BLOCK_CELLS // max(len(self.weights), 1) + 1
            parts = by_blocks(lambda rows: (x[rows] - self.centre) @ slopes, len(x), size, thread_pool)
            return np.concatenate(parts) + self.intercept
        z = (x - self.centre) * self.multiplier
        return self.kernel.scores(z, self.landmarks, self.weights, thread_pool) + self.intercept

    def checked(self, columns: int) -> Self:
        """Itself, if its arrays, as read from a file, fit each other."""
        width = columns if self.kernel is None else len(self.landmarks)
        parts = self.centre, self.multiplier, self.weights, self.landmarks
        if [part.shape for part in parts] != [(columns,), (columns,), (width,), (len(self.landmarks), columns)]:
            raise ValueError("its arrays do not match its formula")
        if not all(np.isfinite(part).all() for part in parts):
            raise ValueError("its arrays are not finite")
        return self


def _scaled(x: np.ndarray, weights: np.ndarray, standardize: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Each column's centre and multiplier, and the total variance that results.

    A column of two values is set 2 apart, as a balanced one would be. At unit variance a rare level would lie far
    from all the other rows, and a factor would outweigh a number as many times as it has levels.
    """
    moments = standardise(x, weights, False)[1]
    sd = moments.sd * np.sqrt(1 - 1 / len(x))
    low = x.min(axis=0)
    high = x.max(axis=0)
    scale = np.where(((x == low) | (x == high)).all(axis=0), (high - low) / 2, sd)
    varies = (sd > 0) & (low < high)
    multiplier = varies / np.where(varies, scale, 1) if standardize else np.ones(len(sd))
    return moments.mean, multiplier, float(((sd * multiplier) ** 2).sum())


def _landmark_count(wanted: int | None, n: int) -> int:
    if wanted is None:
        return n if n <= EXACT_ROWS else max(min(_LANDMARKS, _USUAL_CELLS // n), 20)
    if n * min(wanted, n) > _MOST_CELLS:
        raise InputError(
            f"{n:,} rows x {wanted:,} landmarks is above survsvm's limit of {_MOST_CELLS:,}: "
            f"give landmarks of at most {_MOST_CELLS // n:,}"
        )
    return wanted


class Space:
    """Features whose coefficients have the plain penalty |w|^2 / 2.

    Attributes:
        order: Of the rows in `features`.
        features: Rows x features.
        exact: Whether their inner products are the kernel's, rather than a low-rank approximation.
    """

    def __init__(
        self,
        x: np.ndarray,
        weights: np.ndarray,
        options: Options,
        standardize: bool,
        random: np.random.Generator,
        thread_pool: ThreadPool,
    ) -> None:
        n, p = x.shape
        linear = options.kernel == "linear"
        if linear and min(n, p) > _MOST_FEATURES:
            raise InputError(f"survsvm takes up to {_MOST_FEATURES:,} rows or columns, but has {n:,} and {p:,}")
        most = 0 if linear else _landmark_count(options.landmarks, n)
        centre, multiplier, variance = _scaled(x, weights, standardize)
        if options.kernel == "poly" and not standardize:  # the one kernel that depends on the origin
            centre = np.zeros(p)
        z = x - centre
        z *= multiplier
        self._blank = Machine(centre, multiplier, None, np.zeros((0, p)), np.zeros(p), 0.0)
        self.features = z
        self.exact = True
        self.order: np.ndarray | slice = slice(None)
        self._to_weights: Callable[[np.ndarray], np.ndarray] = np.array
        if not linear:
            gamma = options.gamma or _GAMMA / max(variance or 1.0, 1e-200)
            kernel = options.kernel_with(gamma)
            embedding = Embedding(kernel, z, weights, most, random, thread_pool)
            self.order = embedding.order
            self.features = embedding.features
            self.exact = embedding.exact
            self._to_weights = embedding.landmark_weights
            self._blank = replace(self._blank, kernel=kernel, landmarks=embedding.landmarks)
        elif p > n:
            axes, turned = np.linalg.qr(z.T)  # the optimum is a combination of the rows
            self.features = turned.T
            self._to_weights = axes.dot

    def machine(self, w: np.ndarray, intercept: float) -> Machine:
        return replace(self._blank, weights=self._to_weights(w), intercept=float(intercept))
