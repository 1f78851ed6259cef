"""The averages over a population, and their errors: see "Standardisation" in docs/methods/curves.md."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from survstat._util.errors import InputError
from survstat.curves.deviations import slopes_of
from survstat.curves.occupancy import OccupancyCurves
from survstat.curves.tabled import TabledCurves
from survstat.results.fit import Fit
from survstat.standardizing.population import Population
from survstat.standardizing.quantities import ROUGH_POINTS, Quantities

_BLOCK_CELLS = 2_000_000  # of predictions that are held at once: 16 MB
_MOST_BLOCK = 100_000  # rows, whose columns are held too
_POINT_CELLS = 5_000_000  # rows x points of an integral, up to which it has as many points as the next two allow
_LEAST_POINTS = 128  # its error is then under a hundredth of the standard error
_MOST_POINTS = 2000
SLOPE_ROWS = 2000  # from which the slopes of a mean are taken: a standard error is then right to about 0.5%
_COSTLY_SLOPE_ROWS = 250  # or to 1% or 2%, where a row's prediction takes a pass over the steps
_SLOPE_ROWS_PER_LEVEL = 100  # of a factor or the strata, each of which has an error of its own


@dataclass(frozen=True, eq=False)
class Averages:
    """The means of a population's predictions.

    Attributes
    ----------
    values : ndarray
        Quantities x levels.
    sampling : ndarray
        Quantities x levels x levels: their covariance from the sampling of the rows, were the model known.
    order_by : ndarray
        For each row, the sum of its predictions, which is NaN if it lacks any.
    """

    values: np.ndarray
    sampling: np.ndarray
    order_by: np.ndarray


def _predictions(
    fit: Fit, population: Population, quantities: Quantities, weights: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In blocks, the rows that have some weight and every prediction; and those, as quantities x levels x rows."""
    levels = range(len(population.levels))
    points = int(np.clip(_POINT_CELLS // len(population), _LEAST_POINTS, _MOST_POINTS))
    width = max(len(quantities) * len(levels), points if len(quantities.taus) else 0)
    for block in population.blocks(int(np.clip(_BLOCK_CELLS // width, 1, _MOST_BLOCK))):
        rows = block[weights[block] > 0]
        if len(rows):
            each = (population.curves(fit, rows, np.full(len(rows), level)) for level in levels)
            values = np.stack([quantities.reader(curves, points)(curves) for curves in each], axis=1)
            is_known = ~np.isnan(values).any(axis=(0, 1))
            if is_known.any():
                yield (rows, values) if is_known.all() else (rows[is_known], values[..., is_known])


def _none_complete(population: Population) -> InputError:
    return InputError(f"no row of data has all that the model needs, at each value of {population.variable}")


def means(fit: Fit, population: Population, quantities: Quantities, weights: np.ndarray) -> np.ndarray:
    """Quantities x levels, under other `weights`."""
    sums = [
        (values @ weights[rows], weights[rows].sum())
        for rows, values in _predictions(fit, population, quantities, weights)
    ]
    if not sums:
        raise _none_complete(population)
    return np.sum([total for total, _ in sums], axis=0) / sum(weight for _, weight in sums)


def average(fit: Fit, population: Population, quantities: Quantities) -> Averages:
    """In one pass, whose sums are about the mean of the first block so that they keep their digits."""
    shape = (len(quantities), len(population.levels))
    order_by = np.full(len(population), np.nan)
    origin = None
    total = np.zeros(shape)
    squares = np.zeros((*shape, shape[1]))
    with_weights = np.zeros(shape)
    weight = 0.0
    squared_weight = 0.0
    count = 0.0
    for rows, values in _predictions(fit, population, quantities, population.weights):
        order_by[rows] = values.sum(axis=(0, 1))
        weights = population.weights[rows]
        if origin is None:
            origin = values @ weights / weights.sum()
        values -= origin[..., None]
        total += values @ weights
        weight += weights.sum()
        by_unit, unit_weights = _unit_totals(population, rows, values)
        squares += by_unit @ by_unit.swapaxes(1, 2)
        with_weights += by_unit @ unit_weights
        squared_weight += unit_weights @ unit_weights
        count += weights.sum() if population.are_counts else len(unit_weights)
    if origin is None:
        raise _none_complete(population)
    mean = total / weight
    crossed = _outer(mean, with_weights)
    about_mean = squares - crossed - crossed.swapaxes(1, 2) + squared_weight * _outer(mean, mean)
    return Averages(origin + mean, about_mean / weight**2 * (count / (count - 1) if count > 1 else 0), order_by)


def _unit_totals(population: Population, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted totals of `values`, and of 1, over each independent unit. A row that counts w times is w of them."""
    weights = np.sqrt(population.weights[rows]) if population.are_counts else population.weights[rows]
    if population.units is None:
        return values * weights, weights
    firsts = np.flatnonzero(np.diff(population.units[rows], prepend=-1))
    return np.add.reduceat(values * weights, firsts, axis=2), np.add.reduceat(weights, firsts)


def _outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left[:, :, None] * right[:, None, :]


def delta_method(fit: Fit, population: Population, quantities: Quantities, averages: Averages) -> np.ndarray:
    """Quantities x levels x levels: the covariance from the error of the fit, and from the sampling of the rows."""
    first = population.curves(fit, np.zeros(1, dtype=np.intp), np.zeros(1, dtype=np.intp))
    size = _COSTLY_SLOPE_ROWS if isinstance(first, OccupancyCurves | TabledCurves) else SLOPE_ROWS
    rows, shares = representatives(fit, population, averages.order_by, size)
    count = len(population.levels)
    levels = np.arange(count).repeat(len(rows))
    curves = population.curves(fit, np.tile(rows, count), levels)
    covariance = averages.sampling.copy()
    for slopes, units in slopes_of(curves, quantities.reader(curves, ROUGH_POINTS, rough=True))[1]:
        if units is None:
            by_unit = (slopes.reshape(len(quantities), count, -1) @ shares)[..., None]
        else:
            labels, codes = np.unique(units, return_inverse=True)
            cells = np.arange(len(units)), levels * len(labels) + codes
            sums = sparse.csr_array((np.tile(shares, count), cells), shape=(len(units), count * len(labels)))
            by_unit = (slopes @ sums).reshape(len(quantities), count, -1)
        covariance += by_unit @ by_unit.swapaxes(1, 2)
    return covariance


def representatives(fit: Fit, population: Population, order_by: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their shares of the weight: all, or else about `size` at even steps of their predictions."""
    rows = np.flatnonzero(~np.isnan(order_by))
    weights = population.weights[rows]
    design = fit.design
    levels = len(design.strata_levels) + sum(len(coding.levels) for coding in design.codings.values())
    size = max(size, _SLOPE_ROWS_PER_LEVEL * levels)
    if len(rows) <= size:
        return rows, weights / weights.sum()
    order = order_by[rows].argsort()
    totals = weights[order].cumsum()
    picked, counts = np.unique(totals.searchsorted((np.arange(size) + 0.5) / size * totals[-1]), return_counts=True)
    return rows[order[picked]], counts / size
