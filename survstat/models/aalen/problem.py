"""The matrix layer: least squares among those at risk at each event time. See docs/methods/time-varying.md."""

from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.linear.standardise import Moments
from survstat.losses.cox import CoxLoss
from survstat.optimize.cholesky import aliased_columns

MOST_CELLS = 50_000_000  # parameters x parameters x event times: each of a few such tables takes 400 MB
_CHUNK_CELLS = 32_768  # of the matrices that are inverted together, which stay in the cache
_ROUNDING = 1e-11  # a variance below this share of the mean square is that of a constant


class Settings(NamedTuple):
    """The checked options of `aareg` that bear on the estimates."""

    nmin: float
    qrtol: float
    taper: np.ndarray


class AalenProblem:
    """The estimates at the event times that are `used`. Inside, the columns are standardised, after one of ones.

    Attributes
    ----------
    x : ndarray
        Those columns, as parameters x rows. An `aliased` one is 0.
    to_given : ndarray
        Turns their coefficients into those of the columns as they were given.
    times, nrisk : ndarray
        The times that are used, and the weight at risk.
    n_times : int
        The number of all the event times.
    inverse : ndarray
        The inverse of X'WX over those at risk, as parameters x parameters x times.
    first, last : ndarray
        Each row is at risk at the times from `first` up to `last`.
    events, event_time : ndarray
        The rows whose events are used, in order of time, and the positions of their times.
    jumps : ndarray
        What each of those adds to the cumulative coefficients of `x`, as parameters x events.
    """

    def __init__(self, rows: Rows, settings: Settings) -> None:
        loss = CoxLoss(rows.y, None, rows.weights, "breslow")
        self.weights = loss.weights
        self.n_times = loss.sums.n_slots
        size = rows.matrix.shape[1] + 1
        if size**2 * self.n_times > MOST_CELLS:
            raise InputError(
                f"aareg has {size:,} coefficients at {self.n_times:,} event times, but their number squared times "
                f"that may be at most {MOST_CELLS:,}: round the times, or use fewer columns"
            )
        self._standardise(rows)
        nrisk, means, covariance = self._moments(loss)
        covariance = _tapered(covariance, settings.taper)
        floor = _ROUNDING * (np.einsum("jjk->jk", covariance) + means**2)
        used = _invert(covariance, settings.qrtol, floor) & (nrisk >= settings.nmin * (1 - _ROUNDING))
        if not used.any():
            raise InputError(
                f"aareg has no event time at which nmin={settings.nmin:g} are at risk and no column is constant or "
                "redundant among them: lower nmin, or use fewer columns"
            )
        self.times = loss.times[loss.slot_cell][used]
        self.nrisk = nrisk[used]
        self.inverse = _bordered(covariance.compress(used, axis=2), means[:, used], self.nrisk)

        used_before = np.append(0, used.cumsum())
        last = loss.slot_starts[1:][loss.cell]
        self.first = used_before[last - loss.sums.sum_over_slots(np.ones(self.n_times)).round().astype(np.intp)]
        self.last = used_before[last]
        events = loss.events[used[last[loss.events] - 1]]
        self.events = events[self.last[events].argsort(kind="stable")]
        self.event_time = self.last[self.events] - 1
        self.jumps = self.at_events(self.inverse)

    def _standardise(self, rows: Rows) -> None:
        moments = Moments.of(rows.matrix)
        scale = moments.multiplier(True)
        self.x = np.ones((len(scale) + 1, len(rows)))
        columns = np.subtract(rows.matrix.to_dense().T, moments.mean[:, None], out=self.x[1:])
        columns *= scale[:, None]
        self.aliased = np.zeros(len(self.x), dtype=bool)
        if len(columns):
            self.aliased[1:] = aliased_columns(columns @ columns.T, np.zeros(len(columns)))
        self.x[self.aliased] = 0
        scale = np.where(self.aliased[1:], 1.0, scale)
        self.to_given = np.diag(np.append(1.0, scale))
        self.to_given[0, 1:] = -moments.mean * scale * ~self.aliased[1:]

    def _moments(self, loss: CoxLoss) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weight at risk at each event time, and the columns' means and covariance there."""
        columns = self.x[1:]
        nrisk = np.empty(self.n_times)
        means = np.empty((len(columns), self.n_times))
        covariance = np.empty((len(columns), *means.shape))
        loss.sums.risk_set_sum(self.x[0], 0, self.weights, nrisk)
        for j, column in enumerate(columns):
            loss.sums.risk_set_sum(column, 0, self.weights, means[j])
            means[j] /= nrisk
            weighted = column * self.weights
            for k, product in enumerate(covariance[j, : j + 1]):
                loss.sums.risk_set_sum(columns[k], 0, weighted, product)
                product /= nrisk
                product -= means[j] * means[k]
                covariance[k, j] = product
            covariance[j, j] += self.aliased[j + 1]
        return nrisk, means, covariance

    def at_events(self, maps: np.ndarray) -> np.ndarray:
        """For each event, the matrix of its time (`maps` has times last) times its weighted columns."""
        weighted = self.x.take(self.events, axis=1) * self.weights[self.events]
        untied = len(self.events) == len(self.times)
        return np.einsum("abk,bk->ak", maps if untied else maps.take(self.event_time, axis=2), weighted)

    def by_time(self, by_event: np.ndarray) -> np.ndarray:
        """Sums along the last axis over the events of each time."""
        return np.add.reduceat(by_event, self.event_time.searchsorted(np.arange(len(self.times))), axis=-1)

    def expected(self) -> np.ndarray:
        """Each row's expected number of events at the times that are used."""
        cumulative = np.pad(self.by_time(self.jumps).cumsum(axis=1), ((0, 0), (1, 0)))
        return np.einsum("ai,ai->i", self.x, cumulative[:, self.last] - cumulative[:, self.first])


def _tapered(covariance: np.ndarray, taper: np.ndarray) -> np.ndarray:
    """Averages over each time and those before it. The last of the `taper` is the weight of the time itself."""
    n_times = covariance.shape[2]
    by_lag = taper[::-1][:n_times]
    if len(by_lag) == 1:
        return covariance
    result = np.zeros_like(covariance)
    for lag, weight in enumerate(by_lag):
        result[:, :, lag:] += weight * covariance[:, :, : n_times - lag]
    result /= by_lag.cumsum().take(np.arange(n_times), mode="clip")
    return result


def _invert(matrices: np.ndarray, tolerance: float, floor: np.ndarray) -> np.ndarray:
    """Invert each of columns x columns x times in place, by Gauss and Jordan's method. Returns which are regular.

    In those, every column has to itself more than the share `tolerance` of its variance, and more than its `floor`.
    """
    size, _, count = matrices.shape
    least = np.maximum(tolerance * np.einsum("jjk->jk", matrices), floor)
    regular = np.ones(count, dtype=bool)
    width = max(_CHUNK_CELLS // max(size**2, 1), 1)
    for first in range(0, count, width):
        span = slice(first, first + width)
        chunk = matrices[:, :, span].copy()
        for j in range(size):
            regular[span] &= chunk[j, j] > least[j, span]
            reciprocal = np.divide(1, chunk[j, j], out=np.zeros(chunk.shape[2]), where=regular[span])
            column = chunk[:, j].copy()
            chunk[:, j] = 0
            chunk[j, j] = 1
            row = chunk[j] * reciprocal
            chunk -= column[:, None] * row
            chunk[j] = row
        matrices[:, :, span] = chunk
    return regular


def _bordered(precision: np.ndarray, means: np.ndarray, nrisk: np.ndarray) -> np.ndarray:
    """The inverse of X'WX with a column of ones, from that of the other columns' covariance, and their means."""
    inverse = np.empty((len(means) + 1, len(means) + 1, len(nrisk)))
    np.divide(precision, nrisk, out=inverse[1:, 1:])
    inverse[0, 1:] = inverse[1:, 0] = -np.einsum("abk,bk->ak", inverse[1:, 1:], means)
    inverse[0, 0] = 1 / nrisk - np.einsum("ak,ak->k", inverse[0, 1:], means)
    return inverse
