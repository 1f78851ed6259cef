"""The fitted function, from a row of the design to a score, and the features that it is fitted on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from survstat._util.arguments import number
from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.learners.svm.kernels import Kernel, NystromEmbedding
from survstat.learners.svm.options import SVMOptions
from survstat.linear.matrix import DesignMatrix
from survstat.linear.standardise import Moments
from survstat.results.codecs import (
    Array,
    Derived,
    Number,
)
from survstat.results.saving import Reader, require, saved

EXACT_ROWS = 2500  # up to this many, every row is a landmark by default
_LANDMARKS = 500  # by default, above that
_LEAST_LANDMARKS = 20
_GAMMA = 0.25  # over the total variance: a Gaussian whose deviation is the typical distance between two rows
_LEAST_VARIANCE = 1e-200  # by which that is divided
# Rows x landmarks, at 8 bytes each
_USUAL_CELLS = 200_000_000
_MOST_CELLS = 500_000_000
_MOST_FEATURES = 5000  # of a linear model, whose Hessian is dense


def _saved_kernel(file: Reader) -> Kernel | None:
    options = file["options"]
    return None if options.kernel == "linear" else options.kernel_with(number("gamma", options.gamma))


@dataclass(frozen=True, eq=False)
class DecisionFunction:
    """With z = (x - centre) * multiplier, a score is `intercept` plus `weights` times z, or times K(z, landmarks)."""

    centre: np.ndarray = field(metadata=saved(Array("columns")))
    multiplier: np.ndarray = field(metadata=saved(Array("columns")))
    kernel: Kernel | None = field(metadata=saved(Derived(_saved_kernel)))
    landmarks: np.ndarray = field(metadata=saved(Array(None, "columns")))
    weights: np.ndarray = field(metadata=saved(Array(None)))
    intercept: float = field(metadata=saved(Number()))

    def scores(self, x: np.ndarray, thread_pool: ThreadPool) -> np.ndarray:
        if self.kernel is None:
            matrix = DesignMatrix.of(x).centred(self.centre)
            return matrix.matvec(self.weights * self.multiplier, thread_pool) + self.intercept
        z = (x - self.centre) * self.multiplier
        return self.kernel.scores(z, self.landmarks, self.weights, thread_pool) + self.intercept

    def _check_saved(self, file: Reader) -> None:
        width = len(self.centre) if self.kernel is None else len(self.landmarks)
        require(len(self.weights) == width, "its weights do not match its formula")


def _scaled(x: np.ndarray, weights: np.ndarray, standardize: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Each column's centre and multiplier, and the total variance that results.

    A column of two values is set 2 apart, as a balanced one would be. At unit variance a rare level would lie far
    from all the other rows, and a factor would outweigh a number as many times as it has levels.
    """
    moments = Moments.of(x, weights, sample=False)
    sd = moments.sd
    low = x.min(axis=0)
    high = x.max(axis=0)
    scale = np.where(((x == low) | (x == high)).all(axis=0), (high - low) / 2, sd)
    varies = (sd > 0) & (low < high)
    multiplier = varies / np.where(varies, scale, 1) if standardize else np.ones(len(sd))
    return moments.mean, multiplier, float(((sd * multiplier) ** 2).sum())


def _landmark_count(wanted: int | None, n: int) -> int:
    if wanted is None:
        return n if n <= EXACT_ROWS else max(min(_LANDMARKS, _USUAL_CELLS // n), _LEAST_LANDMARKS)
    if n * min(wanted, n) > _MOST_CELLS:
        raise InputError(
            f"{n:,} rows x {wanted:,} landmarks is above survsvm's limit of {_MOST_CELLS:,}: "
            f"give landmarks of at most {_MOST_CELLS // n:,}"
        )
    return wanted


class FeatureSpace:
    """Features whose coefficients have the plain penalty |w|^2 / 2.

    Attributes
    ----------
    order : ndarray
        Of the rows in `features`.
    features : ndarray
        Rows x features.
    exact : bool
        Whether their inner products are the kernel's, rather than a low-rank approximation.
    """

    def __init__(
        self,
        x: np.ndarray,
        weights: np.ndarray,
        options: SVMOptions,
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
        self._blank = DecisionFunction(centre, multiplier, None, np.zeros((0, p)), np.zeros(p), 0.0)
        self.features = z
        self.exact = True
        self.order = np.arange(n)
        self._to_weights: Callable[[np.ndarray], np.ndarray] = np.array
        if not linear:
            gamma = options.gamma or _GAMMA / max(variance or 1.0, _LEAST_VARIANCE)
            kernel = options.kernel_with(gamma)
            embedding = NystromEmbedding(kernel, z, weights, most, random, thread_pool)
            self.order = embedding.order
            self.features = embedding.features
            self.exact = embedding.exact
            self._to_weights = embedding.landmark_weights
            self._blank = replace(self._blank, kernel=kernel, landmarks=embedding.landmarks)
        elif p > n:
            axes, turned = np.linalg.qr(z.T)  # the optimum is a combination of the rows
            self.features = turned.T
            self._to_weights = axes.dot

    def decision_function(self, w: np.ndarray, intercept: float) -> DecisionFunction:
        """The function of a row of the design that gives the same scores as `w` on the features."""
        return replace(self._blank, weights=self._to_weights(w), intercept=float(intercept))
