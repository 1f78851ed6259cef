"""The errors of a Cox fit's averages, from each row's influence: see "Standardisation" in docs/methods/curves.md."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.models.cox.base import PartialLikelihoodFit
from survstat.models.cox.influence import Influence, has_influence, independent_units
from survstat.results.fit import Fit
from survstat.selection.own_rows import places_among_fitted
from survstat.standardizing.averages import SLOPE_ROWS, Averages, representatives
from survstat.standardizing.population import Population
from survstat.standardizing.quantities import Quantities, risk_of

_MOST_ROWS = 20_000  # that stand for a population: a standard error is then right to about 0.3%
_CELLS = 2_000_000  # of a table of times x levels x those rows, unless that leaves under `SLOPE_ROWS`: 16 MB


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The covariance of a fit's averages, which holds even if the model is wrong.

    Attributes
    ----------
    fit : Fit
    parts : mapping
        The model of each cause's hazard. A lone model is under None.
    population : Population
    places : ndarray
        For each row of the population, its position among the fit's own rows, or -1.
    times : ndarray
        At which the curves step.
    """

    fit: Fit
    parts: Mapping[str | None, PartialLikelihoodFit]
    population: Population
    places: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, fit: Fit, population: Population, data: Data, times: np.ndarray) -> Sandwich | None:
        """None unless the fit is made of models that give each row's influence."""
        models = fit._hazard_models()
        parts = {cause: model for cause, model in models.items() if has_influence(model)}
        if len(parts) < len(models):
            return None
        return cls(fit, parts, population, places_among_fitted(fit, data, population.positions), times)

    def covariance(self, quantities: Quantities, averages: Averages) -> np.ndarray:
        """Quantities x levels x levels: from the fit, from the sampling of the rows, and between the two."""
        population = self.population
        count = len(population.levels)
        grid, mixtures = quantities.as_mixtures(self.times)
        size = int(np.clip(_CELLS // (len(grid) * count), SLOPE_ROWS, _MOST_ROWS))
        picked, shares = representatives(self.fit, population, averages.order_by, size)
        rows = population.rows(self.fit, np.tile(picked, count), np.arange(count).repeat(len(picked)))
        curves = self.fit._curves(rows)
        survival = curves._survival(grid[:, None])
        hazards = {cause: _Hazard(part, rows, shares, grid) for cause, part in self.parts.items()}

        units = independent_units(self.fit._rows("standard errors"))
        places = self.places[picked]
        own_shares = np.where(places < 0, 0, shares)
        if population.are_counts:
            own_shares /= np.sqrt(population.weights[picked])

        covariance = averages.sampling.copy()
        for cause, positions in zip(quantities.causes, quantities.by_cause(), strict=True):
            risks = risk_of(curves, grid, cause)
            through = [
                hazard.influences(risks, risks + survival if None in (cause, own) or cause == own else risks, mixtures)
                for own, hazard in hazards.items()
            ]
            predictions = (mixtures @ risks).reshape(len(positions), count, -1)
            predictions -= (predictions @ shares)[..., None]
            for position, centred, *by_hazard in zip(positions, predictions, *through, strict=True):
                by_unit = np.array([np.bincount(units, by_row) for by_row in np.sum(by_hazard, axis=0)])
                between = by_unit[:, units[places]] @ (centred * own_shares).T
                covariance[position] += by_unit @ by_unit.T + between + between.T
        return covariance


class _Hazard:
    """One cause's hazard, for `rows` that have the same `shares` of the population at each level in turn."""

    def __init__(self, fit: PartialLikelihoodFit, rows: Rows, shares: np.ndarray, grid: np.ndarray) -> None:
        count = len(rows) // len(shares)
        levels = np.arange(count).repeat(len(shares))
        strata = rows.stratum_codes()
        n_strata = len(fit._baseline.log_scale)
        weighted_risks = np.tile(shares, count) * fit._baseline.risk(fit._scores(rows), strata)
        cells = np.arange(len(rows)), levels * n_strata + strata
        self._to_strata = sparse.csr_array((weighted_risks, cells), shape=(len(rows), count * n_strata))
        self._cumhaz = fit._curves(rows)._cumhaz(grid[:, None])
        self._shares = shares
        centred = rows.matrix.centred(fit._centre)
        self._matrices = [centred.take(np.flatnonzero(levels == level)) for level in range(count)]
        self._influence = Influence(fit, grid)

    def influences(self, risks: np.ndarray, if_struck: np.ndarray, mixtures: np.ndarray) -> Iterator[np.ndarray]:
        """For each of the `mixtures` of mean risks, the influence of the fit's rows, as levels x those.

        The `risks` are times x rows. `if_struck` is the same, were all who are still at risk to fail of this cause
        then. The slope of the risk by t in the hazard at an earlier time u is if_struck(u) - risk(t).
        """
        if_struck = (if_struck + np.vstack([if_struck[:1], if_struck[:-1]])) / 2
        by_score = (if_struck * np.diff(self._cumhaz, axis=0, prepend=0)).cumsum(axis=0) - risks * self._cumhaz
        gained = if_struck @ self._to_strata
        lost = risks @ self._to_strata
        count = len(self._matrices)
        slopes = (mixtures @ by_score).reshape(len(mixtures), count, -1) * self._shares
        for mixture, scores in zip(mixtures, slopes, strict=True):
            jumps = _from_each_on(mixture)[:, None] * gained - _from_each_on(mixture[:, None] * lost)
            each_level = zip(self._matrices, scores, np.split(jumps.T, count), strict=True)
            yield np.array([self._influence(matrix.rmatvec(own), by_jump) for matrix, own, by_jump in each_level])


def _from_each_on(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum(axis=0)[::-1]
