"""What boosting asks of a base learner."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class AdditiveFunction(ABC):
    """A sum of fitted base learners. Among the dimensions of its saved fields, "boosted" counts the scores."""

    @classmethod
    def mean(cls, parts: list[Self]) -> Self:
        """The mean of the folds' functions. Only trees and their trends are ever averaged."""
        (only,) = parts
        return only

    @abstractmethod
    def add(self, x: np.ndarray, out: np.ndarray) -> None:
        """Add its values for the rows of `x` to `out`, which is scores x rows."""


def boosted_sum(functions: Iterable[AdditiveFunction], x: np.ndarray, n_scores: int) -> np.ndarray:
    """Scores x rows: the sum of the `functions` at the rows of `x`."""
    total = np.zeros((n_scores, len(x)))
    for function in functions:
        function.add(x, total)
    return total


class Booster(ABC):
    """A learner at work on one set of training rows."""

    @abstractmethod
    def step(self, gradient: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit one round. Gives the sum of all rounds so far, as scores x rows, in the training and the held rows."""

    @abstractmethod
    def result(self, rounds: int) -> tuple[list[AdditiveFunction], np.ndarray]:
        """What the first `rounds` add up to, and how much each column of the design lowered the loss in them."""


class BaseLearner(ABC):
    """The columns, prepared once for every fold."""

    @abstractmethod
    def booster(self, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray, seed: int) -> Booster:
        """`train` and `held` are rising positions, and None is all. `weights` are those of the training rows."""
