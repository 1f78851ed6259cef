"""A linear step beside each round's trees, which by themselves need many rows to learn a straight line."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.linalg.blas import daxpy

from survstat.learners.boost.binning import RARE
from survstat.learners.boost.componentwise import Lines, step_length
from survstat.learners.boost.learner import AdditiveFunction, BaseLearner, Booster
from survstat.linear.standardise import Moments
from survstat.results.codecs import (
    Array,
)
from survstat.results.saving import saved

_THRESHOLD = 0.5  # a column moves if its slope is this share of the steepest
_SAMPLE = 10_000  # rows, which find a column's bounds and deviation well enough
_USABLE_RANGES = (1e-150, 1e150)  # of a column whose variance neither underflows nor overflows
_ROUNDING = 1e-13  # of a column's values. Within a smaller range, its deviation may count as 0
_LEAST_RATE = 1e-12  # stands for 0, by which `step_length` would divide


@dataclass(frozen=True, eq=False)
class Trend(Lines):
    """Lines that are flat beyond `bounds`, which is 2 x columns. A missing value counts as the centre."""

    bounds: np.ndarray = field(metadata=saved(Array(2, "used")))

    @classmethod
    def mean(cls, parts: list[Self]) -> Self:
        return replace(parts[0], slopes=np.mean([part.slopes for part in parts], axis=0))

    def _centred(self, x: np.ndarray) -> np.ndarray:
        return _centre(x[:, self.columns], self.bounds, self.centres)


def _centre(values: np.ndarray, bounds: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Clip and centre `values` in place, and set the missing ones to 0."""
    values.clip(bounds[0], bounds[1], out=values)
    values -= centre
    values[np.isnan(values)] = 0
    return values


class WithTrend(BaseLearner):
    """The rounds of `trees`, with a step in those of `columns` that agree best with the gradient.

    The steps come in the first rounds, and then `every` so many, and are longer the rarer they are. The trees fit what
    a step leaves. `directions` is as for `TreeLearner`.
    """

    def __init__(
        self,
        trees: BaseLearner,
        x: np.ndarray,
        order: np.ndarray,
        columns: np.ndarray,
        rates: np.ndarray,
        every: int,
        directions: np.ndarray,
    ) -> None:
        sample = np.sort(x.T[np.ix_(columns, order[:: len(order) // _SAMPLE + 1])])
        known = np.count_nonzero(~np.isnan(sample), axis=1)
        tails = (RARE * known).astype(np.intp)
        bounds = np.take_along_axis(sample, np.c_[tails, known - 1 - tails], 1).T
        ranges = bounds[1] - bounds[0]
        ranges[ranges < _ROUNDING * np.abs(bounds[1])] = 0
        usable = (ranges > _USABLE_RANGES[0]) & (ranges < _USABLE_RANGES[1])
        bounds = bounds[:, usable]
        columns = columns[usable]
        sample = sample[usable].clip(*bounds[:, :, None])
        moments = Moments.of(sample.T, sample=False)
        centres = moments.mean
        self.sds = moments.sd
        self.features = np.empty((len(columns), len(order)))
        for k, row in enumerate(self.features):
            _centre(x[:, columns[k]].take(order, out=row, mode="clip"), bounds[:, k], centres[k])
            row *= 1 / self.sds[k]
        self.trend = Trend(columns, centres, np.zeros((len(rates), len(columns))), bounds)
        # A trend that changes with time is held back more than trees are.
        own = 1 - (1 - np.minimum(2 * rates**2 / rates[0], 1)) ** every
        self.trees = trees
        self.every = every
        self.rates = own.clip(_LEAST_RATE)
        self.directions = directions[columns]

    def booster(self, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray, seed: int) -> Booster:
        return _TrendBooster(
            self, self.trees.booster(train, held, weights, seed), slice(None) if train is None else train, held
        )


def _combine(direction: np.ndarray, features: np.ndarray) -> np.ndarray:
    """direction @ features. With one score, most columns stand still and need not be read."""
    if len(direction) > 1:
        return direction @ features
    values = np.zeros(features.shape[1])
    for j in direction[0].nonzero()[0].tolist():
        values = daxpy(features[j], values, a=direction[0, j])
    return values[None]


class _TrendBooster(Booster):
    """The step follows Friedman and Popescu's thresholded gradient, whose path is between the lasso's and ridge's."""

    def __init__(self, learner: WithTrend, trees: Booster, train: np.ndarray | slice, held: np.ndarray) -> None:
        self._learner = learner
        self._trees = trees
        self._train = train
        self._held = held
        self._sums = np.zeros((len(learner.rates), learner.features.shape[1]))
        self._padded = np.zeros_like(self._sums)  # the gradient, with 0 in the rows that are held out
        self._moves: list[tuple[int, np.ndarray, np.ndarray]] = []  # the round, the change in the slopes, the gains
        self._rounds = 0

    def step(self, gradient: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        every = self._learner.every
        if self._rounds < every or self._rounds % every == 0:
            gradient = gradient + curvature * self._move(gradient, curvature)
        self._rounds += 1
        own, held = self._trees.step(gradient, curvature)
        return own + self._sums[:, self._train], held + self._sums[:, self._held]

    def _move(self, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """Take a step, and give the change in the training rows' scores."""
        features = self._learner.features
        self._padded[:, self._train] = gradient
        direction = self._padded @ features.T
        held_to = self._learner.directions
        if held_to.any():  # which needs a model with one steady score, the first
            direction[0, direction[0] * held_to > 0] = 0
            direction[1:, held_to != 0] = 0
        direction *= np.abs(direction) >= _THRESHOLD * np.abs(direction).max(axis=1, keepdims=True, initial=0)
        values = _combine(direction, features)
        slopes = direction**2
        squares = np.square(values[:, self._train])
        typical = squares.sum(axis=1) * curvature.sum(axis=1) / squares.shape[1]
        lengths = step_length(slopes.sum(axis=1), np.vecdot(squares, curvature), typical, self._learner.rates)[:, None]
        values *= lengths
        self._sums += values
        self._moves.append((self._rounds, lengths * direction, -(lengths * slopes).sum(axis=0)))
        return values[:, self._train]

    def result(self, rounds: int) -> tuple[list[AdditiveFunction], np.ndarray]:
        learner = self._learner
        parts, gains = self._trees.result(rounds)
        moves = [(move, gain) for made, move, gain in self._moves if made < rounds]
        slopes = sum((move for move, _ in moves), learner.trend.slopes) / learner.sds
        gains[learner.trend.columns] += sum(gain for _, gain in moves)
        return [*parts, replace(learner.trend, slopes=slopes)], gains
