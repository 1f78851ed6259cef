"""A hazard that assumes no family. See "Comparing families" in docs/methods/parametric.md."""

import numpy as np
from scipy.interpolate import BSpline

from survstat._util.arguments import has_fractions
from survstat.linear.penalty import Penalty, TermPenalty
from survstat.models.survreg.groups import Group
from survstat.nonparametric.turnbull import IntervalEstimate
from survstat.optimize.likelihood import fit_penalised

_LEAST_AT_RISK = 10  # rows, with fewer of which a hazard is mostly noise
_BINS = 60  # at most: several for each of the spline's pieces
_PIECES = 12  # of the spline, which its penalty then smooths
_DEGREE = 3
_INTERVAL_DF = 3.5  # for Turnbull's estimate, whose lumps of mass would pass for peaks of the hazard
_LEAST_BINS = 4  # with fewer there is nothing to smooth, and their own rates are given
_POINTS = 200


def smoothed_hazard(group: Group) -> tuple[np.ndarray, np.ndarray]:
    """Times, and a penalised spline's hazard at them, for as long as enough of the group are at risk."""
    edges, events, exposure = _bins(group)
    middles = (edges[:-1] + edges[1:]) / 2
    if np.count_nonzero(events) < _LEAST_BINS:
        return middles, events / exposure

    def basis(times: np.ndarray) -> np.ndarray:
        # In the root of time, since hazards change fastest at first.
        knots = np.arange(-_DEGREE, _PIECES + _DEGREE + 1) / _PIECES
        return BSpline.design_matrix(np.sqrt((times - edges[0]) / (edges[-1] - edges[0])), knots, _DEGREE).toarray()

    x = basis(middles)

    def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        expected = exposure * np.exp(x @ coefficients)
        return float(expected.sum() - events @ x @ coefficients), (expected - events) @ x

    def curvature(coefficients: np.ndarray) -> np.ndarray:
        return x.T * (exposure * np.exp(x @ coefficients)) @ x

    size = x.shape[1]
    root = np.diff(np.eye(size), 2, axis=0)
    df = _INTERVAL_DF if isinstance(group.observed, IntervalEstimate) else None
    roughness = TermPenalty("hazard", np.arange(size), root.T @ root, tuned=not df, df=df, unpenalised=2, root=root)
    start = np.full(size, np.log(events.sum() / exposure.sum()))
    with np.errstate(all="ignore"):
        found = fit_penalised(objective, curvature, start, curvature(start), Penalty((roughness,)))
    times = np.linspace(middles[0], middles[-1], _POINTS)
    return times, np.exp(basis(times) @ found.optimum.parameters)


def _bins(group: Group) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Edges, and between them the events and the time at risk, whose ratio is the slope of the group's -log S."""
    table = group.observed.table
    survival = group.observed.survival
    unit = group.weights.mean() if has_fractions(group.weights) else 1  # the weight that counts as one row
    start = max(group.entry or 0, 0)
    enough = (table.n_risk >= min(_LEAST_AT_RISK * unit, table.n_risk.max() / 2)) & (survival > 0)
    last = np.flatnonzero(enough).max(initial=-1)
    falls = np.flatnonzero((table.n_event[: last + 1] > 0) & (table.times[: last + 1] > start))
    if not len(falls):
        return np.array([start]), np.zeros(0), np.zeros(0)
    # Bins end at events, so that rounded times and common visits leave none empty.
    wanted = start + np.linspace(0, 1, _BINS + 1)[1:] ** 2 * (table.times[falls[-1]] - start)
    ends = np.unique(falls[table.times[falls].searchsorted(wanted).clip(max=len(falls) - 1)])
    edges = np.r_[start, table.times[ends]]
    events = np.diff(table.n_event.cumsum()[ends], prepend=0)
    exposure = events * np.diff(edges) / np.diff(-np.log(survival[ends]), prepend=0)
    if last > ends[-1]:  # a last stretch without events
        quiet = table.n_risk[ends[-1] + 1 : last + 1] @ np.diff(table.times[ends[-1] : last + 1])
        edges = np.r_[edges, table.times[last]]
        events = np.r_[events, 0]
        exposure = np.r_[exposure, quiet]
    return edges, events / unit, exposure / unit
