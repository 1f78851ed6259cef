"""Componentwise penalised cubic splines."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from survstat.learners.boost.componentwise import SAVED_COLUMNS, ComponentwiseBooster
from survstat.learners.boost.learner import AdditiveFunction, BaseLearner, Booster
from survstat.results.codecs import Array
from survstat.results.saving import Reader, require, saved

SIZE = 16  # the most basis functions of a column
_DEGREE = 3
_KNOTS = SIZE - _DEGREE + 1  # the ends included
_FARTHEST = 1e300  # of a saved knot, so that their range is finite
_LEAST_SPACING = 1e-3  # of knots in the penalty, as a share of the median, so that nearly tied ones do not swamp it
_JITTER = 1e-9  # on the diagonal, for a column that is constant in a fold
_LOG_STRENGTHS = (-10.0, 12.0)  # from as good as no penalty to as good as a straight line
_BISECTIONS = 30
_LEAST_SHARE = 1e-10  # of a direction's curvature that the rows must give it, or its coefficient stays 0


def _knots(column: np.ndarray) -> np.ndarray:
    """Rising knots at quantiles, the ends included, and then the last again to make up the number."""
    places = np.linspace(0, len(column) - 1, _KNOTS).round().astype(np.intp)
    knots = np.unique(np.sort(column)[places])
    return np.pad(knots, (0, len(places) - len(knots)), "edge")


def _on_unit_range(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """From 0 at the first knot to 1 at the last. A spline is flat beyond its ends."""
    return (values.clip(knots[0], knots[-1]) - knots[0]) / (knots[-1] - knots[0])


def _unit_knots(knots: np.ndarray) -> np.ndarray:
    """As SciPy takes them."""
    return np.pad(np.unique(_on_unit_range(knots, knots)), _DEGREE, "edge")


def _roughness(knots: np.ndarray) -> np.ndarray:
    """The sum of squared changes in slope between coefficients, as a matrix. It leaves a straight line free."""
    count = len(knots) - _DEGREE - 1
    spacings = (knots[_DEGREE + 1 : -1] - knots[1:count]) / _DEGREE
    slopes = np.diff(np.eye(count, SIZE), axis=0) / np.maximum(spacings / np.median(spacings), _LEAST_SPACING)[:, None]
    changes = np.diff(slopes, axis=0)
    return changes.T @ changes + np.diag(np.arange(SIZE) >= count)


@dataclass(frozen=True, eq=False)
class Splines(AdditiveFunction):
    """A spline in each of `columns`, with a row of `knots`. `coefficients` is scores x columns x B-splines."""

    columns: np.ndarray = field(metadata=saved(SAVED_COLUMNS))
    knots: np.ndarray = field(
        metadata=saved(Array("used", _KNOTS, least=-_FARTHEST, most=_FARTHEST, order="not falling"))
    )
    coefficients: np.ndarray = field(metadata=saved(Array("boosted", "used", SIZE)))

    @cached_property
    def _functions(self) -> list[Any]:
        from scipy.interpolate import BSpline

        return [BSpline(_unit_knots(knots), self.coefficients[:, k].T, _DEGREE) for k, knots in enumerate(self.knots)]

    def add(self, x: np.ndarray, out: np.ndarray) -> None:
        for j, knots, function in zip(self.columns, self.knots, self._functions, strict=True):
            out += function(_on_unit_range(knots, x[:, j])).T

    def _check_saved(self, file: Reader) -> None:
        require((self.knots[:, 0] < self.knots[:, -1]).all(), "its knots do not rise")


class SplineLearner(BaseLearner):
    """For each of `columns` that varies, a smoother with `df` degrees of freedom, or as many as it has values."""

    def __init__(self, x: np.ndarray, order: np.ndarray, columns: np.ndarray, rates: np.ndarray, df: float) -> None:
        from scipy.interpolate import BSpline

        knots = np.array([_knots(x[:, j]) for j in columns]).reshape(-1, _KNOTS)
        varies = knots[:, 0] < knots[:, -1]
        self.columns = columns[varies]
        self.knots = knots[varies]
        self.rates = rates
        self.df = df
        self.n = len(order)
        self.width = x.shape[1]
        self.bases: list[Any] = []  # sparse: rows x B-splines
        self.penalties = np.empty((len(self.columns), SIZE, SIZE))
        for j, own, penalty in zip(self.columns, self.knots, self.penalties, strict=True):
            unit_knots = _unit_knots(own)
            basis = BSpline.design_matrix(
                _on_unit_range(own, x[:, j].take(order)), unit_knots, _DEGREE, extrapolate=True
            )
            penalty[:] = _roughness(unit_knots)
            basis.resize(len(order), SIZE)
            basis.eliminate_zeros()
            self.bases.append(basis.copy())
        self.transposed = [basis.T for basis in self.bases]

    def booster(self, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray, seed: int) -> Booster:
        return _SplineBooster(self, train, held, weights)


def _smoothers(grams: np.ndarray, penalties: np.ndarray, df: float) -> np.ndarray:
    """(gram + lambda penalty)^-1 for each column, at the lambda that makes its smoother's trace `df`.

    Those are the degrees of freedom of a `TermPenalty`, but a search for one at a time would be slow with thousands of
    columns. See "Splines" in docs/methods/boosting.md.
    """
    root = np.linalg.inv(np.linalg.cholesky(grams + penalties + _JITTER * np.eye(SIZE)))
    shares, vectors = np.linalg.eigh(root @ grams @ root.mT)
    shares = shares.clip(0, 1)
    vectors = root.mT @ vectors
    low = np.full((len(grams), 1), _LOG_STRENGTHS[0])
    high = np.full((len(grams), 1), _LOG_STRENGTHS[1])
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        inverse = 1 / (shares + np.exp(middle) * (1 - shares))
        rough = (shares * inverse).sum(axis=1, keepdims=True) > df
        low = np.where(rough, middle, low)
        high = np.where(rough, high, middle)
    return vectors * (inverse * (shares > _LEAST_SHARE))[:, None] @ vectors.mT


class _SplineBooster(ComponentwiseBooster):
    def __init__(self, learner: SplineLearner, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(learner.n, learner.rates, train, held, weights)
        self._learner = learner
        shares = self.weights / self._total
        self._grams = np.empty_like(learner.penalties)
        for gram, basis, transposed in zip(self._grams, learner.bases, learner.transposed, strict=True):
            gram[:] = transposed @ (basis.toarray() * shares[:, None])
        self._smoothers = _smoothers(self._grams, learner.penalties, learner.df)

    def fits(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_row = np.ascontiguousarray(gradient.T)
        products = np.array([basis @ by_row for basis in self._learner.transposed]).reshape(-1, SIZE, len(gradient))
        coefficients = self._smoothers @ products
        explained = (coefficients * (2 * products - self._grams @ coefficients)).sum(axis=1)
        return coefficients.transpose(2, 0, 1) / self._total, explained.T / self._total

    def values(self, column: int, coefficients: np.ndarray) -> np.ndarray:
        return self._learner.bases[column] @ coefficients

    def result(self, rounds: int) -> tuple[list[AdditiveFunction], np.ndarray]:
        learner = self._learner
        coefficients, gains = self.totals(rounds, (len(learner.columns), SIZE))
        used = coefficients.any(axis=(0, 2))
        splines = Splines(learner.columns[used], learner.knots[used], coefficients[:, used])
        return [splines], np.bincount(learner.columns, gains, learner.width)
