"""Learners that fit each column to the gradient, by a line or a spline, and keep the one that fits best."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from survstat.learners.boost.learner import AdditiveFunction, BaseLearner, Booster
from survstat.linear.standardise import standardise
from survstat.results.codecs import (
    Array,
)
from survstat.results.saving import saved

SAVED_COLUMNS = Array("used", least=0, most="columns - 1", dtype=np.intp, order="rising")
_TINY = 1e-300  # the least divisor, so that a step on no information is 0
_LEAST_VARIANCE = 1e-10  # of a standardised column in a fold, below which it is constant there


def step_length(slope: np.ndarray, information: np.ndarray, typical: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Binder and Schumacher's: a Newton step, with a penalty that cuts it to `rate` if its information is `typical`."""
    return -slope / (information + (1 / rate - 1) * typical + _TINY)


class ComponentwiseBooster(Booster):
    """A round moves one score, by the column whose fit to its gradient explains most."""

    def __init__(
        self, n: int, rates: np.ndarray, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray
    ) -> None:
        self._rates = rates
        self._train = slice(None) if train is None else train
        self._held = held
        self._sums = np.zeros((len(rates), n))
        self._padded = np.zeros((len(rates), n))
        self._own_weights = weights
        self._total = weights.sum()
        self.weights = np.zeros(n)
        self.weights[self._train] = weights
        self.moves: list[tuple[int, int, np.ndarray, float]] = []  # the score, the column, its coefficients, the gain

    @abstractmethod
    def fits(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores x columns: the least-squares coefficients of each column, and the sum of squares that they explain."""

    @abstractmethod
    def values(self, column: int, coefficients: np.ndarray) -> np.ndarray:
        """That fit in every row."""

    def step(self, gradient: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._padded[:, self._train] = gradient
        coefficients, explained = self.fits(self._padded)
        typical = np.maximum(curvature.sum(axis=1) / self._total, _TINY)
        merits = explained * (self._rates / typical)[:, None]
        if merits.max(initial=0) > 0:
            k, j = divmod(int(merits.argmax()), merits.shape[1])
            values = self.values(j, coefficients[k, j])
            own = values[self._train]
            squares = own * own
            slope = own @ gradient[k]
            information = squares @ curvature[k]
            size = squares @ self._own_weights
            if size > 0:
                length = step_length(min(slope, size), information, typical[k] * size, self._rates[k])
                self._sums[k] += length * values
                self.moves.append((k, j, length * coefficients[k, j], -length * (slope + length * information / 2)))
        return self._sums[:, self._train], self._sums[:, self._held]

    def totals(self, rounds: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Scores x columns of summed coefficients, and each column's gain."""
        coefficients = np.zeros((len(self._rates), *shape))
        gains = np.zeros(shape[0])
        for k, j, move, gain in self.moves[:rounds]:
            coefficients[k, j] += move
            gains[j] += max(gain, 0)
        return coefficients, gains


@dataclass(frozen=True, eq=False)
class Lines(AdditiveFunction):
    """slopes @ (x[:, columns] - centres), where `slopes` is scores x those columns."""

    columns: np.ndarray = field(metadata=saved(SAVED_COLUMNS))
    centres: np.ndarray = field(metadata=saved(Array("used")))
    slopes: np.ndarray = field(metadata=saved(Array("boosted", "used")))

    def add(self, x: np.ndarray, out: np.ndarray) -> None:
        if len(self.columns):
            out += self.slopes @ self._centred(x).T

    def _centred(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.columns] - self.centres


class LinearLearner(BaseLearner):
    """Componentwise least squares on the `columns` of `x`, in the rows of `order`."""

    def __init__(self, x: np.ndarray, order: np.ndarray, columns: np.ndarray, rates: np.ndarray) -> None:
        features, self.moments = standardise(x.T[columns].take(order, axis=1).T, np.ones(len(order)), True)
        self.features = features[1:]
        self.columns = columns
        self.rates = rates
        self.width = x.shape[1]

    def booster(self, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray, seed: int) -> Booster:
        return _LineBooster(self, train, held, weights)


class _LineBooster(ComponentwiseBooster):
    """Each line passes through the weighted mean of its column in the training rows."""

    def __init__(self, learner: LinearLearner, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray) -> None:
        self._learner = learner
        features = learner.features
        super().__init__(features.shape[1], learner.rates, train, held, weights)
        self._means = features @ self.weights / self._total
        squares = np.einsum("ij,ij,j->i", features, features, self.weights) - self._total * self._means**2
        self._inverse = np.divide(1, squares, out=np.zeros_like(squares), where=squares > _LEAST_VARIANCE * self._total)

    def fits(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        products = gradient @ self._learner.features.T - gradient.sum(axis=1, keepdims=True) * self._means
        return products * self._inverse, products**2 * self._inverse

    def values(self, column: int, coefficients: np.ndarray) -> np.ndarray:
        return (self._learner.features[column] - self._means[column]) * coefficients

    def result(self, rounds: int) -> tuple[list[AdditiveFunction], np.ndarray]:
        learner = self._learner
        moments = self._learner.moments
        slopes, gains = self.totals(rounds, learner.columns.shape)
        used = slopes.any(axis=0)
        centres = moments.mean + self._means * moments.sd
        lines = Lines(learner.columns[used], centres[used], slopes[:, used] / moments.sd[used])
        return [lines], np.bincount(learner.columns, gains, learner.width)
