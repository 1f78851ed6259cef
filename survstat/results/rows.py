"""What a fit keeps of the rows that it was made from."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from survstat.data.surv import Surv
from survstat.formula import ModelFrame
from survstat.formula.design import Factor, NewRows


@dataclass(frozen=True)
class Counts:
    """What became of the rows of the data."""

    exact: int
    right: int
    left: int
    interval: int
    delayed: int  # of the rows above, those that entered after time 0
    missing: int
    zero_weight: int
    total_weight: float | None  # None without case weights

    @classmethod
    def of(cls, frame: ModelFrame) -> Self:
        return cls(
            **{kind: int(count) for kind, count in frame.y.counts().items()},
            delayed=0 if frame.y.entry is None else int(np.count_nonzero(frame.y.entry > 0)),
            missing=int(frame.n_missing),
            zero_weight=int(frame.n_zero_weight),
            total_weight=None if frame.weights is None else float(frame.weights.sum()),
        )

    @property
    def used(self) -> int:
        return self.exact + self.right + self.left + self.interval

    def facts(self, censored: str | None = None) -> dict[str, str]:
        """The lines of a printout. `censored` is the value of the status that was taken to mean so."""

        def some(*parts: tuple[int, str]) -> str:
            return ", ".join(f"{count:,} {label}" for count, label in parts if count)

        rows = some(
            (self.used, "used"),
            (self.missing, "dropped for missing values"),
            (self.zero_weight, "dropped for zero weight"),
        )
        outcomes = some(
            (self.exact, "event" if self.exact == 1 else "events"),
            (self.right, "right-censored"),
            (self.left, "left-censored"),
            (self.interval, "interval-censored"),
        )
        if self.delayed:
            outcomes += f"; {self.delayed:,} with delayed entry"
        if censored is not None:
            outcomes += f"; status {censored if censored.isdigit() else repr(censored)} means censored"
        return {
            "Rows": rows + ("" if self.total_weight is None else f"; total weight {self.total_weight:,.6g}"),
            "Outcomes": outcomes,
        }


@dataclass(frozen=True, eq=False)
class Training:
    """The rows that a fit was made from. They stay in memory and in pickles, but are never saved."""

    x: np.ndarray
    y: Surv
    weights: np.ndarray | None
    index: pd.Index
    offset: np.ndarray | None
    strata: Factor | None
    cluster: Factor | None
    extra: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: ModelFrame) -> Self:
        return cls(frame.x, frame.y, frame.weights, frame.index, frame.offset, frame.strata, frame.cluster, frame.extra)

    def clustered(self, robust: bool) -> Self:
        """The rows, without their clusters unless the variance is `robust`, so that no standard error uses them."""
        return self if robust else replace(self, cluster=None)


Rows = Training | NewRows  # what a fit predicts for: both have x, index, offset and strata


def strata_of(rows: Rows) -> np.ndarray:
    """Each row's stratum, or -1 if the row is incomplete."""
    if rows.strata is not None:
        return rows.strata.codes.astype(np.intp, copy=False)
    return rows.complete - 1 if isinstance(rows, NewRows) else np.zeros(len(rows.x), dtype=np.intp)
