"""How a head's scores follow from the few that are boosted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from survstat.learners.heads.base import LossHead

DEGREE = 3  # by default, of the polynomial by which effects change with time
BIN_PRIOR = 0.5  # events that hold a bin's level to its start, so that an empty bin keeps some hazard
_LEAST_SHARE = 1e-4  # of the events, given to an empty bin so that the polynomials are defined there
_TELLING_SHARE = 0.005  # of the events, for a bin to support one more degree


@dataclass(frozen=True)
class BoostedScores:
    """The head's scores are level + basis @ f, where f has the few scores that are boosted.

    Attributes
    ----------
    start : ndarray
        The level that fits best without covariates.
    basis : ndarray
        The head's scores x the boosted ones, scaled so that a change of 1 is like one in a log hazard.
    orders : ndarray
        For each boosted score, the degree of its polynomial in time. Degree 0 acts alike at all times.
    free : ndarray
        The head's scores x the directions in which the level is estimated.
    prior : float
        The weight, in events, that holds the level to `start`.
    """

    head: LossHead
    start: np.ndarray
    basis: np.ndarray
    orders: np.ndarray
    free: np.ndarray
    prior: float = 0.0

    def scores(self, f: np.ndarray, level: np.ndarray) -> np.ndarray:
        """The head's scores x rows."""
        scores = self.basis * f if len(f) == 1 else self.basis @ f
        scores += level[:, None]
        return scores


def polynomials(events: np.ndarray, degree: int) -> np.ndarray:
    """Bins x degrees: polynomials in the share of the `events` that have happened, orthonormal over the events."""
    shares = np.maximum(events / (events.sum() or 1), _LEAST_SHARE)
    shares /= shares.sum()
    middles = 2 * shares.cumsum() - shares - 1
    root = np.sqrt(shares)[:, None]
    degree = min(degree, int(np.count_nonzero(shares > _TELLING_SHARE)) - 1)
    q, r = np.linalg.qr(np.polynomial.legendre.legvander(middles, degree) * root)
    basis = q * np.sign(r.diagonal()) / root
    basis[:, 0] = 1
    return basis
