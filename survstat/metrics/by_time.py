"""Scores by time as users get them: a series, or a table with standard errors and limits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from survstat._util.errors import InputError, UnsuitedError, warn
from survstat._util.report import listing
from survstat.curves.bands import normal_quantile
from survstat.metrics.sample import Sample
from survstat.results.variance import check_clusters, score_crossproduct


class Estimate(NamedTuple):
    """A statistic, and each row's influence on it: the derivative in the log of its case weight."""

    value: float
    influence: np.ndarray


class Score(NamedTuple):
    """A kind of score that has a value at each time."""

    name: str
    label: str
    need: str  # without which it is NaN
    least: float = 0.0  # its greatest is 1

    def series(self, times: np.ndarray, values: np.ndarray) -> pd.Series:
        self._check(times, values)
        return pd.Series(values, pd.Index(times, name="time"), name=self.name)

    def table(self, sample: Sample, times: np.ndarray, estimates: Iterable[Estimate], level: float) -> pd.DataFrame:
        z = normal_quantile("level", level)
        if sample.censoring_from is not None:
            raise InputError("standard errors need censoring weights from the rows scored: leave out train")
        errors = StandardErrors(sample)
        values, se = np.array([(value, errors(influence)) for value, influence in estimates]).T
        self._check(times, values)
        lower, upper = np.clip([values - z * se, values + z * se], self.least, 1)
        columns = pd.Index(["estimate", "se", "lower", "upper"], name=self.name)
        return pd.DataFrame(np.c_[values, se, lower, upper], pd.Index(times, name="time"), columns)

    def _check(self, times: np.ndarray, values: np.ndarray) -> None:
        """NaN at some times gets a warning, and at all of them an error, that says what was lacking."""
        lacking = np.isnan(values)
        if lacking.any():
            where = listing([f"{time:g}" for time in times[lacking]])
            message = f"{self.name} cannot be computed at time {where}: it needs {self.need}"
            message += " (in train too, if that is given, and in each stratum of censoring)"
            if lacking.all():
                raise UnsuitedError(message)
            warn(message)


_BOTH = "an event by then and a row followed past it"
AUC = Score("auc", "Area under the ROC curve", _BOTH)
BRIER = Score("brier", "Brier score", "a row followed up to then")
IPA = Score("ipa", "Index of prediction accuracy", _BOTH, -np.inf)


class StandardErrors:
    """From the rows' influences on a statistic to its standard error. A sample's clusters are its independent units."""

    def __init__(self, sample: Sample) -> None:
        self._cluster = sample.cluster
        self._units = len(sample.y)
        if sample.cluster is not None:
            self._units = int(np.count_nonzero(np.bincount(sample.cluster)))
            check_clusters(self._units)

    def covariance(self, influences: np.ndarray) -> np.ndarray:
        """That of several statistics, whose influences are statistics x rows."""
        correction = self._units / (self._units - 1) if self._units > 1 else np.nan
        return score_crossproduct(influences, self._cluster) * correction

    def __call__(self, influence: np.ndarray) -> float:
        return float(np.sqrt(self.covariance(influence[None]).item()))
