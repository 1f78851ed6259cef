"""What boosting asks of a base learner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Function(ABC):
    """A sum of fitted base learners. Its fields are arrays, which a saved model keeps."""

    kind: ClassVar[str]

    @classmethod
    def mean(cls, parts: list[Self]) -> Self:
        """The mean of the folds' functions. Only trees and their trends are ever averaged."""
        (only,) = parts
        return only

    @abstractmethod
    def add(self, x: np.ndarray, out: np.ndarray) -> None:
        """Add its values for the rows of `x` to `out`, which is scores x rows."""

    @abstractmethod
    def checked(self, n_scores: int, n_columns: int) -> Self:
        """Itself, fit for use. Raises ValueError if the fields, as read from a file, make no sense."""


class Grower(ABC):
    """A learner at work on one set of training rows."""

    @abstractmethod
    def step(self, gradient: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit one round. Gives the sum of all rounds so far, as scores x rows, in the training and the held rows."""

    @abstractmethod
    def result(self, rounds: int) -> tuple[list[Function], np.ndarray]:
        """What the first `rounds` add up to, and how much each column of the design lowered the loss in them."""


class Learner(ABC):
    """The columns, prepared once for every fold."""

    @abstractmethod
    def grower(self, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray, seed: int) -> Grower:
        """`train` and `held` are rising positions, and None is all. `weights` are those of the training rows."""
