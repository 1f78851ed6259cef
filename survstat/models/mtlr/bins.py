"""Where on MTLR's time grid each observation lies."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from survstat.data.surv import Surv
from survstat.losses.mtlr import MTLRLoss


@dataclass(frozen=True)
class Ranges:
    """Observations as ranges on an axis where bin k spans k to k + 1. The last bin is the open one."""

    n_bins: int
    start: np.ndarray
    stop: np.ndarray
    entry: np.ndarray | None
    # A range inside one bin is stored as the whole bin, since its share of the bin only scales its likelihood.
    share: np.ndarray
    n_causes: int = 1
    cause: np.ndarray | None = None  # with several: each event's, from 1, and 0 for a censored row or the open bin

    @property
    def n_cells(self) -> int:
        """Each cause has a cell for every closed bin, and they share the open one, which is last."""
        return (self.n_bins - 1) * self.n_causes + 1

    def cells(self) -> np.ndarray:
        """The cell of each row that is confined to one, and -1 for the others."""
        first = self.start.astype(np.intp)
        confined = self.stop - first <= 1
        if self.cause is not None:
            closed = first < self.n_bins - 1
            confined &= ~closed | (self.cause > 0)
            first += (np.where(closed, self.cause, self.n_causes) - 1) * (self.n_bins - 1)
        return np.where(confined, first, -1)

    def loss(self, weights: np.ndarray | None) -> MTLRLoss:
        return MTLRLoss(self.n_bins, self.start, self.stop, self.entry, weights, self.cause, self.n_causes)

    def sorted(self) -> tuple["Ranges", np.ndarray]:
        """These ranges with like ones side by side, where the loss is fastest, and the order that puts them so."""
        key = self.start.astype(np.uint16)
        key[self.stop - key > 1] += self.n_bins
        order = key.argsort(kind="stable")
        return self.take(order), order

    def take(self, rows: np.ndarray | slice) -> "Ranges":
        by_row: dict[str, Any] = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **by_row)

    def in_wide_interval(self) -> np.ndarray:
        """Which rows have an event that may lie in any of several bins, other than by right censoring."""
        return (self.stop - np.floor(self.start) > 1) & (self.stop < self.n_bins)

    def shares(self) -> np.ndarray:
        """The share of each bin that each observation covers: bins x rows."""
        k = np.arange(self.n_bins)[:, None]
        return np.clip(np.minimum(self.stop, k + 1) - np.maximum(self.start, k), 0, 1) * self.share

    def mean_log_share(self, weights: np.ndarray) -> float:
        """What `share` adds to the mean log-likelihood."""
        return float(np.log(self.share) @ weights / weights.sum())

    def optional_bins(self) -> np.ndarray:
        """Which cells could have no probability, since no observation is confined to them."""
        cells = self.cells() if self.entry is None else self.cells()[self.entry < self.n_bins - 1]
        return np.bincount(cells + 1, minlength=self.n_cells + 1)[1:] == 0


def encode(y: Surv, points: np.ndarray, r_compatible: bool) -> Ranges:
    """Place `y` on the bins that `points` make."""
    ranges = _encode_as_r(y, points) if r_compatible else _encode(y, points)
    if y.cause is None or len(y.causes) < 2:
        return ranges
    return replace(ranges, n_causes=len(y.causes), cause=y.cause * (ranges.stop < ranges.n_bins))


def _encode(y: Surv, points: np.ndarray) -> Ranges:
    """Bins are (a, b], and a censored row covers the share of each bin's width that is inside its interval."""
    m = len(points)
    edges = np.concatenate([[0.0], points])
    widths = np.concatenate([np.diff(edges), [np.inf]])  # no share of the open bin is ever cut off
    widths[0] = widths[0] or np.inf  # a point at 0 makes a bin that holds that instant alone

    def after(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first bin that reaches past each time, and the position of the time."""
        k = points.searchsorted(times, "right")
        return k, np.minimum(k + (np.maximum(times, 0) - edges[k]) / widths[k], np.nextafter(k + 1.0, 0))

    exact = y.lower == y.upper
    lower = y.lower if y.entry is None else np.maximum(y.lower, y.entry)
    first, start = after(lower)
    last = points.searchsorted(y.upper, "left")
    stop = last + 1.0
    share = np.ones(len(y))
    inside = (exact | (first == last)).nonzero()[0]
    bounded = (~exact & (last < m) & (y.upper > 0)).nonzero()[0]
    if len(bounded):
        k = last[bounded]
        stop[bounded] = k + (y.upper[bounded] - edges[k]) / widths[k]
    cut = inside[~exact[inside] & (last[inside] < m) & (y.upper[inside] > 0)]
    share[cut] = (y.upper[cut] - np.maximum(lower[cut], 0)) / widths[last[cut]]
    start[inside], stop[inside] = last[inside], last[inside] + 1
    return Ranges(m + 1, start, stop, None if y.entry is None else after(y.entry)[1], share)


def _encode_as_r(y: Surv, points: np.ndarray) -> Ranges:
    """Bins are [a, b), and a row covers the whole of every bin that it touches."""
    interval = np.isfinite(y.lower) & np.isfinite(y.upper) & (y.lower < y.upper)
    first = np.where(interval, points.searchsorted(y.lower, "left"), points.searchsorted(y.lower, "right"))
    last = np.where(interval, points.searchsorted(y.upper, "left"), points.searchsorted(y.upper, "right"))
    return Ranges(len(points) + 1, first.astype(float), last + 1.0, None, np.ones(len(y)))
