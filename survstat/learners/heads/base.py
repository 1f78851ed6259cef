"""What all heads share. Scores are laid out scores x rows, and are NaN in a missing row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from survstat.curves import SurvivalCurves
from survstat.data.surv import Surv
from survstat.formula import ModelFrame, codes_of
from survstat.learners.heads.boosted_scores import BoostedScores
from survstat.learners.heads.specs import LossSpec
from survstat.models.survreg.problem import typical_times
from survstat.results.rows import Training

# From C-ordered float64 scores to the loss, summed over rows with their weights, and its gradient in their shape.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
# The same, and last each row's curvature in its score, or a bound on that.
Curved = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]
_RISK_TIMES = 16


class Targets(NamedTuple):
    """What a loss needs to know of the rows, besides their scores."""

    y: Surv
    weights: np.ndarray | None = None
    strata: np.ndarray | None = None  # codes

    @classmethod
    def of(cls, frame: ModelFrame | Training) -> Self:
        return cls(frame.y, frame.weights, codes_of(frame.strata))

    def take(self, rows: np.ndarray | slice) -> "Targets":
        return Targets(self.y[rows], *(None if part is None else part[rows] for part in self[1:]))

    @property
    def case_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def span(self) -> tuple[float, float]:
        """The time by which nine in ten rows have ended, and the last time."""
        times = typical_times(self.y, positive=True)
        last = max(float(times.max()), float(self.y.upper[self.y.event].max(initial=0))) or 1.0
        return max(float(np.quantile(times, 0.9)), 0) or last, last


@dataclass(frozen=True, eq=False, kw_only=True)
class Head(ABC):
    """From scores to curves. Its fields are arrays or JSON values, and are what a saved model keeps of it.

    Attributes:
        kind: Its name in saved files.
        takes: What it can honour: any of `support.KINDS`, and "strata" and "offset", which adds to the first score.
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

    def finish(self, scores: np.ndarray, targets: Targets) -> Self:
        """The head with whatever its curves take from the fitted scores, such as a baseline hazard."""
        return self

    @abstractmethod
    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> SurvivalCurves: ...

    @abstractmethod
    def risk(self, scores: np.ndarray) -> np.ndarray:
        """A number for each row that is higher for an earlier event."""

    @abstractmethod
    def check(self, n_strata: int) -> None:
        """Raise ValueError if the fields, as read from a file, make no sense."""

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {f"head_{name}": value for name, value in own.items() if isinstance(value, np.ndarray)}
        return {"kind": self.kind} | {name: v for name, v in own.items() if f"head_{name}" not in arrays}, arrays

    @staticmethod
    def restore(values: dict[str, Any], arrays: dict[str, np.ndarray], n_strata: int) -> "Head":
        model = Head._kinds[values["kind"]]
        names = [field.name for field in fields(model)]
        head = model(**{name: values[name] if name in values else arrays[f"head_{name}"] for name in names})
        for field in fields(model):
            value = getattr(head, field.name)
            if field.type is np.ndarray and not (isinstance(value, np.ndarray) and value.ndim == 1):
                raise ValueError(f"its {field.name} is not a list of numbers")
        head.check(n_strata)
        return head


class LossHead(Head):
    """A head whose scores can be fitted by gradients.

    Attributes:
        specs: Its names in the learners that it suits. They are not inherited.
        has_level: False if the loss is the same when all rows' first scores move alike.
        squares: Whether the loss is least squares, whose curvature is known and whose steps need no guard.
    """

    specs: ClassVar[tuple[LossSpec, ...]] = ()
    has_level: ClassVar[bool] = True
    squares: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for spec in vars(cls).get("specs", ()):
            spec.register(cls)

    @classmethod
    def make(cls, name: str, targets: Targets, **options: Any) -> Self:
        """The head for these rows, from one of its `specs` and those of the options that were given."""
        return cls(**options)

    @classmethod
    def boosted_scores(cls, name: str, targets: Targets, **options: Any) -> BoostedScores:
        """As `make`, for boosting. Here the first score is boosted, and any others are the same for all rows."""
        head = cls.make(name, targets, **options)
        each = np.eye(head.size)
        return BoostedScores(
            head, head.start(targets), each[:, :1], np.zeros(1, int), each[:, int(not head.has_level) :]
        )

    @abstractmethod
    def loss(self, targets: Targets) -> Loss:
        """The loss of any rows: all of those that the head was made from, some, or others."""

    def criterion(self, targets: Targets) -> Callable[[np.ndarray], float]:
        """What judges the scores of held-out rows: the loss, unless that would mislead. It too is a sum over rows."""
        loss = self.loss(targets)
        return lambda scores: loss(scores)[0]

    def weights(self, targets: Targets) -> np.ndarray:
        """What each row counts for in a least-squares fit to the gradient."""
        return targets.case_weights

    def start(self, targets: Targets) -> np.ndarray:
        """The scores that fit best without covariates."""
        return np.zeros(self.size)

    def units(self, targets: Targets, start: np.ndarray) -> np.ndarray:
        """For each score, a change that matters, so that a learner's steps need not depend on the unit of time."""
        return np.ones(self.size)


class CurvedHead(LossHead):
    """A head with one score, whose loss also gives its curvature. In boosting, no other may tie rows together."""

    @abstractmethod
    def curved(self, targets: Targets) -> Curved: ...

    def loss(self, targets: Targets) -> Loss:
        curved = self.curved(targets)
        return lambda scores: curved(scores)[:2]


def mean_incidence(curves: SurvivalCurves, horizon: float) -> np.ndarray:
    """The share of the time up to `horizon` that each row is expected to lose: a risk for curves that may cross."""
    return curves.incidence((np.arange(_RISK_TIMES) + 0.5) * horizon / _RISK_TIMES).mean(axis=1)
