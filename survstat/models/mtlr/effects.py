"""Each feature's effect over time: the log hazard ratio that the fit gives it in a row that is typical of each time."""

import numpy as np
from scipy.special import expit, logsumexp

from survstat._util.ordering import evenly_spaced
from survstat.models.mtlr.bins import Ranges
from survstat.models.mtlr.curvature import Curvature
from survstat.models.mtlr.smoothing import LEAST_EVENT_SHARE

_MOST_TIMES = 60
_BLOCK_CELLS = 1_000_000
_TINY = 1e-300


def bins_to_show(events: np.ndarray) -> np.ndarray:
    """The closed bins that have events, thinned evenly if they are many."""
    bins = np.flatnonzero(events > LEAST_EVENT_SHARE * events.sum()) if events.any() else np.arange(len(events))
    return bins[evenly_spaced(len(bins), _MOST_TIMES)]


def typical_weights(curvature: Curvature, ranges: Ranges, shown: np.ndarray) -> np.ndarray:
    """Shown bins x rows: those at risk, each by the root of its hazard.

    Their mean lies half way between that of the risk set and that of its events, which a hazard ratio compares.
    """

    def from_bin_on(cells: np.ndarray) -> np.ndarray:
        by_bin = cells[:-1].reshape(ranges.n_causes, ranges.n_bins - 1, -1).sum(axis=0)
        return np.concatenate([by_bin, cells[-1:]])[::-1].cumsum(axis=0)[::-1]

    survival = from_bin_on(curvature.before)
    hazard = 1 - survival[shown + 1] / np.maximum(survival[shown], _TINY)
    censored = ranges.stop == ranges.n_bins
    at_risk = np.where(censored, shown[:, None] < ranges.start, from_bin_on(curvature.after)[shown])
    return np.sqrt(np.maximum(hazard, 0)) * np.maximum(at_risk, 0) * curvature.weights


def _masked_softmax(scores: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the last axis: the shares, and the log of the sum."""
    scores = np.where(mask, scores, -np.inf)
    total = logsumexp(scores, axis=-1, keepdims=True)
    return np.exp(scores - total), total


def _log_hazard_slopes(scores: np.ndarray, directions: np.ndarray, shown: np.ndarray, causes: int) -> np.ndarray:
    """How each cause's log hazard in each shown bin moves with that bin's own row of `scores`.

    `scores` is (features or 1) x shown x cells, and `directions` features x cells x any number of directions. The
    result is features x causes x shown x directions.
    """
    bins = (scores.shape[-1] - 1) // causes
    bin_of_cell = np.append(np.tile(np.arange(bins), causes), bins)
    here, log_here = _masked_softmax(scores, bin_of_cell == shown[:, None])
    later, log_later = _masked_softmax(scores, bin_of_cell > shown[:, None])
    # From the log odds of an event in the bin to the log of its cumulative hazard.
    log_odds = np.maximum(log_here - log_later, np.log(_TINY))
    to_log_hazard = expit(log_odds) / np.logaddexp(0, log_odds)
    of_any_cause = (to_log_hazard * (here - later) - here) @ directions
    return directions[:, np.arange(causes)[:, None] * bins + shown] + of_any_cause[:, None]


def hazard_slopes(
    scores: np.ndarray, slopes: np.ndarray, shifts: np.ndarray, basis: np.ndarray, shown: np.ndarray, causes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The slope of the log hazard in each feature (features x causes x shown), and its gradient along `basis`.

    `scores` (shown x cells) are those of a typical row for each shown bin, and `slopes` (features x cells) theirs in
    the features. A feature's own slope is taken once it has moved by its `shifts` (features x shown).
    """
    result = np.empty((len(slopes), causes, len(shown), 1 + len(basis)))
    size = max(_BLOCK_CELLS // scores.size, 1)
    for first in range(0, len(slopes), size):
        some = slice(first, first + size)
        moved = scores + shifts[some, :, None] * slopes[some, None] if shifts[some].any() else scores[None]
        terms = np.broadcast_to(basis.T, (len(slopes[some]), *basis.T.shape))
        directions = np.concatenate([slopes[some, :, None], terms], axis=-1)
        result[some] = _log_hazard_slopes(moved, directions, shown, causes)
    return result[..., 0], result[..., 1:]
