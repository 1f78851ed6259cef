"""The factor by which a fit's hazards are multiplied. See docs/methods/recalibration.md."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from survstat.recalibration.grid import Outcomes
from survstat.results.codecs import Array
from survstat.results.saving import saved

# The log factor is a sum of products of a function of the row's risk and one of time. Each term is their positions.
_OF_RISK = 5  # a constant, the risk itself, and three cosines of its rank
_OF_TIME = 7  # a constant, and six cosines of the share of events so far
PLAIN = [(0, 0), (1, 0)]
GROUPS = {  # each has a penalty of its own
    "level and slope": PLAIN,
    "time": [(0, m) for m in range(1, _OF_TIME)],
    "slope in time": [(1, m) for m in range(1, 4)],
    "bend": [(a, 0) for a in range(2, _OF_RISK)],
}
TERMS = np.array([term for terms in GROUPS.values() for term in terms])

_QUANTILES = 21  # of the risks, between which a rank is interpolated
_FLOOR = 1e-3  # of the mean rate: the least hazard, since no factor could mend one of 0
_SAME_RISK = 1e-6  # a standard deviation of the log risks that is only rounding
_LARGEST = 1e6  # of a saved number, so that no product of them overflows


@dataclass(frozen=True, eq=False, kw_only=True)
class Correction:
    """From a fit's hazards in some cells, as causes x rows x cells, to the recalibrated ones.

    Attributes
    ----------
    floors : ndarray
        The least hazard of each cause.
    exposure : ndarray
        The weights of the cells in a row's risk, which is the log of its weighted mean hazard.
    progress : ndarray
        The share of the events before each cell's middle.
    moments : ndarray
        Causes x 2: the mean risk, and 1 over its standard deviation, or 0 if it has none.
    quantiles : ndarray
        Causes x evenly spaced quantiles of the risk.
    coefficients : ndarray
        Causes x `TERMS`.
    """

    floors: np.ndarray = field(metadata=saved(Array("kinds", least=np.finfo(float).tiny, most=1, empty=False)))
    exposure: np.ndarray = field(metadata=saved(Array("cells", least=0, most=1)))
    progress: np.ndarray = field(metadata=saved(Array("cells", least=0, most=1)))
    moments: np.ndarray = field(metadata=saved(Array("kinds", 2, least=-_LARGEST, most=_LARGEST)))
    quantiles: np.ndarray = field(metadata=saved(Array("kinds", _QUANTILES, order="not falling")))
    coefficients: np.ndarray = field(metadata=saved(Array("kinds", len(TERMS), least=-_LARGEST, most=_LARGEST)))

    @classmethod
    def neutral(cls, hazards: np.ndarray, outcomes: Outcomes) -> Self:
        """One that changes nothing yet, with the scales of these rows."""
        weights = outcomes.weights
        exposure = outcomes.exposure()
        events = np.bincount(outcomes.cause + 1, weights, len(hazards) + 1)[1:]
        floors = _FLOOR * np.where(events > 0, events, weights.mean()) / exposure.sum()
        exposure /= exposure.sum()
        risks = _risks(hazards, floors, exposure)
        means = np.average(risks, axis=1, weights=weights)
        spreads = np.sqrt(np.average((risks - means[:, None]) ** 2, axis=1, weights=weights))
        scales = np.divide(1, spreads, out=np.zeros(len(means)), where=spreads > _SAME_RISK)
        return cls(
            floors=floors,
            exposure=exposure,
            progress=outcomes.progress(),
            moments=np.column_stack([means, scales]),
            quantiles=np.quantile(risks, np.linspace(0, 1, _QUANTILES), axis=1).T,
            coefficients=np.zeros((len(hazards), len(TERMS))),
        )

    @cached_property
    def of_time(self) -> np.ndarray:
        """The functions of time x cells."""
        return np.cos(np.pi * np.outer(np.arange(_OF_TIME), self.progress))

    def of_risk(self, hazards: np.ndarray) -> np.ndarray:
        """Causes x rows x the functions of the risk."""
        risks = _risks(hazards, self.floors, self.exposure)
        means, scales = self.moments.T[..., None]
        ranks = np.array([_ranks(*own) for own in zip(risks, self.quantiles, strict=True)])
        cosines = np.cos(np.pi * ranks[..., None] * np.arange(1, _OF_RISK - 1)) * (scales[..., None] > 0)
        return np.dstack([np.ones(risks.shape), (risks - means) * scales, cosines])

    def floored_logs(self, hazards: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(hazards, self.floors[:, None, None]))

    def by_cell(self, coefficients: np.ndarray) -> np.ndarray:
        """Causes x the functions of the risk x cells: their coefficients, from those of the first of `TERMS`."""
        table = np.zeros((len(self.floors), _OF_RISK, _OF_TIME))
        of_risk, of_time = TERMS[: coefficients.shape[1]].T
        table[:, of_risk, of_time] = coefficients
        return table @ self.of_time

    def log_hazards(self, hazards: np.ndarray) -> np.ndarray:
        """The logs of the recalibrated hazards."""
        return self.floored_logs(hazards) + self.of_risk(hazards) @ self.by_cell(self.coefficients)


def _risks(hazards: np.ndarray, floors: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Causes x rows."""
    return np.log(np.maximum(hazards @ exposure, floors[:, None]))


def _ranks(risks: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """From 0 to 1. Quantiles that are equal but for rounding count as one, so that rounding moves no rank."""
    group = np.append(0, np.diff(quantiles) > _SAME_RISK).cumsum()
    sizes = np.bincount(group)
    levels = np.bincount(group, np.linspace(0, 1, len(quantiles))) / sizes
    return np.interp(risks, np.bincount(group, quantiles) / sizes, levels)
