"""The losses that can be boosted: what each can honour, and how its scores follow from the few that are learnt."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from survstat.errors import InputError
from survstat.models.boost.objective import Model
from survstat.models.heads import (
    BinnedHead,
    BuckleyJamesHead,
    ConcordanceHead,
    CoxHead,
    IPCWHead,
    LossHead,
    ParametricHead,
    PiecewiseHead,
    Targets,
)
from survstat.models.parametric.families import FAMILIES
from survstat.models.parametric.settings import default_breaks
from survstat.response import Surv

_MOST_PIECES = 16
_MOST_CAUSES = 20
_UNSEEN = 30.0  # off a log hazard
_MOST_ADDED = 128  # of MTLR's bins, with delayed entry
_BIN_HAZARD, _BIN_EVENTS = 0.5, 5  # the cumulative hazard that such a bin aims at, and its fewest events
_TIED = 0.1  # the share of the rows at risk whose events at one time make that time a period


class Kind(NamedTuple):
    title: str
    head: type[LossHead]
    takes: frozenset[str]
    effect: str  # what a coefficient is


_AFT, _TIME_RATIO = FAMILIES["weibull"].takes, "log time ratios"
LOSSES = {
    "cox": Kind("Cox partial likelihood", CoxHead, CoxHead.takes, "log hazard ratios"),
    "weibull": Kind("Weibull likelihood", ParametricHead, _AFT, _TIME_RATIO),
    "lognormal": Kind("log-normal likelihood", ParametricHead, _AFT, _TIME_RATIO),
    "loglogistic": Kind("log-logistic likelihood", ParametricHead, _AFT, _TIME_RATIO),
    "ipcw": Kind("least squares with censoring weights", IPCWHead, IPCWHead.takes, _TIME_RATIO),
    "buckley-james": Kind("Buckley-James least squares", BuckleyJamesHead, BuckleyJamesHead.takes, _TIME_RATIO),
    "cindex": Kind("smoothed concordance", ConcordanceHead, ConcordanceHead.takes, "slopes of a ranking score"),
    "mtlr": Kind("MTLR likelihood", BinnedHead, BinnedHead.takes, "log odds of the bin against the open one"),
    "piecewise": Kind(
        "piecewise exponential likelihood", PiecewiseHead, PiecewiseHead.takes | {"offset"}, "log hazard ratios"
    ),
}
BINNED = ("mtlr", "piecewise")


def default_loss(targets: Targets, has_offset: bool, flexible: bool) -> str:
    """A loss that can honour the data. If `flexible`, it is one whose effects may change with time, where one can."""
    y = targets.y
    if y.cause is not None:
        return "mtlr"
    bounded = (y.event & (y.lower < y.upper)).any()
    if not bounded and (targets.strata is not None or not flexible or y.time.min() < 0):
        return "cox"
    if _in_periods(y):
        return "mtlr" if not has_offset else "piecewise" if bounded else "cox"
    return "piecewise"


def _in_periods(y: Surv) -> bool:
    """Whether events come in lumps, which a hazard that is spread over time would understate."""
    times, counts = np.unique(y.lower[y.lower == y.upper], return_counts=True)
    at_risk = len(y) - np.sort(y.time).searchsorted(times)
    return bool(((counts > _TIED * at_risk) & (counts >= max(0.05 * counts.sum(), 5))).any())


def make_model(loss: str, targets: Targets, breaks: np.ndarray | None, degree: int) -> Model:
    if loss in BINNED:
        return (_binned if loss == "mtlr" else _piecewise)(targets, breaks, degree)
    kind, one = LOSSES[loss].head, np.zeros(1, dtype=int)
    if kind is ParametricHead:
        head = ParametricHead.of(targets, loss)
        start = head.start(targets)
        scale = math.exp(start[1])
        return Model(head, start, np.array([[scale], [0]]), one, np.diag([scale, 1]))
    return Model(kind(), kind().start(targets), np.ones((1, 1)), one, np.ones((1, int(kind is IPCWHead))))


def _pieces(y: Surv) -> int:
    return int(np.clip(math.isqrt(np.count_nonzero(y.event)) // 2, 2, _MOST_PIECES))


def _polynomials(shares: np.ndarray, degree: int) -> np.ndarray:
    """Bins x degrees: polynomials in the share of events that have happened, orthonormal over the events."""
    shares = np.maximum(shares / (shares.sum() or 1), 1e-4)
    shares /= shares.sum()
    middles, root = 2 * shares.cumsum() - shares - 1, np.sqrt(shares)[:, None]
    degree = min(degree, int(np.count_nonzero(shares > 0.005)) - 1)
    q, r = np.linalg.qr(np.polynomial.legendre.legvander(middles, degree) * root)
    basis = q * np.sign(r.diagonal()) / root
    basis[:, 0] = 1
    return basis


def _piecewise(targets: Targets, breaks: np.ndarray | None, degree: int) -> Model:
    y, first = targets.y, 0.0 if targets.y.entry is None else targets.y.entry.min()
    if breaks is None:
        breaks = np.union1d(default_breaks(y, _pieces(y)), [first] * int(first > 0))
    head = PiecewiseHead.of(targets, "piecewise", breaks=breaks)
    start = head.start(targets)
    start[: np.count_nonzero(breaks <= first)] -= _UNSEEN  # as in Cox's and MTLR's curves, no hazard before any entry
    middles = (np.maximum(y.lower, 0) + y.upper)[y.event] / 2
    events = np.bincount(head.entry.bends.searchsorted(middles), targets.case_weights[y.event], head.size)
    basis = _polynomials(events, degree)
    return Model(head, start, basis, np.arange(basis.shape[1]), np.eye(head.size), prior=0.5)


def _narrowed(breaks: np.ndarray, y: Surv, entry: np.ndarray) -> np.ndarray:
    """More breaks, where late entrants show a cumulative hazard that a bin's even density could not follow."""
    times, ends = np.sort(y.upper[y.event]), np.sort(np.where(y.event, y.upper, y.lower))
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


def _binned(targets: Targets, breaks: np.ndarray | None, degree: int) -> Model:
    """Each score moves the cells as a polynomial added to the log odds of one cause's hazard would, at first."""
    y = targets.y
    if len(y.causes) > _MOST_CAUSES:
        raise InputError(f"{y.status_name} has {len(y.causes):,} causes, above survboost's limit of {_MOST_CAUSES}")
    if breaks is None:
        last = y.upper[y.event].max()
        breaks = np.union1d(default_breaks(y, _pieces(y)), last or targets.span()[1])
        if y.entry is not None:
            breaks = _narrowed(breaks, y, y.entry)
            if y.entry.min() > 0:  # as in `mtlr`: nothing is known of the time before
                breaks = np.union1d(breaks, y.entry.min())
    head = BinnedHead.of(targets, breaks)
    start, bins = head.start(targets), len(head.points)
    mass = np.exp(start[:-1]).reshape(-1, bins)
    hazards = mass / (mass.sum(axis=0)[::-1].cumsum()[::-1] + np.exp(start[-1]))
    place = head.points.searchsorted(np.maximum(y.lower, 0) / 2 + y.upper / 2).clip(max=bins)
    columns, orders = [], list[int]()
    for k, hazard in enumerate(hazards):
        own = y.event if y.cause is None else y.cause == k + 1
        shapes = _polynomials(np.bincount(place[own], targets.case_weights[own], bins + 1)[:bins], degree)
        lost = -(shapes * hazard[:, None]).cumsum(axis=0)
        cells = np.tile(lost, (len(hazards), 1))
        cells[k * bins : (k + 1) * bins] += shapes
        columns.append(np.vstack([cells - lost[-1], np.zeros(shapes.shape[1])]))
        orders += range(shapes.shape[1])
    return Model(head, start, np.hstack(columns), np.array(orders), np.eye(head.size), prior=0.5)
