"""The estimating equations of case-cohort designs, each as a Cox likelihood: docs/methods/cohorts.md."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from survstat.data.rows import Rows
from survstat.data.surv import Surv

METHODS = ("Prentice", "SelfPrentice", "LinYing", "I.Borgan", "II.Borgan")
STRATIFIED = ("I.Borgan", "II.Borgan")
ALL_CASES_AT_RISK = ("LinYing", "II.Borgan")  # the others' risk sets are of the subcohort
_UNSEEN = -100.0  # an offset that leaves a case no share of any risk set, to within rounding


class Sampled(NamedTuple):
    """Rows that were drawn at random within strata, and so stand for others."""

    rows: np.ndarray  # their positions
    stratum: np.ndarray
    drawn: np.ndarray  # their number, by stratum
    population: np.ndarray  # the number that they were drawn from

    @classmethod
    def of(cls, rows: np.ndarray, stratum: np.ndarray, population: np.ndarray) -> "Sampled":
        return cls(rows, stratum, np.bincount(stratum, minlength=len(population)), population)

    @property
    def weights(self) -> np.ndarray:
        return self.population[self.stratum] / self.drawn[self.stratum]

    def weights_among(self, n: int) -> np.ndarray:
        """Their weights among `n` rows, of which the others stand for themselves."""
        weights = np.ones(n)
        weights[self.rows] = self.weights
        return weights

    def variance(self, totals: np.ndarray, centred: bool = True, unbiased: bool = True) -> np.ndarray:
        """What sampling without replacement adds to the covariance of sums of `totals` (columns x all rows)."""
        totals = totals[:, self.rows]
        drawn = self.drawn[self.stratum]
        if centred:
            totals = totals - np.array([np.bincount(self.stratum, each)[self.stratum] for each in totals]) / drawn
        factors = 1 - 1 / self.weights
        if unbiased:
            factors *= drawn / np.maximum(drawn - 1, 1)
        return (totals * factors) @ totals.T


def non_cases(y: Surv, stratum: np.ndarray, sizes: np.ndarray) -> Sampled:
    """The rows with no event, as a sample of all such members of the cohort."""
    rows = np.flatnonzero(~y.event)
    return Sampled.of(rows, stratum[rows], sizes - np.bincount(stratum, y.event, len(sizes)))


def against_subcohort(rows: Rows, members: np.ndarray, sizes: np.ndarray, stratum: np.ndarray) -> tuple[Rows, Sampled]:
    """Self and Prentice's rows: the cases, with no share of the risk sets; then the subcohort, with no events."""
    cases = np.flatnonzero(rows.y.event)
    chosen = np.flatnonzero(members)
    both = rows.take(np.concatenate([cases, chosen]))
    is_case = np.arange(len(both)) < len(cases)
    y = Surv._from_fields(**vars(both.y) | {"upper": np.where(is_case, both.y.upper, np.inf)})
    return replace(both, y=y, offset=is_case * _UNSEEN), Sampled.of(np.flatnonzero(~is_case), stratum[chosen], sizes)


def entering_at_event(rows: Rows, members: np.ndarray) -> Rows:
    """Prentice's rows: a case from outside the subcohort is at risk only at the time of its event."""
    y = rows.y
    times = np.unique(y.lower)
    before = np.append(times[0] - max(abs(times[0]), 1), times)
    own = np.full(len(y), before[0]) if y.entry is None else y.entry
    entry = np.where(members, own, np.maximum(own, before[times.searchsorted(y.lower)]))
    return replace(rows, y=Surv._from_fields(**vars(y) | {"type": "counting", "entry": entry}))
