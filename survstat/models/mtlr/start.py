"""A starting point for MTLR: the bins' probabilities when covariates are ignored."""

from typing import NamedTuple

import numpy as np

from survstat._util.shards import Shards
from survstat.models.mtlr.bins import Ranges

_NUDGE = 1e-9  # of a bin, so that rounding does not decide in which one an interval's middle lies
_EM_STEPS = 8  # enough for a start. More do not improve the self-tuned basis either
_LEAST_HAZARD = 1e-12  # so that every bin has a finite score
_LEAST_INSIDE = 1e-12  # the share of the mass that an interval is taken to hold, if it holds less
_LEFT_FOR_LATE_ENTRANTS = 1e-3  # the least chance of surviving a bin that later events follow
_TINY = 1e-300


class LifeTable(NamedTuple):
    """All have a value for each bin, the open one included."""

    events: np.ndarray  # weighted
    at_risk: np.ndarray  # rows that enter or leave within a bin count by their share of it
    hazard: np.ndarray  # the chance of an event in the bin, given survival to its start


def _covered(positions: np.ndarray, weights: np.ndarray, n_bins: int) -> np.ndarray:
    """For each bin, the weighted sum of its shares that lie before `positions`."""
    k = positions.astype(np.intp)
    whole = np.bincount(k, weights, n_bins + 1)[:0:-1].cumsum()[::-1]
    return whole + np.bincount(k, weights * (positions - k), n_bins + 1)[:-1]


def starting_scores(ranges: Ranges, weights: np.ndarray, life_table: bool, as_uncensored: bool) -> np.ndarray:
    """Log probabilities of the cells, up to a constant. The causes share each bin's as they share its events."""
    return starting_scores_of(Shards(ranges), Shards(weights), ranges.n_causes, life_table, as_uncensored)


def starting_scores_of(
    ranges: Shards[Ranges], weights: Shards[np.ndarray], causes: int, life_table: bool, as_uncensored: bool
) -> np.ndarray:
    """As `starting_scores`, for rows in shards."""
    if life_table:
        scores = _log_mass(estimate_life_table(ranges, weights, as_uncensored).hazard)
    else:
        scores = np.log(_first_guess(ranges, weights, as_uncensored))
    if causes == 1:
        return scores
    shares = cause_shares(ranges, weights, causes, _LEAST_HAZARD if life_table else 1)
    return np.append(scores[:-1] + np.log(shares), scores[-1])


def cause_shares(ranges: Shards[Ranges], weights: Shards[np.ndarray], causes: int, floor: float) -> np.ndarray:
    """Each cause's share of each closed bin's events, as causes x bins, once `floor` is added to every count."""
    events = ranges.sum(lambda block, weights: np.bincount(block.cells() + 1, weights, block.n_cells + 1), weights)
    counts = events[1:-1].reshape(causes, -1) + floor
    return counts / counts.sum(axis=0)


def _tally(ranges: Ranges, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Each bin's sure events and its exposure of censored rows, and the number of events that are in no one bin."""
    n_bins = ranges.n_bins
    first = ranges.start.astype(np.intp)
    narrow = ranges.stop - first <= 1
    endless = ranges.stop == n_bins
    exposure = _covered(ranges.start, weights * endless, n_bins)
    if ranges.entry is not None:
        exposure -= _covered(ranges.entry, weights, n_bins)
    return np.bincount(first, weights * (narrow & ~endless), n_bins), exposure, int(ranges.in_wide_interval().sum())


def _as_events(ranges: Ranges, weights: np.ndarray) -> tuple[np.ndarray, int]:
    """The weight in each bin if every row were an event, and the number of rows."""
    middle = (ranges.start + ranges.stop + _NUDGE) // 2
    middle = np.where(ranges.stop == ranges.n_bins, ranges.start, middle).astype(np.intp)
    return np.bincount(middle, weights, ranges.n_bins), len(weights)


def _wide_rows(ranges: Ranges, weights: np.ndarray) -> list[np.ndarray]:
    wide = ranges.in_wide_interval().nonzero()[0]
    return [values[wide] for values in (ranges.start, ranges.stop, weights)]


def _claims(rows: list[np.ndarray], mass: np.ndarray) -> np.ndarray:
    """The events that these rows are expected to have in each bin, per unit of its `mass`."""
    start, stop, weights = rows
    n_bins = len(mass)
    axis = np.arange(n_bins + 1)
    before = np.concatenate([[0], mass.cumsum()])
    inside = np.interp(stop, axis, before) - np.interp(start, axis, before)
    per_mass = weights / np.maximum(inside, _LEAST_INSIDE * before[-1])
    return _covered(stop, per_mass, n_bins) - _covered(start, per_mass, n_bins)


def _first_guess(ranges: Shards[Ranges], weights: Shards[np.ndarray], as_uncensored: bool) -> np.ndarray:
    """The bins' masses: equal or, with `as_uncensored`, as if every row were an event."""
    counted, n = ranges.sum(_as_events, weights)
    return 1 + as_uncensored * counted * (n / counted.sum())


def _log_mass(hazard: np.ndarray) -> np.ndarray:
    scores = np.log(hazard)
    scores[1:] += np.log1p(-hazard[:-1]).cumsum()
    return scores


def estimate_life_table(ranges: Shards[Ranges], weights: Shards[np.ndarray], as_uncensored: bool) -> LifeTable:
    """The actuarial estimate. An event known only to within several bins is spread over them by a few EM steps."""
    events, exposure, n_wide = ranges.sum(_tally, weights)
    n_bins = len(events)
    wide = ranges.map(_wide_rows, weights) if n_wide else None
    mass = _first_guess(ranges, weights, as_uncensored) if n_wide else np.ones(n_bins)
    for _ in range(_EM_STEPS if n_wide else 1):
        expected = events if wide is None else events + mass * np.maximum(wide.sum(_claims, mass), 0)
        at_risk = exposure + expected[::-1].cumsum()[::-1]
        hazard = expected / np.maximum(at_risk, expected + _TINY)
        # Late entrants can bring events after everyone at risk has failed: leave them some probability.
        most = np.where(
            np.arange(n_bins) < expected.nonzero()[0].max(initial=0), 1 - _LEFT_FOR_LATE_ENTRANTS, 1 - _LEAST_HAZARD
        )
        hazard = np.clip(hazard, _LEAST_HAZARD, most)
        hazard[-1] = 1
        mass = np.exp(_log_mass(hazard))
    return LifeTable(expected, at_risk, hazard)
