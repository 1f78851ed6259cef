"""The cells of time on which curves are recalibrated: a fit's hazards in them, and where the outcomes fall."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from survstat._util.arguments import has_fractions
from survstat._util.errors import InputError
from survstat.curves import SurvivalCurves
from survstat.data.surv import Surv
from survstat.nonparametric.censoring import Censoring
from survstat.recalibration.held_out import HeldOut

_CELLS = 40  # none has more than 4% of the events, so a straight line across one is close to the curve
_LATER_CELLS = 10  # past the held-out follow-up, if the original's curves go further
_MOST_HAZARD = 5.0  # in one cell, which under 1% then survive. A curve that reaches 0 has an infinite one


def time_points(held_out: HeldOut) -> np.ndarray:
    """The ends of the cells. They are quantiles of the events, closer at both ends, where curves bend most."""
    y = held_out.sample.y
    bounds = np.concatenate([y.lower, y.upper])
    bounds = bounds[np.isfinite(bounds)]
    if bounds.min() < 0 or bounds.max() == 0:
        raise InputError("recalibrate needs times that are not negative, and some that are above 0")
    events = held_out.events
    marks = y.upper[events]
    earlier = y.lower[events]
    marks = np.concatenate([marks, earlier[(earlier > 0) & (earlier < marks)]])
    levels = (1 - np.cos(np.linspace(0, np.pi, _CELLS + 1))) / 2
    points = [np.quantile(marks, levels, method="inverted_cdf"), [bounds.max()]]
    later = held_out.curves.times[held_out.curves.times > bounds.max()]
    if len(later):
        points.append(np.quantile(later, np.arange(1, _LATER_CELLS + 1) / _LATER_CELLS, method="inverted_cdf"))
    return np.unique(np.concatenate(points))


def cell_hazards(curves: SurvivalCurves, points: np.ndarray) -> np.ndarray:
    """Causes x rows x cells: each cause's hazard, summed over each cell. An incomplete row has NaN."""
    cumhaz = curves._cumhaz(points[:, None]).T
    with np.errstate(invalid="ignore"):
        hazards = np.fmin(np.diff(cumhaz, prepend=0), _MOST_HAZARD).clip(0)
    hazards[np.isnan(cumhaz)] = np.nan
    if len(curves.causes) < 2:
        return hazards[None]
    incidences = np.array([curves._incidence(points[:, None], k).T for k in range(len(curves.causes))])
    rises = np.diff(incidences, prepend=0).clip(np.finfo(float).tiny)
    return hazards * (rises / rises.sum(axis=0))


class Outcomes(NamedTuple):
    """The rows' outcomes on the grid, as `cell_loss` takes them."""

    spans: np.ndarray
    cause: np.ndarray
    weights: np.ndarray
    staying: np.ndarray
    uncensored: np.ndarray

    @classmethod
    def of(cls, held_out: HeldOut, points: np.ndarray) -> Self:
        sample = held_out.sample
        y = sample.y
        events = held_out.events
        # A first cell that ends at 0 holds the events at 0, and so begins at any time before.
        edges = np.append(0 if points[0] else -1, points)
        entry = np.full(len(y), edges[0]) if y.entry is None else y.entry
        lower = np.maximum(np.where(events & (y.lower == y.upper), _time_before(y), y.lower), entry)
        times = np.column_stack([entry, lower, np.where(events, y.upper, lower)])
        spans = np.interp(times, edges, np.arange(len(edges)))
        cause = _causes(held_out)
        # An interval that has no width here, as one that ends at the time of entry, cannot be told from no event.
        cause[spans[:, 2] <= spans[:, 1]] = -1
        weights = sample.case_weights
        if has_fractions(weights):  # sampling weights, which must add up to no more than the rows can tell
            weights = weights * (weights.sum() / (weights @ weights))
        competing = y.event & ~events
        if not competing.any():
            return cls(spans, cause, weights, np.zeros(len(y)), np.ones(len(points)))
        if y.entry is not None and y.entry.max() >= y.lower.min():
            raise InputError(
                "recalibrate cannot allow for delayed entry in a model of one cause's incidence: "
                "recalibrate one of all the causes, such as coxph's"
            )
        censoring = Censoring(y, sample.weights)
        staying = np.divide(1, censoring.before(y.lower), out=np.zeros(len(y)), where=competing)
        return cls(spans, cause, weights, staying, censoring.before((edges[:-1] + edges[1:]) / 2))

    def take(self, rows: slice) -> Outcomes:
        return Outcomes(self.spans[rows], self.cause[rows], self.weights[rows], self.staying[rows], self.uncensored)

    def exposure(self) -> np.ndarray:
        """The weight that is at risk in each cell, for any part of it."""
        cells = len(self.uncensored)
        joins = np.bincount(self.spans[:, 0].astype(np.intp), self.weights, cells + 1)
        leaves = np.bincount(np.ceil(self.spans[:, 2]).astype(np.intp), self.weights, cells + 1)
        return np.cumsum(joins - leaves)[:-1].clip(0)

    def progress(self) -> np.ndarray:
        """The share of the events that come before the middle of each cell."""
        events = self.cause >= 0
        cell = np.ceil(self.spans[events, 1:].mean(axis=1)).astype(np.intp) - 1
        shares = np.bincount(cell.clip(0), self.weights[events], len(self.uncensored)) / self.weights[events].sum()
        return (shares.cumsum() - shares / 2).clip(0, 1)


def _causes(held_out: HeldOut) -> np.ndarray:
    """Each row's cause among those of the curves, which leave out states that can be left again; or -1 for none."""
    y = held_out.sample.y
    known = held_out.curves.causes
    if len(known) < 2:
        return held_out.events.astype(np.intp) - 1
    return np.array([-1, *(known.index(name) if name in known else -1 for name in y.causes)], dtype=np.intp)[y.cause]


def _time_before(y: Surv) -> np.ndarray:
    """For each row, the latest time of any row before its own. An event came since then, however times are rounded."""
    distinct, places = np.unique(y.lower, return_inverse=True)
    return np.append(-np.inf, distinct)[places]
