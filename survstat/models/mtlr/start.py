"""A starting point for MTLR: the bins' probabilities when covariates are ignored."""

import numpy as np

from survstat.models.mtlr.bins import Ranges

_EM_STEPS = 8
_LEAST_HAZARD = 1e-12


def _covered(positions: np.ndarray, weights: np.ndarray, n_bins: int) -> np.ndarray:
    """For each bin, the weighted sum of its shares that lie before `positions`."""
    k = positions.astype(np.intp)
    whole = np.bincount(k, weights, n_bins + 1)[:0:-1].cumsum()[::-1]
    return whole + np.bincount(k, weights * (positions - k), n_bins + 1)[:-1]


def starting_scores(ranges: Ranges, weights: np.ndarray, life_table: bool, as_uncensored: bool) -> np.ndarray:
    """Log probabilities of the cells, up to a constant. The causes share each bin's as they share its events."""
    scores = _bin_scores(ranges, weights, life_table, as_uncensored)
    if ranges.n_causes == 1:
        return scores
    events = np.bincount(ranges.cells() + 1, weights, ranges.n_cells + 1)[1:-1].reshape(ranges.n_causes, -1)
    shares = events + (_LEAST_HAZARD if life_table else 1)
    return np.append(scores[:-1] + np.log(shares / shares.sum(axis=0)), scores[-1])


def _bin_scores(ranges: Ranges, weights: np.ndarray, life_table: bool, as_uncensored: bool) -> np.ndarray:
    """Log probabilities of the bins, up to a constant.

    The first guess is uniform or, with `as_uncensored`, counts every row as an event. With `life_table` it becomes
    the actuarial estimate, where an event known only to within several bins is spread over them by a few EM steps.
    """
    n_bins, start, stop = ranges.n_bins, ranges.start, ranges.stop
    first = start.astype(np.intp)
    narrow, endless = stop - first <= 1, stop == n_bins
    wide = ranges.spread_out().nonzero()[0]
    mass = np.ones(n_bins)
    if as_uncensored and (len(wide) or not life_table):
        middle = np.where(endless, first, (start + stop) // 2).astype(np.intp)
        mass += np.bincount(middle, weights * (len(weights) / weights.sum()), n_bins)
    if not life_table:
        return np.log(mass)

    events = np.bincount(first, weights * (narrow & ~endless), n_bins)
    exposure = _covered(start, weights * endless, n_bins)
    if ranges.entry is not None:
        exposure -= _covered(ranges.entry, weights, n_bins)
    start, stop, weights = start[wide], stop[wide], weights[wide]
    for _ in range(_EM_STEPS if len(wide) else 1):
        expected = events
        if len(wide):
            axis, before = np.arange(n_bins + 1), np.concatenate([[0], mass.cumsum()])
            inside = np.interp(stop, axis, before) - np.interp(start, axis, before)
            per_mass = weights / np.maximum(inside, 1e-12 * before[-1])
            covered = _covered(stop, per_mass, n_bins) - _covered(start, per_mass, n_bins)
            expected = events + mass * np.maximum(covered, 0)
        at_risk = exposure + expected[::-1].cumsum()[::-1]
        hazard = expected / np.maximum(at_risk, expected + 1e-300)
        # Late entrants can bring events after everyone at risk has failed: leave them some probability.
        most = np.where(np.arange(n_bins) < expected.nonzero()[0].max(initial=0), 1 - 1e-3, 1 - _LEAST_HAZARD)
        hazard = np.clip(hazard, _LEAST_HAZARD, most)
        hazard[-1] = 1
        scores = np.log(hazard)
        scores[1:] += np.log1p(-hazard[:-1]).cumsum()
        mass = np.exp(scores)
    return scores
