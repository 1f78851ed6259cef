"""The counts of the rows that a fit was made from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from survstat.data.surv import Surv
from survstat.formula import ModelFrame


@dataclass(frozen=True)
class Counts:
    """What became of the rows of the data. Every fit has them, as `fit.counts`.

    Attributes
    ----------
    exact, right, left, interval : int
        The rows used, by their kind of censoring.
    delayed : int
        Of those, the rows that entered after time 0. With `id`, only a subject's first row counts.
    missing, zero_weight : int
        The rows that were dropped.
    total_weight : float or None
        The sum of the case weights, if there are any.

    Examples
    --------
    >>> import survstat as ss
    >>> counts = ss.coxph("Surv(time, status) ~ ph.ecog", ss.datasets.load("lung")).counts
    >>> counts.used, counts.exact, counts.right, counts.missing
    (227, 164, 63, 1)
    """

    exact: int
    right: int
    left: int
    interval: int
    delayed: int
    missing: int
    zero_weight: int
    total_weight: float | None

    @classmethod
    def of(cls, frame: ModelFrame) -> Self:
        counts = cls.of_rows(frame.y, frame.weights, frame.n_missing, frame.n_zero_weight)
        subject = frame.factor("id")
        if subject is None or frame.y.entry is None:
            return counts
        from_the_start = subject.codes[frame.y.entry <= 0]
        return replace(counts, delayed=len(pd.unique(subject.codes)) - len(pd.unique(from_the_start)))

    @classmethod
    def of_rows(cls, y: Surv, weights: np.ndarray | None, missing: int, zero_weight: int) -> Self:
        return cls(
            **{kind: int(count) for kind, count in y.counts().items()},
            delayed=0 if y.entry is None else int(np.count_nonzero(y.entry > 0)),
            missing=int(missing),
            zero_weight=int(zero_weight),
            total_weight=None if weights is None else float(weights.sum()),
        )

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        """The counts of several sets of rows together."""
        sums: dict[str, Any] = {}
        for each in fields(cls):
            values = [getattr(part, each.name) for part in parts]
            sums[each.name] = None if values[0] is None else sum(values)
        return cls(**sums)

    @property
    def used(self) -> int:
        """The number of rows in the fit."""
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
