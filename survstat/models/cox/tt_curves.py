"""The survival curves of a model with `tt()`: see docs/methods/time-varying.md."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from survstat.curves.deviations import AREA_PARTS, STEP, Query, Units, covariance_root, damped, hazard_moves
from survstat.data.rows import Rows
from survstat.models.cox.tt_columns import VaryingColumns
from survstat.models.cox.tt_transforms import Grid
from survstat.results.codecs import Array, Number, require_order_within
from survstat.results.saving import Reader, require, saved

_BLOCK_CELLS = 65_536  # rows x times of curves that are made at once, which stay in the cache
_MOST_LOG_HAZARD = 300  # the square of exp of this is still finite


@dataclass(frozen=True, eq=False, kw_only=True)
class Jumps:
    """The jumps of the baseline hazard, at the event times of each stratum in turn."""

    times: np.ndarray = field(metadata=saved(Array("jumps", empty=False)))
    starts: np.ndarray = field(
        metadata=saved(Array("strata + 1", least=0, most="jumps", dtype=np.intp, order="not falling"))
    )
    log_hazard: np.ndarray = field(metadata=saved(Array("jumps")))
    relative_variance: np.ndarray = field(metadata=saved(Array("jumps", least=0)))  # were the coefficients known
    means: np.ndarray = field(metadata=saved(Array("parameters", "jumps")))  # of the centred columns of those at risk
    last_time: float = field(metadata=saved(Number()))

    def _check_saved(self, file: Reader) -> None:
        require(self.starts[0] == 0 and self.starts[-1] == len(self.times), "its strata cannot be right")
        require_order_within("times", self.times, np.unique(self.starts), "rising")
        require(self.last_time >= self.times.max(), "its follow-up ends before its last event")


class ColumnsOverTime:
    """The columns of some rows at some `times`. The fixed ones are less their `centre`."""

    def __init__(self, rows: Rows, columns: VaryingColumns, centre: np.ndarray, times: np.ndarray) -> None:
        self.columns = columns
        self.fixed = rows.x[:, columns.source[columns.fixed]] - centre[columns.fixed]
        self._x = rows.x[:, columns.transformed]
        self._times = times
        self._fill = columns.bound(self._x, times) if len(rows) else None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_fill": None}

    def varying(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The transforms, as columns x rows x times, at these positions."""
        values = np.empty((len(self.columns.varying), len(rows) * len(times)))
        if values.size:
            self._fill = self._fill or self.columns.bound(self._x, self._times)
            self._fill(Grid(rows, times), values)
        return values.reshape(len(values), len(rows), len(times))

    def scores(self, rows: np.ndarray, varying: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """The linear predictor, as rows x times, of rows that have these `varying` columns."""
        scores = np.einsum("j,jik->ik", beta[self.columns.varying], varying)
        scores += np.einsum("ij,j->i", self.fixed[rows], beta[self.columns.fixed])[:, None]
        return scores


class VaryingSource:
    """Makes the curves of rows, whose `values` are for the times of the `jumps`."""

    def __init__(
        self,
        jumps: Jumps,
        values: ColumnsOverTime,
        strata: np.ndarray,
        offset: np.ndarray,
        beta: np.ndarray,
        covariance: np.ndarray,
    ) -> None:
        self.times = np.union1d(jumps.times, [jumps.last_time])
        self.block = max(_BLOCK_CELLS // len(self.times), 1)
        self._jumps = jumps
        self._values = values
        self._strata = strata
        self._offset = offset
        self._beta = beta
        self._root = covariance_root(covariance)
        self._move: np.ndarray | None = None  # of the coefficients, in a deviation

    def _hazards(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """For each stratum: which of `rows` are in it, its jumps, and those rows' varying columns and hazards."""
        strata = self._strata[rows]
        for stratum in np.unique(strata[strata >= 0]).tolist():
            own = np.flatnonzero(strata == stratum)
            jumps = np.arange(*self._jumps.starts[stratum : stratum + 2])
            varying = self._values.varying(rows[own], jumps)
            hazard = self._values.scores(rows[own], varying, self._beta)
            hazard += self._jumps.log_hazard[jumps]
            hazard += self._offset[rows[own], None]
            if self._move is not None:
                moves = self._values.scores(rows[own], varying, self._move)
                hazard += damped(moves - self._move @ self._jumps.means[:, jumps])
            yield own, jumps, varying, np.exp(np.minimum(hazard, _MOST_LOG_HAZARD, out=hazard), out=hazard)

    def _place(self, table: np.ndarray, own: np.ndarray, jumps: np.ndarray, values: np.ndarray) -> None:
        """Write `values` at each of the `jumps` into some rows of a table, from the first jump on."""
        places = self.times.searchsorted(self._jumps.times[jumps]) + 1
        if len(places):
            table[own, places[0] :] = values.repeat(np.diff(places, append=table.shape[1]), axis=1)

    def table(self, rows: np.ndarray, cause: int) -> np.ndarray:
        table = np.ones((len(rows), len(self.times) + 1))
        for own, jumps, _, hazard in self._hazards(rows):
            self._place(table, own, jumps, np.exp(-hazard.cumsum(axis=1)))
        return 1 - table if cause else table

    def deviations(self, rows: np.ndarray, query: Query) -> Iterator[tuple[Self, Units]]:
        jumps = self._jumps
        for direction in STEP * self._root:
            yield self._moved(0.0, direction), None
        strata = np.repeat(np.arange(len(jumps.starts) - 1), np.diff(jumps.starts))
        log_typical = jumps.log_hazard + self._beta @ jumps.means  # the hazard of a row like those at risk
        typical = np.exp(np.maximum(log_typical - log_typical.max(), -_MOST_LOG_HAZARD))
        variances = typical**2 * jumps.relative_variance
        query = replace(query, parts=AREA_PARTS)  # since a row's risk changes from one jump to the next
        for shift, units in hazard_moves(jumps.times, strata, variances, self._strata[rows], query):
            yield self._moved(shift / typical), units

    def _moved(self, log_hazard: np.ndarray | float, beta: np.ndarray | None = None) -> Self:
        moved = copy.copy(self)
        moved._jumps = replace(self._jumps, log_hazard=self._jumps.log_hazard + log_hazard)
        moved._move = beta
        return moved

    def log_errors(self, rows: np.ndarray) -> np.ndarray:
        columns = self._values.columns
        table = np.zeros((len(rows), len(self.times) + 1))
        for own, jumps, varying, hazard in self._hazards(rows):
            derivative = np.empty((len(self._beta), *hazard.shape))
            derivative[columns.fixed] = self._values.fixed[rows[own]].T[:, :, None]
            derivative[columns.varying] = varying
            derivative -= self._jumps.means[:, None, jumps]
            derivative *= hazard
            variance = (hazard**2 * self._jumps.relative_variance[jumps]).cumsum(axis=1)
            variance += (np.tensordot(self._root, derivative.cumsum(axis=2), 1) ** 2).sum(axis=0)
            self._place(table, own, jumps, np.sqrt(variance))
        return table
