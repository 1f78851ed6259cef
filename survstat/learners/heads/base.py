"""What all heads share. Scores are laid out scores x rows, and are NaN in a missing row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from survstat.curves import SurvivalCurves
from survstat.data.rows import Rows
from survstat.learners.heads.boosted_scores import BoostedScores
from survstat.learners.heads.outcomes import case_weights
from survstat.learners.heads.specs import LossSpec
from survstat.results.codecs import Array, Json, Part
from survstat.results.saving import Codec, Reader, SavedField, Writer, declarations

# From C-ordered float64 scores to the loss, summed over rows with their weights, and its gradient in their shape.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
# The same, and last each row's curvature in its score, or a bound on that.
Curved = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]
LEAST_TIME = 1e-100  # of a saved horizon or last time, whose logs and quotients must be finite
_RISK_TIMES = 16  # in the midpoint rule for a mean incidence, which has only to order the rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Head(ABC):
    """From scores to curves.

    A saved model keeps its fields. One that does not declare how is taken to be a list of numbers or a JSON value.

    Attributes
    ----------
    kind : str
        Its name in saved files.
    takes : frozenset of str
        What it can honour: any of `checks.KINDS`, and "strata" and "offset", which adds to the first score.
    """

    kind: ClassVar[str]
    takes: ClassVar[frozenset[str]]
    _kinds: ClassVar[dict[str, type["Head"]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Head._kinds[cls.kind] = cls

    @property
    def size(self) -> int:
        """The number of scores in a row."""
        return 1

    @property
    def breaks(self) -> np.ndarray | None:
        """A fresh array of the times between its bins, if it has bins."""
        return None

    @property
    def runs(self) -> np.ndarray:
        """The positions of the scores that belong to time bins, as causes x bins."""
        return np.zeros((0, 0), dtype=np.intp)

    @property
    def finishes(self) -> bool:
        """Whether its curves need `finish`."""
        return type(self).finish is not Head.finish

    def finish(self, scores: np.ndarray, rows: Rows) -> Self:
        """The head with whatever its curves take from the fitted scores, such as a baseline hazard."""
        return self

    @abstractmethod
    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> SurvivalCurves:
        """The curve of each row. `strata` are codes."""

    @abstractmethod
    def risk(self, scores: np.ndarray) -> np.ndarray:
        """A number for each row that is higher for an earlier event."""

    def _check_saved(self, file: Reader) -> None:  # noqa: B027
        """Raise ValueError if the fields, as read from a file, do not agree."""


class _SavedHead(Codec):
    """A head of any kind: a JSON object, and arrays whose names begin with "head_"."""

    def write(self, file: Writer, key: str, value: Head) -> None:
        self._part(type(value)).write(file, key, value)

    def read(self, file: Reader, key: str) -> Head:
        return self._part(Head._kinds[file.values[key]["kind"]]).read(file, key)

    @staticmethod
    def _part(head: type[Head]) -> Part:
        plain = {own.name: Array(None) if own.type is np.ndarray else Json(lambda raw, _: raw) for own in fields(head)}
        declared: dict[str, Codec | SavedField] = {**plain, **declarations(head)}
        return Part(head, declared, prefix="head_", nested=True, tag="kind")


SAVED_HEAD = _SavedHead()


class LossHead(Head):
    """A head whose scores can be fitted by gradients.

    Attributes
    ----------
    specs : tuple of LossSpec
        Its names in the learners that it suits. They are not inherited.
    has_level : bool
        False if the loss is the same when all rows' first scores move alike.
    squares : bool
        Whether the loss is least squares, whose curvature is known and whose steps need no guard.
    """

    specs: ClassVar[tuple[LossSpec, ...]] = ()
    has_level: ClassVar[bool] = True
    squares: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for spec in vars(cls).get("specs", ()):
            spec.register(cls)

    @classmethod
    def make(cls, name: str, rows: Rows, **options: Any) -> Self:
        """The head for these rows, from one of its `specs` and those of the options that were given."""
        return cls(**options)

    @classmethod
    def boosted_scores(cls, name: str, rows: Rows, **options: Any) -> BoostedScores:
        """As `make`, for boosting. Here the first score is boosted, and any others are the same for all rows."""
        head = cls.make(name, rows, **options)
        each = np.eye(head.size)
        free = each if head.has_level else each[:, 1:]
        return BoostedScores(head, head.start(rows), basis=each[:, :1], orders=np.zeros(1, int), free=free)

    @abstractmethod
    def loss(self, rows: Rows) -> Loss:
        """The loss of any rows: all of those that the head was made from, some, or others."""

    def criterion(self, rows: Rows) -> Callable[[np.ndarray], float]:
        """What judges the scores of held-out rows: the loss, unless that would mislead. It too is a sum over rows."""
        loss = self.loss(rows)
        return lambda scores: loss(scores)[0]

    def weights(self, rows: Rows) -> np.ndarray:
        """What each row counts for in a least-squares fit to the gradient."""
        return case_weights(rows)

    def start(self, rows: Rows) -> np.ndarray:
        """The scores that fit best without covariates."""
        return np.zeros(self.size)

    def units(self, rows: Rows, start: np.ndarray) -> np.ndarray:
        """For each score, a change that matters, so that a learner's steps need not depend on the unit of time."""
        return np.ones(self.size)


class CurvedHead(LossHead):
    """A head with one score, whose loss also gives its curvature. In boosting, no other may tie rows together."""

    @abstractmethod
    def curved(self, rows: Rows) -> Curved:
        """As `loss`, with the curvature too."""

    def loss(self, rows: Rows) -> Loss:
        curved = self.curved(rows)
        return lambda scores: curved(scores)[:2]


def mean_incidence(curves: SurvivalCurves, horizon: float) -> np.ndarray:
    """The share of the time up to `horizon` that each row is expected to lose: a risk for curves that may cross."""
    return curves.incidence((np.arange(_RISK_TIMES) + 0.5) * horizon / _RISK_TIMES).mean(axis=1)
