"""How a head's scores follow from the few that are boosted, and boosting's default time bins."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import InputError
from survstat.data.surv import Surv
from survstat.learners.heads.periods import Periods
from survstat.models.survreg.settings import MOST_BREAKS, default_breaks

if TYPE_CHECKING:
    from survstat.learners.heads.base import LossHead

DEGREE = 3  # by default, of the polynomial by which effects change with time
_MOST_PIECES = 16
_MOST_ADDED = 128  # of MTLR's bins, with delayed entry
# The cumulative hazard that such a bin aims at, and its fewest events
_BIN_HAZARD = 0.5
_BIN_EVENTS = 5


@dataclass(frozen=True)
class BoostedScores:
    """The head's scores are level + basis @ f, where f has the few scores that are boosted.

    Attributes:
        start: The level that fits best without covariates.
        basis: The head's scores x the boosted ones, scaled so that a change of 1 is like one in a log hazard.
        orders: For each boosted score, the degree of its polynomial in time. Degree 0 acts alike at all times.
        free: The head's scores x the directions in which the level is estimated.
        prior: The weight, in events, that holds the level to `start`, so that an empty bin keeps some hazard.
    """

    head: LossHead
    start: np.ndarray
    basis: np.ndarray
    orders: np.ndarray
    free: np.ndarray
    prior: float = 0.0

    def scores(self, f: np.ndarray, level: np.ndarray) -> np.ndarray:
        scores = self.basis * f if len(f) == 1 else self.basis @ f
        scores += level[:, None]
        return scores


def polynomials(shares: np.ndarray, degree: int) -> np.ndarray:
    """Bins x degrees: polynomials in the share of events that have happened, orthonormal over the events."""
    shares = np.maximum(shares / (shares.sum() or 1), 1e-4)
    shares /= shares.sum()
    middles = 2 * shares.cumsum() - shares - 1
    root = np.sqrt(shares)[:, None]
    degree = min(degree, int(np.count_nonzero(shares > 0.005)) - 1)
    q, r = np.linalg.qr(np.polynomial.legendre.legvander(middles, degree) * root)
    basis = q * np.sign(r.diagonal()) / root
    basis[:, 0] = 1
    return basis


def coarse_breaks(y: Surv) -> np.ndarray:
    """Quantiles of the events, and the bounds of any periods that need bins of their own."""
    pieces = int(np.clip(math.isqrt(np.count_nonzero(y.event)) // 2, 2, _MOST_PIECES))
    breaks = Periods(y).added_to(default_breaks(y, pieces), MOST_BREAKS - 1)  # the first entry may add one
    return breaks[breaks < y.lower.max()]


def narrowed(breaks: np.ndarray, y: Surv, entry: np.ndarray) -> np.ndarray:
    """More breaks, where late entrants show a cumulative hazard that a bin's even density could not follow."""
    times = np.sort(y.upper[y.event])
    ends = np.sort(np.where(y.event, y.upper, y.lower))
    jumps = 1 / np.maximum(np.sort(entry).searchsorted(times) - ends.searchsorted(times), 1)
    if (total := jumps.sum()) > 2 * _MOST_ADDED:
        raise InputError(
            f"the cumulative hazard reaches {total:,.0f}, too far for the default bins of loss='mtlr': "
            "give breaks, measure time from each row's entry, or with one cause use loss='piecewise'"
        )
    bins = np.minimum(jumps / max(_BIN_HAZARD, total / _MOST_ADDED), 1 / _BIN_EVENTS).cumsum()
    edges = np.r_[0, bins][times.searchsorted(np.r_[0, breaks], "right")]
    cuts = [np.linspace(low, high, round(high - low) + 1)[1:-1] for low, high in pairwise(edges)]
    return np.union1d(breaks, times[bins.searchsorted(np.concatenate(cuts) - 1e-9)])
